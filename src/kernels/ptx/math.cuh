/* Arithmetic on bits and on pairs of 16-bit floats. */
#pragma once

#include "formats/floats.h"
#include "kernels/ptx/grid.cuh"

/* One instruction; written in C, the compiler merges it with neighbouring masks into more. */
DEVICE uint32_t select_bits(uint32_t mask, uint32_t where_set, uint32_t where_clear) {
    uint32_t bits;
    asm("lop3.b32 %0, %1, %2, %3, 0xE4;"
        : "=r"(bits)
        : "r"(where_set), "r"(where_clear), "r"(mask));
    return bits;
}

/* Byte i of the result is byte (selector >> 4i) % 8 of {high, low}. */
DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    uint32_t bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selector));
    return bytes;
}

/* Subnormal inputs and results are kept. */
template <wm_type TYPE> DEVICE uint32_t multiply_pairs(uint32_t a, uint32_t b) {
    uint32_t product;
    if constexpr (TYPE == WM_F16)
        asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
    else if constexpr (!WM_SM80)
        asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
    else /* adding -0 changes nothing */
        asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(product) : "r"(a), "r"(b), "r"(0x80008000));
    return product;
}

DEVICE uint32_t clamp_f16_pair(uint32_t pair, uint32_t least, uint32_t greatest) {
    asm("max.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(least));
    asm("min.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(greatest));
    return pair;
}

/* One half of a pair in both halves. It becomes an operand selector of the next multiply. */
DEVICE uint32_t broadcast_half(uint32_t pair, int half) {
    uint32_t both;
    if (half)
        asm("{ .reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {h, h}; }" : "=r"(both) : "r"(pair));
    else
        asm("{ .reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {l, l}; }" : "=r"(both) : "r"(pair));
    return both;
}

/* Values i and i + 4 of eight 16-bit ones. */
DEVICE uint32_t pair_of(const uint32_t (&eight)[4], int i) {
    return permute_bytes(eight[i / 2], eight[i / 2 + 2], i % 2 ? 0x7632 : 0x5410);
}

template <wm_type TYPE> DEVICE uint32_t round_to_pair(float low, float high) {
    uint32_t pair;
    if constexpr (TYPE == WM_F16)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* To nearest, with ties away from zero. The tensor cores alone would truncate. The conversion
 * makes infinity of a NaN whose payload it drops, so an add first makes that a quiet one. */
DEVICE uint32_t round_to_tf32(uint32_t bits) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits) + 0.0f));
    return bits;
}

DEVICE float float_from_bits(uint32_t bits, wm_type type) {
    const float half = wm_f16_to_float(bits);
    return type == WM_F16 ? half : __uint_as_float(bits << (type == WM_BF16 ? 16 : 0));
}

/* Unlike fminf and fmaxf, these two let NaN through. */
DEVICE float min_or_nan(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

DEVICE float max_or_nan(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

/* Within 2 units in the last place. */
DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* Within 1 unit in the last place. */
DEVICE float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
