"""Tells the kinds of array apart, and picks one for a device."""

import sys
from importlib.util import find_spec
from typing import Any

import numpy as np

from ._device_array import DeviceArray, own_place
from ._devices import full_name, parse_device
from ._numpy_place import numpy_place
from ._place import FLOATS, PREPARE_IT, Array, Place, View


def is_torch(value: object, class_name: str = "Tensor") -> bool:
    """Without importing PyTorch: whoever holds one of its objects has done that."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, class_name))


def is_torch_sparse(value: Any) -> bool:
    return is_torch(value) and "sparse" in str(value.layout)


def is_scipy_sparse(value: object) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(value))


def view_of(array: Array, name: str) -> View:
    if isinstance(array, np.ndarray):
        return numpy_place().view(array)
    if isinstance(array, DeviceArray):
        return array._view
    if is_torch(array):
        from ._torch_place import view_tensor

        return view_tensor(array, name)
    advice = PREPARE_IT if is_scipy_sparse(array) else ""
    raise TypeError(
        f"{name} must be a NumPy array or a PyTorch tensor, not {type(array).__name__}{advice}"
    )


def place_for(device: Any, now: Place | None = None) -> Place:
    """Where arrays go when a caller names a device; `now` is where they are.

    Tensors stay tensors, and a torch.device asks for them. Otherwise the CPU gets NumPy arrays,
    and a GPU gets tensors if PyTorch can use it, else DeviceArrays.
    """
    if not isinstance(device, str) and not is_torch(device, "device"):
        raise TypeError(f"device must be a string or a torch.device, not {type(device).__name__}")
    name = str(device)
    on_cpu = parse_device(name)[0] == "cpu"
    wants_torch = not isinstance(device, str) or (now is not None and now.kind == "PyTorch")
    if on_cpu and not wants_torch:
        return numpy_place()
    if wants_torch or find_spec("torch"):
        from ._torch_place import has_cuda, torch_place

        if on_cpu or has_cuda():
            return torch_place(name)
    return own_place(full_name(name))


def device_of(place: Place) -> Any:
    """What `place_for` takes to give this place."""
    return sys.modules["torch"].device(place.device) if place.kind == "PyTorch" else place.device


def float_type(dtype: Any, name: str) -> str:
    """The name of a NumPy or PyTorch type, or of one given by name."""
    found = str(dtype).removeprefix("torch.") if is_torch(dtype, "dtype") else str(np.dtype(dtype))
    if found not in FLOATS:
        raise TypeError(f"{name} is {found}; it must be float32, float16 or bfloat16")
    return found
