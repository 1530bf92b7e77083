"""Takes every GPU figure that the manual gives.

Each measurement leaves NAME.log in the folder and, but for Nsight Compute's, NAME.json.
"""

import argparse
import os
import random
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import NamedTuple

from warpmul.cli.bench import PROGRAM
from warpmul.cli.runs import read_run

SUITES = ("dense", "dual", "linear", "single", "grouped", "dense_extras", "joint", "bsr")
MATRICES = (
    *(f"{name}.mtx" for name in ("bcsstk13", "bcsstk14", "dwt_992", "cryg2500")),
    "dlmc_transformer_mag90_enc0_ffn1.smtx",
)
CUBE = "4096x4096x4096"
BRIEF = "--pause 5 --samples 5"
BOTH_WAYS = f"--kernels auto,dense {BRIEF}"
SLOWEST_ALLOWED = 1.1  # A sparse call's time over our dense one's.


class Measurement(NamedTuple):
    command: list[str]
    saves_json: bool = True
    portable: bool = False  # On the sm80 kernels.


def bench(options: str, *more: str, portable: bool = False) -> Measurement:
    command = [sys.executable, "-m", "warpmul", "bench", "--device", "cuda"]
    return Measurement([*command, *options.split(), *more], portable=portable)


def beside_torch(name: str) -> Measurement:
    return Measurement([sys.executable, str(Path(__file__).with_name(f"{name}_beside_torch.py"))])


def profile(kernel: str, shape: str) -> Measurement:
    ncu = f"ncu --clock-control none -k regex:{kernel} -c 1 --set full --page raw --csv"
    once = f"{shape}:route=sparse --device cuda --no-peer --samples 1"
    return Measurement([*ncu.split(), str(PROGRAM), *once.split()], saves_json=False)


# ---- Sparse shapes -------------------------------------------------------------------------------


def sparse_x(sizes: str, rows: int, density: float, dtype: str = "fp16") -> str:
    return f"{sizes}:{dtype}:w_transposed:x_pattern={_pattern(rows, density, dtype)}"


def sparse_w(sizes: str, rows: int, density: float, dtype: str = "bf16") -> str:
    return f"{sizes}:{dtype}:w_pattern={_pattern(rows, density, dtype)}"


def joint(sizes: str, rows: int, density: float) -> str:
    return f"{sparse_x(sizes, rows, density, 'fp32')}:w_pattern=32x1@{density}"


def _pattern(rows: int, density: float, dtype: str) -> str:
    return f"{rows}x{1 if dtype == 'fp32' else rows}@{density}"


def _pairs(densities: Mapping[int, tuple[float, ...]]) -> list[tuple[int, float]]:
    return [(rows, density) for rows, each in densities.items() for density in each]


def crossovers() -> Iterator[str]:
    """Round the density at which dense takes over."""
    blocks = {
        16: (0.06, 0.1, 0.13, 0.16),
        32: (0.12, 0.18, 0.23, 0.28),
        64: (0.35, 0.42, 0.5, 0.56),
        128: (0.6, 0.7, 0.8, 0.9),
    }
    for block in _pairs(blocks):
        for sizes in (CUBE, "2048x2048x2048", "1024x1024x1024", "4096x128x4096", "8192x1024x1024"):
            yield sparse_x(sizes, *block)
        for sizes in (CUBE, "16x4096x4096", "256x8192x2048", "8192x1536x576", "1024x4096x4096"):
            yield sparse_w(sizes, *block)
    slices = _pairs({64: (0.75, 0.85, 0.92), 8: (0.55, 0.65, 0.75)})
    for piece, sizes in product(slices, (CUBE, "1024x1024x1024", "2048x256x2048")):
        yield sparse_x(sizes, *piece, "fp32")
        yield joint(sizes, *piece)


def few_rows() -> Iterator[str]:
    blocks = {16: (0.08, 0.13), 32: (0.15, 0.23), 64: (0.3, 0.42, 0.5), 128: (0.5, 0.65, 0.78)}
    for block, m in product(_pairs(blocks), (1, 16, 48, 80, 144)):
        yield sparse_w(f"{m}x4096x4096", *block)
        yield sparse_w(f"{m}x4096x14336", *block)
        yield sparse_x(f"4096x{m}x4096", *block)
    for rows, density, m in product((8, 64), (0.1, 0.3, 0.6), (1, 16, 80, 256)):
        yield sparse_w(f"{m}x4096x4096", rows, density, "fp32")
        yield sparse_x(f"4096x{m}x4096", rows, density, "fp32")


def small_products() -> Iterator[str]:
    """Where launches are much of the time."""
    blocks = {16: (0.05, 0.1), 32: (0.05, 0.2), 64: (0.1, 0.25, 0.5), 128: (0.1, 0.5, 0.75)}
    for m, n in product((1, 16, 64, 192), (4096, 2048, 1024)):
        for block in _pairs(blocks):
            yield sparse_w(f"{m}x{n}x{n}", *block)
        for piece in product((8, 64), (0.1, 0.3, 0.55)):
            yield sparse_w(f"{m}x{n}x{n}", *piece, "fp32")
    for n, rows, density in product((256, 512, 1024), (8, 64), (0.1, 0.3, 0.5)):
        yield joint(f"{n}x{n}x{n}", rows, density)
    for m, rows, density in product((24, 40, 100), (8, 64), (0.45, 0.6)):
        yield sparse_w(f"{m}x4096x4096", rows, density, "fp32")


def other_layers() -> Iterator[str]:
    """Drawn at random, round the crossovers. Keep these out of any fit of the cost model."""
    draw = random.Random(0)
    crossover = {
        "bf16": {16: 0.13, 32: 0.25, 64: 0.48, 128: 0.76},
        "fp32": {8: 0.56, 64: 0.72},
    }
    sides = (768, 1280, 2048, 3584, 5120, 6912, 8960)
    for dtype in draw.choices(("bf16", "bf16", "fp32"), k=200):
        rows, density = draw.choice(list(crossover[dtype].items()))
        pattern = rows, round(density * draw.uniform(0.5, 1.25), 2), dtype
        m, (n, k) = round(2 ** draw.uniform(0, 10)), draw.choices(sides, k=2)
        as_x, as_w = sparse_x(f"{n}x{m}x{k}", *pattern), sparse_w(f"{m}x{n}x{k}", *pattern)
        yield draw.choice((as_x, as_w))


BESIDE_DENSE = {
    shapes.__name__: shapes for shapes in (crossovers, few_rows, small_products, other_layers)
}


def beside_dense(path: Path) -> str:
    """Of a run with --kernels auto,dense, in which every shape passed."""
    results = read_run(path).results
    ratios = []
    for chosen, dense in zip(results[::2], results[1::2], strict=True):
        assert chosen.us
        assert dense.us
        ratios.append((chosen.us / dense.us, chosen.layer.argument(chosen.m)))
    over = sum(ratio > SLOWEST_ALLOWED for ratio, _ in ratios)
    worst, shape = max(ratios)
    return f"{over} of {len(ratios)} over {SLOWEST_ALLOWED}x dense; {worst:.2f}x at {shape}"


# ---- The measurements, by page -------------------------------------------------------------------


def performance() -> dict[str, Measurement]:
    linear, fp8 = "--suite linear --no-peer --pause 30", f"{CUBE}:fp8"
    options = {
        "no_option": "",
        "fp16_x": "--x-type fp16",
        "mxfp4": "--w-type mxfp4",
        "row_scales": "--scale-layout row",
        "volatile_weights": "--volatile-weights",
        "batch_invariant": "--batch-invariant",
    }
    layers = ("10240x8192", "5120x12800", "1536x7168", "12288x4096", "2880x4096")
    return {
        **{name: bench(f"{linear} --samples 7 {option}") for name, option in options.items()},
        "batches": bench("1x4096x7168:x=nvfp4:batch=8 1x7168x2048:x=nvfp4:batch=4"),
        "odd": bench(
            "256x8192x48,64,720,768 4096x8192x720,768 256x1,8x4096 4096x1187,1184x4096 "
            "--scale-layout row --pause 10"
        ),
        "layers_of_experts": beside_torch("moe"),
        "fp8": bench(
            f"{fp8}:x=fp8:out=bf16:fast {fp8}:x=fp8:out=bf16:scaling=block {fp8} "
            f"{fp8}:scaling=block 16x4096x4096:fp8:scaling=block"
        ),
        "narrow": bench(f"4096x1,16,256x4096:fp32 4096x1,16,64x4096:bf16 {BRIEF}"),
        "tiles": bench("8192x8192x8192:bf16 --candidates 14 --split 1 --samples 3 --pause 30"),
        "ablation": bench("--suite dual --ablate --pause 20"),
        "cost_model": bench(
            "--tune --no-save --candidates 60 --pause 1 --no-peer",
            *(f"3,24,100,200,333,1000x{layer}" for layer in layers),
        ),
        "host_cost": bench("1,16,256x4096x7168 --host-cost --no-peer --pause 1"),
        "python_host_cost": beside_torch("host"),
        "portable": bench(linear, portable=True),
        "portable_dense": bench(f"{CUBE}:bf16 {CUBE}:fp32", portable=True),
        "whole_model": beside_torch("llama"),
    }


def sparse_performance(layer: str, matrices: Path) -> dict[str, Measurement]:
    study = f"{BRIEF} --no-sparse-peer"
    sizes = f"{study} --blockwise 64 --sparsity 0.25 --kernels joint64 --sizes"
    sweep = "--kernels auto,dense --no-peer --pause 3 --samples 5 --sample-us 400"
    masks = ("causal", "causal+window1024", "window256+global64")
    return {
        "study": bench(f"{study} --sizes 4096 --columns --blockwise --random"),
        "sizes": bench(f"{sizes} 1024,2048,4096,8192"),
        "cold_start": bench(f"{sizes} 1024,4096 --cold-start"),
        "few_tokens": bench(
            f"{BOTH_WAYS} --no-sparse-peer",
            *(sparse_w("1,16,256x4096x4096", rows, 0.25, "fp32") for rows in (64, 8)),
        ),
        **{name: bench(sweep, *shapes()) for name, shapes in BESIDE_DENSE.items()},
        "pruned": bench(
            f"{BOTH_WAYS} --prune 0.5,0.25,0.1 --block 64x64 --tokens 8192", f"--pattern={layer}"
        ),
        "uneven": bench(
            BOTH_WAYS,
            *(f"8192x128x8192:fp16:w_transposed:x_pattern=64x64@{mask}" for mask in masks),
            f"{sparse_x(CUBE, 64, 0.1)}+skewed",
            sparse_w("16x4096x14336", 32, 0.25),
        ),
        "matrices": bench(BOTH_WAYS, *(f"--pattern={matrices / name}" for name in MATRICES)),
        **{
            f"profile_slices{rows}": profile(f"slices_{rows}x32", joint(CUBE, rows, 0.25))
            for rows in (64, 8)
        },
        **{
            f"profile_blocks{rows}": profile("_sparse", sparse_x(CUBE, rows, density))
            for rows, density in ((16, 0.1), (64, 0.25), (128, 0.25))
        },
    }


def measurements(layer: str, matrices: Path) -> dict[str, Measurement]:
    """The rows that near the power cap come first, and the load that heats the card comes last."""
    return {
        **{suite: bench(f"--suite {suite}") for suite in SUITES},
        **sparse_performance(layer, matrices),
        **performance(),
        "sustained": bench("8192x8192x8192:bf16 --sustained 5"),
    }


def take(name: str, measurement: Measurement, folder: Path) -> bool:
    saved, began = folder / f"{name}.json", time.monotonic()
    command = [*measurement.command, *(["-o", str(saved)] if measurement.saves_json else [])]
    family = {"WARPMUL_GPU_KERNELS": "sm80"} if measurement.portable else {}
    with (folder / f"{name}.log").open("w", encoding="utf-8") as log:
        print(shlex.join(command), file=log, flush=True)
        try:
            passed = not subprocess.call(command, stdout=log, stderr=log, env=os.environ | family)
        except OSError as error:
            print(error, file=log)
            passed = False
    verdict = "FAILED" if not passed else beside_dense(saved) if name in BESIDE_DENSE else "ok"
    print(f"{name:20}{time.monotonic() - began:4.0f} s  {verdict}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="take just these")
    parser.add_argument(
        "--layer",
        default="SmolLM2-135M-Instruct:model.layers.7.mlp.up_proj",
        help="the layer to prune, as CHECKPOINT:NAME (%(default)s)",
    )
    parser.add_argument(
        "--matrices",
        type=Path,
        default=os.environ.get("WARPMUL_MATRICES", "matrices"),
        help=f"the folder with {', '.join(MATRICES)} (WARPMUL_MATRICES, or else matrices)",
    )
    given = parser.parse_args()
    known = measurements(given.layer, given.matrices)
    if unknown := [name for name in given.only or () if name not in known]:
        parser.error(f"{unknown[0]!r} is none of {', '.join(known)}")
    given.folder.mkdir(parents=True, exist_ok=True)
    return int(sum(not take(name, known[name], given.folder) for name in given.only or known) > 0)


if __name__ == "__main__":
    sys.exit(main())
