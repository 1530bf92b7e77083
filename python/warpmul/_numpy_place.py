"""NumPy arrays, with the types of ml_dtypes."""

from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._place import Place, Shape, View


def dense(array: NDArray[Any]) -> NDArray[Any]:
    """Copies only if it must. Unlike ascontiguousarray, it leaves a scalar with no axes."""
    return np.require(array, requirements=["C", "A"])


def converted(array: NDArray[Any], dtype: str, name: str) -> NDArray[Any]:
    """Rounds real numbers to a float type, but never to Inf."""
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        lost = np.isinf(result) & np.isfinite(array)
    if lost.any():
        raise ValueError(f"{name} holds {array[lost][0]!s}, which is too large for {dtype}")
    return result


def window(
    address: int, shape: Shape, strides: Shape, item_bytes: int, owner: NDArray[Any] | None = None
) -> NDArray[Any]:
    """Untyped items at an address. It keeps its owner alive, and is writeable only if that is."""
    interface = {
        "version": 3,
        "data": (address, owner is None or not owner.flags.writeable),
        "shape": shape,
        "strides": strides,
        "typestr": f"|V{item_bytes}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


@cache
def _name(dtype: np.dtype[Any]) -> str:
    """NumPy takes microseconds to work it out."""
    return dtype.name


class NumPyPlace(Place):
    kind = "NumPy"

    def view(self, array: NDArray[Any]) -> View:
        if not array.dtype.isnative:
            raise TypeError(
                f"an array of type {array.dtype.str} is not in this machine's byte order; "
                f"convert it with .astype({array.dtype.name!r})"
            )
        if np.ma.is_masked(array):
            raise ValueError("an array has masked values; replace them, as with .filled(0)")
        return View(self, array, array.ctypes.data, array.shape, array.strides, _name(array.dtype))

    def wrap(self, view: View) -> NDArray[Any]:
        owner: NDArray[Any] = view.owner
        whole = (owner.ctypes.data, owner.shape, owner.strides)
        if (view.address, view.shape, view.strides) == whole:
            return owner
        items = window(view.address, view.shape, view.strides, owner.itemsize, owner)
        return items.view(owner.dtype)

    def empty(self, shape: Shape, dtype: str) -> View:
        return self.view(np.empty(shape, dtype))

    def upload(self, host: NDArray[Any]) -> View:
        return self.view(dense(host))

    def download(self, view: View) -> NDArray[Any]:
        return self.wrap(view)

    def portable(self, array: NDArray[Any]) -> object:
        """NumPy's deep copy puts a broadcast axis innermost, which parts the bytes of a row."""
        return array.copy() if 0 in array.strides else array


@cache
def numpy_place() -> NumPyPlace:
    return NumPyPlace("cpu")
