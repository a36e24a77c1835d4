"""The trainer's process. A worker starts it, with its own settings in the environment."""

import sys

import torch

from graphtide.settings import load_settings
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.logs import log_to_stderr
from graphtide_workers.pipeline import Pipeline
from graphtide_workers.trainer.agent import TrainerAgent

if __name__ == "__main__":
    torch.set_num_threads(1)
    try:
        settings = load_settings()
        log_to_stderr(settings)
        TrainerAgent(Pipeline.existing(settings)).run()
    except GraphtideError as error:
        sys.exit(f"trainer: {error}")
