"""CPU per event and the largest shard's memory at 1, 4 and 16 shards on Kafka, and a projection."""

import math

import pyarrow as pa
from harness import Table, parser, power_law_batch, quick_model, show
from services import graphtide_service

from graphtide.model import Model
from graphtide_workers.broker import LocalBroker
from graphtide_workers.control.pipeline import Pipeline

RATES = (10_000, 100_000, 1_000_000)
BUSY_SHARE = 0.7  # of a core, which leaves room to catch up


def measure(broker: LocalBroker, model: Model, events: pa.RecordBatch, shards: int) -> dict[str, float]:
    """With default outputs. The CPU time includes the router, owner summaries and snapshots."""
    warm_up = len(events) // 10
    with graphtide_service(broker, model, shards=shards) as service:
        service.serve(events.slice(0, warm_up))
        cost = service.serve(events.slice(warm_up))
        service.children[0].stop()  # which saves every shard
        pipeline = Pipeline.existing(service.settings)
        states = (pipeline.snapshots(f"shard-{shard}").latest().arrays for shard in range(shards))
        largest = max(sum(array.nbytes for array in arrays.values()) for arrays in states)
        pipeline.close()
    return {
        "us_per_event": 1e6 * cost.cpu_seconds / (len(events) - warm_up),
        "largest_shard_mb": largest / 1e6,
    }


def project(costs: dict[int, float]) -> Table:
    """One core a shard. Past the most shards measured, cost is taken to grow as it did with each doubling."""
    fewest, most = min(costs), max(costs)
    growth = max(costs[most] - costs[fewest], 0) / max(math.log2(most / fewest), 1)

    def cost_at(shards: int) -> float:
        measured = [costs[count] for count in sorted(costs) if count >= shards]
        return measured[0] if measured else costs[most] + growth * math.log2(shards / most)

    table: Table = {}
    for rate in RATES:
        shards = 1
        while rate * cost_at(shards) / 1e6 > BUSY_SHARE * shards:
            shards += 1
        table[f"{rate:,} events/s (projected)"] = {
            "us_per_event": cost_at(shards),
            "shards_and_cores": shards,
        }
    return table


def main() -> None:
    options = parser(__doc__, events=200_000)
    options.add_argument("--shards", type=int, nargs="+", default=[1, 4, 16])
    given = options.parse_args()
    events = power_law_batch(given.events)
    model = quick_model(events)
    with LocalBroker() as broker:
        measured = {shards: measure(broker, model, events, shards) for shards in given.shards}
    projected = project({shards: row["us_per_event"] for shards, row in measured.items()})
    show({f"{shards} shards": row for shards, row in measured.items()} | projected, given.json)


if __name__ == "__main__":
    main()
