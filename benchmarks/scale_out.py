"""Accuracy on 3 workers and 6 shards of real Kafka, paced and in catch-up, beside one shard's.

A file without a label delay gives the MRR of next-partner queries, where a partner outside the top 100 counts
as 0. One with a label delay gives belief_ap. In catch-up all input is published before the workers start.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
from harness import (
    BATCH,
    DATA_SETS,
    PEERS_WORK,
    DataSet,
    Table,
    add_period,
    batches,
    name_of,
    note,
    parser,
    read,
    show,
)
from services import Service
from sklearn.metrics import average_precision_score

from graphtide import Client
from graphtide.client.sending import Sender
from graphtide.engine import Engine
from graphtide.evaluation import fit
from graphtide.evaluation.risk import first_beliefs
from graphtide.evaluation.timeline import Timeline
from graphtide.evaluation.trials import Trials
from graphtide.files import EventFile
from graphtide.tables.arrow import entity_names, to_numpy
from graphtide.tables.names import Vocabulary
from graphtide.training import TrainingSettings, train
from graphtide_schemas.codec import decode, decode_predictions, encode
from graphtide_schemas.formats import ANSWER
from graphtide_schemas.kinds import Kind
from graphtide_schemas.queries import Answer, Query, Question
from graphtide_workers.broker import LocalBroker

TOP = 100
PACED_ROWS = 500  # published at once, when the predictions for the rows before them have come


class Partners:
    """Asks for a source's next partners just before some of its events."""

    name = "mrr"

    def __init__(self, events: EventFile, given: argparse.Namespace) -> None:
        self.timeline = timeline = Timeline(events.slice(0, given.events))
        period = timeline.split()[given.period]
        self.events = timeline.read(0, period.stop)
        self.model = fit(timeline, events.ontology, TrainingSettings(effort=given.effort))
        self.trials = Trials(timeline, period, max((period.stop - period.start) // given.queries, 1))
        self.queries = [
            Query(
                Question.NEXT_PARTNERS, (timeline.entity(source),), time=moment, top=TOP, query_id=str(number)
            )
            for number, (source, moment) in enumerate(
                zip(self.trials.sources.tolist(), timeline.times[self.trials.rows].tolist(), strict=True)
            )
        ]

    def _score(self, answers: list[Answer]) -> float:
        total = 0.0
        for answer in answers:
            target = self.timeline.entity(self.trials.candidates[self.trials.targets[int(answer.query_id)]])
            partners = [line.entities[-1] for line in answer.ranked]
            total += 1 / (1 + partners.index(target)) if target in partners else 0
        return total / len(self.queries)

    def on_one_shard(self) -> float:
        engine = Engine(self.model)
        moments = self.timeline.walk(engine, self.trials.rows, "")
        return self._score(
            [engine.answer(query) for first, last in moments for query in self.queries[first:last]]
        )

    def paced(self, service: Service, workers: int) -> float:
        service.start_workers(self.model, workers)
        answers, sent = [], 0
        with Client(service.settings) as client:
            for query in self.queries:
                frontier = int(np.searchsorted(self.timeline.times, query.time))
                for batch in batches(self.events.slice(sent, frontier - sent), PACED_ROWS if sent else BATCH):
                    service.serve(batch)
                answers.append(client.ask(query))
                service.values(1)
                sent = frontier
        return self._score(answers)

    def in_catch_up(self, service: Service, workers: int) -> float:
        due, sender = service.publish(self.events), Sender(service.settings)
        sender.send(service.settings.topics.queries, b"", map(encode, self.queries))
        sender.flush()
        service.start_workers(self.model, workers)
        values = service.values(due + len(self.queries))
        return self._score([decode(value) for value in values if value.startswith(ANSWER.header)])


class Beliefs:
    """Trains on what is known when the period starts, and scores each later entity as it appears."""

    name = "belief_ap"

    def __init__(self, events: EventFile, given: argparse.Namespace) -> None:
        timeline = Timeline(events.slice(0, given.events))
        period = timeline.split()[given.period]
        self.events, self.first = timeline.read(0, period.stop), period.start
        known = self.events.slice(0, period.start)
        self.model = train(known, events.ontology, TrainingSettings(effort=given.effort))
        labels = events.take(np.flatnonzero(events.kinds == Kind.LABEL))
        named = labels["participants"].flatten()
        codes = timeline.codes(pa.StructArray.from_arrays(named.flatten()[1:], ["type", "id"]))
        tested = (codes >= 0) & period.holds(timeline.first_rows[codes])
        self.entities = Vocabulary(entity_names(named).filter(tested))
        classes = to_numpy(labels["attributes"].flatten().field("text"))[tested]
        ((self.target, declared),) = events.ontology.targets.items()
        self.rare = int(np.argmin([np.sum(classes == name) for name in declared.classes]))
        self.truth = classes == declared.classes[self.rare]

    def _score(self, predictions: pa.RecordBatch) -> float:
        scores = first_beliefs(predictions["beliefs"], self.target, self.rare, self.entities)
        return average_precision_score(self.truth, scores)

    def on_one_shard(self) -> float:
        engine = Engine(self.model, PEERS_WORK)
        engine.replay(self.events.slice(0, self.first))
        return self._score(engine.process(self.events.slice(self.first)))

    def paced(self, service: Service, workers: int) -> float:
        service.start_workers(self.model, workers)
        for batch in batches(self.events.slice(0, self.first)):
            service.serve(batch)
        later = batches(self.events.slice(self.first), PACED_ROWS)
        values = [value for batch in later for value in service.values(service.publish(batch))]
        return self._score(decode_predictions(values).events)

    def in_catch_up(self, service: Service, workers: int) -> float:
        due = service.publish(self.events)
        service.start_workers(self.model, workers)
        return self._score(decode_predictions(service.values(due)).events)


def main() -> None:
    options = parser(__doc__, events=400_000)
    options.add_argument("files", type=Path, nargs="+", help="such as uci, bitcoin-otc and cards")
    options.add_argument("--queries", type=int, default=300)
    options.add_argument("--workers", type=int, default=3)
    options.add_argument("--shards", type=int, default=6)
    options.add_argument("--effort", type=float, default=0.3, help="of training")
    options.add_argument(
        "--modes", nargs="+", choices=["paced", "in_catch_up"], default=["paced", "in_catch_up"]
    )
    add_period(options)
    given = options.parse_args()
    table: Table = {}
    with LocalBroker() as broker:
        for path in given.files:
            labelled = bool(DATA_SETS.get(name_of(path), DataSet()).label_delay)
            task = (Beliefs if labelled else Partners)(read(path, labelled), given)
            row = table[f"{task.name}, {name_of(path)}"] = {"one_shard": task.on_one_shard()}
            for mode in given.modes:
                with ExitStack() as stack:
                    service = Service(broker, stack, shards=given.shards, outputs=PEERS_WORK)
                    row[mode] = getattr(task, mode)(service, given.workers)
                row[f"{mode}_ratio"] = row[mode] / row["one_shard"]
                note(f"{path.name}: {row}")
    show(table, given.json)


if __name__ == "__main__":
    main()
