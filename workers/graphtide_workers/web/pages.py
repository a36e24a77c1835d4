"""The data behind the dashboard's two pages."""

from dataclasses import asdict
from typing import Any

from graphtide.client.asking import Client, QueryFailed
from graphtide.config.settings import Settings
from graphtide_schemas.kinds import Entity
from graphtide_schemas.queries import Query, Question
from graphtide_workers.kafka.limits import SMALL_FETCHES
from graphtide_workers.monitoring.metrics import Readings, snapshot_age

ANSWER_SECONDS = 60  # a first query on a new install waits for its kernels to compile
QUESTIONS = {Question.NEIGHBOURS: 16, Question.NEXT_PARTNERS: 8, Question.NEXT_TIME: 1, Question.BELIEF: 5}


def overview(readings: Readings) -> dict[str, Any]:
    status, activity, lag = readings.status, readings.activity, readings.lag
    shards = {
        number: {"number": number, "lag": rows} for number, rows in enumerate(lag.shards if lag else ())
    }
    for number, shard in status.shards.items():
        here: dict[str, Any] = {
            "number": number,
            "state": shard.state,
            "rate": activity.rate(number),
            "rates": activity.rates.get(number, []),
            "events": shard.events,
            "sizes": shard.sizes,
            "model": shard.model_version,
            "snapshot_age": snapshot_age(shard),
        }
        shards[number] = shards.get(number, {}) | here
    return {
        "problems": status.unready(),
        "input_lag": sum(lag.routers) if lag else None,
        "dead_letters": sum(router.dead_letters for router in status.routers.values())
        + sum(shard.dead_letters for shard in status.shards.values()),
        "shards": [shards[number] for number in sorted(shards)],
        "accuracy": activity.accuracy.shares(),
        "alerts": activity.alerts,
    }


class EntityPages:
    """Asks through the queries topic, so that any worker can show any shard's entity. For one thread."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client: Client | None = None

    def about(self, entity: Entity) -> dict[str, Any]:
        self._client = self._client or Client(self._settings, tuning=SMALL_FETCHES)
        answers = {}
        for question, top in QUESTIONS.items():
            try:
                answers[question.value] = asdict(
                    self._client.ask(Query(question, (entity,), top=top), ANSWER_SECONDS)
                )
            except QueryFailed as error:
                answers[question.value] = {"error": str(error)}
        return answers

    def close(self) -> None:
        if self._client:
            self._client.close()
