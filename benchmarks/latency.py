"""Milliseconds from publishing an event to reading its committed prediction, at a steady rate.

An event's clock starts when it was due, so a stalled publisher counts against the result. The publisher, the
broker, the worker and the reader share this machine.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
from harness import PEERS_WORK, Table, batches, parser, power_law_batch, quick_model, read, show
from services import Service, graphtide_service

from graphtide.config.options import Outputs
from graphtide_workers.broker import LocalBroker

TICK_SECONDS = 0.005
WARM_UP_SECONDS = 5


def publish_paced(service: Service, events: pa.RecordBatch, rate: float) -> np.ndarray:
    """Returns when each event was due."""
    size, start = max(round(rate * TICK_SECONDS), 1), time.perf_counter()
    due = start + np.arange(len(events)) // size * size / rate
    for moment, batch in zip(due[::size], batches(events, size), strict=True):
        time.sleep(max(moment - time.perf_counter(), 0))
        service.publisher.publish_batch(batch)
    return due


def latencies(service: Service, events: pa.RecordBatch, rate: float) -> np.ndarray:
    """One shard and one partition keep the order, so the n-th prediction is the n-th event's."""
    with ThreadPoolExecutor(1) as pool:
        due = pool.submit(publish_paced, service, events, rate)
        arrivals = [np.full(len(messages), time.perf_counter()) for messages in service.outputs(len(events))]
    return 1000 * (np.concatenate(arrivals) - due.result())


def main() -> None:
    options = parser(__doc__, events=125_000)
    options.add_argument("file", type=Path, nargs="?", help="without it, a simulated stream")
    options.add_argument("--rate", type=float, default=5000, help="events a second")
    given = options.parse_args()
    sys.setswitchinterval(0.001)  # or the reader's wait for this process's publisher would count
    events = read(given.file).slice(0, given.events) if given.file else power_law_batch(given.events)
    model, warm_up = quick_model(events), min(int(given.rate * WARM_UP_SECONDS), len(events) // 4)
    table: Table = {}
    with LocalBroker() as broker:
        for name, outputs in (("default outputs", Outputs()), ("score only", PEERS_WORK)):
            with graphtide_service(broker, model, outputs) as service:
                latencies(service, events.slice(0, warm_up), given.rate)
                measured = latencies(service, events.slice(warm_up), given.rate)
            table[name] = dict(
                zip(("p50", "p99", "max"), np.percentile(measured, [50, 99, 100]), strict=True)
            )
    show(table, given.json)


if __name__ == "__main__":
    main()
