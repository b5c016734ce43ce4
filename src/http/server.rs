//! An HTTP server that bounds what clients can make it hold: connections, bytes, threads and time.
//!
//! Handlers are plain blocking functions. Each connection carries one request.

use std::io::{self, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

const MAX_HEAD_BYTES: usize = 64 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// Closing a socket with unread input resets it, and the client would miss why it was refused.
const LINGER: Duration = Duration::from_secs(1);
const LINGER_BYTES: u64 = 1 << 20;
const CHUNK_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    pub threads: usize,
    pub body_bytes: usize,
}

pub struct Request {
    pub head: Parts,
    /// `None` if it is over the limit.
    pub body: Option<Bytes>,
    /// Set if the client leaves before the answer is ready.
    pub abandoned: Arc<AtomicBool>,
}

pub enum Body {
    Bytes(Vec<u8>),
    /// If the reader fails or ends early, the connection is cut, and the client can tell.
    Stream {
        length: u64,
        reader: Box<dyn Read + Send>,
    },
}

pub type Response = hyper::Response<Body>;

/// At the limit, the oldest connection in the earliest of these phases makes way for a new one.
#[derive(Clone, Copy)]
enum Phase {
    Reading,
    Writing,
    Working,
}

struct Server {
    handler: Box<dyn Fn(Request) -> Response + Send + Sync>,
    threads: Arc<Semaphore>,
    limits: Limits,
}

/// Returns the work of serving, which needs a thread of its own and never ends.
pub fn prepare(
    listener: std::net::TcpListener,
    limits: Limits,
    handler: impl Fn(Request) -> Response + Send + Sync + 'static,
) -> io::Result<impl FnOnce() + Send + 'static> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().thread_name("http").enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    let threads = Arc::new(Semaphore::new(limits.threads));
    let server = Server { handler: Box::new(handler), threads, limits };
    Ok(move || runtime.block_on(Arc::new(server).accept(listener)))
}

impl Server {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut open: Vec<(Arc<AtomicU8>, JoinHandle<()>)> = Vec::new();
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                // Out of file descriptors, most likely.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            open.retain(|(_, task)| !task.is_finished());
            if open.len() >= self.limits.connections {
                let phases = open.iter().map(|(phase, _)| phase.load(Relaxed)).zip(0..);
                let Some((_, at)) = phases.min().filter(|it| it.0 != Phase::Working as u8) else {
                    continue;
                };
                open.remove(at).1.abort();
            }
            let phase = Arc::new(AtomicU8::new(Phase::Reading as u8));
            open.push((phase.clone(), tokio::spawn(self.clone().serve(socket, phase))));
            // Lets the new connection read its request, and the aborted one close its socket.
            tokio::task::yield_now().await;
        }
    }

    async fn serve(self: Arc<Self>, mut socket: TcpStream, phase: Arc<AtomicU8>) {
        let _ = socket.set_nodelay(true);
        let service =
            hyper::service::service_fn(|request| self.clone().answer(request, phase.clone()));
        // A client that goes away or speaks nonsense is no problem of ours.
        let _ = http1::Builder::new()
            .keep_alive(false)
            .timer(TokioTimer::new())
            .header_read_timeout(READ_TIMEOUT)
            .max_header_size(MAX_HEAD_BYTES)
            .max_buf_size(2 * MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(&mut socket), service)
            .await;
        phase.store(Phase::Reading as u8, Relaxed);
        let _ = socket.shutdown().await;
        let mut rest = socket.take(LINGER_BYTES);
        let _ = timeout(LINGER, tokio::io::copy(&mut rest, &mut tokio::io::sink())).await;
    }

    async fn answer(
        self: Arc<Self>,
        request: hyper::Request<Incoming>,
        phase: Arc<AtomicU8>,
    ) -> anyhow::Result<hyper::Response<Chunks>> {
        let (head, body) = request.into_parts();
        let body = match timeout(READ_TIMEOUT, Limited::new(body, self.limits.body_bytes).collect())
            .await?
        {
            Ok(body) => Some(body.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => None,
            Err(error) => return Err(anyhow::Error::from_boxed(error)),
        };
        phase.store(Phase::Working as u8, Relaxed);
        let mut waiting = SetOnDrop(Some(Arc::default()));
        let request = Request { head, body, abandoned: waiting.0.clone().unwrap_or_default() };
        let thread = self.threads.clone().acquire_owned().await?;
        let (ready, response) = oneshot::channel();
        tokio::task::spawn_blocking(move || {
            let _thread = thread;
            send((self.handler)(request), ready);
        });
        let response = response.await?;
        waiting.0 = None;
        phase.store(Phase::Writing as u8, Relaxed);
        Ok(response)
    }
}

fn send(response: Response, ready: oneshot::Sender<hyper::Response<Chunks>>) {
    let (mut head, body) = response.into_parts();
    let length = match &body {
        Body::Bytes(bytes) => bytes.len() as u64,
        Body::Stream { length, .. } => *length,
    };
    head.headers.insert(hyper::header::CONTENT_LENGTH, length.into());
    let (chunks, receiver) = mpsc::channel(2);
    let _ = ready.send(hyper::Response::from_parts(head, Chunks(receiver)));
    match body {
        Body::Bytes(bytes) => drop(chunks.blocking_send(Ok(bytes))),
        Body::Stream { mut reader, .. } => loop {
            let mut chunk = Vec::new();
            let read = reader.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk);
            let is_last = !matches!(read, Ok(1..));
            if chunks.blocking_send(read.map(|_| chunk)).is_err() || is_last {
                break;
            }
        },
    }
}

struct SetOnDrop(Option<Arc<AtomicBool>>);

impl Drop for SetOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(|flag| flag.store(true, Relaxed));
    }
}

struct Chunks(mpsc::Receiver<io::Result<Vec<u8>>>);

impl hyper::body::Body for Chunks {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_recv(context).map_ok(|chunk| Frame::data(chunk.into()))
    }
}
