"""mq-bridge, from an SQS queue to gzip objects in S3, until it is empty.

usage: sqs_drain_mq_bridge.py SQS_ENDPOINT QUEUE_URL ENDPOINT BUCKET PREFIX
"""

import os
import sys

from mq_bridge import Route


def main() -> None:
    sqs_endpoint, url, endpoint, bucket, prefix = sys.argv[1:]
    os.environ.update(AWS_ENDPOINT=endpoint, AWS_ALLOW_HTTP="true")
    queue = {"queue_url": url, "endpoint_url": sqs_endpoint, "max_messages": 10}
    route = {
        "input": {"aws": queue | {"wait_time_seconds": 1}},
        "output": {"object_store": {"url": f"s3://{bucket}/{prefix}", "compression": "gzip"}},
        "batch_size": 100,
        "concurrency": 8,
        "exit_on_empty": True,
    }
    Route.from_config(route).run()


if __name__ == "__main__":
    main()
