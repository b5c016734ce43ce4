//! Opening a connection, and its two halves.

use std::io::{self, BufReader};
use std::sync::Arc;
use std::time::Duration;

use amq_protocol_uri::{AMQPScheme, AMQPUri, SASLMechanism};

use super::frame::{self, Frame, FrameReader, put_frame};
use super::method::{Incoming, Method};
use super::transport::{self, ReadHalf, WriteHalf};
use super::{Error, tls};
use crate::config::BrokerConfig;
use crate::message::amqp::table::{Table, Value, put_entry};

const READ_BUFFER_BYTES: usize = 256 << 10;

/// Reads fail after two heartbeat intervals of silence.
pub type Input = BufReader<ReadHalf>;
pub type Receiver = FrameReader<Input>;

/// Collects frames until `flush`.
pub struct Sender {
    socket: WriteHalf,
    pending: Vec<u8>,
}

pub struct Connection {
    pub receiver: Receiver,
    pub sender: Sender,
    pub channel_max: u16,
    pub frame_max: u32,
    pub broker_version: String,
}

/// Everything needed to open connections to the configured broker.
#[derive(Clone)]
pub struct Connector {
    pub config: BrokerConfig,
    /// Shown in the broker's list of connections.
    pub name: String,
    publishes: bool,
}

impl Connector {
    /// Fails, naming the setting, if the certificates cannot be loaded.
    pub fn new(config: &BrokerConfig, name: &str) -> Result<Self, String> {
        let connector =
            Connector { config: config.clone(), name: name.to_owned(), publishes: false };
        if let Some(secure) = config.urls.iter().find(|url| url.scheme == AMQPScheme::AMQPS) {
            connector.tls(secure)?;
        }
        Ok(connector)
    }

    /// Its connections are told when the broker blocks them.
    pub(super) fn for_publishing(&self) -> Self {
        Connector { publishes: true, ..self.clone() }
    }

    /// Connects to the configured vhost on the first node that answers.
    pub fn connect_to_any(&self) -> Result<Connection, Error> {
        self.on_any_node(|node| self.connect(node, self.config.vhost()))
    }

    /// Tries each node in turn. An error is the last one's.
    pub fn on_any_node<T, E>(&self, connect: impl Fn(usize) -> Result<T, E>) -> Result<T, E> {
        (1..self.config.urls.len()).fold(connect(0), |done, node| done.or_else(|_| connect(node)))
    }

    /// The name under which every node knows us, unless a certificate decides that.
    pub fn user(&self) -> Option<&str> {
        let name = &self.url(0).authority.userinfo.username;
        let logs_in_as = |url: &AMQPUri| {
            url.query.auth_mechanism != Some(SASLMechanism::External)
                && url.authority.userinfo.username == *name
        };
        self.config.urls.iter().all(logs_in_as).then_some(name)
    }

    /// `host:port` of a node, for logs. Node numbers wrap around the list.
    pub fn address(&self, node: usize) -> String {
        let authority = &self.url(node).authority;
        format!("{}:{}", authority.host, authority.port)
    }

    /// Opens the socket, for either protocol.
    pub fn dial(&self, node: usize) -> io::Result<(Input, Sender)> {
        let url = self.url(node);
        let tls = self.tls(url).map_err(io::Error::other)?;
        let (input, socket) = transport::connect(&url.authority.host, url.authority.port, tls)?;
        Ok((
            BufReader::with_capacity(READ_BUFFER_BYTES, input),
            Sender { socket, pending: Vec::new() },
        ))
    }

    /// The SASL mechanism for a node, and its response.
    pub fn login(&self, node: usize) -> (&'static str, String) {
        let url = self.url(node);
        let mechanism = url.query.auth_mechanism.unwrap_or_default();
        let login = &url.authority.userinfo;
        let response = match mechanism {
            SASLMechanism::External => String::new(),
            _ => format!("\0{}\0{}", login.username, login.password),
        };
        (mechanism.name(), response)
    }

    pub fn connect(&self, node: usize, vhost: &str) -> Result<Connection, Error> {
        let (input, mut sender) = self.dial(node)?;
        sender.put(b"AMQP\0\0\x09\x01");
        let mut connection = Connection {
            receiver: FrameReader::new(input),
            sender,
            channel_max: 0,
            frame_max: 0,
            broker_version: String::new(),
        };
        let unexpected = Error::Protocol("the broker broke off the handshake");

        let Incoming::Start { version } = connection.reply()? else { return Err(unexpected) };
        connection.broker_version = version;
        let tune = connection.call(0, &self.start_ok(node))?;
        let Incoming::Tune { channel_max, frame_max } = tune else { return Err(unexpected) };

        // Zero means no limit, and asking for more than the broker offers resets the socket.
        let wanted = self.config.frame_max as u32;
        connection.frame_max = if frame_max == 0 { wanted } else { frame_max.min(wanted) };
        connection.channel_max = if channel_max == 0 { u16::MAX } else { channel_max };
        let heartbeat = self.config.heartbeat.as_secs() as u16;
        let tune_ok = Method::tune_ok(connection.channel_max, connection.frame_max, heartbeat);
        connection.sender.method(0, &tune_ok);
        if connection.call(0, &Method::connection_open(vhost))? != Incoming::ConnectionOpenOk {
            return Err(unexpected);
        }
        connection.sender.expect_heartbeats(self.config.heartbeat)?;
        Ok(connection)
    }

    fn url(&self, node: usize) -> &AMQPUri {
        &self.config.urls[node % self.config.urls.len()]
    }

    /// Read for each connection, so that renewed certificates need no restart.
    fn tls(&self, url: &AMQPUri) -> Result<Option<Arc<rustls::ClientConfig>>, String> {
        (url.scheme == AMQPScheme::AMQPS).then(|| tls::client_config(&self.config)).transpose()
    }

    fn start_ok(&self, node: usize) -> Method {
        let mut capabilities = Vec::new();
        for name in ["authentication_failure_close", "consumer_cancel_notify"] {
            put_entry(&mut capabilities, name.as_bytes(), Value::Bool(true));
        }
        if self.publishes {
            put_entry(&mut capabilities, b"connection.blocked", Value::Bool(true));
        }
        let mut client = Vec::new();
        put_entry(&mut client, b"capabilities", Value::Table(Table(&capabilities)));
        put_entry(&mut client, b"connection_name", Value::Text(self.name.as_bytes()));
        put_entry(&mut client, b"product", Value::Text(b"dlq-sink"));
        put_entry(&mut client, b"version", Value::Text(env!("CARGO_PKG_VERSION").as_bytes()));

        let (mechanism, response) = self.login(node);
        Method::start_ok(Table(&client), mechanism, response.as_bytes())
    }
}

impl Connection {
    /// Sends a method and waits for the next one, for a connection that does one thing at a time.
    pub fn call(&mut self, channel: u16, method: &Method) -> Result<Incoming, Error> {
        self.sender.method(channel, method);
        self.reply()
    }

    fn reply(&mut self) -> Result<Incoming, Error> {
        self.sender.flush()?;
        loop {
            match self.receiver.next_frame()? {
                (_, Frame::Method(Incoming::ConnectionClose(closing))) => {
                    self.sender.method(0, &Method::connection_close_ok());
                    let _ = self.sender.flush();
                    return Err(Error::ConnectionClosed(closing));
                }
                (channel, Frame::Method(Incoming::ChannelClose(closing))) => {
                    self.sender.method(channel, &Method::channel_close_ok());
                    return Err(Error::ChannelClosed(closing));
                }
                (_, Frame::Method(method)) => return Ok(method),
                _ => {}
            }
        }
    }
}

impl Sender {
    pub fn method(&mut self, channel: u16, method: &Method) {
        self.frame(frame::METHOD, channel, &[&method.0]);
    }

    pub fn heartbeat(&mut self) {
        self.frame(frame::HEARTBEAT, 0, &[]);
    }

    pub fn frame(&mut self, kind: u8, channel: u16, parts: &[&[u8]]) {
        put_frame(&mut self.pending, kind, channel, parts);
    }

    /// Bytes as they are.
    pub fn put(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    /// From now on, reads fail after two such intervals of silence.
    pub fn expect_heartbeats(&self, interval: Duration) -> io::Result<()> {
        self.socket.socket().set_read_timeout(Some(interval * 2))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let result = self.socket.write_all(&self.pending);
        self.pending.clear();
        result
    }

    /// `None` waits for as long as the broker takes to read.
    pub fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.socket.socket().set_write_timeout(timeout)
    }

    pub(super) fn pending_bytes(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn socket(&self) -> &std::net::TcpStream {
        self.socket.socket()
    }

    /// Drops the connection without ceremony; the receiver fails at once.
    pub fn hang_up(&self) {
        self.socket.hang_up();
    }
}
