"""What a worker is doing, as plain values that any thread may read. Times are `time.monotonic()`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

STUCK_SECONDS = 120.0
LONG_WORK_SECONDS = 1800.0  # for compiling kernels or restoring a large state, which a restart only repeats


@dataclass
class TaskStatus:
    """Counters start from 0 when the task is assigned to this worker."""

    state: Literal["opening", "replaying", "running", "retrying"] = "opening"
    stepped: float = field(default_factory=time.monotonic)  # it steps several times a second, even when idle
    fed: float = field(default_factory=time.monotonic)  # last had word from the broker, or records in hand
    is_computing: bool = False  # restoring or applying, or waiting for its turn to
    restarts: int = 0
    error: str | None = None  # why it last started again

    @contextmanager
    def computing(self) -> Iterator[None]:
        started = time.monotonic()
        self.is_computing = True
        try:
            yield
        finally:
            spent = time.monotonic() - started  # in which it could neither step nor listen
            self.stepped += spent
            self.fed += spent
            self.is_computing = False


@dataclass
class RouterStatus(TaskStatus):
    routed: int = 0  # events and queries
    dead_letters: int = 0
    lag: int = 0  # input records not yet routed


@dataclass
class ShardStatus(TaskStatus):
    events: int = 0  # applied here, be they owned or mirrored
    predictions: int = 0
    answers: int = 0
    resends: int = 0
    dead_letters: int = 0  # events that made the engine fail
    waiting: int = 0  # rows in the merge buffer
    lag: int = 0  # inbox offsets not yet read
    latency: float = 0.0  # seconds from the router's send to the commit, for the oldest block of the last one
    model_version: str = ""
    sizes: dict[str, int] = field(default_factory=dict)  # Engine.sizes()
    snapshot_at: float | None = None  # when the stored state was last known to be whole and current


@dataclass
class KeeperStatus(TaskStatus):
    lag: int = 0  # offsets of the alerts topic not yet filed under cases


@dataclass
class TrainerStatus:
    running: bool = False
    restarts: int = 0
    report: dict[str, Any] = field(default_factory=dict)  # its latest scores


@dataclass
class WorkerStatus:
    """The dictionaries are replaced, never changed, so they are safe to iterate over."""

    routers: dict[int, RouterStatus] = field(default_factory=dict)
    shards: dict[int, ShardStatus] = field(default_factory=dict)
    trainer: TrainerStatus | None = None  # None when it runs elsewhere, or not at all
    keeper: KeeperStatus | None = None  # of cases. The stream needs no database, so probes leave it out
    is_warming_up: bool = False  # it loads or compiles its kernels before it joins the group
    assigned: bool = False  # false until the group has dealt out its partitions, and in a rebalance
    assignment_changed: float = field(default_factory=time.monotonic)

    def tasks(self) -> dict[str, TaskStatus]:
        routers: dict[str, TaskStatus] = {f"router {number}": each for number, each in self.routers.items()}
        return routers | {f"shard {number}": each for number, each in self.shards.items()}

    def stuck(self) -> list[str]:
        """Why a restart might help; empty while it is live. A task that retries through an outage is live."""
        limit = _overdue(self.is_warming_up)
        reasons = ["it has not joined its group"] * (not self.assigned and self.assignment_changed < limit)
        for name, task in self.tasks().items():
            limit = _overdue(task.is_computing)
            if task.stepped < limit:
                reasons.append(f"{name} has stopped stepping")
            elif task.fed < limit:
                reasons.append(f"{name} hears nothing from Kafka")
        return reasons

    def unready(self) -> list[str]:
        """Why it is not serving all that it was assigned; empty when it is."""
        reasons = [
            f"{name} is {task.state}" for name, task in self.tasks().items() if task.state != "running"
        ]
        wait = "it is loading its kernels" if self.is_warming_up else "it is waiting for its partitions"
        return [wait] * (not self.assigned) + reasons + self.stuck()


def _overdue(is_long_work: bool) -> float:
    return time.monotonic() - (LONG_WORK_SECONDS if is_long_work else STUCK_SECONDS)
