"""A steady stream with resends, bad records and queries in it, and a record of what should come out."""

import itertools
import threading
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
from aiokafka.partitioner import DefaultPartitioner

from graphtide import Publisher
from graphtide.client.dead_letters import read_dead_letters
from graphtide.client.sending import Sender
from graphtide_schemas.codec import encode
from graphtide_schemas.event_ids import with_event_ids
from graphtide_schemas.queries import Query, Question
from tests.support.workers import predicted_ids, read_answers, read_predictions, world

_ROWS, _PAUSE_SECONDS = 20, 0.25


class Traffic:
    def __init__(self, settings, random, streams):
        self.settings = settings
        self.event_ids, self.query_ids, self.bad_records = [], [], []
        self._random = random
        self._streams = _one_stream_a_partition(streams)
        self._stopping = threading.Event()

    def run(self):
        topics, sender = self.settings.topics, Sender(self.settings)
        with Publisher(self.settings) as publisher:
            for number, batch in enumerate(_endless_batches(self._streams)):
                publisher.publish_batch(batch)
                self.event_ids += predicted_ids(batch)
                draw, key = self._random.random(), str(number).encode()
                if draw < 0.1:
                    publisher.publish_batch(batch)
                elif draw < 0.2:
                    self.bad_records.append(b"bad " + key)
                    sender.send(topics.interactions, key, self.bad_records[-1:])
                elif draw < 0.3:
                    self.query_ids.append(f"query {number}")
                    sender.send(
                        topics.queries, key, [encode(Query(Question.NEXT_NODE, query_id=self.query_ids[-1]))]
                    )
                if self._stopping.wait(_PAUSE_SECONDS):
                    break
        sender.flush()

    def stop(self):
        self._stopping.set()

    def assert_exactly_once(self):
        predictions = read_predictions(self.settings)["event_id"].to_pylist()
        answers = [answer.query_id for answer in read_answers(self.settings, self.query_ids)]
        letters = [letter.value for letter in read_dead_letters(self.settings)]
        for name, sent, received in [
            ("predictions", self.event_ids, predictions),
            ("answers", self.query_ids, answers),
            ("dead letters", self.bad_records, letters),
        ]:
            missing, extra = Counter(sent) - Counter(received), Counter(received) - Counter(sent)
            assert sent and not missing and not extra, f"{name}: {len(missing)} missing, {len(extra)} extra"


def _one_stream_a_partition(partitions):
    choices = list(range(partitions))
    names = [f"stream-{number}" for number in range(20 * partitions)]
    return list({DefaultPartitioner()(name.encode(), choices, choices): name for name in names}.values())


def _endless_batches(streams):
    """The world over and over, later each time, dealt out to the streams and so to every router."""
    events = world().events
    span = events["time"][-1].as_py() - events["time"][0].as_py() + 1
    for number in itertools.count():
        lap, place = divmod(number * _ROWS, len(events))
        batch = events.slice(place, _ROWS)
        columns = {name: batch[name] for name in batch.schema.names} | {
            "time": pc.add(batch["time"], lap * span),
            "event_id": [""] * len(batch),
            "stream": [streams[number % len(streams)]] * len(batch),
            "sequence": range(number * _ROWS, number * _ROWS + len(batch)),
        }
        yield with_event_ids(pa.RecordBatch.from_pydict(columns, batch.schema))
