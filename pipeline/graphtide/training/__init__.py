"""Fitting a model to a stream of events."""

from graphtide.training.fitting import TrainingError, TrainingSettings, held_out_loss, train

__all__ = ["TrainingError", "TrainingSettings", "held_out_loss", "train"]
