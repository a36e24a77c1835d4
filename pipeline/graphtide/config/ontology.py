"""What the graph is made of: entity types, interaction types and targets, and a file's column mapping.

The world stays open: a type that is not declared is still accepted, with its first participant as anchor.
"""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from graphtide.config.event_members import with_event_members
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import DEFAULT_TYPE, Kind
from graphtide_schemas.verdicts import EVENT_TYPE

Sort = Literal["number", "boolean", "text", "vector"]
TimeUnit = Literal["d", "h", "m", "s", "ms", "us", "ns"]
# Not stored unless it is set: a model's version is a digest of all that it stores, its ontology included.
_IF_SET = Field(exclude_if=lambda value: not value)


class OntologyError(GraphtideError):
    """An ontology file cannot be read, or contradicts itself."""


class Declaration(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class EntityType(Declaration):
    attributes: dict[str, Sort] = {}
    transient: bool = False  # appears in one interaction only, as a payment does


class Role(Declaration):
    type: str = DEFAULT_TYPE
    many: bool = False
    attributes: tuple[str, ...] = ()  # the interaction's attributes that describe this participant


class InteractionType(Declaration):
    roles: dict[str, Role] = Field(min_length=1)
    anchor: str  # the role whose entity keys the prediction
    attributes: dict[str, Sort] = {}

    @model_validator(mode="before")
    @classmethod
    def _anchor_defaults_to_first_role(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("roles"), dict):
            return {"anchor": next(iter(given["roles"]), ""), **given}
        return given


class Target(Declaration):
    entity: str = DEFAULT_TYPE
    classes: tuple[str, ...] = ()  # empty: a number
    risk: str | None = None  # the one of two classes that is the risk. Default: see BeliefModel.risk_class


class Columns(Declaration):
    """How a file's rows become events. What is left unset is found by its usual name."""

    time: str | None = None
    source: str | None = None
    target: str | None = None
    op: str | None = None
    relation: str | None = None
    event_id: str | None = None
    roles: dict[str, str] = {}  # role to column, in place of source and target
    interaction: str | None = None  # the type of every row, when there is no relation column
    list_separator: str = Field(default="|", min_length=1)
    attributes: dict[str, Sort] = {}
    ignore: tuple[str, ...] = ()
    names: tuple[str, ...] = ()  # for a file without a header
    time_unit: TimeUnit | None = None
    time_format: str | None = None
    time_zone: str = "UTC"
    decimal: Literal[".", ","] | None = None
    clock: Annotated[str | None, _IF_SET] = None  # the time of day, where `time` holds only the date
    encoding: Annotated[str | None, _IF_SET] = None
    delimiter: Annotated[str | None, _IF_SET] = None
    records: Annotated[str | None, _IF_SET] = None  # the key in a JSON document that holds the rows
    sheet: Annotated[str | None, _IF_SET] = None
    label_column: Annotated[str | None, _IF_SET] = None
    label_entity: Annotated[str | None, _IF_SET] = None
    label_time: Annotated[str | None, _IF_SET] = None
    label_delay: Annotated[float, _IF_SET, Field(ge=0)] = 0  # seconds, for the events' own `label_column`
    keep: Annotated[tuple[str, ...], _IF_SET] = ()  # attributes, however much they look like labels


class Ontology(Declaration):
    entities: dict[str, EntityType] = {}
    interactions: dict[str, InteractionType] = {}
    targets: dict[str, Target] = {}
    columns: Columns = Columns()

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            return cls.model_validate(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
        except ValidationError as error:
            raise OntologyError(f"{path}: {describe(error)}") from None
        except (OSError, ValueError) as error:
            raise OntologyError(f"{path}: {error}") from None

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_defaults=True))

    @model_validator(mode="before")
    @classmethod
    def _events_need_no_declaring(cls, given: Any) -> Any:
        targets = given.get("targets") if isinstance(given, dict) else None
        for target in targets.values() if isinstance(targets, dict) else ():
            entity = target.get("entity") if isinstance(target, dict) else getattr(target, "entity", None)
            entities = given.get("entities", {})
            if entity == EVENT_TYPE and isinstance(entities, dict) and EVENT_TYPE not in entities:
                return given | {"entities": entities | {EVENT_TYPE: EntityType(transient=True)}}
        return given

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if problems := list(self._problems()):
            raise ValueError("; ".join(problems))
        return self

    def _problems(self) -> Iterator[str]:
        known = {DEFAULT_TYPE, *self.entities}
        for name, interaction in self.interactions.items():
            anchor = interaction.roles.get(interaction.anchor)
            if anchor is None:
                yield f"interactions.{name}: the anchor {interaction.anchor!r} is not one of its roles"
            elif self.is_transient(anchor.type):
                yield f"interactions.{name}: the anchor must be long-lived, but {anchor.type!r} is transient"
            for role_name, role in interaction.roles.items():
                if role.type not in known:
                    yield f"interactions.{name}.roles.{role_name}: no entity type {role.type!r} is declared"
        for name, target in self.targets.items():
            if target.entity not in known:
                yield f"targets.{name}: no entity type {target.entity!r} is declared"
            if len(target.classes) == 1 or len(set(target.classes)) < len(target.classes):
                yield f"targets.{name}: give two or more distinct classes, or none for a number"
            if target.risk is not None and (len(target.classes) != 2 or target.risk not in target.classes):
                yield f"targets.{name}: the risk {target.risk!r} must be one of exactly two classes"

    def is_transient(self, entity_type: str) -> bool:
        return entity_type in self.entities and self.entities[entity_type].transient

    @property
    def transient_types(self) -> tuple[str, ...]:
        return tuple(filter(self.is_transient, self.entities))

    @property
    def labels_events(self) -> bool:
        """Whether some target is of a transient type."""
        return any(self.is_transient(target.entity) for target in self.targets.values())

    def attribute_sorts(self) -> dict[str, Sort]:
        """Every declared attribute, by name."""
        return dict(self._attributes())

    def _attributes(self) -> list[tuple[str, Sort]]:
        owners: list[EntityType | InteractionType | Columns] = [
            *self.entities.values(),
            *self.interactions.values(),
            self.columns,
        ]
        return [each for owner in owners for each in owner.attributes.items()]

    def declared_numbers(self) -> tuple[str, ...]:
        """The attributes that are declared as numbers, and nowhere as anything else."""
        others = {name for name, sort in self._attributes() if sort != "number"}
        return tuple(name for name in self.attribute_sorts() if name not in others)

    def arranged(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Each row with its anchor first and, if events take labels by id, with itself as a participant."""
        return with_event_members(self.anchor_first(batch), self.transient_types)

    def anchor_first(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Moves each interaction's anchor to the front of its participants. The others keep their order."""
        if not self.interactions or not len(batch):
            return batch
        participants = batch["participants"]
        members = participants.flatten()
        rows = pc.list_parent_indices(participants).to_numpy()
        anchors = pa.array([interaction.anchor for interaction in self.interactions.values()])
        wanted = anchors.take(pc.index_in(batch["relation"], pa.array(list(self.interactions))))
        matches = pc.equal(members.field("role"), wanted.take(rows)).fill_null(False)
        is_interaction = batch["kind"].to_numpy()[rows] == Kind.INTERACTION
        found = np.flatnonzero(matches.to_numpy(zero_copy_only=False) & is_interaction)
        found = found[np.diff(rows[found], prepend=-1) > 0]
        offsets = participants.offsets.to_numpy() - participants.offsets[0].as_py()
        if np.array_equal(found, offsets[rows[found]]):
            return batch
        rank = 2 * rows + 1
        rank[found] -= 1
        moved = pa.ListArray.from_arrays(offsets, members.take(np.argsort(rank, kind="stable")))
        return batch.set_column(batch.schema.get_field_index("participants"), "participants", moved)

    def conflicts_with(self, earlier: "Ontology") -> list[str]:
        """What was removed or changed since `earlier`. Empty if this ontology only adds to it."""
        before, after = (each.model_dump(exclude={"columns"}) for each in (earlier, self))
        return list(_changes(before, after, ()))


def describe(error: ValidationError) -> str:
    return "; ".join(
        ": ".join(filter(None, (".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, "))))
        for each in error.errors()
    )


def _changes(before: Any, after: Any, path: tuple[str, ...]) -> Iterator[str]:
    if isinstance(before, dict):
        for key, value in before.items():
            if key in after:
                yield from _changes(value, after[key], (*path, key))
            else:
                yield f"{'.'.join((*path, key))} was removed"
    elif before != after and path[-1] != "risk" and not _extends(before, after, path[-1]):
        yield f"{'.'.join(path)} changed from {before!r} to {after!r}"


def _extends(before: Any, after: Any, key: str) -> bool:
    # No classes means a number, so a first class changes the target rather than adding to it.
    return isinstance(before, tuple) and after[: len(before)] == before and bool(before or key != "classes")
