"""Applying events so that one which makes the engine fail leaves no trace.

An engine that fails may be half changed, and the only way back is a copy. Copies are dear, so a shard makes
them only after a failure.
"""

from collections.abc import Callable

from graphtide.engine import Engine
from graphtide_schemas.codec import encode_predictions, to_batch
from graphtide_schemas.records import Interaction
from graphtide_workers.runtime.isolation import Poisoned, isolate


def apply_apart(
    engine: Engine, count: int, work: Callable[[Engine, int, int], object]
) -> tuple[Engine, dict[int, Poisoned]]:
    """Do `work(engine, start, end)` for `count` items. Returns the engine to go on with, and what failed."""

    def attempt(start: int, end: int) -> None:
        nonlocal engine
        saved = engine.snapshot()
        try:
            work(engine, start, end)
        except BaseException:
            engine = Engine.restore(engine.model, saved, engine.outputs, engine.capacity, engine.shard)
            raise

    failures = isolate(attempt, 0, count)
    if failures:
        _check_soundness(engine)
    return engine, failures


def _check_soundness(engine: Engine) -> None:
    """A model or plug-in that fails on any event must stop the worker, not have the whole stream refused."""
    plain = to_batch([Interaction.between("a", "b", time=0, event_id="plain")])
    encode_predictions(Engine(engine.model, engine.outputs).process(plain))
