"""Measures a model on the later part of a stream, beside simple baselines."""

from graphtide.evaluation.protocol import EVENT_MEASURES, fit, measure
from graphtide.evaluation.results import Evaluation, Measure
from graphtide.evaluation.whole_file import MEASURES, evaluate

__all__ = ["EVENT_MEASURES", "MEASURES", "Evaluation", "Measure", "evaluate", "fit", "measure"]
