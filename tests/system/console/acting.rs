//! Sets the scene for each journey in acting.py, and checks what it did to the broker and archive.

use rig::cases::hard_messages;
use rig::wire::Letter;
use rig::{Broker, Mode, Proxy, Verdict, unique};
use serde_json::json;

use super::browser::BROWSERS;
use super::{Console, Scene, stall};
use crate::support::{Dlq, MIB, bulky, hit, numbered};

const MARKUP: &str = "<img src=x onerror=alert(1)></td><script>alert(2)</script>\u{202e}";

#[test]
fn hostile_messages_stay_text_from_the_overview_to_a_finished_replay() {
    for browser in BROWSERS {
        let mut letters = hard_messages();
        letters.push(bulky(1, 2 * MIB));
        let markup = Letter::new(MARKUP, MARKUP).property("content_type", "text/html");
        letters.push(markup.header(MARKUP, MARKUP).header("MT-Fault-ExceptionType", MARKUP));
        let mut scene = Scene::rejecting(&letters);
        let facts = json!({"origin": scene.origin, "dlq": scene.dlq.name, "count": letters.len()});
        browser.journey("hostile_replay", &Console::with_actions(&scene.sink), facts);

        let mut arrived: Vec<_> =
            std::iter::from_fn(|| scene.dlq.client.get(&scene.origin)).map(|it| it.body).collect();
        let mut sent: Vec<_> = letters.into_iter().map(|letter| letter.body).collect();
        arrived.sort();
        sent.sort();
        assert!(arrived == sent, "{} of {} arrived", arrived.len(), sent.len());
        let id = hit(&scene.sink, "plain")["id"].take();
        let shown = scene.sink.run(&["show", id.as_str().unwrap()]).ok();
        assert!(
            shown.text().contains(&format!("replayed to queue {}", scene.origin)),
            "{}",
            shown.text()
        );
        assert_eq!(scene.sink.show(&id)["history"][0]["note"], "consumer fixed");
    }
}

#[test]
fn ticked_messages_go_to_another_queue_by_keyboard_alone() {
    for browser in BROWSERS {
        let mut scene = Scene::rejecting(&[]).failing("timeout", 5, 1);
        let quarantine = unique("quarantine");
        scene.dlq.client.declare(&quarantine, "classic", &[]);
        browser.journey(
            "keyboard_replay",
            &Console::with_actions(&scene.sink),
            json!({"queue": quarantine}),
        );
        assert_eq!((scene.dlq.client.ready(&quarantine), scene.delivered()), (2, 0));
        let replayed = scene.sink.search(&["--state", "replayed"]);
        assert_eq!(
            Vec::from_iter(replayed.iter().map(|hit| &hit["message_id"])),
            ["timeout-2", "timeout-4"]
        );
    }
}

#[test]
fn a_cause_is_dismissed_with_a_note_and_reopened_where_it_stands() {
    for browser in BROWSERS {
        let mut scene = Scene::rejecting(&[]).failing("timeout", 4, 1).failing("other", 2, 1);
        browser.journey("dismissal", &Console::with_actions(&scene.sink), json!({}));
        assert_eq!(
            (scene.in_state("dismissed"), scene.in_state("open"), scene.delivered()),
            (0, 6, 0)
        );
    }
}

#[test]
fn a_damaged_archive_and_a_broker_that_is_down_never_look_healthy() {
    for browser in BROWSERS {
        let mut dlq = Dlq::classic();
        let link = Proxy::tcp(Broker::shared().port);
        let sink = dlq.sink().with("broker.url", Broker::url_at(link.port));
        for numbers in [0..2, 2..5] {
            dlq.fill(numbered(numbers));
            sink.drain();
        }
        let _ = std::fs::remove_dir_all(sink.home.join("archive/v1/index"));
        std::fs::write(&sink.files("archive/v1/messages")[0], "rubbish").unwrap();
        link.set(Mode::Down);
        browser.journey("troubles", &Console::with_actions(&sink), json!({}));
    }
}

#[test]
fn a_cancelled_replay_goes_on_with_the_same_messages_and_settings() {
    // With `again`, the states alone would not tell which are left.
    for (browser, again) in BROWSERS.iter().zip([false, true]) {
        let mut scene = Scene::rejecting(&[]).failing("timeout", 40, 1);
        let queue = scene.queue_with_room(100);
        let facts = json!({"queue": queue, "again": again});
        browser.journey("the_rest", &Console::with_actions(&scene.sink), facts);
        assert_eq!((scene.dlq.client.ready(&queue), scene.delivered()), (25, 0));
        assert_eq!(scene.in_state("replayed"), 25);
    }
}

#[test]
fn a_replay_shows_in_every_tab_interrupts_none_and_leads_from_history_to_its_messages() {
    for browser in BROWSERS {
        let mut scene = Scene::rejecting(&[]).failing("timeout", 900, 1).failing("other", 5, 2);
        browser.journey("other_tabs", &Console::with_actions(&scene.sink), json!({}));
        let replayed = scene.sink.search(&["--state", "replayed"]);
        assert_eq!(scene.delivered(), replayed.len() as u64);
        assert!(replayed.iter().all(|hit| hit["cause"] == "timeout in order <*>"));
    }
}

#[test]
fn a_replay_into_a_full_queue_stays_failed_and_says_why() {
    for browser in BROWSERS {
        let mut scene = Scene::rejecting(&[]).failing("timeout", 33, 1).failing("other", 2, 1);
        let facts = json!({"queue": scene.queue_with_room(0)});
        browser.journey("full_queue", &Console::with_actions(&scene.sink), facts);
        assert_eq!(scene.in_state("open"), 35);
    }
}

#[test]
fn a_replay_that_the_broker_blocks_says_so_and_can_be_stopped_from_a_phone() {
    let broker = Broker::start("");

    let scenes = BROWSERS.map(|it| (it, Scene::on(&broker, &[]).failing("timeout", 5, 1)));
    broker.control(&["set_vm_memory_high_watermark", "0.0000001"]);
    for (browser, scene) in scenes {
        browser.journey("blocked_broker", &Console::with_actions(&scene.sink), json!({}));
        assert_eq!(scene.in_state("open"), 5);
    }
}

#[test]
fn messages_whose_confirms_were_cut_off_are_not_called_failed() {
    for browser in BROWSERS {
        let (scene, link) = Scene::rejecting(&[]).failing("timeout", 500, 1).with_broker_link();
        let console = Console::with_actions(&scene.sink);
        browser.journey_with_cues("cut_connection", &console, json!({}), |_| {
            stall(&link);
            link.set(Mode::Down);
        });
    }
}

#[test]
fn a_dismissal_that_fails_after_its_dialog_is_closed_says_so() {
    for browser in BROWSERS {
        let (scene, link) = Scene::rejecting(&[]).failing("timeout", 4, 1).with_store_link();
        let console = Console::with_actions(&scene.sink);
        browser.journey_with_cues("store_down", &console, json!({}), |cue| {
            link.set(if cue == "silence" { Mode::Silent } else { Mode::Down });
        });
        link.restore();
        assert_eq!(scene.in_state("open"), 4);
    }
}

#[test]
fn a_user_with_too_few_permissions_is_refused_plainly_before_anything_is_sent() {
    for browser in BROWSERS {
        let (broker, user) = (Broker::shared(), unique("viewer"));
        broker.send("PUT", &format!("users/{user}"), json!({"password": "pw", "tags": ""}));
        let grant = |names: &str| {
            let rights = json!({"configure": names, "write": names, "read": ".*"});
            broker.send("PUT", &format!("permissions/%2f/{user}"), rights);
        };
        grant("^$");
        let (scene, link) = Scene::rejecting(&[]).failing("timeout", 4, 1).with_store_link();
        let url = broker.url().replace("guest:guest", &format!("{user}:pw"));
        let management = format!("http://127.0.0.1:{}", broker.management_port);
        let sink = scene.sink.with("broker.url", url).with("broker.management_url", management);
        let (console, facts) = (Console::with_actions(&sink), json!({"origin": scene.origin}));
        browser.journey_with_cues("too_few_permissions", &console, facts, |_| {
            grant(".*");
            link.rule(|request| match &*request.method {
                "PUT" => Verdict::Answer(403, "AccessDenied"),
                _ => Verdict::Forward,
            });
        });
    }
}

#[test]
fn a_canary_that_dies_shows_in_the_result_the_history_and_the_overview() {
    // A spent retry counter makes the plan warn, which must not forbid the replay.
    let letters = numbered(0..3)
        .map(|it| it.header("task", "shop.charge").header("id", "a").header("retries", 3));
    let mut scene = Scene::rejecting(&Vec::from_iter(letters));
    let (_daemon, console) = (scene.sink.start(), Console::with_actions(&scene.sink));
    scene.dlq.wait_for_consumers(1);
    BROWSERS[0].journey_with_cues("canary", &console, json!({}), |_| {
        rig::wait_for("the canary", || scene.delivered() == 1);
        let dying = scene.dlq.client.get(&scene.origin).unwrap();
        scene.dlq.client.reject(dying.tag);
    });
    assert_eq!((scene.in_state("open"), scene.delivered()), (3, 0));
}
