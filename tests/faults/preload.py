"""Imported by the process that workers are forked from, so that each starts with its kernels loaded."""

import torch

from graphtide.engine import Engine
from graphtide.model import Model
from tests.faults import victim
from tests.support.workers import world

__all__ = ["victim"]

torch.set_num_threads(1)
Engine(Model.untrained(world().ontology)).process(world().events.slice(0, 300))
