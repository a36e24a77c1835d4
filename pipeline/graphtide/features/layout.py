"""How a model wants events encoded: its attributes, types and relations."""

import hashlib
from functools import cached_property

import numpy as np
from pydantic import BaseModel, ConfigDict

from graphtide.config.ontology import Ontology
from graphtide.features.attributes import Encoding
from graphtide.tables.names import ABSENT, Names, Vocabulary, digests
from graphtide_schemas.kinds import MICROSECONDS

MAX_NAMED_CODES = 1024
SPARE_CODES = 16
MAX_TRACKED_COLUMNS = 96


def lineage_of(shape: BaseModel, seed: int) -> str:
    """A name for the first weights that a seed gives a model of this shape."""
    return hashlib.sha256(f"{seed} {shape.model_dump_json()}".encode()).hexdigest()[:12]


class Codes(BaseModel):
    """Rows of a weight table: 0 for none, one for each name seen in training, and a few for the rest."""

    model_config = ConfigDict(frozen=True)

    names: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return 1 + len(self.names) + SPARE_CODES

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(("", *self.names))

    def of(self, names: Names) -> np.ndarray:
        codes = self._vocabulary.find(names)
        new = (codes == ABSENT).nonzero()[0]
        if len(new):
            codes[new] = 1 + len(self.names) + digests(names)[new] % SPARE_CODES
        return codes


class Layout(BaseModel):
    model_config = ConfigDict(frozen=True)

    encoding: Encoding = Encoding()
    types: Codes = Codes()
    relations: Codes = Codes()
    by_relation: bool = True  # keep a pair's history for each relation as well as for all together
    transient: tuple[str, ...] = ()  # entity types left out of the graph
    usual_gap: int = 60 * MICROSECONDS  # between timestamps, until the stream has shown its own
    ranks_by_embeddings: bool = False  # the heads for partners read Z
    reads_neighbours: bool = (
        False  # readings link to a node's neighbours, so that Z can be brought to any time
    )
    attends_to_deleted: bool = False  # as models up to release 0.2.0 learned to: Eq. 6 keeps a deleted edge

    @classmethod
    def declared_by(cls, ontology: Ontology) -> "Layout":
        """All that can be known before any event."""
        return cls(
            types=Codes(names=tuple(ontology.entities)),
            relations=Codes(names=tuple(filter(None, ontology.interactions))),
            transient=tuple(filter(ontology.is_transient, ontology.entities)),
        )

    @property
    def tracked_columns(self) -> int:
        """How many attribute columns have running statistics on every node and pair."""
        return min(self.encoding.width, MAX_TRACKED_COLUMNS)
