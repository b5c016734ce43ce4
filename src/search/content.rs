//! The filters that look inside a message: TEXT, `--header` and `--where`.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Mutex;

use bytesize::ByteSize;

use super::condition::Condition;
use super::filter::{BadFilter, Filter};
use super::text::Text;
use crate::archive::record::Record;
use crate::archive::{Archive, ReadError};
use crate::message::amqp::properties::Properties;
use crate::message::body::{DecodeError, Decoder};
use crate::message::{Blob, Body};

/// Twice the largest body that a broker takes. It ends a decompression bomb in about a second.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// `--header` and `--where` need their input in memory.
const MAX_PARSED_BYTES: u64 = 8 << 20;

pub struct ContentTest {
    text: Option<Text>,
    headers: Vec<(String, Option<String>)>,
    condition: Option<Condition>,
    /// Parsed JSON is many times its size, so large inputs take turns.
    large_input: Mutex<()>,
}

#[derive(Clone, Copy)]
pub struct Tested {
    pub passes: bool,
    /// The body is not what its message declares, so `--where` is false of it, and TEXT may be missed.
    pub is_undecodable: bool,
}

impl ContentTest {
    /// `None` if the filter asks nothing of the contents.
    pub fn new(filter: &Filter) -> Result<Option<Self>, BadFilter> {
        let text = filter.text.as_deref();
        let header = |text: &String| match text.split_once('=') {
            Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
            None => (text.clone(), None),
        };
        let test = ContentTest {
            text: text.map(|text| Text::new(text, filter.regex, filter.ignore_case)).transpose()?,
            headers: filter.header.iter().map(header).collect(),
            condition: filter.condition.as_deref().map(Condition::new).transpose()?,
            large_input: Mutex::new(()),
        };
        let asks = test.text.is_some() || !test.headers.is_empty() || test.condition.is_some();
        Ok(asks.then_some(test))
    }

    /// Why `--where` had to be stopped, if it had.
    pub fn failure(&self) -> Option<&str> {
        self.condition.as_ref()?.jq.failure()
    }

    /// An error means that the answer for this message is not known.
    pub fn apply(&self, archive: &Archive, record: &Record) -> Result<Tested, ReadError> {
        let is_undecodable = Cell::new(false);
        let verdict = || -> io::Result<bool> {
            Ok(archive.check_wanted().is_ok()
                && self.has_headers(archive, record)?
                && self.has_text(archive, record, &is_undecodable)?
                && self.meets_condition(archive, record, &is_undecodable)?)
        };
        match verdict() {
            Ok(passes) => Ok(Tested { passes, is_undecodable: is_undecodable.get() }),
            Err(error) => Err(ReadError::Unexamined { id: record.id, cause: error.to_string() }),
        }
    }

    /// See [`super::Matcher::has_text_in`].
    pub fn has_text_in<R: BufRead>(&self, open: impl Fn() -> io::Result<R>) -> io::Result<bool> {
        let Some(text) = &self.text else { return Ok(false) };
        let mut bytes = open()?;
        let decoder = Decoder::of(&Properties::default(), bytes.fill_buf()?);
        Ok(text.is_in_stream(bytes)?
            || !decoder.is_plain() && is_in_decoded(text, &decoder, open()?, &Cell::default())?)
    }

    fn has_headers(&self, archive: &Archive, record: &Record) -> io::Result<bool> {
        if self.headers.is_empty() {
            return Ok(true);
        }
        let _turn = record.message.envelope.blob().map(|_| self.large_input.lock());
        let encoded = whole_properties(archive, record)?;
        let table = Properties::parse(&encoded).unwrap_or_default().headers();
        Ok(self.headers.iter().all(|(name, wanted)| {
            let mut named = table.entries().filter(|entry| entry.name == name.as_bytes());
            named.any(|entry| wanted.as_ref().is_none_or(|text| entry.value.to_text() == **text))
        }))
    }

    fn has_text(
        &self,
        archive: &Archive,
        record: &Record,
        is_undecodable: &Cell<bool>,
    ) -> io::Result<bool> {
        let (Some(text), message) = (&self.text, &record.message) else { return Ok(true) };
        let key = message.envelope.kafka().and_then(|envelope| envelope.fields.key());
        if text.is_in_properties(message.envelope.encoded())
            || key.is_some_and(|key| text.is_in(key))
        {
            return Ok(true);
        }
        if let Some(blob) = message.envelope.blob()
            && text.is_in_stream(open(archive, blob)?)?
        {
            return Ok(true);
        }
        let mut body: Box<dyn BufRead> = match &message.body {
            Body::Inline(bytes) if text.is_in(bytes) => return Ok(true),
            Body::Inline(bytes) if decoder(record, bytes).is_plain() => return Ok(false),
            Body::Inline(bytes) => Box::new(&bytes[..]),
            Body::Object(blob) => Box::new(open(archive, blob)?),
        };
        let decoder = decoder(record, body.fill_buf()?);
        if decoder.is_plain() {
            return text.is_in_stream(body);
        }
        if decoder.format.is_some() && message.body.size() <= MAX_PARSED_BYTES {
            let _turn = self.take_turn(&message.body, &decoder);
            let raw = archive.read_body(&message.body)?;
            match decoder.decode(&raw, MAX_PARSED_BYTES) {
                Ok(json) if text.is_in(&json) => return Ok(true),
                Err(DecodeError::Broken) => is_undecodable.set(true),
                // Its strings can still be found in the stream.
                Ok(_) | Err(DecodeError::TooLarge) => {}
            }
        }
        Ok(is_in_decoded(text, &decoder, body, is_undecodable)?
            || match &message.body {
                Body::Inline(_) => false,
                Body::Object(blob) => text.is_in_stream(open(archive, blob)?)?,
            })
    }

    fn meets_condition(
        &self,
        archive: &Archive,
        record: &Record,
        is_undecodable: &Cell<bool>,
    ) -> io::Result<bool> {
        let (Some(condition), body) = (&self.condition, &record.message.body) else {
            return Ok(true);
        };
        let mut decoder = decoder(record, body.inline().unwrap_or_default());
        let _turn = self.take_turn(body, &decoder);
        let raw = match body {
            Body::Inline(bytes) => Cow::from(bytes),
            Body::Object(blob) => {
                let bytes = load(open(archive, blob)?, "body")?;
                decoder = self::decoder(record, &bytes);
                bytes.into()
            }
        };
        match decoder.decode(&raw, MAX_PARSED_BYTES) {
            Ok(decoded) => condition.holds(&decoded, record),
            Err(DecodeError::TooLarge) => Err(too_large("unpacked body")),
            Err(DecodeError::Broken) => {
                is_undecodable.set(true);
                Ok(false)
            }
        }
    }

    fn take_turn(&self, body: &Body, decoder: &Decoder) -> Option<impl Sized + use<'_>> {
        let is_large = body.size() >= 128 << 10 || decoder.compression.is_some();
        is_large.then(|| self.large_input.lock())
    }
}

fn open(archive: &Archive, blob: &Blob) -> io::Result<impl BufRead + use<>> {
    Ok(BufReader::new(archive.open_blob(blob).map_err(io::Error::other)?))
}

fn whole_properties<'a>(archive: &Archive, record: &'a Record) -> io::Result<Cow<'a, [u8]>> {
    Ok(match record.message.envelope.blob() {
        None => Cow::from(record.message.envelope.encoded()),
        Some(blob) => {
            record.message.envelope.encode_blob(load(open(archive, blob)?, "header table")?).into()
        }
    })
}

fn load(input: impl Read, what: &str) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if input.take(MAX_PARSED_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_PARSED_BYTES {
        return Err(too_large(what));
    }
    Ok(bytes)
}

fn too_large(what: &str) -> io::Error {
    let limit = ByteSize(MAX_PARSED_BYTES);
    io::Error::other(format!(
        "its {what} is over the {limit} that --where and --header read; TEXT reads any size"
    ))
}

fn decoder(record: &Record, start: &[u8]) -> Decoder {
    Decoder::of(&record.message.envelope.properties().unwrap_or_default(), start)
}

/// A stream that breaks may be why the message died, so it is searched as far as it goes.
fn is_in_decoded(
    text: &Text,
    decoder: &Decoder,
    body: impl Read,
    is_undecodable: &Cell<bool>,
) -> io::Result<bool> {
    let mut archive_error = None;
    let mut decode_error = None;
    let body = BufReader::new(UntilError { input: body, error: &mut archive_error });
    let mut is_found = false;
    match decoder.stream(body) {
        Ok(input) => {
            let mut decoded =
                UntilError { input, error: &mut decode_error }.take(MAX_UNPACKED_BYTES + 1);
            is_found = text.is_in_stream(&mut decoded)?;
            if !is_found && decoded.limit() == 0 {
                let limit = ByteSize(MAX_UNPACKED_BYTES);
                return Err(io::Error::other(format!("its body unpacks to more than {limit}")));
            }
        }
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => return Err(error),
        Err(error) => decode_error = Some(error),
    }
    is_undecodable.set(is_undecodable.get() || decode_error.is_some() && !decoder.is_guess);
    archive_error.filter(|_| !is_found).map_or(Ok(is_found), Err)
}

/// Ends at the first error, and keeps it. That tells the archive's errors from a decoder's.
struct UntilError<'a, R> {
    input: R,
    error: &'a mut Option<io::Error>,
}

impl<R: Read> Read for UntilError<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.error.is_none() {
            match self.input.read(buffer) {
                Ok(length) => return Ok(length),
                Err(error) => *self.error = Some(error),
            }
        }
        Ok(0)
    }
}
