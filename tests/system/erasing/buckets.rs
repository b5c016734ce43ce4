//! Versions, Object Lock and permissions.

use aws_sdk_s3::config::{BehaviorVersion, Credentials, Region};
use aws_sdk_s3::types::{ObjectLockLegalHold, ObjectLockLegalHoldStatus};
use dlq_sink::store::Version;
use rig::{ObjectStore, Proxy, Verdict, unique};

use super::*;
use crate::replaying::scene::assert_says;
use crate::support::{sink, with_s3_credentials};

/// With Object Lock, and so with versions.
struct Bucket {
    name: String,
    client: aws_sdk_s3::Client,
    runtime: tokio::runtime::Runtime,
}

impl Bucket {
    fn new(port: u16) -> (Self, Sink) {
        let [(_, user), (_, secret), (_, region), _] = ObjectStore::ENVIRONMENT;
        let config = aws_sdk_s3::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(aws_smithy_http_client::Builder::new().build_http())
            .credentials_provider(Credentials::new(user, secret, None, None, "test"))
            .region(Region::new(region))
            .endpoint_url(format!("http://127.0.0.1:{port}"))
            .force_path_style(true);
        let (name, client) = (unique("versioned"), aws_sdk_s3::Client::from_conf(config.build()));
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let request = client.create_bucket().bucket(&name).object_lock_enabled_for_bucket(true);
        runtime.block_on(request.send()).unwrap();
        let sink = sink().with("archive.url", format!("s3://{name}")).via(port);
        (Bucket { name, client, runtime }, sink)
    }

    fn hold(
        &self,
        Version { object, id: version, .. }: &Version,
        status: ObjectLockLegalHoldStatus,
    ) {
        let request = self.client.put_object_legal_hold().bucket(&self.name).key(&object.key);
        let hold = ObjectLockLegalHold::builder().status(status).build();
        self.runtime
            .block_on(request.set_version_id(version.clone()).legal_hold(hold).send())
            .unwrap();
    }
}

#[test]
fn older_versions_go_too_and_a_deleted_batch_only_if_it_has_expired() {
    with_s3_credentials(|port| {
        let (_bucket, sink) = Bucket::new(port);
        let archive = fixture::open(&sink);
        let batches = three_batches(&archive);
        fixture::store_unmarked(&archive, batches[0].clone());
        dismissal_of_old(&archive, &batches[0].0);
        let deleted = fixture::store(&archive, SESSION.batch(days_ago(40), 99, [order(9, HER)]));
        sink.run(&["index"]).ok();
        archive.store.delete(&deleted.to_string()).unwrap();
        sink.run(&["index"]).ok();

        assert_says(
            &erase(&sink, &[HER]).exits(2).stderr,
            &[&deleted.file_name(), "an older version of it matches"],
        );
        assert_eq!(folders_holding(&archive, HER), ["messages"]);
        let sink = sink.with("archive.retention_days", 30);
        erase(&sink, &[HER]).ok();
        assert_eq!(folders_holding(&archive, HER), [""; 0]);
        assert_eq!(message_ids(&sink), "m-0 m-2 m-3 m-5 m-6 m-7 m-8");
        sink.run(&["verify"]).ok();
    });
}

#[test]
fn a_locked_batch_is_named_and_hidden_and_goes_once_the_lock_is_lifted() {
    with_s3_credentials(|port| {
        let (bucket, sink) = Bucket::new(port);
        let archive = fixture::open(&sink);
        let (locked, _) = three_batches(&archive).remove(0);
        let version = archive.store.versions(&locked.to_string()).next().unwrap().unwrap();
        bucket.hold(&version, ObjectLockLegalHoldStatus::On);
        assert_says(&erase(&sink, &[HER]).exits(2).stderr, &["cannot delete", &locked.file_name()]);
        assert_eq!(message_ids(&sink), "m-0 m-2 m-3 m-5 m-6 m-7 m-8");
        assert!(!archive.inventory().unwrap().batches.contains(&locked));
        assert_says(sink.run(&["verify"]).exits(1).text(), &["is not finished"]);
        erase(&sink, &[HER]).exits(2);
        bucket.hold(&version, ObjectLockLegalHoldStatus::Off);
        erase(&sink, &[HER]).ok();
        assert_eq!(folders_holding(&archive, HER), [""; 0]);
    });
}

#[test]
fn a_locked_act_is_not_forgotten_once_its_message_is_erased() {
    with_s3_credentials(|port| {
        let (bucket, sink) = Bucket::new(port);
        let archive = fixture::open(&sink);
        let only = fixture::store(&archive, SESSION.batch(days_ago(0), 1, [order(0, "-")]));
        dismissal_of_old(&archive, &only);
        let act = archive.store.versions("v1/journal/acts/").next().unwrap().unwrap();
        bucket.hold(&act, ObjectLockLegalHoldStatus::On);
        for _ in 0..2 {
            assert_says(
                &erase(&sink, &["--message-id", "m-0"]).exits(2).stderr,
                &[&act.object.key],
            );
        }
        bucket.hold(&act, ObjectLockLegalHoldStatus::Off);
        erase(&sink, &["--message-id", "m-0"]).ok();
        assert_eq!(folders_holding(&archive, HER), [""; 0]);
    });
}

#[test]
fn without_the_permission_to_delete_it_changes_nothing_and_says_so() {
    with_s3_credentials(|port| {
        let link = Proxy::http(port);
        let sink = sink().in_s3(link.port);
        three_batches(&fixture::open(&sink));
        link.rule(|request| match request.method == "DELETE" {
            true => Verdict::Answer(403, "AccessDenied"),
            false => Verdict::Forward,
        });
        assert_says(
            sink.run(&["erase", HER, "--note", "x"]).text(),
            &["warning:", "s3:DeleteObjectVersion"],
        );
        assert_says(&erase(&sink, &[HER]).exits(2).stderr, &["nothing was erased", "eraser.json"]);
        assert_eq!(sink.search(&[]).len(), 9);
    });
}
