"""Runs a call: a tuple of its operands, each perhaps None, and last its Settings' fields.

Every check that needs no address is made once, in planning. A call on PyTorch tensors that has been
made before is repeated by shortcut.c, and never comes here.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native, _planning
from ._arrays import view_of
from ._errors import in_callers_names
from ._layout import BLOCK_COLUMNS, FACTOR_TYPES, STILL, Spec, Triple, looped, spec_of
from ._numpy_place import window
from ._operation import Operation, Plan, Settings, Specs
from ._options import encode_activation, encode_options
from ._place import FLOATS, Place, extent, item_bytes
from ._quantized import Quantized
from ._sparse import Sparse

Call: TypeAlias = tuple[Any, ...]

WRAPPED = (Quantized, Sparse)  # The factors that are not arrays.
_native.set_factor_types(*WRAPPED)

_LEFT, _RIGHT = ("x", "a"), ("w", "b", "gate", "up", "down", "experts")
_ARRAY_TYPES = {
    **dict.fromkeys((*_LEFT, *_RIGHT), FACTOR_TYPES),
    "group_ends": ("int32",),
    "expert_ids": ("int32", "int64"),
}


def read(operand: object, role: str, name: str) -> tuple[Spec, Triple]:
    """A wrapped b comes already transposed, since its Spec depends on which axis is K."""
    if not isinstance(operand, WRAPPED) or role not in (*_LEFT, *_RIGHT):
        view = view_of(operand, name)
        view = view.transposed() if role == "b" else view
        return spec_of(view, name, _ARRAY_TYPES.get(role, FLOATS)), (view.address, 0, 0)
    if found := operand._operand if role in _LEFT else operand._weights:
        return found
    shape, block = ("[K, N]", "(128, 1)") if role == "b" else ("[..., K]", "(1, 128)")
    raise ValueError(
        f"{name} is {shape}, and its scales may change along K only at multiples of 128; "
        f"quantise it in blocks of {block} or (128, 128), or with scales that span all of K"
    )


@lru_cache(maxsize=4096)
def _span(spec: Spec | None) -> tuple[int, int]:
    """The extent of an array. FP4 and Sparse are not watched."""
    if spec is None or spec.type in BLOCK_COLUMNS or spec.sparsity:
        return 0, 0
    return extent(spec.shape, tuple(step[0] for step in spec.steps), item_bytes(spec.type))


def _outline(spec: Spec, address: int) -> NDArray[Any]:
    """For NumPy to compare addresses. It may lie on a GPU, and must never be read."""
    return window(address, spec.shape, tuple(step[0] for step in spec.steps), item_bytes(spec.type))


def _same_layout(one: Spec, other: Spec) -> bool:
    return (one.type, one.shape, one.steps) == (other.type, other.shape, other.steps)


def _check_out(operation: Operation, specs: Specs, addresses: Sequence[Triple], out: int) -> None:
    """Views may interleave, as long as they share no byte."""
    address, (first, end) = addresses[out][0], _span(specs[out])
    for i, (other, (at, _, _)) in enumerate(zip(specs, addresses, strict=True)):
        other_first, other_end = _span(other)
        meet = max(address + first, at + other_first) < min(address + end, at + other_end)
        if i == out or not meet:
            continue
        if operation.role(i) == "add" and at == address and _same_layout(other, specs[out]):
            continue
        if np.shares_memory(_outline(specs[out], address), _outline(other, at)):
            rule = "; it may only be the very same array as add" * ("add" in operation.operands)
            raise ValueError(f"{operation.name(out)} overlaps {operation.name(i)}{rule}")


def _remember(call: Call, specs: Specs, place: Place, plan: Plan, zeroes: bool) -> None:
    if plan.loops or not (helpers := place.shortcut_helpers(plan.results, zeroes)):
        return
    spans = [_span(spec)[1] for spec in specs]
    _native.remember(call, (plan.handle, plan.workspace_bytes, spans, *helpers))


def run(call: Call) -> Any:
    """The result, or a list of them."""
    *operands, fields = call
    settings = Settings(*fields)
    operation = settings.operation
    found = [
        (None, STILL)
        if operand is None and operation.role(i) not in operation.required
        else read(operand, operation.role(i), operation.name(i))
        for i, operand in enumerate(operands)
    ]
    specs, addresses = tuple(spec for spec, _ in found), [at for _, at in found]
    outs = range(len(operation.operands) - 1, len(operands), len(operation.operands))
    for i in outs:
        if isinstance(operands[i], np.ndarray) and not operands[i].flags.writeable:
            raise ValueError(f"{operation.name(i)} is read-only")
        if operands[i] is not None:
            _check_out(operation, specs, addresses, i)

    try:
        with in_callers_names(operation):
            place, plan = _planning.plan(specs, settings)
    except TypeError:  # The cache of plans says only that something is unhashable; these say what.
        encode_activation(settings.activation)
        encode_options(settings.options)
        raise
    for i, (shape, dtype) in zip(outs, plan.results, strict=True):
        if operands[i] is None:
            new = place.full(shape, 0, dtype) if operation.zeroes else place.empty(shape, dtype)
            operands[i], addresses[i] = new.array(), (new.address, 0, 0)
    workspace = place.empty((plan.workspace_bytes,), "uint8")
    with in_callers_names(operation):
        for each in looped(plan.loops, addresses):
            _native.run(plan.handle, workspace.address, place.stream(), each)
    place.wait()
    _remember(call, specs, place, plan, operation.zeroes)
    return [operands[i] for i in outs] if operation.is_list else operands[-1]
