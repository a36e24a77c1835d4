"""Each feature's time through the library, the command line and Kafka, on a small and a large stream.

The stream is the simulated cybersecurity world, with every kind of event and late labels.
"""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
from harness import (
    Table,
    batches,
    cpu_seconds,
    parser,
    power_law_batch,
    quick_model,
    run_command,
    scoring_seconds,
    show,
    write_parquet,
)
from services import Service, graphtide_service

from graphtide import Client, Publisher
from graphtide.engine import Engine
from graphtide.model import Model
from graphtide.simulate import cybersecurity
from graphtide.simulate.recording import Simulation
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import Interaction
from graphtide_workers.broker import LocalBroker
from graphtide_workers.runtime.process import variables_for

REPEATS = 5
PUBLISHED = 100_000


def median_milliseconds(work: Callable[[], object]) -> float:
    moments = [time.perf_counter()]
    for _ in range(REPEATS):
        work()
        moments.append(time.perf_counter())
    return 1000 * median(np.diff(moments))


def queries_about(events: pa.RecordBatch) -> list[Query]:
    """One of each question, about the latest interaction and the latest label."""
    kinds = events["kind"].to_numpy()
    met, label = (
        events.slice(np.flatnonzero(kinds == kind)[-1], 1).to_pylist()[0]
        for kind in (Kind.INTERACTION, Kind.LABEL)
    )
    pair, labelled = (
        tuple(Entity(each["type"], each["id"]) for each in row["participants"][:2]) for row in (met, label)
    )
    special = [
        Query(Question.LIKELIEST_ITEMS, kind=Kind.DELETE_EDGE),
        Query(Question.NEXT_NODE),
        Query(Question.INTENSITY, pair, Kind.INTERACTION, met["relation"]),
        Query(Question.BELIEF, labelled, relation=label["relation"]),
    ]
    others = [question for question in Question if question not in {query.question for query in special}]
    return [*(Query(question, pair[:1]) for question in others), *special]


def cost_by_kind(model: Model, events: pa.RecordBatch) -> Table:
    """CPU microseconds a row, for a batch of the last tenth's rows of one kind applied after the rest."""
    engine, first = Engine(model), len(events) * 9 // 10
    engine.replay(events.slice(0, first))
    state, tail, table = engine.snapshot(), events.slice(first), {}
    for kind in Kind:
        if len(rows := tail.filter(tail["kind"].to_numpy() == kind)):
            seconds = scoring_seconds(Engine.restore(model, state), batches(rows))
            table[f"{kind.name.lower()}, us a row"] = {"library": 1e6 * seconds / len(rows)}
    return table


def through_each_interface(service: Service, model: Model, world: Simulation, folder: Path) -> Table:
    events, engine = world.events, Engine(model)
    write_parquet(events, file := folder / "events.parquet")
    model.save(saved := folder / "model")
    (folder / "ontology.toml").write_text(world.ontology.to_toml())
    environment = os.environ | variables_for(service.settings)
    table: Table = {
        "score with beliefs, s": {
            "library": scoring_seconds(engine, batches(events)),
            "command": run_command("score", file, "--model", saved).seconds,
            "kafka": service.serve(events).seconds,
        }
    }
    with Client(service.settings) as client:
        for query in queries_about(events):
            entities = [word for entity in query.entities for word in (entity.id, "--type", entity.type)]
            kind = ["--kind", query.kind.name.lower()] if query.kind is not None else []
            words = ["ask", query.question, *entities, *kind, "--relation", query.relation]
            table[f"{query.question}, ms"] = {
                "library": median_milliseconds(lambda query=query: engine.answer(query)),
                "command": 1000 * run_command(*words, environment=environment).seconds,
                "kafka": median_milliseconds(lambda query=query: client.ask(query)),
            }
    table["publish a file, s"] = {
        "command": run_command("publish", file, "--model", saved, environment=environment).seconds
    }
    return table | cost_by_kind(model, events)


def time_evaluate(folder: Path) -> Table:
    run = run_command("evaluate", folder / "events.parquet", "--ontology", folder / "ontology.toml")
    return {"evaluate, s": {"command": run.seconds}}


def start_up_and_publisher(broker: LocalBroker) -> Table:
    records = [
        Interaction.between(str(number % 1000), str(number % 997), time=number) for number in range(PUBLISHED)
    ]
    columns = list(batches(power_law_batch(PUBLISHED)))
    with Publisher(broker.bootstrap) as publisher:
        singly = cpu_seconds(lambda: (list(map(publisher.publish, records)), publisher.flush()))
        together = cpu_seconds(lambda: (list(map(publisher.publish_batch, columns)), publisher.flush()))
    return {
        "graphtide --help, ms": {"command": median_milliseconds(lambda: run_command("--help"))},
        "Publisher.publish, events per CPU second": {"kafka": PUBLISHED / singly},
        "Publisher.publish_batch, events per CPU second": {"kafka": PUBLISHED / together},
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument(
        "--sizes", type=int, nargs="*", default=[5000, 100_000], help="events in each stream"
    )
    options.add_argument(
        "--evaluate", action="store_true", help="time `graphtide evaluate` too, which takes minutes"
    )
    given = options.parse_args()
    with LocalBroker() as broker, tempfile.TemporaryDirectory() as folder:
        table = start_up_and_publisher(broker)
        for size in given.sizes:
            world = cybersecurity(seed=size, events=size)
            model = quick_model(world.events, world.ontology)
            with graphtide_service(broker, model) as service:
                rows = through_each_interface(service, model, world, Path(folder))
            rows |= time_evaluate(Path(folder)) if given.evaluate else {}
            table |= {f"{size:,} events: {name}": row for name, row in rows.items()}
    show(table, given.json)


if __name__ == "__main__":
    main()
