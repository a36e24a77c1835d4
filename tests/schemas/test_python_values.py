"""Times and ids as a notebook has them."""

from datetime import UTC, datetime

import numpy as np
import pytest

from graphtide import Entity, GraphtideError, Interaction, Query, Question
from graphtide_schemas.event_rows import EventRows

SECONDS = 1_709_280_000


@pytest.mark.parametrize("kind", [np.int32, np.uint32, np.int64, np.float32, np.float64, int])
def test_any_type_of_number_gives_the_same_time(kind):
    rows = EventRows()
    rows.append(Interaction.between("a", "b", time=kind(SECONDS)))
    assert rows.finish().events["time"].to_pylist() == [SECONDS * 10**6]


@pytest.mark.parametrize("entities", [("n1",), ["n1"], "n1", Entity("node", "n1")])
def test_a_query_takes_a_bare_id(entities):
    assert Query(Question.NEXT_TIME, entities).entities == (Entity("node", "n1"),)


def test_a_query_takes_a_datetime_but_not_seconds():
    assert Query(Question.NEXT_TIME, time=datetime(2024, 3, 1, 8, tzinfo=UTC)).time == SECONDS * 10**6
    with pytest.raises(GraphtideError, match="datetime or whole microseconds"):
        Query(Question.NEXT_TIME, time=SECONDS + 0.5)
