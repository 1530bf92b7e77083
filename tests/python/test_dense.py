"""Products on float weights."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import reference
import warpmul as wm
from kinds import Kind, host
from reference import Dense, Fp4, Fp8, f64

TYPES = ["float16", "bfloat16", "float32"]
NUMPY = Kind("numpy")


def floats(kind, rng, *shape, dtype="bfloat16", size=1.0):
    return Dense.random(rng, shape, dtype, size).on(kind)


@pytest.mark.parametrize("dtype", TYPES)
def test_each_type_with_odd_sizes(any_kind, rng, dtype):
    x, w, b = (floats(any_kind, rng, *s, dtype=dtype) for s in ((19, 75), (131, 75), (75, 131)))
    for result, expected in (
        (wm.linear(x, w), reference.linear(f64(x), f64(w))),
        (wm.matmul(x, b), reference.matmul(f64(x), f64(b))),
    ):
        assert any_kind.holds(result)
        assert host(result).dtype == dtype
        expected.check(result)


@pytest.mark.parametrize("dtype", TYPES)
def test_a_tall_matrix_by_a_few_columns(kind, rng, dtype):
    x, v, w, bias = (floats(kind, rng, *s, dtype=dtype) for s in ((700, 96), (96,), (5, 96), (5,)))
    reference.matmul(f64(x), f64(v)).check(wm.matmul(x, v))
    reference.linear(f64(x), f64(w), bias=f64(bias)).check(wm.linear(x, w, bias=bias))


VIEWS = {
    "packed": lambda whole: whole[:48].reshape(-1)[: 48 * 48].reshape(48, 48),
    "pitched": lambda whole: whole[:48, :48],
    "transposed": lambda whole: whole[:48, :48].T,
    "unaligned": lambda whole: whole[1:49, 3:51],
    "stepped": lambda whole: whole[::2, ::2],
}


@pytest.mark.parametrize("dtype", TYPES)
def test_every_pair_of_layouts(kind, rng, dtype):
    first, second = (floats(kind, rng, 96, 96, dtype=dtype) for _ in range(2))
    for a in (view(first) for view in VIEWS.values()):
        for b in (view(second) for view in VIEWS.values()):
            reference.matmul(f64(a), f64(b)).check(wm.matmul(a, b, out_dtype="float32"))


def test_numpy_views_that_run_backwards_or_repeat(rng):
    a, b = floats(NUMPY, rng, 7, 20)[::-1, ::-1], floats(NUMPY, rng, 20, 1)[::-1]
    b = np.broadcast_to(b, (20, 9))
    reference.matmul(f64(a), f64(b)).check(wm.matmul(a, b))


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((24,), (24,)),
        ((24,), (24, 5)),
        ((3, 24), (24,)),
        ((24,), (2, 24, 5)),
        ((2, 3, 4, 24), (24,)),
        ((2, 3, 24), (24, 5)),
        ((3, 24), (2, 24, 5)),
        ((2, 1, 3, 24), (4, 24, 5)),
        ((3, 0), (0, 5)),
        ((0,), (0,)),
        ((0, 24), (24, 5)),
        ((3, 24), (0, 24, 5)),
        ((3, 24), (24, 0)),
    ],
)
def test_shapes_follow_torch_matmul(kind, rng, a_shape, b_shape):
    a, b = floats(kind, rng, *a_shape), floats(kind, rng, *b_shape)
    expected = reference.matmul(f64(a), f64(b))
    for _ in range(2):  # The second may take a shortcut.
        expected.check(wm.matmul(a, b))


@given(mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0), st.randoms())
def test_any_shapes_in_any_order_of_axes(shapes, random):
    def shuffled(shape):
        order = random.sample(range(len(shape)), len(shape))
        values = np.random.default_rng(len(shape)).integers(-9, 9, [shape[i] for i in order])
        return values.astype("f").transpose(np.argsort(order).astype(int))

    a, b, add, out = map(shuffled, (*shapes.input_shapes, *[shapes.result_shape] * 2))
    out = np.asarray(out)
    assert wm.matmul(a, b, add=np.asarray(add), beta=2, out=out) is out
    assert np.array_equal(out, a @ b + 2 * add)


@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
def test_the_whole_epilogue(kind, rng, activation):
    a, b, bias = (floats(kind, rng, *shape) for shape in ((2, 9, 40), (2, 40, 17), (2, 17)))
    total = floats(kind, rng, 2, 9, 17, dtype="float32")
    expected = reference.matmul(f64(a), f64(b), f64(bias)[:, None], activation, f64(total), 0.5, -2)
    assert wm.matmul(a, b, bias, activation, add=total, alpha=0.5, beta=-2, out=total) is total
    expected.check(total)


@pytest.mark.parametrize("m", [512, 513])
def test_add_is_not_read_when_beta_is_zero(kind, m):
    ones = kind.put(np.ones((m, 512)), "float16")
    nans = kind.put(np.full((m, m), np.nan), "float16")
    assert (f64(wm.matmul(ones, ones.T, add=nans, beta=0)) == 512).all()


@pytest.mark.parametrize("dtype", TYPES)
def test_nan_and_infinity_reach_only_their_rows_and_columns(kind, dtype):
    a, b = np.ones((4, 40)), np.ones((40, 6))
    a[1, 7], b[30, 2], b[9, 4] = np.nan, np.inf, -np.inf
    expected = (a[:, :, None] * b).sum(1)
    result = wm.matmul(kind.put(a, dtype), kind.put(b, dtype))
    assert np.array_equal(f64(result), expected, equal_nan=True)


@pytest.mark.parametrize("precision", [None, "tf32", "split", "fast"])
def test_a_precision_keeps_its_bound(kind, rng, precision):
    x, w = (floats(kind, rng, rows, 100, dtype="float32") for rows in (33, 70))
    options = wm.Options(precision=precision)
    applied = precision if kind.on_gpu and precision != "fast" else None
    result = wm.linear(x, w, options=options)
    reference.linear(f64(x), f64(w), arithmetic=applied).check(result)
    # TF32 is wrong in the fourth digit, and split is not; so the option does arrive.
    assert (np.abs(f64(result) - f64(x) @ f64(w).T).max() > 1e-3) == (applied == "tf32")
    best = wm.candidates(x, w, options=options)[0].options
    assert best.precision == precision
    assert np.array_equal(host(wm.linear(x, w, options=best)), host(result))


def test_an_unknown_precision():
    with pytest.raises(ValueError, match="precision is 'bf16'; it must be one of tf32, split"):
        wm.Options(precision="bf16")


def factor(rng, types, side, *shape):
    """Weights are small, so that no intermediate leaves float16's range."""
    name, _, scaling = types.split(" x ")[side].partition(":")
    if name not in reference.FP8:
        return Dense.random(rng, shape, name, 0.1 if side else 1)
    block = {"block": (128 if side else 1, 128), "row": (1, shape[-1]), "": None}[scaling]
    return Fp8.random(rng, shape, block, name, None if block else (*shape[:-2], 1, 1))


PAIRS = [f"{dtype} x {dtype}" for dtype in TYPES]
PAIRS += [
    "bfloat16 x fp8:block",
    "float16 x fp8_e5m2",
    "fp8:row x fp8:row",
    "fp8:block x fp8:block",
]


@pytest.mark.parametrize("types", PAIRS)
def test_gated_on_interleaved_weights(kind, rng, types):
    x, both = factor(rng, types, 0, 2, 5, 200), factor(rng, types, 1, 300, 200)
    bias, w = [floats(kind, rng, 150) for _ in range(2)], both.on(kind)
    halves = both.values[0::2], both.values[1::2]
    expected = reference.gated_linear(x.values, *halves, bias=[*map(f64, bias)])
    expected.check(wm.gated_linear(x.on(kind), w[0::2], w[1::2], bias=bias, out_dtype="float32"))


@pytest.mark.parametrize("types", PAIRS)
def test_groups(kind, rng, types):
    x, ends = factor(rng, types, 0, 21, 144), [4, 4, 19]
    gate, up = (factor(rng, types, 1, 3, 136, 144) for _ in range(2))
    given, bias = (x.on(kind), gate.on(kind), kind.put(ends, "int32")), floats(kind, rng, 3, 136)
    expected = reference.grouped_linear(x.values, gate.values, ends, f64(bias), "relu")
    expected.check(wm.grouped_linear(*given, bias=bias, activation="relu"))
    expected = reference.grouped_linear(x.values, gate.values, ends, None, "silu", up.values)
    expected.check(wm.grouped_linear(*given, up=up.on(kind), activation="silu"))


@pytest.mark.parametrize("types", PAIRS)
def test_lists(kind, rng, types):
    sizes = [(3, 40, 160), (17, 133, 75)]
    inputs = [factor(rng, types, 0, m, k) for m, _, k in sizes]
    weights = [factor(rng, types, 1, n, k) for _, n, k in sizes]
    results = wm.grouped_linear(*([each.on(kind) for each in side] for side in (inputs, weights)))
    for x, w, result in zip(inputs, weights, results, strict=True):
        reference.linear(x.values, w.values).check(result)


@pytest.mark.parametrize("types", PAIRS)
def test_layers_of_experts(kind, rng, types):
    x, routing = factor(rng, types, 0, 9, 136), reference.random_routing(rng, 9, 4, 2)
    weights = [factor(rng, types, 1, 4, *shape) for shape in ((50, 136), (50, 136), (136, 50))]
    inner = x.array.dtype if isinstance(x, Dense) else "bfloat16"
    expected = reference.moe(x.values, [w.values for w in weights], *routing, inner_type=inner)
    operands = (each.on(kind) for each in (x, *weights))
    expected.check(wm.moe(*operands, *map(kind.put, routing), out_dtype="float32"))


def test_experts_stored_as_hidden_by_intermediate(kind, rng):
    """As transformers keeps Llama 4's: gate and up side by side, and every matrix transposed."""
    x, routing = floats(kind, rng, 6, 64), reference.random_routing(rng, 6, 3, 2)
    both, down = (floats(kind, rng, 3, *shape, size=0.1) for shape in ((64, 96), (48, 64)))
    weights = [kind.permute(w, 0, 2, 1) for w in (both[..., :48], both[..., 48:], down)]
    expected = reference.moe(f64(x), [*map(f64, weights)], *routing)
    expected.check(wm.moe(x, *weights, *map(kind.put, routing)))


def ones(*shape, dtype="float16"):
    return np.ones(shape, dtype)


FP4 = Fp4.filled(32, 32, 0x22, 0x38).on(NUMPY)
ROUTING = np.zeros((2, 1), "int32"), ones(2, 1)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: wm.matmul(ones(2, 3), ones(4, 5)), ValueError, r"a .*\(2, 3\) and b .*\(4, 5\)"),
        (lambda: wm.matmul(ones(3), ones(4)), ValueError, r"a .*\(3,\) and b .*\(4,\)"),
        (lambda: wm.matmul(ones(3), ones()), ValueError, r"a .*\(3,\) and b .*\(\)"),
        (lambda: wm.matmul(ones(), ones(3)), ValueError, r"a .*\(\) and b .*\(3,\)"),
        (lambda: wm.matmul(ones(2, 1, 3), ones(4, 3, 5)), ValueError, r"\(4, 3, 5\).*broadcast"),
        (lambda: wm.matmul(ones(2, 3), ones(3, 5), ones(3)), ValueError, r"bias .*\(3, 5\)"),
        (lambda: wm.matmul(ones(3), ones(3), out=ones(1)), ValueError, r"result has shape \(\)"),
        (
            lambda: wm.matmul(ones(3), ones(3, dtype="f")),
            TypeError,
            "a is float16 and b is float32",
        ),
        (lambda: wm.matmul(ones(3), ones(3, dtype="d")), TypeError, "b is float64"),
        (lambda: wm.matmul(ones(2, 32), FP4), ValueError, "use linear"),
        (lambda: wm.linear(ones(3), ones(3)), ValueError, r"w must be \[..., N, K\]"),
        (lambda: wm.linear(FP4, ones(2, 32)), TypeError, "x is nvfp4 and w is float16"),
        (
            lambda: wm.linear(ones(2, 32, dtype="float8_e5m2"), FP4),
            TypeError,
            "x is float8_e5m2 and w is nvfp4",
        ),
        (
            lambda: wm.linear(ones(2, 3), ones(2, 3), ones(2, dtype="float8_e5m2")),
            TypeError,
            "bias is float8_e5m2",
        ),
        (
            lambda: wm.gated_linear(ones(2, 3), ones(4, 3), ones(4, 3, dtype="f")),
            ValueError,
            "gate is float16 .* up is float32",
        ),
        (
            lambda: wm.moe(ones(2, 3), *[ones(1, 4, 3)] * 2, ones(1, 3, 4, dtype="f"), *ROUTING),
            TypeError,
            "x is float16 and down is float32",
        ),
        (
            lambda: wm.grouped_linear([ones(2, 3)] * 2, [ones(4, 3), ones(4, 3, dtype="f")]),
            TypeError,
            "problem 1: x is float16 and w is float32",
        ),
        (lambda: wm.matmul(ones(2, 2), b := ones(2, 2), out=b), ValueError, "out overlaps b"),
    ],
)
def test_errors_name_both_operands(call, error, words):
    with pytest.raises(error, match=words):
        call()
