/* Staged results go to D by TMA. */
#pragma once

#include "kernels/gemm/stage.cuh"
#include "kernels/ptx/tma.cuh"

struct TmaStores {
    /* The staging must outlive the stores that read it. */
    static DEVICE void drain() {
        if (elect_one()) tma_wait_for_stores<0>();
    }

    static DEVICE void publish() { fence_async_proxy(); }

    template <class T>
    static DEVICE void store(const wm_gemm_params &p, const Place &place, int span, uint32_t buffer,
                             uint32_t spans, uint32_t first_column) {
        constexpr int BOX_BYTES = T::span_tokens * 2 * WM_STRIP_COLUMNS;
        if (spans >> span & 1 && elect_one()) {
#pragma unroll
            for (int strip = 0; strip < T::strips; strip++)
                tma_store(&p.d_map, first_column + strip * WM_STRIP_COLUMNS,
                          place.first_token + span * T::span_tokens, T::ragged ? 0 : place.batch,
                          buffer + (strip * T::spans + span) * BOX_BYTES);
            tma_commit_stores();
        }
        __syncwarp();
    }

    /* For a D whose tokens are adjacent. A warp has all the tokens of eight columns, so it needs no
     * other: it stages boxes of eight lines, under the swizzle of their width. */
    template <class T>
    static DEVICE void store_lines(const wm_gemm_params &p, const Place &place,
                                   const uint32_t (&pairs)[T::strips][T::tokens / 8],
                                   uint32_t staging, int warp, int half, uint32_t first_column) {
        constexpr int LINE_BYTES = 2 * T::line_tokens, ACROSS = T::tokens / T::line_tokens;
        const auto box_at = [&](int strip, int token) {
            const int own = half % T::staged_halves * 4 + warp;
            return staging +
                   ((own * T::strips + strip) * ACROSS + token / T::line_tokens) * 8 * LINE_BYTES;
        };
        if (half % T::staged_halves == 0) drain();
        __syncwarp();
        const uint32_t line = lane_index() % 8 * LINE_BYTES;
        const uint32_t in_box = line + (lane_index() / 8 * 16 ^ line / WM_SLAB_BYTES * 16);
#pragma unroll
        for (int i = 0; i < T::strips * T::tokens / 32; i++) {
            const int strip = i % T::strips, token = i / T::strips * 32;
            const uint32_t *four = &pairs[strip][token / 8];
            store_matrices(box_at(strip, token) + (in_box ^ token % T::line_tokens * 2),
                           {four[0], four[1], four[2], four[3]});
        }
        publish();
        __syncwarp();
        if (elect_one()) {
#pragma unroll
            for (int i = 0; i < T::strips * ACROSS; i++) {
                const int strip = i / ACROSS, token = i % ACROSS * T::line_tokens;
                const uint32_t column = first_column + strip * WM_STRIP_COLUMNS + 8 * warp;
                if (column < uint32_t(p.result.n))
                    tma_store(&p.d_map, place.first_token + token, column, 0, box_at(strip, token));
            }
            tma_commit_stores();
        }
        __syncwarp();
    }
};
