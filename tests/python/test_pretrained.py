"""warpmul.torch.from_pretrained and quantize_, against transformers on decoded weights."""

import copy
import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import warpmul as wm
from files import read_all, save_shards
from layers import error, op_calls, wt
from models import TOKENS, dense_model, edit_config, logits, torch, transformers, twin, write


def mixed(module):
    """FP8 attention, an NVFP4 MLP in the first layer alone, and a quantised head."""
    if "self_attn" in module and module.endswith("_proj"):
        return "fp8-tensor"
    return "modelopt" if "layers.0.mlp" in module or module == "lm_head" else None


def unlike(module):
    """Neither q, k and v nor gate and up can be one product."""
    if module.endswith("_proj"):
        return "mxfp4" if module.endswith(("k_proj", "up_proj")) else "nvfp4"
    return None


CHECKPOINTS = [
    *(("llama", each) for each in ("nvfp4", "mxfp4", "modelopt", "fp8-row", "fp8-block")),
    *(("llama", mixed), ("llama", unlike), ("qwen2", "nvfp4"), ("gemma", mixed)),
    *(("qwen3_moe", each) for each in ("nvfp4", "modelopt", "fp8-block")),
    *(("mixtral", "mxfp4"), ("gpt_oss", None), ("gpt_oss", "nvfp4")),
]


def count(model, kind):
    return sum(isinstance(module, kind) for module in model.modules())


def products(run):
    return [op._opname for op, _ in op_calls(run)]


def same_tensors(one, other):
    one, other = read_all(one), read_all(other)
    assert one.keys() == other.keys()
    for name, tensor in one.items():
        assert (tensor.dtype, tensor.shape) == (other[name].dtype, other[name].shape), name
        if name.endswith("weight_global_scale"):  # It is held as its reciprocal.
            assert tensor == pytest.approx(other[name], rel=2e-7)
        else:
            assert tensor.tobytes() == other[name].tobytes(), name


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write(tmp_path_factory.mktemp("llama"), "llama")


@pytest.mark.parametrize(("architecture", "scheme"), CHECKPOINTS)
def test_a_checkpoint_runs_packed_and_saves_as_it_came(tmp_path, architecture, scheme):
    packed = write(tmp_path, architecture, scheme)
    model, reference = wt.from_pretrained(packed), twin(packed)
    assert type(model) is type(reference)
    assert error(logits(model), logits(reference)) < 1e-4
    held = sum(each.nbytes for each in model.parameters())
    assert held < 1.1 * sum(tensor.nbytes for tensor in read_all(packed).values())

    model.save_pretrained(tmp_path / "saved", max_shard_size="200KB")
    same_tensors(tmp_path / "saved", packed)
    assert torch.equal(logits(wt.from_pretrained(tmp_path / "saved")), logits(model))


@pytest.mark.parametrize(
    ("architecture", "scheme", "each_layer"),
    [
        ("llama", "nvfp4", ["linear", "linear", "gated_linear", "linear"]),
        ("llama", unlike, ["linear"] * 7),
        ("qwen3_moe", "modelopt", ["linear", "linear", "moe"]),
        ("gpt_oss", None, ["moe"]),
    ],
)
def test_layers_are_fused(tmp_path, architecture, scheme, each_layer):
    model = wt.from_pretrained(write(tmp_path, architecture, scheme))
    assert products(lambda: logits(model)) == 2 * each_layer


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bits_by_loading_or_by_casting(llama, dtype):
    loaded, cast = wt.from_pretrained(llama, dtype=dtype), wt.from_pretrained(llama).to(dtype)
    for model in (loaded, cast):
        assert logits(model).dtype == model.dtype == dtype
        assert model.model.layers[0].self_attn.q_proj.weight.dtype == dtype
        assert error(logits(model), logits(twin(llama))) < 2e-2
    assert loaded.state_dict().keys() == cast.state_dict().keys()
    assert all(map(torch.equal, loaded.parameters(), cast.parameters()))


def test_tensors_that_transformers_renames_take_the_asked_type(tmp_path):
    model = wt.from_pretrained(write(tmp_path, "mixtral"), dtype="bfloat16")
    assert {each.dtype for each in model.parameters() if each.is_floating_point()} == {
        torch.bfloat16
    }


def test_layers_that_a_model_keeps_in_float32(tmp_path):
    """T5's `wo`, whose results overflow float16."""
    torch.manual_seed(0)
    config = transformers.T5Config(vocab_size=96, d_model=32, d_ff=64, num_layers=1, num_heads=2)
    model = transformers.T5EncoderModel(config).eval()
    model.encoder.block[0].layer[1].DenseReluDense.wo.weight.data *= 1e6
    wt.quantize_(model).save_pretrained(tmp_path)
    loaded = wt.from_pretrained(tmp_path, dtype="float16")
    mlp = loaded.encoder.block[0].layer[1].DenseReluDense
    assert (mlp.wi.weight.dtype, mlp.wo.weight.dtype) == (torch.float16, torch.float32)
    with torch.no_grad():
        assert error(loaded(TOKENS)[0], model(TOKENS)[0]) < 2e-2


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation(llama, cache):
    keywords = {"max_new_tokens": 6, "do_sample": False, "cache_implementation": cache}
    ours = wt.from_pretrained(llama).generate(TOKENS, **keywords)
    assert torch.equal(ours, twin(llama).generate(TOKENS, **keywords))


def test_keywords_reach_transformers_and_options_the_products(llama):
    keywords = {"num_hidden_layers": 1, "attn_implementation": "eager"}
    with pytest.warns(UserWarning, match=r"no place for model\.layers\.1"):
        model = wt.from_pretrained(llama, options=wm.Options(batch_invariant=True), **keywords)
    assert (model.config._attn_implementation, model.name_or_path) == ("eager", str(llama))
    assert error(logits(model), logits(twin(llama, **keywords))) < 1e-4
    with pytest.raises(ValueError, match="nonesuch"):
        logits(wt.from_pretrained(llama, options=wm.Options(kernel="nonesuch")))
    with pytest.raises(TypeError, match="does not take tp_plan"):
        wt.from_pretrained(llama, tp_plan="auto")


@pytest.mark.parametrize("architecture", ["qwen2", "gpt_oss"])
def test_a_device_map_may_offload_layers(tmp_path, architecture):
    pytest.importorskip("accelerate", reason="accelerate is not installed")
    packed = write(tmp_path, architecture)
    whole = wt.from_pretrained(packed, device_map="auto", max_memory={"cpu": "1GB"})
    places = {f"model.{name}": "cpu" for name in ("embed_tokens", "layers.0", "norm", "rotary_emb")}
    places |= {"model.layers.1": "disk", "lm_head": "cpu"}
    model = wt.from_pretrained(packed, device_map=places, offload_folder=tmp_path / "disk")
    assert model.model.layers[1].self_attn.qkv.codes.is_meta
    for each in (whole, model, model):
        assert error(logits(each), logits(twin(packed))) < 1e-4


def test_copies_and_state_dicts(llama, tmp_path):
    model, other = wt.from_pretrained(llama), wt.quantize_(dense_model("llama"))
    expected, copied = logits(model), copy.deepcopy(model)
    assert not torch.equal(logits(other), expected)
    other.load_state_dict(model.state_dict())
    torch.save(model, tmp_path / "whole.pt")
    for each in model.parameters():
        each.detach().zero_()
    for each in (copied, other, torch.load(tmp_path / "whole.pt", weights_only=False)):
        assert torch.equal(logits(each), expected)


def test_a_name_on_the_hub(llama, tmp_path):
    """From a cache laid out as the Hub's client keeps one."""
    repository, commit = tmp_path / "models--someone--tiny", "0" * 40
    shutil.copytree(llama, repository / "snapshots" / commit / "fp4")
    keywords = {"cache_dir": tmp_path, "revision": commit, "local_files_only": True}
    model = wt.from_pretrained("someone/tiny", subfolder="fp4", **keywords)
    assert torch.equal(logits(model), logits(wt.from_pretrained(llama)))


# ---- Activations ---------------------------------------------------------------------------------


def group(bits, **activations):
    described = {"weights": {"num_bits": bits}, "targets": ["Linear"]}
    described["input_activations"] = {"num_bits": bits, "type": "float"} | activations
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": described}}


def scale_of(module):
    """Siblings differ, and must all take the greatest."""
    return 2**-7 if module.endswith(("k_proj", "v_proj", "gate_proj")) else 2**-6


STATIC = {"tensor_scale": 2**-6}
DEEPSEEK = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


@pytest.mark.parametrize(
    ("scheme", "stored", "quantization", "format", "rounding"),
    [
        ("nvfp4", "input_global_scale", group(4, dynamic="local"), "nvfp4", STATIC),
        ("modelopt", "input_scale", None, "nvfp4", STATIC),
        ("mxfp4", None, group(4, dynamic=True), "mxfp4", {}),
        ("fp8-tensor", "input_scale", group(8, dynamic=False), "fp8", STATIC),
        ("fp8-row", None, group(8, dynamic=True, strategy="token"), "fp8", {"block": (1, 256)}),
        ("fp8-block", None, DEEPSEEK, "fp8", {"block": (1, 128)}),
    ],
)
def test_activations_are_quantised_on_request(
    tmp_path, scheme, stored, quantization, format, rounding
):
    def extra(module):
        scale = 1 / scale_of(module) if "global" in stored else scale_of(module)
        return {f"{module}.{stored}": np.full(1, scale, "f")}

    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}
    packed = write(tmp_path, "llama", scheme, stored and extra, quantization, **sizes)
    model, reference = wt.from_pretrained(packed, quantize_activations=True), twin(packed)
    assert error(logits(wt.from_pretrained(packed)), logits(reference)) < 1e-4
    x = torch.randn(5, 256, generator=torch.Generator().manual_seed(0))
    rounded = wm.quantize(x, format, **rounding).dequantize()
    ours, theirs = model.model.layers[0], reference.model.layers[0]
    for path in ("self_attn.k_proj", "self_attn.o_proj", "mlp.gate_proj", "mlp.down_proj"):
        assert error(ours.get_submodule(path)(x), theirs.get_submodule(path)(rounded)) < 1e-5
    ours.mlp.down_proj = theirs.mlp.down_proj = torch.nn.Identity()
    assert error(ours.mlp(x), theirs.mlp(rounded)) < 1e-5
    wt.from_pretrained(packed, quantize_activations=True).save_pretrained(tmp_path / "saved")
    same_tensors(tmp_path / "saved", packed)


def test_activations_that_cannot_be_quantised(llama, tmp_path):
    with pytest.raises(ValueError, match="weights alone"):
        wt.from_pretrained(llama, quantize_activations=True)
    packed = write(tmp_path, "llama", quantization={"quant_algo": "W4A8_NVFP4_FP8"})
    with pytest.raises(ValueError, match="W4A8_NVFP4_FP8"):
        wt.from_pretrained(packed, quantize_activations=True)
    edit_config(packed, quantization_config=group(4, dynamic="local"))
    with pytest.raises(ValueError, match="static activation scale, but the checkpoint lacks it"):
        wt.from_pretrained(packed, quantize_activations=True)


# ---- Refusals ------------------------------------------------------------------------------------

OUTPUT, EXPERT, ONE = (
    "model.layers.1.self_attn.o_proj",
    "model.layers.1.mlp.experts",
    np.ones(1, "f"),
)
NAN_SCALES = np.full((128, 16), 0x7F, np.uint8).view("float8_e4m3fn")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({f"{OUTPUT}.pre_quant_scale": ONE}, "AWQ"),
        ({f"{OUTPUT}.svdquant_lora_a": ONE}, "SVDQuant"),
        ({f"{OUTPUT}.input_quantizer._pre_quant_scale": ONE}, "_pre_quant_scale, whose meaning"),
        ({"model.other.qweight": ONE}, "GPTQ"),
        ({f"{OUTPUT}.weight_scale": NAN_SCALES}, "o_proj: .*NaN"),
        ({OUTPUT: None}, r"nothing for .*o_proj\.weight"),
        ({f"{EXPERT}.2.up_proj": None}, "expert 2 has no quantised up"),
        ({f"{EXPERT}.4.": None}, r"shape \(4, 64, 128\), but its config asks for \(5,"),
        ({f"{EXPERT}.0.up_proj.bias": np.ones(64, "f")}, "disagree on having"),
    ],
)
def test_what_would_run_wrongly_is_refused_by_name(tmp_path, changes, words):
    packed = write(tmp_path, "qwen3_moe", "modelopt")
    gone = tuple(name for name, value in changes.items() if value is None)
    tensors = {n: t for n, t in (read_all(packed) | changes).items() if not n.startswith(gone)}
    with pytest.raises((ValueError, RuntimeError), match=words):
        wt.from_pretrained(save_shards(packed, tensors))


def test_a_wrong_folder_or_config(llama, tmp_path):
    with pytest.raises(ValueError, match="no FP4 or FP8 layer"):
        wt.from_pretrained(llama.parent / "decoded")
    with pytest.raises(ValueError, match="is a file"):
        wt.from_pretrained(llama / "config.json")
    with pytest.raises(ValueError, match=r"config asks for \((128, 64|64, 128)\)"):
        wt.from_pretrained(llama, intermediate_size=64)
    with pytest.raises(ValueError, match="activation that is not handled"):
        wt.from_pretrained(write(tmp_path, "qwen3_moe", hidden_act="tanh"))


def test_a_checkpoints_code_runs_only_if_it_is_trusted(tmp_path, monkeypatch):
    packed, own = write(tmp_path, "llama"), {"AutoModelForCausalLM": "own.Model"}
    (packed / "own.py").write_text("raise RuntimeError('it ran')")
    monkeypatch.setattr("builtins.input", lambda _: "y")
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    monkeypatch.syspath_prepend(tmp_path / "code")
    for name in ("Model", "AutoModel", "pipeline"):  # None is a model's class in transformers.
        edit_config(packed, auto_map=own, architectures=[name])
        assert type(wt.from_pretrained(packed)) is transformers.LlamaForCausalLM
    edit_config(packed, auto_map=own | {"AutoConfig": "own.Config"}, model_type="own")
    with pytest.raises(ValueError, match="trust_remote_code"):
        wt.from_pretrained(packed)
    with pytest.raises(RuntimeError, match="it ran"):
        wt.from_pretrained(packed, trust_remote_code=True)


def test_a_quantised_router_is_decoded_with_a_warning(tmp_path):
    packed = write(tmp_path, "qwen3_moe", lambda m: m.endswith(("_proj", "mlp.gate")) and "nvfp4")
    with pytest.warns(UserWarning, match="Router is no nn.Linear"):
        model = wt.from_pretrained(packed)
    assert error(logits(model), logits(twin(packed))) < 1e-4


# ---- Quantising in place -------------------------------------------------------------------------


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4"])
@pytest.mark.parametrize("architecture", ["qwen2", "qwen3_moe", "mixtral"])
def test_in_place_gives_what_the_command_writes(cli, tmp_path, architecture, format):
    model, source, written = dense_model(architecture), tmp_path / "source", tmp_path / "written"
    model.save_pretrained(source)
    options = ("--format", format, "--ignore", "layers.0.self_attn.v_proj", "--device", "cpu")
    assert cli("quantize", source, "-o", written, *options)[0] == 0
    assert wt.quantize_(model, format, ignore="layers.0.self_attn.v_proj") is model
    assert error(logits(model), logits(wt.from_pretrained(written))) < 1e-5
    model.save_pretrained(tmp_path / "saved")
    same_tensors(tmp_path / "saved", written)
    ours, theirs = (
        json.loads((folder / "config.json").read_text())["quantization_config"]
        for folder in (tmp_path / "saved", written)
    )
    # The command knows Mixtral's router by its stored name, and the model by its module's.
    ignored = [name.replace("block_sparse_moe", "mlp") for name in theirs.pop("ignore")]
    assert sorted(ours.pop("ignore")) == sorted(ignored)
    assert ours == theirs


@pytest.mark.parametrize("architecture", ["gpt_oss", "mixtral"])
def test_experts_of_other_layouts_in_place(tmp_path, architecture):
    model, reference = wt.quantize_(dense_model(architecture), "mxfp4"), dense_model(architecture)
    assert count(model, wt.Experts) == 2
    for name, weight in reference.named_parameters():
        if name.endswith(("_proj", "_proj.weight")):
            weight = (
                weight.data.mT if architecture == "gpt_oss" and weight.ndim == 3 else weight.data
            )
            weight.copy_(wm.quantize(weight, "mxfp4").dequantize())
    assert error(logits(model), logits(reference)) < 1e-4
    model.save_pretrained(tmp_path)
    assert torch.equal(logits(wt.from_pretrained(tmp_path)), logits(model))


def test_a_failure_in_place_changes_nothing(llama):
    model = dense_model("qwen3_moe")
    model.model.layers[1].self_attn.o_proj.weight.data[3, 5] = torch.nan
    for keywords, words in [
        ({}, r"layers\.1\.self_attn\.o_proj holds NaN"),
        ({"format": "int4"}, "int4"),
        ({"ignore": ["nonesuch"]}, "matches no module"),
        ({"ignore": ["*"]}, "no nn.Linear or experts"),
    ]:
        with pytest.raises(ValueError, match=words):
            wt.quantize_(model, **keywords)
        assert count(model, wt.Weight) == 0
    with pytest.raises(ValueError, match="already quantised"):
        wt.quantize_(wt.from_pretrained(llama))


# Not NVFP4 experts, which transformers decodes without their weight_global_scale.
@pytest.mark.parametrize(
    ("architecture", "format"),
    [("llama", "nvfp4"), ("llama", "mxfp4"), ("qwen3_moe", "mxfp4"), ("mixtral", "mxfp4")],
)
def test_compressed_tensors_loads_what_is_saved(tmp_path, architecture, format):
    pytest.importorskip("compressed_tensors", reason="compressed-tensors is not installed")
    model = wt.quantize_(dense_model(architecture), format)
    model.save_pretrained(tmp_path)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)
    if architecture == "mixtral":  # transformers does not cast a tensor that it renames.
        for layer in theirs.model.layers:
            layer.mlp.gate.bfloat16()
    assert error(logits(theirs), logits(model)) < 5e-2


# ---- Compiling and training ----------------------------------------------------------------------


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3_moe", "gpt_oss"])
def test_one_graph_serves_every_token_count(tmp_path, architecture):
    model = wt.from_pretrained(write(tmp_path, architecture, num_hidden_layers=1))
    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(
        model, fullgraph=True, dynamic=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    for length in (7, 3, 9):
        tokens = TOKENS[:, :length].contiguous()
        with torch.no_grad():
            assert error(compiled(tokens, use_cache=False).logits, logits(model, tokens)) < 1e-6
    (graph,) = graphs
    assert sum("warpmul" in str(node.target) for node in graph.graph.nodes) == len(
        products(lambda: logits(model))
    )


@pytest.mark.parametrize(
    ("architecture", "targets", "checkpointing"),
    [
        ("qwen2", "all-linear", False),
        ("llama", ["q_proj", "v_proj"], True),
        ("qwen3_moe", ["q_proj", "o_proj"], False),
        ("gpt_oss", ["k_proj"], False),
    ],
)
def test_a_lora_step_trains_through_frozen_weights(tmp_path, architecture, targets, checkpointing):
    peft = pytest.importorskip("peft", reason="peft is not installed")
    packed = write(tmp_path, architecture)
    config = {"r": 4, "target_modules": targets, "init_lora_weights": False}
    model, reference = (
        peft.get_peft_model(each, peft.LoraConfig(**config)).train()
        for each in (wt.from_pretrained(packed), twin(packed))
    )
    peft.set_peft_model_state_dict(model, peft.get_peft_model_state_dict(reference))
    if checkpointing:
        model.gradient_checkpointing_enable()
    ours, theirs = (
        {name: each for name, each in m.named_parameters() if each.requires_grad}
        for m in (model, reference)
    )
    assert ours.keys() == theirs.keys()
    losses = [each(TOKENS, labels=TOKENS).loss for each in (model, reference)]
    sum(losses).backward()
    assert error(*losses) < 1e-5
    assert all(error(ours[name].grad, theirs[name].grad) < 1e-3 for name in ours)
    torch.optim.SGD(ours.values(), lr=1e-3).step()
    assert model(TOKENS, labels=TOKENS).loss < losses[0]

    model.save_pretrained(tmp_path / "adapter")
    again = peft.PeftModel.from_pretrained(wt.from_pretrained(packed), tmp_path / "adapter")
    assert torch.equal(logits(again), logits(model.eval()))
    with pytest.raises(RuntimeError, match="keep adapters apart"):
        model.merge_and_unload()


def test_the_benchmark_runs(torch_kind, tmp_path, monkeypatch):
    pytest.importorskip("accelerate", reason="accelerate is not installed")
    script, output = (
        Path(__file__).parents[2] / "bench/llama_beside_torch.py",
        tmp_path / "run.json",
    )
    sizes = "--shape tiny --layers 2 --context 5 --steps 2 --prefill 16 --samples 2 --backend eager"
    arguments = [*sizes.split(), "--device", torch_kind.device, "-o", str(output)]
    monkeypatch.setattr(sys, "argv", [script.name, *arguments])
    torch.compiler.reset()
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(str(script), run_name="__main__")
    run = json.loads(output.read_text())
    assert all(each < 2e-2 for p in ("decode", "prefill") for each in run[p]["errors"].values())


# ---- On a GPU ------------------------------------------------------------------------------------


@pytest.mark.parametrize(
    ("architecture", "scheme"),
    [("qwen2", "nvfp4"), ("llama", mixed), ("qwen3_moe", "modelopt"), ("gpt_oss", None)],
)
def test_a_gpu_matches_the_cpu(cuda, tmp_path, architecture, scheme):
    """Each token goes to every expert, so that no rounding changes a route."""
    pytest.importorskip("accelerate", reason="accelerate is not installed")
    packed = write(tmp_path, architecture, scheme, num_experts_per_tok=5, initializer_range=0.08)
    loaded = wt.from_pretrained(packed, dtype=torch.float16, device_map="cuda")
    moved = wt.from_pretrained(packed, dtype=torch.float16).cuda()
    expected = logits(twin(packed))
    assert error(logits(loaded), expected) < 2e-2
    assert error(logits(moved), expected) < 2e-2
    assert error(logits(loaded.to("cpu", torch.float32)), expected) < 2e-2


def test_generation_compiles_itself_into_graphs(cuda, llama):
    from torch._dynamo.utils import counters

    torch.compiler.reset()
    counters.clear()
    model = wt.from_pretrained(llama, dtype=torch.float16).cuda()
    keywords = {"max_new_tokens": 6, "output_logits": True, "return_dict_in_generate": True}
    config = transformers.CompileConfig(fullgraph=True)
    found = model.generate(
        TOKENS.cuda(), cache_implementation="static", compile_config=config, **keywords
    )
    assert counters["stats"]["unique_graphs"] > 0
    assert counters["inductor"]["cudagraph_skips"] == 0
    expected = logits(twin(llama), found.sequences[:, :-1])[:, -6:]
    assert error(torch.stack(found.logits, 1), expected) < 2e-2
