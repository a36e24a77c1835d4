"""One generation of one pipeline: what its routers, shards and trainer share."""

from collections.abc import Iterable
from threading import Lock
from typing import Self

from graphtide.config.settings import Settings
from graphtide.store import Store
from graphtide.store.deployments import Deployment
from graphtide.store.snapshots import Snapshots
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.control.progress import Progress
from graphtide_workers.inbox.erased import Blocklist
from graphtide_workers.inbox.lanes import FIRST_SOURCE_LANE, Partition
from graphtide_workers.inbox.messages import Message
from graphtide_workers.inbox.pieces import pack_to_fit
from graphtide_workers.kafka.limits import record_limits
from graphtide_workers.kafka.offsets import Offsets
from graphtide_workers.kafka.topics import inbox_topic, prepare_inputs
from graphtide_workers.kafka.transactions import Transactions

# With many shards a long lead would put owners' summaries behind it, too late to matter.
_ROWS_AHEAD_OF_ONE, _ROWS_AHEAD_OF_MANY = 32_768, 4096


def group_name(settings: Settings, name: str, generation: int) -> str:
    return settings.topics.named(f"{name}-{generation}")


class Pipeline:
    def __init__(self, settings: Settings, store: Store, deployment: Deployment, routers: int) -> None:
        self.settings = settings
        self.store = store
        self.deployment = deployment
        self.routers = routers
        self.live_version = deployment.first_model
        self.blocklist = Blocklist([], deployment.topic_ids, routers, deployment.sources if routers else ())
        self._refreshing = Lock()  # or an earlier reading could replace a later one
        self.inbox = inbox_topic(settings.topics, deployment.generation)
        self.offsets = Offsets(settings.kafka, self.named("offsets"))
        self.progress = Progress(self.offsets, settings, self.inbox, deployment, routers)
        usual_lead = _ROWS_AHEAD_OF_ONE if deployment.shards == 1 else _ROWS_AHEAD_OF_MANY
        self.rows_ahead = settings.worker.rows_ahead or usual_lead

    @classmethod
    def existing(cls, settings: Settings) -> Self:
        """As the workers run it now."""
        store = Store(settings)
        deployment = store.deployments.current()
        if deployment is None:
            raise GraphtideError(
                f"No worker has run on the topics {settings.topics.prefix}.* with this database."
            )
        return cls(settings, store, deployment, prepare_inputs(settings).partitions)

    def named(self, name: str) -> str:
        """For a consumer group or a transactional id."""
        return group_name(self.settings, name, self.deployment.generation)

    def partition_of(self, router: int, lane: int) -> Partition:
        if lane < FIRST_SOURCE_LANE:
            return Partition(self.settings.topics.inputs[lane], router)
        current = self.store.deployments.current() or self.deployment  # the lane may be a moment old
        source = next(each for each in current.sources if (each.router, each.lane) == (router, lane))
        return Partition(source.topic, source.partition)

    def snapshots(self, owner: str) -> Snapshots:
        return self.store.snapshots(self.deployment.generation, owner)

    def fence(self, owner: str) -> Transactions:
        return Transactions(self.settings.kafka, self.named(owner))

    def fence_routers(self) -> None:
        for router in range(self.routers):
            self.fence(f"router-{router}")

    def fence_shards(self) -> None:
        for shard in range(self.deployment.shards):
            self.fence(f"shard-{shard}")

    def send(self, messages: Iterable[tuple[int, Message]]) -> None:
        """From a command, each to the inbox of that shard: all of them or none."""
        limits = record_limits(self.settings.kafka, [self.inbox])
        transactions = Transactions(self.settings.kafka, self.named("control"), limits)
        transactions.begin()
        for shard, message in messages:
            for value in pack_to_fit(message, "control", limits[self.inbox]):
                transactions.send_to(self.inbox, shard, value)
        transactions.commit([], self.offsets.group_metadata)

    def take_over(self, owner: str) -> Transactions:
        """A command changes the database, then fences. With the opposite order, no one slips through."""
        kafka, topics = self.settings.kafka, self.settings.topics
        limits = record_limits(kafka, [self.inbox, topics.predictions, topics.dead_letters, topics.alerts])
        transactions = Transactions(kafka, self.named(owner), limits)
        self.refresh()
        return transactions

    def refresh(self) -> None:
        """Learn of erasures and of additions to the ontology, and load the live model ahead of the shards."""
        with self._refreshing:
            self._refresh()

    def _refresh(self) -> None:
        current = self.store.deployments.current()
        if current is None or not current.is_same_run(self.deployment):
            raise GraphtideError(
                "This pipeline has been rebuilt or resharded. Start again, with the new settings."
            )
        live = self.store.models.live()
        assert live is not None
        self.store.models.load(live.version)
        has_new_sources = current.sources != self.deployment.sources
        self.progress.deployment = current
        self.deployment = current
        self.live_version = live.version
        if (new := self.store.erasures.after(self.blocklist.latest)) or has_new_sources:
            erasures = [*self.blocklist.erasures, *new]
            self.blocklist = Blocklist(erasures, current.topic_ids, self.routers, current.sources)

    def close(self) -> None:
        self.offsets.close()
