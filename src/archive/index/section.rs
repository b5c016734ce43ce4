//! The checksummed, compressed pieces that a block is made of.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};

use crate::archive::{Archive, ReadError};

const LEVEL: i32 = 1;
const DAMAGED: &str = "it is not the index that was written";
/// Far above any frame that is written, so that a forged length cannot exhaust memory.
const MAX_FRAME_BYTES: u64 = 256 << 20;

thread_local! {
    static PACKER: RefCell<Compressor<'static>> =
        RefCell::new(Compressor::new(LEVEL).expect("the level exists"));
    static UNPACKER: RefCell<Decompressor<'static>> = RefCell::default();
}

/// A stretch of a segment, counted from the end of its head.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent {
    pub offset: u64,
    pub length: u64,
    pub crc: u32,
}

/// zstd frames, one after another.
#[derive(Debug)]
pub enum Section {
    Held(Vec<u8>),
    Stored(Arc<Stored>, Extent),
}

/// A segment in the store.
#[derive(Debug)]
pub struct Stored {
    pub key: String,
    pub head_bytes: u64,
    /// What came with the head.
    pub fetched: Box<[u8]>,
}

impl Stored {
    pub fn damaged(&self, archive: &Archive) -> ReadError {
        archive.damaged(&self.key, DAMAGED)
    }
}

impl Section {
    pub fn of(plain: &[u8]) -> Self {
        Section::Held(pack(plain))
    }

    pub fn bytes(&self, archive: &Archive) -> Result<Cow<'_, [u8]>, ReadError> {
        let (object, Extent { offset, length, crc }) = match self {
            Section::Held(bytes) => return Ok(bytes.into()),
            Section::Stored(object, extent) => (object, *extent),
        };
        let start = offset.saturating_add(object.head_bytes);
        let bytes =
            match object.fetched.get(offset as usize..offset.saturating_add(length) as usize) {
                Some(bytes) => Cow::from(bytes),
                None => archive
                    .store
                    .read(&object.key, Some(start..start.saturating_add(length)))?
                    .into(),
            };
        if crc32fast::hash(&bytes) != crc {
            return Err(self.damaged(archive));
        }
        Ok(bytes)
    }

    /// Hands `take` each frame, unpacked. It returns `None` for one that makes no sense.
    pub fn for_each_frame(
        &self,
        archive: &Archive,
        mut take: impl FnMut(&[u8]) -> Option<()>,
    ) -> Result<(), ReadError> {
        let bytes = self.bytes(archive)?;
        let mut rest = &bytes[..];
        let mut plain = Vec::new();
        while !rest.is_empty() {
            let taken = unpack(&mut rest, &mut plain).and_then(|()| take(&plain));
            taken.ok_or_else(|| self.damaged(archive))?;
        }
        Ok(())
    }

    /// For a section of one frame.
    pub fn unpacked(&self, archive: &Archive) -> Result<Vec<u8>, ReadError> {
        let mut plain = Vec::new();
        unpack(&mut &self.bytes(archive)?[..], &mut plain).ok_or_else(|| self.damaged(archive))?;
        Ok(plain)
    }

    pub fn damaged(&self, archive: &Archive) -> ReadError {
        match self {
            Section::Held(_) => archive.damaged("", DAMAGED),
            Section::Stored(object, _) => object.damaged(archive),
        }
    }
}

pub fn pack(plain: &[u8]) -> Vec<u8> {
    let mut packed = PACKER.with_borrow_mut(|packer| packer.compress(plain)).expect("it has room");
    packed.shrink_to_fit();
    packed
}

fn unpack(frames: &mut &[u8], plain: &mut Vec<u8>) -> Option<()> {
    let frame = frames.split_off(..zstd::zstd_safe::find_frame_compressed_size(frames).ok()?)?;
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok()??;
    plain.clear();
    plain.reserve(size.min(MAX_FRAME_BYTES) as usize);
    UNPACKER.with_borrow_mut(|unpacker| unpacker.decompress_to_buffer(frame, plain)).ok().map(drop)
}

/// Appends `value` in the encoding that sections share.
pub fn put(out: &mut Vec<u8>, value: &impl Serialize) {
    postcard::to_io(value, out).expect("plain data serializes into memory");
}

pub fn take<'a, T: Deserialize<'a>>(input: &mut &'a [u8]) -> Option<T> {
    let value;
    (value, *input) = postcard::take_from_bytes(input).ok()?;
    Some(value)
}
