"""A stream through every router, with resends, bad records and queries in it.

A round costs some thirty transactions, so rounds are rare except where a fault asks for one.
"""

import itertools
import threading

import numpy as np
import pyarrow as pa
from aiokafka.partitioner import DefaultPartitioner

from graphtide import Publisher
from graphtide_schemas.event_ids import with_event_ids
from graphtide_schemas.kinds import MICROSECONDS
from graphtide_schemas.queries import Query, Question
from tests.support.workers import world

_ROWS, _PAUSE_SECONDS = 50, 4.0


class Traffic:
    def __init__(self, settings, ledger, random):
        self.now = world().events["time"][0].as_py()
        self.wrong_times = []  # the seconds that each of the next events is out by
        self._settings, self._ledger, self._random = settings, ledger, random
        self._streams = _one_stream_a_partition(settings.topics.partitions)
        self._is_stopping = False
        self._wanted = threading.Event()

    def run(self):
        with Publisher(self._settings) as publisher:
            for number in itertools.count():
                batch, partition = self._batch(number), number % len(self._streams)
                publisher.publish_batch(batch)
                self._ledger.expect(batch)
                draw = self._random.random()
                if draw < 0.1:
                    publisher.publish_batch(batch)
                elif draw < 0.2:
                    self._ledger.send_bad(b"bad %d" % number, partition)
                elif draw < 0.3:
                    self._ledger.ask(Query(Question.NEXT_NODE, query_id=f"query {number}"), partition)
                if partition == len(self._streams) - 1:
                    self._wanted.wait(_PAUSE_SECONDS)
                    self._wanted.clear()
                    if self._is_stopping:
                        break

    def send_now(self):
        self._wanted.set()

    def stop(self):
        self._is_stopping = True
        self._wanted.set()

    def _batch(self, number):
        """The world over and over, later each time."""
        events = world().events
        span = events["time"][-1].as_py() - events["time"][0].as_py() + 1
        lap, place = divmod(number * _ROWS, len(events))
        batch = events.slice(place, _ROWS)
        times = batch["time"].to_numpy() + lap * span
        self.now = int(times[-1])
        errors = [self.wrong_times.pop() if self.wrong_times else 0 for _ in times]
        columns = {name: batch[name] for name in batch.schema.names} | {
            "time": times + np.array(errors) * MICROSECONDS,
            "event_id": [""] * len(batch),
            "stream": [self._streams[number % len(self._streams)]] * len(batch),
            "sequence": range(number * _ROWS, number * _ROWS + len(batch)),
        }
        return with_event_ids(pa.RecordBatch.from_pydict(columns, batch.schema))


def _one_stream_a_partition(partitions):
    choices = list(range(partitions))
    names = [f"stream-{number}" for number in range(20 * partitions)]
    return list({DefaultPartitioner()(name.encode(), choices, choices): name for name in names}.values())
