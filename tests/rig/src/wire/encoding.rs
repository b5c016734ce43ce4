//! Field values, tables and properties.

use std::collections::BTreeMap;

/// Each property with its fixed width; 0 is a short string, and headers are a table.
const PROPERTIES: [(&str, usize); 14] = [
    ("content_type", 0),
    ("content_encoding", 0),
    ("headers", 0),
    ("delivery_mode", 1),
    ("priority", 1),
    ("correlation_id", 0),
    ("reply_to", 0),
    ("expiration", 0),
    ("message_id", 0),
    ("timestamp", 8),
    ("type", 0),
    ("user_id", 0),
    ("app_id", 0),
    ("cluster_id", 0),
];
const HEADERS: usize = 2;

pub(super) fn short(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&[u8::try_from(bytes.as_ref().len()).unwrap()], bytes.as_ref()].concat()
}

pub(super) fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub(super) fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// A type tag and the value after it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Field(pub Vec<u8>);

impl Field {
    pub fn tagged(tag: u8, value: &[u8]) -> Self {
        Field([&[tag], value].concat())
    }

    /// A string that need not be UTF-8.
    pub fn text(bytes: &[u8]) -> Self {
        Field::tagged(b'S', &long(bytes))
    }

    pub fn bytes(bytes: &[u8]) -> Self {
        Field::tagged(b'x', &long(bytes))
    }

    pub fn time(seconds: u64) -> Self {
        Field::tagged(b'T', &seconds.to_be_bytes())
    }

    pub fn array(items: &[Field]) -> Self {
        Field::tagged(
            b'A',
            &long(&items.iter().flat_map(|item| item.0.clone()).collect::<Vec<_>>()),
        )
    }

    pub fn table(entries: &[(&str, Field)]) -> Self {
        Field::tagged(b'F', &table(entries))
    }

    /// One entry of `x-death`, as the broker writes it.
    pub fn death(queue: &str, reason: &str, seconds: u64) -> Self {
        Field::table(&[
            ("count", 1.into()),
            ("reason", reason.into()),
            ("queue", queue.into()),
            ("time", Field::time(seconds)),
            ("exchange", "orders.exchange".into()),
            ("routing-keys", Field::array(&["order.created".into()])),
        ])
    }
}

impl From<&str> for Field {
    fn from(text: &str) -> Self {
        Field::text(text.as_bytes())
    }
}

impl From<i64> for Field {
    fn from(number: i64) -> Self {
        Field::tagged(b'l', &number.to_be_bytes())
    }
}

impl From<bool> for Field {
    fn from(flag: bool) -> Self {
        Field::tagged(b't', &[flag.into()])
    }
}

/// With its length in front.
pub fn table<N: AsRef<[u8]>>(entries: &[(N, Field)]) -> Vec<u8> {
    let entries: Vec<_> =
        entries.iter().map(|(name, value)| [short(name), value.0.clone()].concat()).collect();
    long(&entries.concat())
}

/// The entries of a table without its length, in wire order.
pub fn split_headers(mut rest: &[u8]) -> Vec<(Vec<u8>, Field)> {
    let mut entries = Vec::new();
    while let Some(&length) = rest.split_off_first() {
        let name = rest.split_off(..usize::from(length)).unwrap().to_vec();
        let width = match rest[0] {
            b'V' => 0,
            b't' | b'b' | b'B' => 1,
            b's' | b'u' => 2,
            b'I' | b'i' | b'f' => 4,
            b'D' => 5,
            b'l' | b'L' | b'd' | b'T' => 8,
            _ => 4 + number(&rest[1..5]) as usize,
        };
        entries.push((name, Field(rest.split_off(..1 + width).unwrap().to_vec())));
    }
    entries
}

/// Basic properties, by their names in the specification.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Props {
    values: BTreeMap<usize, Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Field)>,
}

fn position(name: &str) -> usize {
    PROPERTIES.iter().position(|(known, _)| *known == name).expect("a property's name")
}

impl Props {
    pub fn text(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.values.insert(position(name), value.as_ref().to_vec());
        self
    }

    pub fn octet(self, name: &str, value: u8) -> Self {
        self.text(name, [value])
    }

    pub fn without(mut self, name: &str) -> Self {
        self.values.remove(&position(name));
        self
    }

    pub fn header(mut self, name: impl AsRef<[u8]>, value: impl Into<Field>) -> Self {
        self.headers.push((name.as_ref().to_vec(), value.into()));
        self
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.values.get(&position(name)).map(Vec::as_slice)
    }

    pub fn get_header(&self, name: &str) -> Option<&Field> {
        self.headers.iter().find(|(known, _)| known == name.as_bytes()).map(|(_, value)| value)
    }

    pub fn encode(&self) -> Vec<u8> {
        let (mut flags, mut list) = (0u16, Vec::new());
        for (index, (_, width)) in PROPERTIES.iter().enumerate() {
            list.extend(match self.values.get(&index) {
                _ if index == HEADERS && !self.headers.is_empty() => table(&self.headers),
                Some(value) if *width == 0 => short(value),
                Some(value) => value.clone(),
                None => continue,
            });
            flags |= 0x8000 >> index;
        }
        [&flags.to_be_bytes(), &list[..]].concat()
    }

    pub fn decode(encoded: &[u8]) -> Self {
        let (flags, mut rest) = encoded.split_at(2);
        let mut properties = Props::default();
        for (index, &(_, width)) in PROPERTIES.iter().enumerate() {
            if number(flags) & (0x8000 >> index) == 0 {
                continue;
            }
            let prefix = if index == HEADERS { 4 } else { usize::from(width == 0) };
            let size = width + number(rest.split_off(..prefix).unwrap()) as usize;
            let value = rest.split_off(..size).unwrap();
            match index {
                HEADERS => properties.headers = split_headers(value),
                _ => drop(properties.values.insert(index, value.to_vec())),
            }
        }
        properties
    }
}
