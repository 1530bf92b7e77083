"""What only the C library checks is reported in the caller's names."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import warpmul as wm

X, W = np.ones((4, 64), "f"), np.ones((8, 64), "f")
EXPERTS = wm.quantize(np.ones((2, 64, 64), "f"), "nvfp4")
ROUTING = np.zeros((4, 1), "i"), np.ones((4, 1), "f")
UNALIGNED = np.frombuffer(bytes(1025), "f", 256, 1).reshape(4, 64)


def folded(columns):
    return as_strided(np.zeros(columns + 3, "f"), (4, columns), (4, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wm.linear(X, W, out=folded(8)), "^a stride of out is 4, "),
        (lambda: wm.linear(UNALIGNED, W), "^x's address is 0x"),
        (lambda: wm.linear(X, UNALIGNED), "^w's address is 0x"),
        (lambda: wm.matmul(UNALIGNED, W.T), "^a's address is 0x"),
        (lambda: wm.gated_linear(X, X, UNALIGNED), "^up's address is 0x"),
        (lambda: wm.linear(X, X, UNALIGNED[0, :4]), "^bias's address is 0x"),
        (lambda: wm.linear(X, X, add=UNALIGNED[:, :4]), "^add's address is 0x"),
        (lambda: wm.linear(X, W, alpha=np.inf), "^alpha is inf"),
        (lambda: wm.linear(X, W, None, wm.ClampedSwiGLU(1, 1, 7)), "^activation .* no up$"),
        (lambda: wm.candidates(X, W, options=wm.Options(strategy="two_pass")), " no up$"),
        (lambda: wm.grouped_linear(X, EXPERTS, np.array([3, 2], "i")), r"^group_ends\[1\] is 2"),
        (lambda: wm.grouped_linear([X, UNALIGNED], [W, W]), "^member 1 of the list: x's address"),
        (lambda: wm.moe(X, *[EXPERTS] * 3, *ROUTING, out=folded(64)), "^a stride of out is 4, "),
    ],
)
def test_an_error_names_the_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_callers_text_is_quoted_unchanged():
    with pytest.raises(ValueError, match=r'"problem\.a"'):
        wm.linear(X, W, options=wm.Options(kernel="problem.a"))


@pytest.mark.gpu
@pytest.mark.parametrize("any_kind", ["own-cuda"], indirect=True)
def test_a_gpu_names_the_types_that_it_cannot_multiply(any_kind):
    with pytest.raises(ValueError, match=r"^x is F32 and w is NVFP4; "):
        wm.linear(any_kind.put(X), wm.quantize(any_kind.put(W), "nvfp4"))
