"""Puts the C library's complaints in the names that the caller used."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ._operation import Operation

_PRODUCT_FIELDS = ("a", "b", "b2", "bias", "bias2", "c", "group_ends", "d")  # In native.h's order.

# Only messages that start so are changed, since others may quote the caller's text.
_ABOUT_A_FIELD = re.compile(r"(member \d+ of the list: )?(problem|args|moe|options)\.")
_FIELD = re.compile(r"\b(?:(?:problem|args|moe)\.|(?=b2\b|b\.))(\w+)(?:\.(\w+))?")


def _renamed(message: str, operation: Operation) -> str:
    """A layer of experts has Python's names already. Axes are not named, as planning moves them."""
    names = dict(zip(_PRODUCT_FIELDS, operation.operands, strict=False))

    def rename(found: re.Match[str]) -> str:
        name, part = names.get(found[1], found[1]), found[2]
        if part in (None, "data") and message.startswith(" is 0x", found.end()):
            return f"{name}'s address"
        if part in (None, "type"):
            return name
        return f"a stride of {name}" if part.endswith("_stride") else f"{name}'s {part}"

    return _FIELD.sub(rename, message)


@contextmanager
def in_callers_names(operation: Operation) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if _ABOUT_A_FIELD.match(str(error)):
            error.args = (_renamed(str(error), operation),)
        raise
