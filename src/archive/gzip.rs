//! A gzip writer that spends no effort on what does not compress.

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use flate2::{Compress, Compression, Crc, FlushCompress, Status};

/// Deflate, no name, no time, unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// The most that a stored block holds.
const BLOCK_BYTES: usize = 0xffff;
/// After a block that did not shrink, up to this many are stored before deflate gets another try.
const MAX_SKIPPED_BLOCKS: u32 = 64;

/// The most of a block that `Effort::Quick` may leave.
const MAX_QUICK_PERCENT: usize = 35;

const MAX_IDLE_DEFLATERS: usize = 4;

/// How hard to try.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// Half again as fast, for a third more bytes. It only finds repeats, so it gives way to
    /// `Normal` on data that has few, such as digits or base64.
    Quick = 1,
    Normal = 2,
}

impl Effort {
    fn deflate(self) -> Compress {
        let idle = self.idle().pop();
        idle.unwrap_or_else(|| Compress::new(Compression::new(self as u32), false))
    }

    /// Its state is slow to map afresh, and is an aligned block, which glibc's heap never reuses.
    fn keep(self, mut deflate: Compress) {
        deflate.reset();
        let mut idle = self.idle();
        if idle.len() < MAX_IDLE_DEFLATERS {
            idle.push(deflate);
        }
    }

    fn idle(self) -> MutexGuard<'static, Vec<Compress>> {
        static IDLE: [Mutex<Vec<Compress>>; 2] = [const { Mutex::new(Vec::new()) }; 2];
        IDLE[usize::from(self == Effort::Quick)].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Writes one gzip member, of deflated and stored blocks as the data deserves.
pub struct GzipWriter<W> {
    out: W,
    effort: Effort,
    deflate: Compress,
    crc: Crc,
    block: Vec<u8>,
    packed: Vec<u8>,
    skip: u32,
    next_skip: u32,
}

impl<W: Write> GzipWriter<W> {
    pub fn new(mut out: W, effort: Effort) -> io::Result<Self> {
        out.write_all(&HEADER)?;
        Ok(GzipWriter {
            out,
            effort,
            deflate: effort.deflate(),
            crc: Crc::new(),
            block: Vec::new(),
            packed: Vec::new(),
            skip: 0,
            next_skip: 1,
        })
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.write_block(FlushCompress::Finish)?;
        self.out.write_all(&self.crc.sum().to_le_bytes())?;
        self.out.write_all(&self.crc.amount().to_le_bytes())?;
        self.effort.keep(self.deflate);
        Ok(self.out)
    }

    fn write_block(&mut self, flush: FlushCompress) -> io::Result<()> {
        self.crc.update(&self.block);
        if !self.deflate_block(flush)? {
            let length = self.block.len() as u16;
            self.packed.clear();
            self.packed.push(u8::from(flush == FlushCompress::Finish));
            self.packed.extend(length.to_le_bytes().into_iter().chain((!length).to_le_bytes()));
            self.packed.extend_from_slice(&self.block);
        }
        self.block.clear();
        self.out.write_all(&self.packed)
    }

    /// Whether it left a smaller block in `packed`.
    fn deflate_block(&mut self, flush: FlushCompress) -> io::Result<bool> {
        if self.skip > 0 {
            self.skip -= 1;
            return Ok(false);
        }
        self.packed.clear();
        // Deflate grows its input by an eighth at worst, so this spares it a second call.
        self.packed.reserve(self.block.len() * 2 + 1024);
        deflate_all(&mut self.deflate, &self.block, &mut self.packed, flush)?;
        let is_loose = self.packed.len() * 100 > self.block.len() * MAX_QUICK_PERCENT;
        if self.effort == Effort::Quick && is_loose {
            self.effort = Effort::Normal;
            Effort::Quick.keep(std::mem::replace(&mut self.deflate, Effort::Normal.deflate()));
            return self.deflate_block(flush);
        }
        if self.packed.len() <= self.block.len() / 20 * 19 {
            self.next_skip = 1;
            return Ok(true);
        }
        // Deflate will not see the stored blocks, so it must not refer back across them.
        self.deflate.reset();
        self.skip = self.next_skip;
        self.next_skip = (self.next_skip * 2).min(MAX_SKIPPED_BLOCKS);
        Ok(false)
    }
}

/// One call of deflate stops when `out` is full, and would silently leave the rest of `input` out.
fn deflate_all(
    deflate: &mut Compress,
    input: &[u8],
    out: &mut Vec<u8>,
    flush: FlushCompress,
) -> io::Result<()> {
    let start = deflate.total_in();
    let rest = |deflate: &Compress| &input[(deflate.total_in() - start) as usize..];
    loop {
        let status = deflate.compress_vec(rest(deflate), out, flush)?;
        let has_room = out.len() < out.capacity();
        let is_flushed = status == Status::StreamEnd || flush != FlushCompress::Finish && has_room;
        match (rest(deflate).is_empty() && is_flushed, has_room) {
            (true, _) => return Ok(()),
            (false, true) => return Err(io::Error::other("deflate did not take all of its input")),
            (false, false) => out.reserve(BLOCK_BYTES),
        }
    }
}

impl<W: Write> Write for GzipWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.len() == BLOCK_BYTES {
            // A sync flush ends on a byte boundary, where a stored block can follow.
            self.write_block(FlushCompress::Sync)?;
        }
        let taken = bytes.len().min(BLOCK_BYTES - self.block.len());
        self.block.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deflater_that_is_used_again_refers_to_no_earlier_object() {
        // `Quick` keeps the first, and gives way to `Normal` on the second.
        let texts = ["order ".repeat(5000), hex::encode(rig::noise(1, 5000))];
        for (effort, text, _) in itertools::iproduct!([Effort::Quick, Effort::Normal], &texts, 0..3)
        {
            let mut gzip = GzipWriter::new(Vec::new(), effort).unwrap();
            gzip.write_all(text.as_bytes()).unwrap();
            let packed = gzip.finish().unwrap();
            assert!(
                io::read_to_string(flate2::read::GzDecoder::new(&packed[..])).unwrap() == *text
            );
        }
    }

    #[test]
    fn deflate_takes_all_of_its_input_however_little_room_it_is_given() {
        let input = rig::noise(1, 300_000);
        let (mut deflate, mut packed) = (Effort::Normal.deflate(), Vec::with_capacity(16));
        let (first, second) = input.split_at(200_000);
        deflate_all(&mut deflate, first, &mut packed, FlushCompress::Sync).unwrap();
        packed.shrink_to_fit();
        deflate_all(&mut deflate, second, &mut packed, FlushCompress::Finish).unwrap();
        let mut unpacked = Vec::new();
        io::copy(&mut flate2::read::DeflateDecoder::new(&packed[..]), &mut unpacked).unwrap();
        assert!(unpacked == input);
    }
}
