/* Some sums may not stay in the tensor cores, which truncate: wgmma keeps only 14 bits of FP8's,
 * and block scales need FP32. Each step's then start from zero, and are added here. */
#pragma once

#include "kernels/gemm/stage.cuh"

/* For one strip, and TOKENS tokens from `first_token` on. It is made while the tensor cores work,
 * which leaves one instruction for each sum once they finish. */
template <class T, int TOKENS, bool SCALES> struct Promoter {
    static constexpr int SUMS = TOKENS / 2, FACTORS = SCALES && T::scales_tokens ? SUMS : 4;
    int first_token;
    float factors[FACTORS] = {};

    DEVICE Promoter(uint32_t stage, int row, int first_token) : first_token(first_token) {
        if (!SCALES) return;
        const uint32_t scales = stage + T::scales_at;
        const uint32_t of_rows[2] = {load_shared(scales + 4 * row),
                                     load_shared(scales + 4 * (T::half_rows + row))};
        uint32_t of_tokens[2] = {__float_as_uint(1), __float_as_uint(1)};
#pragma unroll
        for (int i = 0; i < FACTORS; i++) {
            if (T::scales_tokens && i % 4 == 0)
                load_shared(of_tokens,
                            scales + 4 * (T::rows + first_token + 2 * i + lane_index() % 4 * 2));
            factors[i] = __uint_as_float(of_rows[i / 2 % 2]) * __uint_as_float(of_tokens[i % 2]);
        }
        pin(factors);
    }

    DEVICE void add(float *strip_sums, float (&step_sums)[SUMS]) const {
        float *sums = strip_sums + first_token / 2;
        pin(step_sums);
#pragma unroll
        for (int i = 0; i < SUMS; i++) {
            sums[i] =
                SCALES ? fmaf(step_sums[i], factors[i % FACTORS], sums[i]) : sums[i] + step_sums[i];
            pin(sums[i]);
        }
    }
};
