"""What was sent, and the check that each thing came out exactly once."""

import re
from collections import Counter

from confluent_kafka import Producer

from graphtide.client.dead_letters import read_dead_letters
from graphtide_schemas.codec import decode, encode
from tests.faults.victim import POISON
from tests.support.workers import predicted_ids, read_answers, read_predictions


class Ledger:
    def __init__(self, settings):
        self.event_ids, self.poisoned_ids = [], []
        self.queries = {}  # query_id: partition and offset
        self.bad_records = {}  # topic, partition and offset: the value
        self._settings = settings
        self._errors = []
        large_batches = {"compression.type": "zstd", "message.max.bytes": 10**8, "batch.size": 10**8}
        self._producer = Producer(
            settings.kafka.confluent_config()
            | large_batches
            | {"enable.idempotence": True, "max.in.flight": 1, "log_level": 2}
        )

    def expect(self, events):
        for event_id in predicted_ids(events):
            (self.poisoned_ids if event_id.startswith(POISON) else self.event_ids).append(event_id)

    def ask(self, query, partition):
        def note(message):
            self.queries[query.query_id] = (message.partition(), message.offset())

        self._send(self._settings.topics.queries, encode(query), partition, note)

    def send_bad(self, value, partition, topic=None):
        def note(message):
            self.bad_records[message.topic(), message.partition(), message.offset()] = value

        self._send(topic or self._settings.topics.interactions, value, partition, note)

    def flush(self):
        assert self._producer.flush(120) == 0 and not self._errors, self._errors

    def assert_exactly_once(self):
        """Returns how many queries expired unread."""
        self.flush()
        refused, poisoned, expired = [], [], []
        for letter in read_dead_letters(self._settings):
            if gap := re.search(r"offsets (\d+) to (\d+) expired", letter.reason):
                expired += [(letter.partition, each) for each in range(int(gap[1]), int(gap[2]) + 1)]
            elif (place := (letter.topic, letter.partition, letter.offset)) in self.bad_records:
                refused.append(place)
                value = self.bad_records[place]
                assert value.startswith(letter.value) and len(letter.value) + letter.omitted_bytes == len(
                    value
                )
            else:
                poisoned.append(decode(letter.value).event_id)
        answered = [self.queries[each.query_id] for each in read_answers(self._settings, self.queries)]
        assert self.event_ids and self.queries and self.bad_records
        problems = []
        for name, sent, received in [
            ("predictions", self.event_ids, read_predictions(self._settings)["event_id"].to_pylist()),
            ("answers", list(self.queries.values()), answered + expired),
            ("bad records", list(self.bad_records), refused),
            ("poisoned events", self.poisoned_ids, poisoned),
        ]:
            for fault, found in [
                ("missing", Counter(sent) - Counter(received)),
                ("extra", Counter(received) - Counter(sent)),
            ]:
                if found:
                    problems.append(f"{name}: {found.total()} {fault}, such as {list(found)[:5]}")
        assert not problems, problems
        return len(expired)

    def _send(self, topic, value, partition, note):
        def delivered(error, message):
            self._errors.append(error) if error else note(message)

        self._producer.produce(topic, value, partition=partition, on_delivery=delivered)
        self._producer.poll(0)
