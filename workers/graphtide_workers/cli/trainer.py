"""The trainer's process. A worker starts it, with its own settings in the environment."""

import sys

from graphtide_schemas.errors import GraphtideError
from graphtide_workers.cli.inputs import prepare_models
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.runtime.logs import log_to_stderr
from graphtide_workers.trainer.agent import TrainerAgent

if __name__ == "__main__":
    try:
        settings = prepare_models(None)
        log_to_stderr(settings)
        TrainerAgent(Pipeline.existing(settings)).run()
    except GraphtideError as error:
        sys.exit(f"trainer: {error}")
