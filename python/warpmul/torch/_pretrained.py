"""Loads a transformers model with its quantised layers packed.

transformers builds the model on the meta device and calls `_Loader.convert`, which swaps in packed
layers and lists every tensor, unread, under the name that the model now wants. transformers then
reads them one by one, and places them as it would any model's.
"""

import copy
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    build_glob_alternation,
    rename_source_key,
)

from .._contents import read_contents
from .._dialects import COMPANIONS
from .._expert_layers import BOTH, ROLES, Roles
from .._options import Options, encode_options
from .._place import FLOATS
from .._tensor_files import INDEX_SUFFIX, TensorFiles, read_json
from ._modules import Experts
from ._quantizer import Hook, mark_quantized
from ._reading import Reader, Unread
from ._recognise import EVERY_ROW, experts_form, is_experts
from ._surgery import pack_linears, replace
from ._weight import Weight

_HUB_KEYWORDS = ("revision", "cache_dir", "token", "force_download", "local_files_only")
# They would have transformers read, quantise or split the weights in its own way.
_REFUSED_KEYWORDS = (
    *("quantization_config", "state_dict", "gguf_file", "variant", "ignore_mismatched_sizes"),
    *("tp_plan", "tp_size", "device_mesh", "distributed_config"),
)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _widen(model: Any) -> None:
    """Gives float32 now to what the model keeps in it. transformers would cast codes as well."""
    if plan := model._get_dtype_plan(model.config.dtype):
        pattern, *_ = build_glob_alternation([*plan])
        for name, tensor in model.state_dict(keep_vars=True).items():
            if tensor.is_floating_point() and pattern.search(name):
                tensor.data = tensor.data.float()
        model._keep_in_fp32_modules, model._keep_in_fp32_modules_strict = set(), set()


class _Names:
    """From a checkpoint's names to the model's, by transformers' own rules."""

    def __init__(self, model: Any, key_mapping: dict[str, str] | None) -> None:
        rules = get_model_conversion_mapping(model, key_mapping)
        self._renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
        self._converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
        self._prefix, self.tensors = model.base_model_prefix, model.state_dict()

    def find(self, name: str) -> tuple[str, bool]:
        """The tensor that it goes into, and whether transformers would rework it on the way."""
        found, pattern = rename_source_key(
            name, self._renamings, self._converters, self._prefix, self.tensors
        )
        if found not in self.tensors and name in self.tensors:
            return name, False
        return found, pattern is not None


class _Loader:
    def __init__(
        self, files: TensorFiles, quantize_inputs: bool, options: Options | None, key_mapping: Any
    ) -> None:
        layers, self._experts, refused = read_contents(files)
        for reason in refused.values():
            others = f"; `warpmul inspect` lists {len(refused) - 1} more" * (len(refused) > 1)
            raise ValueError(f"{files.path}: {reason}{others}")
        if not layers:
            raise ValueError(
                f"{files.path} has no FP4 or FP8 layer; load it with transformers, and then call "
                "warpmul.torch.quantize_"
            )
        self.reader = Reader(files, layers, quantize_inputs)
        self._options, self._key_mapping = options, key_mapping
        self._unused: list[str] = []
        self.extras: dict[str, Tensor] = {}
        self.state_dict = {
            name: Unread(partial(self.reader.checkpoint.__getitem__, name))
            for name in self.reader.checkpoint
            if name not in layers
        }

    def convert(self, model: Any) -> None:
        _widen(model)
        names, modules = _Names(model, self._key_mapping), dict.fromkeys(self.reader.layers)
        for holder, roles in self._experts.items():
            if self._convert_experts(model, names, holder, roles):
                for module in (module for each in roles.values() for module in each):
                    del modules[module]
        paths = {path: m for m in modules if (path := self._linear_path(model, names, m))}
        pack_linears(
            model,
            paths,
            lambda group: self.reader.joined({paths[path]: path for path in group}),
            lambda group: self.reader.are_alike([paths[path] for path in group]),
            self._options,
        )
        for path in paths:  # A quantised head has weights of its own.
            if model.all_tied_weights_keys.pop(f"{path}.weight", None):
                model.config.tie_word_embeddings = False
        for name in [*self.state_dict]:
            renamed, _ = names.find(name) if name.rpartition(".")[2] in COMPANIONS else (None, 0)
            if renamed and renamed not in names.tensors:
                self.extras[renamed] = self.state_dict.pop(name)[...]
        for path, module in model.named_modules():
            unread = self.reader.unread.get(module, {})
            self.state_dict |= {f"{path}.{name}": each for name, each in unread.items()}
        if self._unused:
            warnings.warn(f"the model has no place for {_some(self._unused)}", stacklevel=1)

    def _check_shape(self, module: str, shape: Sequence[int], wanted: Sequence[int]) -> None:
        if tuple(shape) != tuple(wanted):
            raise ValueError(
                f"{self.reader.files.path}: {module} has shape {tuple(shape)}, but its config "
                f"asks for {tuple(wanted)}"
            )

    def _linear_path(self, model: nn.Module, names: _Names, module: str) -> str | None:
        """Of the nn.Linear that it replaces, if there is one."""
        name, is_reworked = names.find(f"{module}.weight")
        if is_reworked:
            raise ValueError(f"transformers reshapes {module} at load, which packed weights forbid")
        if name not in names.tensors:
            self._unused.append(module)
            return None
        self._check_shape(module, self.reader.layers[module].shape, names.tensors[name].shape)
        path = name.removesuffix(".weight")
        if (kind := type(model.get_submodule(path))) is nn.Linear:
            return path
        warnings.warn(
            f"a quantised {kind.__name__} is no nn.Linear, so it is decoded", stacklevel=1
        )
        if isinstance(ignored := self.reader.config.get("ignore"), list):
            ignored.append(module)  # It will be saved as it now is.
        self.state_dict[name] = Unread(lambda: self.reader.checkpoint[module].dequantize())
        return None

    def _convert_experts(self, model: nn.Module, names: _Names, holder: str, roles: Roles) -> bool:
        """False if the model keeps each expert as linear layers, or has no such layer."""
        tries = (f"{roles['down'][0]}.weight", f"{holder}.down_proj")
        found = next((name for name, _ in map(names.find, tries) if name in names.tensors), None)
        if found is None or found.endswith(".weight"):
            return False
        path = found.rpartition(".")[0]
        old = model.get_submodule(path)
        if not is_experts(old):
            raise ValueError(f"{holder}: {type(old).__name__} lacks the common experts interface")
        try:
            form = experts_form(old)
        except ValueError as error:
            raise ValueError(f"{holder}: {error}") from None
        weights, biases = [], []
        for role in ROLES:
            modules = roles.get(role) or roles[BOTH]
            rows = EVERY_ROW if role in roles else form.rows[role]
            own = {module: path + module.removeprefix(holder) for module in modules}
            weights.append(self.reader.experts(own, rows))
            self._check_shape(f"{holder}'s {role}", weights[-1].shape, form.shape(role))
            stored = [module + self.reader.bias_ending(module) for module in modules]
            for name in stored:
                if (name in self.reader.files.tensors) != old.has_bias:
                    raise ValueError(f"the checkpoint and its config disagree on having {name}")
                self.state_dict.pop(name, None)
            if old.has_bias:
                biases.append(nn.Parameter(old.down_proj.new_empty(form.shape(role)[:2])))
                read = partial(self.reader.expert_bias, modules, rows)
                self.state_dict[f"{path}.{role}_bias"] = Unread(read)
        gate, up, down = weights
        bias = tuple(biases) or None
        replace(
            model, path, Experts(gate, up, down, form.activation, bias=bias, options=self._options)
        )
        return True


def _folder(path: str, subfolder: str, hub: dict[str, Any]) -> Path:
    """Fetches only the files that transformers would: a repository may hold its model twice."""
    if Path(path).is_file():
        raise ValueError(f"{path} is a file; name the model's folder, which has its config.json")
    if Path(path).is_dir():
        return Path(path, subfolder)

    def fetch(*names: str) -> Path:
        patterns = [Path(subfolder, name).as_posix() for name in names]
        return Path(snapshot_download(path, allow_patterns=patterns, **hub), subfolder)

    index = f"model{INDEX_SUFFIX}"
    folder = fetch("config.json", "hf_quant_config.json", "generation_config.json", index)
    if not (folder / index).is_file():
        return fetch("model.safetensors")
    return fetch(*{*read_json(folder / index).get("weight_map", {}).values()})


def _model_class(config: Any, trust_remote_code: bool) -> Any:
    named = getattr(transformers, next(iter(config.architectures or ()), ""), None)
    is_model = isinstance(named, type) and issubclass(named, transformers.PreTrainedModel)
    if is_model and type(config).__module__.startswith("transformers."):
        return named
    with torch.device("meta"):
        auto = transformers.AutoModelForCausalLM
        return type(auto.from_config(copy.deepcopy(config), trust_remote_code=trust_remote_code))


def _dtype(keywords: dict[str, Any], config: Any, files: TensorFiles) -> Any:
    """For "auto", transformers would look at the first float, which may be a scale."""
    asked = keywords.pop("dtype", None) or keywords.get("torch_dtype")
    keywords.pop("torch_dtype", None)
    if asked not in (None, "auto"):
        return asked
    weights = (each.dtype for name, each in files.tensors.items() if name.endswith(".weight"))
    return config.dtype or next((dtype for dtype in weights if dtype in FLOATS), "bfloat16")


def _config(path: str, keywords: dict[str, Any], **where: Any) -> tuple[Any, dict[str, Any]]:
    """With no quantization_config, which would win over ours; and the keywords left over."""
    given = keywords.pop("config", None)
    if isinstance(given, transformers.PreTrainedConfig):
        config, rest = copy.deepcopy(given), keywords
    else:
        types = {name: keywords.pop(name) for name in ("dtype", "torch_dtype") if name in keywords}
        config, unused = transformers.AutoConfig.from_pretrained(
            given or path, return_unused_kwargs=True, **where, **keywords
        )
        rest = {name: value for name, value in keywords.items() if name in unused} | types
    for section in (config, config.get_text_config(decoder=True)):
        vars(section).pop("quantization_config", None)
    return config, rest


def load_model(
    path: str, quantize_inputs: bool, options: Options | None, keywords: dict[str, Any]
) -> Any:
    encode_options(options)
    for name in _REFUSED_KEYWORDS:
        if keywords.pop(name, None):
            raise TypeError(f"warpmul.torch.from_pretrained does not take {name}")
    hub = {name: keywords.pop(name) for name in _HUB_KEYWORDS if name in keywords}
    subfolder = keywords.pop("subfolder", "")
    trusts = bool(keywords.pop("trust_remote_code", False))  # Given None, transformers would ask.
    wants_report = keywords.pop("output_loading_info", False)
    files = TensorFiles(_folder(path, subfolder, hub))
    loader = _Loader(files, quantize_inputs, options, keywords.get("key_mapping"))
    config, keywords = _config(path, keywords, subfolder=subfolder, trust_remote_code=trusts, **hub)
    if "generation_config" not in keywords and files.config("generation_config.json"):
        keywords["generation_config"] = transformers.GenerationConfig.from_pretrained(files.folder)
    keywords["dtype"] = _dtype(keywords, config, files)

    model, report = _model_class(config, trusts).from_pretrained(
        None,
        config=config,
        state_dict=loader.state_dict,
        quantization_config=Hook(loader.convert),
        output_loading_info=True,
        **keywords,
    )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"{files.path} has nothing for {_some(missing)}")
    model.name_or_path = model.config.name_or_path = path
    mark_quantized(model, loader.reader.config, loader.extras)
    for module in model.modules():
        if isinstance(module, Weight):
            module.settle()
    return (model, report) if wants_report else model
