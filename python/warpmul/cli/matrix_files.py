"""Reads Matrix Market and DLMC files. SciPy is slow to import, so only their readers do that."""

import bz2
import gzip
import io
import re
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._devices import check_fits
from .._sparse_sources import MOST_SIZE

Coordinates: TypeAlias = Any  # A scipy.sparse.coo_array, with no repeats.
Matrix: TypeAlias = NDArray[Any] | Coordinates

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open}
_HEADER_CHARACTERS = 2**20  # So many are read and checked before the rest.


def _check_sizes(rows: int, columns: int) -> None:
    if not (0 <= rows <= MOST_SIZE and 0 <= columns <= MOST_SIZE):
        raise ValueError(f"its header claims {rows} x {columns}; the limit is 2^31 - 1 each way")


# ---- Matrix Market -------------------------------------------------------------------------------
# SciPy's reader stops at the first character that it does not expect, and skips the rest of the
# line: 1,5 and 1D+03 are 1. It crashes on some such lines, and on arrays with no rows, and fills a
# short symmetric array with zeros. So it is given only text that has been tidied and checked.

_INDEX = r"[0-9]+"
_NUMBER = r"-?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e-?[0-9]+)?|nan|inf(?:inity)?)"


def _tidied(text: str) -> tuple[str, str]:
    """The header, through the line of sizes, and the entries. Lines keep their numbers."""
    banner = re.match(r"(\s*)%+ *matrixmarket(.*)", text := text.lower())
    if not banner:
        raise ValueError("it does not start with %%MatrixMarket, in ASCII or UTF-8")
    kind = " ".join(banner[2].split())
    if not kind.isprintable():
        raise ValueError(f"its first line has a control character: {kind[:60]!r}")
    kind = re.sub(r"(unsigned-)?integer", "real", kind)  # An integer's 1e3 would be 1.
    rest = re.sub(r"%.*", "", text[banner.end() :])
    rest = re.sub(r"\+(?<![0-9.]\+)", "", rest)  # It refuses a plus sign.
    rest = "\n" * banner[1].count("\n") + rest + "\n"
    sizes = re.match(r"\s*(.*)", rest)
    assert sizes
    if not sizes[1]:
        raise ValueError("it has no line of sizes in its first MiB")
    if not re.fullmatch(r"[0-9]+([ \t]+[0-9]+){1,2}[ \t]*", sizes[1]):
        raise ValueError(f"its line of sizes is {sizes[1][:60]!r}, not ROWS COLUMNS [ENTRIES]")
    return f"%%MatrixMarket {kind}{sizes[0]}", rest[sizes.end() :]


def _check_entries(header: str, entries: str, fields: dict[str, str], promised: int) -> None:
    """A newline comes before each entry, which is quicker to search for than ^."""
    found = entries.count("\n") - len(re.findall(r"\n[ \t]*$", entries, re.MULTILINE))
    miscount = f"its header claims {promised} entries, but it has {found}"
    if found < promised:
        raise ValueError(f"{miscount}; is it truncated?")
    entry = r"[ \t]+".join(fields.values())
    if wrong := re.search(rf"\n(?![ \t]*(?:{entry}[ \t]*)?$)(.*)", entries, re.MULTILINE):
        number = header.count("\n") + entries.count("\n", 0, wrong.end()) + 1
        raise ValueError(f"line {number} is {wrong[1][:60]!r}, not {' '.join(fields)}")
    if found > promised:
        raise ValueError(miscount)


def _check_one_triangle(listed: Coordinates, symmetry: str) -> None:
    """SciPy mirrors every entry, so one that is listed on both sides would count twice."""
    places = listed.row.astype(np.int64) << 32 | listed.col
    mirrors = listed.col.astype(np.int64) << 32 | listed.row
    both = np.intersect1d(places[places > mirrors], mirrors[places < mirrors])
    if both.size:
        row, column = (index + 1 for index in divmod(int(both[0]), 2**32))
        raise ValueError(
            f"it is {symmetry}, but lists both {row} {column} and {column} {row}; "
            "keep one triangle, or call it general"
        )


def _matrix_market(file: TextIO) -> Matrix:
    from scipy.io import mminfo, mmread

    start = file.read(_HEADER_CHARACTERS) + file.readline(_HEADER_CHARACTERS)
    header, _ = _tidied(start)
    rows, columns, promised, form, field, symmetry = mminfo(io.BytesIO(f"{header}\n".encode()))
    _check_sizes(rows, columns)
    if field == "complex":
        raise ValueError("it holds complex numbers, and only real ones can be multiplied")
    if symmetry != "general" and rows != columns:
        raise ValueError(f"it is {symmetry} but not square: {rows} x {columns}")
    fields = {"ROW": _INDEX, "COLUMN": _INDEX} if form == "coordinate" else {}
    if field != "pattern" or form == "array":
        fields["VALUE"] = _NUMBER
    if form == "array" and symmetry != "general":
        promised = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    check_fits(f"its header claims {promised} entries", 8 * len(fields) * promised)
    entries = _tidied(start + file.read())[1].replace("d", "e")  # Fortran's exponents.
    _check_entries(header, entries, fields, promised)
    if form == "array" and not promised:
        return np.zeros((rows, columns))

    def read_as(symmetry_word: str) -> Matrix:
        text = header.replace(symmetry, symmetry_word, 1) + entries
        return mmread(io.BytesIO(text.encode()), spmatrix=False)

    if form == "coordinate" and symmetry != "general":
        _check_one_triangle(read_as("general"), symmetry)
    return read_as(symmetry)


# ---- DLMC ----------------------------------------------------------------------------------------


def _dlmc(file: TextIO) -> Coordinates:
    """A line of "rows, columns, entries", one of CSR's offsets and one of indices. Values are 1."""
    from scipy.sparse import csr_array

    start = file.read(_HEADER_CHARACTERS)
    header = re.match(r"\s*([0-9]+)[ \t,]+([0-9]+)[ \t,]+([0-9]+)[ \t]*(\n|$)", start)
    if not header:
        raise ValueError("it does not start with ROWS, COLUMNS, ENTRIES, in ASCII or UTF-8")
    rows, columns, promised = map(int, header.groups()[:3])
    _check_sizes(rows, columns)
    count = rows + 1 + promised
    claim = f"its header claims {rows + 1} offsets and {promised} indices"
    check_fits(claim, 8 * count)
    text = start[header.end() :] + file.read()
    # int() would also take 1_0, and the digits of other scripts.
    if wrong := re.search(r"(?<!\S)(?![0-9]{1,18}(?!\S))\S+", text):
        raise ValueError(f"it holds {wrong[0][:60]!r}, which is no offset or index")
    words = text.split()
    if len(words) != count:
        cut = "; is it truncated?" * (len(words) < count)
        raise ValueError(f"{claim}, but it has {len(words)} numbers{cut}")
    offsets, indices = np.split(np.array(words, np.int64), [rows + 1])
    if offsets[0] != 0 or offsets[-1] != promised or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"its offsets must run from 0 to {promised}, and never fall")
    if (past := indices >= columns).any():
        raise ValueError(f"index {indices[past][0]} is out of range for {columns} columns")
    return csr_array((np.ones(promised), indices, offsets), shape=(rows, columns)).tocoo()


# ---- Both ----------------------------------------------------------------------------------------


def _read(parse: Callable[[TextIO], Matrix], path: Path) -> Matrix:
    opener = _OPENERS.get(path.suffix.lower(), open)
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        try:
            matrix = parse(file)
        except (ValueError, OverflowError, EOFError, OSError, zlib.error) as error:
            raise ValueError(f"{path}: {error}") from None
    if not isinstance(matrix, np.ndarray):
        matrix.sum_duplicates()
    return matrix


def reader_for(name: str) -> Callable[[Path], Matrix] | None:
    """None if the name is not of such a file."""
    found = re.search(r"\.(s?)mtx(\.gz|\.bz2)?\Z", name.lower())
    return partial(_read, _dlmc if found[1] else _matrix_market) if found else None
