"""Graphtide's workers and the peers as child processes on a real broker, and the topic that they write."""

import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from confluent_kafka import Message
from harness import Run, batches, family_cpu_seconds

from graphtide import Publisher
from graphtide.client.connection import create_topics, public_topics
from graphtide.client.reading import Reader
from graphtide.config.options import Outputs
from graphtide.config.settings import Settings
from graphtide.model import Model
from graphtide_schemas.kinds import Kind
from graphtide_workers.broker import LocalBroker
from graphtide_workers.runtime.children import Child
from graphtide_workers.runtime.process import WorkerProcess

# Ten times as often as the default, so that even a short run pays for snapshots.
SNAPSHOT_SECONDS = 3
_PATIENCE_SECONDS = 180


class Service:
    """A set of topics of its own, and the processes that serve them."""

    def __init__(self, broker: LocalBroker, stack: ExitStack, **settings: Any) -> None:
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.settings = Settings.model_validate(
            {
                "kafka": {"bootstrap": broker.bootstrap},
                "topics": {"prefix": f"bench-{uuid.uuid4().hex[:8]}"},
                "database_url": f"sqlite:///{self.folder}/graphtide.db",
                "worker": {"train": False, "snapshot_seconds": SNAPSHOT_SECONDS},
                "web": {"port": 0},
                **settings,
            }
        )
        create_topics(self.settings, public_topics(self.settings))
        self.children: list[Child] = []
        self.publisher = stack.enter_context(Publisher(self.settings))
        self._reader = stack.enter_context(Reader(self.settings, self.settings.topics.predictions))
        self._stack = stack

    def start_workers(self, model: Model, count: int = 1) -> None:
        model.save(path := self.folder / "model.safetensors")
        workers = [WorkerProcess(self.settings, path, self.folder / f"{index}.log") for index in range(count)]
        for worker in workers:
            worker.start()
            self._adopt(worker.child)
        for worker in workers:
            worker.wait_until_ready()

    def start_peer(self, peer: str, nodes: int, events: int) -> None:
        script, topics = Path(__file__).with_name("peers.py"), self.settings.topics
        command = [sys.executable, script, peer, self.settings.kafka.bootstrap, topics.prefix, nodes, events]
        self._adopt(
            Child(
                list(map(str, command)), self.folder / "peer.log", {"OMP_NUM_THREADS": "1"}, cwd=self.folder
            )
        )

    def _adopt(self, child: Child) -> None:
        self.children.append(child)
        self._stack.callback(child.kill)

    def publish(self, events: pa.RecordBatch) -> int:
        """Returns how many predictions are due."""
        for batch in batches(events):
            self.publisher.publish_batch(batch)
        self.publisher.flush()
        return predictions_due(events)

    def outputs(self, count: int) -> Iterator[list[Message]]:
        """The next `count` committed records, as they come."""
        last = time.monotonic()
        while count > 0:
            if messages := self._reader.fetch():
                count, last = count - len(messages), time.monotonic()
                yield messages
                continue
            for child in self.children:
                if child.exit_code is not None or time.monotonic() > last + _PATIENCE_SECONDS:
                    sys.exit(f"{count:,} records never came. A log ends:\n{child.log_tail()}")

    def values(self, count: int) -> list[Any]:
        return [message.value() for messages in self.outputs(count) for message in messages]

    def cpu_seconds(self) -> float:
        return sum(family_cpu_seconds(child.pid) for child in self.children)

    def serve(self, events: pa.RecordBatch) -> Run:
        """Publishes as fast as it can, and waits for every prediction. The CPU time is the service's."""
        start, before = time.perf_counter(), self.cpu_seconds()
        self.values(self.publish(events))
        return Run(time.perf_counter() - start, self.cpu_seconds() - before)


def predictions_due(events: pa.RecordBatch) -> int:
    return int((events["kind"].to_numpy() != Kind.LABEL).sum())


@contextmanager
def graphtide_service(
    broker: LocalBroker, model: Model, outputs: Outputs = Outputs(), **settings: Any
) -> Iterator[Service]:
    """One worker with exactly-once delivery and snapshots, and with the trainer off."""
    with ExitStack() as stack:
        service = Service(broker, stack, outputs=outputs, **settings)
        service.start_workers(model)
        yield service
