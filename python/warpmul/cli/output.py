"""Output is built aside, and takes its name only if all goes well."""

import argparse
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .matrix_files import reader_for

_SUFFIXES = (".npy", ".json", ".safetensors")  # With sparse matrices', all that commands read.


@contextmanager
def _draft(path: Path, beside: Path) -> Iterator[Path]:
    """A free name, on the file system of the folder `beside`. What is left under it is removed."""
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".warpmul-", dir=beside)
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None
    with scratch:
        try:
            yield Path(scratch.name, "draft")
        except OSError as error:
            if error.filename:
                raise
            raise OSError(f"cannot write {path}: {error.strerror or error}") from None


def _replace(target: Path, draft: Path) -> None:
    if target.exists():
        shutil.copymode(target, draft)
    draft.replace(target)


def file_name(suffix: str, text: str) -> Path:
    """A name of another format asks for what is not written, or is an input's by mistake."""
    if text.endswith("/"):
        raise argparse.ArgumentTypeError(f"{text} names a folder, but the output is one file")
    if reader_for(text) or (text.lower().endswith(_SUFFIXES) and not text.lower().endswith(suffix)):
        raise argparse.ArgumentTypeError(f"{text} names another format; the output is {suffix}")
    return Path(text)


def check_file(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    if path.exists() and not path.stat().st_mode & stat.S_IWUSR:  # A rename would not mind.
        raise ValueError(f"cannot write {path}: it is read-only")
    if not (folder := path.resolve().parent).is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {folder}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name to write a file under."""
    target = path.resolve()
    with _draft(path, target.parent) as draft:
        yield draft
        _replace(target, draft)


@contextmanager
def filling(path: Path) -> Iterator[Path]:
    """A folder to write the files of `path` in, which is made if need be.

    One that exists is never itself replaced: it may be a mount point, or the current folder.
    """
    target = path.resolve()
    nearest = next(each for each in (target, *target.parents) if each.exists())
    with _draft(path, nearest) as draft:
        new = target.relative_to(nearest)
        (draft / new).mkdir(parents=True)
        yield draft / new
        if new.parts:
            (draft / new.parts[0]).rename(nearest / new.parts[0])
            return
        files = list(draft.iterdir())
        for file in files:
            check_file(target / file.name)
        for file in files:
            _replace(target / file.name, file)
