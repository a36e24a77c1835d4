"""What a worker does for POST /v1/score: it reads the event, finds its shard, and tries it there."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from graphtide.features.numbers import read_numbers
from graphtide.sources.records import Parser
from graphtide_schemas.codec import decode_events, encode_events, encode_predictions
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.formats import BadRecord
from graphtide_schemas.kinds import Kind
from graphtide_schemas.validation import Sifted
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.control.sources import source_reader
from graphtide_workers.inbox.dealing import anchor_owners
from graphtide_workers.shard.shard import ShardJob

if TYPE_CHECKING:
    from graphtide.sources.reader import SourceReader


class Elsewhere(NamedTuple):
    """Another worker has the event's shard."""

    shard: int
    url: str | None  # None while no worker is known to have it
    event: bytes  # in Avro


class Decisions:
    """For one thread."""

    def __init__(
        self,
        pipeline: Pipeline,
        job_of: Callable[[int], ShardJob | None],
        url_of: Callable[[int], str | None],
    ) -> None:
        # The same on all of this pipeline's workers, and on no other's.
        self.name = f"{pipeline.inbox} {pipeline.deployment.topic_ids[0]}"
        self._pipeline = pipeline
        self._job_of = job_of
        self._url_of = url_of
        self._parser = Parser(pipeline.settings, "json")
        self._readers: dict[str, SourceReader] = {}

    def score(self, value: bytes, source: str | None) -> bytes | Elsewhere:
        """The prediction in Avro. `value` is an event in Avro, or a record of `source` in JSON."""
        deployment = self._pipeline.deployment
        events, _, refused = decode_events([value]) if source is None else self._mapped(value, source)
        events, unreadable = read_numbers(events, deployment.ontology.declared_numbers())
        for _, reason in (*refused, *unreadable.items()):
            raise BadRecord(reason)
        if events["kind"][0].as_py() in (Kind.LABEL, Kind.DELETE_NODE):
            raise BadRecord("a label or a node's deletion cannot be scored")
        events = deployment.ontology.anchor_first(events)
        shard = int(anchor_owners(events, deployment.shards)[0]) if deployment.shards > 1 else 0
        if job := self._job_of(shard):
            return _encoded(job.what_if(events))
        return Elsewhere(shard, self._url_of(shard), value if source is None else encode_events(events)[0])

    def _mapped(self, value: bytes, topic: str) -> Sifted:
        sources = {each.topic: each for each in self._pipeline.settings.sources if not each.labels}
        if topic not in sources:
            raise BadRecord(f"{topic!r:.100} is not among the sources: {', '.join(sources) or 'none'}")
        ontology = self._pipeline.deployment.ontology
        if topic not in self._readers or self._readers[topic].ontology != ontology:
            self._readers[topic] = source_reader(sources[topic], ontology)
        return self._readers[topic].read(self._parser.parse([value]), [int(1000 * time.time())])


def _encoded(predictions: pa.RecordBatch) -> bytes:
    if not len(predictions):
        raise GraphtideError("The event got no prediction.")
    return encode_predictions(predictions)[0]
