"""Picks predictions by what they are about."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide_schemas.kinds import Kind


def matching(
    predictions: pa.RecordBatch,
    ids: Sequence[str] = (),
    entity_type: str | None = None,
    kinds: Sequence[Kind] = (),
    min_anomaly: float = 0,
) -> np.ndarray:
    """Which rows of PREDICTIONS meet every condition given. One entity must have both the id and the type."""
    kept = ~(predictions["anomaly"].to_numpy() < min_anomaly)
    if kinds:
        kept &= np.isin(predictions["kind"].to_numpy(), kinds)
    entities = predictions["entities"].flatten()
    wanted = np.ones(len(entities), bool)
    for field, values in (("id", ids), ("type", [entity_type] if entity_type else [])):
        if values:
            wanted &= pc.is_in(entities.field(field), pa.array(values)).to_numpy(zero_copy_only=False)
    rows = pc.list_parent_indices(predictions["entities"]).to_numpy()
    return kept & (np.bincount(rows[wanted], minlength=len(predictions)) > 0)
