//! The `raw` field of a record: the exact bytes of a message's envelope.

use std::borrow::Cow;

use bstr::ByteVec;
use serde::{Deserialize, Serialize, Serializer};

use crate::message::kafka::{Fields, Position};
use crate::message::{Blob, Envelope, amqp, amqp10, kafka, sqs};

/// `Bytes` is [`Escaped`] when it is written, and that text when it is read.
#[derive(Serialize, Deserialize)]
pub struct Raw<'a, Bytes> {
    exchange: Bytes,
    routing_key: Bytes,
    properties: Bytes,
    properties_object: Option<Cow<'a, Blob>>,
    kafka: Option<Kafka<'a, Bytes>>,
    sqs: Option<Sqs<Bytes>>,
    amqp10: Option<Bytes>,
}

#[derive(Serialize, Deserialize)]
struct Kafka<'a, Bytes> {
    position: Cow<'a, Position>,
    key: Option<Bytes>,
    headers: Vec<Header<Bytes>>,
}

#[derive(Serialize, Deserialize)]
struct Header<Bytes> {
    name: Bytes,
    value: Option<Bytes>,
}

#[derive(Serialize, Deserialize)]
struct Sqs<Bytes> {
    message_id: Bytes,
    attributes: Vec<Attribute<Bytes>>,
    system_attributes: Vec<Header<Bytes>>,
    only_source: Option<Bytes>,
}

#[derive(Serialize, Deserialize)]
struct Attribute<Bytes> {
    name: Bytes,
    r#type: Bytes,
    value: Bytes,
}

impl<'a> Sqs<Escaped<'a>> {
    fn of(fields: &'a sqs::Fields) -> Self {
        let text = |text: &'a String| Escaped(text.as_bytes());
        let attributes = fields.attributes.iter().map(|(name, it)| Attribute {
            name: text(name),
            r#type: text(&it.data_type),
            value: Escaped(&it.value),
        });
        let system_attributes = (fields.system_attributes.iter())
            .map(|(name, value)| Header { name: text(name), value: Some(text(value)) });
        Sqs {
            message_id: text(&fields.message_id),
            attributes: attributes.collect(),
            system_attributes: system_attributes.collect(),
            only_source: fields.only_source.as_ref().map(text),
        }
    }
}

impl Sqs<&str> {
    fn into_fields(self) -> sqs::Fields {
        let text = |escaped| unescape(escaped).into_owned().into_string_lossy();
        let attributes = self.attributes.into_iter().map(|it| {
            (
                text(it.name),
                sqs::Attribute { data_type: text(it.r#type), value: unescape(it.value).into() },
            )
        });
        let system_attributes = (self.system_attributes.into_iter())
            .map(|it| (text(it.name), text(it.value.unwrap_or_default())));
        sqs::Fields {
            message_id: text(self.message_id),
            attributes: attributes.collect(),
            system_attributes: system_attributes.collect(),
            only_source: self.only_source.map(text),
        }
    }
}

impl<'a> Raw<'a, Escaped<'a>> {
    pub fn of(envelope: &'a Envelope) -> Self {
        let [exchange, routing_key] = envelope.route().map(Escaped);
        let kafka = envelope.kafka().map(|kafka::Envelope { position, fields, .. }| {
            let header = |(name, value): kafka::Header<'a>| Header {
                name: Escaped(name),
                value: value.map(Escaped),
            };
            let headers = fields.headers().map(header).collect();
            Kafka { position: Cow::Borrowed(position), key: fields.key().map(Escaped), headers }
        });
        // Empty properties are malformed, so a release that does not know the envelope never replays such a record.
        let is_amqp = matches!(envelope, Envelope::Amqp(_));
        let properties = Escaped(if is_amqp { envelope.encoded() } else { &[] });
        Raw {
            exchange,
            routing_key,
            properties,
            properties_object: envelope.blob().map(Cow::Borrowed),
            kafka,
            sqs: envelope.sqs().map(Sqs::of),
            amqp10: envelope.amqp10().map(|envelope| Escaped(envelope.sections())),
        }
    }
}

impl Raw<'_, &str> {
    pub fn into_envelope(self) -> Envelope {
        if let Some(sqs) = self.sqs {
            return Envelope::Sqs(sqs::Envelope::new(sqs.into_fields()));
        }
        let blob = self.properties_object.map(Cow::into_owned);
        if let Some(sections) = self.amqp10 {
            return Envelope::Amqp10(amqp10::Envelope::new(unescape(sections).into(), blob));
        }
        let Some(Kafka { position, key, headers }) = self.kafka else {
            return Envelope::Amqp(amqp::Envelope {
                exchange: unescape(self.exchange).into(),
                routing_key: unescape(self.routing_key).into(),
                properties: unescape(self.properties).into(),
                properties_object: blob,
            });
        };
        let mut fields = Fields::with_key(key.map(unescape).as_deref());
        for Header { name, value } in headers {
            fields.push((&unescape(name), value.map(unescape).as_deref()));
        }
        Envelope::Kafka(kafka::Envelope::new(position.into_owned(), fields, blob))
    }
}

/// Bytes as percent-encoded text. Unlike base64 it repeats the strings of the readable view, which
/// then cost next to nothing after compression.
pub struct Escaped<'a>(&'a [u8]);

impl Serialize for Escaped<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(simdutf8::basic::from_utf8(&escape(self.0)).expect("it is ASCII"))
    }
}

/// `percent_encode` makes a call for each escape, and cannot borrow what needs none.
fn escape(bytes: &[u8]) -> Cow<'_, [u8]> {
    let is_plain = |byte: u8| matches!(byte, b' '..=b'~') & !matches!(byte, b'%' | b'"' | b'\\');
    // With no early exit, the compiler tests many bytes at once.
    if bytes.iter().fold(true, |all, &byte| all & is_plain(byte)) {
        return bytes.into();
    }
    let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
    let mut text = Vec::with_capacity(bytes.len() * 3);
    for &byte in bytes {
        match is_plain(byte) {
            true => text.push(byte),
            false => text.extend([b'%', digit(byte >> 4), digit(byte & 15)]),
        }
    }
    text.into()
}

/// `percent_decode` makes a call for each byte, which took an eighth of a search without an index.
fn unescape(text: &str) -> Cow<'_, [u8]> {
    if memchr::memchr(b'%', text.as_bytes()).is_none() {
        return text.as_bytes().into();
    }
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let (mut bytes, mut rest) = (Vec::with_capacity(text.len()), text.as_bytes());
    loop {
        rest = match rest {
            [b'%', high, low, after @ ..]
                if let Some((high, low)) = digit(*high).zip(digit(*low)) =>
            {
                bytes.push((high << 4 | low) as u8);
                after
            }
            [byte, after @ ..] => {
                bytes.push(*byte);
                after
            }
            [] => return bytes.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

    #[test]
    fn escape_agrees_with_the_library() {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'"').add(b'\\');
        for (byte, place) in itertools::iproduct!(0..=u8::MAX, 0..70) {
            let mut bytes = [b'a'; 70];
            bytes[place] = byte;
            assert_eq!(
                super::escape(&bytes),
                percent_encode(&bytes, ESCAPED).to_string().as_bytes()
            );
        }
    }

    #[test]
    fn unescape_agrees_with_the_library() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text = String::from_iter(
                (0..rng.u8(..8)).filter_map(|_| rng.choice(['%', '%', '0', 'a', 'F', 'g', 'é'])),
            );
            assert_eq!(
                super::unescape(&text),
                Vec::from_iter(percent_encoding::percent_decode_str(&text))
            );
        }
    }
}
