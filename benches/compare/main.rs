//! `cargo bench -- [SUITE...]`: the product beside its peers, in one run. See docs/benchmarks.md.

mod aged;
mod amqp10;
mod commands;
mod console;
mod drain;
#[path = "../../tests/system/searching/fixture.rs"]
#[allow(dead_code)]
mod fixture;
#[path = "../../tests/system/console/shared/issuer.rs"]
mod issuer;
mod kafka;
mod memory_store;
mod replay;
mod search;
mod soak;
mod sqs;
mod support;

const SUITES: [(&str, fn()); 10] = [
    ("drain", drain::run),
    ("amqp10", amqp10::run),
    ("search", search::run),
    ("aged", aged::run),
    ("replay", replay::run),
    ("kafka", kafka::run),
    ("sqs", sqs::run),
    ("commands", commands::run),
    ("console", console::run),
    ("soak", soak::run),
];

fn main() {
    for (name, value) in rig::ObjectStore::ENVIRONMENT {
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var(name, value) };
    }
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let names = SUITES.map(|(name, _)| name);
    assert!(wanted.iter().all(|word| names.contains(&&**word)), "the suites are {names:?}");
    for (name, run) in SUITES {
        // The soak takes an hour, so it runs only when it is named.
        if wanted.is_empty() && name != "soak" || wanted.iter().any(|word| word == name) {
            println!("\n## {name}\n");
            run();
        }
    }
}
