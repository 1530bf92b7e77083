"""The functions of warpmul.h. Addresses and streams are integers, and strides are in bytes."""

from collections.abc import Callable
from typing import Any, NewType, TypeAlias

Context = NewType("Context", object)
Plan = NewType("Plan", object)

# The data, the scales and the tensor scale.
_Addresses: TypeAlias = tuple[int, int, int]
# wm_layout's fields in order, then the facts alignment_bytes, scale_min and scale_max, and for a
# sparse operand wm_sparsity's.
_Layout: TypeAlias = tuple[int, ...]
# (batch, rows, columns), the layout, the addresses.
_Matrix: TypeAlias = tuple[tuple[int, ...], _Layout, _Addresses]
# (rows, columns), (blocks, block_rows, block_columns), type, index_type, and the addresses of the
# offsets, indices and values.
_Compressed: TypeAlias = tuple[tuple[int, ...], tuple[int, ...], int, int, _Addresses]
# wm_sparsity's fields, and wm_sparse_info's density, metadata_bytes and dense_copy_bytes.
_Found: TypeAlias = tuple[tuple[int, ...], float, int, int]
# SwiGLU's alpha, beta and limit.
_Constants: TypeAlias = tuple[float, float, float]
# (batch, m, n, k), (a, b, b2, bias, bias2, c, d), alpha, beta, activation, constants, grouped,
# constant_weights.
Problem: TypeAlias = tuple[
    tuple[int, ...], tuple[_Layout | None, ...], float, float, int, _Constants, bool, bool
]
# wm_moe's five sizes, the layouts in native.h's order, activation, constants, constant_weights.
_Moe: TypeAlias = tuple[tuple[int, ...], tuple[_Layout | None, ...], int, _Constants, bool]
# kernel, strategy, stages, cluster, split, batch_invariant, precision.
_Options: TypeAlias = tuple[str | None, int, int, int, int, bool, int]

def version() -> str: ...
def open_context(device: int, index: int, /) -> Context: ...
def context_info(context: Context, /) -> tuple[str, str, int, int, str | None, str | None, int]:
    """wm_device_info's name, architecture, processors, memory_bytes and fields of the cache."""

def alloc(context: Context, size: int, /) -> tuple[object, int]:
    """An owner, which frees the memory when it dies, and the address."""

def copy(context: Context, to: int, source: int, size: int, /) -> None: ...
def sync(context: Context, stream: int, /) -> None: ...
def quantize(
    context: Context, stream: int, source: _Matrix, to: _Matrix, flags: int, /
) -> None: ...
def dequantize(context: Context, stream: int, source: _Matrix, to: _Matrix, /) -> None: ...
def copy_scales(context: Context, stream: int, source: _Matrix, to: _Matrix, /) -> None: ...
def inspect(context: Context, stream: int, matrix: _Matrix, /) -> tuple[int, int]:
    """The facts scale_min and scale_max."""

def sparse_from_matrix(
    context: Context,
    stream: int,
    source: _Matrix,
    wishes: tuple[int, ...],  # A piece's rows and columns, and the partner's rows.
    transpose: bool,
    allocate: Callable[[int], int],
    /,
) -> _Found:
    """`allocate` gives the address of so many bytes, which become the result."""

def sparse_from_compressed(
    context: Context,
    stream: int,
    source: _Compressed,
    wishes: tuple[int, ...],  # A piece's rows and columns, and the partner's rows.
    transpose: bool,
    allocate: Callable[[int], int],
    /,
) -> _Found: ...
def sparse_to_dense(context: Context, stream: int, source: _Matrix, to: _Matrix, /) -> None: ...
def candidate(
    context: Context, problem: Problem, options: _Options, rank: int, /
) -> tuple[Any, ...] | None:
    """wm_kernel_info's fields in order, with the tile as one tuple; None past the last."""

def plan(context: Context, problem: Problem, options: _Options, /) -> tuple[Plan, int, int]:
    """The plan, its workspace_bytes and its origin."""

def plan_list(
    context: Context, problems: tuple[Problem, ...], options: _Options, /
) -> tuple[Plan, int, int]: ...
def plan_moe(context: Context, moe: _Moe, options: _Options, /) -> tuple[Plan, int, int]: ...
def run(plan: Plan, workspace: int, stream: int, operands: list[_Addresses], /) -> None:
    """The operands are in native.h's order."""

# shortcut.c. _calls.py says what a call is.
shortcuts: dict[object, object]

def set_factor_types(quantized: type, sparse: type, /) -> None:
    """Operands of any other type are taken for tensors."""

def repeat(call: tuple[Any, ...], /) -> Any | None:
    """The result, or None if no such call is remembered and Python must run it."""

def remember(call: tuple[Any, ...], shortcut: tuple[Any, ...], /) -> None:
    """Takes the plan, its workspace_bytes, each operand's span, and Place.shortcut_helpers."""
