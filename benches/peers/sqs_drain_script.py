"""The script that a careful team would write: four threads that batch, gzip, PUT, then delete.

usage: sqs_drain_script.py SQS_ENDPOINT QUEUE_URL ENDPOINT BUCKET PREFIX
"""

import gzip
import json
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import boto3

THREADS = 4
OBJECT_MESSAGES = 500


def main() -> None:
    sqs_endpoint, url, endpoint, bucket, prefix = sys.argv[1:]
    sqs = boto3.client("sqs", endpoint_url=sqs_endpoint)
    store = boto3.client("s3", endpoint_url=endpoint)
    empty = threading.Event()

    def receive() -> list[Any]:
        held: list[Any] = []
        while len(held) < OBJECT_MESSAGES and not empty.is_set():
            # With no wait, so that the last messages are not held for an empty poll.
            reply = sqs.receive_message(
                QueueUrl=url,
                MaxNumberOfMessages=10,
                WaitTimeSeconds=0,
                VisibilityTimeout=60,
                MessageAttributeNames=["All"],
                MessageSystemAttributeNames=["All"],
            )
            held += reply.get("Messages", [])
            if not reply.get("Messages"):
                empty.set()
        return held

    def drain() -> None:
        while held := receive():
            handles = [message.pop("ReceiptHandle") for message in held]
            lines = "".join(json.dumps(message, separators=(",", ":")) + "\n" for message in held)
            packed = gzip.compress(lines.encode(), compresslevel=1)
            store.put_object(Bucket=bucket, Key=f"{prefix}/{uuid.uuid4()}.jsonl.gz", Body=packed)
            entries = [{"Id": str(n), "ReceiptHandle": handle} for n, handle in enumerate(handles)]
            for start in range(0, len(entries), 10):
                sqs.delete_message_batch(QueueUrl=url, Entries=entries[start : start + 10])

    with ThreadPoolExecutor(THREADS) as pool:
        for thread in [pool.submit(drain) for _ in range(THREADS)]:
            thread.result()


if __name__ == "__main__":
    main()
