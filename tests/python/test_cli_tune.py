"""warpmul tune, and whether later processes take its winners."""

import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from files import fp8_tensors, layer_tensors, save
from programs import environment, python
from reference import Fp4, Fp8

QUICK = ("--candidates", "3", "--samples", "1", "--sample-us", "1")

# Prints, for each product, where its plan came from. A context reads the cache only once, so this
# needs a process of its own.
PROBE = """
import json, sys
sys.modules["torch"] = None  # or wm.load gives its tensors, which do not mix with DeviceArray
import numpy as np
import warpmul as wm

device, *products = sys.argv[1:]
rng = np.random.default_rng(0)

def array(*shape, dtype="bfloat16"):
    values = rng.normal(size=shape).astype(dtype)
    return values if device == "cpu" else wm.DeviceArray(values, device)

def weights(n, k, format="nvfp4"):
    return wm.quantize(array(n, k), format)

def load(name):
    return wm.load("model.safetensors", device)[name]

def integers(*values):
    values = np.array(values, "int32")
    return values if device == "cpu" else wm.DeviceArray(values, device)

def experts(n, k, format="nvfp4"):
    return wm.quantize(array(3, n, k), format)

def routes():
    return integers(*[(0, 2)] * 4), array(4, 2, dtype="float32")

def noting_origin(plan):
    def noted(*arguments):
        made = plan(*arguments)
        origins.append(("model", "cache", "stale")[made[-1]])
        return made
    return noted

origins = []
for name in ("plan", "plan_list", "plan_moe"):
    setattr(wm._native, name, noting_origin(getattr(wm._native, name)))
for product in products:
    wm._planning.plan.cache_clear()
    eval(product)
print(json.dumps(origins))
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("WARPMUL_CACHE", str(tmp_path / "new" / "tuning.txt"))
    return tmp_path / "new" / "tuning.txt"


def tune(cli, device, *arguments):
    status, output, errors = cli("tune", *arguments, "--device", device, *QUICK, "--json")
    assert status == 0, errors
    return json.loads(output)


def expect_origins(device, expected):
    found = json.loads(python("-c", PROBE, device, *expected).stdout)
    assert dict(zip(expected, found, strict=True)) == expected


def test_python_takes_the_winners_for_ordinary_operands(cli, cache, device):
    shapes = ["1,16x96x64", "5x97x48", "16x96x64:gated_linear", "16x96x64:bias:gelu"]
    tune(cli, device, *shapes, "16x96x64:mxfp4:x=fp16", "16x96x64:x=nvfp4", "2x96x64:blocked")
    w, gate_up = "weights(96, 64)", "weights(96, 64), weights(96, 64)"
    expected = {
        f"wm.linear(array(16, 64), {w})": "cache",
        f"wm.linear(array(64), {w})": "cache",
        f"wm.linear(array(2, 6, 64), {w})": "cache",
        "wm.linear(array(7, 48), weights(97, 48))": "cache",
        f"wm.gated_linear(array(16, 64), {gate_up})": "cache",
        "wm.gated_linear(array(16, 64), (w := weights(192, 64))[0::2], w[1::2])": "cache",
        f"wm.linear(array(16, 64), {w}, array(96), 'gelu')": "cache",
        "wm.linear(array(16, 64, dtype='float16'), weights(96, 64, 'mxfp4'))": "cache",
        f"wm.linear(weights(16, 64), {w})": "cache",
        f"wm.linear(array(2, 64), {w}.retile())": "cache",
        f"wm.linear(array(2, 64), {w})": "cache",
        f"wm.linear(array(16, 64), {w}.retile())": "cache",
        f"wm.linear(array(17, 64), {w})": "model",
        f"wm.linear(array(16, 64, dtype='float16'), {w})": "model",
        "wm.linear(array(16, 64), weights(96, 64, 'mxfp4'))": "model",
        f"wm.linear(array(16, 64), {w}, activation='relu')": "model",
        f"wm.gated_linear(array(16, 64), {gate_up}, 'gelu')": "model",
    }
    expect_origins(device, expected)


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4"])
def test_python_takes_the_winners_for_a_checkpoint(cli, cache, device, rng, format):
    shapes = {"a.gate_proj": (96, 64), "a.up_proj": (96, 64), "a.down_proj": (64, 96)}
    tensors = {"a.q_proj.bias": np.ones(32, "bfloat16"), "odd.weight": np.ones(3, "uint8")}
    for module, shape in (shapes | {"a.q_proj": (32, 64)}).items():
        tensors |= layer_tensors(module, Fp4.random(rng, shape, format))
    save(Path("model.safetensors"), tensors)
    run = tune(cli, device, "--checkpoint", "model.safetensors", "--tokens", "4")
    assert len(run["results"]) == 4
    products = [
        "wm.linear(array(4, 96), load('a.down_proj'))",
        "wm.linear(array(4, 64), load('a.up_proj'))",
        "wm.linear(array(4, 64), load('a.q_proj'), load('a.q_proj.bias'))",
        "wm.gated_linear(array(4, 64), load('a.gate_proj'), load('a.up_proj'))",
    ]
    expect_origins(device, dict.fromkeys(products, "cache"))


def test_a_checkpoint_of_dense_and_fp8_layers_is_tuned_as_it_is_stored(cli, cache, device, rng):
    tensors = {f"{name}.weight": np.ones((40, 64), "bfloat16") for name in ("fc", "embed_tokens")}
    tensors |= fp8_tensors("tensor", Fp8.random(rng, (96, 64), tensor_scale=()))
    tensors |= fp8_tensors("row", Fp8.random(rng, (32, 64), (1, 64)))
    tensors |= fp8_tensors("block", Fp8.random(rng, (256, 256), (128, 128)), "weight_scale_inv")
    save(Path("model.safetensors"), tensors)
    rows = tune(cli, device, "--checkpoint", "model.safetensors", "--tokens", "4")["results"]
    assert {row["n"]: (row["w_type"], row["scaling"]) for row in rows} == {
        40: ("bf16", None),
        96: ("fp8", "tensor"),
        32: ("fp8", "row"),
        256: ("fp8", "block"),
    }
    widths = {"fc.weight": 64, "tensor": 64, "row": 64, "block": 256}
    products = [f"wm.linear(array(4, {k}), load('{name}'))" for name, k in widths.items()]
    expect_origins(device, dict.fromkeys(products, "cache"))


@pytest.mark.parametrize("command", ["bench", "tune"])
@pytest.mark.parametrize("x_type", ["fp16", "nvfp4"])
def test_a_dense_head_does_not_rule_out_other_activations(cli, cache, rng, command, x_type):
    tensors = layer_tensors("fc", Fp4.random(rng, (96, 64)))
    save(Path("model.safetensors"), tensors | {"lm_head.weight": np.ones((40, 64), "bfloat16")})
    words = f"--checkpoint model.safetensors --tokens 4 --x-type {x_type} --device cpu --json"
    status, output, errors = cli(command, *words.split(), *QUICK)
    assert status == 0, errors
    rows = json.loads(output)["results"]
    assert {row["w_type"]: row["x_type"] for row in rows} == {"nvfp4": x_type, "bf16": "bf16"}


def test_python_takes_the_winners_for_groups_and_experts(cli, cache, device):
    layer = "4x32x64:moe:experts=3:top=2"
    tune(
        cli,
        device,
        "5+0+11x96x64",
        "4+8x96+32x64",
        layer,
        f"{layer}:mxfp4:interleaved:bias:clamped_swiglu",
    )
    qwen = "array(4, 64), experts(32, 64), experts(32, 64), experts(64, 32), *routes()"
    gpt_oss = (
        "array(4, 64), (w := experts(64, 64, 'mxfp4'))[:, 0::2], w[:, 1::2], "
        "experts(64, 32, 'mxfp4'), *routes(), activation=wm.ClampedSwiGLU(1.702, 1, 7), "
        "bias=(array(3, 32), array(3, 32), array(3, 64))"
    )
    listed = "[array(4, 64), array(8, 64)], [weights(96, 64), weights(32, 64)]"
    expected = {
        "wm.grouped_linear(array(16, 64), experts(96, 64), integers(1, 9, 16))": "cache",
        "wm.grouped_linear(array(4, 64), experts(96, 64), integers(1, 2, 4))": "model",
        f"wm.grouped_linear({listed})": "cache",
        f"wm.moe({qwen})": "cache",
        f"wm.moe({gpt_oss})": "cache",
        f"wm.moe({qwen}, activation='relu')": "model",
    }
    expect_origins(device, expected)


def separate_experts(rng, holder):
    shapes = {"gate_proj": (32, 64), "up_proj": (32, 64), "down_proj": (64, 32)}
    return {
        name: tensor
        for expert in range(3)
        for leaf, shape in shapes.items()
        for name, tensor in layer_tensors(
            f"{holder}.{expert}.{leaf}", Fp4.random(rng, shape)
        ).items()
    }


def stacked_experts(rng, holder):
    gate_up = layer_tensors(f"{holder}.gate_up_proj", Fp4.random(rng, (3, 64, 64)))
    return gate_up | layer_tensors(f"{holder}.down_proj", Fp4.random(rng, (3, 64, 32)))


def gpt_oss_experts(rng, holder):
    tensors = {}
    for leaf, blocks in (("gate_up_proj", 2), ("down_proj", 1)):
        weights = Fp4.random(rng, (3, 64, 32 * blocks), "mxfp4")
        tensors[f"{holder}.{leaf}_blocks"] = weights.codes.reshape(3, 64, blocks, 16)
        tensors[f"{holder}.{leaf}_scales"] = weights.scales
        tensors[f"{holder}.{leaf}_bias"] = np.ones((3, 64), "bfloat16")
    return tensors


@pytest.mark.parametrize(
    ("experts", "expected"),
    [
        (separate_experts, ("nvfp4", "silu", False)),
        (stacked_experts, ("nvfp4", "silu", False)),
        (gpt_oss_experts, ("mxfp4", "clamped_swiglu", True)),
    ],
)
def test_a_checkpoint_has_its_experts_tuned(cli, cli_error, cache, device, rng, experts, expected):
    tensors = layer_tensors("0.q_proj", Fp4.random(rng, (16, 64)))
    save(
        Path("model/model.safetensors"),
        tensors | experts(rng, "0.experts") | experts(rng, "1.experts"),
    )
    arguments = ("--checkpoint", "model", "--tokens", "4")
    assert "--experts-per-token" in cli_error("tune", *arguments)
    Path("model/config.json").write_text('{"text_config": {"num_experts_per_tok": 2}}')
    linear, *parts = tune(cli, device, *arguments)["results"]
    assert (linear["op"], linear["n"]) == ("linear", 16)
    assert [part["part"] for part in parts] == ["gated", "down"]
    for part in parts:
        assert [part[name] for name in ("m", "n", "k", "experts", "top_k")] == [4, 32, 64, 3, 2]
        assert (part["w_type"], part["activation"], part["bias"]) == expected
        assert part["tuning"]["saved"]
    only = tune(cli, device, *arguments, "--op", "moe", "--experts-per-token", "1")["results"]
    assert [part["top_k"] for part in only] == [1, 1]


def test_the_report_agrees_with_its_candidates(cli, cache, device):
    run = tune(cli, device, "1,24x96x64", "8x96x64:gated_linear")
    ratios = []
    for row, line in zip(run["results"], cache.read_text().splitlines()[1:], strict=True):
        winner = row["candidates"][row["tuning"]["winner"]]
        finalists = [each["median_us"] for each in row["candidates"] if each["finalist"]]
        assert winner["median_us"] == min(finalists)
        assert f"-> kernel={winner['kernel']['name']} " in line
        assert all(each["kernel"]["predicted_us"] > 0 for each in row["candidates"])
        ratios.append(row["candidates"][0]["median_us"] / winner["median_us"])
    assert [row["tuning"]["ratio"] for row in run["results"]] == pytest.approx(ratios, rel=1e-5)
    assert run["tuning"]["worst_ratio"] == pytest.approx(max(ratios), rel=1e-5)
    assert run["tuning"]["mean_ratio"] == pytest.approx(np.prod(ratios) ** (1 / 3), rel=1e-5)


def test_a_bad_entry_falls_back_with_a_warning(cli, cache, device, rng):
    tune(cli, device, "4x96x64:x=fp16:out=fp32")
    cache.write_text(cache.read_text().replace("kernel=", "kernel=retired_") + "damage\n")
    w, x = Fp4.random(rng, (96, 64)), rng.normal(size=(4, 64)).astype("float16")
    save(Path("model.safetensors"), layer_tensors("fc", w))
    np.save("x.npy", x)
    command = ("-m", "warpmul", "linear", "x.npy", "model.safetensors:fc", "--device", device)
    warnings = python(*command, "-o", "y.npy").stderr.splitlines()
    assert all(line.startswith("warpmul: warning: ") for line in warnings)
    assert any(f"line 3 of the tuning cache {cache}" in line for line in warnings)
    assert any("winner" in line for line in warnings)
    cache.unlink()
    assert python(*command, "-o", "clean.npy").stderr == ""
    np.testing.assert_array_equal(np.load("y.npy"), np.load("clean.npy"))


def test_progress_is_drawn_on_a_terminal_alone(cli, cache):
    arguments = ["tune", "1,2x32x32", "--device", "cpu", *QUICK]
    assert cli(*arguments)[2] == ""
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "warpmul", *arguments]
    subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=terminal, check=True, env=environment()
    )
    drawn = os.read(screen, 4096).decode()
    os.close(screen)
    os.close(terminal)
    assert re.search(r"\[#{12} {12}\]  50% shape 2 of 2, candidate 1 of 3", drawn)


def test_errors_and_help(cli, cli_error, cache, monkeypatch):
    assert "needs --checkpoint" in cli_error("tune", "--tokens", "1")
    assert "--checkpoint" in cli("tune", "--help")[1]
    assert cli("tune")[0] == 2
    monkeypatch.setenv("WARPMUL_CACHE", "off")
    status, _, errors = cli("tune", "1x32x32", "--device", "cpu")
    assert (status, "cache is off" in errors) == (1, True)
    assert not cache.parent.exists()
