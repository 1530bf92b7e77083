/* A row of tiles.def as compile-time constants. */
#pragma once

#include <type_traits>

#include "kernels/common/params.h"
#include "kernels/common/ring.cuh"
#include "kernels/gemm/tile.h"

template <wm_math MATH, int TOKENS, int ROWS, int K, int GROUPS, int BLOCKS_PER_SM, int FORM>
struct Tile {
    static constexpr wm_tile shape = {TOKENS, ROWS, K, GROUPS, BLOCKS_PER_SM, FORM, MATH};
    static constexpr wm_math math = MATH;
    static constexpr bool fp4 = wm_tile_is_fp4(shape), promotes = wm_tile_promotes(shape);
    static constexpr wm_type type = MATH == WM_MATH_f16_fp4 ? WM_F16 : WM_BF16; /* FP4's, decoded */
    static constexpr int tokens = TOKENS, rows = ROWS, k = K, groups = GROUPS;
    static constexpr bool portable = FORM & WM_PORTABLE;
    static constexpr bool natural = FORM & WM_NATURAL, wide = FORM & WM_WIDE;
    static constexpr bool solo = FORM & WM_SOLO, can_permute = wm_tile_can_permute(shape);
    static constexpr bool grouped = FORM & WM_GROUPED, listed = FORM & WM_LISTED;
    static constexpr bool ragged = FORM & WM_RAGGED, scaled = FORM & WM_SCALED;
    static constexpr bool scales_tokens = scaled && MATH == WM_MATH_fp8;
    static constexpr bool skewed = FORM & WM_SKEWED, sparse = FORM & WM_SPARSE;
    static constexpr bool must_transpose_weights = wm_tile_must_transpose_weights(shape);
    static constexpr bool can_store_rows = wm_tile_can_store_rows(shape);
    static constexpr bool can_transpose_weights = wm_tile_can_transpose_weights(shape);
    static constexpr bool can_transpose_x = wm_tile_can_transpose_x(shape);
    using Params = std::conditional_t<listed, wm_list_params, wm_gemm_params>;
    static constexpr int loops = wm_tile_loops(shape);

    static constexpr int half_rows = ROWS / 2, slabs = wm_tile_slabs(shape),
                         run = wm_tile_run(shape);
    static constexpr int strips = ROWS / (64 * GROUPS); /* wgmma's 64 rows, in each warpgroup */
    static constexpr int consumer_warps = 4 * GROUPS, threads = wm_tile_threads(shape);
    static constexpr int gatherers = portable ? threads : 32;
    static constexpr int box_tokens = wm_tile_box_tokens(shape),
                         box_depth = wm_tile_box_depth(shape);
    static constexpr int spans = wm_tile_spans(shape), span_tokens = wm_tile_span_tokens(shape);

    static constexpr int x_bytes = wm_tile_x_bytes(shape),
                         weight_bytes = wm_tile_weight_bytes(shape);
    static constexpr int slab_bytes = x_bytes / slabs;
    static constexpr int weights_at = x_bytes, scales_at = x_bytes + weight_bytes;
    static constexpr int half_scale_bytes = wm_tile_half_scale_bytes(shape);
    static constexpr int line_tokens = wm_tile_line_tokens(shape);
    static constexpr int staged_halves = wm_tile_staged_halves(shape);
    static constexpr int staging_bytes = wm_tile_staging_bytes(shape);
    static constexpr int stages_at = portable ? 0 : wm_tile_shared_bytes(shape, 0);
    using Stages = Ring<wm_tile_stage_bytes(shape)>;

    static constexpr int consumer_registers = wm_tile_consumer_registers(shape);
    static constexpr int producer_registers =
        wm_tile_register_pool(shape) - GROUPS * consumer_registers;

    /* [loop][strip], flattened, then wgmma's order. */
    using Sums = float[loops * strips][TOKENS / 2];

    /* Which of wm_gemm_params' weights a half comes from. */
    static constexpr DEVICE int side(int loop, int half) { return loops == 2 ? loop : half; }

    static_assert(ROWS % (64 * GROUPS) == 0 && box_tokens % 8 == 0 && K % run == 0);
    static_assert(wm_tile_stage_bytes(shape) % 1024 == 0);
    static_assert(!grouped || TOKENS >= WM_LEAST_GROUPED_TOKENS, "a layer's tables assume it");
    static_assert(span_tokens % 8 == 0 && spans <= WM_MAX_SPANS);
    static_assert(!wide || (type == WM_BF16 && K == 128), "heads and tails alternate by the run");
    static_assert(fp4 || slabs == (MATH == WM_MATH_16bit_fp8 ? 2 : 1), "weights are a slab wide");
    static_assert(!sparse || (can_transpose_weights && K == WM_BLOCK_SLAB));
    static_assert(!portable || wm_tile_most_stages(shape, WM_MAX_PORTABLE_SHARED_BYTES) >= 2);
    static_assert(!scaled || K == WM_FP8_BLOCK);
};

/* A ragged tile's first spans, in the whole tile's shared memory. */
template <class T, int SPANS> struct Narrowed : T {
    static constexpr int spans = SPANS, tokens = SPANS * T::span_tokens;
    using Sums = float[T::loops * T::strips][tokens / 2];
};

/* The build compiles each row of a table on its own, with its family's `gemm`. */
#define WM_ENTRY(family, math, form, tokens, rows, k, groups, blocks_per_sm)                       \
    using Row = Tile<WM_MATH_##math, tokens, rows, k, groups, blocks_per_sm,                       \
                     WM_FORM_##family | WM_FORM_##form>;                                           \
    extern "C" __global__ void __launch_bounds__(Row::threads, blocks_per_sm)                      \
        family##_gemm_##math##_##tokens##x##rows##x##k##_##form(                                   \
            const __grid_constant__ Row::Params all) {                                             \
        gemm<Row>(all);                                                                            \
    }
