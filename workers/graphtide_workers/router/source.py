"""A router's lanes of one source. They are decoded together, as each call has a cost whatever its size."""

from itertools import accumulate
from typing import Any

import numpy as np

from graphtide.config.ontology import Ontology
from graphtide.config.settings import Settings
from graphtide.config.source_topics import SourceSettings
from graphtide.sources.records import Parser
from graphtide_schemas.columns import EVENTS
from graphtide_schemas.event_columns import Part, in_order
from graphtide_schemas.validation import Sifted
from graphtide_workers.control.sources import source_reader
from graphtide_workers.kafka.feed import Fetch
from graphtide_workers.router.lane import BLOCK_ROWS, Lane
from graphtide_workers.runtime.isolation import isolate


class Source:
    def __init__(
        self, settings: Settings, source: SourceSettings, ontology: Ontology, lanes: list[Lane]
    ) -> None:
        self._lanes = lanes
        self._parser = Parser(settings, source.format)
        self._reader = source_reader(source, ontology)

    def fill(self, ontology: Ontology) -> None:
        """Decode what has been fetched, for the lanes that are not full."""
        if ontology is not self._reader.ontology and ontology != self._reader.ontology:
            self._reader = source_reader(self._reader.source, ontology)
        taken: list[tuple[Lane, Fetch]] = []
        for lane in self._lanes:
            if not lane.is_full and (fetch := lane.feed.take()):
                taken.append((lane, fetch))
            if sum(len(fetch.records) for _, fetch in taken) > BLOCK_ROWS:
                self._add(taken)
                taken = []
        self._add(taken)

    def _add(self, taken: list[tuple[Lane, Fetch]]) -> None:
        records = [record for _, fetch in taken for record in fetch.records]
        events, positions, refused = self._decode(records)
        ends = accumulate(len(fetch.records) for _, fetch in taken)
        for (lane, fetch), end in zip(taken, ends, strict=True):
            start = end - len(fetch.records)
            first, last = np.searchsorted(positions, [start, end])
            reasons = [(position - start, reason) for position, reason in refused if start <= position < end]
            lane.add_mapped(fetch, Sifted(events[first:last], positions[first:last] - start, reasons))

    def _decode(self, records: list[Any]) -> Sifted:
        parts: list[Part] = []
        refused: list[tuple[int, str]] = []

        def decode(start: int, end: int) -> None:
            some = records[start:end]
            parsed = self._parser.parse([each.value for each in some])
            events, positions, reasons = self._reader.read(parsed, [each.timestamp for each in some])
            parts.append((events, positions + start))
            refused.extend((position + start, reason) for position, reason in reasons)

        failures = isolate(decode, 0, len(records)) if records else {}
        refused += [(position, str(failure)) for position, failure in failures.items()]
        return Sifted(*in_order(parts, EVENTS), sorted(refused))
