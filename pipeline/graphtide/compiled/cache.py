"""What a compiled kernel's cache is keyed on.

numba looks at a kernel's own file only. But a kernel holds the code of its callees and the values of the
constants that it names, so after an upgrade it would go on running the old release's.
"""

import hashlib
import os
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*|.*)", re.MULTILINE)


@cache
def sources_digest(module: str) -> str:
    """A hash of a module's source, and of all that it imports from its own package or from graphtide."""
    packages = (module.partition(".")[0], "graphtide")
    reached = [module]
    for name in reached:
        reached += [each for each in _imports(name, packages) if each not in reached]
    digest = hashlib.sha256(f"bounds checks: {os.environ.get('NUMBA_BOUNDSCHECK')}".encode())
    for name in sorted(reached):
        digest.update(_source(name).encode())
    return digest.hexdigest()


@cache
def _imports(module: str, packages: tuple[str, ...]) -> set[str]:
    """The modules that it imports at its top. In `from a import b`, `b` may be one too."""
    found: set[str] = set()
    for parent, names in re.findall(
        r"^(?:from ([\w.]+) )?import (\([^)]*|.*)", _source(module), re.MULTILINE
    ):
        named = re.findall(r"[\w.]+", names)
        if not parent:
            found.update(name for name in named if name.startswith(packages))
        elif parent.startswith(packages):
            found.add(parent)
            if _path(parent).name == "__init__.py":
                found.update(f"{parent}.{name}" for name in named if find_spec(f"{parent}.{name}"))
    return found


@cache
def _source(module: str) -> str:
    return _path(module).read_text(encoding="utf-8")


def _path(module: str) -> Path:
    spec = find_spec(module)
    assert spec and spec.origin
    return Path(spec.origin)
