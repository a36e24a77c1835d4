import numpy as np
import pytest
import torch

from graphtide.beliefs.trees import Trees, _Bins


@pytest.mark.parametrize(("outputs", "classes"), [(1, None), (2, [0, 1]), (3, [0, 1, 2]), (4, [1, 3])])
def test_stored_trees_give_what_the_library_that_grew_them_does(outputs, classes):
    random = np.random.default_rng(0)
    readings = random.normal(size=(1500, 4)).astype(np.float32)
    number = readings[:, 0] * (readings[:, 1] > 0) + 0.3 * random.normal(size=len(readings))
    truth = np.take(classes, np.digitize(number, [-0.2, 0.4][: len(classes) - 1])) if classes else number
    grown, trees = Trees(outputs), Trees(outputs)
    model = grown.fit(readings, truth, np.ones(len(truth)), np.arange(len(truth)) % 5 == 0)
    trees.load_state_dict(grown.state_dict())
    found = trees(torch.from_numpy(readings))
    stages = list(
        (model.staged_predict_proba if classes else model.staged_predict)(_Bins.of(readings).codes(readings))
    )
    expected = stages[np.argmax(model.validation_score_) - 1]
    np.testing.assert_allclose(found.softmax(1)[:, classes] if classes else found[:, 0], expected, atol=1e-5)
