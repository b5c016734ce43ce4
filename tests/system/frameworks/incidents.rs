//! The two stories of docs/postmortem.md, with a real Celery worker.

use std::fs;

use itertools::Itertools;
use rig::{Broker, Daemon, Sink, wait_for};
use serde_json::{Value, json};

use super::workers::python;
use crate::service::alerts::Hook;
use crate::service::fixture::{Vhost, items};
use crate::support::wait_until_archived;

struct Incident {
    worker: Daemon,
    daemon: Daemon,
    sink: Sink,
    hook: Hook,
    _vhost: Vhost,
}

impl Incident {
    /// So many tasks of each kind have died, and the daemon goes on running.
    fn after(deaths: &[(&str, u64)], configure: impl FnOnce(Sink) -> Sink) -> Self {
        let vhost = Vhost::new();
        let (sink, hook) = Hook::on(configure(vhost.plain_sink(&["payments.dlq"])));
        let mut command = python("celery_shop.py");
        command.arg(vhost.url("guest:guest", Broker::shared().port)).arg(&*sink.home);
        for (kind, count) in deaths {
            fs::write(sink.home.join(kind), "").unwrap();
            command.arg(format!("{kind}={count}"));
        }
        let worker = sink.spawn_command(&mut command);
        worker.wait_for_log("ready\n");
        let daemon = sink.start();
        wait_until_archived(&daemon, deaths.iter().map(|it| it.1).sum());
        Incident { worker, daemon, sink, hook, _vhost: vhost }
    }

    fn fix(&self, kind: &str) {
        fs::remove_file(self.sink.home.join(kind)).unwrap();
    }

    fn json(&self, arguments: &[&str], code: i32) -> Value {
        self.sink.run(&[arguments, &["--json"]].concat()).exits(code).json_lines().remove(0)
    }

    #[track_caller]
    fn assert_handled_once(&self, count: usize) {
        let handled = || {
            let log = self.worker.log();
            Vec::from_iter(log.lines().filter(|it| it.starts_with("handled")).map(str::to_owned))
        };
        wait_for("the handler to run", || handled().len() >= count);
        assert!(handled().len() == count && handled().iter().all_unique());
    }
}

#[test]
fn of_three_causes_the_one_that_is_not_fixed_stays_open_and_everybody_hears_of_it() {
    let shop = Incident::after(&[("charge", 3000), ("refund", 1000), ("invoice", 1000)], |it| it);
    shop.fix("charge");
    shop.fix("refund");
    let summary = shop.json(&["replay", "--canary", "20", "--canary-wait", "1s", "--yes"], 2);
    let canary = &summary["canary"];
    let stopped = items(canary, "causes").filter(|it| it["stopped"].is_string()).exactly_one();
    let stopped = stopped.ok().unwrap();
    let tried = stopped["sent"].as_u64().unwrap();
    assert!((6..=7).contains(&tried) && canary["sent"] == 20, "{canary}");
    assert_eq!(
        json!([stopped["cause"], stopped["came_back"], summary["sent"], summary["remaining"]]),
        json!(["shop.invoice: JSON body", tried, 4000 + tried, 1000 - tried])
    );
    shop.assert_handled_once(4000);

    let came_back =
        json!([{"signature": stopped["signature"], "cause": stopped["cause"], "messages": tried}]);
    assert_eq!(shop.json(&["replay", "--history"], 0)["came_back_as"], came_back);
    let report = shop.json(&["report", "--state", "open"], 0);
    assert_eq!(
        [&report["count"], &report["group_count"], &report["repeat_deaths"]],
        [1000, 1, tried]
    );
    wait_for("the alert", || shop.hook.all("event").contains(&json!("replay_came_back")));
    assert_eq!(shop.hook.all("signature").last(), Some(&stopped["signature"]));
    for (command, words) in
        [(&["replay", "--history"][..], "came back as"), (&["report"], "repeat deaths")]
    {
        let ran = shop.sink.run(command).ok();
        assert!(ran.text().contains(&format!("{tried} {words}")), "{}", ran.text());
    }
}

#[test]
fn an_outage_at_night_costs_one_try_a_run_and_wakes_nobody() {
    let shop = Incident::after(&[("charge", 40)], |sink| {
        sink.with("retry.gateway.origin_queues", "pay*")
            .with("retry.gateway.after", ["0s", "0s"])
            .with("retry.gateway.canary_wait", "500ms")
            .with("alerts.retry_grace", "1m")
    });
    for _ in 0..3 {
        let run = shop.json(&["retry", "--yes"], 2);
        assert_eq!([&run["due"], &run["summary"]["sent"], &run["gave_up"]], [40, 1, 0]);
    }
    shop.fix("charge");
    let mut runs = [(); 2].map(|()| shop.sink.spawn(&["retry", "--yes"]));
    assert!(runs.iter_mut().all(|run| run.wait().success()));

    shop.assert_handled_once(40);
    assert_eq!(shop.sink.search(&["--state", "open"]).len(), 0);
    assert_eq!(shop.sink.run(&["retry", "--yes"]).ok().text(), "Rule gateway: nothing is due.\n");
    shop.daemon.stop();
    assert_eq!(shop.hook.all("event"), [""; 0]);
}
