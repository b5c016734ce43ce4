//! The web console: its guards and its API over HTTP, and its pages in Chromium and Firefox.

mod acting;
mod api;
mod browser;
mod guards;
mod history;
mod looking;
pub mod shared;

use rig::wire::{Field, Letter};
use rig::{Broker, Daemon, Mode, ObjectStore, Proxy, Sink};
use serde_json::Value;
use ureq::http::{Request, Response};

use crate::support::Dlq;

struct Console {
    daemon: Daemon,
    link: String,
    /// `http://127.0.0.1:port`
    origin: String,
    /// Empty for a shared console.
    token: String,
}

impl Console {
    fn start(sink: &Sink, options: &[&str]) -> Self {
        let mut command = sink.command(&[&["ui", "--listen", "127.0.0.1:0"], options].concat());
        let daemon = sink.spawn_command(command.env("TMPDIR", &*sink.home));
        daemon.wait_for_log("Ctrl-C");
        let log = daemon.log();
        let link = log.split_whitespace().find(|word| word.starts_with("http://")).unwrap();
        let (origin, token) = link.split_once("/#token=").unwrap_or((link, ""));
        Console { daemon, link: link.into(), origin: origin.into(), token: token.into() }
    }

    fn with_actions(sink: &Sink) -> Self {
        Console::start(sink, &["--allow-replay"])
    }

    /// A POST if there is a body. It sends no token unless `headers` hold one.
    fn send(&self, path: &str, headers: &[(&str, &str)], body: &str) -> Response<ureq::Body> {
        let method = if body.is_empty() { "GET" } else { "POST" };
        let request = Request::builder().method(method).uri(format!("{}{path}", self.origin));
        let request = headers.iter().fold(request, |it, &(name, value)| it.header(name, value));
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        agent.build().new_agent().run(request.body(body).unwrap()).unwrap()
    }

    fn bearer(&self) -> String {
        format!("Bearer {}", self.token)
    }

    fn call(&self, call: &str, body: &str) -> (u16, Value) {
        let headers = [("Authorization", &*self.bearer())];
        let mut response = self.send(&format!("/api/{call}"), &headers, body);
        (response.status().as_u16(), response.body_mut().read_json().unwrap())
    }

    #[track_caller]
    fn post(&self, call: &str, body: Value) -> Value {
        let (status, answer) = self.call(call, &body.to_string());
        assert_eq!(status, 200, "{answer}");
        answer
    }

    #[track_caller]
    fn get(&self, call: &str) -> Value {
        let (status, answer) = self.call(call, "");
        assert_eq!(status, 200, "{answer}");
        answer
    }
}

/// A DLQ, the queue whose consumer failed its messages, and the sink that archives them.
struct Scene {
    dlq: Dlq,
    origin: String,
    sink: Sink,
}

impl Scene {
    /// Its consumer rejects `letters`, and they are archived in S3.
    fn rejecting(letters: &[Letter]) -> Self {
        Scene::on(Broker::shared(), letters)
    }

    fn on(broker: &Broker, letters: &[Letter]) -> Self {
        let mut dlq = Dlq::on(broker, "classic", &[]);
        let origin = dlq.reject("classic", letters);
        dlq.wait_until_ready(letters.len() as u64);
        let sink = dlq.s3_sink();
        sink.drain();
        Scene { dlq, origin, sink }
    }

    /// Archives `count` more, with the ids `<exception>-<number>`, that died `hours` ago.
    fn failing(self, exception: &str, count: u32, hours: u64) -> Self {
        let letters = (0..count).map(|number| {
            let body = format!(r#"{{"order":{number},"customer":null}}"#);
            Letter::new(format!("{exception}-{number}"), body)
                .header("x-exception-message", &*format!("{exception} in order {number}"))
        });
        self.dying(letters, hours)
    }

    /// Archives `letters` as rejected `hours` ago.
    fn dying(mut self, letters: impl IntoIterator<Item = Letter>, hours: u64) -> Self {
        let time = jiff::Timestamp::now().as_second() as u64 - hours * 3600;
        let death = Field::array(&[Field::death(&self.origin, "rejected", time)]);
        self.dlq.fill(letters.into_iter().map(|letter| letter.header("x-death", death.clone())));
        self.sink.drain();
        self
    }

    /// A new queue that refuses whatever is beyond its `room`.
    fn queue_with_room(&mut self, room: i64) -> String {
        let name = rig::unique("quarantine");
        let limit = [("x-max-length", room.into()), ("x-overflow", "reject-publish".into())];
        self.dlq.client.declare(&name, "classic", &limit);
        name
    }

    fn with_broker_link(self) -> (Self, Proxy) {
        let link = Proxy::tcp(Broker::shared().port);
        (Scene { sink: self.sink.with("broker.url", Broker::url_at(link.port)), ..self }, link)
    }

    fn with_store_link(self) -> (Self, Proxy) {
        let link = Proxy::http(ObjectStore::shared().port);
        (Scene { sink: self.sink.via(link.port), ..self }, link)
    }

    fn delivered(&mut self) -> u64 {
        self.dlq.client.ready(&self.origin)
    }

    fn in_state(&self, state: &str) -> usize {
        self.sink.search(&["--state", state]).len()
    }
}

/// Silences the link to a broker, long enough for a replay at 10 a second to miss some confirms.
fn stall(link: &Proxy) {
    link.set(Mode::Silent);
    std::thread::sleep(std::time::Duration::from_secs(1));
}
