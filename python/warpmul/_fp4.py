"""Where the three arrays of an FP4 tensor lie, and where those of a part of it do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ._layout import BLOCK_COLUMNS, ScaleLayout, Spec, Tiles, Triple, shared_spec
from ._place import ALIGNMENT, Place, Shape, View, alignment, extent

TILE_ROWS, TILE_COLUMNS, TILE_BYTES = 128, 4, 512
_LEAST_TILED_BYTES = 1 << 16  # Of codes; a product on fewer is over in a few microseconds anyway.


def block_count(format: str, shape: Shape, name: str) -> int:
    """The scales in each row of a tensor of this logical shape."""
    blocks, rest = divmod(shape[-1], BLOCK_COLUMNS[format])
    if rest:
        raise ValueError(
            f"{name} has K = {shape[-1]}; {format} needs a multiple of {BLOCK_COLUMNS[format]}"
        )
    return blocks


def scale_shape(format: str, shape: Shape, scale_layout: str) -> Shape:
    blocks = block_count(format, shape, "codes")
    if scale_layout == "row":
        return (*shape[:-1], blocks)
    if scale_layout == "blocked":
        return (*shape[:-2], -(-shape[-2] // TILE_ROWS), -(-blocks // TILE_COLUMNS), TILE_BYTES)
    raise ValueError(f"scale_layout is {scale_layout!r}; it must be 'row' or 'blocked'")


@dataclass(frozen=True)
class Fp4Parts:
    """Views that are known to agree."""

    format: str
    codes: View
    scales: View
    tensor_scale: View | None
    scale_range: tuple[int, int] | None = None  # From wm_inspect; a part keeps the whole's.
    tiles: Tiles | None = None
    # Set in a part of a tensor with 128x4 scales. `scales` is then a window on the whole's tiles,
    # [..., rows of tiles, columns of tiles, 512]; otherwise it has whatever shape it came in.
    borrows_tiles: bool = False

    @property
    def place(self) -> Place:
        return self.codes.place

    @property
    def shape(self) -> Shape:
        return (*self.codes.shape[:-1], 2 * self.codes.shape[-1])

    @property
    def checked(self) -> bool:
        return self.scale_range is not None

    def with_scales(self, scales: View, scale_layout: str) -> Fp4Parts:
        """Takes scales that are this tensor's alone."""
        tile_columns = scale_shape(self.format, self.shape, "blocked")[-2]
        tiles = Tiles(tile_columns * TILE_BYTES, 0, 1) if scale_layout == "blocked" else None
        return replace(self, scales=scales, tiles=tiles, borrows_tiles=False)

    def needs_tiles(self) -> bool:
        """Whether products gain enough from a 128x4 copy of the scales to pay for it.

        A GPU fetches row-major scales in bulk only if their rows are aligned to 16 bytes; others it
        gathers, far more slowly. A copy that would be mostly padding or repeats is not made.
        """
        if self.tiles or not self.place.prefers_tiles:
            return False
        scales, code_bytes = self.scales, extent(self.codes.shape, self.codes.strides, 1)[1]
        steps = [
            step for size, step in zip(scales.shape[:-1], scales.strides, strict=False) if size > 1
        ]
        tile_bytes = math.prod(scale_shape(self.format, self.shape, "blocked"))
        ragged = math.gcd(scales.address, scales.shape[-1], *steps) % ALIGNMENT != 0
        return ragged and code_bytes >= max(tile_bytes, _LEAST_TILED_BYTES)

    def column_unit(self) -> int:
        """A slice of K starts at a multiple of it."""
        return BLOCK_COLUMNS[self.format] * (TILE_COLUMNS if self.tiles else 1)

    def _tile_view(self) -> View:
        if self.borrows_tiles:
            return self.scales
        return self.scales.reshape(scale_shape(self.format, self.shape, "blocked"))

    def operand(self) -> tuple[Spec, Triple]:
        """All that a product needs: made once, and read at each call."""
        scale_steps = (*self._tile_view().strides[:-3], 0, 0) if self.tiles else self.scales.strides
        multiplier, axes = self.tensor_scale, len(self.shape)
        multiplier_steps = multiplier.steps(axes) if multiplier else (0,) * axes
        spec = shared_spec(
            self.place,
            self.format,
            self.shape,
            tuple(zip(self.codes.strides, scale_steps, multiplier_steps, strict=True)),
            alignment(self.codes.address),
            self.scale_range or (0, 0),
            ScaleLayout.BLOCKED if self.tiles else ScaleLayout.ROW,
            self.tiles,
        )
        addresses = self.codes.address, self.scales.address, multiplier.address if multiplier else 0
        return spec, addresses

    def select(self, batch: Sequence[int | range], rows: range, columns: range) -> Fp4Parts:
        block, unit = BLOCK_COLUMNS[self.format], self.column_unit()
        start, stop = (columns.start, columns.stop) if columns else (0, 0)
        if columns.step != 1 or start % unit or stop % block:
            raise ValueError(
                f"a slice of K must have step 1, start at a multiple of {unit} and stop at a "
                f"multiple of {block}"
            )
        multiplier = self.tensor_scale
        part = replace(
            self,
            codes=self.codes.select([*batch, rows, range(start // 2, stop // 2)]),
            tensor_scale=multiplier and multiplier.select_broadcast([*batch, rows, range(1)]),
        )
        if not self.tiles:
            blocks = range(start // block, stop // block)
            return replace(part, scales=self.scales.select([*batch, rows, blocks]))
        window = self._tile_view().select(batch)
        window = replace(window, offset=window.offset + start // unit * TILE_BYTES)
        stride, first_row, row_step = self.tiles
        first_row += rows.start * row_step if rows else 0
        tiles = Tiles(stride, first_row, row_step * rows.step if len(rows) > 1 else 1)
        return replace(part, scales=window, tiles=tiles, borrows_tiles=True)
