"""Runs frames and single records through an engine."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from graphtide.engine import Engine
from graphtide.files import FileError
from graphtide.files.formats import Source
from graphtide.frames.conversion import (
    has_column,
    is_one_for_each_row,
    like,
    names_column,
    noted_events,
    with_column,
)
from graphtide.frames.features import feature_table
from graphtide.frames.flat import flat_table
from graphtide.frames.threads import one_thread
from graphtide.model import Model
from graphtide_schemas.event_columns import with_kind_names
from graphtide_schemas.event_rows import EventRows
from graphtide_schemas.fields import read_prediction
from graphtide_schemas.formats import BadRecord
from graphtide_schemas.records import Event, Prediction

_BATCH = 8192


def scores(model: Model, frame: Source, history: Source | None, labels: Any, **options: Any) -> Any:
    """See `Model.score`."""
    return _run(Engine(model), _flat_predictions, frame, history, labels, **options)


def features(model: Model, frame: Source, history: Source | None, labels: Any, **options: Any) -> Any:
    """See `Model.features`."""
    column = model.ontology.columns.label_column
    if (
        column
        and (labels is None or is_one_for_each_row(labels))
        and has_column(frame, column, model.ontology.columns)
    ):
        options.setdefault("label_column", column)
    return _run(Engine(model), feature_table, frame, history, labels, **options)


def process_any(engine: Engine, given: Any) -> Any:
    """See `Engine.process`."""
    if isinstance(given, Event):
        return next(iter(_predictions(engine.process(_as_batch([given])))), None)
    if _are_records(given):
        return _predictions(engine.process(_as_batch(given)))
    if isinstance(given, Mapping):
        return _run(engine, _flat_predictions, [given]).row(0, named=True)
    return _run(engine, _flat_predictions, given)


def replay_any(engine: Engine, given: Any) -> None:
    given = [given] if isinstance(given, Event | Mapping) else given
    if _are_records(given):
        engine.replay(_as_batch(given))
        return
    with one_thread():
        for batch in noted_events(given, engine.model.ontology, None, scoring=True).batches(_BATCH):
            engine.replay(batch)


def _flat_predictions(engine: Engine, batch: pa.RecordBatch) -> pl.DataFrame:
    return flat_table(engine.process(batch), engine.model.ontology)


def _run(
    engine: Engine,
    table_of: Callable[[Engine, pa.RecordBatch], pl.DataFrame],
    frame: Source,
    history: Source | None = None,
    labels: Any = None,
    **options: Any,
) -> Any:
    ontology = engine.model.ontology
    frame = frame.collect() if isinstance(frame, pl.LazyFrame) else frame
    if is_one_for_each_row(labels):
        if not ontology.columns.label_column:
            raise FileError("This model was not fitted with a label for each row. Give entities and labels.")
        if history is None:
            raise FileError(
                "A label for each row is the history's, and there is none. For the frame's own labels, "
                f"give it the column {ontology.columns.label_column!r} and name that in `labels`."
            )
        history = with_column(history, ontology.columns.label_column, labels)
        labels = None
    if names_column(labels, frame):
        options["label_column"] = labels
        labels = None
    events = noted_events(frame, ontology, labels, history=history, scoring=True, **options)
    with one_thread():
        for batch in events.history_batches(_BATCH):
            engine.replay(batch)
        tables = [table_of(engine, batch) for batch in events.batches(_BATCH)]
    return like(frame, pl.concat(tables), events)


def _are_records(given: Any) -> bool:
    return isinstance(given, list | tuple) and all(isinstance(each, Event) for each in given)


def _as_batch(records: Sequence[Event]) -> pa.RecordBatch:
    rows = EventRows()
    for record in records:
        rows.append(record)
    sifted = rows.finish()
    for position, reason in sifted.refused:
        raise BadRecord(f"{records[position]!r:.200}: {reason}")
    return sifted.events


def _predictions(batch: pa.RecordBatch) -> list[Prediction]:
    return [read_prediction(fields) for fields in with_kind_names(batch).to_pylist()]
