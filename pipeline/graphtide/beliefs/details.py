"""The attributes and learned states of every lasting entity, and of the latest transient ones.

They would be most of what an event costs while it awaits a label. So transient entities take turns with a
fixed number of rows, and an older one keeps only what `columns.Entities` holds.
"""

from typing import Any, NamedTuple

import numpy as np

from graphtide.beliefs.columns import Details, Entities
from graphtide.compiled.kernels import inlined, inner


class Turns(NamedTuple):
    """What handing out rows of Details takes. The caller has made room."""

    rows: np.ndarray  # [RECENT_TRANSIENTS], a circular buffer; 0 where none has been taken yet
    taken: np.ndarray  # [1]: how many transient entities have had one
    filled: np.ndarray  # [1]: the size of the table


@inlined
def detail_of(entities: Entities, details: Details, slot: int) -> Any:
    """The entity's row, or row 0, which is always blank."""
    row = np.int64(entities.detail[slot])
    return row if details.entity[row] == slot else 0


@inner
def new_detail(entities: Entities, details: Details, turns: Turns, slot: int) -> Any:
    """Gives the entity a row with no attributes. Blanking its learned states is left to `propagation`."""
    place = turns.taken[0] % len(turns.rows)
    row = np.int64(turns.rows[place]) if entities.transient[slot] else 0
    if not row:
        row = turns.filled[0]
        turns.filled[0] += 1
    if entities.transient[slot]:
        turns.rows[place] = row
        turns.taken[0] += 1
    entities.detail[slot] = row
    details.entity[row] = slot
    details.updated[row].fill(0)
    details.attributes[row].fill(0)
    return row
