//! The console is safe by default.

use std::io::{Read, Write};
use std::net::TcpStream;

use dlq_sink::ui::ROUTES;
use rig::wire::Letter;
use serde_json::json;

use super::{Console, Scene};
use crate::support::{Dlq, MIB, bulky, hit, numbered, sink};

#[test]
fn it_listens_on_loopback_and_every_call_needs_the_token_of_this_start() {
    let sink = sink();
    assert!(sink.run(&["ui", "--help"]).ok().text().contains("127.0.0.1:9420]"));
    let (console, other) = (Console::with_actions(&sink), Console::with_actions(&sink));
    for route in ROUTES {
        let (call, body) = (route.name, if route.method == "POST" { "{}" } else { "" });
        for headers in
            [&[][..], &[("Authorization", "Bearer ")], &[("Authorization", &other.bearer())]]
        {
            assert_eq!(
                console.send(&format!("/api/{call}"), headers, body).status(),
                401,
                "{call}"
            );
        }
    }
    assert_eq!(console.get("session")["environment"], "test");

    let taken = sink.run(&["ui", "--listen", &console.origin["http://".len()..]]).exits(2);
    assert!(taken.stderr.contains("--listen takes another"), "{}", taken.stderr);
    console.daemon.stop();
}

#[test]
fn it_refuses_other_hosts_and_other_origins_even_with_the_token() {
    let sink = sink();
    let console = Console::start(&sink, &["--allow-host", "dlq.test"]);
    for (header, status) in [
        (("Host", "rebound.test"), 403),
        (("Host", "localhost.rebound.test:9420"), 403),
        (("Host", "localhost:2222"), 200),
        (("Host", "dlq.test"), 200),
        (("Origin", "http://other.test"), 403),
        (("Origin", "http://127.0.0.1:1"), 403),
        (("Origin", "null"), 403),
        (("Origin", &console.origin), 200),
    ] {
        for path in ["/", "/api/session"] {
            let response = console.send(path, &[header, ("Authorization", &console.bearer())], "");
            assert_eq!(response.status(), status, "{header:?} {path}");
        }
    }
}

#[test]
fn every_reply_carries_a_strict_content_security_policy() {
    let sink = sink();
    let console = Console::start(&sink, &[]);
    for (path, status) in
        [("/", 200), ("/assets/main.js", 200), ("/api/report", 401), ("/assets/none", 404)]
    {
        let response = console.send(path, &[], "");
        let policy = response.headers()["Content-Security-Policy"].to_str().unwrap();
        assert_eq!(response.status(), status);
        assert!(policy.starts_with("default-src 'none'; script-src 'self';"), "{policy}");
        assert!(
            policy.contains("frame-ancestors 'none'") && !policy.contains("unsafe"),
            "{policy}"
        );
        assert_eq!(response.headers()["X-Content-Type-Options"], "nosniff");
    }
}

#[test]
fn an_oversized_request_is_refused_and_the_console_carries_on() {
    let sink = sink();
    let console = Console::with_actions(&sink);
    assert_eq!(console.call("plan", &" ".repeat(513 << 10)).0, 413);
    assert_eq!(console.send("/", &[("Padding", &"x".repeat(65 << 10))], "").status(), 431);
    assert_eq!(console.call("plan", "{").0, 400);

    let mut endless = TcpStream::connect(&console.origin["http://".len()..]).unwrap();
    endless.write_all(b"GET / HTTP/1.1\r\nPadding: ").unwrap();
    let taken = (0..64).take_while(|_| endless.write_all(&[b'x'; MIB]).is_ok()).count();
    assert!(taken < 64, "a header of any length is read");
    assert_eq!(console.get("session")["may"], json!(["read", "replay", "dismiss"]));
}

#[test]
fn it_changes_nothing_without_allow_replay() {
    let scene = Scene::rejecting(&[Letter::new("m", "{}")]);
    let console = Console::start(&scene.sink, &[]);
    let wish = json!({"action": "dismiss", "filter": "", "note": "no"}).to_string();
    for route in ROUTES.iter().filter(|route| route.method == "POST") {
        let (status, answer) = console.call(route.name, &wish);
        assert_eq!(status, 403);
        assert!(answer["error"].as_str().unwrap().contains("--allow-replay"));
    }
    assert_eq!(scene.in_state("open"), 1);
}

#[test]
fn a_download_is_exact_never_a_page_and_never_whole_when_damaged() {
    let page =
        Letter::new("page", "<script>alert(1)</script>").property("content_type", "text/html");
    let (letters, mut dlq) = ([page, bulky(1, 3 * MIB)], Dlq::classic());
    dlq.fill(letters.clone());
    let sink = dlq.sink();
    sink.drain();
    let console = Console::start(&sink, &[]);
    let ids = ["page", "m-1"].map(|name| hit(&sink, name)["id"].as_str().unwrap().to_owned());
    let described = ids.clone().map(|id| console.get(&format!("message?id={id}")));
    let links = ids.map(|id| format!("/api/download?id={id}"));
    let download = |link| {
        let token = [("Authorization", &*console.bearer())];
        let (mut response, mut bytes) = (console.send(link, &token, ""), Vec::new());
        assert_eq!(response.headers()["Content-Type"], "application/octet-stream");
        assert!(response.headers()["Content-Disposition"].as_bytes().starts_with(b"attachment;"));
        response.body_mut().as_reader().read_to_end(&mut bytes).map(|_| bytes)
    };
    for (link, letter) in links.iter().zip(&letters) {
        assert!(download(link).unwrap() == letter.body);
    }
    let preview = &described[1]["body"];
    assert_eq!([&preview["whole"], &preview["shown_bytes"]], [&json!(false), &json!(65536)]);

    let blob = &sink.files("archive/v1/blobs")[0];
    let mut packed = std::fs::read(blob).unwrap();
    packed[2 * MIB] ^= 1;
    std::fs::write(blob, packed).unwrap();
    assert!(download(&links[1]).is_err());
}

#[test]
fn a_link_with_a_recursive_expression_is_refused_and_the_console_carries_on() {
    let scene = Scene::rejecting(&[Letter::new("m", "{}")]);
    let console = Console::start(&scene.sink, &[]);
    let (status, answer) = console.call("messages?where=def+f:+1%2Bf;+f", "");
    assert_eq!(status, 400);
    assert!(answer["error"].as_str().unwrap().contains("recursed too deeply"), "{answer}");
    assert_eq!(console.get("messages")["total"], 1);
}

#[test]
fn a_search_stops_when_its_client_leaves() {
    let mut dlq = Dlq::classic();
    dlq.fill(numbered(0..300));
    let (sink, link) = dlq.faulty_s3_sink();
    let sink = sink.with("drain.max_batch_bytes", 1024);
    sink.drain();
    let is_read = |it: &rig::Request| it.method == "GET" && it.path.contains(".jsonl.gz");
    let reads = || link.requests().into_iter().filter(is_read).count();
    link.rule(move |request| match is_read(request) {
        true => rig::Verdict::Delay(rig::millis(3000)),
        false => rig::Verdict::Forward,
    });
    let console = Console::start(&sink, &[]);
    // As many as may run at once, so that the next search has to wait for one of them to end.
    for _ in 0..3 {
        let (before, host) = (reads(), &console.origin["http://".len()..]);
        let mut client = TcpStream::connect(host).unwrap();
        let head = format!("Host: {host}\r\nAuthorization: {}", console.bearer());
        write!(client, "GET /api/report HTTP/1.1\r\n{head}\r\n\r\n").unwrap();
        rig::wait_for("a round of reads", || reads() >= before + 32);
    }
    link.restore();
    assert_eq!(console.get("report")["count"], 300);
    let batches = link
        .requests()
        .iter()
        .filter(|it| it.method == "PUT" && it.path.contains(".jsonl"))
        .count();
    assert!(
        batches >= 100 && reads() <= batches + 3 * 66,
        "{} reads of {batches} batches",
        reads()
    );
}
