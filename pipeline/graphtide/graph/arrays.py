"""What every piece of array-backed state needs: compiled loops, room to grow and repeatable randomness."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a loop that allocates nothing.

    Without numba's runtime, handing a tuple of arrays to another kernel counts no references,
    which would otherwise cost more than the work.
    """
    options = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy", "_nrt": False}
    return cast(Function, numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, **options)(function))


def grown(array: np.ndarray, rows: int) -> np.ndarray:
    """`array` with at least `rows` rows, the new ones zero. Spare rows take no memory until written."""
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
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
