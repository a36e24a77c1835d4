"""The few candidates that a prediction ranks, picked from all that are near by a cheap linear score.

The score weighs the logarithms of some features that the head for partners reads, LANES at a time and
straight from the records. Its weights are fitted to that head: see `training/screening.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from graphtide.compiled.kernels import inlined, inner
from graphtide.compiled.simd import LANES, if_above, load, rough_log, total
from graphtide.features.counters import ALIVE, LIVE, NODE, PAIR, RECEIVED
from graphtide.features.graph import NO_RELATION, RING, STRANGER, Graph
from graphtide.features.paths import END, PATH_FEATURES, RECENT_END, RING_END, Paths, entry_of
from graphtide.tables.pairs import find_pair
from graphtide.tables.records import COUNTER, DECAY_SECONDS, LATEST, NEVER, SINCE, TOTAL, Records
from graphtide_schemas.kinds import MICROSECONDS

_PADDING = ("",) * (LANES - COUNTER)
# A row for each vector of weights. A feature without a name must have no weight.
SCREENED = (
    NODE.readable[:LANES],  # what the target has sent and received
    (*(f"forward.{name}" for name in PAIR.readable), *_PADDING),
    (*(f"reverse.{name}" for name in PAIR.readable), *_PADDING),
    (*(name for name in PATH_FEATURES if name.startswith(("two_hops", "sequel"))), *_PADDING),
    ("rank_of_target", "is_source", *("",) * (LANES - 2)),
)
_NODE, _FORWARD, _REVERSE, _PATHS, _RANK = range(0, len(SCREENED) * LANES, LANES)
_IS_SOURCE = _RANK + 1
_FARTHER = 6  # nodes two hops away that are screened, beside the ring, the recent and the popular

_PARTS = np.arange(LANES) % COUNTER
_DECAY_RATES = np.array([*(1 / seconds for seconds in DECAY_SECONDS), 0, 0], np.float32)[_PARTS]
_IS_SINCE = (_PARTS == SINCE).astype(np.float32)
_PATH_SCALES = np.array([4 if name.startswith("two_hops") else 1 for name in SCREENED[3]], np.float32)
_LOG_RANKS = np.log1p([*range(RING), 2 * RING]).astype(np.float32)
assert len(PAIR.names) >= LANES, "a pair's history is read a whole vector at a time"


class Best(NamedTuple):
    """The highest scores so far, in order, and whose they are. STRANGER is padding."""

    scores: np.ndarray
    members: np.ndarray

    @classmethod
    def of(cls, size: int) -> "Best":
        return cls(np.empty(size, np.float32), np.empty(size, np.int32))


class Screen(NamedTuple):
    weights: np.ndarray  # [interactions, then added edges; SCREENED, flat]
    affinity: np.ndarray  # [relation codes, type codes]: added to the score
    relation_codes: np.ndarray  # [events]
    shortlist: Best
    farther: Best

    @classmethod
    def of(cls, weights: np.ndarray, affinity: np.ndarray, relation_codes: np.ndarray, size: int) -> "Screen":
        return cls(weights, affinity, relation_codes, Best.of(size), Best.of(max(_FARTHER, size // 2)))


_NO_WEIGHTS = np.zeros((0, 0), np.float32)
NO_SCREEN = Screen.of(_NO_WEIGHTS, _NO_WEIGHTS, np.zeros(0, np.int32), 0)


class Chooser(NamedTuple):
    source: int  # its paths have been traced
    relation: int
    relation_code: int
    adds_edge: bool
    time: int  # when it acts
    now: int  # when the rest of the graph is read


@inner
def fill_shortlist(graph: Graph, paths: Paths, screen: Screen, chooser: Chooser) -> None:
    weights = screen.weights[int(chooser.adds_edge)]
    _clear(screen.shortlist)
    _clear(screen.farther)
    near = paths.ends[RECENT_END]
    for entry in range(near, paths.ends[END]):
        _offer(screen.farther, entry, _path_score(paths, entry, weights))
    for entry in range(1, near):
        _consider(graph, paths, screen, chooser, paths.slots[entry], entry)
    for slot in graph.popular:
        found = entry_of(paths, slot)
        if not 0 < found < near and not _holds(screen.farther, found):
            _consider(graph, paths, screen, chooser, slot, found)
    for entry in screen.farther.members:
        _consider(graph, paths, screen, chooser, paths.slots[entry], entry)


@inner
def _consider(graph: Graph, paths: Paths, screen: Screen, chooser: Chooser, slot: int, entry: int) -> None:
    node = graph.nodes.history[slot, LATEST]
    in_ring = 0 < entry < paths.ends[RING_END]
    if not node[ALIVE] or not (in_ring or node[RECEIVED + TOTAL]):
        return
    index = graph.pair_index
    source = chooser.source
    if (
        chooser.adds_edge
        and graph.pairs.history[find_pair(index, source, slot, chooser.relation), LATEST, LIVE]
    ):
        return
    weights = screen.weights[int(chooser.adds_edge)]
    forward = _counters(graph.pairs, find_pair(index, source, slot, NO_RELATION), chooser.time)
    reverse = _counters(graph.pairs, find_pair(index, slot, source, NO_RELATION), chooser.time)
    score = total(
        _counters(graph.nodes, slot, chooser.now) * load(weights, _NODE)
        + forward * load(weights, _FORWARD)
        + reverse * load(weights, _REVERSE)
    )
    score += _path_score(paths, entry, weights)
    score += weights[_RANK] * _LOG_RANKS[entry - 1 if in_ring else RING]
    score += weights[_IS_SOURCE] * _LOG_RANKS[int(slot == source)]
    _offer(screen.shortlist, slot, score + screen.affinity[chooser.relation_code, graph.type[slot]])


@inlined
def _counters(records: Records, slot: int, time: int) -> Any:
    """Roughly the logarithms of what `read_counters` gives for the first two counters of a history."""
    history = records.history[slot, LATEST]
    elapsed = np.float32(max(time - records.times[slot, LATEST], 0)) * np.float32(1 / MICROSECONDS)
    exponents = elapsed * load(_DECAY_RATES, 0)
    kept = 1 - if_above(exponents, 12, 0.75, exponents * (1 / 16))
    for _ in range(4):
        kept = kept * kept  # (1 - x / 16) ** 16 is nearly exp(-x)
    # A counter that has never fired says NEVER, but in a blank record it says 0.
    since = elapsed if history[TOTAL] or history[SINCE] else np.float32(NEVER)
    return rough_log(1 + load(history, 0) * kept + since * load(_IS_SINCE, 0))


@inlined
def _path_score(paths: Paths, entry: int, weights: np.ndarray) -> float:
    return total(rough_log(1 + load(paths.weights[entry], 0) * load(_PATH_SCALES, 0)) * load(weights, _PATHS))


@inlined
def _clear(best: Best) -> None:
    for place in range(len(best.scores)):
        best.scores[place] = -np.inf
        best.members[place] = STRANGER


@inlined
def _holds(best: Best, member: int) -> bool:
    found = False
    for each in best.members:
        found |= each == member
    return found and member != STRANGER


@inlined
def _offer(best: Best, member: int, score: float) -> None:
    place = len(best.scores) - 1
    if score > best.scores[place]:
        while place and score > best.scores[place - 1]:
            best.scores[place] = best.scores[place - 1]
            best.members[place] = best.members[place - 1]
            place -= 1
        best.scores[place] = score
        best.members[place] = member
