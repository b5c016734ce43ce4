//! One connection with one channel, as `guest`.

use std::io::{BufReader, BufWriter, Read, Write};
use std::net::TcpStream;

use super::Letter;
use super::encoding::{Field, long, number, short, table};
use crate::wait_for;

const FRAME_MAX: usize = 128 << 10;

pub struct Client {
    input: BufReader<TcpStream>,
    output: BufWriter<TcpStream>,
    published: u64,
    confirmed: u64,
}

/// A message as the broker sent it.
#[derive(Clone, Debug, PartialEq)]
pub struct Received {
    pub tag: u64,
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

impl Client {
    pub fn connect(port: u16, vhost: &str) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_nodelay(true).and(socket.set_read_timeout(Some(crate::PATIENCE))).unwrap();
        let input = BufReader::with_capacity(2 * FRAME_MAX, socket.try_clone().unwrap());
        let output = BufWriter::with_capacity(2 * FRAME_MAX, socket);
        let mut client = Client { input, output, published: 0, confirmed: 0 };
        client.output.write_all(b"AMQP\0\0\x09\x01").unwrap();
        client.reply();
        client.call(
            [10, 11],
            &[&long(&[]), &short("PLAIN"), &long(b"\0guest\0guest"), &short("en_US")],
        );
        client.send([10, 31], &[&[0, 1], &(FRAME_MAX as u32).to_be_bytes(), &[0, 0]]);
        client.call([10, 40], &[&short(vhost), &[0, 0]]);
        client.call([20, 10], &[&[0]]);
        client.call([85, 10], &[&[0]]);
        client
    }

    /// A durable queue; `kind` is `classic` or `quorum`.
    pub fn declare(&mut self, queue: &str, kind: &str, arguments: &[(&str, Field)]) {
        let arguments = [arguments, &[("x-queue-type", kind.into())]].concat();
        self.call([50, 10], &[&[0, 0], &short(queue), &[2], &table(&arguments)]);
    }

    pub fn declare_exchange(&mut self, exchange: &str, kind: &str) {
        self.call([40, 10], &[&[0, 0], &short(exchange), &short(kind), &[2], &long(&[])]);
    }

    pub fn bind(&mut self, queue: &str, exchange: &str, key: &str) {
        self.call(
            [50, 20],
            &[&[0, 0], &short(queue), &short(exchange), &short(key), &[0], &long(&[])],
        );
    }

    pub fn delete(&mut self, queue: &str) {
        self.call([50, 40], &[&[0, 0], &short(queue), &[0]]);
    }

    /// Messages that wait in the queue; unacknowledged ones are not counted.
    pub fn ready(&mut self, queue: &str) -> u64 {
        self.inspect(queue).0
    }

    pub fn consumers(&mut self, queue: &str) -> u64 {
        self.inspect(queue).1
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self, queue: &str, count: u64) {
        wait_for(&format!("{count} messages in {queue}"), || self.ready(queue) == count);
    }

    fn inspect(&mut self, queue: &str) -> (u64, u64) {
        let reply = self.call([50, 10], &[&[0, 0], &short(queue), &[1], &long(&[])]);
        let (messages, consumers) = reply[reply.len() - 8..].split_at(4);
        (number(messages), number(consumers))
    }

    /// Buffered; [`Client::confirm`] waits for it.
    pub fn publish(&mut self, exchange: &str, routing_key: &[u8], properties: &[u8], body: &[u8]) {
        self.send([60, 40], &[&[0, 0], &short(exchange), &short(routing_key), &[0]]);
        self.frame(2, 1, &[&[0, 60, 0, 0], &(body.len() as u64).to_be_bytes(), properties]);
        body.chunks(FRAME_MAX - 8).for_each(|piece| self.frame(3, 1, &[piece]));
        self.published += 1;
        while self.published - self.confirmed > 5000 {
            self.next_method();
        }
    }

    /// Waits until the broker has taken all that was published.
    pub fn confirm(&mut self) {
        while self.confirmed < self.published {
            self.next_method();
        }
    }

    /// Puts letters straight into a queue, with its name as their routing key.
    pub fn fill(&mut self, queue: &str, letters: impl IntoIterator<Item = Letter>) {
        for letter in letters {
            self.publish("", queue.as_bytes(), &letter.properties.encode(), &letter.body);
        }
        self.confirm();
    }

    /// The next message, unacknowledged.
    pub fn get(&mut self, queue: &str) -> Option<Received> {
        let reply = self.call([60, 70], &[&[0, 0], &short(queue), &[0]]);
        (reply[3] == 71).then(|| self.content(&reply[4..]))
    }

    /// Starts a consumer, whose messages [`Client::next_delivery`] returns.
    pub fn consume(&mut self, queue: &str, prefetch: u16) {
        self.call([60, 10], &[&[0; 4], &prefetch.to_be_bytes(), &[0]]);
        self.call([60, 20], &[&[0, 0], &short(queue), &[0, 0], &long(&[])]);
    }

    pub fn next_delivery(&mut self) -> Received {
        let deliver = self.reply();
        self.content(&deliver[5 + usize::from(deliver[4])..])
    }

    pub fn ack(&mut self, tag: u64, multiple: bool) {
        self.send([60, 80], &[&tag.to_be_bytes(), &[multiple.into()]]);
        self.output.flush().unwrap();
    }

    /// Without requeueing, which dead-letters the message.
    pub fn reject(&mut self, tag: u64) {
        self.send([60, 90], &[&tag.to_be_bytes(), &[0]]);
        self.output.flush().unwrap();
    }

    pub fn close(mut self) {
        self.call([10, 50], &[&[0, 200, 0, 0, 0, 0, 0]]);
    }

    /// `arguments` start at the delivery tag.
    fn content(&mut self, arguments: &[u8]) -> Received {
        let (exchange, rest) = arguments[10..].split_at(arguments[9].into());
        let header = self.read_frame();
        let (mut body, size) = (Vec::new(), number(&header[4..12]) as usize);
        while body.len() < size {
            body.append(&mut self.read_frame());
        }
        Received {
            tag: number(&arguments[..8]),
            exchange: exchange.to_vec(),
            routing_key: rest[1..=usize::from(rest[0])].to_vec(),
            properties: header[12..].to_vec(),
            body,
        }
    }

    #[track_caller]
    fn call(&mut self, method: [u8; 2], arguments: &[&[u8]]) -> Vec<u8> {
        self.send(method, arguments);
        self.reply()
    }

    fn send(&mut self, [class, method]: [u8; 2], arguments: &[&[u8]]) {
        self.frame(1, (class != 10).into(), &[&[0, class, 0, method], &arguments.concat()]);
    }

    fn frame(&mut self, kind: u8, channel: u8, parts: &[&[u8]]) {
        let size = parts.iter().map(|part| part.len() as u32).sum::<u32>().to_be_bytes();
        for part in [&[&[kind, 0, channel][..], &size], parts, &[&[0xce]]].concat() {
            self.output.write_all(part).unwrap();
        }
    }

    #[track_caller]
    fn reply(&mut self) -> Vec<u8> {
        loop {
            if let Some(method) = self.next_method() {
                return method;
            }
        }
    }

    /// `None` for a publisher confirm, which is counted.
    #[track_caller]
    fn next_method(&mut self) -> Option<Vec<u8>> {
        self.output.flush().unwrap();
        let method = self.read_frame();
        match (method[1], method[3]) {
            (10, 50) | (20, 40) => panic!("closed: {}", String::from_utf8_lossy(&method[7..])),
            (60, 120) => panic!("the broker refused a message"),
            (60, 80) => self.confirmed = self.confirmed.max(number(&method[4..12])),
            _ => return Some(method),
        }
        None
    }

    fn read_frame(&mut self) -> Vec<u8> {
        let mut head = [0; 7];
        self.input.read_exact(&mut head).unwrap();
        let mut payload = vec![0; number(&head[3..]) as usize + 1];
        self.input.read_exact(&mut payload).unwrap();
        assert_eq!(payload.pop(), Some(0xce));
        payload
    }
}
