/* Fills the parts of a stage that are no box. On Hopper a warp does so, and elsewhere the block. */
#pragma once

#include "kernels/gemm/work.cuh"
#include "kernels/ptx/memory.cuh"

template <class T> DEVICE int gatherer_index() { return T::portable ? threadIdx.x : lane_index(); }

/* Only the first `valid` bytes exist; the rest become zero. */
template <wm_access ACCESS, int BYTES>
DEVICE void fetch(uint32_t to, const uint8_t *from, int valid) {
    if constexpr (ACCESS == WM_BY_WORDS) {
        copy_async<BYTES>(to, from, min(max(valid, 0), BYTES));
    } else {
#pragma unroll
        for (int first = 0; first < BYTES; first += 4) {
            uint32_t word = 0;
#pragma unroll
            for (int i = first; i < first + 4; i++)
                if (i < valid) word |= __ldca(from + i) << 8 * (i - first);
            store_shared(to + first, word);
        }
    }
}

/* `Part` copies a half, by words or by bytes. */
template <class T, class Part> struct Gatherer {
    const wm_gemm_params &p;
    Place place;
    int loop;

    DEVICE Gatherer(const wm_gemm_params &p, const Place &place, int loop)
        : p(p), place(place), loop(loop) {}

    template <wm_access ACCESS> DEVICE void gather(uint32_t stage, uint32_t step) const {
        constexpr int ROWS_AT_ONCE = T::gatherers / Part::LANES_PER_ROW;
        const uint32_t column = weight_column<T>(p, step);
        uint32_t thread = gatherer_index<T>();
        if (T::portable) pin(thread); /* or this rare way keeps registers from the main loop */
        const uint32_t row = thread / Part::LANES_PER_ROW;
        static_assert(T::half_rows % ROWS_AT_ONCE == 0);
#pragma unroll 1
        for (int half = 0; half < 2; half++) {
            const wm_weights &w = p.weights[T::side(loop, half)];
            const Part part(p, w, half, column, thread % Part::LANES_PER_ROW);
#pragma unroll(T::portable ? 1 : ACCESS == WM_BY_WORDS ? 4 : 16 / Part::BYTES)
            for (int r = 0; r < T::half_rows; r += ROWS_AT_ONCE)
                fetch<ACCESS, Part::BYTES>(
                    stage + part.to + (row + r) * Part::PITCH,
                    part.from(w, place.batch, weight_row(p, place.first_row(half) + row + r)),
                    part.valid);
        }
    }
};

template <class T> struct GatheredCodes {
    static constexpr int BYTES = 8, PITCH = T::k / 2, LANES_PER_ROW = PITCH / BYTES;
    uint32_t to, byte;
    int valid;

    static DEVICE wm_access access(const wm_gemm_params &p) { return p.code_access; }

    DEVICE GatheredCodes(const wm_gemm_params &p, const wm_weights &, int half, uint32_t column,
                         int lane)
        : to(T::weights_at + half * T::weight_bytes / 2 + BYTES * lane),
          byte(column / 2 + BYTES * lane), valid(p.k / 2 - byte) {}

    DEVICE const uint8_t *from(const wm_weights &w, uint32_t batch, uint32_t row) const {
        return w.codes + batch * w.batch_stride + row * w.row_stride + byte;
    }
};

/* A lane takes a slab's word. MXFP4's covers two slabs, and the lane of the second is idle. */
template <class T> struct GatheredScales {
    static constexpr int BYTES = 4, PITCH = 16, LANES_PER_ROW = T::slabs;
    uint32_t to;
    uint64_t offset;
    int valid;

    static DEVICE wm_access access(const wm_gemm_params &p) { return p.scale_access; }

    DEVICE GatheredScales(const wm_gemm_params &p, const wm_weights &w, int half, uint32_t column,
                          int lane) {
        const uint32_t word = (column / WM_SLAB >> p.decoder.long_blocks) + lane;
        to = T::scales_at + half * T::half_scale_bytes + word % 4 * BYTES;
        offset = uint64_t{4 * word} * w.scales.block_stride;
        valid = lane << p.decoder.long_blocks < T::slabs
                    ? (p.k >> (4 + p.decoder.long_blocks)) - 4 * word
                    : 0;
    }

    DEVICE const uint8_t *from(const wm_weights &w, uint32_t batch, uint32_t row) const {
        return wm_scale_row(&w.scales, batch, row) + offset;
    }
};

static __device__ const float NO_SCALE = 1;

/* A step's FP8 block scales, of the rows and then of the tokens. */
template <class T> struct BlockScaleGatherer {
    static constexpr int THREADS = T::gatherers;

    /* Finding a thread's rows' scales is dear, so it is done once for a tile. */
    template <int ROWS> struct Rows {
        static constexpr int COUNT = (ROWS + THREADS - 1) / THREADS;
        uint32_t stored[COUNT];

        DEVICE Rows(const wm_scales &s, uint32_t first, uint32_t last) {
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                stored[i] =
                    wm_stored_scale_row(&s, min(first + THREADS * i + gatherer_index<T>(), last));
        }

        template <class Visit>
        DEVICE void each(int first_row, const wm_scales &s, uint32_t batch, uint32_t block,
                         Visit visit) const {
            const uint8_t *first = s.data ? s.data + batch * s.batch_stride + block * s.float_stride
                                          : reinterpret_cast<const uint8_t *>(&NO_SCALE);
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                if (ROWS % THREADS == 0 || THREADS * i + gatherer_index<T>() < ROWS)
                    visit(first_row + THREADS * i, first + stored[i] * s.tile_stride);
        }
    };

    const wm_gemm_params &p;
    uint32_t batch;
    Rows<T::half_rows> halves[2];
    Rows<T::tokens> tokens;

    DEVICE BlockScaleGatherer(const wm_gemm_params &p, const Place &place)
        : p(p),
          batch(place.batch), halves{{p.weights[0].scales, place.first_row(0), p.result.n - 1u},
                                     {p.weights[1].scales, place.first_row(1), p.result.n - 1u}},
          tokens(p.x_scales, place.first_token, place.first_token + place.tokens - 1) {}

    /* Calls visit(index, address) for this thread's scales. The index is the first thread's. */
    template <class Visit> DEVICE void for_each_scale(uint32_t step, Visit visit) const {
#pragma unroll
        for (int half = 0; half < 2; half++)
            halves[half].each(half * T::half_rows, p.weights[half].scales, batch, step, visit);
        if (T::scales_tokens) tokens.each(T::rows, p.x_scales, batch, step, visit);
    }

    static DEVICE uint32_t staged(uint32_t stage, int index) {
        return stage + T::scales_at + 4 * (index + gatherer_index<T>());
    }
};
