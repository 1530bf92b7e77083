"""A checkpoint as a lazy mapping."""

import os
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arrays import device_of, place_for
from ._dialects import Layer, find_layers, other_schemes
from ._fp8 import block_argument, grid_shape
from ._layout import FP8_TYPES
from ._place import Array, Place
from ._quantized import Quantized
from ._tensor_files import Stored, TensorFiles


def read_multiplier(stored: Stored, name: str, divides: bool) -> NDArray[np.float32]:
    """A tensor scale, which some files hold as its reciprocal."""
    values = stored.read().astype(np.float32)
    with np.errstate(all="ignore"):
        multiplier = np.asarray(1 / values if divides else values, np.float32)
    if (unusable := ~(np.isfinite(values) & np.isfinite(multiplier) & (values >= 0))).any():
        raise ValueError(f"{name} is {values[unusable][0]}, an unusable scale")
    return multiplier.reshape(()) if multiplier.size == 1 else multiplier


def with_scales(codes: Array, layer: Layer, tensors: dict[str, Stored], place: Place) -> Quantized:
    """Reads and checks a layer's scales. FP4 codes are [..., N, K/2]."""
    stored = tensors[layer.scales].read()
    if layer.format in FP8_TYPES:
        scales = stored.astype(np.float32)
        if (unusable := ~np.isfinite(scales)).any():
            raise ValueError(f"{layer.scales} holds {scales[unusable][0]}, an unusable scale")
        scales = scales.reshape(() if scales.size == 1 else grid_shape(layer.block, layer.shape))
        return Quantized(
            codes, scales, layer.format, block=block_argument(layer.block, layer.shape)
        )
    name = layer.tensor_scale
    multiplier = read_multiplier(tensors[name], name, layer.divides) if name else None
    block_scales = place.upload(stored.view(np.uint8)).array()
    return Quantized(codes, block_scales, layer.format, tensor_scale=multiplier)


class Checkpoint(Mapping[str, Any]):
    """Maps each quantised module's name to a Quantized, and every other tensor's name to an array.

    Each look-up reads the file, and nothing is kept.
    """

    def __init__(self, files: TensorFiles, place: Place) -> None:
        self._files, self._place = files, place
        self._layers = find_layers(files)
        self._others = other_schemes(files.tensors, self._layers)
        if self._others and not self._layers:
            raise self._not_handled(next(iter(self._others)))
        parts = {name: module for module, layer in self._layers.items() for name in layer.tensors}
        self._names = dict.fromkeys(parts.get(name, name) for name in files.tensors)

    def is_quantized(self, module: str) -> bool:
        """True also of a scheme that is not handled, whose look-up raises."""
        return module in self._layers or module in self._others

    def _not_handled(self, module: str) -> ValueError:
        return ValueError(
            f"{self._files.path}: {module} is stored as {self._others[module]}, which is not "
            "handled; warpmul reads NVFP4, MXFP4, and FP8 with a float for each tensor, row, "
            "1x128 or 128x128"
        )

    def _read_layer(self, layer: Layer) -> Quantized:
        tensors = self._files.tensors
        codes = tensors[layer.codes].read()
        if layer.is_gpt_oss:
            codes = codes.reshape(*layer.shape[:-1], layer.shape[-1] // 2)
        return with_scales(self._place.upload(codes).array(), layer, tensors, self._place)

    def __getitem__(self, name: str) -> Any:
        if name in self._layers:
            try:
                return self._read_layer(self._layers[name])
            except ValueError as error:
                raise ValueError(f"{self._files.path}: {name}: {error}") from None
        if name in self._names:
            return self._place.upload(self._files.tensors[name].read()).array()
        if name in self._others:
            raise self._not_handled(name)
        near = get_close_matches(str(name), self._names, n=3)
        hint = f"; the nearest are {', '.join(near)}" if near else ""
        raise KeyError(f"{self._files.path} has no {name}{hint}")

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._names else default

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the files again."""
        return load, (self._files.path, device_of(self._place))

    def __repr__(self) -> str:
        counts = f"{len(self._layers)} quantised, {len(self) - len(self._layers)} other"
        return f"Checkpoint({str(self._files.path)!r}, {counts})"


def load(path: str | os.PathLike[str], device: Any = None) -> Checkpoint:
    """Opens a safetensors file, a shard index or a folder, reading only the headers.

    It knows NVFP4, MXFP4 and FP8 as compressed-tensors and ModelOpt store them, gpt-oss's MXFP4 and
    DeepSeek's FP8 blocks. Values are NumPy arrays, or go to `device` as in `Quantized.to`.
    """
    return Checkpoint(TensorFiles(path), place_for("cpu" if device is None else device))
