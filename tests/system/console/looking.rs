//! Sets the scene for each journey in looking.py.

use rig::wire::{Field, Letter};
use rig::{Broker, unique};
use serde_json::{Value, json};

use super::browser::BROWSERS;
use super::{Console, Scene};
use crate::support::{Dlq, MIB, bulky, hit, numbered, sink};

/// These change nothing, so one scene serves every browser.
#[track_caller]
fn journey(name: &str, console: &Console, facts: Value) {
    for browser in BROWSERS {
        browser.journey(name, console, facts.clone());
    }
}

#[test]
fn the_overview_shows_causes_queues_and_findings_and_zooms_by_dragging() {
    let mut scene =
        Scene::rejecting(&[]).failing("old", 5, 40).failing("old", 3, 2).failing("fresh", 4, 1);
    scene.dlq.fill(numbered(0..7));
    let unprotected = unique("invoices");
    scene.dlq.client.declare(&unprotected, "classic", &[]);
    let management = format!("http://127.0.0.1:{}", Broker::shared().management_port);
    let sink = scene.sink.with("broker.management_url", management);
    journey(
        "overview",
        &Console::start(&sink, &[]),
        json!({"dlq": scene.dlq.name, "unprotected": unprotected}),
    );
}

#[test]
fn a_link_carries_the_filters_and_the_page_but_not_the_token() {
    let scene = Scene::rejecting(&[]).failing("timeout", 250, 1).failing("other", 5, 1);
    journey("shared_link", &Console::start(&scene.sink, &[]), json!({}));
}

#[test]
fn an_empty_archive_a_bad_filter_and_a_missing_token_each_say_what_to_do() {
    let sink = sink();
    std::fs::create_dir(sink.home.join("archive")).unwrap();
    let console = Console::start(&sink, &[]);
    journey("empty_states", &console, json!({"link": console.link}));
}

#[test]
fn filters_combine_take_what_was_pasted_and_last_in_a_copied_link() {
    let orders = (0..8).map(|number| {
        let kind = if number < 2 { "gift" } else { "plain" };
        Letter::new(format!("order-{number}"), format!("{kind} 1234567890"))
            .header("tenant", ["acme", "globex"][number % 2])
            .header("region", ["eu", "us"][number / 4])
    });
    let scene = Scene::rejecting(&[]).failing("timeout", 5, 1).dying(orders, 1);
    let hit = hit(&scene.sink, "timeout-0");
    let facts = json!({"archive_id": hit["id"], "signature": hit["signature"]});
    journey("filters", &Console::with_actions(&scene.sink), facts);
}

/// Each has a type, and so a cause, of its own.
fn unlike(count: u32) -> impl Iterator<Item = Letter> {
    (0..count).map(|number| Letter::new("m", "{}").property("type", format!("type-{number}")))
}

#[test]
fn a_cause_keeps_its_beginning_in_any_range_and_every_new_one_counts() {
    let later = ["old", "recent"].map(|cause| {
        Letter::new("later", "").header("x-exception-message", &*format!("{cause} in order 1"))
    });
    let scene = Scene::rejecting(&[]).failing("old", 2, 80).failing("recent", 2, 9);
    let scene = scene.dying(later, 2).dying(unlike(263), 1);
    journey("beginnings", &Console::start(&scene.sink, &[]), json!({}));
}

#[test]
fn going_back_and_zooming_keep_the_place_and_the_focus_and_close_the_dialog() {
    let scene = Scene::rejecting(&[]).dying(unlike(60), 1);
    journey("keeping_place", &Console::with_actions(&scene.sink), json!({}));
}

#[test]
fn the_timeline_ends_now_stays_when_empty_and_zooms_to_what_it_counted() {
    // Both bursts lie in one bar, and the range begins between them.
    let hour = jiff::Timestamp::now().as_second() / 3600 * 3600;
    let at = |hours_ago: i64, seconds: i64| hour - hours_ago * 3600 + seconds;
    let clock =
        |second| jiff::Timestamp::from_second(second).unwrap().strftime("%F %T").to_string();
    let burst = |count, second: i64| {
        let death = Field::array(&[Field::death("orders", "rejected", second as u64)]);
        numbered(0..count).map(move |letter| letter.header("x-death", death.clone()))
    };
    let mut dlq = Dlq::classic();
    dlq.fill(burst(3, at(30, 10)).chain(burst(4, at(30, 90))));
    let sink = dlq.sink();
    sink.drain();
    let empty = format!("since={}&until={}", clock(at(10, 0)), clock(at(2, 0)));
    let facts = json!({"since": clock(at(30, 60)), "empty": empty});
    journey("zooming", &Console::start(&sink, &[]), facts);
}

#[test]
fn nothing_is_cut_off_on_a_desktop_or_a_phone() {
    let routing_key = "eu-west.orders.created.".repeat(10);
    let letters = (0..3).map(|number| {
        let letter = Letter::new(format!("5f0c1c1e-8d2b-4c57-9a53-6d1f0b7e2a9{number}"), "{}");
        let letter = Letter { routing_key: routing_key.clone().into(), ..letter };
        let exception = "java.net.SocketTimeoutException: no reply from the card processor";
        (0..12).fold(letter.header("x-exception-message", exception), |letter, header| {
            letter.header(format!("x-deployment-label-{header}"), "checkout-canary-eu-west")
        })
    });
    let scene = Scene::rejecting(&Vec::from_iter(letters));
    journey("reading", &Console::with_actions(&scene.sink), json!({"routing_key": routing_key}));
}

#[test]
fn a_download_that_fails_says_so() {
    let mut dlq = Dlq::classic();
    dlq.fill([bulky(1, 3 * MIB)]);
    let sink = dlq.sink();
    sink.drain();
    let blob = std::fs::File::options().write(true).open(&sink.files("archive/v1/blobs")[0]);
    blob.unwrap().set_len(2 * MIB as u64).unwrap();
    let facts = json!({"archive_id": hit(&sink, "m-1")["id"]});
    journey("failed_download", &Console::start(&sink, &[]), facts);
}
