"""A deployment's ontology grows by what its file and its models add. Nothing in it ever changes."""

from typing import Any

from graphtide.config.ontology import Ontology
from graphtide.store.deployments import Deployment
from graphtide_schemas.errors import GraphtideError

_REMEDY = "To make new state from the input topics, run: graphtide rebuild"


def contradictions(newer: Ontology, older: Ontology) -> list[str]:
    """What both declare, but differently."""
    return _union(newer, older).conflicts_with(older)


def with_declared(deployment: Deployment, declared: Ontology) -> Deployment:
    """The file may lack what only a model added, but not what it declared before."""
    conflicts = declared.conflicts_with(deployment.declared or deployment.ontology)
    if conflicts := conflicts or contradictions(declared, deployment.ontology):
        raise GraphtideError(f"The ontology may only be added to, but {'; '.join(conflicts)}. {_REMEDY}")
    return _with(deployment, _union(declared, deployment.ontology), declared)


def with_model(deployment: Deployment, version: str, ontology: Ontology) -> Deployment:
    """A model may know more than the deployment or, being older, less."""
    if conflicts := contradictions(ontology, deployment.ontology):
        raise GraphtideError(
            f"Model {version} contradicts the pipeline's ontology: {'; '.join(conflicts)}. "
            f"{_REMEDY} --model FILE"
        )
    union = _union(ontology, deployment.ontology)
    if not deployment.ontology.conflicts_with(union):
        return deployment
    return _with(deployment, union, deployment.declared or deployment.ontology)


def _with(deployment: Deployment, ontology: Ontology, declared: Ontology) -> Deployment:
    return deployment.model_copy(
        update={"ontology": ontology, "declared": None if declared == ontology else declared}
    )


def _union(newer: Ontology, older: Ontology) -> Ontology:
    """All that either declares. Where they disagree the newer wins, which `conflicts_with` then reports."""
    parts = _united(newer.model_dump(exclude={"columns"}), older.model_dump(exclude={"columns"}))
    try:
        return Ontology.model_validate(parts | {"columns": newer.columns})
    except ValueError:  # they contradict each other
        return newer


def _united(newer: Any, older: Any) -> Any:
    if isinstance(newer, dict):
        shared = {key: _united(newer[key], older[key]) for key in newer.keys() & older.keys()}
        return older | newer | shared
    if isinstance(newer, tuple) and newer and older[: len(newer)] == newer:
        return older
    return newer
