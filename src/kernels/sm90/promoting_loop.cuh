/* The main loop for sums that are promoted after each step.
 *
 * While a warpgroup adds, it has nothing in flight, and the others keep the tensor cores busy. They
 * can only if that gap is short. So whatever can be is done under the wgmmas, such as waiting for
 * the next stage, and that stage's weights load during the adds. This takes a ring of two. */
#pragma once

#include "kernels/gemm/promote.cuh"
#include "kernels/sm90/main_loop.cuh"

template <class T> struct PromotingLoop {
    static constexpr int WORDS = 2 * T::slabs;
    /* Registers hold a step's sums for 128 tokens, so wider tiles go in two chunks. */
    static constexpr int CHUNKS = T::tokens > 128 ? 2 : 1, CHUNK_TOKENS = T::tokens / CHUNKS;
    using StepSums = float[CHUNK_TOKENS / 2];
    static_assert(T::strips == 1 && T::loops == 1);

    const wm_gemm_params &p;
    typename T::Stages &ring;
    int row;
    Releaser<T> release;

    DEVICE PromotingLoop(const wm_gemm_params &p, typename T::Stages &ring, int warp)
        : p(p), ring(ring), row(consumer_row<T>(warp)), release(p, ring) {}

    DEVICE void multiply(typename T::Sums &sums, const wm_segment &segment, const Place &place) {
        with_mma<T>(p, [&](auto op) {
            either<false, T::scaled>(has_gatherer<T>(p), [&](auto scales) {
                run<decltype(op), scales.value>(sums[0], segment, place);
            });
        });
    }

    template <class Op, bool SCALES>
    DEVICE void run(float *sums, const wm_segment &segment, const Place &place) {
        Strip<T, Op> strip;
        Fragments weights[WORDS];
        strip.start(p, place, 0, row);
        ring.wait_until_full();
        read(weights, strip);
#pragma unroll 1
        for (uint32_t step = segment.begin; step < segment.end; step++) {
            const bool goes_on = step + 1 < segment.end;
            if (T::math == WM_MATH_split && step % 2)
                multiply_stage<Mma<WM_BF16>, SCALES>(sums, weights, strip, goes_on);
            else
                multiply_stage<Op, SCALES>(sums, weights, strip, goes_on);
        }
    }

    template <class Weights>
    DEVICE void read(Fragments (&weights)[WORDS], const Weights &strip) const {
#pragma unroll
        for (int word = 0; word < WORDS; word++)
            strip.read(p, weights[word], {ring.stage(), 0}, word);
    }

    /* Takes this stage's weights, and if the loop goes on leaves the next one's. */
    template <class Op, bool SCALES, class Weights>
    DEVICE void multiply_stage(float *sums, Fragments (&weights)[WORDS], const Weights &strip,
                               bool goes_on) {
        const uint32_t stage = ring.stage(), empty = ring.empty();
        StepSums step_sums = {};
        pin(weights);
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            const bool is_last = chunk == CHUNKS - 1;
            issue<Op>(step_sums, weights, stage + chunk * CHUNK_TOKENS * WM_SLAB_BYTES);
            const Promoter<T, CHUNK_TOKENS, SCALES> promoter(stage, row, chunk * CHUNK_TOKENS);
            if (is_last) release.own_reads(empty), ring.advance();
            if (is_last && goes_on) ring.wait_until_full();
            wgmma_wait<0>();
            if (is_last) release(empty);
            if (is_last && goes_on) read(weights, strip);
            promoter.add(sums, step_sums);
        }
    }

    template <class Op>
    static DEVICE void issue(StepSums &step_sums, const Fragments (&weights)[WORDS],
                             uint32_t tokens_at) {
        const uint64_t x = wgmma_descriptor(tokens_at, false);
        pin(step_sums);
        wgmma_fence();
        wgmma<Op, false>(step_sums, weights[0][0], x);
#pragma unroll
        for (int i = 1; i < 2 * WORDS; i++)
            wgmma<Op>(step_sums, weights[i / 2][i % 2], x + x_offset<T, Op>(i));
        wgmma_commit();
    }
};
