"""The script that a careful team would write: batch, gzip and PUT on a thread, acknowledge.

usage: drain_script.py AMQP_URL QUEUE COUNT PREFETCH ENDPOINT BUCKET PREFIX
"""

import base64
import functools
import itertools
import json
import sys
from typing import Any

import pika
from uploader import MAX_WAITING_BATCHES, Uploader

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
    uploader = Uploader(endpoint, bucket, prefix)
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
            acknowledge = functools.partial(channel.basic_ack, method.delivery_tag, multiple=True)
            # The next batch must fit in the prefetch beside those that wait.
            room = 0 if taken == int(count) else int(prefetch) // len(lines) - 1
            uploader.add(b"".join(lines), acknowledge, min(room, MAX_WAITING_BATCHES))
            lines, size = [], 0
    connection.close()


if __name__ == "__main__":
    main()
