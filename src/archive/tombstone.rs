//! What `erase` leaves of a record, so that its neighbours keep their lines and so their ids.

use std::io::{self, BufRead, BufReader, Write};
use std::sync::Arc;

use flate2::bufread::GzDecoder;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::gzip::{Effort, GzipWriter};
use super::id::RecordId;
use super::journal::ActId;
use super::keys::{self, BatchKey};
use super::record::{Delivery, Place, Record};
use crate::message::Message;
use crate::message::fingerprint::Fingerprint;

/// No record has it as its [`Delivery::mark`].
pub const MARK: u64 = 0;

#[derive(Serialize, Deserialize)]
pub struct Tombstone {
    pub id: RecordId,
    pub erased: Erased,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Erased {
    pub act: ActId,
    pub by: String,
    pub at: Timestamp,
    /// The keys of the blobs that the record had, by which a rerun finds them.
    pub blobs: Vec<String>,
}

/// A batch with its tombstones in place.
pub struct Rewritten {
    pub key: BatchKey,
    pub packed: Vec<u8>,
    /// Of all its tombstones, new and old.
    pub blobs: Vec<String>,
}

impl Record {
    /// Stands for a tombstone wherever each line needs a record.
    pub fn erased(id: RecordId) -> Self {
        let place = Arc::new(Place::named(Default::default(), [""; 3]));
        let fingerprint = Fingerprint([0; 16]);
        let delivery =
            Delivery { session: "".into(), sequence: 0, redelivered: false, fingerprint };
        Record { id, place, delivery, uninterpreted: false, message: Message::default() }
    }

    pub fn is_erased(&self) -> bool {
        self.delivery.mark() == MARK
    }
}

/// Puts a tombstone on each line that `erasure` names, and copies every other line as it is.
/// `packed` has been checked. Without a new tombstone, the result is the same object.
pub fn rewrite(
    key: &BatchKey,
    packed: Vec<u8>,
    erasure: impl Fn(RecordId) -> Option<Erased>,
) -> io::Result<Rewritten> {
    let mut input = BufReader::new(GzDecoder::new(&packed[..]));
    let mut output = GzipWriter::new(Vec::new(), Effort::Normal)?;
    let (mut line, mut blobs, mut is_changed) = (Vec::new(), Vec::new(), false);
    for id in key.ids() {
        line.clear();
        input.read_until(b'\n', &mut line)?;
        if let Some(mut erased) = erasure(id) {
            if let Ok(earlier) = serde_json::from_slice::<Tombstone>(&line) {
                erased = earlier.erased;
            } else {
                let record = Record::parse(&mut line, None).map_err(io::Error::other)?;
                erased.blobs = record.message.blobs().map(|blob| blob.key.clone()).collect();
                line = serde_json::to_vec(&Tombstone { id, erased: erased.clone() })?;
                line.push(b'\n');
                is_changed = true;
            }
            blobs.extend(erased.blobs);
        }
        output.write_all(&line)?;
    }
    let packed = if is_changed { output.finish()? } else { packed };
    Ok(Rewritten {
        key: BatchKey { checksum: keys::checksum(&packed), ..key.clone() },
        packed,
        blobs,
    })
}
