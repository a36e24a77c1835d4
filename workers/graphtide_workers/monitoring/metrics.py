"""Every Prometheus metric, in one catalogue. Each is read from the worker's status when it is scraped."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from graphtide_workers.control.progress import Lag
from graphtide_workers.monitoring.activity import Activity
from graphtide_workers.runtime.status import RouterStatus, ShardStatus, WorkerStatus

LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.5, 1, 2.5, 10, 60)


@dataclass
class Readings:
    """All that metrics and pages are made from."""

    status: WorkerStatus
    lag: Lag | None = None  # of the whole pipeline; None while Kafka does not say
    activity: Activity = field(init=False)

    def __post_init__(self) -> None:
        self.activity = Activity(self.status)


Sample = tuple[tuple[object, ...], float | None]  # label values, and the value if there is one yet


@dataclass(frozen=True)
class Entry:
    name: str  # a counter's ends in _total
    meaning: str
    labels: tuple[str, ...]
    read: Callable[[Readings], Iterable[Sample]]


def _of_worker(name: str, meaning: str, read: Callable[[Readings], float | None]) -> Entry:
    return Entry(name, meaning, (), lambda now: [((), read(now))])


def _by_shard(name: str, meaning: str, read: Callable[[ShardStatus], float | None]) -> Entry:
    return Entry(
        name, meaning, ("shard",), lambda now: (((n,), read(s)) for n, s in now.status.shards.items())
    )


def _by_router(name: str, meaning: str, read: Callable[[RouterStatus], float]) -> Entry:
    return Entry(
        name, meaning, ("router",), lambda now: (((n,), read(r)) for n, r in now.status.routers.items())
    )


def _size(name: str, meaning: str, key: str) -> Entry:
    return _by_shard(name, meaning, lambda shard: shard.sizes.get(key))


def _numbered(values: Iterable[float]) -> Iterator[Sample]:
    return (((number,), value) for number, value in enumerate(values))


def snapshot_age(shard: ShardStatus) -> float | None:
    return None if shard.snapshot_at is None else time.monotonic() - shard.snapshot_at


CATALOGUE = (
    _of_worker("live", "1 unless the worker is stuck.", lambda now: not now.status.stuck()),
    _of_worker("ready", "1 while it serves all that it was assigned.", lambda now: not now.status.unready()),
    Entry(
        "input_lag_records",
        "Published records that have not been routed. Every worker reports the whole pipeline.",
        ("router",),
        lambda now: _numbered(now.lag.routers if now.lag else ()),
    ),
    Entry(
        "shard_lag_rows",
        "Routed rows that have not been applied. Every worker reports the whole pipeline.",
        ("shard",),
        lambda now: _numbered(now.lag.shards if now.lag else ()),
    ),
    _by_router("routed_total", "Events and queries routed.", lambda router: router.routed),
    _by_router("dead_letters_total", "Records refused.", lambda router: router.dead_letters),
    _by_shard("events_total", "Events applied, mirrored ones too.", lambda shard: shard.events),
    _by_shard("predictions_total", "Predictions committed.", lambda shard: shard.predictions),
    _by_shard("answers_total", "Queries answered.", lambda shard: shard.answers),
    _by_shard("resends_total", "Records dropped as already applied.", lambda shard: shard.resends),
    _by_shard(
        "poisoned_total",
        "Events refused because they made the engine fail.",
        lambda shard: shard.dead_letters,
    ),
    _size("late_events_total", "Events whose time was behind the stream's clock.", "late_events"),
    _size(
        "future_events_total", "Events whose time was too far ahead of the stream's clock.", "future_events"
    ),
    _size("ignored_labels_total", "Labels that fit no target and class of the model.", "ignored_labels"),
    _size(
        "unmatched_labels_total",
        "Labels of a transient entity that is unknown or has expired.",
        "unmatched_labels",
    ),
    _of_worker(
        "alerts_total", "Predictions with an anomaly of 0.999 or more.", lambda now: now.activity.alert_count
    ),
    _of_worker(
        "case_lag_records",
        "Alerts that have not been filed under cases. Only the worker with shard 0 reports it.",
        lambda now: now.status.keeper.lag if now.status.keeper else None,
    ),
    _size("verdicts", "Verdicts in force: not withdrawn, and with their event's evidence.", "verdicts"),
    _size("state_bytes", "Memory held by the state.", "bytes"),
    _size("state_entities", "Entities in the state.", "entities"),
    _size("state_transients", "Transient entities, such as payments, in the state.", "transients"),
    _size("state_pairs", "Pairs with a history in the state.", "pairs"),
    _size("state_live_edges", "Edges added and not deleted.", "live_edges"),
    _size("evicted_entities_total", "Entities expired by the memory cap.", "evicted_entities"),
    _size("evicted_transients_total", "Transient entities expired by the memory cap.", "evicted_transients"),
    _size("evicted_pairs_total", "Pairs expired by the memory cap.", "evicted_pairs"),
    _by_shard("snapshot_age_seconds", "Since the stored state was last current.", snapshot_age),
    Entry(
        "model_info",
        "1 for the model version that the shard runs.",
        ("shard", "version"),
        lambda now: (((number, shard.model_version), 1) for number, shard in now.status.shards.items()),
    ),
    Entry(
        "flagged_total",
        "Predictions with a flag, such as missing_attribute or unknown_attribute.",
        ("flag",),
        lambda now: (((flag,), count) for flag, count in now.activity.flagged.items()),
    ),
    Entry(
        "live_accuracy",
        "The share of recent forecasts that came true.",
        ("measure",),
        lambda now: (((name,), share) for name, share in now.activity.accuracy.shares().items()),
    ),
    Entry(
        "task_restarts_total",
        "Times that a router or shard started again from its last commit.",
        ("task",),
        lambda now: (((name,), task.restarts) for name, task in now.status.tasks().items()),
    ),
    _of_worker(
        "trainer_running",
        "1 while the trainer runs. Only its worker reports it.",
        lambda now: now.status.trainer.running if now.status.trainer else None,
    ),
)


class Metrics:
    def __init__(self, readings: Readings) -> None:
        self._readings = readings
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.latency = Histogram(
            "graphtide_latency_seconds",
            "From a block's routing to the commit of its predictions.",
            ["shard"],
            buckets=LATENCY_BUCKETS,
            registry=self.registry,
        )

    def collect(self) -> Iterator[Metric]:
        for entry in CATALOGUE:
            kind = CounterMetricFamily if entry.name.endswith("_total") else GaugeMetricFamily
            family = kind(f"graphtide_{entry.name}", entry.meaning, labels=entry.labels)
            for labels, value in entry.read(self._readings):
                if value is not None:
                    family.add_metric([str(label) for label in labels], float(value))
            yield family
