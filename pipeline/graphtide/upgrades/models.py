"""A stored model with today's inputs. It keeps its version, and predicts what it did."""

import hashlib
import re
from typing import Any

import numpy as np
from pydantic_core import to_json

from graphtide.events.design import Design
from graphtide.events.inputs import feature_names
from graphtide.events.network import Network
from graphtide.tables.columns import Arrays, Column
from graphtide.upgrades import names

Header = dict[str, Any]

# Weights that came after release 0.2.0, and change nothing as they start.
_ADDED = re.compile(r"screening\.|.*\.(affinity|edge_values)\.|marks\.(level|persistence|spread|share_of_)")
# Weights that it stored and never read.
_UNREAD = re.compile(r"events\.pair_scores\.\w+\.\w+_score\.")
_UNREAD_BY_PAPER = re.compile(
    r"events\.(node_rates|pair_scores\.\w+)\.(first|trunk|context|relations|link\.base)"
)
_NEW_SCALE = 0.5  # about what standardises the logarithm of a count
_DRIVERS_IN_1 = 3  # of each role's five


def upgraded_model(header: Header, weights: Arrays, version: str) -> tuple[Header, Arrays]:
    """`version` is the stored model's, by which snapshots and logs go on naming it."""
    design = Design.model_validate(header["design"])
    # The anomaly score's calibration was once part of the model. It is now state.
    kept = {name: array for name, array in weights.items() if not name.startswith("events.calibration.")}
    is_current = len(kept) == len(weights)
    weights = kept
    if is_current and header.get("features") == feature_names(design):
        return header, weights
    if header["format"] == 1:
        weights = _from_format_1(weights)
    if header["format"] <= 2:
        header = _from_format_2(header, design)
    header = header | {"earlier_version": header.get("earlier_version") or version}
    if "attends_to_deleted" not in header["design"]["layout"]:
        header, weights = _with_embeddings_as_before(header, weights)
    return header, _by_feature_name(weights, header["features"], design)


def _with_embeddings_as_before(header: Header, weights: Arrays) -> tuple[Header, Arrays]:
    """Up to release 0.2.0, every head read embeddings, and those attended to deleted edges."""
    layout = header["design"]["layout"] | {"attends_to_deleted": True, "ranks_by_embeddings": True}
    header = header | {"design": header["design"] | {"layout": layout}}
    design = Design.model_validate(header["design"])
    unread = _UNREAD_BY_PAPER if design.preset == "paper" else _UNREAD
    untrained = Network.seeded(design, 0).state_dict()
    added = {f"events.{name}": tensor.numpy() for name, tensor in untrained.items() if _ADDED.match(name)}
    return header, added | {name: array for name, array in weights.items() if not unread.match(name)}


def _by_feature_name(weights: Arrays, stored: dict[str, list[str]], design: Design) -> Arrays:
    """A new feature has no weight until the model is trained further."""
    wanted = feature_names(design)

    def carried(array: np.ndarray, side: str) -> np.ndarray:
        earlier, column = (Column("", array.dtype.name, (tuple(each[side]),)) for each in (stored, wanted))
        return column.carry(earlier, np.atleast_2d(array)).reshape(*array.shape[:-1], -1)

    upgraded = dict(weights)
    for name, array in weights.items():
        layer, _, part = name.partition(".features.")
        if name.startswith("events.") and part in ("weight", "mean", "scale"):
            side = "source" if f"{layer}.bounds" in weights else "target"
            upgraded[name] = carried(array, side)
            if part == "scale":
                upgraded[name][~np.isin(wanted[side], stored[side])] = _NEW_SCALE * design.uses_history
        elif name.startswith("events.") and name.endswith(".bounds"):
            upgraded[name] = carried(array, "source")
    return upgraded


def _from_format_2(header: Header, design: Design) -> Header:
    """Its lineage is the hash that its snapshots bear."""
    beliefs = header["beliefs"]
    of_beliefs = hashlib.sha256(to_json(beliefs)).hexdigest()[:16] if beliefs else ""
    shapes = to_json({name: header["design"][name] for name in ("preset", "layout")}).decode()
    lineage = hashlib.sha256((shapes + of_beliefs + design.lineage).encode()).hexdigest()[:12]
    return header | {
        "design": header["design"] | {"lineage": lineage},
        "beliefs": beliefs and beliefs | {"lineage": lineage},
        "features": names.features(header["format"], design.layout.by_relation),
    }


def _from_format_1(weights: Arrays) -> Arrays:
    """Format 2 has two more drivers for each role."""
    by_role = weights["events.embedder.drivers"].reshape(4, _DRIVERS_IN_1, -1)
    drivers = np.pad(by_role, ((0, 0), (0, 2), (0, 0)))
    return weights | {"events.embedder.drivers": drivers.reshape(-1, drivers.shape[-1])}
