/* From a stage's dense weights to wgmma's fragments.
 *
 * wgmma could read them from shared memory itself, but only as 64 consecutive rows. Through
 * registers a warp takes 8 rows of each half, as with FP4, so one epilogue serves both. */
#pragma once

#include "kernels/gemm/stage.cuh"
#include "kernels/ptx/math.cuh"

/* Weights of x's width, whose bytes are already the fragments'. */
template <class T, bool TRANSPOSED> struct DenseStrip {
    /* From one wgmma's address to the next. Under the swizzle, such bits are flipped, not added. */
    static constexpr uint32_t STEP = TRANSPOSED ? 16 * WM_SLAB_BYTES : 32;
    /* Stale weights could be NaN, so padding meets its own zeros: the end of x's first line. */
    static constexpr uint32_t ZEROS = WM_SLAB_BYTES - 16;
    uint32_t at; /* what this lane gives ldmatrix, among the weights, for the first wgmma */

    DEVICE void start(const wm_gemm_params &, const Place &, int, int row) {
        const uint32_t line = lane_index() % 8, half = lane_index() / 8 % 2;
        const uint32_t later = lane_index() / 16, first_row = row & ~7;
        at = half * T::weight_bytes / 2 +
             (TRANSPOSED
                  ? swizzled(first_row / WM_SLAB * T::k + 8 * later + line, first_row % WM_SLAB / 8)
                  : swizzled(first_row + line, later));
    }

    DEVICE void read(const wm_gemm_params &, Fragments &out, Stage stage, int word) const {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const int column = 16 * (2 * word + i);
            const bool is_padding =
                T::must_transpose_weights && column >= T::box_depth && column >= stage.depth;
            load_matrices<TRANSPOSED>(
                out[i], stage.address +
                            (is_padding ? ZEROS : T::weights_at + (at ^ (2 * word + i) * STEP)));
        }
    }
};

/* FP8 weights for 16-bit x. A wgmma takes one chunk of each row. */
template <class T, class Op> struct Fp8Strip {
    uint32_t at;

    DEVICE void start(const wm_gemm_params &, const Place &, int, int row) {
        at = swizzled(row, 0) + lane_index() % 4 * 2;
    }

    DEVICE void read(const wm_gemm_params &, Fragments &out, Stage stage, int word) const {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const uint32_t chunk = stage.address + T::weights_at + (at ^ (2 * word + i) * 16);
#pragma unroll
            for (int r = 0; r < 4; r++)
                out[i][r] = widen_pair<Op::a, Op::b>(
                    load_shared_half(chunk + r % 2 * T::weight_bytes / 2 + r / 2 * 8));
        }
    }
};
