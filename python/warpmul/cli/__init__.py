"""The warpmul command."""

import argparse
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from .. import __version__
from . import bench, info, inspect, linear, matmul, quantize, report, tune
from .messages import note

_COMMANDS = {
    "linear": linear,
    "matmul": matmul,
    "quantize": quantize,
    "inspect": inspect,
    "info": info,
    "report": report,
}
# These hand the arguments that they do not know to warpmul-bench.
_TIMING_COMMANDS = {"bench": bench, "tune": tune}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        note(f"error: {message} (see {self.prog} --help)")
        sys.exit(2)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="warpmul", description="Matrix products on FP4, FP8, dense and sparse weights."
    )
    parser.add_argument("--version", action="version", version=f"warpmul {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    for name, module in _TIMING_COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, add_help=False, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename2 or error.filename}: {error.strerror}"
    if isinstance(error, KeyError):
        return str(error.args[0])
    return str(error) or type(error).__name__


def _run_command(arguments: Sequence[str] | None) -> int:
    parser = _parser()
    parsed, others = parser.parse_known_args(arguments)
    if parsed.command in _TIMING_COMMANDS:
        return int(parsed.run(parsed, others))
    if others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    parsed.run(parsed)
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        try:
            return _run_command(arguments)
        finally:
            sys.stdout.flush()  # Here its failure is caught, and in a log it precedes any error.
    except BrokenPipeError:  # As in `warpmul info | head -1`.
        return 128 + signal.SIGPIPE
    except (ValueError, TypeError, KeyError, OSError, RuntimeError, MemoryError) as error:
        note(f"error: {_describe(error)}")
        return 1
    except KeyboardInterrupt:
        note("interrupted")
        return 128 + signal.SIGINT


def run() -> NoReturn:
    # Being told to stop unwinds the stack as Ctrl-C does, which removes partial output.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)
    warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
    nowhere = os.open(os.devnull, os.O_WRONLY)
    sys.stdout = sys.stdout or os.fdopen(nowhere, "w")  # It is None after `>&-`.
    status = main()
    os.dup2(nowhere, sys.stdout.fileno())  # What could not be written must not fail again at exit.
    sys.exit(status)
