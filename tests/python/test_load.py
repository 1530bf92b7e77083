import json
import os
import pickle

import numpy as np
import pytest

import warpmul as wm
from files import layer_tensors, save, save_shards
from kinds import host
from reference import FORMATS, Fp4, decoded

DIALECTS = ["compressed-tensors", "modelopt"]


@pytest.fixture
def fp4(rng):
    return Fp4.random(rng, (8, 64), tensor_scale=0.25)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("form", ["file", "folder", "shards", "index"])
def test_layers_and_plain_tensors(tmp_path, rng, dialect, format, form):
    fp4 = Fp4.random(rng, (8, 64), format, 0.25 if format == "nvfp4" else None)
    plain = {
        "mlp.up.bias": rng.normal(size=8).astype("bfloat16"),
        "mlp.up.input_scale": np.array(3, np.float32),
        "mask": np.array([True, False, True]),
        "nothing": np.zeros((0, 4), np.int64),
        "fp8.weight": rng.normal(size=(3, 5)).astype("float8_e4m3fn"),
    }
    tensors, folder = layer_tensors("mlp.up", fp4, dialect) | plain, tmp_path / "my modèle: v1"
    if form in ("file", "folder"):
        path = save(folder / "model.safetensors", tensors)
    else:
        path = save_shards(folder, tensors) / "model.safetensors.index.json"
    checkpoint = wm.load(folder if form in ("folder", "shards") else str(path))
    assert set(checkpoint) == {"mlp.up", *plain}
    assert len(checkpoint) == 6
    assert checkpoint["mlp.up"].format == format
    assert np.array_equal(decoded(checkpoint["mlp.up"]), fp4.values)
    for name, array in plain.items():
        assert checkpoint[name].dtype == array.dtype
        assert np.array_equal(checkpoint[name], array)


def test_loading_onto_a_device(tmp_path, any_kind, fp4):
    bias = np.arange(8).astype("bfloat16")
    path = save(tmp_path / "a.safetensors", layer_tensors("w", fp4) | {"w.bias": bias})
    device = any_kind.put(bias).device if any_kind.library == "torch" else any_kind.device
    checkpoint = wm.load(path, device)
    assert checkpoint["w"].device.startswith(any_kind.device)
    assert np.array_equal(decoded(checkpoint["w"]), fp4.values)
    assert np.array_equal(host(checkpoint["w.bias"]), bias)
    assert any_kind.library == "own" or any_kind.holds(checkpoint["w.bias"])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_global_scale_divides_or_multiplies_by_its_name(tmp_path, dialect):
    tensors = layer_tensors("w", Fp4.filled(16, 32, 0x77, 0x7E, 1 / 3584), dialect)
    w = wm.load(save(tmp_path / "a.safetensors", tensors))["w"]
    assert w.dequantize() == pytest.approx(0.75, 2e-7)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_low_nibble_comes_first(tmp_path, dialect):
    tensors = layer_tensors("w", Fp4.filled(16, 32, 0x72, 0x38), dialect)
    w = wm.load(save(tmp_path / "a.safetensors", tensors))["w"]
    assert (wm.linear(np.eye(1, 32, dtype="f"), w) == 1).all()


def test_layers_are_read_only_when_asked_for(tmp_path, fp4):
    tensors = layer_tensors("good", fp4) | layer_tensors("bad", Fp4.filled(4, 32, 0x11, 0x7F))
    checkpoint = wm.load(save(tmp_path / "a.safetensors", tensors))
    assert "bad" in checkpoint
    assert checkpoint["good"].shape == (8, 64)
    with pytest.raises(ValueError, match=r"a\.safetensors: bad: .*NaN"):
        checkpoint["bad"]
    with pytest.raises(KeyError, match="nearest are good"):
        checkpoint["god"]
    assert checkpoint.get("god") is None


@pytest.mark.parametrize(("other", "later_ns"), [("aa", 10**10), ("a" * 40, 0)])
def test_a_file_that_is_saved_again_is_not_read_at_its_old_offsets(tmp_path, other, later_ns):
    path = save(tmp_path / "a.safetensors", {"b": one(), "cc": one(value=2)})
    opened, saved_ns = wm.load(path), path.stat().st_mtime_ns
    save(path, {other: one(value=2), "b": one()})
    os.utime(path, ns=(saved_ns, saved_ns + later_ns))
    with pytest.raises(ValueError, match=r"a\.safetensors was .*changed after it was opened"):
        opened["b"]
    assert wm.load(path)["b"] == 1


@pytest.mark.parametrize("as_tensors", [False, True])
def test_a_checkpoint_can_be_sent_to_another_process(tmp_path, as_tensors):
    device = pytest.importorskip("torch").device("cpu") if as_tensors else None
    opened = wm.load(save(tmp_path / "a.safetensors", {"b": one(value=2)}), device)
    received = pickle.loads(pickle.dumps(opened))["b"]
    assert (type(received), received.item()) == (type(opened["b"]), 2)


def test_the_model_wins_over_a_second_copy_beside_it(tmp_path, fp4):
    save(tmp_path / "consolidated.safetensors", {"w": np.ones(2)})
    assert list(wm.load(save_shards(tmp_path, layer_tensors("w", fp4)))) == ["w"]


def one(dtype="float32", shape=(1,), value=1):
    return np.full(shape, value, dtype)


@pytest.mark.parametrize(
    ("dialect", "changes", "words"),
    [
        ("modelopt", {"w.pre_quant_scale": one()}, "AWQ"),
        ("modelopt", {"w.svdquant_lora_a": one()}, "SVDQuant"),
        ("modelopt", {"w.comfy_quant": one("uint8")}, "high nibble"),
        ("modelopt", {"w.weight_scale_2": None}, "weight_scale_2 is missing"),
        ("modelopt", {"w.weight_scale": None}, "weight_scale is missing"),
        ("modelopt", {"w.weight_scale": one("float8_e4m3fn", (8, 2))}, "neither NVFP4"),
        ("modelopt", {"w.weight": one("float8_e4m3fn", (8, 64))}, "stored as float8_e4m3fn"),
        ("modelopt", {"w.weight_global_scale": one()}, "both"),
        ("compressed-tensors", {"w.weight_zero_point": one("uint8")}, "asymmetric"),
        ("compressed-tensors", {"w.weight_g_idx": one("int32")}, "ordering"),
        ("compressed-tensors", {"w.weight_global_scale": None}, "weight_global_scale is missing"),
        ("compressed-tensors", {"w.weight_packed": one("int32", (8, 8))}, "packed integers"),
    ],
)
def test_variants_are_refused_by_name(tmp_path, fp4, dialect, changes, words):
    tensors = {
        n: t for n, t in (layer_tensors("w", fp4, dialect) | changes).items() if t is not None
    }
    with pytest.raises(ValueError, match=words):
        wm.load(save(tmp_path / "a.safetensors", tensors))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("experts.down_proj_weight_scale", "transposed experts"),
        ("experts.qweight", "GPTQ"),
        ("experts.weight.absmax", "bitsandbytes"),
        ("experts.weight_scale_inv", "FP8"),
    ],
)
def test_other_schemes_are_named_and_spare_the_fp4_layers(tmp_path, fp4, name, words):
    with pytest.raises(ValueError, match=words):
        wm.load(save(tmp_path / "a.safetensors", {name: one("uint8")}))
    mixed = wm.load(
        save(tmp_path / "b.safetensors", {name: one("uint8")} | layer_tensors("w", fp4))
    )
    assert set(dict(mixed)) == {"w", name}
    with pytest.raises(ValueError, match=words):
        mixed["experts"]


@pytest.mark.parametrize(("module", "joint"), [("mlp.gate_up_proj", "_"), ("mlp.mlp1_weight", ".")])
def test_gpt_oss_experts(tmp_path, rng, module, joint):
    fp4 = Fp4.random(rng, (3, 8, 96), "mxfp4")
    blocks, scales = f"{module}{joint}blocks", f"{module}{joint}scales"
    tensors = {blocks: fp4.codes.reshape(3, 8, 3, 16), scales: fp4.scales}
    checkpoint = wm.load(save(tmp_path / "a.safetensors", tensors))
    assert list(checkpoint) == [module]
    assert np.array_equal(decoded(checkpoint[module]), fp4.values)
    for wrong, words in [
        ({blocks: tensors[blocks]}, "scales is missing"),
        (tensors | {blocks: fp4.codes}, "gpt-oss MXFP4 is bytes"),
        (tensors | {scales: fp4.scales.astype("f")}, "float32 scales"),
    ]:
        with pytest.raises(ValueError, match=words):
            wm.load(save(tmp_path / "b.safetensors", wrong))


def test_variants_that_only_metadata_shows(tmp_path, fp4):
    tensors = layer_tensors("w", fp4, "modelopt")
    with pytest.raises(ValueError, match="ComfyUI"):
        wm.load(save(tmp_path / "a.safetensors", tensors, {"_quantization_metadata": "{}"}))
    config = {"quantization_config": {"transform_config": {"config_groups": {"u": {}}}}}
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    with pytest.raises(ValueError, match="transform_config"):
        wm.load(save(tmp_path / "a.safetensors", tensors))


@pytest.mark.parametrize("value", [0, np.nan, np.inf, -1, 1e-45])
def test_an_unusable_divisor(tmp_path, fp4, value):
    tensors = layer_tensors("w", fp4) | {"w.weight_global_scale": one(value=value)}
    with pytest.raises(ValueError, match="weight_global_scale"):
        wm.load(save(tmp_path / "a.safetensors", tensors))["w"]


@pytest.mark.parametrize("length", [0, 5, 40, -1])
def test_a_truncated_shard_is_named(tmp_path, fp4, length):
    shard = save_shards(tmp_path, layer_tensors("w", fp4)) / "model-00002-of-00002.safetensors"
    opened = wm.load(tmp_path)
    shard.write_bytes(shard.read_bytes()[:length])
    for read in (lambda: wm.load(tmp_path), lambda: opened["w"]):
        with pytest.raises(ValueError, match=r"00002-of-00002\.safetensors (is|was) truncated"):
            read()


@pytest.mark.parametrize(
    ("index", "words"),
    [
        ('{"weight_map": {"a": "gone.safetensors"}}', "gone.safetensors, which is missing"),
        ('{"weight_map": {"b": "a.safetensors"}}', "lacks b"),
        ('{"weight_map": {"a": "../a.safetensors"}}', "not a file beside it"),
        ('{"weight_map": {"a": "a.safet', "truncated or is not JSON"),
        ("{}", "no weight_map"),
    ],
)
def test_a_bad_index(tmp_path, index, words):
    save(tmp_path / "a.safetensors", {"a": one()})
    (tmp_path / "model.safetensors.index.json").write_text(index)
    with pytest.raises(ValueError, match=words):
        wm.load(tmp_path)


def test_missing_and_ambiguous_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        wm.load(tmp_path / "nowhere")
    with pytest.raises(ValueError, match=r"no \.safetensors"):
        wm.load(tmp_path)
    for name in ("a", "b"):
        save(tmp_path / f"{name}.safetensors", {"w": one()})
    with pytest.raises(ValueError, match="w is in both"):
        wm.load(tmp_path)
