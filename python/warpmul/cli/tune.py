"""Find each shape's fastest kernel, and save it in the tuning cache."""

import argparse

from . import checkpoint_shapes, patterns
from .bench import add_timing_arguments, run_program, shapes_from_files

_TOKENS = "1,2,4,8,16,32,64,128,256"
_TAKEN = "each distinct layer with its bias, gated pair and layer of experts, or just --op's"
_HELP = f"""{checkpoint_shapes.help_text(_TAKEN, _TOKENS)}
{patterns.HELP}
warpmul tune runs warpmul-bench --tune."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_timing_arguments(parser)


def run(arguments: argparse.Namespace, others: list[str]) -> int:
    with shapes_from_files(arguments, _TOKENS, as_served=True) as shapes:
        return run_program(["--tune", *shapes, *others], arguments.output, _HELP)
