//! A RabbitMQ node with the management plugin, `guest`/`guest`, and bodies of up to 512 MiB.
//!
//! `DLQ_SINK_TEST_RABBITMQ=3.13.7` picks a version from conda-forge.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use serde_json::Value;

use crate::install::{conda_prefix, node_project, on_path, tool};
use crate::process::{Process, Scratch, free_port};
use crate::wire::Client;
use crate::{unique, wait_for};

const DEFAULT_VERSION: &str = "4.2.5";

pub struct Broker {
    pub port: u16,
    pub management_port: u16,
    pub node: String,
    server: Option<Process>,
    distribution_port: u16,
    host: Arc<Host>,
}

/// What the nodes of a cluster share: a name server, and a home with the Erlang cookie.
struct Host {
    _epmd: Process,
    epmd_port: u16,
    search_path: std::ffi::OsString,
    home: Scratch,
}

impl Host {
    fn start() -> Self {
        let chosen = std::env::var("DLQ_SINK_TEST_RABBITMQ").ok();
        let installed = on_path("rabbitmq-server").filter(|_| chosen.is_none());
        let prefix = match installed {
            Some(program) => program.ancestors().nth(2).unwrap().to_owned(),
            None => {
                let version = chosen.as_deref().unwrap_or(DEFAULT_VERSION);
                conda_prefix(&format!("rabbitmq-server={version}"))
            }
        };
        // Packages put wrappers on the PATH that insist on the system's own directories.
        let folders = ["lib/rabbitmq/sbin", "lib/rabbitmq/bin", "bin"].map(|dir| prefix.join(dir));
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let folders = folders.into_iter().chain(std::env::split_paths(&inherited));
        let search_path = std::env::join_paths(folders).unwrap();

        let (home, epmd_port) = (Scratch::new(), free_port());
        let mut epmd = Command::new("epmd");
        epmd.env("PATH", &search_path).args([
            "-address",
            "127.0.0.1",
            "-port",
            &epmd_port.to_string(),
        ]);
        let _epmd = Process::serve(&mut epmd, &home.join("epmd.log"), epmd_port);
        Host { _epmd, epmd_port, search_path, home }
    }
}

impl Broker {
    /// One for the whole program. A test that disturbs its broker starts its own.
    pub fn shared() -> &'static Broker {
        static SHARED: LazyLock<Broker> = LazyLock::new(|| Broker::start(""));
        &SHARED
    }

    /// `settings` are further lines of rabbitmq.conf.
    pub fn start(settings: &str) -> Self {
        Self::start_on(Arc::new(Host::start()), settings)
    }

    /// A new node in this one's cluster.
    pub fn add_node(&self) -> Broker {
        let discovery = format!(
            "cluster_formation.peer_discovery_backend = classic_config\n\
             cluster_formation.classic_config.nodes.1 = {}",
            self.node
        );
        Self::start_on(self.host.clone(), &discovery)
    }

    fn start_on(host: Arc<Host>, settings: &str) -> Self {
        let mut broker = Broker {
            port: free_port(),
            management_port: free_port(),
            node: format!("{}@localhost", unique("rabbit")),
            server: None,
            distribution_port: free_port(),
            host,
        };
        let Broker { port, management_port, .. } = broker;
        let settings = format!(
            "listeners.tcp.default = 127.0.0.1:{port}\n\
             management.tcp.ip = 127.0.0.1\n\
             management.tcp.port = {management_port}\n\
             distribution.listener.interface = 127.0.0.1\n\
             max_message_size = 536870912\n\
             collect_statistics_interval = 500\n\
             {settings}\n"
        );
        fs::create_dir(broker.folder()).unwrap();
        fs::write(broker.folder().join("rabbitmq.conf"), settings).unwrap();
        fs::write(broker.folder().join("plugins"), "[rabbitmq_management].").unwrap();
        broker.boot();
        broker
    }

    /// Starts it again, on the same ports and data, after `stop` or `kill`.
    pub fn boot(&mut self) {
        let log = self.folder().join("output.log");
        self.server = Some(Process::serve(&mut self.command("rabbitmq-server"), &log, self.port));
        wait_for("the management API", || self.request("GET", "overview", None).is_ok());
    }

    pub fn stop(&mut self) {
        self.control(&["stop_app"]);
        self.kill();
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    pub fn url(&self) -> String {
        Self::url_at(self.port)
    }

    /// For a proxy in front of a broker.
    pub fn url_at(port: u16) -> String {
        format!("amqp://guest:guest@127.0.0.1:{port}/%2f")
    }

    pub fn client(&self) -> Client {
        Client::connect(self.port, "/")
    }

    /// The AMQP 1.0 application in `tests/amqp10`, which says what further arguments it takes.
    pub fn amqp10_client(&self, vhost: &str, address: &str) -> Command {
        static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| node_project("amqp10"));
        let mut node = tool("node", "nodejs");
        node.arg(FOLDER.join("client.mjs")).args([&self.port.to_string(), vhost, address]);
        node
    }

    pub fn version(&self) -> String {
        self.get("overview")["rabbitmq_version"].as_str().unwrap().to_owned()
    }

    pub fn major_version(&self) -> u32 {
        self.version().split('.').next().unwrap().parse().unwrap()
    }

    /// Runs `rabbitmqctl`, which takes a second; the management API is quicker.
    pub fn control(&self, arguments: &[&str]) -> String {
        let output = self.command("rabbitmqctl").arg("--quiet").args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn enable_plugin(&self, name: &str) {
        let output = self.command("rabbitmq-plugins").args(["enable", name]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    /// A program with the environment in which RabbitMQ's tools find this node.
    pub fn command(&self, program: &str) -> Command {
        let (mut command, folder) = (Command::new(program), self.folder());
        command
            .env_clear()
            .current_dir(&folder)
            .env("PATH", &self.host.search_path)
            .env("HOME", &*self.host.home)
            .env("LANG", "C.UTF-8")
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("ERL_EPMD_PORT", self.host.epmd_port.to_string())
            .env("RABBITMQ_NODENAME", &self.node)
            .env("RABBITMQ_DIST_PORT", self.distribution_port.to_string())
            .env("RABBITMQ_CONF_ENV_FILE", folder.join("none"))
            .env("RABBITMQ_CONFIG_FILE", folder.join("rabbitmq.conf"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", folder.join("plugins"))
            .env("RABBITMQ_MNESIA_BASE", folder.join("data"))
            .env("RABBITMQ_LOG_BASE", folder.join("log"))
            // Consumer timeouts are checked at this interval, by default once a minute.
            .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "-rabbit channel_tick_interval 5000");
        command
    }

    /// `path` follows `/api/` in the management API.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.request("GET", path, None).unwrap()
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: Value) -> Value {
        self.request(method, path, Some(body)).unwrap()
    }

    fn request(&self, method: &str, path: &str, body: Option<Value>) -> Result<Value, ureq::Error> {
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("http://guest:guest@127.0.0.1:{}/api/{path}", self.management_port))
            .header("content-type", "application/json")
            .body(body.map_or_else(String::new, |body| body.to_string()))?;
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        let reply = agent.run(request)?.body_mut().with_config().limit(u64::MAX).read_to_vec()?;
        Ok(serde_json::from_slice(&reply).unwrap_or_default())
    }

    fn folder(&self) -> PathBuf {
        self.host.home.join(&self.node)
    }
}
