"""A repeated call on PyTorch tensors stays in C, and must miss nothing that the first one saw."""

import ctypes
import sys

import numpy as np
import pytest

import reference
import warpmul as wm
from kinds import Kind, host
from reference import Dense, Fp4, Fp8, Layer, f64
from warpmul import _native, _planning

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.fixture(autouse=True)
def python_calls(monkeypatch):
    """Grows with each call that takes no shortcut."""
    calls, plan = [], _planning.plan
    monkeypatch.setattr(_planning, "plan", lambda *given: calls.append(None) or plan(*given))
    _native.shortcuts.clear()
    yield calls
    _native.shortcuts.clear()


@pytest.mark.parametrize("x_type", ["bfloat16", "nvfp4"])
def test_new_operands_of_the_same_layout(torch_kind, rng, python_calls, x_type):
    def floats(*shape):
        return torch_kind.put(rng.normal(size=shape), "bfloat16")

    for scale in (0.5, 2, 4):
        gate, up, fp4 = (Fp4.random(rng, (n, 64), tensor_scale=scale) for n in (24, 24, 5))
        weights = [each.on(torch_kind, check=False) for each in (gate, up)]
        x = fp4.on(torch_kind, check=False) if x_type == "nvfp4" else floats(5, 64)
        values = fp4.values if x_type == "nvfp4" else f64(x)
        bias, total = (floats(24), floats(24)), floats(5, 24)
        expected = reference.linear(values, up.values, f64(bias[0]), "relu", f64(total), 2, 3)
        result = wm.linear(x, weights[1], bias[0], "relu", add=total, alpha=2, beta=3, out=total)
        assert result is total
        expected.check(total)
        expected = reference.gated_linear(values, gate.values, up.values, bias=[*map(f64, bias)])
        expected.check(wm.gated_linear(x, *weights, bias=bias, options=wm.Options()))
    assert len(python_calls) == 2


def test_experts_take_shortcuts_too(torch_kind, rng, python_calls):
    def floats(*shape):
        return torch_kind.put(rng.normal(size=shape), "bfloat16")

    for ends in ([2, 2, 7], [0, 1, 1]):
        layer, x = Layer.random(rng, 3, 64, 32), floats(7, 64)
        weights, bias = layer.on(torch_kind)
        routing = reference.random_routing(rng, 7, 3, 2)
        result = wm.moe(x, *weights, *map(torch_kind.put, routing), bias=bias)
        layer.expected(f64(x), *routing).check(result)
        result = wm.grouped_linear(x, weights[0], torch_kind.put(ends, "int32"))
        reference.grouped_linear(f64(x), layer.gate.values, ends).check(result)
        inputs, out = [x, floats(3, 32)], floats(3, 64)
        results = wm.grouped_linear(inputs, [weights[0][1], weights[2][2]], out=[None, out])
        reference.linear(f64(x), layer.gate.values[1]).check(results[0])
        reference.linear(f64(inputs[1]), layer.down.values[2]).check(out)
        assert results[1] is out
    assert len(python_calls) == 3


def test_dense_factors_take_shortcuts_that_see_both(torch_kind, rng, python_calls):
    for _ in range(2):
        flat, x = (Dense.random(rng, shape).on(torch_kind) for shape in (2048, (32, 32)))
        w = flat[:1024].view(32, 32)
        for view in (w, w.T, flat[1:1025].view(32, 32), flat[::2].view(32, 32)):
            reference.linear(f64(x), f64(view)).check(wm.linear(x, view))
            reference.matmul(f64(x), f64(view)).check(wm.matmul(x, view))
        reference.matmul(f64(x[0]), f64(w[1])).check(wm.matmul(x[0], w[1]))
    assert len(python_calls) == 9
    wm.matmul(x, w, out=flat[1024:].view(32, 32))
    with pytest.raises(ValueError, match="out overlaps b"):
        wm.matmul(x, w, out=flat[512:1536].view(32, 32))


def test_fp8_takes_shortcuts_on_either_side(torch_kind, rng, python_calls):
    for _ in range(2):
        for block in ((128, 128), None):
            a, b = (Fp8.random(rng, (256, 256), block, tensor_scale=()) for _ in range(2))
            left, right, x = a.on(torch_kind), b.on(torch_kind), Dense.random(rng, (3, 256))
            reference.matmul(a.values, b.values).check(wm.matmul(left, right))
            reference.linear(a.values, b.values).check(wm.linear(left, right))
            reference.matmul(x.values, b.values).check(wm.matmul(x.on(torch_kind), right))
        bare = b.codes.astype(float)
        reference.matmul(a.values, bare).check(wm.matmul(left, right.codes))
    assert len(python_calls) == 7


def test_overlaps_with_experts_operands_are_refused_on_every_call(rng):
    kind = Kind("torch-cpu")
    weights, memory = Layer.random(rng, 2, 32, 32).on(kind)[0], torch.zeros(12, 32)
    routing = torch.zeros(2, 1, dtype=torch.int64), torch.ones(2, 1)
    x, bias, out, other = memory[:8].split(2)
    wm.moe(x, *weights, *routing, bias=(None, bias, None), out=out)
    with pytest.raises(ValueError, match=r"out overlaps up's bias$"):
        wm.moe(x, *weights, *routing, bias=(None, bias, None), out=bias)
    wm.grouped_linear([x, x], [*weights[0]], out=[out, other])
    with pytest.raises(ValueError, match=r"out\[0\] overlaps out\[1\]"):
        wm.grouped_linear([x, x], [*weights[0]], out=[out, memory[5:7]])


def test_every_difference_is_seen(torch_kind, rng):
    fp4, flat = Fp4.random(rng, (32, 32)), torch_kind.put(rng.normal(size=2048), "float16")
    w, x = fp4.on(torch_kind), flat[:1024].view(32, 32)
    views = [x, x.T, x[:7], flat[1:1025].view(32, 32), x.bfloat16(), x.view(2, 16, 32)]
    for view in 2 * views:
        reference.linear(f64(view), fp4.values).check(wm.linear(view, w))
    alpha = torch.tensor(2.0)
    for _ in range(2):
        alpha += 1
        reference.linear(f64(x), fp4.values, alpha=float(alpha)).check(wm.linear(x, w, alpha=alpha))
        reference.linear(f64(x), fp4.values, activation="relu").check(wm.linear(x, w, None, "relu"))
        assert host(wm.linear(x, w, out_dtype=torch.float32)).dtype == "float32"
    with pytest.raises(TypeError, match="negated"):
        wm.linear(torch._neg_view(x), w)
    with pytest.raises(ValueError, match="meta"):
        wm.linear(x.to("meta"), w)
    wm.linear(x, w, None, "silu")
    with pytest.raises(TypeError, match="up must be a NumPy array"):
        wm.gated_linear(x, w, None)


@pytest.mark.parametrize("name", ["x", "add"])
def test_overlaps_are_refused_on_every_call(torch_kind, rng, name):
    w = Fp4.random(rng, (128, 128)).on(torch_kind)
    memory = torch_kind.put(np.ones((16, 128)), "float16")
    operands = {"x": memory[4:8], "add": memory[8:12], "out": memory[12:]}
    wm.linear(w=w, **operands)
    before = host(memory).copy()
    with pytest.raises(ValueError, match=f"out overlaps {name}"):
        wm.linear(w=w, **operands | {name: memory[9:13]})
    assert np.array_equal(host(memory), before)


def test_a_repeated_call_is_refused_in_the_callers_names(rng):
    kind = Kind("torch-cpu")
    weights, _ = Layer.random(rng, 2, 64, 32).on(kind)
    x, ends, ids = torch.ones(4, 64), kind.put([2, 4], "int32"), kind.put([[0]] * 4, "int32")
    for call, indices, name in [
        (lambda out: wm.grouped_linear(x, weights[0], ends, out=out), ends, "group_ends"),
        (lambda out: wm.moe(x, *weights, ids, torch.ones(4, 1), out=out), ids, "expert_ids"),
    ]:
        out = call(call(None)).fill_(7)
        indices[-1] = 5
        with pytest.raises(ValueError, match=rf"^{name}\[.* is 5; "):
            call(out)
        assert (out == 7).all()


def test_nothing_is_kept_of_the_operands_and_the_table_is_bounded(rng):
    w, x, out = Fp4.random(rng, (8, 32)).on(Kind("torch-cpu")), torch.ones(2, 32), torch.ones(2, 8)
    wm.linear(x, w, out=out)
    watched = (x, w, out, w._operand, w._operand[0], x.dtype)
    before = [sys.getrefcount(each) for each in watched]
    for _ in range(100):
        wm.linear(x, w, out=out)
    assert [sys.getrefcount(each) for each in watched] == before
    for alpha in range(4200):
        wm.linear(x, w, alpha=alpha)
    assert 0 < len(_native.shortcuts) <= 4096


class FakeGpu:
    """PyTorch's entry points for GPU 1, on host memory."""

    def __init__(self):
        self.current, self.stream, self.blocks, self.streams = 1, 0, {}, []

    def allocate(self, size, stream):
        block = ctypes.create_string_buffer(size)
        self.blocks[ctypes.addressof(block)] = block
        self.streams.append(stream)
        return ctypes.addressof(block)

    def stream_of(self, gpu):
        assert gpu == 1
        return self.stream

    def entry_points(self):
        functions = (lambda: self.current, self.stream_of, self.allocate, self.blocks.pop)
        return torch._C._dynamo.guards._empty_strided_cpu, (1, *functions)


def test_the_gpu_branch_borrows_on_the_current_stream(rng, monkeypatch, python_calls):
    fp4, x, gpu = Fp4.random(rng, (64, 256)), torch.randn(40, 256), FakeGpu()
    w, expected = fp4.on(Kind("torch-cpu")), reference.linear(f64(x), fp4.values)
    monkeypatch.setattr(w._parts.place, "_entry_points", gpu.entry_points())
    for gpu.current, gpu.stream in ((1, 10), (1, 20), (0, 30), (1, 40)):
        expected.check(wm.linear(x, w))
    assert (gpu.streams, gpu.blocks, len(python_calls)) == ([20, 40], {}, 2)


def test_a_refusal_on_the_gpu_branch_keeps_its_message_and_frees_the_workspace(rng, monkeypatch):
    weights, gpu = Layer.random(rng, 2, 32, 32).on(Kind("torch-cpu"))[0], FakeGpu()
    monkeypatch.setattr(weights[0]._parts.place, "_entry_points", gpu.entry_points())
    x, ids = torch.ones(1, 32), torch.tensor([[1]])
    wm.moe(x, *weights, ids, torch.ones(1, 1))
    with pytest.raises(ValueError, match="expert_ids"):
        wm.moe(x, *weights, ids + 1, torch.ones(1, 1))
    assert (gpu.streams, gpu.blocks) == ([0], {})


def test_a_pytorch_without_the_entry_points(rng, monkeypatch, python_calls):
    fp4, x = Fp4.random(rng, (8, 32)), torch.randn(3, 32)
    w = fp4.on(Kind("torch-cpu"))
    monkeypatch.delattr(torch._C._dynamo.guards, "_empty_strided_cpu")
    monkeypatch.setattr(w._parts.place, "_entry_points", type(w._parts.place)("cpu")._entry_points)
    for _ in range(2):
        reference.linear(f64(x), fp4.values).check(wm.linear(x, w))
    assert len(python_calls) == 2


def test_sparse_factors_take_shortcuts_that_see_their_patterns(torch_kind, rng, python_calls):
    x = torch_kind.put(rng.normal(size=(40, 40)), "f")
    patterns = [reference.in_pieces(rng, (40, 40), (8, 1), density=d) != 0 for d in (0.1, 0.6)]
    for pattern in patterns * 2:
        values = (rng.normal(size=(40, 40)) * pattern).astype("f")
        s = wm.sparse(torch_kind.put(values), (8, 1))
        reference.linear(f64(x), f64(values)).check(wm.linear(x, s))
        reference.matmul(f64(x), f64(values)).check(wm.matmul(x, s))
        reference.matmul(f64(values).T, f64(values)).check(wm.matmul(s.T, s))
    assert len(python_calls) == 6
