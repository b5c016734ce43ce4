//! An index makes a replay quicker, and changes nothing of what is sent.

use rig::cases::hard_messages;
use rig::{ObjectStore, Proxy, Verdict};

use super::scene::{Scene, ids};
use crate::support::bulky;

fn reads_of(link: &Proxy, folder: &str) -> usize {
    let reads = link.requests().into_iter().filter(|request| request.method == "GET");
    reads.filter(|request| request.path.contains(&format!("/v1/{folder}/"))).count()
}

fn in_small_batches() -> (Scene, Proxy) {
    let link = Proxy::http(ObjectStore::shared().port);
    let scene = Scene::new()
        .configured(|sink| sink.in_s3(link.port).with("drain.max_batch_bytes", "4 KiB"))
        .with_buried(300);
    scene.sink.run(&["index"]).ok();
    (scene, link)
}

#[test]
fn hard_messages_go_out_the_same_with_an_index_as_without() {
    let mut scene = Scene::new();
    scene.bury(hard_messages());
    let [without, with] = [false, true].map(|indexed| {
        if indexed {
            scene.sink.run(&["index"]).ok();
        }
        scene.replay(&["--again", "--to-queue", &scene.work]).ok();
        Vec::from_iter(scene.take().into_iter().map(|it| (it.routing_key, it.properties, it.body)))
    });
    assert!(without.len() == 20 && with == without);
}

#[test]
fn many_small_batches_are_read_from_the_index_and_one_from_itself() {
    let (mut scene, link) = in_small_batches();
    let before = reads_of(&link, "messages");
    assert!(before > 20);
    scene.replay(&["--message-id", "m-0"]).ok();
    assert_eq!(reads_of(&link, "messages"), before + 1);
    scene.replay(&[]).ok();
    assert_eq!((scene.take_ids(), reads_of(&link, "messages")), (ids(0..300), before + 1));
}

#[test]
fn an_index_that_fails_midway_costs_no_message() {
    let (mut scene, link) = in_small_batches();
    // A smaller index would come whole with its first request.
    scene.bury((300..310).map(|number| bulky(number, 10_000)));
    scene.sink.run(&["index"]).ok();
    let (before, mut claimed) = (reads_of(&link, "messages"), false);
    link.rule(move |request| {
        claimed |= request.method == "PUT";
        match claimed && request.path.contains("/v1/index/") {
            true => Verdict::Answer(404, "NoSuchKey"),
            false => Verdict::Forward,
        }
    });
    scene.replay(&[]).ok();
    assert_eq!((scene.take_ids(), reads_of(&link, "messages")), (ids(0..310), 2 * before));
}
