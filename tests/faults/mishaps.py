"""The faults that come from producers and from Kafka's retention."""

import itertools
import time
from dataclasses import replace
from unittest.mock import patch

import pyarrow as pa
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from graphtide import Publisher
from graphtide.client.sending import DeliveryError
from graphtide.config.options import Shard
from graphtide.engine import Engine
from graphtide.files import read_events
from graphtide.store.snapshots import Snapshot
from graphtide_schemas.codec import decode_predictions, to_batch
from graphtide_schemas.formats import SINGLE_OBJECT
from graphtide_schemas.kinds import MICROSECONDS, Entity
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import Interaction
from graphtide_workers.inbox.messages import unpack
from graphtide_workers.kafka.fitting import fit_predictions
from graphtide_workers.kafka.limits import record_limits
from graphtide_workers.shard.state import Output, ShardState
from tests.faults.brokers import stopped
from tests.faults.victim import POISON, process_or_fail, publish_and_die
from tests.support.topics import read_messages
from tests.support.workers import publish

_YEAR = 365 * 86_400
_REPLAYED_AT_ONCE = 100


class Mishaps:
    def __init__(self, cluster, traffic, ledger, folder, random):
        self._inbox = {}  # by partition and offset, for a clean replay after they have expired
        self._cluster, self._traffic, self._ledger = cluster, traffic, ledger
        self._folder, self._random = folder, random
        self._settings = cluster.pipeline.settings
        self._numbers = itertools.count()

    def faults(self):
        return {
            "wrong clocks": self._wrong_clocks,
            "publisher killed in a file": self._kill_publisher,
            "publisher times out": self._time_out_publisher,
            "oversized records": self._oversize,
            "poisoned events": self._poison,
            "expired topics": self._expire_what_was_read,
            "expired queries": self._expire_unread_queries,
        }

    def keep_inbox(self):
        for message in read_messages(self._settings, self._cluster.pipeline.inbox):
            self._inbox[message.partition(), message.offset()] = message.value()

    def replay(self, pipeline, shard):
        """The state and the predictions, cut to fit, that one run through all that `keep_inbox` saw gives."""
        settings, deployment = pipeline.settings, pipeline.deployment
        state = ShardState.empty(
            Shard(shard, deployment.shards), deployment.first_model, settings, pipeline.store.models.load
        )
        messages = [unpack(value) for (home, _), value in sorted(self._inbox.items()) if home == shard]
        scored = []
        with patch.object(Engine, "process", process_or_fail), patch("graphtide_workers.shard.state.log"):
            for start in range(0, len(messages), _REPLAYED_AT_ONCE):
                some, output = messages[start : start + _REPLAYED_AT_ONCE], Output()
                before = Snapshot(state.model_version, {}, state.snapshot())
                try:
                    state.apply(some, output)
                except IndexError:
                    state = ShardState.restore(
                        state.engine.shard, before, settings, pipeline.store.models.load
                    )
                    state.apply_carefully(some, output := Output())
                scored += output.scored
        (limit,) = record_limits(settings.kafka, [settings.topics.predictions]).values()
        predictions = pa.concat_batches([predictions for _, predictions in scored])
        return state, pa.table(decode_predictions(fit_predictions(predictions, SINGLE_OBJECT, limit)).events)

    def _wrong_clocks(self):
        """A tenth of the next 1,500 events, so that the faults which follow meet them too."""
        burst = self._random.choice([1, 3, 30])
        for _ in range(150 // burst):
            error = self._random.choice([-1, 1]) * self._random.choice([60, 3300, _YEAR, 100 * _YEAR])
            self._traffic.wrong_times += [0] * (9 * burst) + [error] * burst

    def _kill_publisher(self):
        """The file has grown by the time that it is published again."""
        name, seconds = self._name("file"), self._traffic.now // MICROSECONDS
        path = self._folder / f"{name}.csv"
        lines = ["source,target,time\n", *(f"{name}-{n % 9},{name}-{n % 4},{seconds}\n" for n in range(150))]
        path.write_text("".join(lines[:120]))
        rows = self._random.randrange(1, 119)
        process = self._cluster.processes.Process(
            target=publish_and_die, args=(self._cluster.settings, path, rows)
        )
        process.start()
        process.join()
        assert process.exitcode == -9
        path.write_text("".join(lines))
        self._publish(read_events(path).slice(0, 150))

    def _time_out_publisher(self):
        kafka = self._settings.kafka.model_copy(update={"delivery_seconds": 1.5})
        events, brokers = self._events(self._name("timed-out"), 60), self._cluster.brokers
        undelivered = []
        with Publisher(self._settings.model_copy(update={"kafka": kafka})) as publisher:

            def send(first):
                """Even without a fault, so short a time can run out."""
                try:
                    publisher.publish_batch(events.slice(first, 20))
                    publisher.flush()
                except DeliveryError as error:
                    undelivered.extend(error.undelivered)

            send(0)
            before = len(undelivered)
            with brokers.frozen(brokers.nodes):
                send(20)
            assert len(undelivered) == before + 20
            send(40)
        with Publisher(self._settings) as publisher:
            publisher.resend(undelivered)
        self._ledger.expect(events)

    def _oversize(self):
        """The inbox and the outputs take 128 KiB."""
        random, name = self._random, self._name("crowd")
        crowd = [("member", "node", random.randbytes(1900).hex()) for _ in range(50)]
        self._publish(
            to_batch([Interaction("", crowd, time=self._traffic.now // MICROSECONDS, event_id=name)])
        )
        self._ledger.ask(
            Query(Question.NEXT_PARTNERS, (Entity(*crowd[0][1:]),), top=10_000, query_id=name),
            self._partition(),
        )
        self._ledger.send_bad(random.randbytes(1_020_000), self._partition())
        self._ledger.flush()
        partition = self._partition()
        for value in [b"x" * 1_000_000] * 12:
            self._ledger.send_bad(value, partition)
        self._ledger.flush()

    def _poison(self):
        events = self._events(self._name("beside"), 12, poisoned=self._random.sample(range(12), 2))
        self._publish(events)

    def _expire_what_was_read(self):
        """The inputs up to the routers' offsets, and each inbox up to its shard's snapshot."""
        pipeline = self._cluster.pipeline
        inputs = [
            (topic, router) for topic in self._settings.topics.inputs for router in range(pipeline.routers)
        ]
        committed = self._cluster.wait_until(lambda: pipeline.offsets.read(inputs), "the routers' offsets")
        places = [TopicPartition(*place, each.offset) for place, each in zip(inputs, committed, strict=True)]
        for shard in range(pipeline.deployment.shards):
            notes = self._cluster.wait_until(pipeline.snapshots(f"shard-{shard}").latest_notes, "a snapshot")
            places.append(TopicPartition(pipeline.inbox, shard, notes["offset"]))
        self.keep_inbox()
        self._delete_before(places)

    def _expire_unread_queries(self):
        partition = self._partition()
        with stopped([process.pid for process in self._cluster.workers]):
            time.sleep(0.6)  # for the fetches that were under way
            for _ in range(3):
                self._ledger.ask(Query(Question.NEXT_NODE, query_id=self._name("expiring")), partition)
            self._ledger.flush()
            self._delete_before([TopicPartition(self._settings.topics.queries, partition, -1)])

    def _delete_before(self, places):
        admin = AdminClient(self._settings.kafka.confluent_config() | {"log_level": 2})
        self._cluster.wait_until(
            lambda: [each.result() for each in admin.delete_records(places).values()], "records to be deleted"
        )

    def _events(self, name, count, poisoned=()):
        pairs = (Interaction.between(f"u{n % 7}", f"v{n % 5}", time=0) for n in range(count))
        return to_batch(
            replace(
                pair, time=self._traffic.now // MICROSECONDS, event_id=f"{POISON * (n in poisoned)}{name}-{n}"
            )
            for n, pair in enumerate(pairs)
        )

    def _publish(self, events):
        publish(self._settings, events)
        self._ledger.expect(events)

    def _name(self, kind):
        return f"{kind}-{next(self._numbers)}"

    def _partition(self):
        return self._random.randrange(self._cluster.pipeline.routers)
