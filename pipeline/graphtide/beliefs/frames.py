"""A batch of events as the numeric arrays that the belief kernels read."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.beliefs.aggregators import AttributeEncoder
from graphtide.beliefs.conformance import conforming_plugin
from graphtide.beliefs.layout import ANY, NONE, Layout
from graphtide.state.attributes import SORTS, SPARE_COLUMNS, Encoding
from graphtide.state.entities import flattened, strings
from graphtide_schemas.kinds import Kind

_MAX_NUMBERS = 8
_MAX_LEADS = 4
_MAX_LABEL = 1e30


class Frame(NamedTuple):
    """Within a row, members are in an order that does not depend on the producer's."""

    kind: np.ndarray  # [rows]
    time: np.ndarray  # [rows], on the stream's clock
    offsets: np.ndarray  # [rows + 1] into the members
    leads: np.ndarray  # [rows]: how many members, the first ones, are alone in their role
    values: np.ndarray  # [rows, attribute columns]
    present: np.ndarray
    target: np.ndarray  # [rows]: a label's, or NONE
    label: np.ndarray  # [rows]: a class's number or a number; NaN withdraws
    row: np.ndarray  # [members]
    slot: np.ndarray  # [members]: NONE for one that this shard ignores
    seat: np.ndarray  # [members]
    type: np.ndarray  # [members]
    origin: np.ndarray  # [members]: position among the batch's participants

    @classmethod
    def of_one_kind(cls, kind: int, slots: np.ndarray) -> "Frame":
        """A row for each slot, with nothing else in it."""
        rows = len(slots)
        zeros, each, values = np.zeros(rows, np.int64), np.arange(rows), np.zeros((rows, 0), np.float32)
        no_target, no_label = np.full(rows, NONE), np.full(rows, np.nan, np.float32)
        return cls(
            *(np.full(rows, kind, np.int8), zeros, np.arange(rows + 1), zeros, values, values > 0),
            *(no_target, no_label, each, slots.astype(np.int64), zeros, zeros, each),
        )


def positions(values: pa.Array, among: pa.Array) -> np.ndarray:
    """Where each value is in `among`; `len(among)` if it is not."""
    return strings(pc.index_in(values, among).fill_null(len(among))).astype(np.int64)


class Framer:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._encoding = layout.encoding or Encoding()
        self._encoders = {
            name: conforming_plugin(path, AttributeEncoder)()
            for name, path in layout.plugins.encoders.items()
        }
        self._sorts = layout.ontology.attribute_sorts() | {
            each.name: each.sort for each in self._encoding.fields
        }
        roles = sorted({seat.role for seat in layout.seats})
        self._relations, self._roles, self._types = (
            pa.array(names, pa.string()) for names in (layout.relations, roles, layout.types)
        )
        self._seats = np.full((len(layout.relations) + 1, len(roles) + 1, len(layout.types) + 1), NONE)
        for number, seat in sorted(enumerate(layout.seats), key=lambda each: each[1].relation != ANY):
            exact = layout.relations.index(seat.relation), roles.index(seat.role)
            self._seats[*((...,) if seat.relation == ANY else exact), layout.types.index(seat.type)] = number

        # The attribute that each column encodes; a hashed column has no name.
        self.columns = [field.name for field in self._encoding.fields for _ in range(field.width)]
        self.numbers = [span.start for field, span in self._encoding.spans() if field.sort in SORTS[:2]]
        if layout.encoding is None:
            self.columns, self.numbers = [""] * SPARE_COLUMNS, list(range(SPARE_COLUMNS))
        self.numbers = self.numbers[:_MAX_NUMBERS]
        self.columns += [name for name, encoder in self._encoders.items() for _ in range(encoder.width)]

    def types(self, members: pa.StructArray) -> np.ndarray:
        return positions(members.field("type"), self._types)

    def frame(
        self, batch: pa.RecordBatch, time: np.ndarray, names: np.ndarray, slots: np.ndarray, types: np.ndarray
    ) -> Frame:
        """`names`, `slots` and `types` have an entry for each participant of the batch."""
        offsets, members = flattened(batch["participants"])
        kind = np.array(batch["kind"].to_numpy())
        row = np.repeat(np.arange(len(batch)), np.diff(offsets))
        role = positions(members.field("role"), self._roles)
        seat = self._seats[positions(batch["relation"], self._relations)[row], role, types]
        origin, leads = _canonical_order(row, role, names, len(batch))
        is_label = kind == Kind.LABEL
        values, present = self._attributes(batch["attributes"], ~is_label)
        target, label = np.full(len(batch), NONE), np.full(len(batch), np.nan, np.float32)
        if is_label.any():
            labels = batch.select(["relation", "attributes"]).filter(is_label)
            target[is_label], label[is_label] = self._labels(labels, types[offsets[:-1][is_label]])
        return Frame(
            *(kind, time, offsets.astype(np.int64), leads, values, present, target, label, row),
            *(slots[origin].astype(np.int64), seat[origin], types[origin], origin),
        )

    def _attributes(self, attributes: pa.ListArray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = np.zeros((len(attributes), len(self.columns)), np.float32)
        present = np.zeros(values.shape, bool)
        if not self.columns:
            return values, present
        rows, attributes = np.flatnonzero(wanted), attributes.filter(wanted)
        encoded = self._encoding.encode(attributes)
        known = encoded[:2] if self._layout.encoding else (encoded.spare, encoded.spare != 0)
        first = known[0].shape[1]
        values[rows, :first], present[rows, :first] = known
        for name, encoder in self._encoders.items():
            flat, owner = attributes.flatten(), rows[strings(pc.list_parent_indices(attributes))]
            columns, first = slice(first, first + encoder.width), first + encoder.width
            for sort in SORTS:
                chosen = strings(pc.and_(pc.equal(flat.field("name"), name), flat.field(sort).is_valid()))
                # A value of another sort than the one learned is missing, as it is without a plug-in.
                if chosen.any() and self._sorts.get(name, sort) == sort:
                    values[owner[chosen], columns] = encoder(flat.field(sort).filter(chosen))
                    present[owner[chosen], columns] = True
        return values, present

    def _labels(self, labels: pa.RecordBatch, types: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The target and value of each label; NONE for one that fits no target."""
        offsets, flat = flattened(labels["attributes"])
        withdrawn = offsets[1:] == offsets[:-1]
        given = flat.take(pa.array(offsets[:-1], mask=withdrawn))
        target, label = np.full(len(labels), NONE), np.full(len(labels), np.nan, np.float32)
        entities = [each.entity for _, each in self._layout.targets]
        for number, (name, each) in enumerate(self._layout.targets):
            names = pa.array([name, ""] if entities.count(each.entity) == 1 else [name])
            named = strings(pc.is_in(labels["relation"], names))
            value = class_numbers(given, each.classes) if each.classes else _numbers(given)
            fits = named & (types == self._layout.types.index(each.entity)) & (withdrawn | ~np.isnan(value))
            target[fits], label[fits] = number, value[fits]
        return target, label


def class_numbers(given: pa.StructArray, classes: tuple[str, ...]) -> np.ndarray:
    texts = pc.coalesce(*(pc.struct_field(given, sort).cast(pa.string()) for sort in SORTS[2::-1]))
    return strings(pc.index_in(texts, pa.array(classes)).cast(pa.float32()))


def _numbers(given: pa.StructArray) -> np.ndarray:
    return strings(pc.struct_field(given, "number")).clip(-_MAX_LABEL, _MAX_LABEL)


def _canonical_order(
    row: np.ndarray, role: np.ndarray, names: np.ndarray, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Members alone in their role come first; those who share one follow by role and name."""
    seat = row * (role.max(initial=0) + 1) + role
    shared = np.bincount(seat)[seat] > 1
    leads = np.minimum(np.bincount(row[~shared], minlength=rows), _MAX_LEADS)
    if not shared.any():
        return np.argsort(seat, kind="stable"), leads
    rank = np.zeros(len(row), np.int64)
    rank[shared] = strings(pc.rank(pa.array(names[shared], pa.string())))
    return np.lexsort((rank, role, shared, row)), leads
