"""The anomaly score at work on a shard's state."""

from collections import deque
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from graphtide.alerts import columns, counting, judging, kept, scoring, verdicts
from graphtide.alerts.columns import CREDIT, FITTED_AT_EVENT, IN_FORCE, IS_STALE, PREFIX, RINGS, Kept
from graphtide.alerts.floods import Buckets
from graphtide.alerts.judging import Examples, Judge
from graphtide.alerts.reasons import Findings, explain
from graphtide.alerts.reference import References
from graphtide.alerts.verdicts import Verdict, Verdicts
from graphtide.compiled.hashing import hashes
from graphtide.events.assessment import IS_EDGE_KIND, Assessment
from graphtide.state.admission import Admitted
from graphtide.state.state import State
from graphtide.state.walk import Observations
from graphtide.tables.arrow import flattened, name_of
from graphtide.tables.columns import View
from graphtide.tables.names import digests
from graphtide_schemas.kinds import MICROSECONDS, Entity

# A fit takes milliseconds, so a stream of verdicts must not get one each. A fit costs one credit.
_MOST_CREDIT = 16
_EVENTS_A_CREDIT = 1024
_SECONDS_A_CREDIT = 1.0
_REFERENCE_ROWS = 65_536
_SORTS = {"boolean": counting.BOOLEAN, "text": counting.CATEGORY}


class Watch:
    """Scores the events that a shard owns, and learns from them what is usual."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.verdicts = Verdicts(state)
        self._waiting: deque[Verdict] = deque()
        encoding = state.layout.encoding
        state.declare(state.nodes, columns.NODE_COLUMNS)
        state.declare(state.stream, columns.stream_columns(encoding.column_names))
        for name, cap in zip(RINGS, kept.caps(state), strict=True):
            ring = state.tables[name]
            state.declare(ring, columns.KEPT_COLUMNS)
            ring.truncate(min(ring.size, cap))
        state.declare(state.verdicts, columns.VERDICT_COLUMNS)
        sorts = [_SORTS.get(field.sort, counting.NUMBER) for field in encoding.fields for _ in field.center]
        self._sorts = np.array(sorts, np.int64)
        self._bytes = digests(encoding.column_names) % columns.ATTRIBUTE_BYTES

    def take_verdicts(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The batch without its verdicts, which `follow` hears at their places, or else `finish`."""
        batch, self._waiting = verdicts.take_verdicts(self._state, batch)
        return batch

    def finish(self) -> None:
        while self._waiting:
            self.verdicts.hear(self._waiting.popleft())

    def follow(
        self, admitted: Admitted, seen: Observations, assessment: Assessment | None, on_trial: bool = False
    ) -> Findings:
        """Scores events that have just been walked. On trial, it changes only the stream's and their rows."""
        state = self._state
        events = admitted.events
        count = len(events.kind)
        _, participants = flattened(admitted.batch["participants"])
        roles = digests(participants.field("role"))[events.members]
        counted = self._count(admitted, seen, roles, on_trial)
        names = scoring.Names(
            events=hashes(admitted.event_batch["event_id"]),
            roles=roles,
            entities=state.entities.arrays["digest"][admitted.rows.slots[events.members]],
            known_roles=state.stream.arrays["alerts.roles"][0],
        )
        surprises = _surprises(admitted, seen, assessment)
        scores = scoring.Scores.blank(len(surprises.timing), len(events.slots))
        buckets = state.nodes.view(Buckets, PREFIX)
        references = self._of_stream(References)
        judge = self._of_stream(Judge)
        before = state.total("events") - count
        start = 0
        while start < count:
            while self._waiting and self._waiting[0].after <= before + start:
                self.verdicts.hear(self._waiting.popleft())
            stop = min(self._waiting[0].after - before, count) if self._waiting else count
            if judge.fit[IS_STALE]:
                stop = start + self._fit_if_due(before + start, events.time[start:stop])
            rings = kept.with_room(state, 0 if on_trial else stop - start)
            scoring.score(
                references, buckets, judge, rings, events, names, counted, surprises, scores, start, stop
            )
            kept.note_sizes(state, rings)
            start = stop
        return Findings(admitted, participants, counted, surprises, scores, assessment)

    def columns(self, findings: Findings, reasons_above: float) -> dict[str, pa.Array]:
        """Its columns of PREDICTIONS."""
        return {
            "anomaly": pa.array(findings.scores.anomaly),
            "about": pa.array(findings.scores.about),
            "reasons": explain(findings, self._state.layout.encoding, reasons_above),
        }

    def _of_stream(self, fields: type[View]) -> View:
        arrays = self._state.stream.arrays
        return fields(*(arrays[PREFIX + name][0] for name in fields._fields))  # type: ignore[attr-defined]

    def _count(
        self, admitted: Admitted, seen: Observations, roles: np.ndarray, on_trial: bool
    ) -> counting.Counted:
        state = self._state
        events = admitted.events
        stream = state.stream.arrays
        counted = counting.Counted.blank(len(events.kind), seen.meetings)
        counting.count(
            state.nodes.view(counting.Counters),
            self._company(events.offsets, on_trial),
            counting.AttributeColumns(self._sorts, self._bytes, stream["alerts.frequencies"][0]),
            counting.Stream(stream["alerts.began"], stream["alerts.counted"], stream["alerts.traffic"][0]),
            events,
            roles,
            counted,
            np.empty(len(columns.WINDOW_SECONDS)),
        )
        return counted

    def _company(self, offsets: np.ndarray, on_trial: bool) -> counting.Company:
        """Its columns take memory, so they wait for the first event with three participants."""
        nodes = self._state.nodes
        if columns.COMPANY_COLUMNS[0].name not in nodes.columns:
            is_needed = (offsets[1:] - offsets[:-1]).max(initial=0) > 2
            if on_trial or not is_needed:
                return counting.Company(
                    *(each.blank(nodes.size * is_needed) for each in columns.COMPANY_COLUMNS)
                )
            self._state.declare(nodes, columns.COMPANY_COLUMNS)
        return nodes.view(counting.Company, PREFIX)

    def _fit_if_due(self, first_event: int, times: np.ndarray) -> int:
        """Fits if the first of these events is due for it. Returns how many may then be scored."""
        stream = self._state.stream
        notes = stream["alerts.fit"][0]
        fitted = stream["alerts.fitted"]
        by_events = (first_event + np.arange(len(times)) - notes[FITTED_AT_EVENT]) / _EVENTS_A_CREDIT
        by_time = (times - fitted[0]) / MICROSECONDS / _SECONDS_A_CREDIT if fitted[0] else _MOST_CREDIT
        credit = notes[CREDIT] + by_events.clip(0) + np.maximum(by_time, 0)
        if credit[0] < 1:
            return int(np.searchsorted(credit, 1))
        notes[CREDIT] = min(credit[0], _MOST_CREDIT) - 1
        notes[FITTED_AT_EVENT] = first_event
        fitted[0] = times[0] | 1
        self._fit()
        return len(times)

    def _fit(self) -> None:
        judge = self._of_stream(Judge)
        table = self.verdicts.table
        rows = judging.most_telling(self.verdicts.in_force(), table["order"], table["about"])
        judge.fit[IS_STALE] = False
        judge.fit[IN_FORCE] = len(rows)
        if not len(rows):
            judge.leaning_entities[:] = judge.leanings[:] = 0
            return
        evidence = {name: table[name][rows] for name in ("profile", "prior", "parties", "about")}
        examples = Examples(**evidence, is_attack=table["verdict"][rows] > 0)
        ring = self._state.recent_events
        # As in the references, a young stream's first events are left out.
        recent = kept.oldest_first(self._state, 0)[max(ring.size // 3, ring.size - _REFERENCE_ROWS) :]
        recent = recent[ring["event"][recent] != 0]
        judging.fit(judge, self._of_stream(References), examples, ring.view(Kept), recent)

    def erase(self, entities: Sequence[Entity]) -> None:
        """Forgets the evidence of their events, and so the verdicts on those."""
        erased = digests([name_of(entity) for entity in entities])
        for name in (*RINGS, "verdicts"):
            kept.erase(self._state.tables[name], erased)
        if self._of_stream(Judge).fit[IN_FORCE]:
            self._fit()

    def join(self, parts: Sequence[State]) -> None:
        """Takes over from the shards of another count, once their other tables have been joined."""
        kept.join(self._state, parts)
        self.verdicts.join(parts)


def _surprises(admitted: Admitted, seen: Observations, assessment: Assessment | None) -> scoring.Surprises:
    if assessment is None:
        return scoring.Surprises(seen.row, seen.offsets, *np.zeros((3, 0), np.float32))
    owned = admitted.events.owned
    timing = np.where(
        IS_EDGE_KIND[admitted.events.kind[owned]],
        -assessment.log_intensity,
        -assessment.log_rate - assessment.log_relation,
    )
    attributes = np.where(
        admitted.events.present[owned].any(axis=1), assessment.mark_surprise.sum(axis=1), np.nan
    )
    partners = -assessment.log_targets
    return scoring.Surprises(
        seen.row,
        seen.offsets,
        *(each.astype(np.float32, copy=False) for each in (timing, partners, attributes)),
    )
