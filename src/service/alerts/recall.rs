//! Reads which causes a DLQ had before this daemon began, for a spool that does not remember them.

use foldhash::HashMap;
use itertools::Itertools;

use super::rate::Deaths;
use crate::archive::index::{Block, BlockBuilder, Catalog, QueueIndexes, Window};
use crate::archive::keys::QueuePath;
use crate::archive::listing::Listed;
use crate::archive::{Archive, ReadError};
use crate::message::signature::Signature;

/// How much it reads of the newest batches that no index has.
const UNINDEXED_BATCHES: usize = 200;
const UNINDEXED_BYTES: u64 = 8 << 20;

/// Hands over the deaths that were archived before the Unix millisecond `before`, about oldest first.
pub fn recall(
    archive: &Archive,
    queue: &QueuePath,
    before: i64,
    mut take: impl FnMut(Signature, Deaths),
) -> Result<(), ReadError> {
    let indexes = QueueIndexes::of(archive, queue)?;
    let catalog = Catalog::load(archive, &indexes, &Window::EVERYTHING, archive.readers)?;
    for block in catalog.blocks.iter().sorted_by_key(|block| block.members[0].batch.key.name) {
        summarize(archive, block, before, &mut take)?;
    }
    let mut bytes = 0;
    let earlier = catalog.unindexed.iter().rev().filter(|it| it.key.name.millis() < before);
    let newest = earlier.take(UNINDEXED_BATCHES).take_while(|batch| {
        bytes += batch.size;
        bytes <= UNINDEXED_BYTES
    });
    for batch in newest.collect_vec().into_iter().rev() {
        summarize(archive, &read(archive, batch)?, before, &mut take)?;
    }
    Ok(())
}

fn read(archive: &Archive, batch: &Listed) -> Result<Block, ReadError> {
    let mut builder = BlockBuilder::new(false);
    archive.for_each_record(&batch.key, |record| match record.uninterpreted {
        // Interpreting such a message may be what crashed the daemon.
        true => builder.pass_over(batch, record),
        false => builder.push(batch, record),
    })?;
    Ok(builder.finish())
}

fn summarize(
    archive: &Archive,
    block: &Block,
    before: i64,
    take: &mut impl FnMut(Signature, Deaths),
) -> Result<(), ReadError> {
    block.with_summary(archive, |summary| {
        let mut rows = summary.rows.iter();
        for member in &block.members {
            let (name, mut causes) = (member.batch.key.name, HashMap::default());
            for row in rows.by_ref().take(member.batch.key.records as usize) {
                let Some(signature) = summary.causes[row.cause].signature else { continue };
                let at = row.died_at.min(name.time().as_second());
                let all =
                    causes.entry(signature).or_insert(Deaths { count: 0, first: at, last: at });
                *all = Deaths {
                    count: all.count + 1,
                    first: all.first.min(at),
                    last: all.last.max(at),
                };
            }
            if member.is_present && name.millis() < before {
                causes.into_iter().for_each(|(signature, deaths)| take(signature, deaths));
            }
        }
    })
}
