"""What the models read about each event, as named columns for a user's own models."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from graphtide.beliefs.engine import MemberReadings
from graphtide.beliefs.feature_names import reading_names
from graphtide.beliefs.model import BeliefModel
from graphtide.config.ontology import Ontology
from graphtide.engine import Engine
from graphtide.features.readings import SOURCE_FEATURES, target_features
from graphtide.state.admission import Admitted
from graphtide.state.walk import Observations
from graphtide.tables.arrow import flattened
from graphtide_schemas.kinds import SOURCE, TARGET, Kind


def feature_table(engine: Engine, batch: pa.RecordBatch) -> pl.DataFrame:
    """Applies a batch, and returns a row for each of its events. The engine has one shard."""
    model = engine.model
    tables = []
    for admitted, seen, readings in engine.observe(batch):
        parts = [*_anchor(seen, model.ontology), *_partners(engine, admitted, seen)]
        if model.beliefs and readings:
            parts += _neighbourhoods(model.beliefs, admitted, readings)
        tables.append(pl.DataFrame({part.name: part for part in parts}))
    return pl.concat(tables)


def _columns(values: np.ndarray, rows: np.ndarray, length: int, names: list[str | None]) -> list[pl.Series]:
    """Spreads `values` over these rows, and leaves the others null."""
    spread = np.full((len(names), length), np.nan, np.float32)
    spread[:, rows] = values.T
    return [
        pl.Series(name, cells, nan_to_null=True) for name, cells in zip(names, spread, strict=True) if name
    ]


def _anchor(seen: Observations, ontology: Ontology) -> list[pl.Series]:
    anchors = {each.anchor for each in ontology.interactions.values()} or {SOURCE}
    role = next(iter(anchors)) if len(anchors) == 1 else "anchor"
    names: list[str | None] = [
        each if each.startswith("stream.") else f"{role}.{each}" for each in SOURCE_FEATURES
    ]
    length = len(seen.source.features)
    return _columns(seen.source.features, np.arange(length), length, names)


def _partner_roles(ontology: Ontology) -> list[str]:
    roles = [
        name
        for interaction in ontology.interactions.values()
        for name, role in interaction.roles.items()
        if name != interaction.anchor and not ontology.is_transient(role.type)
    ]
    return list(dict.fromkeys(roles)) if ontology.interactions else [TARGET]


def _partners(engine: Engine, admitted: Admitted, seen: Observations) -> Iterator[pl.Series]:
    """For each role, its first participant, and that one's past with the anchor."""
    rows = admitted.rows
    events = admitted.events
    length = len(events.kind)
    row = np.repeat(np.arange(len(rows.kind)), np.diff(rows.offsets))
    members = pl.DataFrame(
        {
            "event": _event_of_row(admitted)[row],
            "role": flattened(admitted.batch["participants"])[1].field("role"),
            "node": engine.state.entities["node"][rows.slots],
        }
    ).filter(rows.kind[row] != Kind.LABEL)
    # The walk reads an event's partners in an order of its own.
    partners = pl.DataFrame(
        {
            "event": np.repeat(np.arange(length), np.diff(seen.offsets)),
            "node": np.delete(events.slots, events.offsets[:-1]),
        }
    ).with_row_index("reading")
    members = members.join(partners, on=["event", "node"], maintain_order="left")
    features = target_features(engine.state.layout)
    for role in _partner_roles(engine.model.ontology):
        own = members.filter(role=role).unique("event", keep="first")
        values = seen.targets.features[own["reading"].to_numpy()]
        yield from _columns(values, own["event"].to_numpy(), length, [f"{role}.{each}" for each in features])


def _neighbourhoods(model: BeliefModel, admitted: Admitted, read: MemberReadings) -> Iterator[pl.Series]:
    """For each labelled type, the habits and labels around its first participant."""
    for entity_type in dict.fromkeys(target.entity for _, target in model.layout.targets):
        own = np.flatnonzero(read.type == model.layout.types.index(entity_type))
        own = own[np.argsort(read.origin[own])]
        rows, firsts = np.unique(read.row[own], return_index=True)
        names = [name and f"{entity_type}.{name}" for name in reading_names(model, entity_type)]
        events = _event_of_row(admitted)[rows]
        yield from _columns(read.readings[own[firsts]], events, len(admitted.events.kind), names)


def _event_of_row(admitted: Admitted) -> np.ndarray:
    return np.cumsum(admitted.rows.kind != Kind.LABEL) - 1
