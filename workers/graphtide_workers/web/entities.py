"""The data behind an entity's page."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from graphtide.client.asking import Client, QueryFailed
from graphtide.config.ontology import Ontology
from graphtide.config.settings import Settings
from graphtide_schemas.kinds import DEFAULT_TYPE, Entity
from graphtide_schemas.queries import Query, Question
from graphtide_workers.kafka.limits import SMALL_FETCHES
from graphtide_workers.monitoring.activity import Activity

ANSWER_SECONDS = 60  # a first query on a new install waits for its kernels to compile
QUESTIONS = {Question.NEIGHBOURS: 16, Question.NEXT_PARTNERS: 8, Question.NEXT_TIME: 1}
CAUSES_SHOWN = 5


class EntityPages:
    """Asks through the queries topic, so that any worker can show any shard's entity. For one thread."""

    def __init__(self, settings: Settings, activity: Activity, ontology: Callable[[], Ontology]) -> None:
        self._settings = settings
        self._activity = activity
        self._ontology = ontology
        self._client: Client | None = None

    def about(self, entity_type: str, entity_id: str) -> dict[str, Any]:
        """`matches` are the entities that may be meant. If there is just one, the rest is about it."""
        matches = self._matches(entity_type.strip(), entity_id)
        if len(matches) != 1:
            return {"matches": matches}
        (entity,) = matches
        page = {"matches": matches, "beliefs": self._beliefs(entity, CAUSES_SHOWN)}
        if self._ontology().is_transient(entity.type):
            return page | {"parties": self._parties(entity)}
        return page | {
            question.value: self._ask(Query(question, (entity,), top=top))
            for question, top in QUESTIONS.items()
        }

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _matches(self, entity_type: str, entity_id: str) -> list[Entity]:
        """As it was typed or, failing that, without the spaces around it."""
        types = (
            [entity_type]
            if entity_type
            else sorted({DEFAULT_TYPE, *self._ontology().entities, *self._activity.types})
        )
        for spelling in dict.fromkeys([entity_id, entity_id.strip() or entity_id]):
            if found := [entity for each in types if self._exists(entity := Entity(each, spelling))]:
                return found
        return []

    def _exists(self, entity: Entity) -> bool:
        def knows(answer: dict[str, Any]) -> bool:
            return not answer["error"] and "unknown_entity" not in answer["flags"]

        return (
            knows(self._ask(Query(Question.NEIGHBOURS, (entity,), top=1)))
            or bool(self._parties(entity))
            or any(map(knows, self._beliefs(entity, 1).values()))
        )

    def _beliefs(self, entity: Entity, causes: int) -> dict[str, dict[str, Any]]:
        """By target."""
        return {
            name: self._ask(Query(Question.BELIEF, (entity,), relation=name, top=causes))
            for name, target in self._ontology().targets.items()
            if target.entity == entity.type
        }

    def _parties(self, entity: Entity) -> list[Entity]:
        """The others in its event, if that is among the recent alerts."""
        for alert in self._activity.alerts:
            parties = [Entity(each["type"], each["id"]) for each in alert["entities"]]
            if entity in parties:
                return [each for each in parties if each != entity]
        return []

    def _ask(self, query: Query) -> dict[str, Any]:
        self._client = self._client or Client(self._settings, tuning=SMALL_FETCHES)
        try:
            return asdict(self._client.ask(query, ANSWER_SECONDS))
        except QueryFailed as error:
            return {"error": str(error)}
