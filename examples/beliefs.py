"""Beliefs on one of the two simulated worlds of Laghaout's paper.

    python examples/beliefs.py cybersecurity
    python examples/beliefs.py disease

Each world's ontology is the TOML file of that name in `graphtide/simulate/`.
"""

import sys

import torch

from graphtide import simulate
from graphtide.beliefs import BeliefEngine, train_beliefs
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.queries import Query, Question

WORLDS = {"cybersecurity": simulate.cybersecurity, "disease": simulate.disease}


def main(name: str, events: int = 8000) -> None:
    world = WORLDS[name](seed=0, events=events)
    print(world.ontology.to_toml())
    engine = BeliefEngine(train_beliefs(world.events, world.ontology))
    engine.replay(world.events)

    labels = world.events.filter(world.events["kind"].to_numpy() == Kind.LABEL)
    labelled = {Entity(each["type"], each["id"]) for each in labels["participants"].flatten().to_pylist()}
    for target_name, target in world.ontology.targets.items():
        unlabelled = [each for each in world.classes if each.type == target.entity and each not in labelled]
        answers = {each: engine.answer(Query(Question.BELIEF, (each,), top=3)) for each in unlabelled}
        right = sum(answer.ranked[0].name == world.classes[each] for each, answer in answers.items())
        print(f"{target_name}: right about {right} of {len(unlabelled)} that were never labelled")
        for entity, answer in answers.items():
            if answer.ranked[0].name == target.classes[-1]:
                print(f"  {entity.id} is {answer.ranked[0].name} with probability {answer.value:.3f}")
                for cause in answer.causes:
                    route = " via ".join(each.id for each in cause.entities)
                    print(f"    {cause.score:+.3f}  {route}: {cause.name}")
                break


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in WORLDS:
        sys.exit(__doc__)
    torch.set_num_threads(1)
    main(sys.argv[1])
