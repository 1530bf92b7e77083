"""PyTorch's conventions: devices, streams and CUDA graphs."""

from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import reference
import warpmul as wm
from kinds import Kind
from reference import Fp4, decoded, f64
from warpmul import _native

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


def test_parameters_are_read_and_their_storage_is_kept(torch_kind, rng):
    fp4 = Fp4.random(rng, (64, 64))
    codes = torch.nn.Parameter(torch_kind.put(fp4.codes), requires_grad=False)
    w = wm.Quantized(codes, torch_kind.put(fp4.scales), "nvfp4")
    codes.data = torch.zeros_like(codes)
    x = torch.nn.Parameter(torch_kind.put(rng.normal(size=(3, 64)), "bfloat16"))
    with torch.inference_mode():
        result = wm.linear(x, w)
    assert result.is_contiguous()
    reference.linear(f64(x.detach()), fp4.values).check(result)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda a: wm.quantize(a, "nvfp4"),
        lambda a: wm.quantize(a, "mxfp4").retile()[1::2, 128:],
        lambda a: wm.quantize(a, "fp8", block=(128, 128))[3:],
        lambda a: wm.sparse(a, (8, 1)),
    ],
)
def test_weights_stay_right_after_they_are_sent_to_another_process(prepare):
    """PyTorch moves the sender's tensors to shared memory, and frees what they had."""
    w = prepare(torch.randn(256, 256))
    x = torch.randn(3, w.shape[1])
    expected = wm.linear(x, w)
    message = ForkingPickler.dumps(w)
    reusing = [torch.full((2**power,), 0x31, dtype=torch.uint8) for power in range(2, 20)]
    for each in (w, ForkingPickler.loads(message)):
        assert torch.equal(wm.linear(x, each), expected)
    del reusing


@pytest.mark.parametrize("name", ["codes", "scales", "tensor_scale"])
def test_a_quantized_follows_a_tensor_that_moves(rng, name):
    fp4, x = Fp4.random(rng, (64, 64), tensor_scale=0.5), torch.randn(3, 64)
    whole = fp4.on(Kind("torch-cpu"))
    part, tensor = whole[1::2], getattr(whole, name)
    assert wm.linear(x, part).any()
    tensor.share_memory_().zero_()
    assert not wm.linear(x, part).any()
    assert not whole.dequantize().any()
    assert not getattr(part, name).any()


def test_a_quantized_whose_storage_is_freed_says_so():
    whole, x = wm.quantize(torch.randn(64, 64), "nvfp4"), torch.randn(3, 64)
    part = whole[1:]
    wm.linear(x, part)
    whole.codes.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage was freed"):
        wm.linear(x, part)


def test_a_torch_device_asks_for_tensors(torch_kind, rng):
    fp4 = Fp4.random(rng, (8, 32), tensor_scale=0.5)
    w = fp4.on(Kind("numpy")).to(torch.device(torch_kind.device))
    assert all(torch_kind.holds(array) for array in (w.codes, w.scales, w.tensor_scale))
    assert isinstance(w.to("cpu").codes, torch.Tensor)
    assert np.array_equal(decoded(w), fp4.values)


def test_on_the_cpu_kinds_mix_and_the_result_follows_x(rng):
    fp4, x = Fp4.random(rng, (8, 32)), torch.randn(3, 32)
    expected = reference.linear(f64(x), fp4.values)
    for given, weights in ((x, Kind("numpy")), (x.numpy(), Kind("torch-cpu"))):
        result = wm.linear(given, fp4.on(weights))
        assert type(result) is type(given)
        expected.check(result)


def freed():
    whole = torch.ones(4, 32)
    part = whole[1:]
    whole.untyped_storage().resize_(0)
    return part


def fake():
    from torch._subclasses import FakeTensorMode

    return FakeTensorMode().from_tensor(torch.ones(4, 32)[1:])


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (freed, ValueError, "has no memory"),
        (fake, ValueError, "has no memory"),
        (lambda: torch.ones(3, 32, dtype=torch.float64), TypeError, "float64"),
        (lambda: torch.ones(3, 32, device="meta"), ValueError, "meta"),
        (lambda: torch.ones(3, 32).to_sparse(), TypeError, "strided"),
        (lambda: torch.ones(3, 32, dtype=torch.complex64).conj().imag, TypeError, "negated"),
    ],
)
def test_tensors_that_cannot_be_read(rng, make, error, words):
    w = Fp4.random(rng, (8, 32)).on(Kind("torch-cpu"))
    wm.linear(torch.ones(3, 32), w)  # So that the next call finds a shortcut.
    with pytest.raises(error, match=words):
        wm.linear(make(), w)
    with pytest.raises(error, match=words):
        wm.quantize(make(), "nvfp4")


def test_an_expanded_out_is_refused(torch_kind, rng):
    x, out = torch_kind.put(np.ones((3, 32)), "float16"), torch_kind.put(np.ones(8), "float16")
    with pytest.raises(ValueError, match="stride"):
        wm.linear(x, Fp4.random(rng, (8, 32)).on(torch_kind), out=out.expand(3, 8))


def test_mixed_devices_raise(cuda, rng):
    fp4, x = Fp4.random(rng, (8, 32)), torch.ones(3, 32, dtype=torch.float16)
    with pytest.raises(ValueError, match="x is on cpu but w is on cuda:0"):
        wm.linear(x, fp4.on(cuda))
    with pytest.raises(ValueError, match="x is on cuda:0 but w is on cpu"):
        wm.linear(x.cuda(), fp4.on(Kind("numpy")))
    with pytest.raises(ValueError, match="bias is on cpu"):
        wm.linear(x.cuda(), fp4.on(cuda), torch.ones(8))
    with pytest.raises(ValueError, match="scales is on cpu"):
        wm.Quantized(cuda.put(fp4.codes), fp4.scales, "nvfp4")
    with pytest.raises(TypeError, match="cannot be mixed"):
        wm.linear(x.cuda(), fp4.on(Kind("own-cuda")))


def test_float32_activations_are_not_narrowed_behind_the_callers_back(cuda, rng):
    with pytest.raises(ValueError, match=r"(?i)f(p|loat)?32"):
        wm.linear(torch.ones(3, 32, device="cuda"), Fp4.random(rng, (8, 32)).on(cuda))


@pytest.mark.parametrize("repeated", [False, True])
def test_the_stream_is_read_at_every_call(cuda, rng, repeated):
    fp4, x = Fp4.random(rng, (256, 512)), cuda.put(rng.normal(size=(64, 512)), "float16")
    w = fp4.on(cuda)
    wm.linear(x, w)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(2):  # The first turn loads kernels and fills the allocator, which may wait.
            if not repeated:
                _native.shortcuts.clear()
            torch.cuda._sleep(20_000_000)  # A product on another stream would overtake this.
            x *= 2
            result = wm.linear(x, w)
            torch.cuda.synchronize()
            reference.linear(f64(x), fp4.values).check(result)


@pytest.mark.parametrize("repeated", [False, True])
def test_a_graph_reads_its_inputs_at_replay(cuda, rng, repeated):
    gate, up = (Fp4.random(rng, (200, 448), tensor_scale=0.5) for _ in range(2))
    x, weights = cuda.put(rng.normal(size=(23, 448)), "float16"), (gate.on(cuda), up.on(cuda))

    def layer():
        quantized = wm.quantize(x, "nvfp4", check=False)
        return quantized, (wm.linear(x, weights[0]), wm.gated_linear(quantized, *weights))

    _native.shortcuts.clear()
    if repeated:
        layer()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        quantized, results = layer()
    x *= 2
    weights[0].tensor_scale.fill_(0.25)
    graph.replay()
    assert np.array_equal(decoded(quantized), decoded(wm.quantize(x.cpu(), "nvfp4")))
    reference.linear(f64(x), gate.values / 2).check(results[0])
    reference.gated_linear(decoded(quantized), gate.values / 2, up.values).check(results[1])


@pytest.mark.parametrize("repeated", [False, True])
def test_a_graphs_workspace_is_its_own(cuda, rng, repeated):
    fp4, x = Fp4.random(rng, (256, 16384)), Fp4.random(rng, (1, 16384))
    operands, graph = (x.on(cuda), fp4.on(cuda)), torch.cuda.CUDAGraph()
    size = wm.candidates(*operands)[0].workspace_bytes
    assert size > 0
    _native.shortcuts.clear()
    if repeated:
        wm.linear(*operands)
    with torch.cuda.graph(graph):
        result = wm.linear(*operands)
    wm.linear(Fp4.random(rng, (64, 16384)).on(cuda), operands[1])
    sentinels = [torch.full((size,), 7, dtype=torch.uint8, device="cuda") for _ in range(8)]
    graph.replay()
    reference.linear(x.values, fp4.values).check(result)
    assert all((sentinel == 7).all() for sentinel in sentinels)


def test_two_streams_share_no_workspace_and_none_is_kept(cuda, rng):
    fp4, inputs = Fp4.random(rng, (256, 4096)), [Fp4.random(rng, (8, 4096)) for _ in range(2)]
    w, given = fp4.on(cuda), [x.on(cuda) for x in inputs]
    streams = [torch.cuda.Stream() for _ in inputs]
    outs = torch.empty(20, 8, 256, device="cuda")
    torch.cuda.synchronize()
    before = torch.cuda.memory_allocated()
    for turn in range(20):
        with torch.cuda.stream(streams[turn % 2]):
            wm.linear(given[turn % 2], w, out=outs[turn])
    torch.cuda.synchronize()
    assert torch.cuda.memory_allocated() <= before
    expected = [reference.linear(x.values, fp4.values) for x in inputs]
    for turn in range(20):
        expected[turn % 2].check(outs[turn])


@pytest.mark.parametrize(("m", "n", "k"), [(65536, 32896, 64), (524416, 64, 4096)])
def test_more_than_2_to_the_31_values(cuda, m, n, k):
    if torch.cuda.mem_get_info()[0] < 16e9:
        pytest.skip("it needs 16 GB of free GPU memory")
    x, w = (torch.ones(rows, k, dtype=torch.bfloat16, device="cuda") for rows in (m, n))
    assert (wm.linear(x, w) == k).all()
    torch.cuda.empty_cache()


def test_a_second_gpu_works_while_the_first_is_current(cuda, rng):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    w, x = Fp4.random(rng, (4096, 4096)).on(cuda), cuda.put(rng.normal(size=(64, 4096)), "float16")
    for _ in range(2):
        second = wm.linear(x.to("cuda:1"), w.to("cuda:1"))
        assert (second.device.index, torch.cuda.current_device()) == (1, 0)
        assert torch.equal(second.cpu(), wm.linear(x, w).cpu())
    with pytest.raises(ValueError, match="x is on cuda:1 but w is on cuda:0"):
        wm.linear(x.to("cuda:1"), w)
