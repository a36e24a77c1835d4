"""What the workers keep in SQL: the deployment, its models, snapshots, erasures and cases."""

from graphtide.config.settings import Settings
from graphtide.store.case_filing import CaseFiling
from graphtide.store.cases import Cases
from graphtide.store.database import Database
from graphtide.store.deployments import Deployments
from graphtide.store.erasures import Erasures
from graphtide.store.models import Models
from graphtide.store.snapshots import Snapshots
from graphtide.store.tables import case_alerts, cases, snapshot_chunks, snapshots


class Store:
    """One pipeline's rows. Pipelines with different topic prefixes may share a database."""

    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings.database_url.get_secret_value())
        self.deployments = Deployments(self.database, settings.topics.prefix)
        self.models = Models(self.database, settings.topics.prefix)
        self.erasures = Erasures(self.database, settings.topics.prefix)
        self.cases = Cases(self.database, settings.topics.prefix)
        self.case_filing = CaseFiling(self.database, settings.topics.prefix, settings.cases)
        self._pipeline = settings.topics.prefix

    def snapshots(self, generation: int, owner: str) -> Snapshots:
        return Snapshots(self.database, self._pipeline, generation, owner)

    def purge(self, generation: int) -> None:
        """Delete other generations' leftover snapshots, and clear all that was deleted out of the files."""
        with self.database.alone() as connection:
            others = snapshots.c.generation != generation
            connection.execute(snapshots.delete().filter_by(pipeline=self._pipeline).where(others))
        self.database.vacuum(snapshot_chunks, cases, case_alerts)
