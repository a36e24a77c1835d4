"""Live accuracy: each forecast is checked against its anchor's next event, once that has been committed."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from graphtide_schemas.kinds import MICROSECONDS

OUTCOMES_KEPT = 10_000
ANCHORS_KEPT = 100_000
PARTNERS_CHECKED = 5


class LiveAccuracy:
    """Shares of the latest outcomes. A measure is absent until it has one."""

    def __init__(self) -> None:
        self._partners, self._waits = _Latest(PARTNERS_CHECKED + 1), _Latest(3)
        self._outcomes: dict[str, np.ndarray] = {}

    def shares(self) -> dict[str, float]:
        return {name: float(outcomes.mean()) for name, outcomes in self._outcomes.items() if len(outcomes)}

    def counts(self) -> dict[str, int]:
        """How many outcomes each share is of."""
        return {name: len(outcomes) for name, outcomes in self._outcomes.items()}

    def observe(self, predictions: pa.RecordBatch) -> None:
        """Give each anchor's predictions in their order."""
        has_partners = len(predictions["next_partners"].flatten()) > 0
        has_waits = predictions["next_time"].null_count < len(predictions)
        if not (has_partners or has_waits):
            return
        rows, places, entities = _members(predictions["entities"])
        keys = entities[places == 0] + predictions["kind"].to_numpy()
        if has_partners:
            others = places > 0
            self._check_partners(
                predictions, keys ^ _hashes(predictions["relation"]), rows[others], entities[others]
            )
        if has_waits:
            self._check_waits(predictions, keys)

    def _check_partners(
        self, predictions: pa.RecordBatch, keys: np.ndarray, rows: np.ndarray, partners: np.ndarray
    ) -> None:
        """`partners` are the entities other than anchors, and `rows` their events."""
        forecasts = np.zeros((len(predictions), PARTNERS_CHECKED + 1), np.int64)  # and last, the true partner
        listed_rows, ranks, listed = _members(predictions["next_partners"])
        checked = ranks < PARTNERS_CHECKED
        forecasts[listed_rows[checked], ranks[checked]] = listed[checked]
        forecasts[rows[::-1], -1] = partners[::-1]
        known, earlier = self._partners.exchange(keys, forecasts)
        judged = known & (earlier[:, 0] != 0) & (forecasts[:, -1] != 0)
        matches = earlier[rows] == partners[:, None]
        for name, hits in (
            ("partner_first", matches[:, 0]),
            ("partner_listed", matches[:, :-1].any(axis=1)),
            ("partner_repeated", matches[:, -1]),
        ):
            self._add(name, np.bincount(rows[hits], minlength=len(keys))[judged] > 0)

    def _check_waits(self, predictions: pa.RecordBatch, keys: np.ndarray) -> None:
        times = predictions["time"].to_numpy()
        bounds = [pc.struct_field(predictions["next_time"], end).fill_null(-1) for end in ("low", "high")]
        waits = [
            np.nan_to_num(bound.to_numpy()).clip(-1, 1e11).astype(float) * MICROSECONDS for bound in bounds
        ]
        known, earlier = self._waits.exchange(
            keys, np.column_stack([times, *(each.astype(np.int64) for each in waits)])
        )
        waited, low, high = times - earlier[:, 0], earlier[:, 1], earlier[:, 2]
        self._add("wait_covered", ((low <= waited) & (waited <= high))[known & (waited > 0) & (high >= 0)])

    def _add(self, name: str, outcomes: np.ndarray) -> None:
        kept = np.concatenate([self._outcomes.get(name, outcomes[:0]), outcomes])[-OUTCOMES_KEPT:]
        self._outcomes = self._outcomes | {name: kept}  # replaced whole, since other threads read it


class _Latest:
    """The latest row of numbers for each of the most recently active keys."""

    def __init__(self, width: int) -> None:
        self._keys, self._values = np.empty(0, np.int64), np.empty((0, width), np.int64)

    def exchange(self, keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Stores the rows in order. For each, says whether its key had one before, and gives that one."""
        held = len(self._keys)
        keys, values = np.concatenate([self._keys, keys]), np.concatenate([self._values, values])
        order = np.argsort(keys, kind="stable")
        repeats = keys[order[1:]] == keys[order[:-1]]
        previous = np.full(len(keys), -1)
        previous[order[1:][repeats]] = order[:-1][repeats]
        latest = np.delete(np.arange(len(keys)), order[:-1][repeats])[-ANCHORS_KEPT:]
        self._keys, self._values = keys[latest], values[latest]
        return previous[held:] >= 0, values[previous[held:]]


def _members(lists: pa.ListArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each entity in the lists: its row, its place in that row, and a hash of it."""
    lengths = pc.list_value_length(lists).to_numpy()
    rows, members = np.repeat(np.arange(len(lists)), lengths), lists.flatten()
    places = np.arange(len(rows)) - (lengths.cumsum() - lengths)[rows]
    return rows, places, _hashes(members.field("id")) + 31 * _hashes(members.field("type"))


def _hashes(texts: pa.Array) -> np.ndarray:
    return pl.Series(texts).hash().to_numpy().view(np.int64)
