"""The shape of a belief model: its types, seats, time scales and columns."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from graphtide.config.beliefs import Plugins, configured
from graphtide.config.event_members import MEETINGS, with_event_members
from graphtide.config.ontology import Ontology, Target
from graphtide.features.attributes import Encoding
from graphtide.features.counters import NODE
from graphtide.features.layout import lineage_of
from graphtide.features.readings import TARGET_FEATURES
from graphtide.state.clock import in_order
from graphtide_schemas.columns import EventSource
from graphtide_schemas.kinds import DEFAULT_TYPE, MICROSECONDS, Kind
from graphtide_schemas.verdicts import EVENT_TYPE

ANY = "*"
NONE = -1
Preset = Literal["full", "paper", "intrinsic"]

# Positions among an event's lasting parties, for each pair whose labels are counted.
PARTY_PAIRS = ((0, 1), (0, 2), (1, 2))

_MAX_CATEGORIES = 4
_MAX_PARTNERS = 2
_MAX_BLOCKS_A_TYPE = 3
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


class Reads(BaseModel):
    """What a model reads besides the statistics of an entity and its counterparts."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    amount: str | None = None  # the attribute by which the patterns of laundering are followed
    # The rest are for transient entities.
    roles_apart: bool = False  # a block for each role of a type, rather than one for the type
    pairs: int = Field(default=0, ge=0, le=len(PARTY_PAIRS))
    categories: tuple[str, ...] = ()  # the text attributes whose values have label counts
    of_anchor: tuple[str, ...] = ()  # features of the event model
    of_partner: tuple[str, ...] = ()
    partners: int = Field(default=0, ge=0, le=_MAX_PARTNERS)


class Block(NamedTuple):
    """The counterparts that a part of a reading is about."""

    type: str
    name: str  # their role, or else their type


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
    reads: Reads = Reads()
    concatenates: bool = False  # a participant brings its extrinsic states side by side (Eq. 4), not summed

    @classmethod
    def declared(cls, ontology: Ontology, preset: Preset = "full") -> Self:
        """For a stream of which nothing has been seen."""
        seats = Counter(_declared_seats(ontology))
        types = _declared_types(ontology)
        if all(map(ontology.is_transient, types)):
            types = (DEFAULT_TYPE, *types)
        seats.update(Seat(ANY, ANY, name) for name in types if name not in {seat.type for seat in seats})
        return cls._of(ontology, preset, types, seats)

    @classmethod
    def fit(cls, events: EventSource, ontology: Ontology, preset: Preset = "full", seed: int = 0) -> Self:
        sample = with_event_members(_sample(events), ontology.transient_types)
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
        seats = _seen_seats(meetings) + Counter(_declared_seats(ontology))
        encoding = Encoding.fit(sample["attributes"])
        return cls._of(
            ontology,
            preset,
            types,
            seats,
            seed,
            encoding=encoding,
            reads=_reads(ontology, encoding, seats, lasting) if preset == "full" else Reads(),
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
        given: dict[str, object] = {
            "preset": preset,
            "time": options.time,
            "plugins": options.plugins,
            "ontology": ontology,
        }
        given["concatenates"] = preset == "paper"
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

    def blocks(self, entity_type: str) -> list[Block]:
        """The parts of a reading that are about counterparts. Those of one type follow each other."""
        apart = self.reads.roles_apart and self.ontology.is_transient(entity_type)
        blocks = []
        for name in self.counterparts(entity_type):
            roles = max(_roles_of(name, self.seats), key=len)[:_MAX_BLOCKS_A_TYPE]
            blocks += [Block(name, each) for each in (roles if apart and len(roles) > 1 else [name])]
        return blocks


def _roles_of(entity_type: str, seats: Collection[Seat]) -> list[list[str]]:
    """For each interaction type, the roles that this type takes in it."""
    roles: dict[str, list[str]] = {}
    for seat in sorted(seats):
        if seat.type == entity_type:
            roles.setdefault(seat.relation, []).append(seat.role)
    return list(roles.values())


def _reads(ontology: Ontology, encoding: Encoding, seats: Collection[Seat], parties: int) -> Reads:
    """`parties` is the most lasting entities in one interaction."""
    numbers = [field for field in encoding.fields if field.sort == "number"]
    has_transfers = any(len(roles) > 1 for seat in seats for roles in _roles_of(seat.type, seats))
    amount = None
    if numbers and has_transfers and configured().laundering:
        amount = max(numbers, key=lambda field: field.knee > 0).name  # amounts have a long tail
    if not ontology.labels_events:
        return Reads(amount=amount)
    return Reads(
        amount=amount,
        roles_apart=True,
        pairs=sum(second < parties for _, second in PARTY_PAIRS),
        categories=tuple(field.name for field in encoding.fields if field.sort == "text")[:_MAX_CATEGORIES],
        of_anchor=NODE.readable,
        of_partner=TARGET_FEATURES,
        partners=int(np.clip(parties - 1, 0, _MAX_PARTNERS)),
    )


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
        if ontology.is_transient(EVENT_TYPE) and EVENT_TYPE not in interaction.roles:
            yield Seat(relation, EVENT_TYPE, EVENT_TYPE)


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
