"""The tensors of a safetensors file, or of a folder of shards, each read when it is asked for."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from ._devices import check_fits
from ._place import Shape

INDEX_SUFFIX = ".safetensors.index.json"

_SHARD = re.compile(r"(.*)-[0-9]+-of-([0-9]+)\.safetensors")
# How files start that are taken for safetensors or .npy.
_MISTAKEN = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the file itself with `git lfs pull`",
    b"PK\3\4": "a zip archive, such as .npz or PyTorch's pickles, and those are not read",
    b"GGUF": "a GGUF file, and those are not read",
}
_NUMPY_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class Stored:
    """A tensor in a file."""

    path: Path
    stamp: tuple[int, int]  # The file's, when its header gave the rest.
    offset: int
    shape: Shape
    dtype: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def read(self) -> NDArray[Any]:
        check_fits(f"{self.path} has a tensor of shape {self.shape}", self.nbytes)
        data = np.fromfile(self.path, np.uint8, self.nbytes, offset=self.offset)
        if data.size != self.nbytes or _stamp(self.path) != self.stamp:
            raise ValueError(f"{self.path} was truncated or changed after it was opened")
        return data.view(self.dtype).reshape(self.shape)


def check_kind(path: Path) -> None:
    """Says what a file is, where its reader could say only what it is not."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file")
    with path.open("rb") as file:
        start = file.read(32)
    for signature, kind in _MISTAKEN.items():
        if start.startswith(signature):
            raise ValueError(f"{path} is {kind}")


def _open(path: Path) -> tuple[dict[str, Stored], dict[str, str]]:
    """safetensors checks the header, but cannot give FP8 to NumPy, so the bytes are read here.

    The format leaves no gaps and nothing after the last tensor, so sizes give the offsets.
    """
    check_kind(path)
    stamp = _stamp(path)
    try:
        with safe_open(path, framework="np") as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
            headers = [(name, s.get_dtype(), tuple(s.get_shape())) for name, s in slices.items()]
            metadata = file.metadata() or {}
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated or is not a safetensors file ({error})") from None
    tensors, end = {}, path.stat().st_size
    for name, code, shape in reversed(headers):
        if code == "F4" and shape and shape[-1] % 2 == 0:
            code, shape = "U8", (*shape[:-1], shape[-1] // 2)
        if code not in _NUMPY_TYPES:
            raise ValueError(f"{path}: {name} has type {code}, which is not handled")
        end -= Stored(path, stamp, 0, shape, _NUMPY_TYPES[code]).nbytes
        tensors[name] = Stored(path, stamp, end, shape, _NUMPY_TYPES[code])
    return tensors, metadata


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is truncated or is not JSON ({error})") from None
    if not isinstance(value, dict):
        raise ValueError(f"{path} must hold a JSON object")
    return value


def _weight_map(index: Path) -> dict[str, str]:
    weight_map = read_json(index).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise ValueError(f"{index} has no weight_map")
    for shard in weight_map.values():
        if not isinstance(shard, str) or Path(shard).name != shard:
            raise ValueError(f"{index} names the shard {shard!r}, which is not a file beside it")
        if not (index.parent / shard).is_file():
            raise ValueError(f"{index} names the shard {shard}, which is missing")
    return weight_map


def check_shards(paths: Sequence[Path]) -> None:
    """With no index, only their names tell that some are missing."""
    sets = Counter(found.groups() for path in paths if (found := _SHARD.fullmatch(path.name)))
    for (stem, total), count in sets.items():
        if count < int(total):
            raise ValueError(
                f"{paths[0].parent / stem} has {int(total)} shards, not {count}; name a folder "
                "that holds them all"
            )


def _entry_points(folder: Path) -> list[Path]:
    """The names that transformers looks for come first: a folder may hold the model twice."""
    for pattern in (
        f"model{INDEX_SUFFIX}",
        "model.safetensors",
        f"*{INDEX_SUFFIX}",
        "*.safetensors",
    ):
        if found := sorted(p for p in folder.glob(pattern) if not p.name.startswith(".")):
            check_shards(found)
            return found
    raise ValueError(f"{folder} holds no .safetensors file; pickled checkpoints are not read")


class TensorFiles:
    """Opens a file, a shard index or a folder, and reads the headers alone."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self.folder = self.path if self.path.is_dir() else self.path.parent
        shards: set[Path] = set()
        promised: dict[str, str] = {}
        for entry in _entry_points(self.path) if self.path.is_dir() else [self.path]:
            if entry.name.endswith(INDEX_SUFFIX):
                promised |= _weight_map(entry)
                shards |= {self.folder / shard for shard in promised.values()}
            else:
                shards.add(entry)
        self.tensors: dict[str, Stored] = {}
        self.metadata: dict[str, str] = {}
        for shard in sorted(shards):
            tensors, metadata = _open(shard)
            self.metadata |= metadata
            for name, stored in sorted(tensors.items()):
                if promised.get(name, shard.name) != shard.name:
                    continue
                if name in self.tensors:
                    raise ValueError(f"{name} is in both {self.tensors[name].path} and {shard}")
                self.tensors[name] = stored
        for name in sorted(promised.keys() - self.tensors.keys()):
            raise ValueError(f"{self.folder / promised[name]} lacks {name}, which the index lists")

    def config(self, name: str = "config.json") -> dict[str, Any]:
        """A JSON file beside the tensors; empty if there is none."""
        return read_json(self.folder / name) if (self.folder / name).is_file() else {}
