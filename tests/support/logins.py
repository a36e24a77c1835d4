"""An office's logins, and stories to add to them."""

from functools import cache

import numpy as np
import pyarrow as pa

from graphtide.config.options import Outputs
from graphtide.engine import Engine
from graphtide.training import TrainingSettings, train
from graphtide_schemas.codec import to_batch
from graphtide_schemas.records import Interaction, Participant

SCORE_ONLY = Outputs(next_partners=0, next_time=False)
USERS = 80
GAP = 60  # seconds between logins, on average
HISTORY = 6000
NOW = GAP * HISTORY


def login(time, user, from_host, to_host, success=True):
    participants = [
        Participant("user", "user", f"u{user}"),
        Participant("from_host", "host", from_host),
        Participant("to_host", "host", to_host),
    ]
    return Interaction("login", participants, {"success": success}, time=time, event_id=f"u{user}@{time}")


def ordinary(start, end, seed=0):
    """Each user goes from one workstation to a few servers, and seldom fails."""
    random = np.random.default_rng(seed)
    count = int((end - start) / GAP)
    times = np.sort(random.uniform(start, end, count)).tolist()
    users = random.integers(USERS, size=count)
    servers = (7 * users + random.geometric(0.6, count)) % 20
    return [
        login(time, user, f"ws{user}", f"srv{server}", success)
        for time, user, server, success in zip(
            times, users, servers, (random.random(count) > 0.02).tolist(), strict=True
        )
    ]


def spray(start, host, users=range(40)):
    return [login(start + 5 * step, user, host, f"srv{step % 20}", False) for step, user in enumerate(users)]


def stale_password(start, user, count=150):
    return [
        login(start + 10 * step, user, f"ws{user}", f"srv{(7 * user + 1) % 20}", False)
        for step in range(count)
    ]


def merged(*stories):
    return to_batch(sorted((each for story in stories for each in story), key=lambda each: each.time))


@cache
def _office():
    history = to_batch(ordinary(0, NOW))
    engine = Engine(train(history.slice(0, 3000), settings=TrainingSettings(effort=0.03)), SCORE_ONLY)
    engine.replay(history)
    return engine.model, engine.snapshot(), history


def office():
    """An engine that has seen the logins until NOW."""
    return Engine.restore(*_office()[:2], SCORE_ONLY)


def office_history() -> pa.RecordBatch:
    return _office()[2]


def scores_of(predictions, story):
    by_id = dict(zip(predictions["event_id"].to_pylist(), predictions["anomaly"].to_pylist(), strict=True))
    return np.array([by_id[each.event_id] for each in story])
