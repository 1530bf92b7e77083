"""From --checkpoint to warpmul-bench's shapes."""

import argparse

from .. import _layer_names as layers
from .._dialects import Layer, find_layers
from .._fp8 import SIDE, WHOLE
from .._layout import FP8_TYPES
from .._place import FLOATS, Shape
from .._tensor_files import TensorFiles
from . import checkpoint_experts
from .options import TYPES, short_name

# For each module, its shape, which ends in N and K, and warpmul-bench's words for its type.
_Layers = dict[str, tuple[Shape, str]]
_KINDS = {"gated_linear": "gated", "linear": "linear", "moe": "mixture-of-experts"}


def help_text(taken: str, tokens: str) -> str:
    return f"""Shapes from a checkpoint
  --checkpoint PATH    {taken}
  --tokens M[,M]       the values of M for them ({tokens})
  --experts-per-token N
                       for layers of experts, if config.json does not say"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for option in ("--checkpoint", "--tokens", "--op", "--w-type"):
        parser.add_argument(option)
    parser.add_argument("--experts-per-token", type=int)


def _words(layer: Layer) -> str:
    if layer.format not in FP8_TYPES:
        return layer.format
    scaling = "block" if SIDE in layer.block else "tensor" if layer.block == WHOLE else "row"
    return f"{layer.format}:scaling={scaling}"


def _as_stored(files: TensorFiles) -> _Layers:
    """The quantised layers, and the dense ones that are no embeddings or routers."""
    quantized = find_layers(files)
    found = {name: (layer.shape, _words(layer)) for name, layer in quantized.items()}
    has_conv1d = files.config().get("model_type") in layers.TRANSPOSED_MODELS
    for name, weight in layers.matrices(files.tensors):
        role, words = layers.role(name), short_name(weight.dtype)
        if weight.dtype not in FLOATS or role not in (None, "output head") or 0 in weight.shape:
            continue
        if quantized:  # Then --x-type is for those; a dense layer takes only its own type.
            words += f":x={words}"
        turned = has_conv1d and role is None
        found[name] = (
            (weight.shape[::-1], f"{words}:w_transposed") if turned else (weight.shape, words)
        )
    return found


def _find(files: TensorFiles, w_type: str | None) -> _Layers:
    """With a type, the quantised layers or, if there are none, those that `quantize` would make."""
    if w_type is None:
        return _as_stored(files)
    if w_type not in TYPES.split(", "):
        raise ValueError(f"--w-type is {w_type!r}; it must be one of {TYPES}")
    if found := find_layers(files):
        return {name: (layer.shape, w_type) for name, layer in found.items()}
    return {
        name: (weight.shape, w_type)
        for name, weight in layers.matrices(files.tensors)
        if not layers.why_kept(name, weight, w_type, ())
    }


def _is_gate(module: str, found: _Layers) -> bool:
    group = layers.fused_with(module)
    gates = (gate for gate, _ in layers.GATED_PAIRS)
    return module.rpartition(".")[2] in gates and found.get(group[1]) == found[module]


def _products(files: TensorFiles, found: _Layers, op: str, tokens: str, biases: bool) -> list[str]:
    distinct = {
        (":bias" * (biases and f"{module}.bias" in files.tensors), format, *shape[-2:])
        for module, (shape, format) in found.items()
        if op != "gated_linear" or _is_gate(module, found)
    }
    return [f"{tokens}x{n}x{k}:{op}:{format}{bias}" for bias, format, n, k in sorted(distinct)]


def _shapes(given: argparse.Namespace, tokens: str, as_served: bool) -> list[str]:
    if given.op is not None and given.op not in _KINDS:
        raise ValueError(f"--op is {given.op!r}; a checkpoint has {', '.join(_KINDS)}")
    files = TensorFiles(given.checkpoint)
    found = _find(files, given.w_type)
    ops = [given.op] if given.op else list(_KINDS) if as_served else ["linear"]
    mixtures = checkpoint_experts.find(files, found) if "moe" in ops else {}
    inside = tuple(f"{holder}." for holder in mixtures)
    found = {module: layer for module, layer in found.items() if not module.startswith(inside)}

    shapes = [
        shape
        for op in ops
        if op != "moe"
        for shape in _products(files, found, op, tokens, as_served)
    ]
    if mixtures:
        top_k = given.experts_per_token
        top_k = checkpoint_experts.top_k(files) if top_k is None else top_k
        shapes += [layer.argument(tokens, top_k) for layer in sorted(set(mixtures.values()))]
    if not shapes:
        raise ValueError(f"{files.path} has no {_KINDS[given.op or 'linear']} layer to time")
    return shapes


def arguments(given: argparse.Namespace, default_tokens: str, as_served: bool) -> list[str]:
    """`as_served` takes every product that a model would run: all ops, and biases."""
    passed_on = [] if given.op is None else ["--op", given.op]
    passed_on += [] if given.w_type is None else ["--w-type", given.w_type]
    if given.checkpoint is not None:
        tokens = default_tokens if given.tokens is None else given.tokens
        return passed_on + _shapes(given, tokens, as_served)
    if given.experts_per_token is not None:
        raise ValueError("--experts-per-token needs --checkpoint")
    return passed_on
