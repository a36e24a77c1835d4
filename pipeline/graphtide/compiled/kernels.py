"""What every piece of array-backed state needs: compiled loops, room to grow and repeatable randomness."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.registry import CPUDispatcher

from graphtide.compiled.cache import sources_digest

Function = TypeVar("Function", bound=Callable[..., Any])


# Without numba's runtime, handing a tuple of arrays to another kernel counts no references, which would
# otherwise cost more than the work. Kernels therefore allocate nothing.
_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """Compile a loop that allocates nothing."""
    compiled = numba.njit(cache=True, **_OPTIONS)(function)
    # numba has no public way to say what a cache depends on, so its version is capped and a test holds this.
    # The version is compared before the rest is unpickled, which may name classes that are gone.
    compiled._cache._cache_file._version += sources_digest(function.__module__)
    compiled._cache._cache_file._source_stamp = None
    return cast(Function, compiled)


class _Inner(CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        # numba would compile a copy for every constant and integer width that a caller passes.
        widened = tuple(numba.int64 if isinstance(each, numba.types.Integer) else each for each in args)
        return super().get_call_template(widened, kws)


def inner(function: Function, forceinline: bool = False) -> Function:
    """Compile a part of a kernel. Python cannot call it, which spares most of the time to compile it."""
    options = _OPTIONS | {"nopython": True, "no_cpython_wrapper": True, "forceinline": forceinline}
    return cast(Function, _Inner(function, targetoptions=options))


def inlined(function: Function) -> Function:
    """Compile a small part of a kernel into each of its callers."""
    return inner(function, forceinline=True)


def grown(array: np.ndarray, rows: int, exactly: bool = False) -> np.ndarray:
    """`array` with at least `rows` rows, the new ones zero. Spare rows take no memory until written."""
    if rows <= len(array):
        return array
    larger = np.zeros((rows if exactly else max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


@kernel
def mix(value: Any) -> Any:
    """The SplitMix64 finaliser: 63 well-spread bits from any integer."""
    bits = np.uint64(value) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1))


@kernel
def uniform(seed: Any) -> float:
    """A number in [0, 1) that depends on `seed` alone."""
    return (mix(seed) >> 10) / 2.0**53
