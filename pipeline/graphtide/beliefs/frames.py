"""A batch of events as the numeric arrays that the belief kernels read."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.beliefs.aggregators import AttributeEncoder
from graphtide.beliefs.conformance import conforming_plugin
from graphtide.beliefs.layout import ANY, NONE, BeliefLayout
from graphtide.config.ontology import Target
from graphtide.features.attributes import SORTS, SPARE_COLUMNS, Encoding
from graphtide.state.admission import Admitted
from graphtide.state.labels import NO_LABEL, GivenLabels, text_codes
from graphtide.tables.arrow import entity_names, flattened, joined, to_numpy
from graphtide_schemas.kinds import Kind

_MAX_NUMBERS = 8
_MAX_LEADS = 4
LOOK = -1  # a kind of row that changes nothing: a query, or an impossible event


class Frame(NamedTuple):
    """Within a row, members are in an order that does not depend on the producer's."""

    kind: np.ndarray  # [rows]
    time: np.ndarray  # [rows], on the stream's clock; a label's is its own
    believed_time: np.ndarray  # [rows], for the time of day
    offsets: np.ndarray  # [rows + 1] into the members
    leads: np.ndarray  # [rows]: how many members, the first ones, are alone in their role
    values: np.ndarray  # [rows, attribute columns]
    present: np.ndarray
    categories: np.ndarray  # [rows, Reads.categories]: a code for the attribute and its value, or 0
    has_unknown: np.ndarray  # [rows]: an attribute that the model has no column for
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
        zeros = np.zeros(rows, np.int64)
        return cls(
            kind=np.full(rows, kind, np.int64),
            time=zeros,
            believed_time=zeros,
            offsets=np.arange(rows + 1),
            leads=zeros,
            values=np.zeros((rows, 0), np.float32),
            present=np.zeros((rows, 0), bool),
            categories=np.zeros((rows, 0), np.int32),
            has_unknown=np.zeros(rows, bool),
            target=np.full(rows, NONE),
            label=np.full(rows, np.nan, np.float32),
            row=np.arange(rows),
            slot=slots.astype(np.int64),
            seat=zeros,
            type=zeros,
            origin=np.arange(rows),
        )


def positions(values: pa.Array, among: pa.Array) -> np.ndarray:
    """Where each value is in `among`; `len(among)` if it is not."""
    return to_numpy(pc.index_in(values, among).fill_null(len(among))).astype(np.int64)


class Framer:
    def __init__(self, layout: BeliefLayout) -> None:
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
        self._relations, self._roles, self.type_names = (
            pa.array(names, pa.string()) for names in (layout.relations, roles, layout.types)
        )
        self._categories = pa.array(layout.reads.categories, pa.string())
        self._seats = np.full((len(layout.relations) + 1, len(roles) + 1, len(layout.types) + 1), NONE)
        for number, seat in sorted(enumerate(layout.seats), key=lambda each: each[1].relation != ANY):
            exact = layout.relations.index(seat.relation), roles.index(seat.role)
            self._seats[*((...,) if seat.relation == ANY else exact), layout.types.index(seat.type)] = number

        # The attribute that each column encodes; a hashed column has no name.
        self.columns = [field.name for field in self._encoding.fields for _ in range(field.width)]
        self.numbers = [span.start for field, span in self._encoding.spans() if field.sort in SORTS[:2]]
        if layout.encoding is None:
            self.columns = [""] * SPARE_COLUMNS
            self.numbers = list(range(SPARE_COLUMNS))
        self.numbers = self.numbers[:_MAX_NUMBERS]
        hashed = [f"hashed[{column}]" for column in range(SPARE_COLUMNS) if layout.encoding is None]
        of_plugins = [
            f"{name}:{layout.plugins.encoders[name]}[{column}]"
            for name, encoder in self._encoders.items()
            for column in range(encoder.width)
        ]
        self.column_names = (*self._encoding.column_names, *hashed, *of_plugins)
        self.known_numbers = self._encoding.numbers
        self.units = (*self._encoding.units, *[(0.0, 1.0)] * len(hashed + of_plugins))
        self.columns += [name for name, encoder in self._encoders.items() for _ in range(encoder.width)]

    def frame(self, admitted: Admitted, stored_targets: tuple[str, ...]) -> Frame:
        """`stored_targets` are those that `admitted.labels` number."""
        batch = admitted.batch
        rows = admitted.rows
        _, members = flattened(batch["participants"])
        row = np.repeat(np.arange(len(batch)), np.diff(rows.offsets))
        types = positions(members.field("type"), self.type_names)
        role = positions(members.field("role"), self._roles)
        seat = self._seats[positions(batch["relation"], self._relations)[row], role, types]
        origin, leads = _canonical_order(row, role, members, len(batch))
        is_label = rows.kind == Kind.LABEL
        values, present, has_unknown = self._attributes(admitted, np.flatnonzero(~is_label))
        target = np.full(len(batch), NONE)
        label = np.full(len(batch), np.nan, np.float32)
        if is_label.any():
            labelled_types = types[rows.offsets[:-1][is_label]]
            target[is_label], label[is_label] = self._labels(admitted.labels, labelled_types, stored_targets)
        return Frame(
            kind=np.where(rows.applied, rows.kind, LOOK),
            time=np.where(is_label, batch["time"].to_numpy(), rows.time),
            believed_time=rows.believed_time,
            offsets=rows.offsets,
            leads=leads,
            values=values,
            present=present,
            categories=self._category_codes(batch["attributes"], is_label),
            has_unknown=has_unknown,
            target=target,
            label=label,
            row=row,
            slot=rows.slots[origin].astype(np.int64),
            seat=seat[origin],
            type=types[origin],
            origin=origin,
        )

    def _attributes(self, admitted: Admitted, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A Frame's `values`, `present` and `has_unknown`. `rows` are its events."""
        values = np.zeros((len(admitted.batch), len(self.columns)), np.float32)
        present = np.zeros(values.shape, bool)
        has_unknown = np.zeros(len(values), bool)
        attributes = admitted.event_batch["attributes"]
        encoded = self._encoding.encode(attributes)
        has_unknown[rows] = encoded.unknown
        known = encoded[:2] if self._layout.encoding else (encoded.spare, encoded.spare != 0)
        first = known[0].shape[1]
        values[rows, :first], present[rows, :first] = known
        for name, encoder in self._encoders.items():
            flat = attributes.flatten()
            owner = rows[to_numpy(pc.list_parent_indices(attributes))]
            columns = slice(first, first + encoder.width)
            first = first + encoder.width
            for sort in SORTS:
                chosen = to_numpy(pc.and_(pc.equal(flat.field("name"), name), flat.field(sort).is_valid()))
                # A value of another sort than the one learned is missing, as it is without a plug-in.
                if chosen.any() and self._sorts.get(name, sort) == sort:
                    values[owner[chosen], columns] = encoder(flat.field(sort).filter(chosen))
                    present[owner[chosen], columns] = True
        return values, present, has_unknown

    def _category_codes(self, attributes: pa.ListArray, is_label: np.ndarray) -> np.ndarray:
        codes = np.zeros((len(attributes), len(self._categories)), np.int32)
        if len(self._categories):
            offsets, flat = flattened(attributes)
            row = np.repeat(np.arange(len(attributes)), np.diff(offsets))
            column = positions(flat.field("name"), self._categories)
            chosen = (
                (column < len(self._categories)) & to_numpy(flat.field("text").is_valid()) & ~is_label[row]
            )
            texts = joined(flat.field("name"), flat.field("text")).filter(chosen)
            codes[row[chosen], column[chosen]] = text_codes(texts).astype(np.int32)
        return codes

    def _labels(
        self, labels: GivenLabels, types: np.ndarray, stored_targets: tuple[str, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The target and value of each label; NONE for one that fits no target."""
        targets = np.full(len(types), NONE)
        values = np.full(len(types), np.nan, np.float32)
        for number, (name, target) in enumerate(self._layout.targets):
            value = label_values(target, labels.text, labels.number)
            fits = labels.target == stored_targets.index(name)
            fits &= types == self._layout.types.index(target.entity)
            fits &= (labels.text == NO_LABEL) | ~np.isnan(value)
            targets[fits] = number
            values[fits] = value[fits]
        return targets, values


def label_values(target: Target, texts: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """For labels as the state keeps them: each one's class number or number, or NaN if it has none."""
    if not target.classes:
        return numbers
    matches = texts[:, None] == _class_codes(target.classes)
    return np.where(matches.any(axis=1), matches.argmax(axis=1), np.nan).astype(np.float32)


_class_codes = cache(text_codes)


def _canonical_order(
    row: np.ndarray, role: np.ndarray, members: pa.StructArray, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Members alone in their role come first; those who share one follow by role and name."""
    seat = row * (role.max(initial=0) + 1) + role
    shared = np.bincount(seat)[seat] > 1
    leads = np.minimum(np.bincount(row[~shared], minlength=rows), _MAX_LEADS)
    if not shared.any():
        return np.argsort(seat, kind="stable"), leads
    rank = np.zeros(len(row), np.int64)
    rank[shared] = to_numpy(pc.rank(entity_names(members.filter(shared))))
    return np.lexsort((rank, role, shared, row)), leads
