"""Matrix Market and DLMC operands, and the block options."""

import bz2
import csv
import gzip
import os
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import reference
from reference import f64, in_pieces

FOLDER = Path(os.environ.get("WARPMUL_MATRICES", "absent")).resolve()
REAL = sorted(FOLDER.glob("*mtx")) if "WARPMUL_MATRICES" in os.environ else []


def market(kind, *lines):
    return "\n".join([f"%%MatrixMarket matrix {kind}", *lines, ""])


def general(*lines):
    return market("coordinate real general", *lines)


@pytest.fixture
def run(cli, tmp_path, monkeypatch, device):
    """Saves arrays as NAME.npy, runs a command, and returns its result."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **arrays):
        for name, array in arrays.items():
            np.save(name, array)
        status, _, errors = cli(*arguments, "--device", device, "-o", "c.npy")
        assert status == 0, errors
        return np.load("c.npy")

    return run


def check_product(result, a, b):
    """reference.matmul's bound, on SciPy's products of the operands as float32."""
    a, b = (each.astype("f").astype(float) for each in (a, b))
    value, size = (
        each.toarray() if sp.issparse(each) else each for each in (a @ b, abs(a) @ abs(b))
    )
    terms = np.diff(sp.csr_array(a).indptr).max()
    reference.Expected(value, 2**-20 * np.sqrt(terms) * size + 2**-126).check(result)


def read_real(path):
    if path.suffix == ".mtx":
        return scipy.io.mmread(path, spmatrix=False).tocsr()
    sizes, offsets, indices = path.read_text().replace(",", "").splitlines()
    sizes, offsets, indices = ([*map(int, line.split())] for line in (sizes, offsets, indices))
    return sp.csr_array((np.ones(sizes[2]), indices, offsets), shape=sizes[:2])


@pytest.mark.parametrize("path", REAL or [None], ids=lambda path: path and path.name)
def test_real_matrices(run, rng, path):
    if not path:
        pytest.skip("WARPMUL_MATRICES names no folder of matrices")
    a = read_real(path)
    left, right = rng.normal(size=(9, a.shape[0])), rng.normal(size=(a.shape[1], 9))
    check_product(run("matmul", path, "b.npy", b=right), a, right)
    check_product(run("matmul", "a.npy", path, a=left), left, a)
    blocks = ("--a-block", "8x1", "--b-block", "1x32")
    check_product(run("matmul", path, path, "--transpose-b", *blocks), a, a.T)

    with (FOLDER / "expected.tsv").open() as file:
        [known] = (row for row in csv.DictReader(file, delimiter="\t") if row["file"] == path.name)
    sums = f64(run("matmul", path, "b.npy", b=np.ones(a.shape[1])))
    slack = 2**-20 * float(known["sum_abs"])
    assert abs(sums.sum() - float(known["sum"])) <= slack
    weighted = sums @ np.arange(1, len(sums) + 1)
    assert abs(weighted - float(known["sum_row_weighted"])) <= slack * len(sums)


PLAIN = general("% a comment", "2 3 3", "1 1 1.5", "2 1 -2", "2 3 4e2")
VALUES = [[1.5, 0, 0], [-2, 0, 400]]
PATTERN = [[1, 0, 1], [0, 0, 0], [0, 1, 0]]
FORMS = {
    "plain.mtx": (PLAIN, VALUES),
    "zipped.mtx.gz": (gzip.compress(PLAIN.encode()), VALUES),
    "zipped.mtx.bz2": (bz2.compress(PLAIN.encode()), VALUES),
    "UPPER.MTX": (PLAIN.upper(), VALUES),
    "windows.mtx": ("\ufeff" + PLAIN.replace("\n", "\r\n"), VALUES),
    "blank.mtx": ("\n" + PLAIN.replace("\n", "\n \n\n"), VALUES),
    "comments.mtx": (PLAIN.replace("\n", " % x\n% y\n").replace(" % x", "", 1), VALUES),
    "latin.mtx": (PLAIN.replace("a comment", "Müller").encode("latin-1"), VALUES),
    "unended.mtx": (PLAIN.rstrip() + " ", VALUES),
    "fortran.mtx": (general("2 3 3", " 1\t1 +.15D+01", "2 1 -20d-1", "2 3 400."), VALUES),
    "repeats.mtx": (general("2 3 4", "2 3 1", "2 1 -2", "1 1 1.5", "2 3 399"), VALUES),
    "empty.mtx": (general("2 3 0"), np.zeros((2, 3))),
    "nothing.mtx": (general("0 0 0"), np.zeros((0, 0))),
    "integer.mtx": (
        market("coordinate integer general", "1 2 2", "1 1 -7", "1 2 1e3"),
        [[-7, 1e3]],
    ),
    "pattern.mtx": (market("coordinate pattern general", "3 3 3", "1 1", "3 2", "1 3"), PATTERN),
    "symmetric.mtx": (
        market("coordinate real symmetric", "2 2 2", "1 1 3", "2 1 5"),
        [[3, 5], [5, 0]],
    ),
    "either-side.mtx": (
        market("coordinate real symmetric", "3 3 3", "1 2 5", "3 1 2", "3 1 4"),
        [[0, 5, 6], [5, 0, 0], [6, 0, 0]],
    ),
    "skew.mtx": (market("coordinate real skew-symmetric", "2 2 1", "2 1 5"), [[0, -5], [5, 0]]),
    "array.mtx": (market("array real general", "2 3", "1.5", "-2", *"000", "400"), VALUES),
    "triangle.mtx": (market("array integer symmetric", "2 2", *"123"), [[1, 2], [2, 3]]),
    "skew-array.mtx": (market("array real skew-symmetric", "2 2", "5"), [[0, -5], [5, 0]]),
    "no-rows.mtx": (market("array real general", "0 2"), np.zeros((0, 2))),
    "plain.smtx": ("3, 3, 3\n0 2 2 3 \n0 2 1 \n", PATTERN),
    "windows.smtx.gz": (gzip.compress(b"3,3,3\r\n\r\n0 2 2 3\r\n2 0 1"), PATTERN),
    "repeats.smtx": ("1, 2, 3\n0 3\n1 0 1\n", [[1, 2]]),
    "empty.smtx": ("2, 3, 0\n0 0 0\n", np.zeros((2, 3))),
}


def write(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.mark.parametrize("name", FORMS)
def test_files_as_they_are_saved(run, name):
    content, values = FORMS[name][0], np.array(FORMS[name][1])
    write(name, content)
    rows, columns = values.shape
    assert np.array_equal(run("matmul", name, "b.npy", b=np.eye(columns)), values)
    assert np.array_equal(run("matmul", "a.npy", name, a=np.eye(rows)), values)
    assert np.array_equal(run("matmul", name, name, "--transpose-a"), values.T @ values)


@pytest.mark.parametrize(
    ("dtype", "words"),
    [
        ("float32", "--a-block 64x1 --b-block 1x32"),
        ("float32", "--a-block auto --b-block 8x1"),
        ("bfloat16", "--a-type bf16 --a-block 16x16 --b-block 32X32"),
        ("float16", "--b-type fp16 --b-block 128x128"),
    ],
)
@pytest.mark.parametrize("suffix", ["npy", "mtx"])
def test_blocks_and_the_epilogue(run, rng, dtype, words, suffix):
    a, b = (in_pieces(rng, shape, (8, 4), float) for shape in ((70, 133), (133, 45)))
    bias, add = rng.normal(size=45).astype("f"), in_pieces(rng, (70, 45), (1, 1))
    for name, values in {"a": a, "b": b, "add": f64(add)}.items():
        scipy.io.mmwrite(f"{name}.mtx", sp.coo_array(values))
    words += f" --bias v.npy --activation relu --alpha 2 --add add.{suffix}"
    result = run("matmul", f"a.{suffix}", f"b.{suffix}", *words.split(), a=a, b=b, v=bias, add=add)
    reference.matmul(f64(a.astype(dtype)), f64(b.astype(dtype)), bias, "relu", add, 2).check(result)


def test_weights_of_linear(run, rng):
    x, w = rng.normal(size=(2, 3, 50)).astype("f2"), in_pieces(rng, (40, 50), (16, 16), "f2")
    scipy.io.mmwrite("w.mtx", sp.coo_array(f64(w)))
    expected = reference.linear(f64(x), f64(w))
    expected.check(run("linear", "x.npy", "w.mtx", x=x))
    expected.check(run("linear", "x.npy", "w.npy", "--w-block", "16x16", w=w))


def test_narrowing_is_reported(cli, tmp_path):
    (path := tmp_path / "a.mtx").write_text(general("1 1 1", "1 1 0.1"))
    status, _, notes = cli("matmul", path, path, "--device", "cpu", "-o", tmp_path / "c.npy")
    assert status == 0
    assert "a.mtx from float64 to float32" in notes


BAD_FILES = [
    ("a.mtx", general("2 2 1", "3 1 1"), "Line 3: Row index out of bounds"),
    ("a.mtx", general("% c", "", "2 2 1", "1 0 1"), "Line 5: Column index out of bounds"),
    ("a.mtx", general("2 2 1", f"1 {10**30} 1"), "out of range"),
    ("a.mtx", market("coordinate complex general", "2 2 1", "1 1 1 0"), "complex numbers"),
    ("a.mtx", general("2 2 3", "1 1 1"), "claims 3 entries, but it has 1; is it truncated?"),
    ("a.mtx", general("2 2 1", "1 1 1", "2 2 1"), "claims 1 entries, but it has 2"),
    ("a.mtx", general("2 2 2", "1 1 1") + "2 2", "line 4 is '2 2', not ROW COLUMN VALUE"),
    ("a.mtx", general("2 2 1") + "1 1 1.5e", "line 3 is '1 1 1.5e'"),
    ("a.mtx", "\n" + general("2 2 1", "1 1 1,5"), "line 4 is '1 1 1,5'"),
    ("a.mtx", general("2 2 1", "1 1 1.5+100"), "line 3 is"),
    ("a.mtx", general("2 2 1", "1 1 1 2"), "line 3 is"),
    ("a.mtx", general("2 2 1", "1 1 1\0\0"), r"1 1 1\x00"),
    ("a.mtx", general("2 2 1", "1 1 1e300"), "too large for float32"),
    ("a.mtx", general(f"2 2 {10**15}", "1 1 1"), f"claims {10**15} entries"),
    ("a.mtx", general(f"{2**31} 2 0"), "the limit is 2^31 - 1"),
    ("a.mtx", general(f"{10**30} 2 0"), "out of range"),
    ("a.mtx", general("2000000000 2000000000 0"), "K is 2000000000 in a.mtx but 2 in b.npy"),
    ("a.mtx", market("array real general", "99999 99999", "1"), "claims 9999800001 entries"),
    ("a.mtx", market("array real symmetric", "2 2", "1", "2"), "claims 3 entries"),
    ("a.mtx", market("coordinate real symmetric", "2 3 0"), "not square"),
    ("a.mtx", market("coordinate real symmetric", "2 2 2", "1 2 5", "2 1 5"), "both 2 1 and 1 2"),
    ("a.mtx", market("coordinate real skew-symmetric", "2 2 2", "2 1 5", "1 2 -5"), "one triangle"),
    ("a.mtx", general(), "no line of sizes"),
    ("a.mtx", general("# c", "2 2 0"), "its line of sizes is '# c'"),
    ("a.mtx", PLAIN.encode("utf-16"), "in ASCII or UTF-8"),
    ("a.mtx", PLAIN.replace("general", "general\0"), "control character"),
    ("a.mtx", "", "does not start with %%MatrixMarket"),
    ("a.mtx.gz", gzip.compress(PLAIN.encode())[:-12], "ended before"),
    ("a.mtx.gz", PLAIN, "Not a gzipped file"),
    ("a.smtx", "2, 2, 2\n0 1 2\n0 2\n", "index 2 is out of range for 2 columns"),
    ("a.smtx", "2, 2, 2\n0 1 2\n0 -1\n", "'-1', which is no offset or index"),
    ("a.smtx", "1, 20, 1\n0 1\n1_0\n", "'1_0'"),
    ("a.smtx", "1, 20, 1\n0 1\n٣\n", "no offset or index"),
    ("a.smtx", "1, 20, 1\n0 1\n" + "9" * 5000, f"'{'9' * 60}', which"),
    ("a.smtx", "2, 2, 2\n0 3 2\n0 1\n", "offsets must run from 0 to 2"),
    ("a.smtx", "2, 2, 2\n0 1 2\n0", "is it truncated?"),
    ("a.smtx", f"2, 2, {10**15}\n0 1 2\n0 1\n", f"{10**15} indices"),
    ("a.smtx", "2, 2, 2\n0 1 2\n0 1.5\n", "1.5"),
    ("a.smtx", PLAIN, "ROWS, COLUMNS, ENTRIES"),
]


@pytest.fixture
def refusal(cli_error, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("b.npy", np.ones((2, 2)))

    def run(*arguments):
        line = cli_error(*arguments, "--device", "cpu", "-o", "c.npy")
        assert not Path("c.npy").exists()
        return line

    return run


@pytest.mark.parametrize(("name", "content", "words"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_bad_files(refusal, name, content, words):
    write(name, content)
    line = refusal("matmul", name, "b.npy")
    assert name in line
    assert words in line


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("matmul a.mtx b.npy --a-block 4x4", "'4x4' is not 8x1"),
        ("matmul a.mtx b.npy --a-block 16x16", "its block is for fp16 or bf16"),
        ("matmul a.mtx b.npy --b-type bf16 --b-block 1x32", "its block is for fp32"),
        ("matmul a.mtx b.npy --b-type fp8", "b.npy is fp8; a sparse product"),
        ("matmul batch.npy b.npy --a-block 8x1", "batch.npy has 3 axes"),
        ("matmul vast.mtx vast.mtx", "(2000000000, 2000000000), which would not fit"),
        ("matmul b.npy no:such.mtx", "no:such.mtx: No such file"),
        ("linear b.npy a.mtx --up a.mtx", "gated layer takes no sparse operand"),
    ],
)
def test_bad_requests(refusal, arguments, words):
    write("a.mtx", general("2 2 1", "1 1 1"))
    write("vast.mtx", general("2000000000 2000000000 1", "1 1 1"))
    np.save("batch.npy", np.ones((2, 2, 2)))
    assert words in refusal(*arguments.split())
