//! The basic properties of a content header.

use super::table::Table;
use super::wire::{Cursor, MAX_SHORT_BYTES, put_long, put_short};

pub const CONTENT_TYPE_FLAG: u16 = 1 << 15;
pub const CONTENT_ENCODING_FLAG: u16 = 1 << 14;
pub const HEADERS_FLAG: u16 = 1 << 13;

/// Fields are in wire order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Properties<'a> {
    pub content_type: Option<&'a [u8]>,
    pub content_encoding: Option<&'a [u8]>,
    pub headers: Option<Table<'a>>,
    pub delivery_mode: Option<u8>,
    pub priority: Option<u8>,
    pub correlation_id: Option<&'a [u8]>,
    pub reply_to: Option<&'a [u8]>,
    pub expiration: Option<&'a [u8]>,
    pub message_id: Option<&'a [u8]>,
    pub timestamp: Option<u64>,
    pub kind: Option<&'a [u8]>,
    pub user_id: Option<&'a [u8]>,
    pub app_id: Option<&'a [u8]>,
    pub cluster_id: Option<&'a [u8]>,
}

impl<'a> Properties<'a> {
    /// For a source that has only headers: takes a header that stands for a property by convention.
    pub fn adopt_header(&mut self, name: &[u8], value: Option<&'a [u8]>) {
        let is = |known: &[&str]| known.iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes()));
        let short = value.filter(|value| value.len() <= MAX_SHORT_BYTES);
        if is(&["content-type", "contentType"]) {
            // Spring writes it as a JSON string.
            let unquoted = |text: &'a [u8]| text.strip_prefix(b"\"")?.strip_suffix(b"\"");
            self.content_type = short.map(|text| unquoted(text).unwrap_or(text));
        } else if is(&["content-encoding", "contentEncoding"]) {
            self.content_encoding = short;
        } else if is(&["__TypeId__", "ce_type"]) {
            self.kind = short;
        }
    }

    /// `None` unless `encode` would give `encoded` back.
    pub fn parse(encoded: &'a [u8]) -> Option<Self> {
        let mut input = Cursor(encoded);
        let mut list = Flagged { flags: input.u16()?, input };
        let properties = Properties {
            content_type: list.next(Cursor::short)?,
            content_encoding: list.next(Cursor::short)?,
            headers: list.next(Cursor::long)?.map(Table),
            delivery_mode: list.next(Cursor::u8)?,
            priority: list.next(Cursor::u8)?,
            correlation_id: list.next(Cursor::short)?,
            reply_to: list.next(Cursor::short)?,
            expiration: list.next(Cursor::short)?,
            message_id: list.next(Cursor::short)?,
            timestamp: list.next(Cursor::u64)?,
            kind: list.next(Cursor::short)?,
            user_id: list.next(Cursor::short)?,
            app_id: list.next(Cursor::short)?,
            cluster_id: list.next(Cursor::short)?,
        };
        (list.flags == 0 && list.input.0.is_empty()).then_some(properties)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut list = Encoder { flags: 0, out: Vec::with_capacity(self.headers().0.len() + 128) };
        list.out.extend([0, 0]);
        list.next(self.content_type, put_short);
        list.next(self.content_encoding, put_short);
        list.next(self.headers.map(|table| table.0), put_long);
        list.next(self.delivery_mode, Vec::push);
        list.next(self.priority, Vec::push);
        list.next(self.correlation_id, put_short);
        list.next(self.reply_to, put_short);
        list.next(self.expiration, put_short);
        list.next(self.message_id, put_short);
        list.next(self.timestamp.map(u64::to_be_bytes), Vec::extend);
        list.next(self.kind, put_short);
        list.next(self.user_id, put_short);
        list.next(self.app_id, put_short);
        list.next(self.cluster_id, put_short);
        list.out[..2].copy_from_slice(&(list.flags << 2).to_be_bytes());
        list.out
    }

    pub fn headers(&self) -> Table<'a> {
        self.headers.unwrap_or_default()
    }
}

struct Flagged<'a> {
    flags: u16,
    input: Cursor<'a>,
}

impl<'a> Flagged<'a> {
    /// `Some(None)` for a property that is absent, `None` for one that is cut short.
    fn next<T>(&mut self, read: impl Fn(&mut Cursor<'a>) -> Option<T>) -> Option<Option<T>> {
        let present = self.flags & (1 << 15) != 0;
        self.flags <<= 1;
        if present { read(&mut self.input).map(Some) } else { Some(None) }
    }
}

struct Encoder {
    flags: u16,
    out: Vec<u8>,
}

impl Encoder {
    fn next<T>(&mut self, value: Option<T>, put: impl Fn(&mut Vec<u8>, T)) {
        self.flags = self.flags << 1 | u16::from(value.is_some());
        if let Some(value) = value {
            put(&mut self.out, value);
        }
    }
}
