"""Making a Sparse from each kind of source, and reading it back."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import scipy.sparse as sp

import warpmul as wm
from kinds import host
from reference import f64, in_pieces
from warpmul import _devices, _native
from warpmul._numpy_place import NumPyPlace

BLOCKS = [
    *(("float32", block) for size in (8, 32, 64) for block in ((size, 1), (1, size))),
    *(("float16", (size, size)) for size in (16, 64)),
    *(("bfloat16", (size, size)) for size in (32, 128)),
]
LAYOUTS = ["coo", "csr", "csc", "bsr", "bsc"]

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* (beta state|implicitly disabled)")


def live_share(a, block):
    padded = np.pad(a != 0, [(0, -size % step) for size, step in zip(a.shape, block, strict=True)])
    return padded.reshape(-1, block[0], padded.shape[1] // block[1], block[1]).any((1, 3)).mean()


def in_layout(tensor, layout, block):
    blocks = {"blocksize": block} if layout in ("bsr", "bsc") else {}
    return getattr(tensor, "to_sparse" if layout == "coo" else f"to_sparse_{layout}")(**blocks)


@pytest.mark.parametrize(("dtype", "block"), BLOCKS)
def test_a_dense_array(any_kind, rng, dtype, block):
    a = in_pieces(rng, (301, 267), block, dtype)
    given = any_kind.put(a)
    s = wm.sparse(given, block)
    assert (s.shape, s.block, s.dtype) == (a.shape, block, given.dtype)
    assert (s.T.shape, s.mT.block) == (a.shape[::-1], block[::-1])
    assert s.device.startswith(any_kind.device)
    assert s.density == s.T.density == pytest.approx(live_share(a, block))
    values = s.nbytes - s.metadata_bytes - s.dense_copy_bytes
    assert 0 < s.metadata_bytes < values
    assert values >= np.count_nonzero(a) * a.itemsize
    assert any_kind.holds(s.to_dense())
    for matrix, expected in ((s, a), (s.T, a.T), (s.T.T, a)):
        assert np.array_equal(f64(matrix.to_dense()), expected.astype(float))
    assert f"shape=(301, 267), dtype={dtype}, block={block}" in repr(s)


@pytest.mark.parametrize("rows", [1, 2**31 - 1])
@pytest.mark.parametrize(("dtype", "block"), [("float32", (64, 1)), ("float16", (32, 32))])
def test_any_partner_gives_the_same_matrix(kind, rng, dtype, block, rows):
    a = in_pieces(rng, (301, 267), block, dtype)
    s = wm.sparse(kind.put(a), block, partner_rows=rows)
    identity = kind.put(np.eye(301, dtype=dtype))
    assert np.array_equal(host(s.to_dense()), a)
    assert np.array_equal(host(wm.matmul(identity, s)), a)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["torch-cuda", "own-cuda"], indirect=True)
def test_a_large_gpu_keeps_a_dense_copy_for_few_rows(kind, rng):
    if _devices.info(_devices.context("cuda:0")).processors < 100:
        pytest.skip("16 bands may keep so few SMs busy")
    live = np.kron(rng.random((16, 16)) < 0.4, np.ones((128, 128), bool))
    a = kind.put(live.astype(np.float16))
    assert wm.sparse(a, (128, 128), partner_rows=4096).dense_copy_bytes == 0
    for rows in (16, None):
        assert wm.sparse(a, (128, 128), partner_rows=rows).dense_copy_bytes >= 2 * live.sum()


@pytest.mark.parametrize(
    ("rows", "error"), [(0, ValueError), (-1, ValueError), (2**70, ValueError), (1.5, TypeError)]
)
def test_a_bad_partner_is_refused(rows, error):
    with pytest.raises(error, match="partner_rows is"):
        wm.sparse(np.eye(8, dtype=np.float32), partner_rows=rows)


@pytest.mark.parametrize("block", [None, (1, 8)])
def test_any_strides(kind, rng, block):
    a = in_pieces(rng, (70, 90), (8, 1))
    assert np.array_equal(host(wm.sparse(kind.put(a).T[::2, 1:], block).to_dense()), a.T[::2, 1:])


@pytest.mark.parametrize("form", ["coo", "csr", "csc", "bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("family", ["array", "matrix"])
def test_every_scipy_format(rng, form, family):
    a = np.triu(np.tril(in_pieces(rng, (45, 66), (3, 2)), 20), -20)
    for block in (None, (8, 1), (1, 32)):
        s = wm.sparse(getattr(sp, f"{form}_{family}")(a), block)
        assert s.dtype == np.float32
        assert np.array_equal(s.to_dense(), a)


def test_scipy_repeats_are_added_and_its_zeros_dropped():
    values = np.array([1, 2, 4, 0, 3, -3], "f")
    a = sp.csr_array((values, [5, 0, 5, 1, 2, 2], [0, 3, 6]), shape=(2, 10))
    s = wm.sparse(a, (8, 1))
    assert np.array_equal(s.to_dense(), a.toarray())
    assert s.density == 0.2
    assert np.array_equal(a.data, [1, 2, 4, 0, 3, -3])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("dtype", "block"), [("float32", (1, 8)), ("float32", None), ("bfloat16", (16, 16))]
)
def test_every_torch_layout(torch_kind, rng, layout, dtype, block):
    a = in_pieces(rng, (60, 84), (6, 4), dtype, 0.1)
    s = wm.sparse(in_layout(torch_kind.put(a), layout, (6, 4)).requires_grad_(), block)
    assert torch_kind.holds(s.to_dense())
    assert np.array_equal(f64(s.to_dense()), a.astype(float))


def test_torch_repeats_are_added(torch_kind):
    import torch

    places, values = torch_kind.put([[2, 0, 2, 2], [1, 3, 0, 1]]), torch_kind.put([1, 2, 4, 8], "f")
    a = torch.sparse_coo_tensor(places, values, (4, 5))
    assert torch.equal(wm.sparse(a).to_dense(), a.to_dense())


@pytest.mark.parametrize("layout", ["bsr", "bsc"])
@pytest.mark.parametrize(("dtype", "block"), [("float16", (32, 32)), ("float32", (1, 32))])
def test_blocks_that_suit_are_kept(torch_kind, rng, layout, dtype, block):
    a = in_pieces(rng, (128, 96), block, dtype)
    s = wm.sparse(in_layout(torch_kind.put(a), layout, block))
    assert (s.block, s.density) == (block, pytest.approx(live_share(a, block)))
    assert np.array_equal(host(s.to_dense()), a)


@pytest.mark.parametrize("given", ["float64", "int64", "bool"])
@pytest.mark.parametrize("source", [np.array, sp.csr_array])
def test_other_types_are_converted_only_on_request(rng, given, source):
    a = (9 * in_pieces(rng, (40, 50), (1, 1), float)).astype(given)
    with pytest.raises(TypeError, match=f"a is {given}; convert it to float32.*dtype="):
        wm.sparse(source(a))
    for dtype in ("float32", np.float16, "bfloat16"):
        result = wm.sparse(source(a), dtype=dtype).to_dense()
        assert result.dtype == dtype
        assert np.array_equal(result, a.astype(dtype))


def test_conversion_on_a_device(any_kind, rng):
    a = in_pieces(rng, (40, 50), (16, 16))
    result = wm.sparse(any_kind.put(a), dtype="bfloat16").to_dense()
    assert any_kind.holds(result)
    assert np.array_equal(host(result), a.astype("bfloat16"))


@pytest.mark.parametrize("source", [np.array, sp.csr_array, sp.bsr_array])
@pytest.mark.parametrize(("dtype", "block"), [("f", (1, 8)), ("f2", (16, 16)), ("f2", None)])
def test_moving(any_kind, rng, source, dtype, block):
    a = in_pieces(rng, (70, 90), (2, 2), dtype, 0.01)
    s = wm.sparse(source(a.astype("f")), block, dtype=dtype).T
    assert s.to("cpu") is s
    target = any_kind.device
    if any_kind.library == "torch":
        target = pytest.importorskip("torch").device(target)
    moved = s.to(target)
    assert moved.device.startswith(any_kind.device)
    assert any_kind.library != "torch" or any_kind.holds(moved.to_dense())
    assert block is None or (moved.block, moved.density) == (s.block, s.density)
    assert np.array_equal(host(moved.to_dense()), a.T)
    assert np.array_equal(host(moved.to("cpu").to_dense()), a.T)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))]
)
def test_copies_outlive_the_original(any_kind, rng, clone):
    a, identity = in_pieces(rng, (40, 40), (8, 1)), any_kind.put(np.eye(40), "f")
    s = wm.sparse(any_kind.put(a), (8, 1)).T
    wm.matmul(s, identity)
    s = clone(s)
    assert np.array_equal(host(wm.matmul(s, identity)), a.T)
    assert np.array_equal(host(wm.matmul(identity, s)), a.T)


def test_a_pickle_of_another_version_is_refused(monkeypatch):
    saved = pickle.dumps(wm.sparse(sp.eye_array(9, dtype="f")))
    assert np.array_equal(pickle.loads(saved).to_dense(), np.eye(9))
    monkeypatch.setattr(_native, "version", lambda: "99.0.0")
    with pytest.raises(ValueError, match="prepare it again"):
        pickle.loads(saved)


def test_memory_is_the_kinds_own_and_is_freed_at_once(monkeypatch):
    made, empty = [], NumPyPlace.empty

    def watched(*given):
        view = empty(*given)
        made.append(weakref.ref(view.owner))
        return view

    monkeypatch.setattr(NumPyPlace, "empty", watched)
    gc.disable()
    try:
        s = wm.sparse(np.eye(40, dtype="f"), (8, 1))
        assert [each().nbytes for each in made] == [s.nbytes]
        wm.matmul(s.T, s.T.T)
        del s
        assert not any(each() is not None for each in made)
    finally:
        gc.enable()


def test_the_allocators_error_is_raised(monkeypatch):
    def fail(*_):
        raise MemoryError("no room here")

    monkeypatch.setattr(NumPyPlace, "empty", fail)
    with pytest.raises(MemoryError, match="no room here"):
        wm.sparse(np.eye(9, dtype="f"))


def _csr(indices, offsets):
    a = sp.csr_array(np.eye(2, dtype="f"))
    a.indices[:], a.indptr[:] = indices, offsets
    return a


ONES = np.ones((4, 4), "f")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: wm.sparse(ONES, (16, 16)), ValueError, r"block is \(16, 16\) and a is float32"),
        (lambda: wm.sparse(ONES.astype("f2"), (1, 8)), ValueError, "squares of 16"),
        (lambda: wm.sparse(ONES, (0, 0)), ValueError, "block is"),
        (lambda: wm.sparse(ONES, 8), TypeError, "pair of integers"),
        (lambda: wm.sparse(ONES, (8.0, 1)), TypeError, "pair of integers"),
        (lambda: wm.sparse(ONES[None]), ValueError, "one matrix"),
        (lambda: wm.sparse(sp.coo_array(ONES[0])), ValueError, "one matrix"),
        (lambda: wm.sparse(sp.coo_array((10**12, 3), dtype="f")), ValueError, "limit"),
        (lambda: wm.sparse([[1.0]]), TypeError, "not list"),
        (lambda: wm.sparse(sp.csr_array(1j * ONES)), TypeError, "real numbers"),
        (lambda: wm.sparse(sp.csr_array(1j * ONES), dtype="f"), TypeError, "real numbers"),
        (lambda: wm.sparse(1e6 * ONES, dtype="f2"), ValueError, "too large for float16"),
        (lambda: wm.sparse(ONES, dtype="int8"), TypeError, "dtype is int8"),
        (lambda: wm.sparse(_csr([0, 2], [0, 1, 2])), ValueError, "indices must be < 2"),
        (lambda: wm.sparse(_csr([0, -1], [0, 1, 2]).T), ValueError, "indices must be >= 0"),
        (lambda: wm.sparse(_csr([0, 1], [0, 9, 2])), ValueError, "non-decreasing"),
        (lambda: wm.Sparse(ONES, (8, 1)), TypeError, r"warpmul\.sparse"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_bad_tensors(torch_kind):
    import torch

    put, ones = torch_kind.put, torch_kind.put([1, 1], "f")
    for tensor, words in (
        (torch.sparse_csr_tensor(put([0, 1, 2]), put([0, 7]), ones, (2, 2)), "is 7; it must be"),
        (torch.sparse_csr_tensor(put([0, 2]), put([0, 1]), ones, (5, 2)), "2 offsets"),
        (torch.sparse_coo_tensor(put([[0, 7], [0, 1]]), ones, (2, 2)), "in row 7"),
        (torch.sparse_coo_tensor(put([[0, 1], [0, -1]]), ones, (2, 2)), "is -1; it must be"),
        (put(ONES).to_sparse(1), "hybrid"),
        (put(ONES[None]).to_sparse_csr(), "one matrix"),
    ):
        with pytest.raises(ValueError, match=words):
            wm.sparse(tensor)
