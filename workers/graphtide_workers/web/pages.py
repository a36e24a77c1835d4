"""The data behind the dashboard's first page."""

import time
from typing import Any

from graphtide_workers.monitoring.metrics import Readings, snapshot_age
from graphtide_workers.runtime.status import WorkerStatus

SILENT_SECONDS = 2  # beyond the few for which a task still counts as fed


def overview(readings: Readings) -> dict[str, Any]:
    status, activity, lag = readings.status, readings.activity, readings.lag
    shards = {
        number: {"number": number, "lag": rows} for number, rows in enumerate(lag.shards if lag else ())
    }
    for number, shard in status.shards.items():
        here: dict[str, Any] = {
            "number": number,
            "state": shard.state,
            "rate": activity.rate(number),
            "rates": activity.rates.get(number, []),
            "events": shard.predictions,
            "sizes": shard.sizes,
            "model": shard.model_version,
            "snapshot_age": snapshot_age(shard),
        }
        shards[number] = shards.get(number, {}) | here
    return {
        "problems": status.unready(),
        "input_lag": sum(lag.routers) if lag else None,
        "is_cut_off": _is_cut_off(status),
        "dead_letters": activity.dead_letters,
        "shards": [shards[number] for number in sorted(shards)],
        "accuracy": activity.accuracy.shares(),
        "forecasts": activity.accuracy.counts(),
    }


def _is_cut_off(status: WorkerStatus) -> bool:
    """The probes are patient with this, as a restart is costly. A person wants to know at once."""
    idle = [task for task in status.tasks().values() if not task.is_computing]
    limit = time.monotonic() - SILENT_SECONDS
    return bool(idle) and all(task.fed < limit or task.state == "retrying" for task in idle)
