"""A shard's state, as a function of its inbox log and nothing else."""

import json
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pyarrow as pa

from graphtide.config.options import Shard
from graphtide.config.settings import Settings
from graphtide.engine import Engine
from graphtide.model import Model
from graphtide.state.snapshots import GradualSnapshot
from graphtide.store.chunks import Arrays, nested, part_of
from graphtide.store.erasures import Erasure
from graphtide.store.snapshots import Snapshot
from graphtide_schemas.codec import decode, decode_query, encode, encode_predictions
from graphtide_schemas.many_sources import has_many_sources
from graphtide_schemas.queries import Answer, Query
from graphtide_workers.inbox.dealing import anchor_owners, is_graph_wide
from graphtide_workers.inbox.erased import naming
from graphtide_workers.inbox.intake import Intake
from graphtide_workers.inbox.messages import (
    QUERY_LANE,
    Absorb,
    Block,
    Erase,
    Erased,
    Message,
    Part,
    Release,
    Summaries,
    Switch,
    events_of,
    joined,
)
from graphtide_workers.runtime.isolation import Poisoned, suspecting_records
from graphtide_workers.shard.caution import apply_apart
from graphtide_workers.shard.erasing import Erasing
from graphtide_workers.shard.merging import merge_answers

log = logging.getLogger(__name__)

# Summaries lie between the blocks, and taking each in at once would cut the engine's batches small when a
# shard is behind. So they wait for this many rows, or for the shard's own Absorb: both are places in the log.
_ROWS_BEFORE_SUMMARIES = 512

LoadModel = Callable[[str], Model]


class Refusal(NamedTuple):
    router: int
    row: pa.RecordBatch
    reason: str


@dataclass
class Output:
    """All that one transaction sends."""

    scored: list[tuple[pa.RecordBatch, pa.RecordBatch]] = field(default_factory=list)  # events, predictions
    answers: list[Answer] = field(default_factory=list)
    messages: list[tuple[int, Message]] = field(default_factory=list)  # to the inbox of that shard
    refusals: list[Refusal] = field(default_factory=list)
    resends: int = 0
    query_seconds: float = 0.0


class ShardState:
    def __init__(self, shard: Shard, engine: Engine, version: str, load_model: LoadModel) -> None:
        self.engine = engine
        self.model_version = version
        self._copy: GradualSnapshot | None = None
        self.intake = Intake()
        self.erasing = Erasing()
        self._shard = shard
        self._load_model = load_model
        self._parts: dict[str, list[tuple[int, str]]] = {}  # answers to graph-wide queries, until all are in
        self._summaries: list[bytes] = []
        self._rows_since_summary = 0
        self._suspects: list[tuple[int, pa.RecordBatch]] | None = None  # in `apply_carefully`, by router

    @classmethod
    def empty(cls, shard: Shard, version: str, settings: Settings, load_model: LoadModel) -> Self:
        engine = Engine(load_model(version), settings.outputs, settings.capacity, shard)
        return cls(shard, engine, version, load_model)

    @classmethod
    def restore(cls, shard: Shard, snapshot: Snapshot, settings: Settings, load_model: LoadModel) -> Self:
        model, arrays = load_model(snapshot.model_version), snapshot.arrays
        engine = Engine.restore(model, part_of(arrays, "engine"), settings.outputs, settings.capacity, shard)
        state = cls(shard, engine, snapshot.model_version, load_model)
        state.intake = Intake.restore(part_of(arrays, "intake"), engine.clock)
        state._parts, state._rows_since_summary = json.loads(arrays["waiting"].tobytes())
        state.erasing = (
            Erasing(**json.loads(arrays["erasing"].tobytes())) if "erasing" in arrays else Erasing()
        )
        state._summaries = [array.tobytes() for array in part_of(arrays, "summaries").values()]
        return state

    def snapshot(self) -> Arrays:
        return self._with_engine(self.engine.snapshot())

    def snapshot_gradually(self, seconds: float) -> Arrays | None:
        """Copies for about that long. Returns the snapshot once it is whole, as of this call."""
        if self._copy is None or self._copy.state is not self.engine.state:
            self._copy = GradualSnapshot(self.engine.state)
        if (arrays := self._copy.step(seconds)) is None:
            return None
        self._copy = None
        return self._with_engine(arrays)

    def _with_engine(self, engine: Arrays) -> Arrays:
        waiting = np.frombuffer(json.dumps([self._parts, self._rows_since_summary]).encode(), np.uint8)
        summaries = {str(place): np.frombuffer(each, np.uint8) for place, each in enumerate(self._summaries)}
        parts = nested(engine=engine, intake=self.intake.snapshot(), summaries=summaries)
        erasing = np.frombuffer(json.dumps(asdict(self.erasing)).encode(), np.uint8)
        return parts | {"waiting": waiting, "erasing": erasing}

    def notes(self) -> dict[str, Any]:
        """What commands read of a snapshot without loading it."""
        return {**self.intake.note(), "erased": self.erasing.finished, "found": self.erasing.found}

    def apply(self, messages: Iterable[Message], output: Output | None) -> None:
        """Without `output` it replays: the state changes alike, and nothing is predicted or sent."""
        rows: list[pa.RecordBatch] = []
        has_new_summaries = False
        for message in map(self.intake.pieces.whole, messages):
            if isinstance(message, Block):
                if self._suspects is not None:
                    self._suspects.append((message.router, message.rows))
                rows.append(self.intake.admit(message))
                self._rows_since_summary += len(rows[-1]) if self._summaries else 0
                if self._rows_since_summary < _ROWS_BEFORE_SUMMARIES:
                    continue
            match message:
                case Summaries(payload) if not self.erasing.unheard:
                    self._summaries.append(payload)
                    has_new_summaries = True
                case Part():
                    self._collect(message, output)
                    self.erasing.check(self._parts)
                case Release(offsets):
                    rows.append(self.intake.release_up_to(offsets))
                case Erase(erasure):
                    self._erase(Erasure.model_validate_json(erasure), rows, output)
                case Erased():
                    self.erasing.hear(self._parts)
                case Switch(version) if version != self.model_version:
                    self._apply_rows(rows, output)
                    self.engine.switch(self._load_model(version))
                    self.model_version = version
                case Block() | Absorb() if self._summaries:
                    self._apply_rows(rows, output)
                    self._absorb()
        self._apply_rows(rows, output)
        summaries = self.engine.summaries() if self._shard.count > 1 else {}
        if output:
            output.messages += [(shard, Summaries(payload)) for shard, payload in summaries.items()]
            if has_new_summaries and self._summaries:
                output.messages.append((self._shard.index, Absorb()))

    def apply_carefully(self, messages: Iterable[Message], output: Output) -> None:
        """As `apply`, but far slower, and an event that makes the engine fail is left out and refused."""
        self._suspects = self.intake.held()
        self.apply(messages, output)
        self._suspects = None

    def _erase(self, erasure: Erasure, rows: list[pa.RecordBatch], output: Output | None) -> None:
        if erasure.number <= self.erasing.obeyed:  # a command that was run again sent it twice
            return
        # Rows that wait and name the entities were accepted, so they get their predictions first.
        rows.append(self.intake.take_out(lambda waiting, _: naming(erasure, waiting)))
        self._apply_rows(rows, output)
        self._summaries = []
        self._rows_since_summary = 0
        self.erasing.obey(erasure, self.engine, self._shard)
        if output and self._shard.count > 1:
            output.messages += [(shard, Erased()) for shard in range(self._shard.count)]

    def _absorb(self) -> None:
        def absorb(engine: Engine, start: int, end: int) -> None:
            for payload in self._summaries[start:end]:
                engine.absorb(payload)

        for failure in self._change_engine(len(self._summaries), absorb).values():
            log.error("Another shard's summary is passed over.", exc_info=failure)
        self._summaries, self._rows_since_summary = [], 0

    def _apply_rows(self, batches: list[pa.RecordBatch], output: Output | None) -> None:
        """Takes them out of the list."""
        rows = joined(batches)
        batches.clear()
        is_query = rows["lane"].to_numpy() == QUERY_LANE
        if output is None:
            if not is_query.all():
                self.engine.replay(events_of(rows.filter(~is_query) if is_query.any() else rows))
            return
        is_silent = rows["silent"].to_numpy(zero_copy_only=False)
        changes = np.flatnonzero(np.diff(is_query + 2 * is_silent, prepend=-1, append=-1))
        for start, end in pairwise(changes):
            run = rows.slice(start, end - start)
            if is_query[start]:
                for query, offset in zip(run["query"].to_pylist(), run["offset"].to_pylist(), strict=True):
                    self._ask(query, offset, output)
            else:
                self._apply_events(run, is_silent[start], output)

    def _apply_events(self, rows: pa.RecordBatch, is_silent: bool, output: Output) -> None:
        def apply(engine: Engine, start: int, end: int) -> None:
            events = events_of(rows.slice(start, end - start))
            if is_silent:
                return engine.replay(events)
            predictions = engine.process(events)
            if self._suspects is not None:
                encode_predictions(predictions)  # which could fail as well
            output.scored.append((events, predictions))

        for place, failure in self._change_engine(len(rows), apply).items():
            row = rows.slice(place, 1)
            log.error("The event %s is left out.", row["event_id"][0], exc_info=failure)
            if anchor_owners(row, self._shard.count)[0] == self._shard.index:
                output.refusals.append(Refusal(self._router_of(row), row, str(failure)))

    def _change_engine(self, count: int, work: Callable[[Engine, int, int], object]) -> dict[int, Poisoned]:
        if self._suspects is None:
            work(self.engine, 0, count)
            return {}
        self.engine, failures = apply_apart(self.engine, count, work)
        return failures

    def _router_of(self, row: pa.RecordBatch) -> int:
        offset = row["offset"][0].as_py()
        return next(
            router
            for router, rows in self._suspects or ()
            for place in np.flatnonzero(rows["offset"].to_numpy() == offset)
            if rows.slice(place, 1).equals(row)
        )

    def _ask(self, encoded: bytes, offset: int, output: Output) -> None:
        started = time.perf_counter()
        query = decode_query(encoded)
        if has_many_sources(query):
            # Other shards own some of them, and so many at once would keep events waiting.
            error = f"on the queries topic, {query.question} takes one source: send a query for each"
            answer = Answer(query.query_id, query.question, self.model_version, error=error)
        else:
            answer = self._answer(query, lambda: self.engine.answer(query))
        output.query_seconds += time.perf_counter() - started
        if self._shard.count == 1 or not is_graph_wide(query):
            output.answers.append(answer)
        else:
            part = Part(f"{offset} {encoded.hex()}", self._shard.index, encode(answer))
            output.messages.append((offset % self._shard.count, part))

    def _answer(self, query: Query, find: Callable[[], Answer]) -> Answer:
        """A query changes no state, so one that fails must not stop the shard, at every replay, for ever."""
        try:
            with suspecting_records():
                answer = find()
                encode(answer)
            return answer
        except Exception as error:
            log.exception("The query %r failed.", query.query_id)
            return Answer(query.query_id, query.question, self.model_version, error=f"it failed: {error}")

    def _collect(self, part: Part, output: Output | None) -> None:
        parts = self._parts.setdefault(part.query, [])
        parts.append((part.shard, part.answer.hex()))
        if len(parts) < self._shard.count:
            return
        del self._parts[part.query]
        if output:
            query = decode_query(bytes.fromhex(part.query.split()[1]))
            answers = [
                cast(Answer, decode(bytes.fromhex(answer)))
                for _, answer in sorted(parts, key=lambda each: each[0])
            ]
            output.answers.append(self._answer(query, lambda: merge_answers(query, answers)))
