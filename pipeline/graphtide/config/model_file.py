"""Reading a model's file: safetensors, with a JSON header as one more tensor. None of it needs torch."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from graphtide.config.ontology import Ontology
from graphtide_schemas.errors import GraphtideError

FORMAT = 3
HEADER = "header"


class ModelError(GraphtideError):
    """A model cannot be read, or cannot be used with this state."""


def read_model(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}") from None


@contextmanager
def opened(data: bytes, origin: str) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
    """The header and the weights. What the block cannot make sense of is reported as damage."""
    try:
        tensors = safetensors.numpy.load(data)
        header = json.loads(tensors.pop(HEADER).tobytes())
        if header["format"] > FORMAT:
            raise ModelError(f"{origin} has format {header['format']}, from a later graphtide: upgrade")
        yield header, tensors
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise ModelError(f"{origin} is not a graphtide model, or is damaged: {error}") from None


def ontology_of(path: Path) -> Ontology:
    with opened(read_model(path), str(path)) as (header, _):
        return Ontology.model_validate(header["ontology"])
