import subprocess
import sys

import pytest

FILES = {
    "__init__.py": "",
    "constants.py": (
        "from typing import NamedTuple\nSTEP = 1\nclass Given(NamedTuple):\n    value: int\nmake = Given\n"
    ),
    "callee.py": (
        "from graphtide.compiled.kernels import inner\n"
        "from upgraded import constants\n"
        "@inner\n"
        "def raised(value):\n"
        "    return value + constants.STEP\n"
    ),
    "caller.py": (
        "from graphtide.compiled.kernels import kernel\n"
        "from upgraded.callee import raised\n"
        "@kernel\n"
        "def doubled(value):\n"
        "    return 2 * raised(value[0])\n"
    ),
}
CALL = (
    "from upgraded.caller import doubled; from upgraded.constants import make; "
    "print(doubled(make(10)), len(doubled.stats.cache_hits))"
)


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("callee.py", "value + ", "value - ", "18 0"),
        ("constants.py", "1", "5", "30 0"),
        ("constants.py", "Given", "Renamed", "22 0"),
    ],
)
def test_a_kernel_is_compiled_again_when_another_file_changes_it(tmp_path, name, old, new, expected):
    def result_and_cache_hits():
        return subprocess.check_output([sys.executable, "-B", "-c", CALL], cwd=tmp_path, text=True).strip()

    (package := tmp_path / "upgraded").mkdir()
    for each, text in FILES.items():
        (package / each).write_text(text)
    assert [result_and_cache_hits(), result_and_cache_hits()] == ["22 0", "22 1"]
    (package / name).write_text(FILES[name].replace(old, new))
    assert result_and_cache_hits() == expected
