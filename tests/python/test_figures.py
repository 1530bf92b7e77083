"""The scripts behind the manual's figures, as far as they go without a GPU."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.io import mmwrite
from scipy.sparse import coo_array

import programs
import warpmul as wm
from files import save

BENCH = Path(__file__).parents[2] / "bench"
FIGURES = SimpleNamespace(**runpy.run_path(str(BENCH / "figures.py")))


def test_every_command_gets_as_far_as_the_gpu(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    save(tmp_path / "model.safetensors", {"up.weight": np.ones((256, 256), "float16")})
    for name in FIGURES.MATRICES[:-1]:
        mmwrite(tmp_path / name, coo_array(np.eye(3)))
    (tmp_path / FIGURES.MATRICES[-1]).write_text("1, 1, 1\n0 1\n0\n")
    known = FIGURES.measurements(f"{tmp_path / 'model.safetensors'}:up", tmp_path)
    commands = [each.command for each in known.values() if "--device" in each.command]
    assert len(commands) == len(known) - len(list(BENCH.glob("*_beside_torch.py")))
    for command in commands:
        start = command.index(str(FIGURES.PROGRAM) if command[0] == "ncu" else "bench") + 1
        status, _, errors = cli("bench", *command[start:])
        assert status == 1, errors
        assert "cuda:0 is unavailable" in errors


def test_a_failed_measurement_is_logged_and_the_run_goes_on(tmp_path):
    names = ("dual", "profile_blocks16", "joint")
    arguments = (BENCH / "figures.py", tmp_path, "--only", *names)
    done = programs.python(*arguments, status=1, CUDA_VISIBLE_DEVICES="", PATH="")
    assert done.stdout.count("FAILED") == 3
    assert "cuda:0 is unavailable" in (tmp_path / "joint.log").read_text()
    assert "No such file or directory: 'ncu'" in (tmp_path / "profile_blocks16.log").read_text()


def test_the_slowest_sparse_shape_is_found(cli, tmp_path):
    path, shapes = tmp_path / "run.json", [FIGURES.joint(f"{m}x64x64", 8, 0.5) for m in (8, 16, 24)]
    quick = "--device cpu --kernels auto,dense --no-peer --samples 1 --pause 0"
    assert cli("bench", *quick.split(), *shapes, "-o", path)[0] == 0
    run = json.loads(path.read_text())
    for row in run["results"]:
        slower = {8: 9, 16: 15, 24: 12}[row["m"]]
        row["candidates"][0]["median_us"] = 10 if row["sparse"]["kernels"] == "dense" else slower
    path.write_text(json.dumps(run))
    assert FIGURES.beside_dense(path).startswith("2 of 3 over 1.1x dense; 1.50x at 16x64x64:")


def test_the_hosts_cost_is_timed_only_for_a_right_result(torch_kind, monkeypatch):
    measure = runpy.run_path(str(BENCH / "host_beside_torch.py"))["measure"]
    row = measure(2, 32, 64, torch_kind.device)
    assert min(row["warpmul_us"], row["torch_us"]) > 0
    linear = wm.linear
    for wrong in (1.1, np.nan):
        monkeypatch.setattr(wm, "linear", lambda x, w, by=wrong: linear(x, w) * by)
        with pytest.raises(SystemExit, match="wrong at 2x32x64"):
            measure(2, 32, 64, torch_kind.device)
