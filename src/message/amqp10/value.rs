//! AMQP 1.0's values, read lazily: a nested one is only a slice until somebody looks inside it.
//!
//! `serde_amqp` cannot read what publishers send. It refuses strings that are not UTF-8, overflows
//! the stack on deep nesting, and does not say which bytes a value came from.

use itertools::Itertools;
use jiff::Timestamp;

use crate::message::amqp::table::Value as Field;
use crate::message::amqp::wire::{Cursor, put_long};

pub const NULL: u8 = 0x40;
pub const TRUE: u8 = 0x41;
pub const UBYTE: u8 = 0x50;
pub const UINT: u8 = 0x70;
pub const LONG: u8 = 0x81;
pub const TIMESTAMP: u8 = 0x83;
/// These five have a size of four bytes.
pub const BINARY: u8 = 0xb0;
pub const STRING: u8 = 0xb1;
pub const SYMBOL: u8 = 0xb3;
pub const LIST: u8 = 0xd0;
pub const MAP: u8 = 0xd1;
/// Set in the code of a type whose size takes four bytes, and not one.
pub const WIDE: u8 = 0x10;

/// A longer head is taken for malformed, so that a stream can be parsed in little memory.
pub const MAX_HEAD_BYTES: usize = 512;
/// An array of values that take no room can claim billions of them.
const MAX_EMPTY_ITEMS: usize = 8;
/// The symbols that may describe a section in place of its number, from the header's on.
const SECTION_NAMES: [&str; 9] = [
    "amqp:header:list",
    "amqp:delivery-annotations:map",
    "amqp:message-annotations:map",
    "amqp:properties:list",
    "amqp:application-properties:map",
    "amqp:data:binary",
    "amqp:amqp-sequence:list",
    "amqp:amqp-value:*",
    "amqp:footer:map",
];

/// What precedes the data of a value: its descriptors, its type and its size.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    /// The number of its descriptor, if that could be a section's.
    pub section: Option<u8>,
    pub code: u8,
    pub head_bytes: usize,
    pub data_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Value<'a> {
    pub section: Option<u8>,
    pub code: u8,
    pub data: &'a [u8],
    /// With its head. An item of an array has no type here.
    pub encoded: &'a [u8],
}

/// A value in the nearest type of AMQP 0-9-1.
pub enum Plain<'a> {
    Field(Field<'a>),
    /// A type that 0-9-1 lacks, written out.
    Text(String),
    List,
    Map,
}

impl Head {
    /// `None` if it is malformed or cut short.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let bytes = &bytes[..bytes.len().min(MAX_HEAD_BYTES)];
        let mut input = Cursor(bytes);
        let (section, code) = read_type(&mut input)?;
        let data_bytes = read_size(code, &mut input)?;
        Some(Head { section, code, head_bytes: bytes.len() - input.0.len(), data_bytes })
    }
}

/// Whether it is a binary, a string or a symbol.
pub fn is_bytes(code: u8) -> bool {
    matches!(code, 0xa0..=0xbf)
}

/// How many bytes the size of a value takes, and so also the count of a list, a map or an array.
pub fn size_bytes(code: u8) -> usize {
    if code & WIDE == 0 { 1 } else { 4 }
}

fn read_type(input: &mut Cursor) -> Option<(Option<u8>, u8)> {
    let mut outermost = None;
    loop {
        match input.u8()? {
            0 => {
                let descriptor = Value::read_data(input.u8()?, input)?;
                let named = SECTION_NAMES.iter().position(|it| it.as_bytes() == descriptor.data);
                let named = named.map(|at| super::layout::HEADER + at as u8);
                outermost.get_or_insert(named.or_else(|| descriptor.as_number()));
            }
            code => return Some((outermost.flatten(), code)),
        }
    }
}

fn read_size(code: u8, input: &mut Cursor) -> Option<usize> {
    match code >> 4 {
        ..4 => None,
        4 => Some(0),
        width @ 5..=9 => Some(1 << (width - 5)),
        _ => Some(unsigned(input.take(size_bytes(code))?) as usize),
    }
}

fn unsigned(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

impl<'a> Value<'a> {
    pub fn read(input: &mut Cursor<'a>) -> Option<Self> {
        let Head { section, code, head_bytes, data_bytes } = Head::read(input.0)?;
        let encoded = input.take(head_bytes + data_bytes)?;
        Some(Value { section, code, data: &encoded[head_bytes..], encoded })
    }

    fn read_data(code: u8, input: &mut Cursor<'a>) -> Option<Self> {
        let size = read_size(code, input)?;
        let data = input.take(size)?;
        Some(Value { section: None, code, data, encoded: data })
    }

    /// The values that follow one another in `bytes`, up to the first that is malformed.
    pub fn all(bytes: &'a [u8]) -> impl Iterator<Item = Value<'a>> {
        let mut rest = Cursor(bytes);
        std::iter::from_fn(move || Value::read(&mut rest)).fuse()
    }

    /// Of a list or an array; of a map, its keys and values in turn. Other types have none.
    pub fn items(self) -> impl Iterator<Item = Value<'a>> {
        let mut rest = Cursor(if self.code >= 0xc0 { self.data } else { &[] });
        let mut count = rest.take(size_bytes(self.code)).map_or(0, unsigned) as usize;
        let shared = (self.code >= 0xe0).then(|| read_type(&mut rest).map_or(0, |it| it.1));
        if shared.is_some_and(|code| code < 0x50) {
            count = count.min(MAX_EMPTY_ITEMS);
        }
        let next = move || match shared {
            Some(code) => Value::read_data(code, &mut rest),
            None => Value::read(&mut rest),
        };
        std::iter::from_fn(next).fuse().take(count)
    }

    pub fn entries(self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> {
        self.items().tuples()
    }

    pub fn as_bytes(self) -> Option<&'a [u8]> {
        is_bytes(self.code).then_some(self.data)
    }

    /// Of an integer, or the milliseconds of a timestamp.
    pub fn as_number<T: TryFrom<i128>>(self) -> Option<T> {
        let number = match self.code {
            0x43 | 0x44 | UBYTE | 0x52 | 0x53 | 0x60 | UINT | 0x80 => unsigned(self.data).into(),
            0x51 | 0x54 | 0x55 | 0x61 | 0x71 | LONG | TIMESTAMP => {
                let unused_bits = 64 - 8 * self.data.len();
                i128::from((unsigned(self.data) << unused_bits).cast_signed() >> unused_bits)
            }
            _ => return None,
        };
        number.try_into().ok()
    }

    pub fn is_true(self) -> bool {
        self.code == TRUE || self.code == 0x56 && self.data != [0]
    }

    pub fn plain(self) -> Plain<'a> {
        let bits = unsigned(&self.data[..self.data.len().min(8)]);
        Plain::Field(match self.code {
            NULL => Field::Void,
            TRUE | 0x42 | 0x56 => Field::Bool(self.is_true()),
            0x72 => Field::Float(f32::from_bits(bits as u32)),
            0x82 => Field::Double(f64::from_bits(bits)),
            0x73 => return Plain::Text(char::from_u32(bits as u32).unwrap_or('\u{fffd}').into()),
            TIMESTAMP if let Ok(time) = Timestamp::from_millisecond(bits.cast_signed()) => {
                return Plain::Text(time.to_string());
            }
            0x98 => {
                let groups = [0..4, 4..6, 6..8, 8..10, 10..16];
                return Plain::Text(groups.map(|group| hex::encode(&self.data[group])).join("-"));
            }
            0x80 if bits > i64::MAX as u64 => return Plain::Text(bits.to_string()),
            _ if let Some(number) = self.as_number() => Field::Int(number),
            0xa1 | STRING | 0xa3 | SYMBOL => Field::Text(self.data),
            0x45 | 0xc0 | LIST | 0xe0 | 0xf0 => return Plain::List,
            0xc1 | MAP => return Plain::Map,
            _ => Field::Bytes(self.data),
        })
    }

    /// As a name or an id. A list or a map is left encoded.
    pub fn to_bytes(self) -> std::borrow::Cow<'a, [u8]> {
        match self.plain() {
            Plain::Field(Field::Text(_) | Field::Bytes(_)) | Plain::List | Plain::Map => {
                self.data.into()
            }
            Plain::Field(field) => field.to_text().into_owned().into_bytes().into(),
            Plain::Text(text) => text.into_bytes().into(),
        }
    }
}

/// `code` is [`BINARY`], [`STRING`] or [`SYMBOL`].
pub fn encode_bytes(code: u8, bytes: &[u8]) -> Vec<u8> {
    let mut encoded = vec![code];
    put_long(&mut encoded, bytes);
    encoded
}

/// Appends a section that is a [`LIST`] or a [`MAP`] of encoded items.
pub fn put_section(out: &mut Vec<u8>, section: u8, code: u8, items: &[impl AsRef<[u8]>]) {
    let size: usize = items.iter().map(|item| item.as_ref().len()).sum();
    out.extend([0, 0x53, section, code]);
    out.extend([size + 4, items.len()].map(|number| (number as u32).to_be_bytes()).as_flattened());
    items.iter().for_each(|item| out.extend_from_slice(item.as_ref()));
}
