//! `verify` finds what is wrong with an archive, and readers never pass damage off as whole.

use std::fs;
use std::io::Read;
use std::path::Path;

use rig::cases::gzip;

use crate::support::*;

fn truncate(file: &Path) {
    let bytes = fs::read(file).unwrap();
    fs::write(file, &bytes[..bytes.len() / 2]).unwrap();
}

fn flip_a_bit(file: &Path) {
    let mut bytes = fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(file, bytes).unwrap();
}

/// An edit that leaves valid gzip.
fn rewrite(file: &Path) {
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(fs::File::open(file).unwrap()).read_to_end(&mut plain).unwrap();
    let at = plain.iter().rposition(|&byte| byte == b'1').unwrap();
    plain[at] = b'2';
    fs::write(file, gzip(&plain)).unwrap();
}

fn remove(file: &Path) {
    fs::remove_file(file).unwrap();
}

#[test]
fn verify_names_each_truncated_altered_or_missing_object() {
    let mut dlq = Dlq::classic();
    dlq.fill(numbered(0..5).chain([bulky(5, 2 * MIB)]).chain(numbered(6..10)));
    let sink = dlq.sink();
    sink.drain();
    assert!(sink.run(&["verify"]).ok().text().contains("10 records"));
    let large = hit(&sink, "m-5")["id"].as_str().unwrap().to_owned();

    let objects = [sink.files("archive/v1/messages"), sink.files("archive/v1/blobs")].concat();
    assert!(objects.len() >= 4);
    for file in objects {
        let (intact, name) = (fs::read(&file).unwrap(), file.to_str().unwrap());
        for damage in [truncate, flip_a_bit, rewrite, remove] {
            damage(&file);
            let verdict = sink.run(&["verify"]).exits(1);
            assert!(
                verdict.text().contains(name) && verdict.text().contains("1 problem"),
                "{}",
                verdict.text()
            );
            if name.contains("/blobs/") {
                let shown = sink.run(&["show", &large, "--body"]).exits(2);
                assert!(shown.stderr.contains(name) && shown.stdout.len() < 2 * MIB);
            }
            fs::write(&file, &intact).unwrap();
        }
    }
    sink.run(&["verify"]).ok();
}

#[test]
fn verify_allows_for_what_a_lifecycle_rule_has_expired() {
    let sink = crate::support::copy_of("archive-v1");
    remove(&sink.files("archive/v1/messages")[0]);
    assert!(sink.run(&["verify"]).exits(1).stderr.contains("retention_days"));
    sink.twin()
        .with("archive.url", sink.home.join("archive").to_str())
        .with("archive.retention_days", 65_000)
        .run(&["verify"])
        .exits(1);

    // The fixture may be younger than a day, so a receipt names a batch that is surely old.
    let sink = crate::support::copy_of("archive-v1");
    let receipts =
        sink.home.join("archive/v1/receipts/part_vhost=%2F/part_queue=q/part_day=1970-01-01");
    let name = "0".repeat(20);
    let receipt =
        format!(r#"{{"acknowledged":["{name}-1-0000000000000000.jsonl.gz"],"in_doubt":[]}}"#);
    fs::create_dir_all(&receipts).unwrap();
    fs::write(receipts.join(format!("{name}-{name}.json")), receipt).unwrap();
    sink.run(&["verify"]).exits(1);
    sink.with("archive.retention_days", 365).run(&["verify"]).ok();
}
