"""A model with room for what a running stream has newly shown: attributes, targets and classes."""

import pyarrow as pa
import torch

from graphtide.beliefs.layout import BeliefLayout
from graphtide.beliefs.model import BeliefModel
from graphtide.config.ontology import Ontology
from graphtide.events.inputs import CALENDAR
from graphtide.events.network import Network
from graphtide.features.attributes import SPARE_COLUMNS
from graphtide.features.layout import Layout
from graphtide.features.readings import MARK_BLOCKS
from graphtide.model import Model
from graphtide.state.admission import without_labels
from graphtide.tables.records import STATISTICS

_LEAST_VALUES = 100  # of an attribute, before its encoding is fixed

# Weights whose one axis holds several blocks of attribute columns: the axis, and the number of blocks.
_BLOCKED = {
    "marks.last.weight": (0, 3),
    "marks.last.bias": (0, 3),
    "marks.statistics.weight": (1, MARK_BLOCKS * STATISTICS),
}


def with_new_attributes(model: Model, ontology: Ontology, rows: pa.RecordBatch) -> Model:
    """The same model in the same lineage, with untrained columns for the attributes that it lacks."""
    design = model.design
    encoding = design.layout.encoding.extended(without_labels(rows)["attributes"], _LEAST_VALUES)
    transient = Layout.declared_by(ontology).transient
    layout = design.layout.model_copy(update={"encoding": encoding, "transient": transient})
    network = model.network
    if layout.model_dump() != design.layout.model_dump():
        network = Network.seeded(design.model_copy(update={"layout": layout}), 0)
        _copy_weights(model.network, network)
    return Model(network, ontology, beliefs=model.beliefs)


@torch.no_grad()
def _copy_weights(old: Network, new: Network) -> None:
    """New attribute columns come last, so each old weight has its place at the start of every axis."""
    targets = new.state_dict()
    for name, source in old.state_dict().items():
        target = targets[name]
        if name == "embedder.attributes":
            fixed = CALENDAR + SPARE_COLUMNS
            target[:fixed] = source[:fixed]
            target[fixed:] = 0  # so that stored embeddings go on meaning the same
            source, target = (
                each[fixed:].unflatten(0, (2, (len(each) - fixed) // 2)) for each in (source, target)
            )
        elif name in _BLOCKED:
            axis, blocks = _BLOCKED[name]
            source, target = (each.unflatten(axis, (blocks, -1)) for each in (source, target))
        target[tuple(slice(size) for size in source.shape)] = source


def lacks_something(beliefs: BeliefModel | None, ontology: Ontology, rows: pa.RecordBatch) -> bool:
    """Whether the ontology has a target or class, or the rows an attribute, that the beliefs have not."""
    if beliefs is None:
        return bool(ontology.targets)
    encoding = beliefs.layout.encoding
    if encoding is None:  # they have seen no row at all
        return True
    extended = encoding.extended(without_labels(rows)["attributes"], _LEAST_VALUES)
    return beliefs.layout.ontology.targets != ontology.targets or extended.width > encoding.width


def with_new_beliefs(model: Model, rows: pa.RecordBatch, seed: int) -> Model:
    """Untrained beliefs for its ontology, shaped by the rows. They span too little to set time scales."""
    before = model.beliefs.layout if model.beliefs else BeliefLayout.declared(model.ontology)
    fitted = BeliefLayout.fit(rows, model.ontology, before.preset, seed)
    layout = fitted.model_copy(update={"scales": before.scales})
    return Model(model.network, model.ontology, beliefs=BeliefModel(layout, seed))
