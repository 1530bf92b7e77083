"""From arrays with any number of axes to the C library's batches of matrices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from ._place import FLOATS, Place, Shape, View, alignment, item_bytes, swapped

FP8_TYPES = {"fp8": "float8_e4m3fn", "fp8_e5m2": "float8_e5m2"}  # Of each format's codes.
FACTOR_TYPES = (*FLOATS, *FP8_TYPES.values())  # Of arrays that can be multiplied.
_TYPES = (None, *FLOATS, "nvfp4", "mxfp4", "int32", "int64", *FP8_TYPES.values())  # As wm_type.
TYPE_NUMBERS = {name: number for number, name in enumerate(_TYPES)}
BLOCK_COLUMNS = {"nvfp4": 16, "mxfp4": 32}
SCALE_TYPES = {"nvfp4": ("uint8", "float8_e4m3fn"), "mxfp4": ("uint8", "float8_e8m0fnu")}

# One number for each of an operand's arrays: the data, the scales and the tensor scale.
Triple: TypeAlias = tuple[int, int, int]
STILL: Triple = (0, 0, 0)


def codes_per_byte(format: str) -> int:
    return 2 if format in BLOCK_COLUMNS else 1


class ScaleLayout(IntEnum):
    """wm_scale_layout."""

    ROW = 0
    BLOCKED = 1
    FP8_1X128 = 2
    FP8_128X128 = 3


class Tiles(NamedTuple):
    """Which rows belong to an operand, of scales that are stored for 128 rows at a time."""

    stride: int  # Bytes from one row of tiles to the next.
    first_row: int
    row_step: int


@dataclass(frozen=True, eq=False)
class Spec:
    """All that planning knows of an operand: no address, and no data.

    Equal operands share one Spec, through `shared_spec`, so plans are found by identity.
    """

    place: Place
    type: str
    shape: Shape
    steps: tuple[Triple, ...]  # Bytes along each axis.
    alignment: int
    scale_range: tuple[int, int] = (0, 0)
    scale_layout: ScaleLayout = ScaleLayout.ROW
    tiles: Tiles | None = None
    sparsity: tuple[int, ...] = ()  # wm_sparsity. A sparse operand is one matrix, with no steps.

    def transposed(self) -> Spec:
        """Of an array."""
        return replace(self, shape=swapped(self.shape), steps=swapped(self.steps))

    def with_column_axis(self) -> Spec:
        """[...] as [..., 1]."""
        return replace(self, shape=(*self.shape, 1), steps=(*self.steps, STILL))

    def with_row_axis(self) -> Spec:
        """[..., n] as [..., 1, n]."""
        return replace(
            self,
            shape=(*self.shape[:-1], 1, self.shape[-1]),
            steps=(*self.steps[:-1], STILL, self.steps[-1]),
        )

    def with_rows(self, count: int, step: Triple) -> Spec:
        """As one matrix, whose rows lie along this axis."""
        return replace(self, shape=(count, self.shape[-1]), steps=(step, self.steps[-1]))

    def broadcast(self, shape: Shape) -> Spec | None:
        """None if it does not fit."""
        added = len(shape) - len(self.shape)
        if added < 0:
            return None
        sizes = zip(self.shape, shape[added:], strict=True)
        if any(size not in (1, wanted) for size, wanted in sizes):
            return None
        steps = broadcast_steps(self.shape, self.steps, len(shape))
        return replace(self, shape=shape, steps=steps)


shared_spec = lru_cache(maxsize=4096)(Spec)


def array_spec(place: Place, dtype: str, shape: Shape, strides: Shape, aligned: int) -> Spec:
    return shared_spec(place, dtype, shape, tuple((stride, 0, 0) for stride in strides), aligned)


def spec_of(view: View, name: str, types: tuple[str, ...] = FLOATS) -> Spec:
    if view.dtype not in types:
        *others, last = (each for each in types if each not in FP8_TYPES.values())
        choices = f"{', '.join(others)} or {last}" if others else last
        raise TypeError(f"{name} is {view.dtype}; convert it to {choices}")
    return array_spec(view.place, view.dtype, view.shape, view.strides, alignment(view.address))


def broadcast_steps(shape: Shape, steps: Sequence[Triple], axes: int) -> tuple[Triple, ...]:
    own = [STILL if size == 1 else step for size, step in zip(shape, steps, strict=True)]
    return (STILL,) * (axes - len(own)) + tuple(own)


class Axis(NamedTuple):
    """An axis that several operands share, and the step of each along it."""

    size: int
    steps: tuple[Triple, ...]


def batch_axes(shape: Shape, specs: Sequence[Spec | None]) -> list[Axis]:
    steps = [
        broadcast_steps(spec.shape[:-2], spec.steps[:-2], len(shape))
        if spec
        else (STILL,) * len(shape)
        for spec in specs
    ]
    return [Axis(size, tuple(own[axis] for own in steps)) for axis, size in enumerate(shape)]


def merge(axes: Sequence[Axis]) -> list[Axis]:
    """Drops axes of one entry, and joins neighbours along which every operand steps evenly."""
    merged: list[Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        whole = tuple(tuple(axis.size * part for part in step) for step in axis.steps)
        if merged and merged[-1].steps == whole:
            axis = Axis(merged.pop().size * axis.size, axis.steps)
        merged.append(axis)
    return merged


def moved(addresses: Triple, step: Triple, count: int) -> Triple:
    data, scales, tensor_scale = (a + count * s for a, s in zip(addresses, step, strict=True))
    return data, scales, tensor_scale


def looped(axes: Sequence[Axis], first: Sequence[Triple]) -> Iterator[list[Triple]]:
    """The operands' addresses at each index along these axes."""
    for index in itertools.product(*(range(axis.size) for axis in axes)):
        found = list(first)
        for count, axis in zip(index, axes, strict=True):
            found = [moved(*pair, count) for pair in zip(found, axis.steps, strict=True)]
        yield found


class Batches(NamedTuple):
    """The C library takes one batch axis, and the rest are looped over."""

    inner: Axis
    outer: list[Axis]

    @classmethod
    def of(cls, axes: Sequence[Axis], operands: int) -> Batches:
        """With the longest inside; or an empty one, for then the others' steps mean nothing."""
        outer = sorted(merge(axes), key=lambda axis: axis.size or math.inf)
        return cls(outer.pop() if outer else Axis(1, (STILL,) * operands), outer)

    @classmethod
    def one_by_one(cls, axes: Sequence[Axis], operands: int) -> Batches:
        return cls(Axis(1, (STILL,) * operands), merge(axes))

    def layouts(self, specs: Sequence[Spec | None]) -> tuple[tuple[int, ...] | None, ...]:
        return tuple(self.layout(i, spec) if spec else None for i, spec in enumerate(specs))

    def layout(self, operand: int, spec: Spec) -> tuple[int, ...]:
        """The wm_layout of the operand at this position."""
        if spec.sparsity:
            return (TYPE_NUMBERS[spec.type], *[0] * 11, spec.alignment, 0, 0, *spec.sparsity)
        batch, row = self.inner.steps[operand], spec.steps[-2]
        column, scale_column, _ = spec.steps[-1]
        rows, columns = spec.shape[-2:]
        # A stride that is never taken can be anything; a packed one suits the fastest kernels.
        if spec.type in BLOCK_COLUMNS:
            column, scale_column = 1, 0
            packed = (columns // 2, columns // BLOCK_COLUMNS[spec.type], 0)
        else:
            column = column if columns > 1 else item_bytes(spec.type)
            packed = (columns * item_bytes(spec.type), 0, 0)
        row = row if rows > 1 else packed
        scale_row, *stored_rows = spec.tiles or (row[1], 0, 1)
        aligned = min([spec.alignment, *(alignment(axis.steps[operand][0]) for axis in self.outer)])
        return (
            *(TYPE_NUMBERS[spec.type], spec.scale_layout),
            *(batch[0], row[0], column),
            *(batch[1], scale_row, scale_column, *stored_rows),
            *(batch[2], row[2]),
            *(aligned, *spec.scale_range),
        )


def matrices(
    *operands: tuple[Spec, Triple],
) -> Iterator[list[tuple[Shape, tuple[int, ...], Triple]]]:
    """The wm_matrix of each operand, all of one shape, for each call of a conversion."""
    specs, first = zip(*operands, strict=True)
    shape = specs[0].shape
    batches = Batches.of(batch_axes(shape[:-2], specs), len(specs))
    sizes = (batches.inner.size, *shape[-2:])
    layouts = [batches.layout(position, spec) for position, spec in enumerate(specs)]
    for addresses in looped(batches.outer, first):
        yield [(sizes, *pair) for pair in zip(layouts, addresses, strict=True)]
