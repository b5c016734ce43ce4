//! The sending half of a publishing connection, which a thread of its own keeps alive.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use super::Sender;

const FLUSH_BYTES: usize = 64 << 10;

/// Ends the connection from any thread, even in the middle of a write.
#[derive(Clone)]
pub struct SocketHandle(Arc<TcpStream>);

/// Dropping it ends the connection.
pub struct SharedSender {
    sender: Arc<Mutex<Sender>>,
    pub socket: SocketHandle,
}

impl SocketHandle {
    pub fn hang_up(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl SharedSender {
    /// `heartbeat` adds the protocol's frame for that.
    pub fn new(sender: Sender, interval: Duration, heartbeat: fn(&mut Sender)) -> io::Result<Self> {
        // A broker that is gone sends no heartbeats, and then the reader hangs up.
        sender.set_timeout(None)?;
        let socket = SocketHandle(Arc::new(sender.socket().try_clone()?));
        let sender = Arc::new(Mutex::new(sender));
        let beating = Arc::downgrade(&sender);
        std::thread::spawn(move || keep_alive(&beating, interval / 2, heartbeat));
        Ok(SharedSender { sender, socket })
    }

    /// Adds frames, and sends them once there are enough. Returns whether the connection took them.
    pub fn write(&self, add: impl FnOnce(&mut Sender)) -> bool {
        let mut sender = lock(&self.sender);
        add(&mut sender);
        let is_full = sender.pending_bytes() >= FLUSH_BYTES;
        drop(sender);
        !is_full || self.flush()
    }

    /// Whether the connection took it.
    pub fn flush(&self) -> bool {
        lock(&self.sender).flush().inspect_err(|_| self.socket.hang_up()).is_ok()
    }
}

impl Drop for SharedSender {
    fn drop(&mut self) {
        self.socket.hang_up();
    }
}

fn lock(sender: &Mutex<Sender>) -> MutexGuard<'_, Sender> {
    sender.lock().unwrap_or_else(PoisonError::into_inner)
}

fn keep_alive(sender: &Weak<Mutex<Sender>>, interval: Duration, heartbeat: fn(&mut Sender)) {
    loop {
        std::thread::sleep(interval);
        let Some(sender) = sender.upgrade() else { return };
        let mut sender = lock(&sender);
        heartbeat(&mut sender);
        if sender.flush().is_err() {
            return sender.hang_up();
        }
    }
}
