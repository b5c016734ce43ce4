//! Processes and directories that go away with the program that made them, however it ends.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// Runs a shell command when dropped or when this process dies; statics are never dropped.
struct Janitor(Child);

impl Janitor {
    fn new(chore: &str, subject: impl AsRef<std::ffi::OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read _; {chore}"), "janitor"]).arg(subject).process_group(0);
        Janitor(
            shell
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// A temporary directory.
pub struct Scratch {
    path: PathBuf,
    _janitor: Janitor,
}

impl Scratch {
    pub fn new() -> Self {
        let path = tempfile::Builder::new().prefix("dlq-sink-").tempdir().unwrap().keep();
        // A server that is being killed at the same moment may still add a file.
        let _janitor = Janitor::new(r#"rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#, &path);
        Scratch { path, _janitor }
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl std::ops::Deref for Scratch {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

/// A process group, killed when dropped.
pub struct Process {
    pub child: Child,
    janitor: Option<Janitor>,
}

impl Process {
    /// Appends standard output and error to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let log = File::options().create(true).append(true).open(log).unwrap();
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).process_group(0);
        let child =
            command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Process { janitor: Some(Janitor::new(r#"kill -9 "-$1""#, child.id().to_string())), child }
    }

    pub fn serve(command: &mut Command, log: &Path, port: u16) -> Self {
        let mut process = Self::spawn(command, log);
        crate::wait_for(&format!("{:?} to listen", command.get_program()), || {
            let output = || std::fs::read_to_string(log).unwrap_or_default();
            assert!(process.child.try_wait().unwrap().is_none(), "it ended early:\n{}", output());
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        process
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.janitor = None;
        let _ = self.child.wait();
    }
}

/// From below the range that outgoing connections use, so that none takes it before the server.
pub fn free_port() -> u16 {
    static GIVEN: std::sync::Mutex<Vec<u16>> = std::sync::Mutex::new(Vec::new());
    let mut given = GIVEN.lock().unwrap();
    let is_free =
        |port: &u16| !given.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok();
    let port = std::iter::repeat_with(|| fastrand::u16(10_000..32_000)).find(is_free).unwrap();
    given.push(port);
    port
}
