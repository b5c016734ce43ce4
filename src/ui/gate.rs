//! Bounds what a client can make the server hold.
//!
//! `tiny_http` limits neither the size of a request's head, nor its time, nor the number of
//! connections. So it listens on a private socket, and gets one bounded request per connection.

use std::fs::Permissions;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use super::http::{MAX_BODY_BYTES, MAX_HEAD_BYTES};

const MAX_CONNECTIONS: usize = 64;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const WRITE_TIMEOUT: Duration = Duration::from_secs(120);

pub fn private_folder() -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new()
        .prefix("dlq-sink-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
}

pub fn run(listener: &TcpListener, socket: &Path) {
    let (taken, freed) = crossbeam_channel::bounded(MAX_CONNECTIONS);
    std::thread::scope(|scope| {
        for client in listener.incoming() {
            let Ok(client) = client else {
                // Out of file descriptors, most likely.
                std::thread::sleep(Duration::from_millis(100));
                continue;
            };
            let _ = taken.send(());
            let freed = &freed;
            scope.spawn(move || {
                // A client that goes away is no problem of ours.
                let _ = pass(&client, socket);
                let _ = freed.recv();
            });
        }
    });
}

fn pass(client: &TcpStream, socket: &Path) -> io::Result<()> {
    client.set_read_timeout(Some(READ_TIMEOUT))?;
    client.set_write_timeout(Some(WRITE_TIMEOUT))?;
    client.set_nodelay(true)?;
    let mut request = BufReader::new(client.take((MAX_HEAD_BYTES + MAX_BODY_BYTES) as u64));
    // Browsers open connections ahead of need, which must not hold a thread of the server.
    request.fill_buf()?;
    let server = &UnixStream::connect(socket)?;
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let _ = relay(request, server);
            let _ = server.shutdown(Shutdown::Write);
        });
        let relayed = relay(BufReader::with_capacity(64 << 10, server), client);
        let _ = server.shutdown(Shutdown::Both);
        client.shutdown(Shutdown::Both).and(relayed)
    })
}

/// Copies a request or a response, and marks it as the last on its connection.
fn relay(mut from: impl BufRead, mut to: impl Write) -> io::Result<()> {
    let mut first_line = Vec::new();
    from.read_until(b'\n', &mut first_line)?;
    if first_line.ends_with(b"\n") {
        first_line.extend(b"Connection: close\r\n");
        to.write_all(&first_line)?;
        io::copy(&mut from, &mut to)?;
    }
    Ok(())
}
