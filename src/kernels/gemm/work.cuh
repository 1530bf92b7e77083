/* A block's work, as segments and their places. Every role walks the same sequence on its own. */
#pragma once

#include "kernels/gemm/tile.cuh"

/* This block's part of a tile. */
struct Place {
    uint32_t batch; /* of the weights: an entry, or a group */
    uint32_t first_token, first_column, second_half;
    int tokens; /* that exist, from the first on; unless ragged, they may exceed the tile's */
    bool streams_weights; /* no later tile reads them */

    DEVICE uint32_t first_row(int half) const { return first_column + half * second_half; }
};

template <class T>
DEVICE Place place_of(const wm_gemm_params &p, uint32_t batch, uint32_t column_tile,
                      uint32_t first_token, int tokens, bool streams_weights) {
    const uint32_t second_half = T::loops == 1 && p.gated ? 0 : T::half_rows;
    return {batch,       first_token, column_tile * (T::half_rows + second_half),
            second_half, tokens,      streams_weights};
}

template <class T> DEVICE uint32_t weight_column(const wm_gemm_params &p, uint32_t step) {
    return (T::wide ? step >> p.x_has_tails : step) * T::k;
}

/* Where each length of K that a step takes begins. Only sparse blocks make more than one. */
template <class T> struct WeightColumns {
    static constexpr int COUNT = T::k / T::box_depth;
    uint32_t first[COUNT];

    DEVICE WeightColumns(const wm_gemm_params &p, uint32_t step) {
        constexpr int STEPS = T::sparse ? T::tokens / T::box_depth : 1; /* in a block */
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            first[i] = T::sparse ? p.block_columns[step / STEPS * COUNT + i] * T::tokens +
                                       step % STEPS * T::k
                                 : weight_column<T>(p, step);
    }

    /* Those that are not a band's padding, which comes last. */
    DEVICE int live(const wm_gemm_params &p) const {
        int count = 1;
#pragma unroll
        for (int i = 1; i < COUNT; i++) count += first[i] < uint32_t(p.k);
        return count;
    }

    /* Calls visit(first column, offset among a half's weights). */
    template <class Visit> DEVICE void each(Visit visit) const {
#pragma unroll
        for (int i = 0; i < COUNT; i++) visit(first[i], i * T::box_depth * WM_SLAB_BYTES);
    }
};

/* Rows past n repeat the last, and are never stored. */
DEVICE uint32_t weight_row(const wm_gemm_params &p, uint32_t row) {
    return min(row, p.result.n - 1u);
}

/* A mask of the spans that hold tokens. */
template <class T> DEVICE uint32_t live_spans(const Place &place) {
    return (2u << uint32_t(min(place.tokens, T::tokens) - 1) / T::span_tokens) - 1;
}

/* For what is alike in all of a list's members. */
DEVICE const wm_gemm_params &common(const wm_gemm_params &p) { return p; }
DEVICE const wm_gemm_params &common(const wm_list_params &list) { return list.members[0]; }

DEVICE uint32_t worker_index(const wm_gemm_params &p) { return blockIdx.x >> (p.cluster - 1); }

template <class T, class Work> DEVICE void for_each_scheduled(const wm_gemm_params &p, Work work) {
    wm_walk walk = wm_walk_start(&p.schedule, worker_index(p));
    for (wm_segment segment; wm_walk_next(&p.schedule, &walk, &segment);) {
        const wm_tile_place at = wm_place_tile(&p.schedule, segment.tile);
        const uint32_t first_token = at.token_tile * T::tokens;
        work(p, segment,
             place_of<T>(p, at.batch, at.column_tile * p.cluster + (blockIdx.x & (p.cluster - 1)),
                         first_token, p.result.m - first_token, p.streams_weights));
    }
}

/* The schedule's one band is a token tile high, so band_tiles counts the column tiles. The next
 * kernel may start only once the table is whole, for it may read a table of its own at once. */
template <class T, class Work> DEVICE void for_each_grouped(const wm_gemm_params &p, Work work) {
    constexpr bool LOOKS_AHEAD =
        T::fp4 || T::tokens <= 128; /* the others have no register for it */
    const wm_schedule &s = p.schedule;
    const auto look_up = [&](uint32_t wave) {
        const uint32_t tile = wm_dealt_tile(blockIdx.x, gridDim.x, wave);
        const uint4 *entry =
            reinterpret_cast<const uint4 *>(p.token_tiles + wm_divide(tile, s.band_tiles));
        return tile < s.deal.whole_tiles ? __ldcg(entry) : uint4{};
    };
    if (!p.early_weights) wait_for_previous_kernel();
    let_next_kernel_start();
    uint4 next = look_up(0);
    for (uint32_t wave = 0; next.z; wave++) {
        const wm_token_tile now = {next.x, next.y, next.z, next.w};
        const uint32_t tile = wm_dealt_tile(blockIdx.x, gridDim.x, wave);
        if (LOOKS_AHEAD) next = look_up(wave + 1);
        work(p, wm_segment{tile, 0, s.deal.steps},
             place_of<T>(p, now.group, wm_remainder(tile, s.band_tiles), now.first_row, now.tokens,
                         now.is_whole_group));
        if (!LOOKS_AHEAD) next = look_up(wave + 1);
    }
}

template <class T, class Work> DEVICE void for_each_listed(const wm_list_params &list, Work work) {
    uint32_t member = 0, first_tile = 0;
    for (uint32_t wave = 0;; wave++) {
        const uint32_t tile = wm_dealt_tile(blockIdx.x, gridDim.x, wave);
        if (tile >= list.tile_ends[WM_MEMBERS_AT_ONCE - 1]) return;
        while (tile >= list.tile_ends[member]) first_tile = list.tile_ends[member++];
        const wm_gemm_params &p = list.members[member];
        const wm_tile_place at = wm_place_tile(&p.schedule, tile - first_tile);
        const uint32_t first_token = at.token_tile * p.tile_tokens;
        work(p, wm_segment{tile, 0, p.schedule.deal.steps},
             place_of<T>(p, 0, at.column_tile, first_token,
                         min(p.tile_tokens, p.result.m - first_token), p.streams_weights));
    }
}

/* Bands take the place of the schedule's columns. */
template <class T>
DEVICE bool next_dealt_part(const wm_gemm_params &p, uint32_t &wave, wm_band_part &part) {
    for (uint32_t tile; wave < p.band_deal.waves;) {
        if (!wm_dealt_band_tile(&p.band_deal, &p.schedule, worker_index(p), wave++, &tile))
            continue;
        const wm_tile_place at = wm_place_tile(&p.schedule, tile);
        const wm_band band = p.bands[at.column_tile];
        part = {{tile, wm_steps_in_slots(band.begin, T::tokens),
                 wm_steps_in_slots(band.end, T::tokens)},
                uint32_t(band.number),
                at.token_tile};
        return true;
    }
    return false;
}

/* If tiles are dealt whole, the walk only counts the waves. */
template <class T, class Work> DEVICE void for_each_band(const wm_gemm_params &p, Work work) {
    const wm_band_cuts *cuts = &p.band_cuts;
    wait_for_previous_kernel();
    wm_band_walk walk = {};
    if (cuts->end) walk = wm_band_walk_start(cuts, T::tokens, worker_index(p));
    for (wm_band_part part; cuts->end
                                ? wm_next_cut_part(cuts, T::tokens, worker_index(p), &walk, &part)
                                : next_dealt_part<T>(p, walk.start, part);) {
        const uint32_t first_token = part.band * T::tokens;
        work(p, part.segment,
             place_of<T>(p, 0, part.dense_tile * p.cluster + (blockIdx.x & (p.cluster - 1)),
                         first_token, p.result.m - first_token, false));
    }
}

/* Calls use(the team), if a segment is only part of its tile. */
template <class T, class Use>
DEVICE void with_team(const wm_gemm_params &p, const wm_segment &segment, const Place &place,
                      Use use) {
    if constexpr (T::sparse) {
        if (!p.band_cuts.end) return;
        const int32_t *offsets = p.band_cuts.offsets + place.first_token / T::tokens;
        const uint32_t steps = wm_steps_in_slots(offsets[1] - offsets[0], T::tokens);
        if (segment.end - segment.begin < steps)
            use(wm_band_team(&p.band_cuts, worker_index(p), segment.tile, steps));
    } else if (!T::ragged && segment.end - segment.begin < p.schedule.deal.steps) {
        use(wm_team_of(&p.schedule, worker_index(p), segment.tile));
    }
}

/* Calls work(the problem's parameters, segment, place). */
template <class T, class Work>
DEVICE void for_each_segment(const typename T::Params &all, Work work) {
    if constexpr (T::listed)
        for_each_listed<T>(all, work);
    else if constexpr (T::grouped)
        for_each_grouped<T>(all, work);
    else if constexpr (T::sparse)
        for_each_band<T>(all, work);
    else
        for_each_scheduled<T>(all, work);
}
