"""Packs and stores batches on a thread of its own, so that a drain script can go on reading."""

import gzip
import uuid
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import boto3

MAX_WAITING_BATCHES = 2


class Uploader:
    def __init__(self, endpoint: str, bucket: str, prefix: str) -> None:
        self.store = boto3.client("s3", endpoint_url=endpoint)
        self.bucket, self.prefix = bucket, prefix
        self.thread = ThreadPoolExecutor(1)
        self.waiting: deque[tuple[Future[None], Callable[[], object]]] = deque()

    def put(self, lines: bytes) -> None:
        packed = gzip.compress(lines, compresslevel=1)
        key = f"{self.prefix}/{uuid.uuid4()}.jsonl.gz"
        self.store.put_object(Bucket=self.bucket, Key=key, Body=packed)

    def add(self, lines: bytes, acknowledge: Callable[[], object], most_waiting: int) -> None:
        """`acknowledge` runs on the caller's thread, once the store has the batch."""
        self.waiting.append((self.thread.submit(self.put, lines), acknowledge))
        while self.waiting and (len(self.waiting) > most_waiting or self.waiting[0][0].done()):
            upload, then = self.waiting.popleft()
            upload.result()
            then()
