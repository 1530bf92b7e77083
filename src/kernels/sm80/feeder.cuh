/* The whole block fills the ring with cp.async, a commit to a stage. It fills all but the stage
 * that is being multiplied, so there are at least two, and it starts afresh with each segment. */
#pragma once

#include "kernels/gemm/gather.cuh"
#include "kernels/sm80/boxes.cuh"

/* The instruction takes only a constant. */
template <int MOST> DEVICE void wait_for_all_copy_groups_but(int pending) {
    wait_for_copy_groups<MOST>();
    if constexpr (MOST > 0)
        if (pending < MOST) wait_for_all_copy_groups_but<MOST - 1>(pending);
}

template <class T, class Op, int LOOP> struct Feeder {
    static constexpr int MOST_STAGES = wm_tile_most_stages(T::shape, WM_MAX_PORTABLE_SHARED_BYTES);
    static constexpr int CODES_IN_VALUE = T::fp4 ? 2 : 1;

    const wm_gemm_params &p;
    const Place &place;
    typename T::Stages ring;
    uint32_t step, end;
    Panel<T, T::tokens, T::k, wm_tile_x_value_bytes(T::shape), Op::b_transposed> x;
    Panel<T, T::half_rows, T::box_depth / CODES_IN_VALUE,
          T::weight_bytes * CODES_IN_VALUE / T::rows / T::k, Op::a_transposed, !T::fp4>
        halves[2];
    const uint8_t *scale_rows[2]; /* FP4's: a thread takes a word of one row in each half */

    DEVICE Feeder(const wm_gemm_params &p, const typename T::Stages &ring,
                  const wm_segment &segment, const Place &place)
        : p(p), place(place), ring(ring), step(segment.begin), end(segment.end) {
        x.start(p.x_map, T::sparse ? 0 : place.first_token, p.x_is_shared ? 0 : place.batch);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const wm_weights &w = p.weights[T::side(LOOP, half)];
            halves[half].start(weight_map(half), place.first_row(half),
                               w.batch_stride ? place.batch : 0);
            if constexpr (T::fp4) {
                scale_rows[half] = wm_scale_row(&w.scales, place.batch,
                                                weight_row(p, place.first_row(half) + scale_row()));
                pin(scale_rows[half]);
            }
        }
    }

    /* Gets ahead, once no warp still uses the shared memory. */
    DEVICE void prime() {
        __syncthreads();
#pragma unroll 1
        for (int i = 0; i < ring.depth - 1; i++) refill();
    }

    /* Returns when the oldest stage has landed, and every warp has left the one before it. */
    DEVICE void wait_until_full() const {
        wait_for_all_copy_groups_but<MOST_STAGES - 2>(ring.depth - 2);
        __syncthreads();
    }

    /* Past the end the commits are empty, which keeps their count. */
    DEVICE void refill() {
        if (step < end) {
            copy_weights(ring.stage());
            copy_scales(ring.stage());
            if constexpr (T::sparse) /* its slabs lie one under another */
                x.boxes.copy(ring.stage(), p.x_map, 0, step * T::tokens);
            else
                x.copy(ring.stage(), p.x_map, step * T::k);
            step++, ring.advance();
        }
        commit_copies();
    }

  private:
    static DEVICE uint32_t scale_row() { return threadIdx.x / T::slabs; }
    DEVICE const wm_tensor_map &weight_map(int half) const {
        return p.weight_maps[T::side(LOOP, half)];
    }

    DEVICE void copy_weights(uint32_t stage) const {
        if constexpr (T::fp4) {
            const Gatherer<T, GatheredCodes<T>> gatherer(p, place, LOOP);
            if (p.code_access == WM_BY_WORDS)
                return gatherer.template gather<WM_BY_WORDS>(stage, step);
            if (p.code_access == WM_BY_BYTES)
                return gatherer.template gather<WM_BY_BYTES>(stage, step);
        }
        WeightColumns<T>(p, step).each([&](uint32_t column, uint32_t offset) {
#pragma unroll
            for (int half = 0; half < 2; half++)
                halves[half].copy(stage + T::weights_at + half * T::weight_bytes / 2 + offset,
                                  weight_map(half), column / CODES_IN_VALUE);
        });
    }

    DEVICE void copy_scales(uint32_t stage) const {
        if constexpr (T::scaled) {
            if (!has_gatherer<T>(p)) return;
            const BlockScaleGatherer<T> scales(p, place);
            scales.for_each_scale(step, [&](int index, const uint8_t *from) {
                copy_async<4>(scales.staged(stage, index), from, 4);
            });
        } else if constexpr (T::fp4) {
            static_assert(T::threads >= T::half_rows * T::slabs);
            if (scale_row() >= T::half_rows) return;
            if (p.scale_access == WM_BY_WORDS)
                copy_scale_words<WM_BY_WORDS>(stage);
            else
                copy_scale_words<WM_BY_BYTES>(stage);
        }
    }

    template <wm_access ACCESS> DEVICE void copy_scale_words(uint32_t stage) const {
        using Word = GatheredScales<T>;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const Word word(p, p.weights[T::side(LOOP, half)], half, weight_column<T>(p, step),
                            threadIdx.x % T::slabs);
            fetch<ACCESS, Word::BYTES>(stage + word.to + scale_row() * Word::PITCH,
                                       scale_rows[half] + word.offset, word.valid);
        }
    }
};
