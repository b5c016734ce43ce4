//! Finds a server on the PATH, or installs it from conda-forge under `target/`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub fn on_path(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// The directory that holds `bin/`, with `package` (such as `rabbitmq-server=4.2.5`) installed.
pub fn conda_prefix(package: &str) -> PathBuf {
    let (services, _lock) = lock_services();
    let prefix = services.join(package.replace('=', "-"));

    // The marker names the prefix, because an installation does not survive being moved.
    let (marker, here) = (prefix.join(".installed"), prefix.display().to_string());
    if fs::read_to_string(&marker).is_ok_and(|installed_at| installed_at == here) {
        return prefix;
    }
    let Some(installer) = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path) else {
        // Straight to the terminal, and once: every test would fail for the same reason.
        let advice = "Install micromamba (or mamba or conda), or put rabbitmq-server and minio on the PATH.\n";
        std::io::Write::write_all(&mut std::io::stderr(), advice.as_bytes()).unwrap();
        std::process::exit(1);
    };
    eprintln!("Installing {package} from conda-forge into {here}");
    let _ = fs::remove_dir_all(&prefix);
    run(Command::new(installer)
        .args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"])
        .args(["--prefix", &here, package]));
    fs::write(marker, here).unwrap();
    prefix
}

/// Runs `program` from the PATH, or else from a `package` of conda-forge.
pub fn tool(program: &str, package: &str) -> Command {
    let mut command = Command::new(program);
    if on_path(program).is_none() {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders =
            [conda_prefix(package).join("bin")].into_iter().chain(std::env::split_paths(&path));
        command.env("PATH", std::env::join_paths(folders).unwrap());
    }
    command
}

/// A Python interpreter that has `packages` from PyPI, in a virtual environment under `target/`.
pub fn python_with(packages: &[&str]) -> PathBuf {
    let (services, _lock) = lock_services();
    let environment = services.join(format!("python+{}", packages.join("+").replace('=', "-")));
    let (python, marker) = (environment.join("bin/python"), environment.join(".installed"));
    if !marker.exists() {
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&environment));
        run(Command::new(&python).args(["-m", "pip", "install", "--quiet"]).args(packages));
        fs::write(marker, "").unwrap();
    }
    python
}

/// Copies the Node.js project `tests/<path>` to `target/<path>`, and installs its packages there.
pub fn node_project(path: &str) -> PathBuf {
    let folder = project().join("target").join(path);
    fs::create_dir_all(&folder).unwrap();
    for file in fs::read_dir(project().join("tests").join(path)).unwrap().flatten() {
        fs::copy(file.path(), folder.join(file.file_name())).unwrap();
    }
    run(tool("npm", "nodejs").args(["ci", "--ignore-scripts"]).current_dir(&folder));
    folder
}

/// Builds `goals` of the rig's Maven project `name`, whenever its `sources` have changed. Returns the
/// directory that holds the result, and `dependency/`.
pub(crate) fn maven_project(name: &str, sources: &str, goals: &[&str]) -> PathBuf {
    // Before the lock, which installing Maven takes too.
    let mut maven = tool("mvn", "maven");
    let (services, _lock) = lock_services();
    let jars = services.join(name);
    let marker = jars.join(".installed");
    if !fs::read_to_string(&marker).is_ok_and(|installed| installed == sources) {
        eprintln!("Installing {name} from Maven Central into {}", jars.display());
        let _ = fs::remove_dir_all(&jars);
        run(maven
            .args(["--batch-mode", "--quiet", "--file"])
            .arg(format!("{}/{name}/pom.xml", env!("CARGO_MANIFEST_DIR")))
            .arg(format!("-Doutput={}", jars.display()))
            .args(goals)
            .arg("dependency:copy-dependencies"));
        fs::write(marker, sources).unwrap();
    }
    jars
}

pub(crate) fn java(home: &Path, class_path: &str) -> Command {
    let mut java = tool("java", "maven");
    java.args(["-cp", class_path, "-XX:-UsePerfData"]);
    // Compression libraries unpack themselves there, and a killed JVM removes nothing.
    java.arg(format!("-Djava.io.tmpdir={}", home.display()));
    // Start quickly and small, with room for a few copies of Kafka's largest record.
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms96m", "-Xmx1500m"]);
    java
}

pub(crate) fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

fn lock_services() -> (PathBuf, File) {
    let services = project().join("target/services");
    fs::create_dir_all(&services).unwrap();
    let lock = File::create(services.join("lock")).unwrap();
    lock.lock().unwrap();
    (services, lock)
}

pub(crate) fn run(command: &mut Command) {
    let status = command.stdout(Stdio::null()).status();
    assert!(status.is_ok_and(|status| status.success()), "{command:?} failed");
}
