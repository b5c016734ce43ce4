//! Runs a journey, which is a function in looking.py, acting.py or sharing.py, in a headless browser.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use rig::{Scratch, on_path, python_with};
use serde_json::Value;

use super::Console;

/// It drives a stock Firefox through WebDriver BiDi. 1.66 sends a command that ESR 153 lacks.
const PLAYWRIGHT: &str = "playwright==1.64.1";

pub struct Browser {
    name: &'static str,
    /// The first is also its package in Debian.
    programs: &'static [&'static str],
}

pub const BROWSERS: [Browser; 2] = [
    Browser { name: "chromium", programs: &["chromium", "chromium-browser", "google-chrome"] },
    Browser { name: "firefox", programs: &["firefox-esr", "firefox"] },
];

impl Browser {
    /// `facts` are the function's arguments.
    #[track_caller]
    pub fn journey(&self, name: &str, console: &Console, facts: Value) {
        self.journey_with_cues(name, console, facts, |cue| panic!("nobody awaits the cue {cue}"));
    }

    /// The journey waits at each `cue("…")` until `on_cue` has changed the scene.
    #[track_caller]
    pub fn journey_with_cues(
        &self,
        name: &str,
        console: &Console,
        facts: Value,
        mut on_cue: impl FnMut(&str),
    ) {
        // Browsers side by side would only starve each other and the other tests.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let (python, home) = (python_with(&[PLAYWRIGHT]), Scratch::new());
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        let log = home.join("log");
        let mut driver = Command::new(python)
            .args(["-B", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/console/journeys.py")])
            .arg(self.name)
            .arg(self.program())
            .args([&console.link, name, &facts.to_string()])
            .env("HOME", &*home)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        for cue in BufReader::new(driver.stdout.take().unwrap()).lines() {
            on_cue(&cue.unwrap());
            writeln!(driver.stdin.as_mut().unwrap()).unwrap();
        }
        let passed = driver.wait().unwrap().success();
        assert!(passed, "in {}: {}", self.name, fs::read_to_string(log).unwrap());
    }

    fn program(&self) -> PathBuf {
        let find = || self.programs.iter().copied().find_map(on_path);
        let package = self.programs[0];
        if find().is_none() && rustix::process::geteuid().is_root() {
            let install = "apt-get update -qq && apt-get install -qq --no-install-recommends $0";
            let _ = Command::new("sh")
                .args(["-c", install, package])
                .env("DEBIAN_FRONTEND", "noninteractive")
                .output();
        }
        find().unwrap_or_else(|| panic!("put {} on the PATH (apt install {package})", self.name))
    }
}
