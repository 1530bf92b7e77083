"""FP4 and FP8 tensors: codes, block scales and a tensor scale, used where they lie."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from . import _native
from ._arrays import place_for, view_of
from ._fp4 import Fp4Parts, scale_shape
from ._fp8 import Fp8Parts, block_sizes
from ._layout import BLOCK_COLUMNS, FP8_TYPES, Spec, Triple, matrices, spec_of
from ._place import Array, Shape, View, cached_until_moved, origins
from ._wrapping import check_format, check_fp8_layout, wrap_fp4, wrap_fp8


def _resolve_index(index: Any, shape: Shape) -> list[int | range]:
    """An entry or a range for every axis."""
    parts = list(index) if isinstance(index, tuple) else [index]
    dots = [position for position, part in enumerate(parts) if part is Ellipsis]
    missing = len(shape) - len(parts) + len(dots)
    if missing < 0 or len(dots) > 1:
        raise IndexError(f"too many indices for shape {shape}")
    where = dots[0] if dots else len(parts)
    parts[where : where + 1] = [slice(None)] * missing
    resolved: list[int | range] = []
    for axis, (part, size) in enumerate(zip(parts, shape, strict=True)):
        if isinstance(part, slice):
            resolved.append(range(size)[part])
            if part.step is not None and part.step < 0:
                raise ValueError(f"the step along axis {axis} is {part.step}; it must be positive")
        elif isinstance(part, bool) or not isinstance(part, numbers.Integral):
            raise TypeError(f"a Quantized takes integers and slices, not {type(part).__name__}")
        elif not -size <= (entry := operator.index(part)) < size:
            raise IndexError(f"index {entry} is out of range for axis {axis} of shape {shape}")
        else:
            resolved.append(entry % size)
    return resolved


def _copy_scales(parts: Fp4Parts, scale_layout: str) -> Fp4Parts:
    place = parts.place
    scales = place.full(scale_shape(parts.format, parts.shape, scale_layout), 0, "uint8")
    result = parts.with_scales(scales, scale_layout)
    for source, to in matrices(parts.operand(), result.operand()):
        _native.copy_scales(place.context, place.stream(), source, to)
    place.wait()
    return result


def _own_scales(parts: Fp4Parts) -> View:
    return (_copy_scales(parts, "blocked") if parts.borrows_tiles else parts).scales


class Quantized:
    """A tensor [..., N, K] whose values are code * block scale * tensor scale, on shared arrays.

    "nvfp4" and "mxfp4": `codes` is [..., N, K/2], low nibble first. `scales` is [..., N, K/16] or
    [..., N, K/32], or contiguous 128x4 tiles if `scale_layout` is "blocked".

    "fp8" (E4M3) and "fp8_e5m2": `codes` is [..., N, K], with any strides. `scales` has a float for
    each `block`, which is (1, 128), (128, 128) or (1, K); for matmul's b, [K, N], their transposes.
    With no block, `scales` is None or stands for the tensor scale.

    `tensor_scale` is a multiplier: one value, or an array that broadcasts to [..., N, 1], or for
    matmul's b to [..., 1, N].

    `check` scans for unusable scales, which waits for the device. In FP4 it records their range for
    the planner, and on a GPU makes a blocked copy of row-major ones that products would read
    slowly. So after writing new FP4 scales in place, make a new Quantized.
    """

    def __init__(
        self,
        codes: Array,
        scales: Any,
        format: str,
        *,
        tensor_scale: Any = None,
        block: tuple[int, int] | None = None,
        scale_layout: str = "row",
        check: bool = True,
    ) -> None:
        view = view_of(codes, "codes")
        check_format(format, view.shape, "codes")
        wrap = wrap_fp8 if format in FP8_TYPES else wrap_fp4
        self._set(wrap(view, scales, format, tensor_scale, block, scale_layout))
        if check:
            self._inspect()

    def _set(self, parts: Fp4Parts | Fp8Parts, tiled: Fp4Parts | None = None) -> Quantized:
        """`tiled` is the same tensor on a blocked copy of its scales, for use as weights."""
        self._parts, self._tiled = parts, tiled
        self._origins = origins(parts.codes, parts.scales, parts.tensor_scale)
        cached_until_moved.forget(self, "_operand", "_weights")
        return self

    @cached_until_moved
    def _operand(self) -> tuple[Spec, Triple] | None:
        """None for FP8 whose scales suit only a product that sums along its rows."""
        parts = self._parts
        return parts.operand() if isinstance(parts, Fp4Parts) or parts.is_upright() else None

    @cached_until_moved
    def _weights(self) -> tuple[Spec, Triple] | None:
        return self._tiled.operand() if self._tiled else self._operand

    @classmethod
    def _of(cls, parts: Fp4Parts | Fp8Parts, tiled: Fp4Parts | None = None) -> Quantized:
        return object.__new__(cls)._set(parts, tiled)

    def _upright(self) -> tuple[Spec, Triple]:
        """Of this tensor or else of its transpose, for conversions."""
        return self._operand or self._transposed()._upright()

    def _transposed(self) -> Quantized:
        if isinstance(self._parts, Fp4Parts):
            raise ValueError(
                f"{self.format} cannot be transposed, nor be matmul's b, as its blocks must run "
                "along K; store it as [N, K] and use linear"
            )
        return Quantized._of(self._parts.transposed())

    def _with_tiles(self) -> Quantized:
        """Only a check promises that the scales stay as they are, and allows a wait."""
        parts, place = self._parts, self._parts.place
        if isinstance(parts, Fp4Parts) and parts.checked and parts.needs_tiles():
            self._set(parts, _copy_scales(parts, "blocked"))
            _native.sync(place.context, place.stream())  # Any stream may read the copy next.
        return self

    def _inspect(self) -> None:
        parts, place = self._parts, self._parts.place
        found = [
            _native.inspect(place.context, place.stream(), matrix)
            for (matrix,) in matrices(self._upright())
        ] or [(0, 0)]
        if isinstance(parts, Fp8Parts):
            self._set(replace(parts, checked=True))
        else:
            whole = (min(low for low, _ in found), max(high for _, high in found))
            self._set(replace(parts, scale_range=whole))._with_tiles()

    @property
    def shape(self) -> Shape:
        """The logical shape, [..., N, K]."""
        return self._parts.shape

    @property
    def format(self) -> str:
        return self._parts.format

    @property
    def device(self) -> str:
        return self._parts.place.device

    @property
    def scale_layout(self) -> str:
        return "blocked" if isinstance(self._parts, Fp4Parts) and self._parts.tiles else "row"

    @property
    def block(self) -> tuple[int, int] | None:
        """The rows and columns that share each of `scales`; None if there are no such scales."""
        if isinstance(self._parts, Fp4Parts):
            return 1, BLOCK_COLUMNS[self.format]
        return block_sizes(self._parts.own_block(), self.shape) if self._parts.scales else None

    @property
    def codes(self) -> Array:
        return self._parts.codes.array()

    @property
    def scales(self) -> Any:
        """As they were given. For a part that cuts through tiles or blocks of them, a copy."""
        parts = self._parts
        view = _own_scales(parts) if isinstance(parts, Fp4Parts) else parts.with_own_scales().scales
        return view.array() if view else None

    @property
    def tensor_scale(self) -> Array | None:
        """float32 on the device; None stands for 1."""
        return self._parts.tensor_scale.array() if self._parts.tensor_scale else None

    @cached_property
    def mT(self) -> Quantized:
        """An FP8 tensor with its last two axes exchanged, on the same memory."""
        return self._transposed()

    def retile(self, scale_layout: str = "blocked") -> Quantized:
        """The same values and the same FP4 codes, with the scales in "blocked" or "row" layout."""
        if isinstance(self._parts, Fp8Parts):
            check_fp8_layout(scale_layout)
        elif self._tiled and scale_layout == "blocked":
            return Quantized._of(self._tiled)
        elif scale_layout != self.scale_layout:
            return Quantized._of(_copy_scales(self._parts, scale_layout))
        return self

    def dequantize(self) -> Array:
        """The values, as float32."""
        place = self._parts.place
        result = place.empty(self.shape, "float32")
        spec = spec_of(result if self._operand else result.transposed(), "result")
        for source, to in matrices(self._upright(), (spec, (result.address, 0, 0))):
            _native.dequantize(place.context, place.stream(), source, to)
        place.wait()
        return result.array()

    def to(self, device: Any) -> Quantized:
        """On "cpu", "cuda", "cuda:N" or a torch.device; itself if it is there already."""
        parts = self._parts
        place = place_for(device, parts.place)
        if place is parts.place:
            return self
        if isinstance(parts, Fp8Parts):
            return Quantized._of(parts.to(place))
        scales = _own_scales(parts).to(place)
        multiplier = parts.tensor_scale and parts.tensor_scale.to(place)
        parts = replace(parts, codes=parts.codes.to(place), tensor_scale=multiplier)
        return Quantized._of(parts.with_scales(scales, self.scale_layout))._with_tiles()

    def __getitem__(self, index: Any) -> Quantized:
        """Batch entries, any range of N, and whole blocks of K, all without a copy."""
        *batch, rows, columns = _resolve_index(index, self.shape)
        if isinstance(rows, int) or isinstance(columns, int):
            raise IndexError("N and K cannot be dropped; take a slice such as w[..., i : i + 1, :]")
        part = self._parts.select(batch, rows, columns)
        if self._tiled and columns.start % self._tiled.column_unit() == 0:
            return Quantized._of(part, self._tiled.select(batch, rows, columns))
        return Quantized._of(part)

    def __iter__(self) -> Iterator[Quantized]:
        if len(self.shape) == 2:
            raise TypeError("a Quantized with no batch axis cannot be iterated over")
        return (self[entry] for entry in range(self.shape[0]))

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles are built afresh, since this one's addresses are not theirs."""
        keywords = {name: getattr(self, name) for name in ("tensor_scale", "block", "scale_layout")}
        arrays = (_portable(self.codes), _portable(self.scales))
        return _rebuild, (*arrays, self.format, self._parts.checked, keywords)

    def __copy__(self) -> Quantized:
        return Quantized._of(self._parts, self._tiled)

    def __repr__(self) -> str:
        block = f", block={self.block}" if self.format in FP8_TYPES and self.block else ""
        return (
            f"Quantized(shape={self.shape}, format={self.format!r}{block}, device={self.device!r})"
        )


def _portable(array: Array | None) -> object:
    return None if array is None else view_of(array, "array").place.portable(array)


def _rebuild(
    codes: Array, scales: Array | None, format: str, check: bool, keywords: dict[str, Any]
) -> Quantized:
    return Quantized(codes, scales, format, check=check, **keywords)
