"""Everything that fixes the shape of an event model before it has weights."""

from functools import cached_property

import numpy as np
from pydantic import BaseModel, ConfigDict

from graphtide.config.options import Preset
from graphtide.features.layout import Layout, lineage_of
from graphtide.state.walk import Foresight
from graphtide_schemas.kinds import MICROSECONDS, Kind

KINDS = int(Kind.INTERACTION) + 1
WAIT_BINS = 40


class Design(BaseModel):
    """Times are in microseconds."""

    model_config = ConfigDict(frozen=True)

    preset: Preset = "full"
    lineage: str = ""  # of the first weights: embeddings mean nothing to a model from others
    layout: Layout = Layout()
    resolution: int = MICROSECONDS  # the least step between timestamps
    typical_wait: int = 60 * MICROSECONDS  # from one of a source's timestamps to its next
    horizon: int = 30 * 86_400 * MICROSECONDS  # the longest wait that is forecast

    @classmethod
    def of(cls, preset: Preset, layout: Layout) -> "Design":
        """With the layout that the preset needs. Beside history, embeddings add nothing to a ranking."""
        needs = {
            "ranks_by_embeddings": preset in ("embeddings", "paper"),
            "reads_neighbours": preset == "paper",
        }
        return cls(preset=preset, layout=layout.model_copy(update=needs))

    def from_seed(self, seed: int) -> "Design":
        """With the lineage of the first weights that this seed gives."""
        return self.model_copy(update={"lineage": lineage_of(self, seed)})

    @property
    def uses_history(self) -> bool:
        return self.preset in ("full", "history")

    @property
    def uses_embeddings(self) -> bool:
        return self.preset != "history"

    @property
    def foresight(self) -> Foresight:
        return Foresight(self.resolution, self.typical_wait)

    @cached_property
    def wait_edges(self) -> np.ndarray:
        """Bin i holds waits of more than edges[i] and at most edges[i + 1] steps of the resolution."""
        geometric = np.geomspace(1, max(self.horizon / self.resolution, WAIT_BINS), WAIT_BINS).round()
        return np.concatenate([[0], np.maximum(geometric, 1 + np.arange(WAIT_BINS))])
