"""Milliseconds for `Client.score`, while the workers serve a steady stream: 4 shards on 2 workers.

Every call goes to one worker, which forwards about half. The clients, the broker and the workers share this
machine.
"""

import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
from harness import parser, power_law_batch, quick_model, show
from latency import publish_paced
from services import Service

from graphtide import Client, Interaction
from graphtide_schemas.codec import decode, encode_events
from graphtide_workers.broker import LocalBroker

WARM_UP_SECONDS = 5


def latencies(
    service: Service, client: Client, events: pa.RecordBatch, rate: float, calls: float
) -> np.ndarray:
    """Each call is for an event that is about to be published. Its clock starts when it was due."""
    values = encode_events(events.take(np.arange(0, len(events), rate / calls).astype(int)))
    asked = [each for each in map(decode, values) if isinstance(each, Interaction)]
    measured = []
    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(publish_paced, service, events, rate)
        start = time.perf_counter()
        for number, event in enumerate(asked):
            due = start + number / calls
            time.sleep(max(due - time.perf_counter(), 0))
            client.score(event, timeout=60)
            measured.append(time.perf_counter() - due)
        publishing.result()
    return 1000 * np.array(measured)


def main() -> None:
    options = parser(__doc__, events=70_000)
    options.add_argument("--rate", type=float, default=2000, help="events a second")
    options.add_argument("--calls", type=float, default=20, help="scores a second")
    given = options.parse_args()
    sys.setswitchinterval(0.001)  # or a call's wait for this process's publisher would count
    events = power_law_batch(given.events)
    warm_up = min(int(given.rate * WARM_UP_SECONDS), len(events) // 4)
    with LocalBroker() as broker, ExitStack() as stack:
        service = Service(broker, stack, shards=4)
        service.start_workers(quick_model(events), count=2)
        service.serve(events.slice(0, warm_up))
        url = re.findall(r"http://127\.0\.0\.1:\d+", (service.folder / "0.log").read_text())[0]
        client = stack.enter_context(Client(service.settings, url=url))
        measured = latencies(service, client, events.slice(warm_up), given.rate, given.calls)
    figures = dict(zip(("p50", "p99", "max"), np.percentile(measured, [50, 99, 100]), strict=True))
    show({"Client.score": figures}, given.json)


if __name__ == "__main__":
    main()
