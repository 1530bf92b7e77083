"""Time products beside cuBLASLt or OpenBLAS."""

import argparse
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from . import checkpoint_shapes, patterns
from .compare import compare
from .messages import note, say
from .output import check_file, file_name
from .runs import Run, read_run

PROGRAM = Path(__file__).parents[1] / "warpmul-bench"
_TOKENS = "1,16,256"
_OWN_SHAPES = r"--(suite|sizes|sparsity|blockwise|columns|random|kernels)|[0-9,+]+x[0-9]"
_TAKEN = "each distinct shape of its layers; --op gated_linear or moe takes those"
_HELP = f"""{checkpoint_shapes.help_text(_TAKEN, _TOKENS)}
{patterns.HELP}
Regressions
  --compare OLD.json   fail if a shape is over 5% slower; with no shapes, run those of OLD.json"""


def add_timing_arguments(parser: argparse.ArgumentParser) -> None:
    """Those of bench and tune that matter here; all others are warpmul-bench's."""
    checkpoint_shapes.add_arguments(parser)
    patterns.add_arguments(parser)
    parser.add_argument("-o", "--output", type=partial(file_name, ".json"))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_timing_arguments(parser)
    parser.add_argument("--compare", type=Path)


@contextmanager
def shapes_from_files(
    given: argparse.Namespace, tokens: str, as_served: bool
) -> Iterator[list[str]]:
    """The arguments for --checkpoint and --pattern, whose bitmaps last as long as this."""
    if given.tokens is not None and not re.fullmatch(r"(0*[1-9][0-9]*,)+", f"{given.tokens},"):
        raise ValueError(f"--tokens is {given.tokens!r}; it must be like 1,16,256")
    if given.tokens is not None and given.checkpoint is None and not given.pattern:
        raise ValueError("--tokens needs --checkpoint or --pattern")
    with tempfile.TemporaryDirectory() as folder:
        yield [
            *checkpoint_shapes.arguments(given, tokens, as_served),
            *patterns.arguments(given, Path(folder)),
        ]


def run_program(arguments: list[str], output: Path | None, more_help: str) -> int:
    if not PROGRAM.is_file():
        raise ValueError(f"{PROGRAM} is missing; build or install warpmul again")
    if output:
        check_file(output)
        arguments = ["-o", str(output), *arguments]
    sys.stdout.flush()
    status = subprocess.call([PROGRAM, *arguments])
    if status == -signal.SIGPIPE:
        raise BrokenPipeError
    if status < 0:
        raise RuntimeError(f"warpmul-bench was ended by a signal: {signal.strsignal(-status)}")
    if status == 0 and _asks_for_help(arguments):
        print(more_help)
    return status


def _asks_for_help(arguments: list[str]) -> bool:
    return "-h" in arguments or "--help" in arguments


def _repeating(old: Run, given: list[str]) -> list[str]:
    """The earlier run's device, load and shapes, unless the command line has its own."""
    if any(re.match(_OWN_SHAPES, argument) for argument in given):
        return given
    shapes = [result.layer.argument(result.m) for result in old.results]
    if any(word.endswith(".pbm") for each in old.results for word in each.layer.words):
        raise ValueError(
            "the earlier run has patterns from files; give its --pattern options again"
        )
    load = [f"--sustained={seconds}"] if (seconds := old.settings.get("sustained_s")) else []
    load += ["--cold-start"] * bool(old.settings.get("cold_start"))
    return ["--device", old.device, *load, *given, "--", *shapes]


def _run_and_compare(old_path: Path, output: Path | None, given: list[str]) -> int:
    old = read_run(old_path)
    if output and output.exists() and old_path.samefile(output):
        raise ValueError(f"-o would replace {old_path}, which is the run to compare with")
    with tempfile.TemporaryDirectory() as scratch:
        new_path = output or Path(scratch, "run.json")
        status = run_program(_repeating(old, given), new_path, _HELP)
        if status == 0:
            compare(old, read_run(new_path), note if "--json" in given else say)
    return status


def run(arguments: argparse.Namespace, others: list[str]) -> int:
    with shapes_from_files(arguments, _TOKENS, as_served=False) as shapes:
        given = [*shapes, *others]
        if arguments.compare is not None and not _asks_for_help(others):
            return _run_and_compare(arguments.compare, arguments.output, given)
        return run_program(given, arguments.output, _HELP)
