"""What the commands that multiply files share: their options, and the saving of a result."""

import argparse
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from .._options import ACTIVATIONS, Activation, ClampedSwiGLU
from .._place import Array, Place
from .messages import say
from .options import add_arithmetic_arguments, add_device_argument
from .output import file_name, replacing

_NAMES = ", ".join(["none", *filter(None, ACTIVATIONS)])
_GATED_NAMES = f"{_NAMES}, clamped_swiglu[:ALPHA,BETA,LIMIT]"


def _activation(text: str, names: str = _NAMES) -> Activation:
    if text == "none" or text in ACTIVATIONS:
        return text
    raise argparse.ArgumentTypeError(f"{text!r} is not one of {names}")


def _gated_activation(text: str) -> Activation:
    name, _, constants = text.partition(":")
    if name == "clamped_swiglu":
        try:
            return ClampedSwiGLU(*map(float, (constants or "1.702,1,7").split(",")))
        except (TypeError, ValueError):
            pass
    return _activation(text, _GATED_NAMES)


def add_arguments(parser: argparse.ArgumentParser, may_gate: bool) -> None:
    parser.add_argument(
        "--activation",
        metavar="NAME",
        type=_gated_activation if may_gate else _activation,
        help=f"{_GATED_NAMES} (default: silu with --up, else none)" if may_gate else _NAMES,
    )
    add_arithmetic_arguments(parser)
    add_device_argument(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT.npy",
        type=partial(file_name, ".npy"),
        required=True,
        help="the result, as float32",
    )


def activation(arguments: argparse.Namespace, default: str = "none") -> Activation:
    chosen: Activation = arguments.activation or default
    return None if chosen == "none" else chosen


def save(result: Array, place: Place, path: Path) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        # Given a real file, NumPy writes through C's stdio and misses a disk that fills at the end.
        np.save(SimpleNamespace(write=file.write), place.download(place.view(result)))
    say(f"wrote {path}: float32 {result.shape}, computed on {place.device}")
