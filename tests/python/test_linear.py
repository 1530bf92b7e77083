from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import reference
import warpmul as wm
from kinds import Kind, host
from reference import ACTIVATIONS, BLOCK, FORMATS, Fp4, f64

FLOATS = ["float32", "float16", "bfloat16"]


def operand(kind, rng, shape, dtype, layout="row"):
    """An x of any type, and its values."""
    if dtype in FORMATS:
        fp4 = Fp4.random(rng, shape, dtype, 0.75)
        return fp4.on(kind, layout), fp4.values
    x = kind.put(rng.normal(size=shape), dtype)
    return x, f64(x)


@given(data=st.data(), m=st.integers(0, 40), n=st.integers(0, 140), blocks=st.integers(0, 9))
def test_shapes_types_and_epilogues(any_kind, data, m, n, blocks):
    def pick(choices):
        return data.draw(st.sampled_from(choices))

    rng = np.random.default_rng([m, n, blocks])
    format, x_type = pick(FORMATS), pick(any_kind.x_types + FORMATS)
    k = blocks * max(BLOCK[format], BLOCK.get(x_type, 1))
    w = Fp4.random(rng, (n, k), format, pick([None, 0.5, (n, 1)]))
    x, x_values = operand(any_kind, rng, (m, k), x_type, pick(["row", "blocked"]))
    bias = any_kind.put(rng.normal(size=n), pick(FLOATS)) if pick([True, False]) else None
    add_shape = pick([None, (m, n), (n,), (m, 1), ()])
    add = None if add_shape is None else any_kind.put(rng.normal(size=add_shape), pick(FLOATS))
    activation, dtype = pick(list(ACTIVATIONS)), pick(FLOATS)
    factors = {"alpha": pick([1, -0.5]), "beta": pick([1, 0.25])}
    weights = w.on(any_kind, pick(["row", "blocked"]))
    result, again = (
        wm.linear(x, weights, bias, activation, add=add, out_dtype=dtype, **factors)
        for _ in range(2)
    )
    assert host(again).tobytes() == host(result).tobytes()
    assert any_kind.holds(result)
    assert host(result).dtype == dtype
    bias, add = (None if array is None else f64(array) for array in (bias, add))
    reference.linear(x_values, w.values, bias, activation, add, **factors).check(result)


@given(
    shapes=mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=3),
    m=st.sampled_from([1, 5]),
    x_type=st.sampled_from(["bfloat16", "nvfp4"]),
    layout=st.sampled_from(["row", "blocked"]),
    bias_has_row_axis=st.booleans(),
)
def test_batch_axes_broadcast(kind, shapes, m, x_type, layout, bias_has_row_axis):
    rng = np.random.default_rng(1)
    x_batch, w_batch = shapes.input_shapes
    x, x_values = operand(kind, rng, (*x_batch, m, 48), x_type, layout)
    w = Fp4.random(rng, (*w_batch, 7, 48), tensor_scale=(*w_batch, 1, 1))
    bias = rng.normal(size=(*w_batch, 1, 7)).astype("f")
    given = kind.put(bias if bias_has_row_axis else bias[..., 0, :])
    result = wm.linear(x, w.on(kind, layout), given, out_dtype="float32")
    reference.linear(x_values, w.values, bias).check(result)


@pytest.mark.parametrize(
    ("x_batch", "w_batch"), [((2, 1), (0,)), ((0,), (2, 1)), ((3, 1, 2), (0, 1)), ((0,), (0,))]
)
def test_an_empty_batch_broadcasts(any_kind, x_batch, w_batch):
    x, w = (any_kind.put(np.ones((*batch, 3, 8)), "float16") for batch in (x_batch, w_batch))
    assert tuple(wm.linear(x, w).shape) == (*np.broadcast_shapes(x_batch, w_batch), 3, 3)


@pytest.mark.parametrize("batch", [(), (3,)])
def test_a_vector_loses_its_row_axis(any_kind, rng, batch):
    w, x = Fp4.random(rng, (*batch, 9, 32)), any_kind.put(rng.normal(size=32), "float16")
    add = any_kind.put(rng.normal(size=(*batch, 9)), "float32")
    reference.linear(f64(x), w.values, add=f64(add)).check(wm.linear(x, w.on(any_kind), add=add))


def test_leading_axes_fold_into_rows(kind, rng):
    w, x = Fp4.random(rng, (256, 256)).on(kind), kind.put(np.zeros((64, 256)), "bfloat16")
    assert wm.candidates(x.reshape(8, 2, 4, 256), w) == wm.candidates(x, w)
    assert wm.candidates(x.reshape(64, 1, 256), w) == wm.candidates(x, w)


VIEWS = {
    "offset by one value": lambda kind, a: a[:2, :6, 1:33],
    "offset by sixteen bytes": lambda kind, a: a[:2, :6, 8:40],
    "every other row": lambda kind, a: a[:2, :12:2, :32],
    "every other column": lambda kind, a: a[:2, :6, ::2],
    "transposed": lambda kind, a: kind.permute(a[:2, :32, :6], 0, 2, 1),
    "batch innermost": lambda kind, a: kind.permute(a[:6, :32, :2], 2, 0, 1),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_strided_operands(kind, rng, view):
    w = Fp4.random(rng, (32, 32))
    x, add = (view(kind, kind.put(rng.normal(size=(6, 32, 64)), "float16")) for _ in range(2))
    whole = kind.put(np.full((6, 32, 64), np.nan), "float32")
    out = view(kind, whole)
    assert wm.linear(x, w.on(kind), x[1, 2], add=add, out=out) is out
    reference.linear(f64(x), w.values, f64(x)[1, 2], add=f64(add)).check(out)
    assert np.isnan(host(whole)).sum() == 6 * 32 * 64 - 2 * 6 * 32


def test_a_plan_is_not_reused_for_a_less_aligned_address(kind, rng):
    w, flat = Fp4.random(rng, (16, 64)), kind.put(rng.normal(size=400), "bfloat16")
    weights = w.on(kind)
    for start in (0, 8, 1, 2, 0):
        x = flat[start : start + 256].reshape(4, 64)
        reference.linear(f64(x), w.values).check(wm.linear(x, weights))


def test_negative_and_zero_strides(rng):
    w, rows = Fp4.random(rng, (8, 32)), rng.normal(size=(4, 32)).astype("f")
    for x in (rows[::-1, ::-1], np.broadcast_to(rows[0], (3, 5, 32))):
        reference.linear(f64(x), w.values).check(wm.linear(x, w.on(Kind("numpy"))))


def test_the_result_type(kind, rng):
    w, x = Fp4.random(rng, (8, 32)).on(kind), kind.put(np.ones((2, 32)), "bfloat16")
    add, half = kind.put(np.ones(8), "float32"), kind.put(np.ones((2, 8)), "float16")
    assert host(wm.linear(w, w)).dtype == "float16"
    assert host(wm.linear(x, w)).dtype == "bfloat16"
    assert host(wm.linear(x, w, add=add)).dtype == "float32"
    for name in (half.dtype, np.float16, "float16"):
        assert host(wm.linear(x, w, add=add, out_dtype=name)).dtype == "float16"
    assert wm.linear(x, w, add=add, out=half) is half


def test_out_may_be_add(any_kind, rng):
    w, x = Fp4.random(rng, (40, 64)), any_kind.put(rng.normal(size=(5, 64)), "float16")
    start = rng.normal(size=(5, 40)).astype("f")
    total = any_kind.put(start)
    wm.linear(x, w.on(any_kind), add=total, beta=2, out=total)
    reference.linear(f64(x), w.values, add=start, beta=2).check(total)


def test_add_is_not_read_when_beta_is_zero(kind):
    x, add = kind.put(np.ones((3, 512)), "float16"), kind.put(np.full((3, 5), np.nan), "float16")
    assert (
        f64(wm.linear(x, Fp4.filled(5, 512, 0x22, 0x38).on(kind), add=add, beta=0)) == 512
    ).all()


@pytest.mark.parametrize("m", [1, 512])
def test_the_tensor_scale_applies_before_narrowing(kind, m):
    w = Fp4.filled(128, 4096, 0x77, 0x7E, 2**-14).on(kind)
    assert (f64(wm.linear(kind.put(np.ones((m, 4096)), "float16"), w)) == 672).all()


def test_fused_projections_keep_their_own_scales(kind):
    scales = [0.5, 0.25, 2]
    qkv = wm.concat([Fp4.filled(64, 128, 0x22, 0x38, scale).on(kind) for scale in scales])
    result = wm.linear(kind.put(np.full((1, 128), 1 / 64), "bfloat16"), qkv)
    assert np.array_equal(f64(result)[0], np.repeat([1, 0.5, 4], 64))


@pytest.mark.parametrize("x_type", ["float16", "bfloat16"])
@pytest.mark.parametrize("check", [True, False])
def test_mxfp4_scales_beyond_float16(kind, rng, x_type, check):
    w = Fp4.random(rng, (8, 64), "mxfp4")
    w.scales[:] = np.array([30, 60, 100, 127, 140, 160, 200, 230])[:, None]
    x = kind.put(rng.normal(size=(3, 64)), x_type)
    result = wm.linear(x, w.on(kind, check=check), out_dtype="float32")
    reference.linear(f64(x), w.values).check(result)


@pytest.mark.parametrize("m", [1, 5, 17, 32, 129])
def test_every_cpu_kernel_meets_one_tolerance(rng, m):
    w, x = Fp4.random(rng, (8, 512, 256)), rng.uniform(-1, 1, (8, m, 256)).astype("f")
    weights, expected = w.on(Kind("numpy")), reference.linear(f64(x), w.values)
    found = wm.candidates(x, weights)
    assert any("portable" in candidate.options.kernel for candidate in found)
    for candidate in found:
        expected.check(wm.linear(x, weights, options=candidate.options))


def test_a_row_does_not_depend_on_its_batch_when_asked(kind, rng):
    w, token = Fp4.random(rng, (512, 4096), "mxfp4").on(kind), rng.normal(size=4096)
    options, seen = wm.Options(batch_invariant=True), set()
    for m in (1, 4, 16, 64, 257):
        x = rng.normal(size=(m, 4096))
        x[m // 3] = token
        result = wm.linear(kind.put(x, "bfloat16"), w, out_dtype="float32", options=options)
        seen.add(host(result)[m // 3].tobytes())
    assert len(seen) == 1


def test_threads_share_weights_and_plans(any_kind, rng):
    w = Fp4.random(rng, (96, 1024))
    weights = w.on(any_kind)
    inputs = [operand(any_kind, rng, (7, 1024), "nvfp4") for _ in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda pair: wm.linear(pair[0], weights), inputs))
    for (_, values), result in zip(inputs, results, strict=True):
        reference.linear(values, w.values).check(result)


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"x": ones(3, 48)}, ValueError, r"\(3, 48\).*\(2, 8, 32\)"),
        ({"x": ones()}, ValueError, "must match"),
        ({"x": ones(3, 3, 32)}, ValueError, "do not broadcast"),
        ({"x": ones(3, 32, dtype="float64")}, TypeError, "x is float64"),
        ({"x": ones(3, 32, dtype="int32")}, TypeError, "x is int32"),
        ({"x": ones(3, 32, dtype=">f4")}, TypeError, "byte order"),
        ({"x": None}, TypeError, "x must be"),
        ({"w": ones(8, 32, dtype="bfloat16")}, TypeError, "x is float.* and w is bfloat16"),
        ({"bias": ones(7)}, ValueError, r"bias has shape \(7,\)"),
        ({"bias": ones(3, 8)}, ValueError, "one row"),
        ({"bias": ones(2, 3, 8)}, ValueError, "one row"),
        ({"bias": 1.0}, TypeError, "bias must be"),
        ({"add": ones(3, 7)}, ValueError, "add has shape"),
        ({"add": ones(4, 2, 3, 8)}, ValueError, "add has shape"),
        ({"activation": "swish"}, ValueError, "'swish'.*silu"),
        ({"activation": wm.ClampedSwiGLU(1, 1, 7)}, ValueError, "gated"),
        ({"alpha": np.nan}, ValueError, "alpha"),
        ({"out": ones(3, 8)}, ValueError, r"result has shape \(2, 3, 8\)"),
        ({"out": ones(2, 3, 8, dtype="float64")}, TypeError, "out is float64"),
        ({"out": np.broadcast_to(ones(8), (2, 3, 8))}, ValueError, "read-only"),
        ({"out_dtype": "float16"}, TypeError, "out is float32 but out_dtype is float16"),
        ({"out_dtype": "int8"}, TypeError, "out_dtype is int8"),
        ({"options": "fast"}, TypeError, "Options"),
        ({"options": {"stages": 2}}, TypeError, "Options, not dict"),
        ({"activation": ones(8)}, ValueError, "activation is array"),
        ({"options": wm.Options(kernel="none_such")}, ValueError, "none_such.*portable"),
        ({"options": wm.Options(strategy="two_pass")}, ValueError, "gated"),
    ],
)
def test_bad_input_writes_nothing(rng, changes, error, words):
    out, w = ones(2, 3, 8), Fp4.random(rng, (2, 8, 32)).on(Kind("numpy"))
    with pytest.raises(error, match=words):
        wm.linear(**{"x": ones(3, 32), "w": w, "out": out, **changes})
    assert (out == 1).all()


@pytest.mark.parametrize(
    "use",
    [
        lambda a: wm.linear(a, ones(8, 32)),
        lambda a: wm.linear(ones(3, 32), ones(32, 32), out=a),
        lambda a: wm.quantize(a, "fp8").dequantize(),
        lambda a: wm.sparse(a).to_dense(),
        lambda a: wm.DeviceArray(a, "cpu").numpy(),
    ],
)
def test_a_mask_is_never_ignored(use):
    array = np.ma.array(ones(3, 32), mask=False)
    assert np.array_equal(use(array.copy()), use(ones(3, 32)))
    array[1, 2] = np.ma.masked
    with pytest.raises(ValueError, match=r"masked.*\.filled"):
        use(array)


def test_out_may_not_overlap_an_input(kind, rng):
    w, memory = Fp4.random(rng, (32, 32)), kind.put(np.ones((8, 32)), "float16")
    for keywords in ({"x": memory[:4]}, {"x": memory[1:5]}, {"add": memory[2:6]}):
        with pytest.raises(ValueError, match="out overlaps"):
            wm.linear(**{"x": memory[4:], **keywords}, w=w.on(kind), out=memory[:4])
    wm.linear(memory[::2], w.on(kind), out=memory[1::2])
    reference.linear(np.ones((4, 32)), w.values).check(memory[1::2])


@pytest.mark.parametrize("name", ["x", "add"])
def test_views_with_gaps_are_refused_only_if_they_share_memory(kind, rng, name):
    w, memory = Fp4.random(rng, (32, 32)), kind.put(np.ones((9, 96)), "float16")
    operands = {"x": memory[1:, :32], "add": memory[1:, 32:64], "out": memory[1:, 64:]}
    wm.linear(w=w.on(kind), **operands)
    ones = np.ones((8, 32))
    reference.linear(ones, w.values, add=ones).check(memory[1:, 64:])
    for view in (memory[:-1, 64:], memory[1:, 40:72], memory[3:4, 64:]):
        with pytest.raises(ValueError, match=f"out overlaps {name}"):
            wm.linear(w=w.on(kind), **operands | {name: view})


@pytest.mark.parametrize(
    ("keywords", "error"),
    [
        ({"strategy": "fused"}, ValueError),
        ({"stages": 0}, ValueError),
        ({"split": 2**40}, ValueError),
        ({"cluster": 1.5}, TypeError),
        ({"kernel": 3}, TypeError),
    ],
)
def test_bad_options(keywords, error):
    with pytest.raises(error, match=next(iter(keywords))):
        wm.Options(**keywords)


def test_options_take_numpy_integers():
    options = wm.Options(stages=np.int64(3), cluster=np.uint8(1), split=np.int32(2))
    assert repr(options) == repr(wm.Options(stages=3, cluster=1, split=2))


def test_numpy_reads_a_device_array_by_copying(device):
    values = np.arange(6, dtype="float16").reshape(2, 3)
    array = wm.DeviceArray(values, device)
    assert np.asarray(array).dtype == values.dtype
    assert np.array_equal(np.asarray(array, "float64"), values)
    with pytest.raises(ValueError, match="without a copy"):
        array.__array__(copy=False)
