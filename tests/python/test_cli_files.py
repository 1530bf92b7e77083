"""For every command that has files: reading them as people save them, and writing them safely."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import warpmul as wm
from files import read_all, save, save_shards, snapshot
from programs import environment, python

QUICK = ("--samples", "1", "--sample-us", "1", "--pause", "0", "--no-peer", "--device", "cpu")
X = np.arange(-128, 128, dtype="f").reshape(8, 32) % 7
TENSORS = {f"{name}.weight": X + number for number, name in enumerate("abc")}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    save(Path("model/model.safetensors"), TENSORS)
    return tmp_path


@pytest.fixture
def run(cli):
    def run(*arguments):
        status, output, errors = cli(*arguments)
        assert status == 0, errors
        return output

    return run


# ---- Reading -------------------------------------------------------------------------------------


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f2", ">f2", ">f4", "<f8", ">f8", "g", "u1", ">i2", "<i8", "?"])
def test_npy_in_every_role(cli, device, dtype, order):
    x, bias, add = (np.array(each, dtype, order=order) for each in (X, X[0, :8], X[:, :8]))
    for name, array in {"x": x, "bias": bias, "add": add}.items():
        np.save(name, array)
    words = "matmul x.npy x.npy --transpose-b --bias bias.npy --add add.npy -o y.npy --device"
    assert cli(*words.split(), device)[::2] == (0, "")
    assert np.array_equal(np.load("y.npy"), x.astype(float) @ x.astype(float).T + bias + add)


@pytest.mark.parametrize("name", ["é ü 模型 12:30", "[x]*{y}%s$z", "a\udce9"])
def test_any_name_serves_every_command(run, name):
    """The last is Latin-1, on a system that expects UTF-8."""
    pytest.importorskip("matplotlib", reason="matplotlib is not installed")
    Path(name).mkdir()
    x, matrix, y, times = (f"{name}/{name}.{end}" for end in ("npy", "mtx", "out", "json"))
    model, packed, plots = (f"{name}/{name}{number}" for number in range(3))
    shutil.copy("x.npy", x)
    shutil.copytree("model", model)
    scipy.io.mmwrite("x.mtx", sp.coo_array(X))
    shutil.copy("x.mtx", matrix)

    run("matmul", x, matrix, "--transpose-b", "-o", y)
    assert np.array_equal(np.load(y), X @ X.T)
    run("linear", x, f"{model}:b", "-o", y)
    assert np.array_equal(np.load(y), X @ (X + 1).T)
    run("quantize", model, "-o", packed)
    assert json.loads(run("inspect", packed, "--json"))["path"] == str(Path(packed).absolute())
    run("bench", "--checkpoint", packed, "--pattern", matrix, "--tokens", 2, *QUICK, "-o", times)
    run("tune", "--pattern", f"{model}:a", "--tokens", 2, "--no-save", *QUICK)
    run("report", times, "-o", plots, "--format", "svg", "--compare", times)
    assert Path(plots, "roofline.svg").stat().st_size


def test_a_name_that_the_terminal_cannot_show():
    words = ["-m", "warpmul", "linear", "x.npy", "x.npy", "-o", "é.npy"]
    assert r"wrote \xe9.npy" in python(*words, PYTHONIOENCODING="ascii").stdout


def test_a_checkpoint_as_a_file_shards_or_a_folder(run):
    save(Path("lone/weights.safetensors"), TENSORS)
    save_shards(Path("shards"), TENSORS)
    (save_shards(Path("bare"), TENSORS) / "model.safetensors.index.json").unlink()
    Path("bare/._model.safetensors").write_text("what macOS leaves on other file systems")
    Path("linked").mkdir()  # As in the Hub's cache.
    for number, path in enumerate(sorted(Path("shards").iterdir())):
        Path("linked", path.name).symlink_to(f"../{shutil.copy(path, f'blob{number}')}")
    index = Path("shards/model.safetensors.index.json")
    index.write_text(json.dumps(json.loads(index.read_text()), indent=1), "utf-8-sig", None, "\r\n")

    found = set()
    forms = ("model/", "lone", "lone/weights.safetensors", "shards", index, "bare", "linked")
    for number, form in enumerate(forms):
        run("linear", "x.npy", f"{form}:c", "-o", "y.npy")
        assert np.array_equal(np.load("y.npy"), X @ (X + 2).T)
        assert json.loads(run("inspect", form, "--json"))["bytes"] == 3 * X.nbytes
        run("quantize", form, "-o", f"out{number}")
        found.add(frozenset((n, t.tobytes()) for n, t in read_all(Path(f"out{number}")).items()))
    assert len(found) == 1


def checkpoint_commands(path):
    return [
        ("linear", "x.npy", f"{path}:a", "-o", "y.npy"),
        ("quantize", path, "-o", "out"),
        ("inspect", path),
        ("bench", "--checkpoint", path),
        ("tune", "--checkpoint", path),
    ]


def test_a_download_that_lacks_a_shard_and_its_index(cli_error):
    shards = save_shards(Path("shards"), TENSORS, 3)
    for name in ("model.safetensors.index.json", "model-00002-of-00003.safetensors"):
        (shards / name).unlink()
    for command in checkpoint_commands(shards):
        assert "3 shards, not 2" in cli_error(*command)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_other_kinds_of_file_are_named_and_nothing_is_unpickled(cli_error):
    Path("pointer").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    Path("m.gguf").write_bytes(b"GGUF\3\0\0\0" + bytes(99))
    Path("old").mkdir()
    Path("old/pytorch_model.bin").write_bytes(pickle.dumps(Trap(), 2))
    with zipfile.ZipFile("m.pt", "w") as archive:
        archive.writestr("m/data.pkl", pickle.dumps(Trap(), 2))
    np.save("objects.npy", np.array([Trap()]))
    os.mkfifo("pipe")
    for path, words in {
        "pointer": "git lfs pull",
        "m.gguf": "GGUF",
        "m.pt": "PyTorch's pickles",
        "pipe": "not a regular file",
        "old/pytorch_model.bin": "is not a",
        "objects.npy": "is not a",
    }.items():
        for command in [("matmul", path, "x.npy", "-o", "y.npy"), *checkpoint_commands(path)]:
            line = cli_error(*command)
            assert path in line
            assert words in line
    assert "pickled checkpoints are not read" in cli_error("inspect", "old")
    assert not Path("unpickled").exists()


def test_a_checkpoints_code_is_copied_but_not_run(run):
    Path("model/modeling_own.py").write_text("raise SystemExit('it ran')")
    Path("model/config.json").write_text('{"auto_map": {"AutoModel": "modeling_own.Model"}}')
    run("quantize", "model", "-o", "out")
    run("inspect", "out")
    assert Path("out/modeling_own.py").read_text() == "raise SystemExit('it ran')"


def test_what_would_not_fit_in_memory_is_refused_unread(cli_error):
    """The files are as long as they claim, 4 TiB, but they are all holes."""
    rows, size = 2**20, 2**42
    tensor = {"a.weight": {"dtype": "F32", "shape": [rows, rows], "data_offsets": [0, size]}}
    header = json.dumps(tensor).encode()
    Path("vast.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    with Path("vast.npy").open("wb") as file:
        fields = {"descr": ">f4", "fortran_order": False, "shape": (rows, rows)}
        np.lib.format.write_array_header_1_0(file, fields)
    banner = "%%MatrixMarket matrix coordinate real general\n"
    Path("vast.mtx").write_text(f"{banner}{rows} {rows} {rows**2}\n")
    Path("vast.smtx").write_text(f"{rows}, {rows}, {rows**2}\n")
    for path in Path().glob("vast.*"):
        os.truncate(path, path.stat().st_size + size)
    Path("empty.mtx").write_text(f"{banner}{rows} {rows} 0\n")
    np.save("column.npy", np.ones((rows, 1), "u1"))
    np.save("none.npy", np.ones((rows**2, 1, 0)))
    operands = ("vast.npy", "vast.mtx", "vast.smtx", "vast.safetensors:a")
    for words in (
        *(f"linear x.npy {operand} -o y.npy" for operand in operands),
        *(f"bench --pattern {operand}" for operand in operands),
        "quantize vast.safetensors -o out",
        "linear column.npy column.npy -o y.npy",
        "linear none.npy none.npy -o y.npy",
        "matmul x.npy x.npy --transpose-b --add empty.mtx -o y.npy",
    ):
        assert "would not fit in the" in cli_error(*words.split())
    with pytest.raises(ValueError, match="would not fit"):
        wm.load("vast.safetensors")["a.weight"]
    for path in Path().glob("vast.*"):
        path.unlink()


@pytest.mark.parametrize("source", ["--pattern=x.npy", "--checkpoint=model"])
@pytest.mark.parametrize("tokens", ["1, 2", "1,0", "1k", ""])
def test_bad_tokens_are_named_for_either_source(cli_error, source, tokens):
    assert f"--tokens is {tokens!r}" in cli_error("bench", source, "--tokens", tokens)


def test_a_run_that_was_cut_short_is_announced(cli, run):
    saved = json.loads(run("bench", "1x8x32", *QUICK, "--json"))
    Path("run.json").write_text(json.dumps(saved | {"complete": False}), "utf-16")
    status, _, errors = cli("report", "run.json", "--compare", "run.json")
    assert status == 0
    assert "run.json is from a run that was cut short" in errors


# ---- Writing -------------------------------------------------------------------------------------

WRITERS = [
    "linear x.npy x.npy -o y.npy",
    "matmul x.npy x.npy --transpose-b -o old/roofline.svg",
    "quantize model -o new/out",
    "quantize model -o empty",
    "report run.json --format svg -o new/out",
    "report run.json --format svg -o old",
]
PROGRAM = """
import resource, signal, sys, warpmul.cli
from pathlib import Path
if sys.argv[2] == "report":
    import matplotlib.figure  # It may write a cache of fonts.
exec(sys.argv.pop(1))
warpmul.cli.run()
"""
STOP = """
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
Path.replace = lambda *_: signal.raise_signal(signal.{})
"""


@pytest.fixture
def writer(request, run, folder):
    if request.param.startswith("report"):
        pytest.importorskip("matplotlib", reason="matplotlib is not installed")
        run("bench", "1x8x32", *QUICK, "-o", "run.json")
    for name in ("old", "empty"):
        Path(name).mkdir()
    for name in ("tflops", "roofline"):
        Path(f"old/{name}.svg").write_text("earlier")
    return request.param.split()


@pytest.mark.parametrize("writer", WRITERS[1::2], indirect=True)
def test_a_full_disk_is_an_error_and_changes_nothing(writer, folder):
    """The limit leaves room for a .npy file's header, and not for its values."""
    before, limit = snapshot(folder), "resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))"
    errors = python("-B", "-c", PROGRAM, limit, *writer, status=1).stderr
    assert f"cannot write {writer[-1]}" in errors
    assert snapshot(folder) == before


@pytest.mark.parametrize("writer", WRITERS, indirect=True)
def test_an_interrupt_changes_nothing(cli, writer, folder, monkeypatch):
    """It comes when all has been written, just before that would take its name."""

    def stop(draft, target, rename=Path.rename):
        if ".warpmul-" not in str(target):
            raise KeyboardInterrupt
        return rename(draft, target)

    monkeypatch.setattr(Path, "rename", stop)
    monkeypatch.setattr(Path, "replace", stop)
    before = snapshot(folder)
    assert cli(*writer)[0] == 130
    assert snapshot(folder) == before


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_each_signal_to_stop_is_an_interrupt(name, folder):
    before = snapshot(folder)
    python("-c", PROGRAM, STOP.format(name), *WRITERS[0].split(), status=130)
    assert snapshot(folder) == before


@pytest.mark.parametrize("writer", WRITERS[-1:], indirect=True)
def test_pictures_appear_together_or_not_at_all(cli, writer, folder):
    Path("old/roofline.svg").unlink()
    Path("old/roofline.svg").mkdir()
    before = snapshot(folder)
    assert cli(*writer)[0] == 1
    assert cli(*writer[:-1], "new", "--compare", "absent.json")[0] == 1
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    "writer",
    [
        WRITERS[1],
        WRITERS[-1],
        f"bench 1x8x32 {' '.join(QUICK)} -o old/roofline.svg",
        f"tune 1x8x32 {' '.join(QUICK)} --no-save -o old/roofline.svg",
    ],
    indirect=True,
)
def test_a_read_only_file_is_not_replaced(cli, writer, folder):
    Path("old/roofline.svg").chmod(0o444)
    before = snapshot(folder)
    status, _, errors = cli(*writer)
    assert status == 1
    assert "roofline.svg: it is read-only" in errors
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("matmul x.mtx x.mtx --transpose-b -o x.mtx", "the output is .npy"),
        ("matmul x.mtx x.mtx --transpose-b -o Y.SMTX.gz", "the output is .npy"),
        ("linear x.npy model:a -o model/model.safetensors", "the output is .npy"),
        ("linear x.npy x.npy -o results/", "names a folder"),
        ("bench --pattern x.mtx --tokens 1 -o x.mtx", "the output is .json"),
        ("tune --pattern x.npy --tokens 1 --no-save -o x.npy", "the output is .json"),
    ],
)
def test_an_output_is_not_named_as_what_it_is_not(cli_error, folder, words, cause):
    scipy.io.mmwrite("x.mtx", sp.coo_array(X))
    before = snapshot(folder)
    assert cause in cli_error(*words.split())
    assert snapshot(folder) == before


def test_an_output_keeps_its_mode_and_its_links_and_may_be_an_input(run):
    Path("x.npy").chmod(0o600)
    Path("link.npy").symlink_to("x.npy")
    run("linear", "x.npy", "x.npy", "-o", "link.npy")
    assert np.array_equal(np.load("x.npy"), X @ X.T)
    assert Path("x.npy").stat().st_mode & 0o777 == 0o600


def test_the_current_folder_is_filled_and_not_replaced(run, monkeypatch):
    Path("here").mkdir()
    monkeypatch.chdir("here")
    run("quantize", "../model", "-o", ".")
    assert {path.name for path in Path().iterdir()} == {"config.json", "model.safetensors"}


# ---- Standard output -----------------------------------------------------------------------------


def redirected(words, redirection="", output=None):
    """The status and the errors, with output buffered as it is for users."""
    shell = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-m", "warpmul", *words]
    variables = environment() | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(shell, env=variables, stdout=output, stderr=subprocess.PIPE, text=True)
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    "words", [["--help"], ["inspect", "model"], ["tune", "--help"], ["bench", "1x8x32", *QUICK]]
)
def test_a_closed_pipe_ends_a_command_quietly(words):
    reading, writing = os.pipe()
    os.close(reading)
    assert redirected(words, output=writing) == (141, "")
    os.close(writing)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_output_to_a_full_disk_is_one_error():
    status, errors = redirected(["inspect", "model", "--json"], ">/dev/full")
    assert (status, errors) == (1, "warpmul: error: [Errno 28] No space left on device\n")


def test_a_product_needs_no_standard_output():
    assert redirected(["linear", "x.npy", "x.npy", "-o", "y.npy"], ">&-") == (0, "")
    assert np.array_equal(np.load("y.npy"), X @ X.T)


def test_in_a_log_an_error_follows_the_table_that_it_is_about(run):
    saved = json.loads(run("bench", "1x8x32", *QUICK, "--json", "-o", "old.json"))
    saved["results"][0]["candidates"][0]["median_us"] *= 2
    Path("new.json").write_text(json.dumps(saved))
    assert redirected(["report", "new.json", "--compare", "old.json"], ">log 2>&1")[0] == 1
    assert Path("log").read_text().splitlines()[-1].startswith("warpmul: error: 1 of 1 shapes")
