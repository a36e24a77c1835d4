"""Gathers typed events, one at a time, into a batch of EVENTS. Plain tuples are what Arrow takes fastest."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from graphtide_schemas.columns import EVENTS
from graphtide_schemas.fields import MISUSE, attribute_rows, label_rows, operation_name, unencodable
from graphtide_schemas.formats import BadRecord
from graphtide_schemas.kinds import NODE, SOURCE, TARGET, Kind
from graphtide_schemas.records import Event, GraphEvent, Interaction, Label, as_entity, to_microseconds
from graphtide_schemas.validation import Sifted, refusals

_ROW = pa.struct(EVENTS)
_INTERACTION, _LABEL = int(Kind.INTERACTION), int(Kind.LABEL)

# Kind, relation, participants, attributes, start.
_Particulars = tuple[int, str, Any, Any, bool]


class EventRows:
    def __init__(self) -> None:
        self.records: list[Event] = []
        self._rows: list[tuple[Any, ...]] = []

    def append(self, record: Event) -> None:
        """Its values are copied, so the record may be changed afterwards."""
        particulars = _PARTICULARS.get(type(record))
        if particulars is None:
            raise BadRecord(f"expected a GraphEvent, an Interaction or a Label, not {record!r:.100}")
        try:
            kind, relation, participants, attributes, start = particulars(record)
            time = to_microseconds(record.time)
        except MISUSE as error:
            raise unencodable(record, error) from None
        event_id = "" if record.event_id is None else record.event_id
        self._rows.append(
            (kind, time, event_id, relation, participants, attributes, start, record.stream, record.sequence)
        )
        self.records.append(record)

    def finish(self) -> Sifted:
        """The valid events as EVENTS, and what is wrong with each other one."""
        positions = np.arange(len(self._rows))
        try:
            sifted = Sifted(_convert(self._rows), positions, [])
        except MISUSE:
            refused = [(place, reason) for place, row in enumerate(self._rows) if (reason := _misfit(row))]
            positions = np.delete(positions, [place for place, _ in refused])
            sifted = Sifted(_convert([self._rows[place] for place in positions]), positions, refused)
        return sifted.without(refusals(sifted.events))


def _convert(rows: list[tuple[Any, ...]]) -> pa.RecordBatch:
    return pa.RecordBatch.from_struct_array(pa.array(rows, _ROW))


def _misfit(row: tuple[Any, ...]) -> str | None:
    try:
        _convert([row])
    except MISUSE as error:
        return f"a value has the wrong type or size; ids and names are strings ({error!s:.200})"
    return None


def _graph_event(event: GraphEvent) -> _Particulars:
    operation_name(event.kind)
    if event.target is None:
        ends = [(NODE, *as_entity(event.source))]
    else:
        ends = [(SOURCE, *as_entity(event.source)), (TARGET, *as_entity(event.target))]
    return event.kind, event.relation, ends, attribute_rows(event.attributes), event.start


def _interaction(event: Interaction) -> _Particulars:
    return _INTERACTION, event.type, tuple(event.participants), attribute_rows(event.attributes), False


def _label(label: Label) -> _Particulars:
    return _LABEL, label.target, [(NODE, *as_entity(label.entity))], label_rows(label), False


_PARTICULARS: dict[type, Callable[[Any], _Particulars]] = {
    GraphEvent: _graph_event,
    Interaction: _interaction,
    Label: _label,
}
