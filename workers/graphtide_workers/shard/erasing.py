"""A shard's progress through erasures.

Each shard obeys an Erase at its own pace, and then says Erased to all. Until a shard has heard that from
all, what they send may still name the entities: it takes in no summary, and does not call its state clean.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

from graphtide.config.options import Shard
from graphtide.engine import Engine
from graphtide.store.erasures import Erasure


@dataclass
class Erasing:
    obeyed: int = 0  # the number of the latest erasure
    finished: int = 0  # that of the latest one of which no trace is left
    found: int = 0  # how many of the latest one's entities this shard owned
    unheard: int = 0  # Erased messages that are still to come
    tainted: list[str] = field(default_factory=list)  # open graph-wide queries with a part from before

    @classmethod
    def after(cls, number: int) -> Self:
        return cls(obeyed=number, finished=number)

    def obey(self, erasure: Erasure, engine: Engine, shard: Shard) -> None:
        self.obeyed = erasure.number
        self.unheard += shard.count if shard.count > 1 else 0
        self.found = 0
        for digest, entity in erasure.among(engine.entities_hashed_to):
            engine.erase(entity)
            self.found += digest % shard.count == shard.index
        self.check(self.tainted)

    def hear(self, open_queries: Collection[str]) -> None:
        self.unheard -= 1
        self.tainted = list(open_queries)
        self.check(open_queries)

    def check(self, open_queries: Collection[str]) -> None:
        self.tainted = [query for query in self.tainted if query in open_queries]
        if not (self.unheard or self.tainted):
            self.finished = self.obeyed
