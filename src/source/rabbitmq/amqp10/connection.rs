//! Opening a connection and its session.

use std::io::Read;
use std::time::Duration;

use fe2o3_amqp_types::performatives::{Begin, Close, Open, Performative};
use fe2o3_amqp_types::primitives::Value;
use fe2o3_amqp_types::sasl::{SaslCode, SaslInit, SaslMechanisms, SaslOutcome};

use super::frame::{FrameReader, SASL, put, put_frame};
use super::{WINDOW, closing};
use crate::archive::id::random_name;
use crate::source::rabbitmq::amqp::method::{ACCESS_REFUSED, Closing};
use crate::source::rabbitmq::amqp::{Connector, Error, Sender};
use crate::source::rabbitmq::speaks_amqp10;

const SASL_GREETING: &[u8; 8] = b"AMQP\x03\x01\0\0";
const GREETING: &[u8; 8] = b"AMQP\0\x01\0\0";
const TOO_OLD: Error = Error::Protocol("AMQP 1.0 needs RabbitMQ 4.0 or later");
const BROKEN_OFF: Error = Error::Protocol("the broker broke off the AMQP 1.0 handshake");

pub struct Connection {
    pub receiver: FrameReader,
    pub sender: Sender,
    pub frame_max: u32,
    /// The broker must hear from us at least this often.
    pub heartbeat: Duration,
    pub broker_version: String,
    /// The broker's side of the session.
    pub session: Begin,
}

impl Connection {
    pub fn open(connector: &Connector, node: usize, vhost: &str) -> Result<Self, Error> {
        let (input, mut sender) = connector.dial(node)?;
        let mut receiver = FrameReader::new(input);
        log_in(&mut sender, &mut receiver, connector.login(node))?;

        let ours = open(connector, vhost);
        greet(&mut sender, &mut receiver, GREETING)?;
        put(&mut sender, &ours);
        sender.flush()?;
        let Performative::Open(theirs) = receiver.next_performative()? else {
            return Err(BROKEN_OFF);
        };
        let mut properties = theirs.properties.iter().flatten();
        let broker_version = match properties.find(|(name, _)| name.as_str() == "version") {
            Some((_, Value::String(version))) => version.clone(),
            _ => String::new(),
        };
        if !speaks_amqp10(&broker_version) {
            return Err(TOO_OLD);
        }

        put(&mut sender, &begin());
        sender.flush()?;
        let session = match receiver.next_performative()? {
            Performative::Begin(session) => session,
            Performative::End(end) => return Err(Error::ChannelClosed(closing(end.error))),
            _ => return Err(BROKEN_OFF),
        };
        let heartbeat = connector.config.heartbeat;
        sender.expect_heartbeats(heartbeat)?;
        let patience = theirs.idle_time_out.filter(|&millis| millis > 0);
        let patience = patience.map_or(heartbeat, |millis| Duration::from_millis(millis.into()));
        Ok(Connection {
            receiver,
            sender,
            frame_max: ours.max_frame_size.0.min(theirs.max_frame_size.0),
            heartbeat: heartbeat.min(patience),
            broker_version,
            session,
        })
    }

    /// Only for the broker's log, which warns of connections that just drop.
    pub fn close(mut self) {
        put(&mut self.sender, &Close { error: None });
        let _ = self.sender.flush();
        while self.receiver.next_performative().is_ok() {}
    }
}

fn greet(sender: &mut Sender, receiver: &mut FrameReader, greeting: &[u8; 8]) -> Result<(), Error> {
    sender.put(greeting);
    sender.flush()?;
    let mut answer = [0; 8];
    receiver.input.read_exact(&mut answer)?;
    if answer == *greeting { Ok(()) } else { Err(TOO_OLD) }
}

fn log_in(
    sender: &mut Sender,
    receiver: &mut FrameReader,
    (mechanism, response): (&str, String),
) -> Result<(), Error> {
    greet(sender, receiver, SASL_GREETING)?;
    receiver.next_frame::<SaslMechanisms>()?;
    let initial_response = Some(response.into_bytes().into());
    let init = SaslInit { mechanism: mechanism.into(), initial_response, hostname: None };
    put_frame(sender, SASL, &init, &[]);
    sender.flush()?;
    match receiver.next_frame::<SaslOutcome>()?.ok_or(BROKEN_OFF)?.code {
        SaslCode::Ok => Ok(()),
        _ => {
            let text = "the login was refused".to_owned();
            Err(Error::ConnectionClosed(Closing { code: ACCESS_REFUSED, text, cause: (0, 0) }))
        }
    }
}

fn open(connector: &Connector, vhost: &str) -> Open {
    let properties = [
        ("connection_name", &*connector.name),
        ("product", "dlq-sink"),
        ("version", env!("CARGO_PKG_VERSION")),
    ];
    Open {
        container_id: format!("{} {}", connector.name, random_name()),
        hostname: Some(format!("vhost:{vhost}")),
        max_frame_size: (connector.config.frame_max as u32).into(),
        channel_max: 0.into(),
        idle_time_out: Some(connector.config.heartbeat.as_millis() as u32),
        outgoing_locales: None,
        incoming_locales: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: Some(
            properties.into_iter().map(|(name, it)| (name.into(), it.into())).collect(),
        ),
    }
}

fn begin() -> Begin {
    Begin {
        remote_channel: None,
        next_outgoing_id: 0,
        incoming_window: WINDOW,
        outgoing_window: WINDOW,
        handle_max: Default::default(),
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}
