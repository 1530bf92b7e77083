/* A dense operand that TMA cannot read, to packed and zero-padded rows that it can.
 *
 * A thread moves 16 bytes at a time. Lanes lie along whichever axis is contiguous in the source, so
 * that its loads coalesce, or else take a short row each; L2 merges the stores. */
#pragma once

#include "kernels/common/params.h"
#include "kernels/ptx/math.cuh"

constexpr int COPY_PASSES = WM_PREPARE_PIECE_BYTES / (32 * 16);

/* The split mode. With a = head + tail, where the head is a TF32,
 *
 *     a b = head(a) head(b) + tail(a) b + a tail(b) - tail(a) tail(b)
 *
 * The middle terms are 2^-11 of the first, so BF16 is enough for them, at twice TF32's rate, and
 * the last is dropped. 32 columns become a slab of heads, and then a slab of tails and whole values
 * in BF16, in opposite orders for x and the weights. NaN and infinity stay in the head alone. */
struct SplitValue {
    float head, tail = 0, whole = 0;

    explicit DEVICE SplitValue(float value) : head(value + 0.0f) { /* a NaN becomes a quiet one */
        constexpr uint32_t DROPPED = 0x1FFF;
        constexpr float BF16_GREATEST = 0x1.FEp127f;
        if (!wm_is_finite(value)) return;
        whole = fminf(fmaxf(value, -BF16_GREATEST), BF16_GREATEST);
        const uint32_t bits = __float_as_uint(value);
        head = __uint_as_float((bits + (whole == value ? DROPPED / 2 + 1 : 0)) & ~DROPPED);
        tail = value - head;
    }
};

DEVICE void store_split(uint8_t *row, uint32_t column, uint4 bits, bool tails_first) {
    const SplitValue v[4] = {
        SplitValue(__uint_as_float(bits.x)), SplitValue(__uint_as_float(bits.y)),
        SplitValue(__uint_as_float(bits.z)), SplitValue(__uint_as_float(bits.w))};
    uint8_t *slabs = row + uint64_t{column / 32} * 256;
    const uint32_t four = column % 32 / 4;
    uint2 *corrections = reinterpret_cast<uint2 *>(slabs + 128) + four;
    reinterpret_cast<float4 *>(slabs)[four] = {v[0].head, v[1].head, v[2].head, v[3].head};
    corrections[tails_first ? 0 : 8] = {round_to_pair<WM_BF16>(v[0].tail, v[1].tail),
                                        round_to_pair<WM_BF16>(v[2].tail, v[3].tail)};
    corrections[tails_first ? 8 : 0] = {round_to_pair<WM_BF16>(v[0].whole, v[1].whole),
                                        round_to_pair<WM_BF16>(v[2].whole, v[3].whole)};
}

/* Sixteen bytes, of which only the first `valid` values exist. */
template <class Value> DEVICE uint4 read_values(const uint8_t *from, int64_t stride, int valid) {
    constexpr int IN_WORD = 4 / sizeof(Value);
    uint32_t words[4] = {};
#pragma unroll
    for (int i = 0; i < 4 * IN_WORD; i++, from += stride)
        if (i < valid)
            words[i / IN_WORD] |= uint32_t{__ldca(reinterpret_cast<const Value *>(from))}
                                  << i % IN_WORD * 8 * sizeof(Value);
    return {words[0], words[1], words[2], words[3]};
}

template <class Value> DEVICE void copy_values(const wm_rows_to_prepare &p, uint32_t piece) {
    constexpr int VALUES = 16 / sizeof(Value);
    const uint32_t outer = wm_divide(piece, p.row_pieces),
                   inner = wm_remainder(piece, p.row_pieces);
    const uint32_t row = p.row_to_a_lane ? 32 * outer + lane_index() : outer;
    const uint32_t pass_columns = p.row_to_a_lane ? VALUES : 32 * VALUES;
    const uint32_t first =
        inner * COPY_PASSES * pass_columns + (p.row_to_a_lane ? 0 : lane_index() * VALUES);
    if (row >= p.count) return;
    const int32_t place = p.places ? __ldcg(p.places + row) : static_cast<int32_t>(row);
    if (place < 0) return;

    const uint8_t *from = p.data + wm_divide(row, p.m) * p.batch_stride +
                          wm_divide(wm_remainder(row, p.m), p.repeats) * p.row_stride;
    uint4 values[COPY_PASSES];
#pragma unroll
    for (int pass = 0; pass < COPY_PASSES; pass++) {
        const uint32_t column = first + pass * pass_columns;
        const int valid = p.k - column;
        if (p.aligned && valid >= VALUES)
            values[pass] = __ldca(reinterpret_cast<const uint4 *>(from + column * sizeof(Value)));
        else
            values[pass] =
                read_values<Value>(from + column * p.column_stride, p.column_stride, valid);
    }

    const bool splits = sizeof(Value) == 4 && p.splitting != WM_UNSPLIT;
    uint8_t *out = p.out + (static_cast<uint64_t>(place) * p.padded_k * sizeof(Value) << splits);
#pragma unroll
    for (int pass = 0; pass < COPY_PASSES; pass++) {
        const uint32_t column = first + pass * pass_columns;
        if (column >= p.padded_k) break;
        if (splits)
            store_split(out, column, values[pass], p.splitting == WM_SPLIT_X);
        else
            *reinterpret_cast<uint4 *>(out + column * sizeof(Value)) = values[pass];
    }
}

DEVICE void copy_piece(const wm_rows_to_prepare &p, uint32_t piece) {
    if (p.type == WM_F32)
        copy_values<uint32_t>(p, piece);
    else if (wm_is_fp8(p.type))
        copy_values<uint8_t>(p, piece);
    else
        copy_values<uint16_t>(p, piece);
}
