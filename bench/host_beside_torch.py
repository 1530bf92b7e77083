"""Times what a call costs the host: warpmul.linear on NVFP4 weights, beside PyTorch's in BF16.

A sample is a burst of calls that is short enough never to wait for the GPU.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import warpmul as wm

SHAPES = ((1, 4096, 4096), (16, 6144, 4096), (64, 4096, 14336))
BURST, SAMPLES = 64, 31
TOLERANCE = 2**-6  # Of the largest result: a few roundings to BF16.


def call_us(linear: Callable[[Any, Any], Any], x: Any, w: Any) -> float:
    samples = []
    for _ in range(SAMPLES):
        torch.get_device_module(x.device).synchronize()
        began = time.perf_counter()
        for _ in range(BURST):
            linear(x, w)
        samples.append((time.perf_counter() - began) / BURST * 1e6)
    return statistics.median(samples)


def measure(m: int, n: int, k: int, device: str) -> dict[str, Any]:
    x = torch.randn(m, k, dtype=torch.bfloat16, device=device)
    packed = wm.quantize(torch.randn(n, k, device=device), "nvfp4")
    values: Any = packed.dequantize()
    expected = x.double() @ values.double().T
    if not (wm.linear(x, packed) - expected).abs().max() <= TOLERANCE * expected.abs().max():
        raise SystemExit(f"the result is wrong at {m}x{n}x{k}")
    return {
        "shape": f"{m}x{n}x{k}",
        "warpmul_us": call_us(wm.linear, x, packed),
        "torch_us": call_us(torch.nn.functional.linear, x, values.bfloat16()),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, metavar="RUN.json")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this PyTorch cannot use a GPU")
    results = [measure(*shape, "cuda") for shape in SHAPES]
    for row in results:
        print("{shape:16}warpmul {warpmul_us:5.1f} us, PyTorch {torch_us:5.1f} us".format(**row))
    if arguments.output:
        run = {"card": torch.cuda.get_device_name(), "torch": str(torch.__version__)}
        arguments.output.write_text(json.dumps(run | {"results": results}, indent=1), "utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
