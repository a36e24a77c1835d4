"""A model takes over another's running state, beside the same model on state that it built itself.

The switch comes at three quarters of the events. After a further tenth, both are measured on the rest.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from harness import Table, name_of, note, parser, read, show
from sklearn.metrics import average_precision_score

from graphtide.config.ontology import Ontology
from graphtide.config.options import Outputs
from graphtide.engine import Engine
from graphtide.evaluation.ranking import rank_with
from graphtide.evaluation.timeline import Timeline
from graphtide.evaluation.trials import Trials
from graphtide.model import Model
from graphtide.state.labels import as_texts
from graphtide.training import TrainingSettings, train
from graphtide_schemas.kinds import Kind

EARLIER_TRAINING, SWITCH, TEST = 0.25, 0.75, 0.85


class TakingOver(Engine):
    """Runs one model for the first `rows` rows, and then another."""

    def __init__(self, before: Model, after: Model, rows: int) -> None:
        super().__init__(before, Outputs(next_partners=0, next_time=False, risk_reasons_above=1))
        self.after = after
        self.rows_left = rows

    def replay(self, batch: pa.RecordBatch, alerts: bool = True) -> None:
        early = batch.slice(0, self.rows_left)
        super().replay(early, alerts)
        self.rows_left -= len(early)
        if not self.rows_left and self.model is not self.after:
            self.switch(self.after)
        super().replay(batch.slice(len(early)), alerts)


def risk_precision(engine: Engine, rows: pa.RecordBatch, first: int, ontology: Ontology) -> float:
    """Average precision for the rarer class of the one target, on the events from row `first` on."""
    (target,) = ontology.targets.values()
    engine.replay(rows.slice(0, first))
    beliefs = engine.process(rows.slice(first))["beliefs"].flatten()
    beliefs = beliefs.filter(beliefs.field("type").to_numpy(False) == target.entity)
    labels = rows.filter(rows["kind"].to_numpy() == Kind.LABEL)
    places = pc.index_in(beliefs.field("id"), labels["participants"].flatten().field("id"))
    values = as_texts(labels["attributes"].flatten()).take(places).to_numpy(False)
    truth = values == target.classes[1]
    risks = pc.list_element(beliefs.field("classes"), 1).field("probability").to_numpy()
    return average_precision_score(*((truth, risks) if truth.mean() < 0.5 else (~truth, -risks)))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("file", type=Path, help="cards, for average precision, or another, for MRR")
    options.add_argument("--effort", type=float, default=1.0)
    options.add_argument("--every", type=int, default=3, help="rank each n-th event")
    given = options.parse_args()
    file = read(given.file, labelled=name_of(given.file) == "cards")
    rows = file.slice(0)
    events = np.flatnonzero(rows["kind"].to_numpy() != Kind.LABEL)
    earlier, switch, test = (
        int(events[int(share * len(events))]) for share in (EARLIER_TRAINING, SWITCH, TEST)
    )
    model = train(rows.slice(0, switch), file.ontology, TrainingSettings(effort=given.effort))
    predecessors = {
        "itself": model,
        "another seed and file": train(
            rows.slice(0, earlier), file.ontology, TrainingSettings(seed=1, effort=0.1)
        ),
        "no attributes": Model.untrained(file.ontology),
    }
    if file.ontology.targets:
        predecessors["no attributes or target"] = Model.untrained(
            file.ontology.model_copy(update={"targets": {}})
        )
    else:
        timeline = Timeline(rows)
        trials = Trials(timeline, timeline.split()["test"], given.every)
    table: Table = {}
    for name, before in predecessors.items():
        engine = TakingOver(before, model, switch)
        if file.ontology.targets:
            figure = risk_precision(engine, rows, test, file.ontology)
        else:
            figure = rank_with(engine, trials, False).card.mrr().value
        note(f"{name}: {figure:.4f}")
        table[f"after {name}"] = {
            "figure": figure,
            "share": figure / table.get("after itself", {}).get("figure", figure),
        }
    show(table, given.json)


if __name__ == "__main__":
    main()
