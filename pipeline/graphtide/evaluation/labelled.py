"""A stream with labels, as the belief measures read it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from graphtide.beliefs.frames import label_values
from graphtide.beliefs.model import BeliefModel
from graphtide.config.event_members import MEETINGS
from graphtide.config.ontology import Ontology, Target
from graphtide.evaluation.results import Calibration, Measure
from graphtide.state.labels import as_texts, text_codes
from graphtide.tables.arrow import SEPARATOR, entity_names, flattened, to_numpy
from graphtide.tables.names import Vocabulary
from graphtide_schemas.kinds import Kind

Results = list[Measure | Calibration]
Trainer = Callable[..., BeliefModel | None]


@dataclass(frozen=True)
class TargetLabels:
    """One target's label rows, and each entity's last label, in the order of the labels' file."""

    name: str
    target: Target
    rows: np.ndarray
    entity: np.ndarray
    value: np.ndarray
    time: np.ndarray
    row: np.ndarray


class LabelledStream:
    def __init__(self, batch: pa.RecordBatch, ontology: Ontology, label_order: np.ndarray | None) -> None:
        self.batch, self.names = batch, Vocabulary()
        self.kinds, self.times = batch["kind"].to_numpy(), batch["time"].to_numpy()
        offsets, members = flattened(batch["participants"])
        self.row = np.repeat(np.arange(len(batch)), np.diff(offsets))
        self.entity = self.names.intern(entity_names(members))
        self.transient_types = list(ontology.transient_types)
        self.anchor = self.entity[offsets[:-1]]
        self._order = np.arange(len(batch))
        if label_order is not None:
            self._order[self.kinds == Kind.LABEL] = label_order

    def labels(self, name: str, ontology: Ontology) -> TargetLabels:
        target = ontology.targets[name]
        named = to_numpy(
            pc.is_in(self.batch["relation"], pa.array([name, ""][: 1 + (len(ontology.targets) == 1)]))
        )
        rows = np.flatnonzero((self.kinds == Kind.LABEL) & named)
        last = rows[::-1][np.unique(self.anchor[rows[::-1]], return_index=True)[1]]
        last = last[np.argsort(self._order[last])]
        attributes = self.batch["attributes"].take(last)
        last, given = last[to_numpy(pc.list_value_length(attributes)) > 0], attributes.flatten()
        value = label_values(
            target, text_codes(as_texts(given).fill_null("")), to_numpy(given.field("number"))
        )
        return TargetLabels(name, target, rows, self.anchor[last], value, self.times[last], last)

    def comes_late(self, labels: TargetLabels) -> bool:
        """Whether most of them come after their entity's first row."""
        _, firsts = np.unique(self.entity, return_index=True)
        return bool(np.mean(labels.time > self.times[self.row[firsts[labels.entity]]]) > 0.5)

    def has_type(self, entity_type: str) -> np.ndarray:
        """For each entity."""
        return to_numpy(pc.starts_with(self.names.column, entity_type + SEPARATOR))

    def incidence(self) -> sparse.csr_array:
        """[rows, entities]: who took part in each interaction."""
        met = np.isin(self.kinds, MEETINGS)[self.row]
        shape = len(self.kinds), len(self.names)
        return sparse.csr_array((np.ones(met.sum()), (self.row[met], self.entity[met])), shape)
