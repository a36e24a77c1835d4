"""Deal partition numbers out to workers: evenly, and moving as few as possible, since a move is a restore."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata

Sources = list[tuple[str, int, int]]  # a topic, a partition, and the router that reads it

# In what a member says of itself, beside the topics that it holds. No topic has such a name.
_SOURCES = "its sources"
_URL = "its url"


def deal(count: int, held: Mapping[str, Iterable[int]]) -> dict[str, list[int]]:
    """Numbers 0 to `count` - 1 for each member, given what each holds now."""
    free = set(range(count))
    claims = {member: sorted(free.intersection(numbers)) for member, numbers in held.items()}
    members = sorted(claims, key=lambda member: (-len(claims[member]), member))
    shares = {member: len(range(rank, count, len(members))) for rank, member in enumerate(members)}
    dealt = {}
    for member in members:
        dealt[member] = [number for number in claims[member] if number in free][: shares[member]]
        free.difference_update(dealt[member])
    for member in members:
        dealt[member] += sorted(free)[: shares[member] - len(dealt[member])]
        free.difference_update(dealt[member])
    return dealt


def _read_by(routers: list[int], sources: Sources) -> list[tuple[str, list[int]]]:
    partitions: dict[str, list[int]] = {}
    for topic, partition, router in sources:
        if router in routers:
            partitions.setdefault(topic, []).append(partition)
    return list(partitions.items())


class StickyAssignor:
    """aiokafka's assignor interface. The input topics go together, so one router has partition n of each."""

    name = "graphtide-1"

    def __init__(
        self,
        routed: tuple[str, ...],
        inbox: str,
        sources: Callable[[], Sources] = list,
        url: str | None = None,
    ) -> None:
        """Each member says which partitions of sources it would read, as their settings may differ."""
        self.shard_urls: dict[int, str] = {}  # of the workers that gave theirs, as of the latest deal
        self._url = url
        self._sources = sources
        self._families = [routed, (inbox,)]
        self._held: dict[str, list[int]] = {}

    def metadata(self, topics: Iterable[str]) -> Any:
        wishes = {_SOURCES: self._sources(), _URL: self._url}
        return ConsumerProtocolMemberMetadata(0, sorted(topics), json.dumps(self._held | wishes).encode())

    def on_assignment(self, assignment: Any) -> None:
        self._held = dict(assignment.assignment)
        self.shard_urls = dict(json.loads(assignment.user_data or b"[]"))

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        held = {member: json.loads(metadata.user_data) for member, metadata in members.items()}
        assigned: dict[str, list[tuple[str, list[int]]]] = {member: [] for member in members}
        for topics in self._families:
            count = min(len(cluster.partitions_for_topic(topic) or ()) for topic in topics)
            dealt = deal(count, {member: held[member].get(topics[0], []) for member in members})
            for member, numbers in dealt.items():
                assigned[member] += [(topic, numbers) for topic in topics]
        for member, topics_of_member in assigned.items():
            _, routers = topics_of_member[0]
            topics_of_member += _read_by(routers, held[member].get(_SOURCES, []))
        (inbox,) = self._families[-1]
        urls = [
            (shard, url)
            for member in members
            if (url := held[member].get(_URL))
            for shard in dict(assigned[member])[inbox]
        ]
        directory = json.dumps(urls).encode()
        return {
            member: ConsumerProtocolMemberAssignment(0, assigned[member], directory) for member in members
        }
