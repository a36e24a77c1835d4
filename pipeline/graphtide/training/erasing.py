"""Finding an entity among the rows that a trainer keeps."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.tables.arrow import entity_names, entity_of, name_of, to_numpy
from graphtide.tables.names import digests
from graphtide_schemas.kinds import Entity


def names_any(rows: pa.RecordBatch, entities: Iterable[Entity]) -> np.ndarray:
    """For each row, whether one of these takes part in it."""
    participants = rows["participants"]
    is_named = pc.is_in(entity_names(participants.flatten()), pa.array(map(name_of, entities), pa.string()))
    found = np.zeros(len(rows), bool)
    found[participants.value_parent_indices().to_numpy()[to_numpy(is_named)]] = True
    return found


def transients_met(rows: pa.RecordBatch, entity: Entity, transient: tuple[str, ...]) -> list[Entity]:
    members = rows["participants"].filter(names_any(rows, [entity])).flatten()
    members = members.filter(pc.is_in(members.field("type"), pa.array(transient, pa.string())))
    return [entity_of(name) for name in entity_names(members).to_pylist()]


def hashed_to(rows: pa.RecordBatch, digest: int) -> list[Entity]:
    names = entity_names(rows["participants"].flatten())
    return [entity_of(name) for name in names.filter(digests(names) == digest).unique().to_pylist()]
