"""Arrays in the library's own memory, which put a GPU within reach without PyTorch."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._devices import full_name
from ._numpy_place import dense, numpy_place
from ._place import Place, Shape, View, dense_strides, extent, item_bytes


class DeviceArray:
    """A copy of a NumPy array on a device. Calls on it wait for their result."""

    def __init__(self, array: NDArray[Any], device: str = "cuda") -> None:
        self._view = own_place(full_name(device)).copy(numpy_place().view(np.asanyarray(array)))

    @property
    def shape(self) -> Shape:
        return self._view.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._view.dtype)

    @property
    def device(self) -> str:
        return self._view.place.device

    def numpy(self) -> NDArray[Any]:
        """A copy in host memory."""
        return self._view.place.download(self._view)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("NumPy cannot read a DeviceArray without a copy")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceArray, (self.numpy(), self.device)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"


class OwnPlace(Place):
    kind = "a DeviceArray"

    def view(self, array: DeviceArray) -> View:
        return array._view

    def wrap(self, view: View) -> DeviceArray:
        array = object.__new__(DeviceArray)
        array._view = view
        return array

    def empty(self, shape: Shape, dtype: str) -> View:
        item = item_bytes(dtype)
        strides = dense_strides(shape, item)
        owner, address = _native.alloc(self.context, extent(shape, strides, item)[1])
        return View(self, owner, address, shape, strides, dtype)

    def upload(self, host: NDArray[Any]) -> View:
        if host.dtype.hasobject:
            raise TypeError("an array of Python objects cannot be copied to a device")
        host = dense(host)
        view = self.empty(host.shape, host.dtype.name)
        _native.copy(self.context, view.address, host.ctypes.data, host.nbytes)
        return view

    def download(self, view: View) -> NDArray[Any]:
        if 0 in view.shape:
            return np.empty(view.shape, view.dtype)
        span = np.empty(extent(view.shape, view.strides, item_bytes(view.dtype))[1], np.uint8)
        _native.copy(self.context, span.ctypes.data, view.address, span.nbytes)
        return np.ndarray(view.shape, view.dtype, span, strides=view.strides)

    def wait(self) -> None:
        _native.sync(self.context, self.stream())


@cache
def own_place(device: str) -> OwnPlace:
    return OwnPlace(device)
