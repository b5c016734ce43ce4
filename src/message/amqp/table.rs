//! Field tables, read lazily: a nested table is only a slice until somebody looks inside it, so
//! depth costs no stack.

use std::borrow::Cow;

use bstr::ByteSlice;
use serde::ser::{Serialize, Serializer};

use super::wire::{Cursor, put_long, put_short};

/// How deep a readable view follows nested tables and arrays.
pub const MAX_VIEW_DEPTH: u8 = 8;

/// The entries of a table, without its length prefix. Iteration ends at the first malformed entry.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Table<'a>(pub &'a [u8]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Array<'a>(pub &'a [u8]);

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub name: &'a [u8],
    pub value: Value<'a>,
    /// Name, type tag and value as they were on the wire.
    pub encoded: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Void,
    Bool(bool),
    Int(i64),
    Float(f32),
    Double(f64),
    Decimal { scale: u8, digits: u32 },
    Timestamp(u64),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Array(Array<'a>),
    Table(Table<'a>),
}

/// How the value after a type tag is delimited.
pub enum Width {
    Fixed(usize),
    Prefixed,
}

impl Width {
    pub fn of(tag: u8) -> Option<Width> {
        Some(match tag {
            b'V' => Width::Fixed(0),
            b't' | b'b' | b'B' => Width::Fixed(1),
            b's' | b'u' => Width::Fixed(2),
            b'I' | b'i' | b'f' => Width::Fixed(4),
            b'D' => Width::Fixed(5),
            b'l' | b'L' | b'd' | b'T' => Width::Fixed(8),
            b'S' | b'x' | b'A' | b'F' => Width::Prefixed,
            _ => return None,
        })
    }
}

impl<'a> Table<'a> {
    pub fn entries(self) -> impl Iterator<Item = Entry<'a>> + Clone {
        let mut rest = Cursor(self.0);
        std::iter::from_fn(move || {
            let start = rest.0;
            let name = rest.short()?;
            let value = Value::read(&mut rest)?;
            let encoded = &start[..start.len() - rest.0.len()];
            Some(Entry { name, value, encoded })
        })
        .fuse()
    }

    pub fn get(self, name: &str) -> Option<Value<'a>> {
        let mut entries = self.entries();
        Some(entries.find(|entry| entry.name == name.as_bytes())?.value)
    }

    /// The named value, if it is a string or a byte array.
    pub fn bytes(self, name: &str) -> Option<&'a [u8]> {
        self.get(name)?.as_bytes()
    }
}

impl<'a> Array<'a> {
    pub fn values(self) -> impl Iterator<Item = Value<'a>> + Clone {
        let mut rest = Cursor(self.0);
        std::iter::from_fn(move || Value::read(&mut rest)).fuse()
    }
}

impl<'a> Value<'a> {
    // Returned through memory, a value stalls the loop that reads a table.
    #[inline(always)]
    fn read(input: &mut Cursor<'a>) -> Option<Self> {
        Some(match input.u8()? {
            b'V' => Value::Void,
            b't' => Value::Bool(input.u8()? != 0),
            b'b' => Value::Int(input.u8()?.cast_signed().into()),
            b'B' => Value::Int(input.u8()?.into()),
            b's' => Value::Int(input.u16()?.cast_signed().into()),
            b'u' => Value::Int(input.u16()?.into()),
            b'I' => Value::Int(input.u32()?.cast_signed().into()),
            b'i' => Value::Int(input.u32()?.into()),
            b'l' | b'L' => Value::Int(input.u64()?.cast_signed()),
            b'f' => Value::Float(f32::from_bits(input.u32()?)),
            b'd' => Value::Double(f64::from_bits(input.u64()?)),
            b'D' => Value::Decimal { scale: input.u8()?, digits: input.u32()? },
            b'T' => Value::Timestamp(input.u64()?),
            b'S' => Value::Text(input.long()?),
            b'x' => Value::Bytes(input.long()?),
            b'A' => Value::Array(Array(input.long()?)),
            b'F' => Value::Table(Table(input.long()?)),
            _ => return None,
        })
    }

    pub fn as_bytes(self) -> Option<&'a [u8]> {
        match self {
            Value::Text(bytes) | Value::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    pub fn type_name(self) -> &'static str {
        match self {
            Value::Void => "void",
            Value::Bool(_) => "bool",
            Value::Int(_) => "int",
            Value::Float(_) | Value::Double(_) => "float",
            Value::Decimal { .. } => "decimal",
            Value::Timestamp(_) => "timestamp",
            Value::Text(_) => "string",
            Value::Bytes(_) => "bytes",
            Value::Array(_) => "array",
            Value::Table(_) => "table",
        }
    }

    /// A string as itself, and anything else as JSON.
    pub fn to_text(self) -> Cow<'a, str> {
        match self.as_bytes() {
            Some(bytes) => bytes.to_str_lossy(),
            None => serde_json::to_string(&self).unwrap_or_default().into(),
        }
    }
}

/// Serializes as plain JSON, with `"…"` in place of whatever lies below [`MAX_VIEW_DEPTH`].
impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        AtDepth(*self, 0).serialize(serializer)
    }
}

struct AtDepth<'a>(Value<'a>, u8);

impl Serialize for AtDepth<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let deeper = |value| AtDepth(value, self.1 + 1);
        match self.0 {
            Value::Void => out.serialize_unit(),
            Value::Bool(flag) => out.serialize_bool(flag),
            Value::Int(number) => out.serialize_i64(number),
            Value::Float(number) => out.serialize_f32(number),
            Value::Double(number) => out.serialize_f64(number),
            Value::Decimal { scale, digits } => {
                out.serialize_f64(f64::from(digits) / 10f64.powi(scale.into()))
            }
            Value::Timestamp(seconds) => out.serialize_u64(seconds),
            Value::Text(bytes) | Value::Bytes(bytes) => {
                out.serialize_str(&String::from_utf8_lossy(bytes))
            }
            _ if self.1 >= MAX_VIEW_DEPTH => out.serialize_str("…"),
            Value::Array(array) => out.collect_seq(array.values().map(deeper)),
            Value::Table(table) => out.collect_map(
                table
                    .entries()
                    .map(|entry| (String::from_utf8_lossy(entry.name), deeper(entry.value))),
            ),
        }
    }
}

/// Appends one entry to the contents of a table.
pub fn put_entry(table: &mut Vec<u8>, name: &[u8], value: Value) {
    put_short(table, name);
    put_value(table, value);
}

/// Appends a value with its type tag, as the contents of an array hold it.
pub fn put_value(out: &mut Vec<u8>, value: Value) {
    let mut fixed = |tag, bytes: &[u8]| {
        out.push(tag);
        out.extend_from_slice(bytes);
    };
    let (tag, contents) = match value {
        Value::Void => return fixed(b'V', &[]),
        Value::Bool(flag) => return fixed(b't', &[flag.into()]),
        Value::Int(number) => return fixed(b'l', &number.to_be_bytes()),
        Value::Float(number) => return fixed(b'f', &number.to_be_bytes()),
        Value::Double(number) => return fixed(b'd', &number.to_be_bytes()),
        Value::Decimal { scale, digits } => {
            return fixed(b'D', &[&[scale], &digits.to_be_bytes()[..]].concat());
        }
        Value::Timestamp(seconds) => return fixed(b'T', &seconds.to_be_bytes()),
        Value::Text(bytes) => (b'S', bytes),
        Value::Bytes(bytes) => (b'x', bytes),
        Value::Array(array) => (b'A', array.0),
        Value::Table(nested) => (b'F', nested.0),
    };
    out.push(tag);
    put_long(out, contents);
}
