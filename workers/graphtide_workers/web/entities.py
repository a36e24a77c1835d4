"""The data behind an entity's page, and the riskiest entities."""

from dataclasses import asdict, replace
from typing import Any

from graphtide.client.asking import Client, QueryFailed
from graphtide.config.ontology import Ontology
from graphtide_schemas.kinds import DEFAULT_TYPE, Entity
from graphtide_schemas.queries import Query, Question
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.kafka.limits import SMALL_FETCHES
from graphtide_workers.monitoring.activity import Activity

ANSWER_SECONDS = 60  # a first query on a new install waits for its kernels to compile
QUESTIONS = {Question.NEIGHBOURS: 16, Question.NEXT_PARTNERS: 8, Question.NEXT_TIME: 1}
CAUSES_SHOWN = 5
RISKIEST_SHOWN = 10


class EntityPages:
    """Asks through the queries topic, so that any worker can show any shard's entity. For one thread."""

    def __init__(self, pipeline: Pipeline, activity: Activity) -> None:
        self._pipeline = pipeline
        self._activity = activity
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

    def riskiest(self) -> list[dict[str, Any]]:
        """An answer for each type and target with a risk."""
        ontology = self._ontology()
        rankings = []
        for entity_type in dict.fromkeys(
            [*ontology.entities, *(each.entity for each in ontology.targets.values())]
        ):
            query = Query(Question.RISKIEST, entity_type=entity_type, top=RISKIEST_SHOWN)
            rankings += [
                {"target": name, "type": entity_type} | answer
                for name, answer in self._of_targets(entity_type, query).items()
                if len(ontology.targets[name].classes) == 2
            ]
        return rankings

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _ontology(self) -> Ontology:
        return self._pipeline.deployment.ontology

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
            or (self._ontology().is_transient(entity.type) and bool(self._parties(entity)))
            or any(map(knows, self._beliefs(entity, 1).values()))
        )

    def _beliefs(self, entity: Entity, causes: int) -> dict[str, dict[str, Any]]:
        return self._of_targets(entity.type, Query(Question.BELIEF, (entity,), top=causes))

    def _of_targets(self, entity_type: str, query: Query) -> dict[str, dict[str, Any]]:
        """By target: the type's own, and those that it has about its next event, such as a card's payment."""
        ontology = self._ontology()
        answers = {}
        for name, target in ontology.targets.items():
            if target.entity == entity_type:
                answers[name] = self._ask(replace(query, relation=name))
            elif ontology.is_transient(target.entity):
                answer = self._ask(replace(query, relation=name))
                answers |= {} if answer["error"] else {name: answer | {"of_next": target.entity}}
        return answers

    def _parties(self, entity: Entity) -> list[Entity]:
        """The others in its event, if that was an alert that is kept."""
        alerts = self._pipeline.store.cases.latest_alerts(1, entity)
        return [each for alert in alerts for each in alert.parties if each != entity]

    def _ask(self, query: Query) -> dict[str, Any]:
        self._client = self._client or Client(self._pipeline.settings, tuning=SMALL_FETCHES)
        try:
            return asdict(self._client.ask(query, ANSWER_SECONDS))
        except QueryFailed as error:
            return {"error": str(error)}
