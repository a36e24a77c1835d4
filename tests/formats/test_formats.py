import json
import zipfile

import pyarrow.compute as pc
import pytest

from graphtide.features.readings import BY_TURNS
from graphtide.model import Model
from graphtide.training import TrainingSettings, train
from graphtide_schemas.kinds import Kind
from graphtide_workers.shard.state import ShardState
from tests.formats.samples import FOLDER, SHARD, _block, open_store, resume
from tests.support.workers import world


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "format-3"])
def test_what_a_release_stored_still_opens_and_gives_the_same_predictions(release, tmp_path):
    with zipfile.ZipFile(FOLDER / f"{release}.zip") as archive:
        archive.extractall(tmp_path)
    found = resume(tmp_path)
    figures = json.loads((tmp_path / "expected.json").read_text())
    # The releases had another anomaly score, which kept no state. Today's starts with their inboxes.
    assert len(found["anomaly"]) == len(figures.pop("anomaly"))
    assert 0 <= min(found["anomaly"]) < 0.5 < max(found["anomaly"]) < 0.999
    for name, expected in figures.items():
        assert expected and found[name] == pytest.approx(expected, rel=2e-3), name


def test_a_stored_stream_keeps_its_resends_apart_from_its_restart(tmp_path):
    with zipfile.ZipFile(FOLDER / "0.2.0.zip") as archive:
        archive.extractall(tmp_path)
    settings, store = open_store(tmp_path)
    snapshot = store.snapshots(1, "shard-0").latest()
    intake = ShardState.restore(SHARD, snapshot, settings, store.models.load).intake
    resent = _block(0, 410)
    assert intake.admit(resent)["sequence"].to_pylist() == list(range(400, 410))
    later = resent.rows.set_column(1, "time", pc.add(resent.rows["time"], 10**14))
    assert len(intake.admit(resent._replace(rows=later))) == 410


def test_an_upgraded_model_keeps_its_version_and_learns_on_from_its_state(tmp_path):
    with zipfile.ZipFile(FOLDER / "0.1.0.zip") as archive:
        archive.extractall(tmp_path)
    settings, store = open_store(tmp_path)
    (stored,) = store.models.all()
    model = store.models.load(stored.version)
    for each in (model, Model.from_bytes(model.to_bytes())):
        assert (each.version, each.design.lineage) == (stored.version, model.design.lineage)

    snapshot = store.snapshots(1, "shard-0").latest()
    engine = ShardState.restore(SHARD, snapshot, settings, store.models.load).engine
    successor = train(world().events.slice(400, 1000), settings=TrainingSettings(effort=0.05), start=engine)
    engine.switch(successor)
    assert successor.version != stored.version
    weights = [each.network.pair_score(Kind.INTERACTION).first.features.weight for each in (model, successor)]
    assert [bool(each[:, BY_TURNS].any()) for each in weights] == [False, True]
