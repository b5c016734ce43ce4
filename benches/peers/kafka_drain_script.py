"""The script that a careful team would write: batch, gzip and PUT on a thread, then commit.

usage: kafka_drain_script.py BOOTSTRAP TOPIC:PAUSE_MS COUNT PREFETCH ENDPOINT BUCKET PREFIX
"""

import functools
import json
import sys
from typing import Any

from confluent_kafka import Consumer
from uploader import MAX_WAITING_BATCHES, Uploader


def record(message: Any) -> bytes:
    # Latin-1 keeps any byte, and is the quickest way to text.
    fields = {
        "partition": message.partition(),
        "offset": message.offset(),
        "timestamp": message.timestamp()[1],
        "key": message.key().decode("latin-1"),
        "headers": [[name, value.decode("latin-1")] for name, value in message.headers()],
        "body": message.value().decode("latin-1"),
    }
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def main() -> None:
    bootstrap, source, count, prefetch, endpoint, bucket, prefix = sys.argv[1:]
    topic, pause = source.split(":")
    uploader = Uploader(endpoint, bucket, prefix)
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": prefix,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "fetch.queue.backoff.ms": pause,
        }
    )
    consumer.subscribe([topic])
    left = int(count)
    while left > 0:
        messages = consumer.consume(min(left, int(prefetch) // 4), timeout=1)
        if messages:
            left -= len(messages)
            ends = [end for end in consumer.position(consumer.assignment()) if end.offset > 0]
            commit = functools.partial(consumer.commit, offsets=ends, asynchronous=True)
            lines = b"".join(map(record, messages))
            uploader.add(lines, commit, MAX_WAITING_BATCHES if left else 0)
    consumer.close()


if __name__ == "__main__":
    main()
