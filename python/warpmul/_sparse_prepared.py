"""The library's sparse operand: one matrix, in one orientation, in one buffer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from . import _native
from ._arrays import view_of
from ._layout import STILL, TYPE_NUMBERS, Spec, Triple, matrices, shared_spec, spec_of
from ._place import ALIGNMENT, Array, Place, Shape, View
from ._sparse_sources import Compressed

Piece: TypeAlias = Shape  # Its rows and columns, as prepared.


class Wishes(NamedTuple):
    """Zeros are left to the library."""

    piece: Piece
    partner_rows: int


@dataclass(frozen=True, eq=False)
class Prepared:
    """K runs along its columns."""

    data: View
    dtype: str
    sparsity: tuple[int, ...]  # wm_sparsity
    density: float
    metadata_bytes: int
    dense_copy_bytes: int

    @property
    def place(self) -> Place:
        return self.data.place

    @property
    def shape(self) -> Shape:
        return self.sparsity[:2]

    @property
    def piece(self) -> Piece:
        return self.sparsity[2:4]

    def operand(self) -> tuple[Spec, Triple]:
        spec = shared_spec(
            self.place, self.dtype, self.shape, (STILL, STILL), ALIGNMENT, sparsity=self.sparsity
        )
        return spec, (self.data.address, 0, 0)

    def expand(self, transposed: bool = False) -> View:
        place = self.place
        result = place.empty(self.shape[::-1] if transposed else self.shape, self.dtype)
        spec = spec_of(result.transposed() if transposed else result, "result")
        for source, to in matrices(self.operand(), (spec, (result.address, 0, 0))):
            _native.sparse_to_dense(place.context, place.stream(), source, to)
        place.wait()
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        facts = (self.sparsity, self.density, self.metadata_bytes, self.dense_copy_bytes)
        return _rebuild, (_native.version(), self.data.array(), self.dtype, *facts)


def _rebuild(version: str, data: Array, *fields: Any) -> Prepared:
    if version != _native.version():
        raise ValueError(
            f"a Sparse that warpmul {version} saved cannot be read by {_native.version()}; "
            "prepare it again from its source"
        )
    return Prepared(view_of(data, "data"), *fields)


def _prepare(
    function: Callable[..., Any], source: Any, like: View | Prepared, asked: Wishes, transpose: bool
) -> Prepared:
    """The result has the place and the type of `like`."""
    place, allocated = like.place, []

    def allocate(size: int) -> int:
        allocated.append(place.empty((size,), "uint8"))
        return allocated[0].address

    wishes = (*asked.piece, asked.partner_rows)
    facts = function(place.context, place.stream(), source, wishes, transpose, allocate)
    place.wait()
    return Prepared(allocated[0], like.dtype, *facts)


def from_dense(view: View, asked: Wishes, transpose: bool) -> Prepared:
    [[matrix]] = matrices((spec_of(view, "a"), (view.address, 0, 0)))
    return _prepare(_native.sparse_from_matrix, matrix, view, asked, transpose)


def from_prepared(source: Prepared, place: Place, partner_rows: int, transpose: bool) -> Prepared:
    """In pieces of the same size. Even a copy is prepared, since devices differ on dense copies."""
    moved = replace(source, data=source.data.to(place))
    [[matrix]] = matrices(moved.operand())
    asked = Wishes(source.piece, partner_rows)
    return _prepare(_native.sparse_from_matrix, matrix, moved, asked, transpose)


def from_compressed(source: Compressed, place: Place, asked: Wishes, transpose: bool) -> Prepared:
    values = place.copy(view_of(source.values, "a"))
    types = TYPE_NUMBERS[values.dtype], TYPE_NUMBERS[source.indices.dtype.name]
    addresses = source.offsets.ctypes.data, source.indices.ctypes.data, values.address
    fields = (source.shape, values.shape, *types, addresses)
    transpose ^= source.transposed
    return _prepare(_native.sparse_from_compressed, fields, values, asked, transpose)
