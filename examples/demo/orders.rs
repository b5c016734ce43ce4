//! An ordinary order service, written with an ordinary client.

use amiquip::{
    AmqpProperties, AmqpValue, Channel, Connection, ExchangeDeclareOptions, ExchangeType,
    FieldTable, Publish, QueueDeclareOptions,
};
use anyhow::{Result, ensure};
use serde_json::{Value, json};

pub const EXCHANGE: &str = "orders.exchange";
pub const QUEUE: &str = "orders.created.queue";
pub const DLQ: &str = "orders.created.dlq";
const DLX: &str = "orders.dlx";
const KEY: &str = "order.created";
const MAX_ORDER_BYTES: usize = 1 << 20;

pub struct OrderService {
    channel: Channel,
    _connection: Connection,
    /// The bug, until it is fixed: it takes every order to have a customer.
    pub accepts_guests: bool,
}

impl OrderService {
    /// Declares a work queue whose rejected messages go to a dead-letter queue.
    pub fn start(url: &str) -> Result<Self> {
        let mut connection = Connection::insecure_open(url)?;
        let channel = connection.open_channel(None)?;
        let text = |text: &str| AmqpValue::LongString(text.to_owned());
        let dead_lettered = FieldTable::from([("x-dead-letter-exchange".to_owned(), text(DLX))]);
        for (exchange, queue, arguments) in
            [(DLX, DLQ, FieldTable::new()), (EXCHANGE, QUEUE, dead_lettered)]
        {
            let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
            channel.exchange_declare(ExchangeType::Direct, exchange, durable)?;
            channel.queue_declare(
                queue,
                QueueDeclareOptions { durable: true, arguments, ..Default::default() },
            )?;
            channel.queue_bind(queue, exchange, KEY, FieldTable::new())?;
        }
        Ok(OrderService { channel, _connection: connection, accepts_guests: false })
    }

    /// Order 13 has no customer, and order 17 carries an attachment of 65 MiB.
    pub fn place(&self, number: u32) -> Result<Vec<u8>> {
        let mut order = json!({"order": number, "customer": {"id": 1000 + number}, "total": 19.99});
        match number {
            13 => order["customer"] = Value::Null,
            17 => order["attachment"] = "0123456789abcdef".repeat(65 << 16).into(),
            _ => {}
        }
        let body = serde_json::to_vec(&order)?;
        let properties = AmqpProperties::default()
            .with_message_id(format!("order-{number}"))
            .with_content_type("application/json".to_owned())
            .with_delivery_mode(2);
        self.channel.basic_publish(EXCHANGE, Publish::with_properties(&body, KEY, properties))?;
        Ok(body)
    }

    /// Handles the next `count` orders, and says what became of each that was not routine.
    pub fn work(&self, count: usize) -> Result<()> {
        for _ in 0..count {
            let delivery = loop {
                if let Some(next) = self.channel.basic_get(QUEUE, false)? {
                    break next.delivery;
                }
                std::thread::sleep(std::time::Duration::from_millis(10));
            };
            let id = delivery.properties.message_id().clone().unwrap_or_default();
            match self.handle(&delivery.body) {
                Ok(()) => {
                    if self.accepts_guests {
                        println!("  {id}: accepted, with routing key {}", delivery.routing_key);
                    }
                    delivery.ack(&self.channel)?;
                }
                Err(why) => {
                    println!("  {id}: rejected, {why}");
                    delivery.reject(&self.channel, false)?;
                }
            }
        }
        Ok(())
    }

    fn handle(&self, body: &[u8]) -> Result<()> {
        ensure!(body.len() <= MAX_ORDER_BYTES, "{} MiB is too large", body.len() >> 20);
        let order: Value = serde_json::from_slice(body)?;
        ensure!(self.accepts_guests || order["customer"].is_object(), "it has no customer");
        Ok(())
    }
}
