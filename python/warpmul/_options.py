"""The settings of a product, and the ways to run one."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

Strategy: TypeAlias = Literal["two_pass", "sequential", "interleaved"]
Precision: TypeAlias = Literal["tf32", "split", "fast"]
Origin: TypeAlias = Literal["model", "cache", "stale"]

STRATEGIES: tuple[Strategy | None, ...] = (None, "two_pass", "sequential", "interleaved")
PRECISIONS: tuple[Precision | None, ...] = (None, "tf32", "split", "fast")  # As wm_precision.
ACTIVATIONS = (None, "silu", "gelu", "gelu_tanh", "relu", "relu2")  # In wm_activation's order.
_CLAMPED_SWIGLU = 6
ORIGINS: tuple[Origin, ...] = ("model", "cache", "stale")  # In wm_origin's order.


@dataclass(frozen=True)
class ClampedSwiGLU:
    """p * sigmoid(alpha * p) * (clamp(up, -limit, limit) + beta), with p = min(gate, limit).

    gpt-oss uses ClampedSwiGLU(1.702, 1, 7).
    """

    alpha: float
    beta: float
    limit: float


Activation: TypeAlias = str | ClampedSwiGLU | None


def encode_activation(activation: Activation) -> tuple[int, tuple[float, float, float]]:
    if isinstance(activation, ClampedSwiGLU):
        return _CLAMPED_SWIGLU, (activation.alpha, activation.beta, activation.limit)
    if not isinstance(activation, str | None) or activation not in ACTIVATIONS:
        names = ", ".join(filter(None, ACTIVATIONS))
        raise ValueError(
            f"activation is {activation!r}; it must be one of {names}, a ClampedSwiGLU or None"
        )
    return ACTIVATIONS.index(activation), (0, 0, 0)


@dataclass(frozen=True)
class Options:
    """Narrows the planner's choice; None leaves a field to it."""

    precision: Precision | None = None
    """What a GPU may give up for speed: "tf32" or "split" in float32, and "fast" in FP8."""
    batch_invariant: bool = False
    """A row's bits depend neither on the number of rows nor on the other rows."""
    strategy: Strategy | None = None
    """How a gated product is run."""
    stages: int | None = None
    """GPU: the depth of the ring of loads."""
    kernel: str | None = None
    """A name from `candidates`."""
    _: KW_ONLY
    cluster: int | None = None
    """GPU: the blocks that share each load of x."""
    split: int | None = None
    """GPU: the most pieces that a tile is cut into along K."""
    constant_weights: bool = False
    """GPU: a promise that nothing queued on the stream writes the weights or their scales."""

    def __post_init__(self) -> None:
        for name, choices in (("precision", PRECISIONS), ("strategy", STRATEGIES)):
            if (choice := getattr(self, name)) not in choices:
                names = ", ".join(filter(None, choices))
                raise ValueError(f"{name} is {choice!r}; it must be one of {names}, or None")
        if not isinstance(self.kernel, str | None):
            raise TypeError(f"kernel is {self.kernel!r}; it must be a name or None")
        for name in ("stages", "cluster", "split"):
            value = getattr(self, name)
            if isinstance(value, np.integer):
                object.__setattr__(self, name, int(value))
            elif not isinstance(value, int | None):
                raise TypeError(f"{name} is {value!r}; it must be an integer or None")
            if value is not None and not 1 <= value < 2**31:
                raise ValueError(f"{name} is {value}; it must be from 1 to 2**31 - 1, or None")


def encode_options(options: Options | None) -> tuple[str | None, int, int, int, int, bool, int]:
    options = Options() if options is None else options
    if not isinstance(options, Options):
        raise TypeError(f"options must be a warpmul.Options, not {type(options).__name__}")
    return (
        options.kernel,
        STRATEGIES.index(options.strategy),
        options.stages or 0,
        options.cluster or 0,
        options.split or 0,
        options.batch_invariant,
        PRECISIONS.index(options.precision),
    )


def has_constant_weights(options: Options | None) -> bool:
    """To the library this is a field of the problem, not an option."""
    return isinstance(options, Options) and options.constant_weights


@dataclass(frozen=True)
class Candidate:
    """One way to run a product. Passing its `options` to the product selects it."""

    options: Options
    tile: tuple[int, int, int]
    blocks: int
    registers: int
    shared_bytes: int
    launches: int
    workspace_bytes: int
    predicted_us: float
    wave_efficiency: float
    """GPU: the share of block slots that are busy."""
    tile_efficiency: float
    """GPU: the share of each tile's arithmetic that is not padding."""
    memory_us: float
    """GPU: the time that the memory limit alone would take."""
    compute_us: float
    """GPU: the time that the tensor and decoding limit alone would take."""
    origin: Origin = "model"
    """What ranked it: "cache" for a tuned winner, "stale" if that winner cannot run this."""


def decode_candidate(fields: tuple[Any, ...], asked: Options) -> Candidate:
    kernel, strategy, stages, cluster, split, *rest, origin = fields
    options = replace(
        asked,
        strategy=STRATEGIES[strategy],
        stages=stages or None,
        kernel=kernel,
        cluster=cluster or None,
        split=split or None,
    )
    return replace(Candidate(options, *rest), origin=ORIGINS[origin])
