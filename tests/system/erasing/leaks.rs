//! Values from payloads stay out of the journal, and out of what a report volunteers.

use super::*;
use crate::replaying::scene::{Scene, assert_says};
use crate::support::{archive_of, sink};

#[test]
fn the_journal_says_which_filters_were_used_and_none_of_their_values() {
    let mut scene = Scene::new();
    scene.bury([order(0, HER), Letter::new(HER, "{}").header("to", HER)]);
    let (header, condition) = (format!("to={HER}"), format!(r#".to == "{HER}""#));
    scene.replay(&[HER, "--where", &condition, "--transform", &format!(r#".was = "{HER}""#)]).ok();
    let filter = ["--message-id", HER, "--header", &header, "--dlq", &scene.dlq];
    scene.sink.run(&[&["dismiss", "--note", "known", "--yes"], &filter[..]].concat()).ok();
    assert_eq!(folders_holding(&archive_of(&scene.sink), HER), ["messages"]);
    let history = scene.sink.run(&["replay", "--history"]).ok();
    assert_says(
        history.text(),
        &[
            "(withheld) --where (withheld) --transform (withheld)",
            "--header (withheld)",
            &scene.dlq,
        ],
    );
}

#[test]
fn a_report_masks_what_looks_personal_and_its_markdown_quotes_no_value() {
    let sink = sink();
    let body = format!(
        r#"{{"to":"{HER}","n":"4111 1111 1111 1111","password":"hunter2","city":"Bonn","vip":true,"coupon":null}}"#
    );
    let letter = |number| {
        Letter::new(format!("m-{number}"), &*body)
            .property("app_id", "shop")
            .property("user_id", "erika")
            .header("phone", "030 123456")
            .header("tenant", "acme")
    };
    fixture::store(&archive_of(&sink), SESSION.batch(days_ago(0), 1, (0..3).map(letter)));
    let signature = sink.search(&[])[0]["signature"].as_str().unwrap().to_owned();
    let report = |format: &[&str]| {
        sink.run(&[&["report", "--signature", &signature], format].concat()).ok().text().to_owned()
    };
    let [plain, json, markdown] = [&[][..], &["--json"], &["--markdown"]].map(report);
    for secret in [HER, "4111", "hunter2", "123456"] {
        assert!([&plain, &json, &markdown].iter().all(|text| !text.contains(secret)), "{secret}");
    }
    assert_says(&plain, &["password: <masked>", "Bonn", "tenant: acme"]);
    assert_says(
        &markdown,
        &[
            "all come from app `shop`",
            "`vip: true`",
            "`coupon: null`",
            "all have the same value in `city`",
            "all come from the same user",
        ],
    );
    assert!(["Bonn", "acme", "erika"].iter().all(|value| !markdown.contains(value)), "{markdown}");
}
