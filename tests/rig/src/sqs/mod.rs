//! ElasticMQ as an SQS server, behind [`Gateway`]s that add the rules of AWS which it lacks.
//!
//! The version is in `sqs/pom.xml`.

mod gateway;
mod queues;
mod rules;

use std::sync::{Arc, LazyLock};

use serde_json::Value;

use crate::install::{java, maven_project};
use crate::process::{Process, Scratch, free_port};
pub use gateway::{Call, Gateway};
pub use queues::{Queues, text};
use rules::Rules;

/// The HTTP status and the body.
pub type Reply = (u16, Value);

pub struct Sqs {
    rules: Arc<Rules>,
    _server: Process,
    _home: Scratch,
}

impl Sqs {
    /// One for the whole program. A test that looks at all of its queues starts its own.
    pub fn shared() -> &'static Sqs {
        static SHARED: LazyLock<Sqs> = LazyLock::new(Sqs::start);
        &SHARED
    }

    pub fn start() -> Self {
        let jars = maven_project("sqs", include_str!("../../sqs/pom.xml"), &[]);
        let (home, port) = (Scratch::new(), free_port());
        let settings = format!(
            "include classpath(\"application.conf\")\n\
             node-address {{ host = 127.0.0.1, port = {port} }}\n\
             rest-sqs {{ bind-hostname = 127.0.0.1, bind-port = {port} }}\n\
             rest-stats.enabled = false\n\
             aws.region = us-east-1\n"
        );
        std::fs::write(home.join("server.conf"), settings).unwrap();
        let mut command = java(&home, &format!("{}/dependency/*", jars.display()));
        command
            .current_dir(&*home)
            .args(["-Dconfig.file=server.conf", "org.elasticmq.server.Main"]);
        let _server = Process::serve(&mut command, &home.join("output.log"), port);
        Sqs { rules: Arc::new(Rules::before(port)), _server, _home: home }
    }

    /// An endpoint of its own, whose requests can be counted and tampered with.
    pub fn gateway(&self) -> Gateway {
        Gateway::start(self.rules.clone())
    }

    pub fn queues(&self) -> Queues {
        Queues(self.rules.clone())
    }
}

pub fn error(status: u16, code: &str) -> Reply {
    (
        status,
        serde_json::json!({"__type": format!("com.amazonaws.sqs#{code}"), "message": "by the rig"}),
    )
}
