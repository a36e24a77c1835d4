"""Labels as they were given, whatever the model of the time made of them, for a later one to use."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.state.state import State
from graphtide.tables.arrow import flattened, to_numpy
from graphtide.tables.columns import Column
from graphtide.tables.names import ABSENT, Names, digests

NO_LABEL = 0
UNNAMED = ""  # stands for the one target of an entity's type
_MOST_UNDECLARED_TARGETS = 8
_MAX_NUMBER = 1e30


class GivenLabels(NamedTuple):
    """An entry for each label row of a batch."""

    rows: np.ndarray
    target: np.ndarray  # a place in `stored_targets`; ABSENT if the label is not kept
    text: np.ndarray  # `text_codes` of its value; NO_LABEL withdraws
    number: np.ndarray  # its value, or NaN


_NO_LABELS = GivenLabels(*(np.zeros(0, dtype) for dtype in (np.int64, np.int64, np.uint32, np.float32)))


def text_codes(texts: Names) -> np.ndarray:
    """A class is kept as its hash, so that no producer's text can fill the state."""
    return np.maximum(digests(texts), 1).astype(np.uint32)


def as_texts(values: pa.StructArray) -> pa.Array:
    """The name of the class that each attribute would mean."""
    sorts = ("text", "boolean", "number")
    return pc.coalesce(*(pc.struct_field(values, sort).cast(pa.string()) for sort in sorts))


def stored_targets(state: State) -> tuple[str, ...]:
    column = state.entities.columns.get("label_text")
    return tuple(column.axes[0]) if column else ()  # type: ignore[arg-type]


def add_targets(state: State, names: list[str]) -> None:
    targets = tuple(dict.fromkeys([*stored_targets(state), *names]))
    columns = [Column("label_text", "uint32", (targets,)), Column("label_number", "float32", (targets,))]
    state.declare(state.entities, columns)


def only_targets(state: State) -> dict[str, str]:
    """By entity type, its target, if it has just one."""
    types = [entity_type for _, entity_type in state.reader.targets]
    return {entity_type: name for name, entity_type in state.reader.targets if types.count(entity_type) == 1}


def read_labels(state: State, batch: pa.RecordBatch, is_label: np.ndarray) -> GivenLabels:
    rows = np.flatnonzero(is_label)
    if not len(rows):
        return _NO_LABELS
    labels = batch.select(["relation", "participants", "attributes"]).take(rows)
    offsets, attributes = flattened(labels["attributes"])
    withdrawn = offsets[1:] == offsets[:-1]
    values = attributes.take(pa.array(offsets[:-1], mask=withdrawn))
    texts = as_texts(values)
    has_text = to_numpy(texts.is_valid())
    return GivenLabels(
        rows=rows,
        target=np.where(has_text | withdrawn, _places(state, _target_names(state, labels)), ABSENT),
        text=text_codes(texts.fill_null("")) * has_text,
        number=to_numpy(pc.struct_field(values, "number")).clip(-_MAX_NUMBER, _MAX_NUMBER).astype(np.float32),
    )


def _target_names(state: State, labels: pa.RecordBatch) -> pa.Array:
    unnamed = pc.equal(labels["relation"], UNNAMED)
    if not unnamed.true_count:
        return labels["relation"]
    only = only_targets(state)
    types = labels["participants"].flatten().field("type")
    implied = pa.array(only.values(), pa.string()).take(pc.index_in(types, pa.array(only, pa.string())))
    return pc.if_else(unnamed, implied.fill_null(UNNAMED), labels["relation"])


def _places(state: State, names: pa.Array) -> np.ndarray:
    """Makes room for new targets, up to a few more than the model declares."""
    stored = stored_targets(state)
    room = len(state.reader.targets) + _MOST_UNDECLARED_TARGETS - len(stored)
    if room > 0 and (new := [name for name in names.unique().to_pylist() if name not in stored]):
        add_targets(state, new[:room])
    places = pc.index_in(names, pa.array(stored_targets(state), pa.string()))
    return to_numpy(places.fill_null(ABSENT)).astype(np.int64)
