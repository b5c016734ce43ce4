//! An S3 server with one empty bucket: MinIO, or SeaweedFS with `DLQ_SINK_TEST_STORE=seaweedfs`.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::json;

use crate::install::{conda_prefix, on_path};
use crate::process::{Process, Scratch, free_port};
use crate::wait_for;

pub const BUCKET: &str = "archive";
const ACCESS_KEY: &str = "testuser";
const SECRET_KEY: &str = "testsecret";

pub struct ObjectStore {
    pub port: u16,
    _server: Process,
    _home: Scratch,
}

impl ObjectStore {
    /// What a client needs, and what keeps it from looking anywhere else.
    pub const ENVIRONMENT: [(&str, &str); 4] = [
        ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
        ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
        ("AWS_REGION", "us-east-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];

    /// One for the whole program; tests keep apart by prefix.
    pub fn shared() -> &'static ObjectStore {
        static SHARED: LazyLock<ObjectStore> = LazyLock::new(ObjectStore::start);
        &SHARED
    }

    pub fn start() -> Self {
        match std::env::var("DLQ_SINK_TEST_STORE").as_deref() {
            Err(_) | Ok("minio") => Self::minio(),
            Ok("seaweedfs") => Self::seaweedfs(),
            Ok(other) => panic!("DLQ_SINK_TEST_STORE is minio or seaweedfs, not {other}"),
        }
    }

    /// It has one KMS key, `test-key`.
    pub fn minio() -> Self {
        let program =
            on_path("minio").unwrap_or_else(|| conda_prefix("minio-server").join("bin/minio"));
        let (home, port) = (Scratch::new(), free_port());
        fs::create_dir_all(home.join("data").join(BUCKET)).unwrap();
        let mut command = Command::new(program);
        command
            .args(["server", "--address", &format!("127.0.0.1:{port}"), "data"])
            .current_dir(&*home)
            .env_clear()
            .env("HOME", &*home)
            .envs([("MINIO_ROOT_USER", ACCESS_KEY), ("MINIO_ROOT_PASSWORD", SECRET_KEY)])
            .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")])
            .env("MINIO_KMS_SECRET_KEY", format!("test-key:{}=", "A".repeat(43)));
        let _server = Process::serve(&mut command, &home.join("output.log"), port);
        wait_for("MinIO", || answers(&format!("http://127.0.0.1:{port}/minio/health/cluster")));
        ObjectStore { port, _server, _home: home }
    }

    fn seaweedfs() -> Self {
        let program = on_path("weed").unwrap_or_else(|| conda_prefix("seaweedfs").join("bin/weed"));
        let (home, port, filer_port) = (Scratch::new(), free_port(), free_port());
        let credentials = json!([{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]);
        let identity = json!({"name": "test", "credentials": credentials, "actions": ["Admin"]});
        fs::write(home.join("s3.json"), json!({"identities": [identity]}).to_string()).unwrap();
        let mut command = Command::new(program);
        command.current_dir(&*home).env_clear().env("HOME", &*home);
        command.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]);
        command.args(["-s3.config=s3.json", "-volume.max=64", "-master.volumeSizeLimitMB=1024"]);
        let ports =
            [("master", free_port()), ("volume", free_port()), ("filer", filer_port), ("s3", port)];
        for (service, port) in ports {
            command.arg(format!("-{service}.port={port}"));
            command.arg(format!("-{service}.port.grpc={}", free_port()));
        }
        let _server = Process::serve(&mut command, &home.join("output.log"), port);
        let folder = format!("http://127.0.0.1:{filer_port}/buckets/{BUCKET}/");
        wait_for("the bucket", || agent().post(&folder).send_empty().is_ok());
        ObjectStore { port, _server, _home: home }
    }
}

fn agent() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).build().new_agent()
}

fn answers(url: &str) -> bool {
    agent().get(url).call().is_ok()
}
