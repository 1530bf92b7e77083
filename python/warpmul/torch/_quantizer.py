"""How transformers comes to call this package while it loads or saves a model."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, rename_source_key
from transformers.quantizers import HfQuantizer, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from ._saving import checkpoint_tensors


class Hook(QuantizationConfigMixin):
    """Given to transformers as a quantization_config, it has `convert` called on the bare model."""

    quant_method = "warpmul"

    def __init__(self, convert: Callable[[nn.Module], None] | None = None) -> None:
        self.convert = convert

    def __deepcopy__(self, memo: Any) -> Hook:
        return copy.copy(self)  # transformers copies its config, and must not copy the loader.

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": self.quant_method}


@register_quantizer(Hook.quant_method)
class Quantizer(HfQuantizer):
    is_trainable = is_compileable = True

    def __init__(self, quantization_config: Hook, **keywords: Any) -> None:
        super().__init__(quantization_config, **keywords)
        self.extras: dict[str, Tensor] = {}  # A checkpoint's tensors that only saving needs.

    def _process_model_before_weight_loading(self, model: nn.Module, **_: Any) -> None:
        self.quantization_config.convert(model)

    def is_serializable(self, *_: Any, **__: Any) -> bool:
        return True

    def get_state_dict_and_metadata(
        self, model: nn.Module
    ) -> tuple[dict[str, Any], dict[str, str]]:
        return checkpoint_tensors(model) | self.extras, {}


def numbers_expert_matrices(model: Any, path: str) -> bool:
    """Whether transformers looks for these experts' matrices under w1, w3 and w2."""
    rules = get_model_conversion_mapping(model)
    converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
    return rename_source_key(f"{path}.0.w1.weight", [], converters)[1] is not None


def mark_quantized(model: Any, config: dict[str, Any], extras: dict[str, Tensor]) -> None:
    """`config` is the quantization_config that the model will be saved with."""
    model.hf_quantizer = Quantizer(Hook(), pre_quantized=True)
    model.hf_quantizer.extras = extras
    model.is_quantized, model.quantization_method = True, Hook.quant_method
    model.config.quantization_config = config
