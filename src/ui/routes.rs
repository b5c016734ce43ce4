//! Which request gets which answer.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::actions::Actions;
use super::guard::Guard;
use super::http::{Answer, Asked, Query, Refusal, Reply};
use super::{assets, broker, filter, history, message};
use crate::archive::Archive;
use crate::config::Config;
use crate::report::{Options, Report};
use crate::search::{Order, PageRequest, Pager};

/// Each scan takes memory, and a browser abandons them faster than they end.
const MAX_SCANS: usize = 3;
const SCAN_PATIENCE: Duration = Duration::from_secs(60);
const MAX_GROUPS: usize = 100;
const TIMELINE_BUCKETS: usize = 120;
/// A cause is new if it began within this time, whichever time is being looked at.
const NEW_FOR: SignedDuration = SignedDuration::from_hours(24);

pub struct Routes {
    config: Config,
    archive: Archive,
    guard: Guard,
    allow_replay: bool,
    pager: Pager,
    pub actions: Actions,
    scans: (Sender<()>, Receiver<()>),
}

impl Routes {
    pub fn new(config: &Config, guard: Guard, allow_replay: bool) -> anyhow::Result<Self> {
        let archive = Archive::open(&config.archive)?;
        Ok(Routes {
            actions: Actions::new(config.clone(), archive.clone()),
            config: config.clone(),
            archive,
            guard,
            allow_replay,
            pager: Pager::default(),
            scans: crossbeam_channel::bounded(MAX_SCANS),
        })
    }

    pub fn answer(&self, asked: &Asked) -> Answer {
        self.guard.check_sender(asked)?;
        let path = asked.path().to_owned();
        let mut query = asked.query();
        let Some(call) = path.strip_prefix("/api/") else {
            return match (asked.method(), path.as_str()) {
                ("GET", "/download") => {
                    let id = query.require("id")?;
                    self.guard.check_download_key(id, &query.require::<String>("key")?)?;
                    message::download(&self.archive, id)
                }
                ("GET" | "HEAD", _) => assets::find(&path).ok_or_else(not_found),
                _ => Err(not_found()),
            };
        };
        self.guard.check_token(asked)?;
        let archive = &self.archive.until(asked.abandoned());
        match asked.method() {
            "GET" => self.read(archive, call, query),
            "POST" if self.allow_replay => self.change(archive, call, asked),
            "POST" => {
                Err(Refusal::new(403, "the console is read-only; start it with --allow-replay"))
            }
            _ => Err(not_found()),
        }
    }

    fn read(&self, archive: &Archive, call: &str, mut query: Query) -> Answer {
        match call {
            "session" => Reply::json(&json!({
            "environment": self.config.environment,
            "archive": self.archive.store.locate(""),
            "allow_replay": self.allow_replay,
            })),
            "activity" => self.actions.activity(),
            "interpret" => {
                self.scan(|| Reply::json(&filter::interpret(archive, query)?.to_string()))
            }
            "pin" => {
                filter::check(archive, &query)?;
                Reply::json(&filter::pinned(query).to_string())
            }
            "report" => self.scan(|| report(archive, &query)),
            "messages" => self.scan(|| self.page(archive, query)),
            "message" => {
                let id = query.require("id")?;
                message::describe(archive, id, &self.guard.download_key(id))
            }
            "broker" => {
                let vhosts = query.take_all("vhost");
                let dlqs = query.take_all("dlq");
                broker::describe(&self.config, vhosts.into_iter().zip(dlqs))
            }
            "history" => self.scan(|| history::list(archive, query)),
            "causes" => self.scan(|| history::causes(archive, &query.filter()?)),
            "progress" => self.actions.progress(&query.require::<String>("ticket")?),
            _ => Err(not_found()),
        }
    }

    fn change(&self, archive: &Archive, call: &str, asked: &Asked) -> Answer {
        match call {
            "plan" => asked.json().and_then(|it| self.scan(|| self.actions.plan(archive, it))),
            "confirm" => self.actions.confirm(asked.json()?),
            "cancel" => self.actions.cancel(asked.json()?),
            _ => Err(not_found()),
        }
    }

    fn scan(&self, work: impl FnOnce() -> Answer) -> Answer {
        struct Turn<'a>(&'a Receiver<()>);
        impl Drop for Turn<'_> {
            fn drop(&mut self) {
                let _ = self.0.recv();
            }
        }
        let busy = |_| Refusal::new(503, "earlier searches are still running; try again shortly");
        self.scans.0.send_timeout((), SCAN_PATIENCE).map_err(busy)?;
        let _turn = Turn(&self.scans.1);
        work()
    }

    fn page(&self, archive: &Archive, mut query: Query) -> Answer {
        let page = query.take::<u32>("page")?.unwrap_or(1).max(1) as usize;
        let order = match query.take::<String>("order")?.as_deref() {
            None | Some("newest") => Order::NewestFirst,
            Some("oldest") => Order::OldestFirst,
            Some(_) => return Err(Refusal::new(400, "order is newest or oldest")),
        };
        let fresh = query.take("fresh")?.unwrap_or(false);
        let request =
            PageRequest { filter: query.0, order, changes: self.actions.pending.changes() };
        Reply::json(&self.pager.page(archive, request, page, fresh)?)
    }
}

fn report(archive: &Archive, query: &Query) -> Answer {
    let filter = query.filter()?;
    let now = Timestamp::now();
    let options = Options {
        group_by: &[],
        new_since: Some(now - NEW_FOR),
        limit: MAX_GROUPS,
        max_buckets: TIMELINE_BUCKETS,
        progress: &|_, _| (),
    };
    let report = Report::build(archive, &filter, &options)?;
    // The first and last bars can reach beyond what was counted, and a zoom must not.
    let present = report.last.map_or(now, |last| last.max(now)) + SignedDuration::from_nanos(1);
    let from = filter.since.map_or(report.timeline.start, |since| since.0);
    let to = filter.until.map_or(present, |until| until.0.min(present));
    let mut reply = json!(report);
    reply["counted"] = json!([from, to].map(filter::whole_second));
    reply["now"] = json!(now);
    Reply::json(&reply)
}

fn not_found() -> Refusal {
    Refusal::new(404, "there is no such page")
}
