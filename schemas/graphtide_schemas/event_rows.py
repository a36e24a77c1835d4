"""Gathers typed events, one at a time, into a batch of EVENTS."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from graphtide_schemas.columnar import arrow_schema
from graphtide_schemas.columns import EVENTS
from graphtide_schemas.event_columns import Part, in_order, to_events
from graphtide_schemas.fields import Fields, to_fields
from graphtide_schemas.formats import BadRecord, Format
from graphtide_schemas.records import Event
from graphtide_schemas.validation import Sifted, refusals

_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


class EventRows:
    def __init__(self) -> None:
        self.records: list[Event] = []
        self._rows: dict[Format, dict[int, Fields]] = defaultdict(dict)

    def append(self, record: Event) -> None:
        """Its values are copied, so the record may be changed afterwards."""
        if not isinstance(record, Event):
            raise BadRecord(f"expected a GraphEvent, an Interaction or a Label, not {record!r:.100}")
        schema, fields = to_fields(record)
        self._rows[schema][len(self.records)] = fields
        self.records.append(record)

    def finish(self) -> Sifted:
        """The valid events as EVENTS, and what is wrong with each other one."""
        reasons: dict[int, str] = {}
        events, places = in_order((_part(*each, reasons) for each in self._rows.items()), EVENTS)
        return Sifted(events, places, sorted(reasons.items())).without(refusals(events))


def _part(schema: Format, rows: dict[int, Fields], reasons: dict[int, str]) -> Part:
    try:
        records = _convert(schema, list(rows.values()))
    except _CONVERSION_ERRORS:
        for place, fields in rows.items():
            try:
                _convert(schema, [fields])
            except _CONVERSION_ERRORS as error:
                reasons[place] = f"a value has the wrong type; ids and names are strings ({error!s:.200})"
        rows = {place: fields for place, fields in rows.items() if place not in reasons}
        records = _convert(schema, list(rows.values()))
    return to_events(schema, records), np.fromiter(rows, np.int64)


def _convert(schema: Format, rows: list[Fields]) -> pa.RecordBatch:
    return pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(arrow_schema(schema))))
