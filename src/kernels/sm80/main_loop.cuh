/* A warp's main loop: both operands go from a stage to registers, and to mma.sync. */
#pragma once

#include "kernels/gemm/fp32_step.cuh"
#include "kernels/gemm/operation.cuh"
#include "kernels/gemm/promote.cuh"
#include "kernels/ptx/mma.cuh"
#include "kernels/sm80/feeder.cuh"

/* 16 rows by 8 tokens, for 32 bytes of x along K. FP8 is widened to FP16, which takes two turns;
 * the compiler widens each fragment once. */
template <class T, class Op>
DEVICE void multiply_fragments(float *sums, const uint32_t (&weights)[4], const uint32_t *x) {
    if constexpr (T::math == WM_MATH_fp8) {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const auto of_weights = widen_pair<Op::a, WM_F16>, of_x = widen_pair<Op::b, WM_F16>;
            const uint32_t *rows = weights + 2 * i;
            mma<WM_F16>(sums,
                        {of_weights(rows[0]), of_weights(rows[1]), of_weights(rows[0] >> 16),
                         of_weights(rows[1] >> 16)},
                        {of_x(x[i]), of_x(x[i] >> 16)});
        }
    } else if constexpr (T::math == WM_MATH_tf32) {
        mma<WM_F32>(sums,
                    {round_to_tf32(weights[0]), round_to_tf32(weights[1]),
                     round_to_tf32(weights[2]), round_to_tf32(weights[3])},
                    {round_to_tf32(x[0]), round_to_tf32(x[1])});
    } else {
        mma<Op::b>(sums, weights, {x[0], x[1]});
    }
}

template <class T> struct MainLoop {
    static constexpr int WORDS = 2 * T::slabs, EIGHTS = T::tokens / 8;
    using StripSums = float[T::tokens / 2];
    using XFragments = uint32_t[EIGHTS][4]; /* for a word's two turns */

    const wm_gemm_params &p;
    typename T::Stages &ring;
    int row;

    DEVICE MainLoop(const wm_gemm_params &p, typename T::Stages &ring, int warp)
        : p(p), ring(ring), row(consumer_row<T>(warp)) {}

    /* Adds a segment's products to the sums, and leaves the shared memory to the epilogue. */
    DEVICE void multiply(typename T::Sums &sums, const wm_segment &segment, const Place &place) {
        with_mma<T>(p, [&](auto op) {
            either<false, T::can_permute>(p.permutes_x, [&](auto permutes) {
                run<decltype(op), permutes.value, 0>(sums, segment, place);
                if constexpr (T::loops == 2)
                    run<decltype(op), permutes.value, 1>(sums, segment, place);
            });
        });
        __syncthreads();
    }

    template <class Op, bool PERMUTES, int LOOP>
    DEVICE void run(typename T::Sums &sums, const wm_segment &segment, const Place &place) {
        Feeder<T, Op, LOOP> feeder(p, ring, segment, place);
        feeder.prime();
        Strip<T, Op> strips[T::strips];
#pragma unroll
        for (int strip = 0; strip < T::strips; strip++)
            strips[strip].start(p, place, LOOP, row + strip * WM_STRIP_COLUMNS);
        if constexpr (!T::sparse) __builtin_assume(segment.begin < segment.end);
#pragma unroll 1
        for (uint32_t step = segment.begin; step < segment.end; step++, ring.advance()) {
            feeder.wait_until_full();
            const Stage stage = {ring.stage(), weight_column<T>(p, step) / WM_SLAB};
            if constexpr (T::math == WM_MATH_fp32) {
                feeder.refill();
                multiply_in_fp32<T>(sums, stage.address, row);
            } else if constexpr (T::promotes) {
                StripSums step_sums[T::strips] = {};
                feeder.refill();
                if (T::math == WM_MATH_split && step % 2)
                    multiply_stage<Mma<WM_BF16>, false>(step_sums, strips, stage, [] {});
                else
                    multiply_stage<Op, false>(step_sums, strips, stage, [] {});
                promote(sums, step_sums, stage.address);
            } else {
                multiply_stage<Op, PERMUTES>(sums + LOOP * T::strips, strips, stage,
                                             [&] { feeder.refill(); });
            }
        }
    }

    DEVICE void promote(StripSums *sums, StripSums *step_sums, uint32_t stage) const {
        either<false, T::scaled>(has_gatherer<T>(p), [&](auto scales) {
#pragma unroll
            for (int strip = 0; strip < T::strips; strip++)
                Promoter<T, T::tokens, scales.value>(stage, row + strip * WM_STRIP_COLUMNS, 0)
                    .add(sums[strip], step_sums[strip]);
        });
    }

    /* `meanwhile` comes after the first word, so that the tensor cores have work while it runs. For
     * FP4 it comes sooner, or ptxas spills. So it does with both turns of a sum together. */
    template <class Op, bool PERMUTES, class Strips, class Meanwhile>
    DEVICE void multiply_stage(StripSums *sums, Strips &strips, Stage stage,
                               Meanwhile meanwhile) const {
#pragma unroll
        for (int word = 0; word < WORDS; word++) {
            Fragments weights[T::strips];
#pragma unroll
            for (int strip = 0; strip < T::strips; strip++)
                strips[strip].read(p, weights[strip], stage, word);
            if (word == 0 && T::fp4) meanwhile();
            XFragments x;
#pragma unroll
            for (int i = 0; i < 2 * EIGHTS; i++) {
                const int turn = i / EIGHTS, eight = i % EIGHTS;
                read_x<Op, PERMUTES>(x, stage.address, word, turn, eight);
#pragma unroll
                for (int strip = 0; strip < T::strips; strip++)
                    multiply_fragments<T, Op>(&sums[strip][4 * eight], weights[strip][turn],
                                              &x[eight][2 * turn]);
            }
            if (word == 0 && !T::fp4) meanwhile();
        }
    }

    /* Reads what this turn of eight tokens needs, unless that came with an earlier one's. If x is
     * not yet in FP4's order, a thread reads the columns whose codes it has, and pairs them
     * likewise. */
    template <class Op, bool PERMUTES>
    static DEVICE void read_x(XFragments &x, uint32_t stage, int word, int turn, int eight) {
        const uint32_t lane = lane_index(), tokens = stage + eight * 8 * WM_SLAB_BYTES;
        uint32_t four[4];
        if constexpr (PERMUTES) {
            if (turn > 0) return;
            load_shared(four, tokens + word / 4 * 2 * T::slab_bytes +
                                  (in_slabs<T>(lane / 4, lane % 4 * 4) ^ word % 4 * 16));
#pragma unroll
            for (int i = 0; i < 4; i++) x[eight][i] = pair_of(four, i);
        } else if constexpr (EIGHTS % 2) {
            if (turn == 0)
                load_matrices<false>(x[eight], tokens + in_slabs<T>(lane % 8, 4 * word + lane / 8));
        } else if (eight % 2 == 0) {
            const uint32_t chunk = 4 * word + 2 * turn + lane / 8 % 2, later = lane / 16;
            load_matrices<Op::b_transposed>(
                four, Op::b_transposed ? stage + eight / 8 * T::k * WM_SLAB_BYTES +
                                             swizzled(8 * chunk + lane % 8, eight % 8 + later)
                                       : tokens + in_slabs<T>(8 * later + lane % 8, chunk));
#pragma unroll
            for (int i = 0; i < 4; i++) x[eight + i / 2][2 * turn + i % 2] = four[i];
        }
    }
};
