"""Quantises a loaded model."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from .._arrays import view_of
from .._compressed_tensors import quantization_config, shared_tensor_scale
from .._dialects import Layer
from .._expert_layers import ROLES
from .._layer_names import fused_with, matches, why_kept
from .._layout import BLOCK_COLUMNS
from .._options import Options, encode_options
from .._quantize import concat, quantize
from .._quantized import Quantized
from ._modules import Experts
from ._operands import alone, pack, stack
from ._recognise import ExpertsForm, experts_form, is_experts
from ._saving import Header, Piece
from ._surgery import pack_linears, replace
from ._weight import Weight

_NAMED = {role: f"{role}_proj" for role in ROLES}
_NUMBERED = {"gate": "w1", "up": "w3", "down": "w2"}
# From a layer of experts and the name that each role is saved under.
_Build = Callable[[nn.Module, dict[str, str]], Experts]


def _piece(module: str, format: str, shape: Sequence[int], at: int | slice) -> Piece:
    """Saved as compressed-tensors does."""
    (rows, columns), is_nvfp4 = shape, format == "nvfp4"
    names = [f"{module}.weight_{end}" for end in ("packed", "scale", "global_scale")]
    layer = Layer(
        format, (rows, columns), names[0], names[1], names[2] if is_nvfp4 else None, is_nvfp4
    )
    headers = (
        Header((rows, columns // 2), "uint8"),
        Header((rows, columns // BLOCK_COLUMNS[format]), "float8_e4m3fn" if is_nvfp4 else "uint8"),
        Header((1,), "float32"),
    )
    return Piece(layer, dict(zip(names, headers, strict=True)), (at,), bias=f"{module}.bias")


def _largest(tensor: Tensor, name: str) -> list[float]:
    """The greatest magnitude in each matrix."""
    if tensor.is_meta:
        raise ValueError(f"{name} is on the meta device; load it, and do not offload it")
    found: list[float] = torch.linalg.vector_norm(tensor, math.inf, (-2, -1)).reshape(-1).tolist()
    if not all(map(math.isfinite, found)):
        raise ValueError(f"{name} holds NaN or Inf; nothing was quantised")
    return found


def _round(matrix: Tensor, format: str, largest: float) -> Quantized:
    scale = shared_tensor_scale(largest) if format == "nvfp4" else None
    return quantize(matrix, format, tensor_scale=scale)


def _linear_weight(
    model: nn.Module, format: str, largest: dict[str, float], paths: Sequence[str]
) -> Weight:
    shared = max(largest.get(path, 0) for path in fused_with(paths[0]))
    parts = [_round(model.get_submodule(path).weight, format, shared) for path in paths]
    weight, first = Weight(concat(parts) if len(parts) > 1 else parts[0]), 0
    for path, part in zip(paths, parts, strict=True):
        rows = slice(first, first := first + part.shape[0])
        weight._pieces += (_piece(path, format, part.shape, rows),)
    return weight


def _plan_experts(
    path: str, old: nn.Module, form: ExpertsForm, format: str, options: Options | None
) -> _Build:
    """Checks them now. What it returns keeps no dense weights alive."""
    stacks = {role: "down_proj" if role == "down" else "gate_up_proj" for role in ROLES}
    largest = {name: _largest(getattr(old, name), f"{path}.{name}") for name in {*stacks.values()}}

    def build(dense: nn.Module, leaves: dict[str, str]) -> Experts:
        weights, biases = [], []
        for role, name in stacks.items():
            matrices, bias = getattr(dense, name), getattr(dense, f"{name}_bias", None)
            matrices = (matrices.mT if dense.is_transposed else matrices)[:, form.rows[role]]
            each = zip(matrices, largest[name], strict=True)
            tensors = stack((pack(_round(m, format, most)) for m, most in each), form.experts)
            weights.append(weight := Weight._of(format, tensors))
            weight._pieces = tuple(
                _piece(f"{path}.{e}.{leaves[role]}", format, weight.shape[1:], e)
                for e in range(form.experts)
            )
            biases.append(None if bias is None else alone(bias.detach()[:, form.rows[role]]))
        gate, up, down = weights
        return Experts(gate, up, down, form.activation, bias=tuple(biases), options=options)

    return build


def _choose(
    model: nn.Module, format: str, ignore: Sequence[str], options: Options | None
) -> tuple[dict[str, float], dict[str, _Build]]:
    """The linear layers with their greatest magnitudes, and the layers of experts."""
    uses = Counter(id(each) for _, each in model.named_parameters(remove_duplicate=False))
    linears, experts = {}, {}
    for path, module in model.named_modules():
        if not path or any(matches(path, glob) for glob in ignore):
            continue
        if type(module) is nn.Linear and uses[id(module.weight)] == 1 and module.weight.numel():
            (largest,) = _largest(module.weight, path)
            if not why_kept(path, view_of(module.weight, path), format, ()):
                linears[path] = largest
        elif is_experts(module):
            try:
                form = experts_form(module)
            except ValueError as error:
                raise ValueError(f"{path}: {error}; leave it out with `ignore`") from None
            if math.gcd(form.hidden, form.intermediate) % BLOCK_COLUMNS[format] == 0:
                experts[path] = _plan_experts(path, module, form, format, options)
    return linears, experts


@torch.no_grad()
def quantize_(
    model: nn.Module,
    format: str = "nvfp4",
    *,
    ignore: str | Sequence[str] = (),
    options: Options | None = None,
) -> nn.Module:
    """Rounds a model's linear layers and experts to "nvfp4" or "mxfp4" in place, and returns it.

    It takes the layers that `warpmul quantize` would, with the same globs in `ignore`, and one at
    a time on their own device. A transformers model then saves as compressed-tensors.
    """
    if format not in BLOCK_COLUMNS:
        raise ValueError(f"format is {format!r}; it must be 'nvfp4' or 'mxfp4'")
    encode_options(options)
    transformers = sys.modules.get("transformers")
    is_transformers = transformers is not None and isinstance(model, transformers.PreTrainedModel)
    if is_transformers and getattr(model.config, "quantization_config", None):
        raise ValueError("the model is already quantised")
    ignore = [ignore] if isinstance(ignore, str) else ignore
    for glob in ignore:
        if not any(matches(path, glob) for path, _ in model.named_modules()):
            raise ValueError(f"ignore has {glob!r}, which matches no module")
    linears, experts = _choose(model, format, ignore, options)
    if not linears and not experts:
        raise ValueError("the model holds no nn.Linear or experts to quantise")

    if is_transformers:
        from ._quantizer import mark_quantized, numbers_expert_matrices

    for path, build in experts.items():
        leaves = _NUMBERED if is_transformers and numbers_expert_matrices(model, path) else _NAMED
        replace(model, path, build(model.get_submodule(path), leaves))
    make = partial(_linear_weight, model, format, linears)
    pack_linears(model, linears, make, lambda _: True, options)
    if is_transformers:
        left = (name for name, each in model.named_parameters() if each.ndim == 2)
        kept = [name.removesuffix(".weight") for name in left if name.endswith(".weight")]
        mark_quantized(model, quantization_config(format, kept), {})
    return model
