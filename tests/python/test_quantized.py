import copy
import gc
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reference
import warpmul as wm
from kinds import Kind, host
from reference import BLOCK, FORMATS, SCALE_TYPE, Fp4, f64, to_blocked

LAYOUTS = ["row", "blocked"]


def same_values(w, values):
    return w.shape == values.shape and np.array_equal(host(w.dequantize()), values.astype("f"))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("format", "scale_bytes"), [("nvfp4", 127), ("mxfp4", 253)])
def test_every_code_with_every_scale_decodes_exactly(any_kind, format, scale_bytes, layout):
    codes = np.tile(np.arange(256, dtype=np.uint8), (scale_bytes, 1))
    scales = np.repeat(np.arange(scale_bytes, dtype=np.uint8)[:, None], 512 // BLOCK[format], 1)
    fp4 = Fp4(codes, scales, format)
    assert same_values(fp4.on(any_kind, layout), fp4.values)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays_come_back_as_given(kind, rng, layout):
    fp4 = Fp4.random(rng, (130, 96))
    scales = fp4.scales if layout == "row" else to_blocked(fp4.scales).reshape(64, 32)
    given = kind.put(fp4.codes), kind.put(scales.view(SCALE_TYPE["nvfp4"])), kind.put([2], "f")
    w = wm.Quantized(*given[:2], "nvfp4", tensor_scale=given[2], scale_layout=layout)
    for ours, theirs in zip((w.codes, w.scales, w.tensor_scale), given, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert kind.address(ours) == kind.address(theirs)
    assert w.scale_layout == layout
    assert kind.address(w[3::2].codes) == kind.address(given[0]) + 3 * 48


def slices(size):
    ends = st.none() | st.integers(-size, size)
    return st.builds(slice, ends, ends, st.none() | st.integers(1, 5))


@given(
    format=st.sampled_from(FORMATS),
    layout=st.sampled_from(LAYOUTS),
    scale_shape=st.sampled_from([None, (), (1,), (200, 1), (3, 1, 1), (3, 200, 1)]),
    entry=st.integers(-3, 2) | slices(3),
    rows=st.tuples(slices(200), slices(50)),
    columns=st.sampled_from([slice(None), slice(128, None), slice(0, 96), slice(128, 160)]),
)
def test_indexing_agrees_with_numpy(kind, format, layout, scale_shape, entry, rows, columns):
    rng = np.random.default_rng(0)
    fp4 = Fp4.random(rng, (3, 200, 224), format, scale_shape)
    w = fp4.on(kind, layout)[entry, rows[0]][..., rows[1], columns]
    values = fp4.values[entry, rows[0]][..., rows[1], columns]
    assert same_values(w, values)
    x = kind.put(rng.normal(size=(3, w.shape[-1])), "bfloat16")
    reference.linear(f64(x), values).check(wm.linear(x, w, out_dtype="float32"))
    # A part's own arrays describe it too.
    again = wm.Quantized(
        w.codes, w.scales, format, tensor_scale=w.tensor_scale, scale_layout=layout
    )
    assert same_values(again, values)


@pytest.mark.parametrize(
    ("index", "error", "words"),
    [
        (np.s_[2], IndexError, "out of range"),
        (np.s_[0, 1], IndexError, "cannot be dropped"),
        (np.s_[0, :, :, :], IndexError, "too many"),
        (np.s_[:, ::-1], ValueError, "positive"),
        (np.s_[..., 8:], ValueError, "multiple of 16"),
        (np.s_[..., ::2], ValueError, "step 1"),
        (np.s_[[0, 1]], TypeError, "not list"),
        (np.s_[None], TypeError, "not NoneType"),
    ],
)
def test_bad_indices(rng, index, error, words):
    with pytest.raises(error, match=words):
        Fp4.random(rng, (2, 4, 64)).on(Kind("numpy"))[index]


def test_iteration_goes_over_the_first_batch_axis(rng):
    fp4 = Fp4.random(rng, (2, 4, 64))
    first, second = fp4.on(Kind("numpy"))
    assert same_values(second, fp4.values[1])
    with pytest.raises(TypeError, match="no batch axis"):
        list(first)


@pytest.mark.parametrize("format", FORMATS)
def test_retiling_gives_the_standard_layout_and_back(any_kind, rng, format):
    fp4 = Fp4.random(rng, (2, 130, 6 * BLOCK[format]), format, 0.5)
    blocked = fp4.on(any_kind).retile()
    assert blocked.scale_layout == "blocked"
    assert host(blocked.scales).tobytes() == to_blocked(fp4.scales).tobytes()
    assert same_values(blocked, fp4.values)
    assert np.array_equal(host(blocked[1, 1::2].retile("row").scales), fp4.scales[1, 1::2])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_moving_to_a_device_and_back(any_kind, rng, layout):
    fp4 = Fp4.random(rng, (2, 140, 64), tensor_scale=(2, 140, 1))
    w = fp4.on(any_kind, layout)[:, 1::2].to("cpu")
    assert w.device == "cpu"
    assert w.to("cpu") is w
    moved = w.to(any_kind.device)
    assert moved.device.startswith(any_kind.device)
    assert moved.scale_layout == layout
    assert same_values(moved, fp4.values[:, 1::2])


@pytest.mark.parametrize("device", ["gpu", "cuda:x", "cuda:-1", ""])
def test_unknown_devices(rng, device):
    with pytest.raises(ValueError, match="cpu, cuda or cuda:N"):
        Fp4.random(rng, (2, 32)).on(Kind("numpy")).to(device)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w))])
def test_copies_own_their_memory(kind, rng, layout, clone):
    fp4 = Fp4.random(rng, (6, 32), tensor_scale=0.5)
    w = fp4.on(kind, layout)
    other = clone(w[1::2])
    w.codes[...] = 0
    assert same_values(other, fp4.values[1::2])


@pytest.mark.parametrize("format", [*FORMATS, "fp8", "fp8_e5m2"])
def test_a_pickle_keeps_the_narrow_types(any_kind, rng, format):
    w = wm.quantize(any_kind.put(rng.normal(size=(6, 32)), "float32"), format)
    if format in FORMATS:
        scales = any_kind.put(host(w.scales).view(SCALE_TYPE[format]))
        w = wm.Quantized(w.codes, scales, format, tensor_scale=w.tensor_scale)
    other = pickle.loads(pickle.dumps(w))
    assert same_values(other, host(w.dequantize()))
    assert other.codes.dtype == w.codes.dtype
    assert format not in FORMATS or other.scales.dtype == w.scales.dtype


def test_a_copy_of_broadcast_arrays(rng):
    fp4 = Fp4.random(rng, (6, 32))
    codes, scales = (np.broadcast_to(a, (3, *a.shape)) for a in (fp4.codes, fp4.scales))
    w = wm.Quantized(codes, scales, "nvfp4")
    assert same_values(copy.deepcopy(w), np.stack([fp4.values] * 3))
    assert np.shares_memory(copy.copy(w).codes, codes)


def test_a_part_keeps_the_whole_alive(any_kind, rng):
    fp4 = Fp4.random(rng, (64, 4096))
    codes = fp4.on(any_kind)[1::2].codes
    gc.collect()
    others = [any_kind.put(np.zeros_like(fp4.codes)) for _ in range(4)]
    assert np.array_equal(host(codes), fp4.codes[1::2])
    del others


@pytest.mark.parametrize("layouts", [LAYOUTS, ["blocked"] * 2])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_concat_keeps_each_tensor_scale(any_kind, rng, layouts, batch):
    sizes = [(130, 0.5), (7, None), (20, (*batch, 20, 1))]
    parts = [Fp4.random(rng, (*batch, n, 48), tensor_scale=scale) for n, scale in sizes]
    w = wm.concat([part.on(any_kind, layouts[i % 2]) for i, part in enumerate(parts)])
    assert w.scale_layout == layouts[0]
    assert any_kind.holds(w.codes)
    assert same_values(w, np.concatenate([part.values for part in parts], -2))


def test_concat_refuses_parts_that_differ(rng):
    def part(k, format):
        return Fp4.random(rng, (4, k), format).on(Kind("numpy"))

    for other in (part(64, "nvfp4"), part(32, "mxfp4")):
        with pytest.raises(ValueError, match="only in N"):
            wm.concat([part(32, "nvfp4"), other])
    with pytest.raises(ValueError, match="at least one"):
        wm.concat([])
    with pytest.raises(TypeError, match="part 1 must be Quantized"):
        wm.concat([part(32, "nvfp4"), np.ones((4, 32))])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("format", "byte", "word"),
    [("nvfp4", 0x7F, "NaN"), ("nvfp4", 0xB8, "negative"), ("mxfp4", 0xFF, "NaN")],
)
def test_bad_scale_bytes_are_located(any_kind, rng, layout, format, byte, word):
    fp4 = Fp4.random(rng, (5, 64), format)
    fp4.scales[3, 1] = byte
    with pytest.raises(ValueError, match=f"row 3, block 1.*{word}"):
        fp4.on(any_kind, layout)
    assert fp4.on(any_kind, layout, check=False).shape == (5, 64)


def u8(*shape):
    return np.zeros(shape, np.uint8)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"codes": u8(4, 12)}, ValueError, "K = 24"),
        ({"codes": u8(16)}, ValueError, "at least two"),
        ({"codes": u8(16, 4).T}, ValueError, "adjacent"),
        ({"codes": np.zeros((4, 16), "f")}, TypeError, "codes is float32"),
        ({"scales": u8(4, 1)}, ValueError, r"needs \(4, 2\)"),
        ({"scales": u8(2, 4).T}, ValueError, "adjacent"),
        ({"scales": u8(4, 2).view("float8_e8m0fnu")}, TypeError, "float8_e8m0fnu"),
        ({"scale_layout": "blocked"}, ValueError, "needs 512"),
        ({"scale_layout": "blocked", "scales": u8(16, 32).T}, ValueError, "contiguous"),
        ({"scale_layout": "tiled"}, ValueError, "'tiled'"),
        ({"format": "fp4"}, ValueError, "'fp4'"),
        ({"tensor_scale": np.ones(4, "f")}, ValueError, r"broadcast to \(4, 1\)"),
        ({"tensor_scale": np.ones((2, 4, 1), "f")}, ValueError, "broadcast"),
        ({"tensor_scale": np.full((4, 1), np.inf, "f")}, ValueError, "finite"),
        ({"tensor_scale": "1"}, TypeError, "not str"),
    ],
)
def test_bad_construction(changes, error, words):
    with pytest.raises(error, match=words):
        wm.Quantized(**{"codes": u8(4, 16), "scales": u8(4, 2), "format": "nvfp4", **changes})
