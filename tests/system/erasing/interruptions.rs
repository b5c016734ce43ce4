//! `erase` beside other work, and cut off.

use std::sync::mpsc::channel;

use dlq_sink::archive::journal::Actor;
use dlq_sink::config::Config;
use dlq_sink::replay::{Monitor, Options, Replayer};
use rig::{Proxy, Verdict, millis, wait_for};

use super::*;
use crate::replaying::scene::{Scene, assert_says, message_id};
use crate::support::{archive_of, sink, with_s3_credentials};
use dlq_sink::source::Target;

const REST: &str = "m-0 m-2 m-3 m-5 m-6 m-7 m-8";

#[test]
fn killed_at_any_write_it_loses_no_neighbour_and_the_same_command_finishes() {
    with_s3_credentials(|port| {
        let link = Proxy::http(port);
        for kill_at in 0.. {
            let sink = sink().in_s3(port);
            let archive = fixture::open(&sink);
            dismissal_of_old(&archive, &three_batches(&archive)[0].0);
            sink.run(&["index"]).ok();
            let (reached, has_reached) = channel();
            let mut writes = 0..;
            link.rule(move |request| {
                let is_write = request.method != "GET" && !request.path.contains("permission-test");
                match is_write.then(|| writes.next()).flatten() {
                    Some(number) if number >= kill_at => {
                        let _ = reached.send(());
                        Verdict::Delay(millis(60_000))
                    }
                    _ => Verdict::Forward,
                }
            });
            let twin = sink.twin().via(link.port);
            let mut erasing = twin.spawn(&["erase", HER, "--note", "request 17", "--yes"]);
            wait_for("a write", || has_reached.try_recv().is_ok() || erasing.has_ended());
            let has_ended = erasing.has_ended();
            erasing.kill();
            link.cut();
            assert_eq!(
                message_ids(&sink).replace("m-1 ", "").replace("m-4 ", ""),
                REST,
                "at {kill_at}"
            );
            assert!(erase(&sink, &[HER]).code < Some(2), "at {kill_at}");
            assert_eq!(folders_holding(&archive, HER), [""; 0], "at {kill_at}");
            assert_eq!(message_ids(&sink), REST);
            sink.run(&["verify"]).ok();
            if has_ended {
                return assert!(kill_at > 10, "{kill_at}");
            }
        }
    });
}

#[test]
fn erasures_and_indexers_at_once_leave_nothing_of_either_person() {
    let sink = sink();
    let archive = archive_of(&sink);
    three_batches(&archive);
    let commands: [&[&str]; 4] = [
        &["erase", HER, "--note", "one", "--yes"],
        &["index"],
        &["erase", "--message-id", "m-0", "--message-id", "m-5", "--note", "another", "--yes"],
        &["index"],
    ];
    let mut running = commands.map(|command| sink.spawn(command));
    running.iter_mut().for_each(|it| assert!(it.wait().success(), "{}", it.log()));
    assert_eq!(message_ids(&sink), "m-2 m-3 m-6 m-7 m-8");
    assert_eq!([HER, "no. 0", "no. 5"].map(|text| folders_holding(&archive, text).len()), [0; 3]);
    sink.run(&["verify"]).ok();
}

#[test]
fn it_waits_for_a_replay_of_its_messages() {
    let mut scene = Scene::new();
    scene.bury((0..6).map(|number| order(number, HER)));
    let mut replay = scene.sink.spawn(&["replay", "--yes", "--rate", "2"]);
    wait_for("the first message", || scene.depth() > 0);
    assert_says(&erase(&scene.sink, &[HER]).ok().stderr, &["waiting for replay"]);
    assert!(replay.wait().success());
    assert_eq!((scene.depth(), scene.sink.search(&[]).len()), (6, 0));
}

#[test]
fn a_plan_from_before_sends_the_neighbours_and_not_the_erased() {
    for (is_indexed, copy) in [(false, false), (true, false), (true, true)] {
        let mut scene = Scene::new();
        scene.bury([order(0, "max"), order(1, HER), order(2, "max")]);
        if is_indexed {
            scene.sink.run(&["index"]).ok();
        }
        let config = Config::load(&scene.sink.config_file()).unwrap();
        let replayer = Replayer::new(&config, archive_of(&scene.sink)).unwrap();
        let queue = scene.queue("other");
        let options = Options { copy, target: Target::Queue(queue.clone()), ..Options::default() };
        let plan = replayer.plan(&Default::default(), options, |_, _| ()).unwrap();
        erase(&scene.sink, &[HER]).ok();
        let summary = replayer.run(&plan, &Actor::local(), &Monitor::default()).unwrap();
        assert!(summary.complete && summary.skipped.groups()[0].cause == "erased", "{summary:?}");
        assert_eq!(Vec::from_iter(scene.take_from(&queue).iter().map(message_id)), ["m-0", "m-2"]);
    }
}
