"""Choosing a model's encodings and time scales from its training events."""

import numpy as np
import pyarrow as pa

from graphtide.config.ontology import Ontology
from graphtide.events.design import Design
from graphtide.features.attributes import Encoding, commonest
from graphtide.features.layout import MAX_NAMED_CODES, Codes, Layout
from graphtide.state.admission import lasting_participants
from graphtide.state.clock import in_order
from graphtide.tables.names import Vocabulary
from graphtide_schemas.kinds import MICROSECONDS

_FINEST_RESOLUTION = MICROSECONDS // 1000


def fit_layout(sample: pa.RecordBatch, latest: pa.RecordBatch, ontology: Ontology) -> Layout:
    """`sample` is drawn from the whole stream; `latest` is an unbroken stretch."""
    declared = Layout.declared_by(ontology)
    types = commonest(sample["participants"].flatten().field("type"), MAX_NAMED_CODES)
    relations = commonest(sample["relation"], MAX_NAMED_CODES)
    gaps = _gaps(latest)
    return Layout(
        encoding=Encoding.fit(sample["attributes"]),
        types=Codes(names=tuple(dict.fromkeys([*types, *declared.types.names]))),
        relations=Codes(names=tuple(filter(None, dict.fromkeys([*relations, *declared.relations.names])))),
        by_relation=len({*relations, *declared.relations.names}) > 1,
        transient=declared.transient,
        # Trimmed, so that one wrong timestamp does not set it.
        usual_gap=int(gaps.clip(max=np.quantile(gaps, 0.99, method="lower")).mean()),
    )


def fit_time_scales(design: Design, events: pa.RecordBatch) -> Design:
    gaps = _gaps(events)
    resolution = max(int(gaps.min()), _FINEST_RESOLUTION)
    offsets, names = lasting_participants(events, design.layout.transient)
    sound = in_order(events["time"].to_numpy())
    anchors = Vocabulary().intern(names.take(offsets[:-1][sound]))
    times = events["time"].to_numpy()[sound]
    order = np.lexsort((times, anchors))
    waits = np.diff(times[order])[np.diff(anchors[order]) == 0]
    waits = waits[waits > 0]
    first, last = np.quantile(times, [0.001, 0.999])
    return Design(
        preset=design.preset,
        lineage=design.lineage,
        layout=design.layout,
        resolution=resolution,
        typical_wait=max(int(np.median(waits)) if len(waits) else 0, resolution),
        horizon=max(int(last - first), resolution),
    )


def _gaps(events: pa.RecordBatch) -> np.ndarray:
    times = events["time"].to_numpy()
    gaps = np.diff(np.unique(times[in_order(times)]))
    return gaps if len(gaps) else np.array([MICROSECONDS])
