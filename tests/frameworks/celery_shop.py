"""A worker with three kinds of task. Usage: celery_shop.py URL FOLDER [KIND=COUNT ...]

It first publishes the tasks that are asked for. A kind fails while FOLDER has a file of its name.
"""

import sys
import warnings
from pathlib import Path

from celery import Celery, signals
from celery.exceptions import Reject, SecurityWarning
from kombu import Exchange, Queue

url, folder, *wanted = sys.argv[1:]
warnings.simplefilter("ignore", SecurityWarning)

app = Celery(broker=url)
app.conf.update(
    task_queues=[Queue("payments", queue_arguments={"x-dead-letter-exchange": "shop.dlx"})],
    task_default_queue="payments",
    task_acks_late=True,
    worker_prefetch_multiplier=200,
    worker_enable_remote_control=False,
    worker_redirect_stdouts=False,
)


def define(kind):
    @app.task(name=f"shop.{kind}")
    def task(order):
        if Path(folder, kind).exists():
            raise Reject(f"cannot {kind}", requeue=False)
        print(f"handled {kind} {order}", flush=True)

    return task


tasks = {kind: define(kind) for kind in ["charge", "refund", "invoice"]}


@signals.worker_ready.connect
def start(sender, **_):
    # The solo pool settles a task only when its loop next wakes.
    sender.timer.call_repeatedly(0.02, lambda: None)
    print("ready", flush=True)
    for kind, count in (word.split("=") for word in wanted):
        for order in range(int(count)):
            tasks[kind].delay(order)


with app.connection_for_write() as connection:
    dlq = Queue("payments.dlq", Exchange("shop.dlx", "fanout"))
    dlq.declare(channel=connection.default_channel)

alone = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
app.worker_main(["--quiet", "worker", "--pool=solo", "--loglevel=error", *alone])
