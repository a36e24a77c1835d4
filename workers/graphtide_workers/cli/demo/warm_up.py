"""Fills numba's cache with the event model's kernels, on a spare core, while the demo learns its beliefs."""

import os

import torch

from graphtide.engine import Engine
from graphtide.simulate import known_rates
from graphtide.training import TrainingSettings, train

if __name__ == "__main__":
    os.nice(10)
    torch.set_num_threads(1)
    world = known_rates(events=400)
    Engine(train(world.events, world.ontology, TrainingSettings(effort=0.01))).process(world.events)
