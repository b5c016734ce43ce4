"""The script that a careful team would write: batch, gzip at level 1, PUT, then acknowledge.

usage: drain_script.py AMQP_URL QUEUE COUNT PREFETCH ENDPOINT BUCKET PREFIX
"""

import base64
import gzip
import itertools
import json
import sys
import uuid
from typing import Any

import boto3
import pika

MAX_BATCH_MESSAGES = 2000
MAX_BATCH_BYTES = 8 << 20


def record(method: Any, properties: Any, body: bytes) -> bytes:
    fields = {
        "exchange": method.exchange,
        "routing_key": method.routing_key,
        "message_id": properties.message_id,
        "content_type": properties.content_type,
        "headers": properties.headers,
    }
    try:
        fields["body"] = body.decode()
    except UnicodeDecodeError:
        fields["body_base64"] = base64.b64encode(body).decode()
    return json.dumps(fields, default=str, separators=(",", ":")).encode() + b"\n"


def main() -> None:
    url, queue, count, prefetch, endpoint, bucket, prefix = sys.argv[1:]
    store = boto3.client("s3", endpoint_url=endpoint)
    parameters = pika.URLParameters(url)
    # pika ends the connection on a body over 64 MiB unless it is told otherwise.
    parameters.max_inbound_message_body_size = 512 << 20
    connection = pika.BlockingConnection(parameters)
    channel = connection.channel()
    channel.basic_qos(prefetch_count=int(prefetch))
    lines: list[bytes] = []
    size = 0
    deliveries = itertools.islice(channel.consume(queue), int(count))
    for taken, (method, properties, body) in enumerate(deliveries, start=1):
        lines.append(record(method, properties, body))
        size += len(body)
        if taken == int(count) or len(lines) == MAX_BATCH_MESSAGES or size >= MAX_BATCH_BYTES:
            packed = gzip.compress(b"".join(lines), compresslevel=1)
            store.put_object(Bucket=bucket, Key=f"{prefix}/{uuid.uuid4()}.jsonl.gz", Body=packed)
            channel.basic_ack(method.delivery_tag, multiple=True)
            lines, size = [], 0
    connection.close()


if __name__ == "__main__":
    main()
