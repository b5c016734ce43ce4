//! A link to a local server that can be cut, silenced, slowed, or made to answer with errors.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{sleep, spawn};
use std::time::Duration;

use crate::millis;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Up,
    /// Connections are closed.
    Down,
    /// Connections stay open and nothing moves.
    Silent,
    /// Each direction of each connection moves this many bytes a second.
    Crawl(u64),
    /// A connection is cut once the server has sent this many bytes on it.
    CutAfter(u64),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// With the query, still percent-encoded.
    pub path: String,
    pub size: u64,
    pub head: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Forward,
    Delay(Duration),
    /// An S3 error, by status and code; the server sees nothing.
    Answer(u16, &'static str),
    /// The server handles the request, and the connection is cut when it replies.
    LoseReply,
}

type Rule = Box<dyn FnMut(&Request) -> Verdict + Send>;

#[derive(Default)]
struct State {
    mode: Mode,
    rule: Option<Rule>,
    rewrites: Vec<(String, String)>,
    requests: Vec<Request>,
    connections: Vec<Weak<Connection>>,
    accepted: usize,
    sent_to_client: u64,
    closed: bool,
}

struct Connection {
    client: TcpStream,
    server: TcpStream,
    state: Arc<Mutex<State>>,
    cut: AtomicBool,
    lose_reply: AtomicBool,
}

pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn tcp(target: u16) -> Self {
        Self::start(target, false)
    }

    /// Also understands requests, for [`Proxy::rule`] and [`Proxy::requests`].
    pub fn http(target: u16) -> Self {
        Self::start(target, true)
    }

    fn start(target: u16, http: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        rustix::net::listen(&listener, 1024).unwrap();
        let proxy = Proxy { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let shared = proxy.state.clone();
        spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = shared.lock().unwrap();
                if state.closed {
                    return;
                }
                if state.mode != Mode::Down
                    && let Ok(server) = TcpStream::connect(("127.0.0.1", target))
                {
                    let (cut, lose_reply) = (false.into(), false.into());
                    let connection = Arc::new(Connection {
                        client,
                        server,
                        state: shared.clone(),
                        cut,
                        lose_reply,
                    });
                    state.connections.push(Arc::downgrade(&connection));
                    state.accepted += 1;
                    connection.start(http);
                }
            }
        });
        proxy
    }

    pub fn set(&self, mode: Mode) {
        self.state.lock().unwrap().mode = mode;
        if mode == Mode::Down {
            self.cut();
        }
    }

    pub fn rule(&self, rule: impl FnMut(&Request) -> Verdict + Send + 'static) {
        self.state.lock().unwrap().rule = Some(Box::new(rule));
    }

    /// Replaces text of the same length in what the server sends, where it arrives in one piece.
    pub fn rewrite(&self, from: &str, to: &str) {
        assert_eq!(from.len(), to.len());
        self.state.lock().unwrap().rewrites.push((from.to_owned(), to.to_owned()));
    }

    /// Back to forwarding everything.
    pub fn restore(&self) {
        self.set(Mode::Up);
        self.rule(|_| Verdict::Forward);
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        let connections = std::mem::take(&mut self.state.lock().unwrap().connections);
        connections.iter().filter_map(Weak::upgrade).for_each(|connection| connection.hang_up());
    }

    pub fn connections(&self) -> usize {
        self.state.lock().unwrap().accepted
    }

    /// On the connection that moved data last.
    pub fn sent_to_client(&self) -> u64 {
        self.state.lock().unwrap().sent_to_client
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.lock().unwrap().closed = true;
        self.cut();
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl Connection {
    fn start(self: Arc<Self>, http: bool) {
        let _ = self.client.set_nodelay(true).and(self.server.set_nodelay(true));
        let back = self.clone();
        spawn(move || {
            let _ = back.pump(&mut BufReader::with_capacity(256 << 10, &back.server), true);
            back.hang_up();
        });
        spawn(move || {
            let mut input = BufReader::with_capacity(256 << 10, &self.client);
            let _ = if http { self.serve(&mut input) } else { self.pump(&mut input, false) };
            self.hang_up();
        });
    }

    fn hang_up(&self) {
        self.cut.store(true, Relaxed);
        let _ = (self.client.shutdown(Shutdown::Both), self.server.shutdown(Shutdown::Both));
    }

    fn mode(&self) -> Mode {
        self.state.lock().unwrap().mode
    }

    fn pump(&self, input: &mut impl BufRead, to_client: bool) -> io::Result<()> {
        let (mut output, mut moved) = (if to_client { &self.client } else { &self.server }, 0);
        loop {
            let bytes = input.fill_buf();
            while self.mode() == Mode::Silent && !self.cut.load(Relaxed) {
                sleep(millis(20));
            }
            let bytes = bytes?;
            let allowed = match self.mode() {
                _ if to_client && self.lose_reply.load(Relaxed) => 0,
                Mode::Down => 0,
                Mode::CutAfter(limit) if to_client => limit.saturating_sub(moved),
                Mode::Crawl(rate) => {
                    sleep(millis(100));
                    rate / 10
                }
                _ => u64::MAX,
            };
            let count = allowed.min(bytes.len() as u64) as usize;
            if count == 0 {
                return Ok(());
            }
            let mut piece = Cow::from(&bytes[..count]);
            for (from, to) in self.state.lock().unwrap().rewrites.iter().filter(|_| to_client) {
                for at in memchr::memmem::find_iter(&bytes[..count], from) {
                    piece.to_mut()[at..at + to.len()].copy_from_slice(to.as_bytes());
                }
            }
            output.write_all(&piece)?;
            input.consume(count);
            moved += count as u64;
            if to_client {
                self.state.lock().unwrap().sent_to_client = moved;
            }
        }
    }

    fn serve(&self, input: &mut impl BufRead) -> io::Result<()> {
        while let Some(request) = read_head(input)? {
            let mut state = self.state.lock().unwrap();
            state.requests.push(request.clone());
            let verdict = state.rule.as_mut().map_or(Verdict::Forward, |rule| rule(&request));
            drop(state);
            let mut body = input.by_ref().take(request.size);
            match verdict {
                Verdict::Forward => {}
                Verdict::Delay(delay) => sleep(delay),
                Verdict::LoseReply => self.lose_reply.store(true, Relaxed),
                Verdict::Answer(status, code) => {
                    io::copy(&mut body, &mut io::sink())?;
                    let xml =
                        format!("<Error><Code>{code}</Code><Message>injected</Message></Error>");
                    let reply = format!(
                        "HTTP/1.1 {status} Error\r\ncontent-length: {}\r\n\r\n{xml}",
                        xml.len()
                    );
                    (&self.client).write_all(reply.as_bytes())?;
                    continue;
                }
            }
            self.pump(&mut request.head.as_bytes().chain(body), false)?;
        }
        Ok(())
    }
}

pub(crate) fn read_head(input: &mut impl BufRead) -> io::Result<Option<Request>> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if input.read_line(&mut head)? == 0 {
            return Ok(None);
        }
    }
    let lower = head.to_lowercase();
    let size =
        lower.lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    let mut words = head.split(' ').map(str::to_owned);
    let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    Ok(Some(Request { method, path, size: size.unwrap_or(0), head }))
}
