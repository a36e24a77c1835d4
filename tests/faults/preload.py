"""Imported by the process that workers are forked from, so that each starts with its kernels loaded."""

import gc
import inspect

import torch

from graphtide.config.options import Shard
from graphtide.config.settings import Settings
from graphtide.engine import Engine
from graphtide.model import Model
from graphtide_schemas.queries import Query, Question
from graphtide_workers.app.warm_up import warm_up
from tests.faults import victim
from tests.support.workers import world

__all__ = ["victim"]

torch.set_num_threads(1)
model = Model.untrained(world().ontology)
engine = Engine(model, shard=Shard(0, 2))
engine.process(world().events.slice(0, 300))
engine.replay(world().events.slice(300, 100))
engine.answer(Query(Question.NEXT_NODE))
Engine(model, shard=Shard(1, 2)).absorb(engine.summaries()[1])
warm_up(model, Settings(), 2)
inspect.stack()  # fills the cache of modules that Faust searches for each agent
gc.freeze()
