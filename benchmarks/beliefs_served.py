"""A labelled stream through one worker: its speed, and how far its beliefs are from file scoring."""

import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from harness import PEERS_WORK, batches, name_of, parser, read, show
from services import graphtide_service

from graphtide.engine import Engine
from graphtide.training import TrainingSettings, train
from graphtide_schemas.codec import decode_predictions
from graphtide_workers.broker import LocalBroker


def main() -> None:
    options = parser(__doc__, events=400_000)
    options.add_argument("file", type=Path, help="such as cards, with its labels beside it")
    given = options.parse_args()
    file = read(given.file, labelled=True)
    events = file.slice(0, given.events)
    model = train(events.slice(0, len(events) // 2), file.ontology, TrainingSettings(effort=0.05))
    engine = Engine(model, PEERS_WORK)
    scored = pa.concat_batches([engine.process(batch) for batch in batches(events)])
    with LocalBroker() as broker, graphtide_service(broker, model, PEERS_WORK) as service:
        before, start = service.cpu_seconds(), time.perf_counter()
        values = service.values(service.publish(events))
        seconds, cpu_seconds = time.perf_counter() - start, service.cpu_seconds() - before
    served = decode_predictions(values).events
    assert served["event_id"].equals(scored["event_id"])
    beliefs = [each["beliefs"].flatten().field("value").to_numpy() for each in (served, scored)]
    figures = {
        "interactions": len(values),
        "labels": len(events) - len(values),
        "per_second": len(values) / seconds,
        "per_cpu_second": len(values) / cpu_seconds,
        "largest_difference_in_millionths": 1e6 * float(np.abs(beliefs[0] - beliefs[1]).max()),
    }
    show({name_of(given.file): figures}, given.json)


if __name__ == "__main__":
    main()
