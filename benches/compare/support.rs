//! What the suites share.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use dlq_sink::archive::keys::MESSAGES;
use dlq_sink::config::Config;
use dlq_sink::parallel;
use dlq_sink::store::{Listing, Object, Store};
use flate2::read::MultiGzDecoder;
use rig::{BUCKET, Scratch, Sink};

pub const ROUNDS: usize = 3;

pub fn sink() -> Sink {
    Sink::new(env!("CARGO_BIN_EXE_dlq-sink"))
}

/// `BENCH_SCALE=0.1` runs a tenth of each workload, for a quick look.
pub fn scaled(count: usize) -> usize {
    let scale = std::env::var("BENCH_SCALE").map_or(1.0, |scale| scale.parse::<f64>().unwrap());
    ((count as f64 * scale) as usize).max(1)
}

/// A peer's script, from benches/peers.
pub fn peer(script: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/peers").join(script)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_megabytes: f64,
}

/// Runs a command to its end under GNU time, and returns what it cost and printed.
pub fn measure(command: &Command) -> (Cost, String) {
    let scratch = Scratch::new();
    let mut timed = Command::new("time");
    timed.args(["--format", "%U %S %M", "--output"]).arg(scratch.join("cost"));
    timed.arg(command.get_program()).args(command.get_args()).stdin(Stdio::null());
    timed.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let start = Instant::now();
    let output = timed.output().expect("the benchmarks need GNU time on the PATH");
    let seconds = start.elapsed().as_secs_f64();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    let cost = std::fs::read_to_string(scratch.join("cost")).unwrap();
    let cost: Vec<f64> = cost.split_whitespace().map(|number| number.parse().unwrap()).collect();
    let cost =
        Cost { seconds, cpu_seconds: cost[0] + cost[1], peak_megabytes: cost[2] * 1024.0 / 1e6 };
    (cost, String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The median of each figure.
pub fn median(costs: &[Cost]) -> Cost {
    let of = |figure: fn(&Cost) -> f64| {
        let mut figures: Vec<_> = costs.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    };
    Cost {
        seconds: of(|cost| cost.seconds),
        cpu_seconds: of(|cost| cost.cpu_seconds),
        peak_megabytes: of(|cost| cost.peak_megabytes),
    }
}

/// Runs `ROUNDS` laps of each contender, in a new order each round. The results keep their places.
pub fn shuffled<const ROUNDS: usize, const N: usize, T>(
    contenders: [&str; N],
    mut lap: impl FnMut(&str) -> T,
) -> [[T; N]; ROUNDS] {
    [(); ROUNDS].map(|()| {
        let mut order: [usize; N] = std::array::from_fn(|place| place);
        fastrand::shuffle(&mut order);
        let mut laps = order.map(|place| (place, lap(contenders[place])));
        laps.sort_by_key(|lap| lap.0);
        laps.map(|lap| lap.1)
    })
}

/// Checks that the gzip objects under `prefix` hold a line for each of `count` messages, and deletes
/// them. Returns how many bytes they took.
pub fn check_and_clear(store_port: u16, prefix: &str, count: usize) -> u64 {
    let endpoint = format!("http://127.0.0.1:{store_port}");
    let config =
        serde_json::json!({"url": format!("s3://{BUCKET}/{prefix}"), "endpoint": endpoint});
    let store = Store::open(&serde_json::from_value(config).unwrap()).unwrap();
    let objects = store.list(Listing::all("")).unwrap().objects;
    let lines = parallel::map(&objects, 8, |Object { key, .. }| {
        let mut text = Vec::new();
        if !key.starts_with("v1/") || key.starts_with(MESSAGES) {
            MultiGzDecoder::new(store.open_object(key).unwrap()).read_to_end(&mut text).unwrap();
        }
        store.delete(key).unwrap();
        memchr::memchr_iter(b'\n', &text).count()
    });
    // A peer that starts again may store some twice.
    assert!(lines.iter().sum::<usize>() >= count, "{prefix} lacks some of {count} messages");
    objects.iter().map(|object| object.size).sum()
}

/// Starts a console, and times one call after another. Each comes with its answer.
pub fn browse<const N: usize>(sink: &Sink, calls: [&str; N]) -> [(Cost, serde_json::Value); N] {
    let console = sink.spawn(&["ui", "--listen", "127.0.0.1:0"]);
    console.wait_for_log("Ctrl-C");
    let log = console.log();
    let (origin, token) = log.split_whitespace().find_map(|it| it.split_once("/#token=")).unwrap();
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    calls.map(|call| {
        let start = Instant::now();
        let request = agent.get(format!("{origin}/api/{call}"));
        let answer = request.header("Authorization", format!("Bearer {token}")).call();
        let answer = answer.unwrap().body_mut().read_json().unwrap();
        let (seconds, peak) = (start.elapsed().as_secs_f64(), console.peak_memory() as f64 / 1e6);
        (Cost { seconds, cpu_seconds: 0.0, peak_megabytes: peak }, answer)
    })
}

/// Deletes a part of the sink's archive.
pub fn delete(sink: &Sink, prefix: &str) {
    let store = Store::open(&Config::load(&sink.config_file()).unwrap().archive).unwrap();
    for object in store.list(Listing::all(prefix)).unwrap().objects {
        store.delete(&object.key).unwrap();
    }
}
