"""Sparse matrices, prepared for whichever side of a product they are used on."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, SupportsIndex

from . import _native
from ._arrays import float_type, is_scipy_sparse, is_torch_sparse, place_for, view_of
from ._layout import Spec, Triple
from ._numpy_place import converted
from ._place import FLOATS, Array, Place, Shape, View, cached_until_moved, origins
from ._sparse_prepared import Piece, Prepared, Wishes, from_compressed, from_dense, from_prepared
from ._sparse_sources import Compressed, check_shape, from_scipy, from_torch

SLICES = ((8, 1), (32, 1), (64, 1))
SQUARES = ((16, 16), (32, 32), (64, 64), (128, 128))
_PLANNERS_CHOICE = (0, 0)


def pieces_of(dtype: str) -> tuple[Piece, ...]:
    return SLICES if dtype == "float32" else SQUARES


def piece_of(block: Shape) -> Piece:
    """The library takes a slice as a part of one column."""
    return max(block), min(block)


@dataclass(eq=False)
class _Preparations:
    """What a matrix and its transpose share."""

    first: Prepared
    asked: Wishes
    source: Compressed | None  # Of `first`; None if that was dense, or is never needed.
    second: Prepared | None = None  # The transpose of `first`.

    def again(self, place: Place, transpose: bool) -> Prepared:
        """Pieces of another shape come from the real values: prepared ones drag zeros along."""
        if self.first.piece in SQUARES and (transpose or self.asked.piece in SQUARES):
            return from_prepared(self.first, place, self.asked.partner_rows, transpose)
        if self.source:
            return from_compressed(self.source, place, self.asked, transpose)
        return from_dense(self.first.expand().to(place), self.asked, transpose)

    def get(self, transposed: bool) -> Prepared:
        if not transposed:
            return self.first
        if not self.second:
            place = self.first.place
            made = self.again(place, True)
            _native.sync(place.context, place.stream())  # Any stream may read it next.
            self.second = self.second or made  # Another thread's may be in use by now.
        return self.second


class Sparse:
    """The pieces of a matrix that hold anything but zeros. `warpmul.sparse` makes one.

    It owns its memory, and never changes. `block`, `density` and the sizes describe it as it was
    first prepared.
    """

    def __init__(self, preparations: _Preparations, transposed: bool) -> None:
        """`transposed` says that this matrix is the transpose of the first preparation."""
        if not isinstance(preparations, _Preparations):
            raise TypeError("a Sparse is made by warpmul.sparse(a, block)")
        self._preparations, self._transposed = preparations, transposed
        self._first = preparations.first
        self._origins = origins(self._first.data)  # Nothing hands out the second's memory.

    @cached_until_moved
    def _operand(self) -> tuple[Spec, Triple]:
        return self._preparations.get(self._transposed).operand()

    @cached_until_moved
    def _weights(self) -> tuple[Spec, Triple]:
        return self._operand

    def _oriented(self, pair: Shape) -> Shape:
        return pair[::-1] if self._transposed else pair

    @property
    def shape(self) -> Shape:
        return self._oriented(self._first.shape)

    @property
    def dtype(self) -> Any:
        """NumPy's or PyTorch's, as `to_dense` gives it."""
        return self._first.place.empty((0,), self._first.dtype).array().dtype

    @property
    def device(self) -> str:
        return self._first.place.device

    @property
    def block(self) -> Shape:
        """The rows and columns of a piece."""
        return self._oriented(self._first.piece)

    @property
    def density(self) -> float:
        """The share of the pieces that are live."""
        return self._first.density

    @property
    def nbytes(self) -> int:
        """On its device: the metadata, the live pieces and any dense copy."""
        return self._first.data.shape[0]

    @property
    def metadata_bytes(self) -> int:
        return self._first.metadata_bytes

    @property
    def dense_copy_bytes(self) -> int:
        """0 unless the planner expects dense kernels to be faster."""
        return self._first.dense_copy_bytes

    @cached_property
    def mT(self) -> Sparse:
        """The transpose, on the same memory."""
        return Sparse(self._preparations, not self._transposed)

    @property
    def T(self) -> Sparse:
        return self.mT

    def to_dense(self) -> Array:
        return self._first.expand(self._transposed).array()

    def to(self, device: Any) -> Sparse:
        """Prepared for "cpu", "cuda", "cuda:N" or a torch.device; itself if it is there already."""
        place, own = place_for(device, self._first.place), self._preparations
        if place is self._first.place:
            return self
        return Sparse(replace(own, first=own.again(place, False), second=None), self._transposed)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the cached addresses, which are not a copy's."""
        return Sparse, (replace(self._preparations, second=None), self._transposed)

    def __repr__(self) -> str:
        return (
            f"Sparse(shape={self.shape}, dtype={self._first.dtype}, block={self.block}, "
            f"density={self.density:.3g}, device={self.device!r})"
        )


def _checked_block(block: Any, dtype: str) -> Shape:
    try:
        rows, columns = map(operator.index, block)
    except (TypeError, ValueError):
        raise TypeError(f"block is {block!r}; it must be a pair of integers, or None") from None
    if piece_of((rows, columns)) not in pieces_of(dtype):
        raise ValueError(
            f"block is {(rows, columns)} and a is {dtype}; float32 takes (8, 1), (32, 1), (64, 1) "
            "or their transposes, and float16 and bfloat16 take squares of 16, 32, 64 or 128"
        )
    return rows, columns


def _checked_partner_rows(rows: Any) -> int:
    if rows is None:
        return 0
    if not isinstance(rows, SupportsIndex):
        raise TypeError(f"partner_rows is {rows!r}; it must be an integer, or None")
    if not 0 < operator.index(rows) < 2**31:
        raise ValueError(f"partner_rows is {rows}; it must be from 1 to 2^31 - 1")
    return operator.index(rows)


def _converted(view: View, dtype: Any) -> View:
    if view.dtype.startswith("complex"):
        raise TypeError(f"a is {view.dtype}; it must hold real numbers")
    if dtype is None and view.dtype not in FLOATS:
        raise TypeError(
            f"a is {view.dtype}; convert it to float32, float16 or bfloat16, or pass one as dtype="
        )
    if dtype is None or (wanted := float_type(dtype, "dtype")) == view.dtype:
        return view
    return view.place.upload(converted(view.place.download(view), wanted, "a"))


def _own_block(source: Compressed | None, dtype: str) -> Shape:
    if source and piece_of(block := tuple(source.values.shape[1:])) in pieces_of(dtype):
        return block[::-1] if source.transposed else block
    return _PLANNERS_CHOICE


def prepare(
    a: Any, block: Any, dtype: Any = None, place: Place | None = None, partner_rows: int = 0
) -> Sparse:
    """As `sparse`, but straight to a place other than the source's, if one is given."""
    source = from_scipy(a) if is_scipy_sparse(a) else from_torch(a) if is_torch_sparse(a) else None
    values = _converted(view_of(source.values if source else a, "a"), dtype)
    place = place or values.place
    block = (
        _own_block(source, values.dtype) if block is None else _checked_block(block, values.dtype)
    )
    asked, transposed = Wishes(piece_of(block), partner_rows), block[0] < block[1]
    if not source:
        check_shape(values.shape)
        first = from_dense(values.to(place), asked, transposed)
        return Sparse(_Preparations(first, asked, None), transposed)
    source = replace(source, values=values.array(), transposed=source.transposed != transposed)
    first = from_compressed(source, place, asked, False)
    return Sparse(
        _Preparations(first, asked, None if asked.piece in SQUARES else source.kept()), transposed
    )


def sparse(
    a: Any,
    block: tuple[int, int] | None = None,
    *,
    dtype: Any = None,
    partner_rows: int | None = None,
) -> Sparse:
    """Finds the pieces of a matrix that hold anything but zeros, and packs them, on its device.

    `a` is a dense array, a SciPy sparse matrix or a PyTorch sparse tensor. It must be float32,
    float16 or bfloat16, unless `dtype` names one of those to convert it to.

    `block` is the rows and columns of a piece. In float32 it is a slice that lies across K:
    (8, 1), (32, 1) or (64, 1) for x, a and w, and their transposes for matmul's b. In 16 bits it is
    a square of 16, 32, 64 or 128. None takes a BSR source's own block if that is one of these, and
    else the planner's choice.

    `partner_rows` is the free size of the factor that it will mostly meet, such as a layer's
    tokens. The planner chooses for that, and keeps a dense copy only if dense wins there. None
    allows for any size.
    """
    return prepare(a, block, dtype, partner_rows=_checked_partner_rows(partner_rows))
