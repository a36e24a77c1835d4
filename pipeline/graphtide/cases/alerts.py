"""Picks the alerts out of a batch of predictions, and says whom each is about."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.config.cases import CaseOptions
from graphtide.config.ontology import Ontology
from graphtide_schemas.columns import ENTITY, EVENTS, lists
from graphtide_schemas.kinds import Kind
from graphtide_schemas.verdicts import EVENT_TYPE

_EVEN_ODDS = 3.0  # the severity of a risk of 0.5: that of an anomaly of 0.999
_ALMOST_NOTHING = 1e-16  # keeps the severity of an anomaly of 1 finite
_LEAST_DOUBT = 1e-7  # a risk has 32 bits


def alert_rows(predictions: pa.RecordBatch, options: CaseOptions, ontology: Ontology) -> np.ndarray:
    is_alert = _reaches(predictions["anomaly"], options.min_anomaly)
    beliefs = predictions["beliefs"]
    if len(flat := beliefs.flatten()):
        risky = np.flatnonzero(_reaches(flat.field("risk"), options.min_risk))
        risky = risky[_is_present(flat.take(risky), ontology)]
        is_alert[beliefs.value_parent_indices().to_numpy()[risky]] = True
    return np.flatnonzero(is_alert & (options.per_day > 0))


def alerts_among(
    predictions: pa.RecordBatch, events: pa.RecordBatch | None, options: CaseOptions, ontology: Ontology
) -> pa.RecordBatch | None:
    """With the fields of an Alert, or None if there is none. The attributes come from `events`."""
    rows = alert_rows(predictions, options, ontology)
    if not len(rows):
        return None
    chosen = predictions.take(rows)
    beliefs = _riskiest(chosen["beliefs"], _is_present(chosen["beliefs"].flatten(), ontology))
    risks = pc.struct_field(beliefs, "risk")
    is_anomalous = _reaches(chosen["anomaly"], options.min_anomaly)
    is_risky = _reaches(risks, options.min_risk)
    of_anomaly = np.where(is_anomalous, _anomaly_severity(chosen["anomaly"].to_numpy()), -np.inf)
    of_risk = np.where(is_risky, _risk_severity(risks.to_numpy(zero_copy_only=False)), -np.inf)
    about = pc.if_else(of_risk > of_anomaly, _entities(beliefs), _entities(_subjects(chosen)))
    reasons = _joined((pc.struct_field(beliefs, "reasons"), is_risky), (chosen["reasons"], is_anomalous))
    return pa.record_batch(
        {
            **{name: chosen[name] for name in ("event_id", "time", "kind", "relation", "entities")},
            "attributes": _attributes(chosen, events),
            "about": _lasting(about, chosen, ontology),
            "severity": np.maximum(of_anomaly, of_risk),
            "anomaly": chosen["anomaly"],
            "risk": risks,
            "reasons": reasons,
            "flags": chosen["flags"],
        }
    )


def _reaches(scores: pa.Array, least: float) -> np.ndarray:
    return (scores.to_numpy(zero_copy_only=False) >= least) & (least < 1)


def _anomaly_severity(anomalies: np.ndarray) -> np.ndarray:
    return -np.log10(np.maximum(1 - anomalies, _ALMOST_NOTHING))


def _risk_severity(risks: np.ndarray) -> np.ndarray:
    risks = risks.astype(float).clip(_LEAST_DOUBT, 1 - _LEAST_DOUBT)
    return _EVEN_ODDS + np.log10(risks / (1 - risks))


def _subjects(predictions: pa.RecordBatch) -> pa.StructArray:
    """The participant that each anomaly is about."""
    entities = predictions["entities"]
    return entities.values.take(entities.offsets[:-1].to_numpy() + predictions["about"].to_numpy())


def _is_present(beliefs: pa.StructArray, ontology: Ontology) -> np.ndarray:
    """False for those about an event to come, such as a card's belief about its next payment."""
    is_present = np.ones(len(beliefs), bool)
    targets = beliefs.field("target").to_numpy(zero_copy_only=False)
    types = beliefs.field("type").to_numpy(zero_copy_only=False)
    for name, target in ontology.targets.items():
        is_present &= (targets != name) | (types == target.entity)
    return is_present


def _lasts(named: pa.StructArray, ontology: Ontology) -> np.ndarray:
    transient = pa.array([EVENT_TYPE, *ontology.transient_types])
    return ~pc.is_in(pc.struct_field(named, "type"), transient).to_numpy(zero_copy_only=False)


def _riskiest(beliefs: pa.ListArray, is_candidate: np.ndarray) -> pa.StructArray:
    """Each row's belief with the highest risk, or null."""
    risks = beliefs.flatten().field("risk").fill_null(-1).to_numpy()
    return _best(beliefs, np.where(is_candidate, risks, -1))


def _lasting(about: pa.StructArray, predictions: pa.RecordBatch, ontology: Ontology) -> pa.StructArray:
    """A transient entity has no second event to be grouped with.

    The riskiest lasting party stands for it, such as a payment's terminal, or else the first.
    """
    lasts = _lasts(about, ontology)
    if lasts.all():
        return about
    beliefs = predictions["beliefs"]
    entities = predictions["entities"]
    riskiest = _riskiest(beliefs, _lasts(beliefs.flatten(), ontology))
    first = _best(entities, _lasts(entities.flatten(), ontology).astype(float))
    stand_in = pc.if_else(riskiest.is_valid(), _entities(riskiest), _entities(first))
    return pc.if_else(lasts, about, stand_in)


def _best(column: pa.ListArray, scores: np.ndarray) -> pa.Array:
    """Each list's first item with its highest score, or null if no score reaches 0."""
    lengths = column.value_lengths().to_numpy()
    order = np.lexsort((-scores, np.repeat(np.arange(len(column)), lengths)))
    starts = pa.array(lengths.cumsum() - lengths, mask=lengths == 0)
    return column.flatten().take(pa.array(order, mask=scores[order] < 0).take(starts))


def _entities(named: pa.StructArray) -> pa.StructArray:
    return pa.StructArray.from_arrays([pc.struct_field(named, name) for name in ENTITY.names], type=ENTITY)


def _joined(*parts: tuple[pa.ListArray, np.ndarray]) -> pa.ListArray:
    """Row by row, the items of those lists whose mask is set."""
    rows = []
    items = []
    for column, is_wanted in parts:
        wanted = column.filter(is_wanted)
        rows.append(np.repeat(np.flatnonzero(is_wanted), wanted.value_lengths().to_numpy()))
        items.append(wanted.flatten())
    owners = np.concatenate(rows)
    counts = np.bincount(owners, minlength=len(parts[0][0]))
    return lists(counts, pa.concat_arrays(items).take(np.argsort(owners, kind="stable")))


def _attributes(predictions: pa.RecordBatch, events: pa.RecordBatch | None) -> pa.ListArray:
    if events is None:
        return pa.repeat(pa.scalar([], EVENTS.field("attributes").type), len(predictions))
    is_named = pc.is_in(events["event_id"], predictions["event_id"])
    named = events.filter(pc.and_(is_named, pc.not_equal(events["kind"], int(Kind.LABEL))))
    return named["attributes"].take(pc.index_in(event_keys(predictions), event_keys(named)))


def event_keys(rows: pa.RecordBatch) -> pa.StringArray:
    """Time and id, as a producer may use an id again at another time."""
    return pc.binary_join_element_wise(rows["time"].cast(pa.string()), rows["event_id"], " ")
