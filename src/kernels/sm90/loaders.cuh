/* The parts of a stage, and how each is fetched. A loader is made for one main loop, and
 * fills its part of an empty stage once for each step.
 *
 * TMA takes several times as long to fill a box with zeros as to fetch it. So boxes wholly past the
 * last token are left out. If x is sparse there may be few rows, so those past the last row are
 * too, and a box that the last row cuts short has a map of its own. Sums past the end are never
 * stored. A band's padding is left out as well; see DenseStrip. */
#pragma once

#include "kernels/gemm/gather.cuh"
#include "kernels/ptx/tma.cuh"

/* One thread issues TMA, or else a warp gathers the codes. Another may gather the scales. */
DEVICE int weight_arrivals(const wm_gemm_params &p) {
    return (p.code_access == WM_BY_BOXES ? 1 : 32) + (p.scale_access == WM_BY_BOXES ? 0 : 32);
}

/* One thread's work. */
template <class T> struct ActivationLoader {
    static constexpr bool paced = true, reads_weights = false;
    const wm_gemm_params &p;
    int batch, first_token, boxes; /* in each slab */

    DEVICE ActivationLoader(const wm_gemm_params &p, const Place &place, int)
        : p(p), batch(p.x_is_shared ? 0 : place.batch), first_token(place.first_token),
          boxes((tokens_to_load(place) - 1) / T::box_tokens + 1) {}

    DEVICE int tokens_to_load(const Place &place) const {
        return T::can_transpose_x && p.x_transposed ? T::tokens : min(place.tokens, T::tokens);
    }

    DEVICE uint32_t barrier(const typename T::Stages &ring) const {
        return T::can_permute && p.permutes_x ? ring.landed() : ring.x();
    }

    DEVICE void fill(const typename T::Stages &ring, uint32_t step) const {
        constexpr int PER_SLAB = T::tokens / T::box_tokens;
        if (T::must_transpose_weights) fence_async_proxy(); /* padding reads x by ordinary loads */
        mbarrier_arrive_expecting(barrier(ring), boxes * T::x_bytes / PER_SLAB);
        if (T::can_transpose_x && p.x_transposed) {
#pragma unroll
            for (int box = 0; box < T::tokens / WM_SLAB; box++)
                load(ring, box, T::k, first_token + box * WM_SLAB, step * T::k);
            return;
        }
        /* A sparse x's slabs lie one under another. */
        const int column = T::sparse ? 0 : step * T::k,
                  row = T::sparse ? step * T::tokens : first_token;
#pragma unroll
        for (int box = 0; box < T::slabs * PER_SLAB; box++)
            if (box % PER_SLAB < boxes)
                load(ring, box, T::box_tokens, column + box / PER_SLAB * T::k / T::slabs,
                     row + box % PER_SLAB * T::box_tokens);
    }

    DEVICE void load(const typename T::Stages &ring, int box, int lines, int inner,
                     int outer) const {
        const uint32_t to = ring.stage() + box * lines * WM_SLAB_BYTES;
        if (T::ragged || p.cluster == 1)
            tma_load(to, &p.x_map, inner, outer, batch, barrier(ring));
        else if (box % 2 == blockIdx.x % 2)
            tma_multicast(to, &p.x_map, inner, outer, batch, barrier(ring), 0b11);
    }
};

/* One thread's work. */
template <class T> struct WeightLoader {
    static constexpr bool paced = true, reads_weights = true;
    const wm_gemm_params &p;
    Place place;
    int loop;

    static DEVICE uint32_t barrier(const typename T::Stages &ring) { return ring.weights(); }

    /* A half is one box high, but transposed weights come a slab of rows at a time. */
    static constexpr int SLABS = T::can_transpose_weights ? T::half_rows / WM_SLAB : 1;
    DEVICE bool is_transposed() const {
        return T::must_transpose_weights || (T::can_transpose_weights && p.weights_transposed);
    }
    DEVICE bool exists(int half, int slab) const {
        return !T::sparse || place.first_row(half) + slab * WM_SLAB < uint32_t(p.result.n);
    }

    DEVICE int rows_from(uint32_t row) const { return p.result.n - int(row); }

    DEVICE uint32_t stage_bytes(const WeightColumns<T> &columns) const {
        if (!T::sparse) return p.tma_bytes;
        const uint32_t rows = exists(0, 0) ? min(rows_from(place.first_row(0)), T::rows) : 0;
        if (!is_transposed()) return rows * WM_SLAB_BYTES;
        return (rows + WM_SLAB - 1) / WM_SLAB * T::box_depth * WM_SLAB_BYTES * columns.live(p);
    }

    /* Calls visit(offset in the stage, map, column, row, batch) for each of a step's boxes. */
    template <class Visit>
    DEVICE void for_each_box(const WeightColumns<T> &columns, Visit visit) const {
#pragma unroll
        for (int i = 0; i < 2 * SLABS; i++) {
            const int half = i / SLABS, slab = i % SLABS, side = T::side(loop, half);
            if (slab > 0 && !is_transposed()) continue;
            if (!exists(half, slab)) break;
            const uint32_t row = place.first_row(half) + slab * WM_SLAB;
            const uint32_t batch = p.weights[side].batch_stride ? place.batch : 0;
            const uint32_t at =
                T::weights_at + half * T::weight_bytes / 2 + slab * WM_SLAB * WM_SLAB_BYTES;
            columns.each([&](uint32_t column, uint32_t offset) {
                if (offset && column >= uint32_t(p.k)) return;
                if (is_transposed())
                    visit(at + offset, &p.weight_maps[side], row, column, batch);
                else if (T::sparse)
                    visit(at, &p.weight_maps[rows_from(row) < T::half_rows], column, row, batch);
                else
                    visit(at, &p.weight_maps[side], T::fp4 ? column / 2 : column, row, batch);
            });
            if (T::fp4 && p.scale_access == WM_BY_BOXES)
                visit_scales(half, row, columns.first[0], visit);
        }
    }

    /* Their map counts elements of 8 bytes. */
    template <class Visit>
    DEVICE void visit_scales(int half, uint32_t row, uint32_t column, Visit visit) const {
        const int side = T::side(loop, half);
        const wm_scales &scales = p.weights[side].scales;
        const uint32_t word = column / WM_SLAB >> p.decoder.long_blocks & ~p.staged.word_mask;
        visit(T::scales_at + half * T::half_scale_bytes, &p.scale_maps[side],
              word * scales.block_stride / 2,
              (scales.first_row + row * scales.row_step) >> scales.tile_shift,
              scales.batch_stride ? place.batch : 0);
    }

    DEVICE void fill(const typename T::Stages &ring, uint32_t step) const {
        const uint64_t policy = cache_policy(place.streams_weights);
        fence_async_proxy(); /* the consumers read the last weights with ordinary loads */
        const WeightColumns<T> columns(p, step);
        mbarrier_arrive_expecting(ring.weights(), stage_bytes(columns));
        for_each_box(
            columns, [&](uint32_t offset, const void *map, int column, int row, int batch) {
                tma_load(ring.stage() + offset, map, column, row, batch, ring.weights(), policy);
            });
    }

    /* L2 is coherent, so even weights that are still being written may be brought there. */
    DEVICE void prefetch(const wm_segment &segment) const {
        const uint64_t policy = cache_policy(place.streams_weights);
#pragma unroll 1
        for (uint32_t step = segment.begin;
             step < min(segment.end, segment.begin + 2 * p.weights_in_flight); step++)
            for_each_box({p, step}, [&](uint32_t, const void *map, int column, int row, int batch) {
                tma_prefetch(map, column, row, batch, policy);
            });
    }
};

/* A warp's work: FP4's codes or scales, if TMA cannot address them. */
template <class T, class Part> struct PartLoader : Gatherer<T, Part> {
    static constexpr bool paced = false, reads_weights = true;
    using Gatherer<T, Part>::Gatherer;

    DEVICE void fill(const typename T::Stages &ring, uint32_t step) const {
        if (Part::access(this->p) == WM_BY_WORDS) {
            this->template gather<WM_BY_WORDS>(ring.stage(), step);
            mbarrier_arrive_after_copies(ring.weights());
        } else {
            this->template gather<WM_BY_BYTES>(ring.stage(), step);
            mbarrier_arrive(ring.weights());
        }
    }
};

/* A warp's work. The scales pass through registers, since cp.async would take a turn of shared
 * memory for each, from wgmma. */
template <class T> struct BlockScaleLoader : BlockScaleGatherer<T> {
    static constexpr bool paced = false, reads_weights = false;

    DEVICE BlockScaleLoader(const wm_gemm_params &p, const Place &place, int)
        : BlockScaleGatherer<T>(p, place) {}

    DEVICE void fill(const typename T::Stages &ring, uint32_t step) const {
        uint32_t scales[(T::rows + T::tokens + 31) / 32];
        this->for_each_scale(step, [&](int index, const uint8_t *from) {
            scales[index / 32] = __ldca(reinterpret_cast<const uint32_t *>(from));
        });
        this->for_each_scale(step, [&](int index, const uint8_t *) {
            store_shared(this->staged(ring.stage(), index), scales[index / 32]);
        });
        mbarrier_arrive(ring.weights());
    }
};
