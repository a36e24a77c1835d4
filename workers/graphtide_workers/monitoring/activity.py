"""The recent past of this worker's shards. Committing only queues a batch; the work is done off that path."""

import time
from collections import Counter, deque

import numpy as np
import pyarrow as pa

from graphtide_workers.monitoring.accuracy import LiveAccuracy
from graphtide_workers.runtime.status import WorkerStatus

ALERT_THRESHOLD = 0.999
TYPES_KEPT = 32
SAMPLES_KEPT = 120
RATE_SAMPLES = 5
BATCHES_QUEUED = 4096
READ_COLUMNS = [
    "time",
    "kind",
    "relation",
    "entities",
    "anomaly",
    "next_partners",
    "next_time",
    "flags",
]


class Activity:
    """`record` may be called from any thread, and `digest` from one. What they publish is replaced whole."""

    def __init__(self, status: WorkerStatus) -> None:
        self.accuracy = LiveAccuracy()
        self.alert_count = 0
        self.flagged: Counter[str] = Counter()  # predictions, by flag
        self.types: frozenset[str] = frozenset()  # of the entities in predictions, declared or not
        self.dead_letters: int | None = None  # on the topic; None while Kafka does not say
        self.rates: dict[int, list[float]] = {}  # by shard, events per second at each digest
        self._status = status
        self._queue: deque[pa.RecordBatch] = deque(maxlen=BATCHES_QUEUED)
        self._counted: tuple[float, dict[int, int]] = (time.monotonic(), {})

    def record(self, predictions: pa.RecordBatch) -> None:
        if len(predictions):
            self._queue.append(predictions)

    def rate(self, shard: int) -> float:
        return float(np.mean(self.rates.get(shard, [0])[-RATE_SAMPLES:]))

    def digest(self) -> None:
        self._sample_rates()
        batches = [self._queue.popleft().select(READ_COLUMNS) for _ in range(len(self._queue))]
        if batches:
            predictions = pa.concat_batches(batches)
            self.accuracy.observe(predictions)
            self.alert_count += int(np.sum(predictions["anomaly"].to_numpy() >= ALERT_THRESHOLD))
            counts = predictions["flags"].flatten().value_counts().to_pylist()
            self.flagged = self.flagged + Counter({each["values"]: each["counts"] for each in counts})
            if len(self.types) < TYPES_KEPT:
                types = predictions["entities"].flatten().field("type").unique()
                self.types |= set(types[:TYPES_KEPT].to_pylist())

    def _sample_rates(self) -> None:
        (then, before), now = self._counted, time.monotonic()
        counts = {number: shard.predictions for number, shard in self._status.shards.items()}
        self.rates = {
            number: [*self.rates.get(number, []), max(0, count - before.get(number, 0)) / (now - then)][
                -SAMPLES_KEPT:
            ]
            for number, count in counts.items()
        }
        self._counted = (now, counts)
