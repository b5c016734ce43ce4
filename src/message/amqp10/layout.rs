//! Takes the body out of an encoded message, and puts it back. This is part of the archive format.
//!
//! Where the body is bytes or a string, its contents are the body and the heads of its sections stay
//! behind. Any other body is taken out still encoded. Whatever makes no sense stays behind too.

use std::io::{self, Read};

use super::value::{Head, MAX_HEAD_BYTES, Value, WIDE, is_bytes, size_bytes};

pub const HEADER: u8 = 0x70;
pub const DELIVERY_ANNOTATIONS: u8 = 0x71;
pub const MESSAGE_ANNOTATIONS: u8 = 0x72;
pub const PROPERTIES: u8 = 0x73;
pub const APPLICATION_PROPERTIES: u8 = 0x74;
pub const DATA: u8 = 0x75;
pub const SEQUENCE: u8 = 0x76;
pub const VALUE: u8 = 0x77;
pub const FOOTER: u8 = 0x78;

/// Which part of a message a section belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stage {
    #[default]
    Leading,
    /// A body section that holds bytes or a string.
    Contents,
    /// Any other body section.
    Encoded,
    Trailing,
}

impl Stage {
    /// The stage of the next section, which has no `head` if it is malformed.
    pub fn next(self, head: Option<Head>) -> Stage {
        let holds_bytes = head.is_some_and(|head| is_bytes(head.code));
        match (self, head.and_then(|head| head.section)) {
            (Stage::Leading, Some(HEADER..=APPLICATION_PROPERTIES)) => Stage::Leading,
            (Stage::Leading | Stage::Contents, Some(DATA | VALUE)) if holds_bytes => {
                Stage::Contents
            }
            // A misplaced section goes with it, or it would be put back before the body.
            (Stage::Leading | Stage::Encoded, Some(HEADER..=VALUE)) => Stage::Encoded,
            _ => Stage::Trailing,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Sections,
    Body,
}

/// Splits a message that arrives in pieces of any size.
#[derive(Default)]
pub struct Splitter {
    stage: Stage,
    /// The start of a head that a piece ended in.
    pending: Vec<u8>,
    /// Of the data of the current section.
    left: usize,
}

impl Splitter {
    /// `take` gets each run of bytes, and how many more of that part its section announces.
    pub fn push(&mut self, mut bytes: &[u8], take: &mut impl FnMut(Part, &[u8], usize)) {
        while !bytes.is_empty() {
            if self.stage == Stage::Trailing {
                return take(Part::Sections, bytes, 0);
            }
            if self.left == 0 {
                bytes = self.read_head(bytes, take);
                continue;
            }
            let (data, rest) = bytes.split_at(self.left.min(bytes.len()));
            self.left -= data.len();
            let part = if self.stage == Stage::Leading { Part::Sections } else { Part::Body };
            take(part, data, self.left);
            bytes = rest;
        }
    }

    pub fn finish(self, take: &mut impl FnMut(Part, &[u8], usize)) {
        take(Part::Sections, &self.pending, 0);
    }

    /// Returns what is left of `bytes`.
    fn read_head<'a>(
        &mut self,
        bytes: &'a [u8],
        take: &mut impl FnMut(Part, &[u8], usize),
    ) -> &'a [u8] {
        let before = self.pending.len();
        self.pending.extend_from_slice(&bytes[..bytes.len().min(MAX_HEAD_BYTES - before)]);
        let head = Head::read(&self.pending);
        if head.is_none() && self.pending.len() < MAX_HEAD_BYTES {
            return &[];
        }
        let used = head.map_or(self.pending.len(), |head| head.head_bytes);
        self.stage = self.stage.next(head);
        self.left = head.map_or(0, |head| head.data_bytes);
        let part = if self.stage == Stage::Encoded { Part::Body } else { Part::Sections };
        let ahead = if self.stage == Stage::Contents { 0 } else { self.left };
        take(part, &self.pending[..used], ahead);
        self.pending.clear();
        &bytes[used - before..]
    }
}

/// The sections of a message whose body was taken out.
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    leading: &'a [u8],
    /// The heads of the sections whose contents are the body. Empty if the body is still encoded.
    pub contents: &'a [u8],
    /// The footer, if there is one, and whatever makes no sense.
    pub trailing: &'a [u8],
}

impl<'a> Layout<'a> {
    pub fn of(sections: &'a [u8]) -> Self {
        let is_leading = |it: &Value| Stage::Leading.next(Head::read(it.encoded)) == Stage::Leading;
        let leading = Value::all(sections).take_while(is_leading);
        let (leading, rest) = sections.split_at(leading.map(|it| it.encoded.len()).sum());
        let (contents, trailing) = rest.split_at(heads(rest).map(|it| it.1.head_bytes).sum());
        Layout { leading, contents, trailing }
    }

    /// The sections before the body.
    pub fn leading(self) -> impl Iterator<Item = Value<'a>> {
        Value::all(self.leading)
    }

    pub fn section(self, section: u8) -> Option<Value<'a>> {
        self.leading().find(|it| it.section == Some(section))
    }

    pub fn annotation(self, name: &[u8]) -> Option<Value<'a>> {
        let mut annotations = self.section(MESSAGE_ANNOTATIONS)?.entries();
        annotations.find(|(key, _)| key.data == name).map(|(_, value)| value)
    }

    /// The whole message and its size. A body of another size than the sections announce, as after a
    /// repair, gets one section of the kind of the first.
    pub fn join(self, body: impl Read + 'a, body_bytes: u64) -> (impl Read + 'a, u64) {
        let announced: u64 = heads(self.contents).map(|(_, head)| head.data_bytes as u64).sum();
        let mut leading = self.leading.to_vec();
        let mut contents = self.contents;
        if let Some((encoded, head)) = heads(contents).next().filter(|_| announced != body_bytes) {
            leading.extend_from_slice(&encoded[..encoded.len() - 1 - size_bytes(head.code)]);
            leading.push(head.code | WIDE);
            leading.extend((body_bytes as u32).to_be_bytes());
            contents = &[];
        }
        let size = (leading.len() + contents.len() + self.trailing.len()) as u64 + body_bytes;
        let unsplit = if contents.is_empty() { body_bytes } else { 0 };
        let sections = BodySections { contents, head: &[], body: body.take(unsplit) };
        (io::Cursor::new(leading).chain(sections).chain(self.trailing), size)
    }
}

/// The heads of [`Stage::Contents`] that `bytes` starts with, each with its encoding.
fn heads(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], Head)> {
    std::iter::from_fn(move || {
        let head =
            Head::read(bytes).filter(|it| Stage::Contents.next(Some(*it)) == Stage::Contents)?;
        Some((bytes.split_off(..head.head_bytes)?, head))
    })
}

/// Reads each head of `contents`, and after it as much of the body as it announces.
struct BodySections<'a, R> {
    contents: &'a [u8],
    head: &'a [u8],
    body: io::Take<R>,
}

impl<R: Read> Read for BodySections<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.head.is_empty()
            && self.body.limit() == 0
            && let Some((encoded, head)) = heads(self.contents).next()
        {
            self.head = encoded;
            self.contents = &self.contents[encoded.len()..];
            self.body.set_limit(head.data_bytes as u64);
        }
        if self.head.is_empty() { self.body.read(buffer) } else { self.head.read(buffer) }
    }
}
