"""What the workers keep in SQL: the deployment, its models and its snapshots."""

from graphtide.config.settings import Settings
from graphtide.store.database import Database
from graphtide.store.deployments import Deployments
from graphtide.store.models import Models
from graphtide.store.snapshots import Snapshots


class Store:
    """One pipeline's rows. Pipelines with different topic prefixes may share a database."""

    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings.database_url.get_secret_value())
        self.deployments = Deployments(self.database, settings.topics.prefix)
        self.models = Models(self.database, settings.topics.prefix)
        self._pipeline = settings.topics.prefix

    def snapshots(self, generation: int, owner: str) -> Snapshots:
        return Snapshots(self.database, self._pipeline, generation, owner)
