"""The columns of nodes and pairs, and the view of them that kernels take."""

from typing import NamedTuple

import numpy as np

from graphtide.features.counters import NODE, PAIR
from graphtide.features.layout import Layout
from graphtide.tables.columns import VERSIONS, Column
from graphtide.tables.pairs import PAIR_KEYS, PairIndex
from graphtide.tables.records import STATE, STATISTIC_NAMES, Fields, Records

# The first nodes stand for no entity. Like pair 0, STRANGER is always blank: an unknown entity reads as it.
STRANGER = 0
ORIGIN = 1  # has the history of all newcomers, and its degree counts live edges
STREAM = 2  # has the history of all events, and its degree counts live nodes
FIRST_ENTITY = 3

NO_RELATION = 0
RING = 32
ACTIVE = 4096
POPULAR = 16

# Blocks of a node's attribute statistics. A pair has the first alone.
_MARK_BLOCKS = ("own", "sent", "received")
OWN_MARKS, SENT_MARKS, RECEIVED_MARKS = range(len(_MARK_BLOCKS))

STREAM_COLUMNS = (
    Column("active", "int32", (ACTIVE,), refers_to="nodes"),
    Column("partners_seen", "int64"),
    Column("popular", "int32", (POPULAR,), refers_to="nodes"),
)


class Graph(NamedTuple):
    nodes: Records
    pairs: Records
    pair_index: PairIndex
    ring: np.ndarray  # [nodes, version, RING]: distinct counterparts, the latest first, then STRANGER
    entity: np.ndarray  # [nodes]: its row in the table of entities
    digest: np.ndarray  # [entities]: the name's hash, which seeds the embedding
    type: np.ndarray  # [nodes]: a code of Layout.types
    # Each node's pairs form a chain, so that deleting it costs no more than making them did. A link is
    # 2 * pair + side. Link 0 ends a chain; `next_link` holds link + 1, or 0 for a pair that is in none.
    first_link: np.ndarray  # [nodes]
    next_link: np.ndarray  # [pairs, side]
    active: np.ndarray  # [ACTIVE]: the latest partners of anyone, a circular buffer
    partners_seen: np.ndarray  # [1]: how many have gone into it
    popular: np.ndarray  # [POPULAR]: roughly the nodes that are chosen most, in no order
    attends_to_deleted: bool  # Layout.attends_to_deleted


def node_columns(layout: Layout, lineage: str) -> list[Column]:
    return [
        *_record_columns(NODE, _MARK_BLOCKS, layout, lineage),
        Column("ring", "int32", (VERSIONS, RING), merge="combine", refers_to="nodes"),
        Column("type", "int32", basis=layout.types.model_dump_json()),
        Column("first_link", "int32"),
    ]


def pair_columns(layout: Layout, lineage: str) -> list[Column]:
    return [
        *PAIR_KEYS,
        *_record_columns(PAIR, _MARK_BLOCKS[:1], layout, lineage),
        Column("next_link", "int32", (2,)),
    ]


def _record_columns(fields: Fields, blocks: tuple[str, ...], layout: Layout, lineage: str) -> list[Column]:
    attributes = layout.encoding.column_names[: layout.tracked_columns]
    units = layout.encoding.units[: layout.tracked_columns]
    return [
        Column("times", "int64", (VERSIONS,), merge="combine", is_time=True),
        Column("history", "float32", (VERSIONS, fields.names), merge="combine"),
        Column(
            "marks", "float32", (VERSIONS, blocks, STATISTIC_NAMES, attributes), merge="copy", units=units
        ),
        Column("embedding", "float32", (VERSIONS, STATE), merge="copy", lineage=lineage),
        Column("row", "int32", (VERSIONS,), is_stored=False),
    ]
