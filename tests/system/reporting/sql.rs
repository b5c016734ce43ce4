//! The statements of docs/sql.md, as they stand there.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};

use rig::cases::hard_messages;
use rig::wire::Letter;
use rig::{BUCKET, ObjectStore, python_with, unique};
use serde_json::{Value, json};

use crate::service::fixture::project;
use crate::support::{Dlq, MIB, bulky};

const KAFKA_FIXTURE: &str = "tests/fixtures/archive-v1-kafka";
const SQS_FIXTURE: &str = "tests/fixtures/archive-v1-sqs";
const DOCUMENT: &str = include_str!("../../../docs/sql.md");

fn statements_under(heading: &str) -> Vec<&'static str> {
    let section = DOCUMENT.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    section.split("```sql\n").skip(1).map(|block| block.split("```").next().unwrap()).collect()
}

/// The rows of each statement.
fn duckdb(statements: &[String]) -> Vec<Vec<Value>> {
    let environment = BTreeMap::from(ObjectStore::ENVIRONMENT);
    let secret = format!(
        "CREATE SECRET (TYPE s3, KEY_ID '{}', SECRET '{}', ENDPOINT '127.0.0.1:{}', \
         URL_STYLE 'path', USE_SSL false)",
        environment["AWS_ACCESS_KEY_ID"],
        environment["AWS_SECRET_ACCESS_KEY"],
        ObjectStore::shared().port,
    );
    let home = rig::Scratch::new();
    let mut python =
        Command::new(python_with(&["duckdb==1.5.5", "duckdb-extension-httpfs==1.5.5"]))
            .args(["-c", include_str!("run_duckdb.py")])
            .env_clear()
            .envs(environment)
            .env("HOME", &*home)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
    serde_json::to_writer(python.stdin.take().unwrap(), &[&[secret], statements].concat()).unwrap();
    let output = python.wait_with_output().unwrap();
    assert!(output.status.success(), "DuckDB failed");
    serde_json::from_slice::<Vec<_>>(&output.stdout).unwrap().split_off(1)
}

/// The name of every field, at any depth.
fn field_names(value: &Value) -> BTreeSet<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(field_names).collect(),
        Value::Object(fields) => {
            fields.keys().cloned().chain(fields.values().flat_map(field_names)).collect()
        }
        _ => BTreeSet::new(),
    }
}

#[test]
fn the_documented_tables_read_the_hard_messages_from_s3() {
    let mut letters = hard_messages();
    letters.push(bulky(1, 2 * MIB));
    // The longest row there can be: JSON takes six bytes for each of these.
    letters.push(Letter::new("longest-row", vec![1; MIB]).header("tenant", "acme"));
    let (mut dlq, mut odd) = (Dlq::classic(), Dlq::classic());
    let origin = dlq.reject("classic", &letters);
    dlq.wait_until_ready(letters.len() as u64);
    odd.name = unique("eu/orders 100%=é");
    odd.client.declare(&odd.name, "classic", &[]);
    odd.fill([Letter::new("in-odd-queue", "x")]);
    let url = format!("s3://{BUCKET}/{}", unique("sql"));
    let sink =
        dlq.s3_sink().with("archive.url", &*url).with("drain.queues", [&*dlq.name, &odd.name]);
    sink.drain();
    // Indexes and receipts must stay out of the table's way.
    sink.run(&["index"]);

    let documented = statements_under("DuckDB").into_iter();
    let mut statements: Vec<_> =
        documented.map(|sql| sql.replace("s3://bucket/prefix", &url)).collect();
    statements.push("SELECT * FROM dead_letters".to_owned());
    statements.push(format!(
        "SELECT message_id FROM dead_letters WHERE part_vhost = '/' AND part_queue = '{}'",
        odd.name
    ));
    let view = statements_under("DuckDB")[0].replace("CREATE", "CREATE OR REPLACE");
    statements.push(view.replace("s3://bucket/prefix", project(KAFKA_FIXTURE).to_str().unwrap()));
    statements.push("SELECT kafka, raw FROM dead_letters WHERE message_id = 'headers'".to_owned());
    statements.push(view.replace("s3://bucket/prefix", project(SQS_FIXTURE).to_str().unwrap()));
    statements.push(
        "SELECT sqs, raw FROM dead_letters WHERE part_vhost = '~sqs.main' ORDER BY dlq".to_owned(),
    );
    let erased = project(crate::erasing::FIXTURE);
    statements.push(view.replace("s3://bucket/prefix", erased.to_str().unwrap()));
    statements.push("SELECT count(*) AS kept FROM dead_letters".to_owned());
    let [_, causes, by_field, by_header, rows, pruned, _, kafka, _, sqs, _, kept] =
        duckdb(&statements).try_into().unwrap();
    assert_eq!(kept[0]["kept"], 3);

    assert_eq!(causes[0]["origin_queue"], *origin);
    let total: u64 = causes.iter().map(|row| row["messages"].as_u64().unwrap()).sum();
    assert_eq!(total, letters.len() as u64 + 1);
    let thirteens = letters.iter().filter(|letter| letter.body == br#"{"id":13}"#);
    assert_eq!(by_field.len(), thirteens.count());
    assert_eq!(by_header, [json!({"tenant": "acme", "messages": 1})]);
    assert_eq!(pruned, [json!({"message_id": "in-odd-queue"})]);

    let hits = sink.search(&[]);
    assert_eq!(rows.len(), hits.len());
    for hit in &hits {
        let row = rows.iter().find(|row| row["id"] == hit["id"]).unwrap();
        for field in ["message_id", "dlq", "origin_queue", "reason", "signature", "size"] {
            assert_eq!(row[field], hit[field], "{field} of {}", hit["message_id"]);
        }
        assert_eq!(row["died_at"].as_str().unwrap().replace(' ', "T") + "Z", hit["died_at"]);
        assert_eq!([&row["part_vhost"], &row["part_queue"]], [&json!("/"), &hit["dlq"]]);
    }
    for letter in &letters {
        let id = str::from_utf8(letter.properties.get("message_id").unwrap()).unwrap();
        let row = rows.iter().find(|row| row["message_id"] == id).unwrap();
        match (row["body"].as_str(), row["body_base64"].as_str()) {
            (Some(text), _) => assert!(text.as_bytes() == letter.body, "{id}"),
            (_, Some(text)) => {
                assert_eq!(text, base64_simd::STANDARD.encode_to_string(&letter.body))
            }
            _ => assert_eq!(row["body_object"]["size"], letter.body.len()),
        }
    }
    let partitions = ["part_day", "part_queue", "part_vhost"].map(String::from).into();
    assert_eq!(kafka[0]["raw"]["kafka"]["headers"][1], json!({"name": "a", "value": null}));
    assert_eq!(
        sqs[0]["raw"]["sqs"]["attributes"][0],
        json!({"name": "Same", "type": "String", "value": "other"})
    );
    assert_eq!(sqs[1]["sqs"]["group_id"], "0");
    assert_eq!(&field_names(&json!([rows, kafka, sqs])) - &partitions, stored_field_names());
}

#[test]
fn the_athena_table_names_every_field_of_a_record() {
    let quoted = statements_under("Athena")[0].split('`').skip(1).step_by(2);
    assert_eq!(quoted.map(String::from).collect::<BTreeSet<_>>(), stored_field_names());
}

/// Read from a batch that has a death, a header and a large body, and from the other sources' fixtures.
fn stored_field_names() -> BTreeSet<String> {
    let mut dlq = Dlq::classic();
    dlq.reject("classic", &[bulky(1, 2 * MIB)]);
    dlq.wait_until_ready(1);
    let sink = dlq.sink();
    sink.drain();
    let batch = std::fs::File::open(&sink.files("archive/v1/messages")[0]).unwrap();
    let mut names =
        field_names(&serde_json::from_reader(flate2::read::GzDecoder::new(batch)).unwrap());
    for (fixture, source, header) in [(KAFKA_FIXTURE, "kafka", "a"), (SQS_FIXTURE, "sqs", "tenant")]
    {
        let shown = crate::support::sink().with("archive.url", project(fixture).to_str());
        let record = shown.show(&shown.search(&["--header", header])[0]["id"]);
        names.extend([source, "raw"].iter().flat_map(|field| field_names(&record[field])));
    }
    names
}
