"""Answers one question from an archive's batches with DuckDB, and prints the number of rows."""

import importlib.resources
import os
import pathlib
import sys

import duckdb

# Each names only the columns that it needs, which spares DuckDB from sampling and from the rest.
QUESTIONS = {
    "text": (
        "{id: 'VARCHAR', body: 'VARCHAR'}",
        "SELECT id FROM messages WHERE contains(body, $1)",
    ),
    "message-id": (
        "{id: 'VARCHAR', message_id: 'VARCHAR'}",
        "SELECT id FROM messages WHERE message_id = $1",
    ),
    "below": (
        "{id: 'VARCHAR', body: 'VARCHAR'}",
        "SELECT id FROM messages WHERE (body ->> $1)::BIGINT < $2::BIGINT",
    ),
    "above": (
        "{id: 'VARCHAR', body: 'VARCHAR'}",
        "SELECT id FROM messages WHERE (body ->> $1)::BIGINT > $2::BIGINT",
    ),
    "report": (
        "{signature: 'VARCHAR', died_at: 'VARCHAR'}",
        "SELECT signature, count(*), min(died_at), max(died_at) FROM messages GROUP BY ALL",
    ),
}
# A thread waits for one request at a time, so DuckDB's default of one a core would starve on S3.
S3_THREADS = 32


def connect_to_s3(database: duckdb.DuckDBPyConnection, endpoint: str) -> None:
    package = pathlib.Path(str(importlib.resources.files("duckdb_extension_httpfs")))
    database.load_extension(str(next(package.rglob("httpfs.duckdb_extension"))))
    key, secret = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    database.execute(
        f"CREATE SECRET (TYPE s3, KEY_ID '{key}', SECRET '{secret}', ENDPOINT '{endpoint}', "
        "URL_STYLE 'path', USE_SSL false)"
    )
    database.execute(f"SET threads = {S3_THREADS}")


def main(root: str, endpoint: str, question: str, *values: str) -> None:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false")
    if endpoint:
        connect_to_s3(database, endpoint)
    columns, query = QUESTIONS[question]
    source = (
        f"read_ndjson('{root}/v1/messages/**/*.jsonl.gz', columns = {columns}, "
        "hive_partitioning = false)"
    )
    counted = f"WITH messages AS (FROM {source}) SELECT count(*) FROM ({query})"
    print(database.execute(counted, values).fetchall()[0][0])


if __name__ == "__main__":
    main(*sys.argv[1:])
