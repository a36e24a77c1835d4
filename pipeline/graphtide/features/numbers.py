"""A number that a producer wrote as text, such as "900.00", is still that number."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.tables.arrow import flattened, to_numpy
from graphtide_schemas.kinds import Kind

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_LARGEST = 1e38  # as for any number in a record


def read_numbers(events: pa.RecordBatch, names: Collection[str]) -> tuple[pa.RecordBatch, dict[int, str]]:
    """Turns the texts of these attributes into numbers. Also returns, by row, why one could not be read.

    Such a text stays as it is. A blank one is a missing value.
    """
    offsets, flat = flattened(events["attributes"])
    if not names or flat.field("text").null_count == len(flat):
        return events, {}
    rows = np.repeat(np.arange(len(events)), np.diff(offsets))
    is_given = pc.and_(
        pc.is_in(flat.field("name"), pa.array(names, pa.string())), flat.field("text").is_valid()
    )
    chosen = to_numpy(is_given) & (events["kind"].to_numpy()[rows] != Kind.LABEL)
    if not chosen.any():
        return events, {}
    texts = pc.utf8_trim_whitespace(pc.if_else(chosen, flat.field("text"), None))
    numbers = pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None).cast(pa.float64())
    is_read = to_numpy(pc.less_equal(pc.abs(numbers), _LARGEST).fill_null(False))
    is_done = is_read | to_numpy(pc.equal(texts, "").fill_null(False))
    fields = {field.name: flat.field(field.name) for field in flat.type}
    fields["number"] = pc.if_else(is_read, numbers, fields["number"])
    fields["text"] = pc.if_else(is_done, None, fields["text"])
    attributes = pa.ListArray.from_arrays(
        offsets, pa.StructArray.from_arrays(fields.values(), fields=list(flat.type))
    )
    unreadable = np.flatnonzero(chosen & ~is_done)
    refused = {
        row: f"the attribute {each['name']!r} is declared a number, but is the text {each['text']!r:.60}"
        for row, each in zip(rows[unreadable].tolist(), flat.take(unreadable).to_pylist(), strict=True)
    }
    return events.set_column(events.schema.get_field_index("attributes"), "attributes", attributes), refused
