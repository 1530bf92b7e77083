"""Where arrays live: a device, and the library whose arrays they are."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Generic, TypeAlias, TypeVar

import ml_dtypes  # noqa: F401  (teaches NumPy the names bfloat16, float8_e4m3fn and so on)
import numpy as np
from numpy.typing import NDArray

from . import _devices

# A NumPy array, a PyTorch tensor or a DeviceArray.
Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
_T = TypeVar("_T")

FLOATS = ("float32", "float16", "bfloat16")
ALIGNMENT = 16  # TMA needs it, and every new array has it.
PREPARE_IT = "; for a factor of linear or matmul, prepare it once with warpmul.sparse"


@cache
def item_bytes(dtype: str) -> int:
    return 1 if dtype == "float4_e2m1fn_x2" else np.dtype(dtype).itemsize


def dense_strides(shape: Shape, item: int) -> Shape:
    return tuple(item * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def swapped(axes: tuple[_T, ...]) -> tuple[_T, ...]:
    """With the last two exchanged."""
    return (*axes[:-2], *axes[:-3:-1])


def alignment(address: int) -> int:
    """The greatest power of two that divides an address, up to the most that a kernel asks for."""
    address |= ALIGNMENT
    return address & -address


def extent(shape: Shape, strides: Shape, item: int) -> tuple[int, int]:
    """The first byte that an array touches and the one after its last, from its address."""
    if 0 in shape:
        return 0, 0
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches) + item


@dataclass(frozen=True, eq=False)
class View:
    """Strided memory, the same for every kind of array. Strides are in bytes."""

    place: Place
    owner: Any  # Keeps the memory alive.
    offset: int  # From the origin, or else from 0.
    shape: Shape
    strides: Shape
    dtype: str
    origin: Callable[[], int] | None = None  # Where the owner's memory is now, if it can move.

    @property
    def address(self) -> int:
        if not self.origin:
            return self.offset
        if not (origin := self.origin()):
            raise ValueError("a tensor's storage was freed while it was still in use")
        return origin + self.offset

    def select(self, index: Sequence[int | range]) -> View:
        """Takes an entry or a range, already in bounds, from each leading axis."""
        offset, shape, strides = self.offset, [], []
        for chosen, stride in zip(index, self.strides, strict=False):
            if isinstance(chosen, int):
                offset += chosen * stride
            else:
                offset += chosen.start * stride if chosen else 0
                shape.append(len(chosen))
                strides.append(chosen.step * stride if len(chosen) > 1 else stride)
        return replace(
            self,
            offset=offset,
            shape=(*shape, *self.shape[len(index) :]),
            strides=(*strides, *self.strides[len(index) :]),
        )

    def select_broadcast(self, index: Sequence[int | range]) -> View:
        """The same for every axis of a larger shape, to which this view broadcasts."""
        chosen = list(index[len(index) - len(self.shape) :])
        for axis, size in enumerate(self.shape):
            if size == 1:
                chosen[axis] = 0 if isinstance(chosen[axis], int) else range(1)
        return self.select(chosen)

    def steps(self, axes: int) -> Shape:
        """The strides when it is broadcast to so many axes."""
        own = (stride * (size != 1) for size, stride in zip(self.shape, self.strides, strict=True))
        return (*[0] * (axes - len(self.shape)), *own)

    def transposed(self) -> View:
        """A view with fewer than two axes must hold one value."""
        return replace(self, shape=swapped(self.shape), strides=swapped(self.strides))

    def reshape(self, shape: Shape) -> View:
        """For a dense view."""
        return replace(self, shape=shape, strides=dense_strides(shape, item_bytes(self.dtype)))

    def is_dense(self) -> bool:
        dense = dense_strides(self.shape, item_bytes(self.dtype))
        axes = zip(self.shape, self.strides, dense, strict=True)
        return 0 in self.shape or all(size == 1 or has == wanted for size, has, wanted in axes)

    def array(self) -> Array:
        return self.place.wrap(self)

    def to(self, place: Place) -> View:
        return self if place is self.place else place.copy(self)


def origins(*views: View | None) -> list[Callable[[], int]]:
    return [view.origin for view in views if view and view.origin]


class cached_until_moved(Generic[_T]):
    """A cached_property that holds addresses, and lasts while its object's `_origins` stay put.

    With no origins it becomes a plain attribute, which shortcut.c reads without calling Python.
    """

    def __init__(self, find: Callable[[Any], _T]) -> None:
        self.find, self.name, self.last = find, find.__name__, f"_last{find.__name__}"

    @staticmethod
    def forget(holder: object, *names: str) -> None:
        for name in names:
            vars(holder).pop(name, None)
            vars(holder).pop(f"_last{name}", None)

    def __get__(self, holder: Any, kind: type | None = None) -> _T:
        if holder is None:
            return self  # type: ignore[return-value]
        kept, now = vars(holder), [origin() for origin in holder._origins]
        last: tuple[list[int], _T] | None = kept.get(self.last)
        if not last or last[0] != now:
            last = kept[self.last] = now, self.find(holder)
        if not now:
            kept[self.name] = last[1]
        return last[1]


class Place(ABC):
    """Arrays of one kind on one device."""

    kind: str

    def __init__(self, device: str) -> None:
        self.device = device
        self.prefers_tiles = device != "cpu"  # See Fp4Parts.needs_tiles.
        # Opened now, so that a first product finds its kernels loaded even under graph capture.
        self.context = _devices.context(device)

    @abstractmethod
    def view(self, array: Array) -> View: ...

    @abstractmethod
    def wrap(self, view: View) -> Array:
        """An array that shares the view's memory."""

    @abstractmethod
    def empty(self, shape: Shape, dtype: str) -> View: ...

    @abstractmethod
    def upload(self, host: NDArray[Any]) -> View:
        """Dense, and perhaps sharing the array's memory."""

    @abstractmethod
    def download(self, view: View) -> NDArray[Any]:
        """Perhaps sharing the view's memory."""

    def full(self, shape: Shape, value: float, dtype: str) -> View:
        return self.upload(np.full(shape, value, dtype))

    def copy(self, view: View) -> View:
        """The values of a view from any place, dense and in this place."""
        return self.upload(view.place.download(view))

    def concat_rows(self, views: Sequence[View], dtype: str) -> View:
        """Joins arrays of one-byte items along their last axis but one."""
        parts = [view.place.download(view).view(np.uint8) for view in views]
        return self.upload(np.concatenate(parts, axis=-2).view(dtype))

    def portable(self, array: Array) -> object:
        """What to pickle or deep-copy, so that an array comes back with its type and its rows."""
        return array

    def stream(self) -> int:
        return 0

    def wait(self) -> None:  # noqa: B027
        """Ends a call. Only a place that does not free memory in stream order need wait."""

    def shortcut_helpers(
        self, results: Sequence[tuple[Shape, str]], zeroed: bool
    ) -> tuple[Any, ...] | None:
        """How shortcut.c gets such results, and on a GPU a stream and a workspace, if it can."""
        return None


def common_place(places: dict[str, Place]) -> Place:
    """The first of the named operands' places, if they can all be used together."""
    (first_name, first), *others = places.items()
    for name, place in others:
        if place.device != first.device:
            raise ValueError(
                f"{first_name} is on {first.device} but {name} is on {place.device}; "
                "all operands must be on one device"
            )
        if place.device != "cpu" and place.kind != first.kind:
            raise TypeError(
                f"{first_name} is held by {first.kind} but {name} by {place.kind}; "
                "on a GPU, which they use through different streams, the two cannot be mixed"
            )
    return first
