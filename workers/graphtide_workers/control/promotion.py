"""Making a stored model live. Any model can take over the state, if it agrees with the ontology."""

from graphtide.model import Model
from graphtide.store import Store
from graphtide_workers.control.ontologies import with_model


def promote(store: Store, model: Model) -> None:
    adopt_ontology(store, model)
    store.models.promote(model.version)


def adopt_ontology(store: Store, model: Model) -> None:
    """Routers and the trainer then know of what the model adds. Raises if it contradicts what they know."""
    while current := store.deployments.current():
        grown = with_model(current, model.version, model.ontology)
        if grown == current or store.deployments.replace(current, grown):
            return
