//! Apache Kafka in KRaft mode, with transactions, share groups and records of up to 120 MiB.
//!
//! Topics are never created on first use. The version is in `kafka/pom.xml`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::install::{self, maven_project, run};
use crate::process::{Process, Scratch, free_port};
use crate::{millis, wait_for};

const SETTINGS: &str = include_str!("../kafka/node.properties");

pub struct Kafka {
    /// Requires a client certificate. It is 0 unless `secured`.
    pub ssl_port: u16,
    /// SASL over TLS. It is 0 unless `secured`.
    pub sasl_port: u16,
    brokers: Vec<Node>,
    /// Apart from the brokers of a cluster, so that killing any of them leaves a quorum.
    _controller: Option<Node>,
    home: Scratch,
}

struct Node {
    port: u16,
    command: Command,
    log: PathBuf,
    server: Option<Process>,
}

impl Kafka {
    /// One node for the whole program. A test that disturbs its broker starts its own.
    pub fn shared() -> &'static Kafka {
        static SHARED: LazyLock<Kafka> = LazyLock::new(|| Kafka::cluster(1));
        &SHARED
    }

    /// Brokers with ids from 1. Topics have up to three replicas by default.
    pub fn cluster(nodes: usize) -> Self {
        Self::launch(nodes, None)
    }

    /// One node on which everyone needs ACLs, except at `bootstrap`.
    ///
    /// `folder` holds `ca.pem`, and `server.pem` with a PKCS#8 key and its certificate. PLAIN and
    /// SCRAM know `sink`/`hunter2`. OAUTHBEARER takes unsigned JWTs, whose `sub` is the user.
    pub fn secured(folder: &Path) -> Self {
        Self::launch(1, Some(&folder.canonicalize().unwrap()))
    }

    fn launch(nodes: usize, certificates: Option<&Path>) -> Self {
        assert!(nodes > 0, "a cluster needs a node");
        let [ssl_port, sasl_port] = [(); 2].map(|()| certificates.map_or(0, |_| free_port()));
        let home = Scratch::new();
        let mut kafka = Kafka { ssl_port, sasl_port, brokers: Vec::new(), _controller: None, home };

        let (alone, replicas, quorum_port) = (nodes == 1, nodes.min(3), free_port());
        let quorum = format!("CONTROLLER://127.0.0.1:{quorum_port}");
        let mut common = format!(
            "controller.quorum.voters={}@127.0.0.1:{quorum_port}\n\
             default.replication.factor={replicas}\n\
             offsets.topic.replication.factor={replicas}\n\
             transaction.state.log.replication.factor={replicas}\n\
             share.coordinator.state.topic.replication.factor={replicas}\n",
            u8::from(alone)
        );
        // Its own id, so that a client that strays from an earlier cluster can tell.
        let id: String = std::iter::repeat_with(fastrand::alphanumeric).take(21).collect();
        let mut format = vec![format!("--cluster-id={id}A"), "--feature=share.version=2".into()];
        let mut secure_listeners = String::new();
        if let Some(folder) = certificates {
            common += include_str!("../kafka/secured.properties");
            common += &format!(
                "ssl.keystore.location={0}/server.pem\nssl.truststore.location={0}/ca.pem\n",
                folder.display()
            );
            secure_listeners =
                format!(",SSL://127.0.0.1:{ssl_port},SASL_SSL://127.0.0.1:{sasl_port}");
            let user = |bits| format!("--add-scram=SCRAM-SHA-{bits}=[name=sink,password=hunter2]");
            format.extend([256, 512].map(user));
        }

        if !alone {
            let settings = format!("{common}process.roles=controller\nlisteners={quorum}");
            kafka._controller = Some(Node::spawn(&kafka.home, 0, quorum_port, &settings, &format));
        }
        for id in 1..=nodes {
            let port = free_port();
            let listeners = format!("PLAINTEXT://127.0.0.1:{port}{secure_listeners}");
            let settings = if alone {
                format!("{common}process.roles=broker,controller\nlisteners={listeners},{quorum}")
            } else {
                format!("{common}process.roles=broker\nlisteners={listeners}")
            };
            kafka.brokers.push(Node::spawn(&kafka.home, id, port, &settings, &format));
        }
        // Asking creates the offsets topic, which cannot be done once a broker has been killed.
        for broker in &mut kafka.brokers {
            broker.wait_until(|port| coordinator_error(port).is_ok_and(|code| code == 0));
        }
        kafka
    }

    /// The PLAINTEXT addresses, with commas between them.
    pub fn bootstrap(&self) -> String {
        let addresses = self.brokers.iter().map(|broker| format!("127.0.0.1:{}", broker.port));
        addresses.collect::<Vec<_>>().join(",")
    }

    pub fn kill(&mut self, node: usize) {
        self.brokers[node - 1].server = None;
    }

    /// Starts it again, on the same ports and data, after `kill`.
    pub fn start(&mut self, node: usize) {
        let broker = &mut self.brokers[node - 1];
        assert!(broker.server.is_none(), "broker {node} is running");
        broker.server = Some(Process::spawn(&mut broker.command, &broker.log));
        broker.wait_until(|port| coordinator_error(port).is_ok());
    }

    /// Such as `allow("User:sink", "topic", "orders", &["Read"])`. The other types are `group`,
    /// `transactional-id` and `cluster`, whose name is ignored.
    pub fn allow(&self, principal: &str, resource_type: &str, name: &str, operations: &[&str]) {
        let mut command = self.tool("AclCommand", &["--add", "--allow-principal", principal]);
        command.args(["--bootstrap-server", &self.bootstrap(), &format!("--{resource_type}")]);
        command.args((resource_type != "cluster").then_some(name));
        run(command.args(operations.iter().flat_map(|operation| ["--operation", operation])));
    }

    /// `class` is a full name, or follows `org.apache.kafka.tools.`. Pass `--bootstrap-server`.
    pub fn tool(&self, class: &str, arguments: &[&str]) -> Command {
        let package = if class.starts_with("org.") { "" } else { "org.apache.kafka.tools." };
        let mut command = java(&self.home);
        command.arg(format!("{package}{class}")).args(arguments);
        command
    }
}

impl Node {
    fn spawn(home: &Path, id: usize, port: u16, settings: &str, format: &[String]) -> Self {
        let [file, log] = ["properties", "log"].map(|kind| home.join(format!("{id}.{kind}")));
        let data = home.join(id.to_string());
        let own = format!("node.id={id}\nlog.dirs={}", data.display());
        fs::write(&file, format!("{SETTINGS}{own}\n{settings}\n")).unwrap();
        let mut command = java(home);
        command.arg("rig.Node").arg(file).args(format);
        Node { port, server: Some(Process::spawn(&mut command, &log)), command, log }
    }

    fn wait_until(&mut self, ready: impl Fn(u16) -> bool) {
        let child = &mut self.server.as_mut().unwrap().child;
        wait_for("Kafka", || {
            let output = || fs::read_to_string(&self.log).unwrap_or_default();
            assert!(child.try_wait().unwrap().is_none(), "Kafka ended early:\n{}", output());
            ready(self.port)
        });
    }
}

/// The error code in the answer to FindCoordinator, version 0, for the group `rig`.
fn coordinator_error(port: u16) -> std::io::Result<i16> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(millis(5000)))?;
    // Size, API key, version, correlation id, an empty client id, the group.
    stream.write_all(b"\0\0\0\x0f\0\x0a\0\0\0\0\0\0\0\0\0\x03rig")?;
    let mut reply = [0; 10];
    stream.read_exact(&mut reply)?;
    Ok(i16::from_be_bytes([reply[8], reply[9]]))
}

fn java(home: &Path) -> Command {
    const SOURCES: [&str; 2] =
        [include_str!("../kafka/pom.xml"), include_str!("../kafka/src/main/java/rig/Node.java")];
    static JARS: LazyLock<PathBuf> =
        LazyLock::new(|| maven_project("kafka", &SOURCES.concat(), &["compile", "jar:jar"]));
    let mut java = install::java(home, &format!("{0}/node.jar:{0}/dependency/*", JARS.display()));
    java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    java
}
