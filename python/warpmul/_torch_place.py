"""PyTorch tensors. This module is imported when the first one is met."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ._numpy_place import dense
from ._place import PREPARE_IT, Place, Shape, View, dense_strides

# Copies go through integers, since NumPy and some of PyTorch's kernels lack the narrow floats.
_INTEGERS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(getattr(torch, _INTEGERS[tensor.element_size()]))


def _retyped(bits: torch.Tensor, dtype: str) -> torch.Tensor:
    return bits.view(getattr(torch, dtype))


@dataclass
class _AsBits:
    tensor: torch.Tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return _retyped, (_bits(self.tensor), _name(self.tensor.dtype))


class TorchPlace(Place):
    kind = "PyTorch"

    def view(self, array: torch.Tensor) -> View:
        strides = tuple(stride * array.element_size() for stride in array.stride())
        # The alias keeps this storage alive even if the tensor's .data is replaced.
        owner = array.detach()
        layout = tuple(array.shape), strides, _name(array.dtype)
        if array.is_cpu and array.numel():
            # share_memory_ moves the storage, and so does sending it to another process.
            offset = array.storage_offset() * array.element_size()
            return View(self, owner, offset, *layout, owner.untyped_storage().data_ptr)
        return View(self, owner, array.data_ptr(), *layout)

    def wrap(self, view: View) -> torch.Tensor:
        owner, item = view.owner, view.owner.element_size()
        offset = owner.storage_offset() + (view.address - owner.data_ptr()) // item
        return owner.as_strided(view.shape, [stride // item for stride in view.strides], offset)

    def empty(self, shape: Shape, dtype: str) -> View:
        return self.view(torch.empty(shape, dtype=getattr(torch, dtype), device=self.device))

    def full(self, shape: Shape, value: float, dtype: str) -> View:
        return self.view(torch.full(shape, value, dtype=getattr(torch, dtype), device=self.device))

    def upload(self, host: NDArray[Any]) -> View:
        host = dense(host) if host.flags.writeable else host.copy()
        bits = torch.from_numpy(host.view(_INTEGERS[host.itemsize]))
        return self.view(bits.to(self.device).view(getattr(torch, host.dtype.name)))

    def download(self, view: View) -> NDArray[Any]:
        bits: NDArray[Any] = _bits(self.wrap(view)).cpu().numpy()
        return bits.view(np.uint8 if view.dtype == "float4_e2m1fn_x2" else view.dtype)

    def copy(self, view: View) -> View:
        if not isinstance(view.place, TorchPlace):
            return super().copy(view)
        tensor = view.array()
        return self.view(_bits(tensor).contiguous().to(self.device).view(tensor.dtype))

    def concat_rows(self, views: Sequence[View], dtype: str) -> View:
        joined = torch.cat([_bits(view.to(self).array()) for view in views], dim=-2)
        return self.view(joined.view(getattr(torch, dtype)))

    def portable(self, array: torch.Tensor) -> object:
        """PyTorch pickles the narrow floats, but cannot unpickle them."""
        return _AsBits(array)

    def shortcut_helpers(
        self, results: Sequence[tuple[Shape, str]], zeroed: bool
    ) -> tuple[Any, ...] | None:
        if not self._entry_points:
            return None
        empty, *for_gpu = self._entry_points

        def allocator(shape: Shape, dtype: torch.dtype) -> tuple[Any, tuple[Any, ...]]:
            if zeroed:
                return partial(torch.zeros, dtype=dtype, device=torch.device(self.device)), (shape,)
            return empty, (shape, dense_strides(shape, 1), dtype)

        return tuple(allocator(shape, getattr(torch, dtype)) for shape, dtype in results), *for_gpu

    @cached_property
    def _entry_points(self) -> tuple[Any, ...] | None:
        """Those that PyTorch's own compiled code uses; its public functions cost microseconds more.

        They are private, so a release that lacks one gets no shortcuts.
        """
        try:
            if self.device == "cpu":
                return (torch._C._dynamo.guards._empty_strided_cpu,)
            return torch._C._dynamo.guards._empty_strided_cuda, (
                torch.device(self.device).index,
                torch._C._cuda_getDevice if torch.cuda.device_count() > 1 else None,
                torch._C._cuda_getCurrentRawStream,
                torch._C._cuda_cudaCachingAllocator_raw_alloc,
                torch._C._cuda_cudaCachingAllocator_raw_delete,
            )
        except AttributeError:
            return None


class TorchCudaPlace(TorchPlace):
    """Work goes on the stream that is current at the call, and never waits."""

    def stream(self) -> int:
        return int(torch.cuda.current_stream(self.device).cuda_stream)


@cache
def _place(device: str) -> TorchPlace:
    return TorchPlace(device) if device == "cpu" else TorchCudaPlace(device)


def torch_place(device: str | torch.device) -> TorchPlace:
    device = torch.device(device)
    if device.type == "cpu":
        return _place("cpu")
    if device.type != "cuda":
        raise ValueError(f"a tensor is on {device}; warpmul runs on cpu and cuda")
    return _place(f"cuda:{torch.cuda.current_device() if device.index is None else device.index}")


def has_cuda() -> bool:
    return bool(torch.cuda.is_available())


def view_tensor(tensor: torch.Tensor, name: str) -> View:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        advice = PREPARE_IT if "sparse" in str(tensor.layout) else ""
        raise TypeError(
            f"{name} must be a strided tensor: not sparse, nested or a negated view{advice}"
        )
    place = torch_place(tensor.device)
    # With an offset the address is not null, so the library could not tell.
    if tensor.numel() and tensor.data_ptr() == tensor.storage_offset() * tensor.element_size():
        raise ValueError(
            f"{name} is a {type(tensor).__name__} that has no memory: its storage was freed, or it "
            "only stands for other tensors"
        )
    return place.view(tensor)
