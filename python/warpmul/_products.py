"""The plain and the gated products."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from ._calls import WRAPPED, read, run
from ._errors import in_callers_names
from ._native import repeat
from ._operation import Operation
from ._options import Activation, Candidate, Options
from ._place import Array
from ._planning import Request, plan_product, rank
from ._quantized import Quantized
from ._sparse import Sparse

Factor: TypeAlias = Array | Quantized | Sparse

_OTHERS = ("up", "bias", "up's bias", "add", "group_ends", "out")
_LINEAR = Operation(plan_product, ("x", "w", *_OTHERS), required=("x", "w"), takes_sparse=True)
_MATMUL = Operation(plan_product, ("a", "b", *_OTHERS), required=("a", "b"), takes_sparse=True)
_GATED = Operation(plan_product, ("x", "gate", *_OTHERS), required=("x", "gate", "up"))


def each_bias(bias: object, count: int) -> Sequence[Array | None]:
    """Those of gate and up and, if `count` is 3, of down."""
    if bias is None:
        return (None,) * count
    if not isinstance(bias, tuple | list) or len(bias) != count:
        wanted = "a pair, for gate and up" if count == 2 else "a triple, for gate, up and down"
        raise TypeError(f"bias must be {wanted}; any may be None")
    return bias


def linear(
    x: Factor,
    w: Factor,
    bias: Array | None = None,
    activation: Activation = None,
    *,
    add: Array | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    out: Array | None = None,
    out_dtype: Any = None,
    options: Options | None = None,
) -> Array:
    """activation(alpha * x @ w.mT + bias) + beta * add, summed in FP32 and rounded once.

    x is [..., M, K] or [K], and w is [..., N, K]; batch axes broadcast as in torch.matmul. The
    result is of x's kind, on its device. Its type is `out`'s or `out_dtype`, else `add`'s, else
    x's, else float16.
    """
    settings = (_LINEAR, activation, out_dtype, options, float(alpha), float(beta))
    call = (x, w, None, bias, None, add, None, out, settings)
    result = repeat(call)
    return run(call) if result is None else result


def matmul(
    a: Factor,
    b: Factor,
    bias: Array | None = None,
    activation: Activation = None,
    *,
    add: Array | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    out: Array | None = None,
    out_dtype: Any = None,
    options: Options | None = None,
) -> Array:
    """activation(alpha * a @ b + bias) + beta * add, summed in FP32 and rounded once.

    a is [..., M, K] and b is [..., K, N]. As in torch.matmul, batch axes broadcast, and either may
    be a vector [K], whose axis the result then lacks. The rest is as in `linear`.
    """
    settings = (_MATMUL, activation, out_dtype, options, float(alpha), float(beta))
    call = (a, b.mT if isinstance(b, WRAPPED) else b, None, bias, None, add, None, out, settings)
    result = repeat(call)
    return run(call) if result is None else result


def gated_linear(
    x: Factor,
    gate: Factor,
    up: Factor,
    activation: Activation = "silu",
    *,
    bias: tuple[Array | None, Array | None] | None = None,
    out: Array | None = None,
    out_dtype: Any = None,
    options: Options | None = None,
) -> Array:
    """activation(x @ gate.mT + bias[0]) * (x @ up.mT + bias[1]), in FP32 and rounded once.

    Shapes, devices and the result's type are as in `linear`.
    """
    gate_bias, up_bias = each_bias(bias, 2)
    settings = (_GATED, activation, out_dtype, options)
    call = (x, gate, up, gate_bias, up_bias, None, None, out, settings)
    result = repeat(call)
    return run(call) if result is None else result


def candidates(
    x: Factor,
    w: Factor,
    up: Factor | None = None,
    *,
    out_dtype: Any = None,
    options: Options | None = None,
) -> list[Candidate]:
    """The ways to run `linear(x, w)`, or `gated_linear(x, w, up)`, best first. Nothing is run."""
    up_spec = None if up is None else read(up, "up", "up")[0]
    request = Request(read(x, "x", "x")[0], read(w, "w", "w")[0], up_spec)
    activation = None if up is None else "silu"
    with in_callers_names(_LINEAR):
        return rank(request._replace(activation=activation, out_dtype=out_dtype, options=options))
