//! A small, valid stand-in for sections too large to hold in memory. It keeps the deaths readable.

use std::io::{self, BufRead, Read};

use sha2::{Digest, Sha256};

use super::layout::{DELIVERY_ANNOTATIONS, FOOTER, HEADER, MESSAGE_ANNOTATIONS, Stage};
use super::value::{
    BINARY, Head, LIST, MAP, MAX_HEAD_BYTES, STRING, SYMBOL, Value, WIDE, encode_bytes, is_bytes,
    put_section, size_bytes,
};
use super::{DEATHS, EXCHANGE, ROUTING_KEY, is_count};
use crate::message::amqp::abridge::ABRIDGED_HEADER;

const MAX_VALUE_BYTES: usize = 16 << 10;
const MAX_PROPERTY_BYTES: usize = 1 << 10;
const MAX_PROPERTIES: usize = 13;
const MAX_MAP_BYTES: usize = 48 << 10;
/// What tells of a death still fits when other annotations have used up `MAX_MAP_BYTES`.
const DEATH_RESERVE_BYTES: usize = 32 << 10;
/// A message has no more, unless it repeats a section.
const MAX_SECTIONS: usize = 7;

/// Its first section holds a hash of all that is the same for every delivery, cut or not.
pub fn abridge(mut input: impl BufRead) -> io::Result<Vec<u8>> {
    let mut kept = Vec::new();
    // A sum does not depend on the order of annotations, which a redelivery may change.
    let mut sum = 0u128;
    let mut stage = Stage::Leading;
    for _ in 0..MAX_SECTIONS {
        let (encoded, head) = read_head(&mut input)?;
        let next = stage.next(head);
        match head.and_then(|head| Some((head, head.section?))) {
            Some((head, section))
                if head.code >= 0xc0 && (next == Stage::Leading || section == FOOTER) =>
            {
                let mut data = input.by_ref().take(head.data_bytes as u64);
                let hash = abridge_section(section, head, &mut data, &mut kept)?;
                sum = sum.wrapping_add(hash);
            }
            _ => {
                sum = sum.wrapping_add(digest(&encoded, io::empty())?);
                if next != Stage::Contents {
                    break;
                }
                kept.extend(encoded);
            }
        }
        stage = next;
    }
    let hash = format!("{:032x}", sum.wrapping_add(digest(&[], input)?));
    let entry = [encode_bytes(SYMBOL, ABRIDGED_HEADER), encode_bytes(STRING, hash.as_bytes())];
    let mut out = Vec::new();
    put_section(&mut out, DELIVERY_ANNOTATIONS, MAP, &entry);
    out.append(&mut kept);
    Ok(out)
}

/// Reads all of `data`, and returns its part of the hash.
fn abridge_section(
    section: u8,
    head: Head,
    data: &mut impl BufRead,
    out: &mut Vec<u8>,
) -> io::Result<u128> {
    let is_map = head.code | WIDE == MAP;
    io::copy(&mut data.take(size_bytes(head.code) as u64), &mut io::sink())?;
    let (mut items, mut size, mut sum) = (Vec::new(), 0, 0u128);
    while !data.fill_buf()?.is_empty() && (is_map || items.len() < MAX_PROPERTIES) {
        let mut hash = Sha256::new_with_prefix([section]);
        if !is_map {
            hash.update([items.len() as u8]);
            items.push(read_item(data, MAX_PROPERTY_BYTES, &mut hash)?);
            sum = sum.wrapping_add(number(hash));
            continue;
        }
        let key = read_item(data, MAX_PROPERTY_BYTES, &mut hash)?;
        let value = read_item(data, MAX_VALUE_BYTES, &mut hash)?;
        let name = Value::all(&key).next().map_or(&[][..], |key| key.data);
        if !(section == MESSAGE_ANNOTATIONS && is_count(name)) {
            sum = sum.wrapping_add(number(hash));
        }
        let room = MAX_MAP_BYTES + if tells_of_death(name) { DEATH_RESERVE_BYTES } else { 0 };
        if size + key.len() + value.len() <= room {
            size += key.len() + value.len();
            items.extend([key, value]);
        }
    }
    put_section(out, section, if is_map { MAP } else { LIST }, &items);
    let sum = sum.wrapping_add(digest(&[section], data)?);
    Ok(if section == HEADER { 0 } else { sum })
}

fn tells_of_death(name: &[u8]) -> bool {
    [DEATHS, EXCHANGE, ROUTING_KEY].contains(&name)
        || is_count(name)
        || name.starts_with(b"x-first-death-")
        || name.starts_with(b"x-dlq-sink-")
}

/// A longer value is cut, and becomes a binary unless it is a string. So does a malformed one.
fn read_item(input: &mut impl BufRead, max_bytes: usize, hash: &mut Sha256) -> io::Result<Vec<u8>> {
    let (mut encoded, head) = read_head(input)?;
    hash.update(&encoded);
    let Some(head) = head else { return Ok(encode_bytes(BINARY, &encoded)) };
    let mut data = input.take(head.data_bytes as u64);
    let kept = data.by_ref().take(max_bytes as u64).read_to_end(&mut encoded)?;
    let start = &encoded[head.head_bytes..];
    hash.update(digest(start, data)?.to_be_bytes());
    Ok(match head.code {
        _ if kept == head.data_bytes => encoded,
        code if is_bytes(code) => encode_bytes(code | WIDE, start),
        _ => encode_bytes(BINARY, start),
    })
}

/// Returns the bytes that it read, too.
fn read_head(input: &mut impl BufRead) -> io::Result<(Vec<u8>, Option<Head>)> {
    let mut encoded = Vec::new();
    for byte in input.bytes().take(MAX_HEAD_BYTES) {
        encoded.push(byte?);
        if let Some(head) = Head::read(&encoded) {
            return Ok((encoded, Some(head)));
        }
    }
    Ok((encoded, None))
}

fn digest(start: &[u8], mut rest: impl BufRead) -> io::Result<u128> {
    let mut hash = Sha256::new_with_prefix(start);
    while let bytes @ [_, ..] = rest.fill_buf()? {
        hash.update(bytes);
        let count = bytes.len();
        rest.consume(count);
    }
    Ok(number(hash))
}

fn number(hash: Sha256) -> u128 {
    let digest = hash.finalize();
    u128::from_be_bytes(std::array::from_fn(|index| digest[index]))
}
