import json
import zipfile

import pytest

from tests.formats.samples import FOLDER, resume


@pytest.mark.parametrize("release", ["0.1.0"])
def test_what_a_release_stored_still_opens_and_gives_the_same_predictions(release, tmp_path):
    with zipfile.ZipFile(FOLDER / f"{release}.zip") as archive:
        archive.extractall(tmp_path)
    found = resume(tmp_path)
    for name, expected in json.loads((tmp_path / "expected.json").read_text()).items():
        assert expected and found[name] == pytest.approx(expected, rel=2e-3), name
