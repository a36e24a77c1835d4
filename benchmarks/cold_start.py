"""The MRR of a model that starts with nothing and learns online, beside one trained in batch."""

import time
from pathlib import Path

import pyarrow as pa
from harness import add_period, note, parser, read, show

from graphtide.engine import Engine
from graphtide.evaluation import fit, measure
from graphtide.evaluation.ranking import rank_with
from graphtide.evaluation.timeline import Timeline
from graphtide.evaluation.trials import Trials
from graphtide.model import Model
from graphtide.online import OnlineTrainer

FETCH = 500


class LearningEngine(Engine):
    """A shard and its trainer in one. A model goes live only after all the events that it has seen."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.trainer = OnlineTrainer(model)
        self.rounds = self.switches = 0
        self.training_seconds = 0.0

    def replay(self, batch: pa.RecordBatch, alerts: bool = True) -> None:
        for first in range(0, len(batch), FETCH):
            super().replay(batch.slice(first, FETCH), alerts)
            self.trainer.observe(batch.slice(first, FETCH))
            if self.trainer.due:
                self._learn()

    def _learn(self) -> None:
        start = time.process_time()
        if candidate := self.trainer.learn():
            self.switch(candidate)
            self.trainer.set_live(candidate)
            self.switches += 1
        self.rounds += 1
        self.training_seconds += time.process_time() - start
        note(str(self.trainer.last_report))


def main() -> None:
    options = parser(__doc__, events=100_000)
    options.add_argument("file", type=Path, help="such as uci")
    options.add_argument("--every", type=int, default=3, help="rank each n-th event")
    add_period(options)
    given = options.parse_args()
    events = read(given.file)
    timeline = Timeline(events.slice(0, given.events))
    engine = LearningEngine(Model.untrained(events.ontology))
    online = (
        rank_with(engine, Trials(timeline, timeline.split()[given.period], given.every), False)
        .card.mrr()
        .value
    )
    model = fit(timeline, events.ontology)
    batch = measure(model, timeline, ["mrr"], period=given.period, every=given.every, baselines=False)["mrr"]
    progress = {"rounds": engine.rounds, "switches": engine.switches, "cpu_seconds": engine.training_seconds}
    show(
        {"batch": {"mrr": batch}, "online": {"mrr": online, "ratio": online / batch, **progress}}, given.json
    )


if __name__ == "__main__":
    main()
