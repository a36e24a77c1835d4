"""The vocabulary that every layer shares."""

from enum import IntEnum
from typing import NamedTuple

DEFAULT_TYPE = "node"
MICROSECONDS = 1_000_000

# The roles of an edge's ends, and of the one entity in a node event or a label.
SOURCE, TARGET, NODE = "source", "target", "node"


class Kind(IntEnum):
    """What a row does. 0 to 5 are the event types of the MNSTPP paper, in its order."""

    ADD_NODE = 0
    DELETE_NODE = 1
    ADD_EDGE = 2
    DELETE_EDGE = 3
    UPDATE_NODE = 4
    UPDATE_EDGE = 5
    INTERACTION = 6
    LABEL = 7


class Entity(NamedTuple):
    type: str
    id: str
