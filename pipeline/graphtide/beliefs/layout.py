"""The shape of a belief model: its types, seats, time scales and columns."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from graphtide.config.beliefs import Plugins, configured
from graphtide.config.ontology import Ontology, Target
from graphtide.features.attributes import Encoding
from graphtide.features.layout import lineage_of
from graphtide.state.clock import in_order
from graphtide_schemas.columns import EventSource
from graphtide_schemas.kinds import DEFAULT_TYPE, MICROSECONDS, Kind

ANY = "*"
NONE = -1
MEETINGS = (Kind.INTERACTION, Kind.ADD_EDGE, Kind.UPDATE_EDGE)
Preset = Literal["full", "paper", "intrinsic"]

_MAX_TYPES = 32
_MAX_RELATIONS = 12
_MAX_SEATS_A_TYPE = 12
_MAX_TRANSIENT_LINKS = 16
_SAMPLE_PIECES = 64
_SAMPLE_PIECE = 2048
_DAY = 86_400 * MICROSECONDS


class Seat(NamedTuple):
    """A role in an interaction type, as taken by one entity type."""

    relation: str
    role: str
    type: str


class Head(NamedTuple):
    """A target as estimated for one entity type.

    A derived head gives a card the risk of its next payment, though only payments have labels.
    """

    target: int
    type: int
    derived: bool


class BeliefLayout(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    lineage: str = ""  # of the first weights: learned states mean nothing to a model from others
    preset: Preset = "full"
    time: Literal["markov", "lookback"] = "markov"
    plugins: Plugins = Plugins()
    width: int = Field(default=16, ge=1, le=1024)
    ontology: Ontology
    types: tuple[str, ...]
    seats: tuple[Seat, ...]
    encoding: Encoding | None = None  # None before any data: attributes are then hashed
    scales: tuple[PositiveInt, PositiveInt, PositiveInt] = (_DAY, 4 * _DAY, 16 * _DAY)  # microseconds
    usual_gap: int = MICROSECONDS
    transient_links: int = Field(default=8, ge=1, le=_MAX_TRANSIENT_LINKS)

    @classmethod
    def declared(cls, ontology: Ontology, preset: Preset = "full") -> Self:
        """For a stream of which nothing has been seen."""
        seats = Counter(_declared_seats(ontology))
        types = _declared_types(ontology) if ontology.entities else (DEFAULT_TYPE,)
        seats.update(Seat(ANY, ANY, name) for name in types if name not in {seat.type for seat in seats})
        return cls._of(ontology, preset, types, seats)

    @classmethod
    def fit(cls, events: EventSource, ontology: Ontology, preset: Preset = "full", seed: int = 0) -> Self:
        sample = _sample(events)
        sample = sample.filter(pc.not_equal(sample["kind"], Kind.LABEL.value))
        if not len(sample):
            return cls.declared(ontology, preset)
        meetings = sample.filter(np.isin(sample["kind"].to_numpy(), MEETINGS))
        seen = Counter(sample["participants"].flatten().field("type").to_pylist())
        types = tuple(dict.fromkeys([*_declared_types(ontology), *dict(seen.most_common(_MAX_TYPES))]))
        times = sample["time"].to_numpy()
        first, last = np.quantile(times[in_order(times)], [0.01, 0.99])
        span = max(int(last - first), 64)
        largest = pc.max(pc.list_value_length(meetings["participants"])).as_py() or 1
        lasting = largest - any(map(ontology.is_transient, types))
        return cls._of(
            ontology,
            preset,
            types,
            _seen_seats(meetings) + Counter(_declared_seats(ontology)),
            seed,
            encoding=Encoding.fit(sample["attributes"]),
            scales=(span // 64, span // 16, span // 4),
            usual_gap=span // len(events),
            transient_links=int(np.clip(lasting, 2, _MAX_TRANSIENT_LINKS)),
        )

    @classmethod
    def _of(
        cls,
        ontology: Ontology,
        preset: Preset,
        types: tuple[str, ...],
        seats: Counter[Seat],
        seed: int = 0,
        **fitted: object,
    ) -> Self:
        options = configured()
        given = {"preset": preset, "time": options.time, "plugins": options.plugins, "ontology": ontology}
        layout = cls.model_validate({**given, "types": types, "seats": _kept(seats, types), **fitted})
        return layout.model_copy(update={"lineage": lineage_of(layout, seed)})

    @property
    def hops(self) -> int:
        """Rounds of space and extrinsic time aggregation. The paper's one round reads its own output."""
        return {"full": 2, "paper": 1, "intrinsic": 0}[self.preset]

    @cached_property
    def targets(self) -> list[tuple[str, Target]]:
        return list(self.ontology.targets.items())

    @cached_property
    def relations(self) -> list[str]:
        return list(dict.fromkeys(seat.relation for seat in self.seats))

    @cached_property
    def lanes(self) -> list[tuple[str, str]]:
        """Each (entity type, interaction type) that has an extrinsic state (Eq. 4)."""
        return list(dict.fromkeys((seat.type, seat.relation) for seat in self.seats))

    @cached_property
    def heads(self) -> list[Head]:
        labelled = {target.entity for _, target in self.targets}
        heads = []
        for number, (_, target) in enumerate(self.targets):
            heads.append(Head(number, self.types.index(target.entity), False))
            if self.ontology.is_transient(target.entity):
                others = [name for name in self.counterparts(target.entity) if name not in labelled]
                heads += [Head(number, self.types.index(name), True) for name in others]
        return heads

    def counterparts(self, entity_type: str) -> list[str]:
        """The lasting types that `entity_type` meets."""
        relations = {seat.relation for seat in self.seats if seat.type == entity_type}
        met = dict.fromkeys(seat.type for seat in self.seats if seat.relation in relations)
        return [name for name in met if not self.ontology.is_transient(name)]


def places(keys: list[str]) -> np.ndarray:
    """For each key, how many equal ones come before it. A last entry is what NONE indexes."""
    return np.array([*(keys[:index].count(key) for index, key in enumerate(keys)), NONE], np.int64)


def _declared_types(ontology: Ontology) -> tuple[str, ...]:
    targeted = [target.entity for target in ontology.targets.values()]
    seated = [seat.type for seat in _declared_seats(ontology)]
    return tuple(dict.fromkeys([*ontology.entities, *targeted, *seated]))


def _declared_seats(ontology: Ontology) -> Iterator[Seat]:
    for relation, interaction in ontology.interactions.items():
        for name, role in interaction.roles.items():
            yield Seat(relation, name, role.type)


def _seen_seats(meetings: pa.RecordBatch) -> Counter[Seat]:
    members = meetings["participants"].flatten()
    relations = meetings["relation"].take(pc.list_parent_indices(meetings["participants"]))
    table = pa.table([relations, members.field("role"), members.field("type")], names=Seat._fields)
    counted = table.group_by(Seat._fields, use_threads=False).aggregate([([], "count_all")]).to_pylist()
    return Counter({Seat(*(row[name] for name in Seat._fields)): row["count_all"] for row in counted})


def _kept(seats: Counter[Seat], types: tuple[str, ...]) -> tuple[Seat, ...]:
    """The commonest seats. The rest of each type share one."""
    ranked = [seat for seat, _ in seats.most_common() if seat.type in types]
    relations = list(dict.fromkeys(seat.relation for seat in ranked))[:_MAX_RELATIONS]
    taken: Counter[str] = Counter()
    kept = set()
    for seat in ranked:
        fits = seat.relation in relations and taken[seat.type] < _MAX_SEATS_A_TYPE
        taken[seat.type] += fits
        kept.add(seat if fits else Seat(ANY, ANY, seat.type))
    return tuple(sorted(kept))


def _sample(events: EventSource) -> pa.RecordBatch:
    if len(events) <= _SAMPLE_PIECES * _SAMPLE_PIECE:
        return events.slice(0, len(events))
    starts = np.linspace(0, len(events) - _SAMPLE_PIECE, _SAMPLE_PIECES).astype(int)
    return pa.concat_batches([events.slice(int(start), _SAMPLE_PIECE) for start in starts])
