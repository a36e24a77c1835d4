"""An infection that passes only through shared objects: the world of Laghaout's Fig. 4b.

People share objects within their workplace, and shake hands and trade across the town. Nothing about a person
or an object, taken alone, tells who is infected.
"""

import random
from importlib.resources import files

from graphtide.config.ontology import Ontology
from graphtide.simulate.recording import DAY, START, Attributes, Recording, Simulation, interaction
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.records import GraphEvent, Label

ONTOLOGY = Ontology.load(str(files(__package__) / "disease.toml"))
ROWS_PER_PERSON = 25
STAFF, OBJECTS = 12, 2  # of a workplace
SEEDED_SHARE = 0.35  # of workplaces start with a contaminated object
TRANSMISSION = 0.6
TESTED_SHARE = 0.7
DURATION, RESULT_DELAY = 60 * DAY, 2 * DAY


def disease(seed: int = 0, events: int = 10_000) -> Simulation:
    """Most people are tested once, and the result comes two days later."""
    town = _Town(random.Random(seed), workplaces=max(3, events // (ROWS_PER_PERSON * STAFF)))
    tested = town.random.sample(town.people, round(TESTED_SHARE * len(town.people)))
    tests = sorted((START + town.random.uniform(0.2, 0.95) * DURATION, person) for person in tested)
    meetings = events - len(town.recording) - len(tests)
    for time in sorted(START + town.random.random() * DURATION for _ in range(meetings)):
        while tests and tests[0][0] < time:
            taken, person = tests.pop(0)
            town.recording.add(Label(person, "infection", town.status(person), time=taken + RESULT_DELAY))
        town.meet(time)
    town.recording.classes = {person: town.status(person) for person in town.people}
    return town.recording.finish("disease", seed, events, ONTOLOGY)


class _Town:
    def __init__(self, generator: random.Random, workplaces: int) -> None:
        self.random, self.recording = generator, Recording()
        self.people = [
            self._add("human", {"age": generator.randint(18, 80), "comorbidity": generator.random() < 0.2})
            for _ in range(workplaces * STAFF)
        ]
        objects = [
            self._add("object", {"surface_area": generator.random()}) for _ in range(workplaces * OBJECTS)
        ]
        self.animals = [
            self._add("animal", {"species": generator.choice(("hen", "goat"))}) for _ in range(10)
        ]
        self.markets = [self._add("venue", {"capacity": generator.randint(50, 500)}) for _ in range(3)]
        generator.shuffle(self.people)
        self.workplaces = [
            (self.people[each::workplaces], objects[each::workplaces]) for each in range(workplaces)
        ]
        seeded = generator.sample(self.workplaces, round(SEEDED_SHARE * workplaces))
        self.carriers = {things[0] for _, things in seeded}

    def _add(self, entity_type: str, attributes: Attributes) -> Entity:
        entity = Entity(entity_type, f"{entity_type}-{len(self.recording)}")
        self.recording.add(GraphEvent(Kind.ADD_NODE, entity, attributes=attributes, start=True, time=START))
        return entity

    def status(self, person: Entity) -> str:
        return "infected" if person in self.carriers else "virus-free"

    def meet(self, time: float) -> None:
        draw, pair = self.random.random(), self.random.sample(self.people, 2)
        if draw < 0.3:
            self.recording.add(interaction("handshake", time, {}, humans=pair))
        elif draw < 0.35:
            animal, market = self.random.choice(self.animals), self.random.choice(self.markets)
            self.recording.add(
                interaction("sell_animal", time, {}, humans=pair, animal=animal, market=market)
            )
        else:
            self._share(time)

    def _share(self, time: float) -> None:
        staff, things = self.random.choice(self.workplaces)
        users, thing = (
            self.random.sample(staff, self.random.choice((1, 1, 1, 2, 3))),
            self.random.choice(things),
        )
        if thing in self.carriers:
            self.carriers.update(person for person in users if self.random.random() < TRANSMISSION)
        elif self.carriers.intersection(users):
            self.carriers.add(thing)
        weather: Attributes = {"humidity": round(self.random.uniform(30, 70))}
        self.recording.add(interaction("share_object", time, weather, humans=users, object=thing))
