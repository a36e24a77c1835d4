"""What is counted about each node and pair, and when.

To store a new feature, name it in NODE or PAIR and update it in `note_contact`. It is then decayed, saved,
mirrored and shown to models. State from before starts it at zero, and a model from before ignores it.
"""

import numpy as np

from graphtide.compiled.kernels import inlined
from graphtide.tables.records import LATEST, SINCE, TOTAL, Fields, Records, decay, decayed, fire

DECAY_TURNS = (2.0, 8.0, 32.0, 128.0)  # a source's turn is a timestamp at which it sends

NODE = Fields(
    counters=(
        "sent",
        "received",
        "introduced",  # first contacts that it made
        "own",  # its node events, and deletions of its edges
        "attracted",  # first contacts that it received
    ),
    values=(
        "degree",  # its live edges
        "alive",
    ),
    hidden=(
        "declared",  # an `add_node` has named it
        "turns",
    ),
)
PAIR = Fields(
    counters=("events",),
    values=(),
    hidden=(
        "live",  # a lasting edge joins the two
        "last_turn",  # the source's turn at their last event
        # Their events, decayed over the source's turns, which a change of pace leaves as it is.
        *(f"by_turns.{turns:.0f}" for turns in DECAY_TURNS),
        "edges",  # how many join the two in this direction, of any relation; or PARTED
        "edge_age",  # seconds from the adding of the live edge to the pair's last event
    ),
)

SENT = NODE["sent"]
RECEIVED = NODE["received"]
INTRODUCED = NODE["introduced"]
OWN = NODE["own"]
ATTRACTED = NODE["attracted"]
DEGREE = NODE["degree"]
ALIVE = NODE["alive"]
DECLARED = NODE["declared"]
TURNS = NODE["turns"]

EVENTS = PAIR["events"]
LIVE = PAIR["live"]
EDGES = PAIR["edges"]
PARTED = -1  # the pair's last event deleted its last edge
EDGE_AGE = PAIR["edge_age"]
_LAST_TURN = PAIR["last_turn"]
_BY_TURNS = PAIR["by_turns.2"]
_TURNS_MASK = 2**23 - 1  # they wrap before float32 would stop counting


@inlined
def note_contact(nodes: Records, pairs: Records, source: int, target: int, pair: int) -> None:
    """Counts an event from `source` to `target`, whatever its relation. All three have been advanced."""
    if not pairs.history[pair, LATEST, EVENTS + TOTAL]:
        note_first_contact(nodes, source, target)
    _note_turn(pairs.history[pair, LATEST], nodes.history[source, LATEST, TURNS])
    fire(pairs, pair, EVENTS)


@inlined
def note_first_contact(nodes: Records, source: int, target: int) -> None:
    fire(nodes, source, INTRODUCED)
    fire(nodes, target, ATTRACTED)


@inlined
def count_edges(pair: np.ndarray, change: int) -> None:
    """Notes in a pair's latest history an event that adds an edge (1), deletes one (-1) or does neither."""
    edges = max(pair[EDGES], 0) + change
    pair[EDGES] = PARTED if change < 0 and edges <= 0 else edges


@inlined
def take_turn(node: np.ndarray) -> None:
    """Call it before firing SENT, on the latest history of a node that has been advanced."""
    if node[SENT + SINCE] or not node[SENT + TOTAL]:
        node[TURNS] = (int(node[TURNS]) + 1) & _TURNS_MASK


@inlined
def read_turns(pair: np.ndarray, turn: float, out: np.ndarray) -> int:
    """Writes a pair's counts as of its source's `turn` to `out`. Returns the turns since its last event."""
    passed = int(turn - pair[_LAST_TURN]) & _TURNS_MASK
    for scale in range(len(DECAY_TURNS)):
        out[scale] = decayed(pair[_BY_TURNS + scale], decay(np.float32(passed / DECAY_TURNS[scale])))
    return passed


@inlined
def _note_turn(pair: np.ndarray, turn: float) -> None:
    if read_turns(pair, turn, pair[_BY_TURNS:]) or not pair[_BY_TURNS]:
        for scale in range(len(DECAY_TURNS)):
            pair[_BY_TURNS + scale] += 1
    pair[_LAST_TURN] = turn
