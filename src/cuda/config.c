#include "cuda/config.h"

#include "core/problem.h"
#include "cuda/scales.h"
#include "cuda/tensor_map.h"

enum { TMA_ALIGNMENT = 16 };

int wm_most_stages(const wm_gpu_limits *limits, wm_tile tile) {
    if (wm_tile_is_portable(tile) != limits->portable) return 0;
    const int share = limits->shared_bytes / tile.blocks_per_sm - WM_RESERVED_SHARED_BYTES;
    const int most = limits->portable ? WM_MAX_PORTABLE_SHARED_BYTES : share;
    const int stages = wm_tile_most_stages(tile, (int)wm_min(share, most));
    return stages >= wm_least_stages(tile) ? stages : 0;
}

/* The portable family copies whole chunks of 16 bytes, so its lines must end with one. */
static bool can_read(const wm_boxed_matrix *m, wm_tile tile) {
    return wm_suits_tma(m) &&
           (!wm_tile_is_portable(tile) || m->columns * m->element_bytes % TMA_ALIGNMENT == 0);
}

static wm_route route_of(const wm_problem *problem, const wm_layout *layout, int64_t rows,
                         wm_tile tile) {
    if (wm_is_fp4(layout->type) || layout->facts.alignment_bytes < TMA_ALIGNMENT) return WM_BY_COPY;
    const int bytes = wm_float_bytes(layout->type);
    const wm_boxed_matrix matrix = wm_boxed_of(layout, NULL, problem->batch, rows, problem->k);
    const wm_boxed_matrix transposed = wm_transposed(matrix, layout->column_stride);
    if (layout->column_stride == bytes && can_read(&matrix, tile)) return WM_IN_PLACE;
    return bytes == 2 && wm_is_column_major(layout) && problem->k > 0 && can_read(&transposed, tile)
               ? WM_TRANSPOSED_IN_PLACE
               : WM_BY_COPY;
}

wm_route wm_x_route(const wm_problem *problem, wm_tile tile) {
    return route_of(problem, &problem->a, problem->m, tile);
}

wm_route wm_weight_route(const wm_problem *problem, wm_tile tile) {
    if (wm_is_fp4(problem->b.type)) return WM_IN_PLACE;
    const wm_route route = route_of(problem, &problem->b, problem->n, tile);
    const bool differ =
        wm_is_gated(problem) && route_of(problem, &problem->b2, problem->n, tile) != route;
    return differ ? WM_BY_COPY : route;
}

static wm_route within_reach(wm_route route, bool reads, bool can_transpose) {
    return reads && (route == WM_IN_PLACE || can_transpose) ? route : WM_BY_COPY;
}

static void choose_routes(const wm_problem *problem, wm_gpu_config *config) {
    const wm_tile tile = config->kernel->tile;
    const bool splits = tile.math == WM_MATH_split;
    config->with_tails = splits || (tile.form & WM_WIDE && problem->a.type == WM_F16);
    const bool takes_x_as_it_is =
        !wm_tile_is_fp4(tile) || tile.form & WM_NATURAL || wm_tile_can_permute(tile);
    config->x_route =
        within_reach(wm_x_route(problem, tile), takes_x_as_it_is && !config->with_tails,
                     wm_tile_can_transpose_x(tile));
    config->weight_route =
        within_reach(wm_weight_route(problem, tile), !splits, wm_tile_can_transpose_weights(tile));
    config->permutes = wm_tile_can_permute(tile) && config->x_route == WM_IN_PLACE;
}

int64_t wm_copied_weight_rows(const wm_problem *problem, const wm_gpu_config *config, int side) {
    const wm_layout *weights = side ? &problem->b2 : &problem->b;
    if (config->weight_route != WM_BY_COPY || weights->type == WM_NONE) return 0;
    return (weights->batch_stride ? problem->batch : 1) * problem->n;
}

int64_t wm_copied_x_rows(const wm_problem *problem, const wm_gpu_config *config) {
    return wm_prepares_x(config) ? config->x_entries * problem->m : 0;
}

int64_t wm_slot_bytes(wm_tile tile) {
    return (int64_t)tile.tokens * tile.rows * wm_tile_loops(tile) * 4;
}

wm_partials wm_reserve_partials(size_t *end, wm_tile tile, int64_t bytes) {
    const size_t flags =
        wm_reserve(end, bytes / wm_slot_bytes(tile) * tile.groups * 4 * WM_MAX_SPANS * 8);
    return (wm_partials){flags, wm_reserve(end, bytes)};
}

wm_workspace_map wm_map_workspace(const wm_problem *problem, const wm_gpu_config *config,
                                  int64_t partial_bytes) {
    const wm_tile tile = config->kernel->tile;
    const int64_t product_rows = config->strategy == WM_TWO_PASS ? problem->batch * problem->m : 0;
    wm_workspace_map map;
    size_t end = 0;
    wm_reserve(&end, wm_copied_x_rows(problem, config) * config->x_row_bytes);
    map.partials = wm_reserve_partials(&end, tile, partial_bytes);
    map.token_tiles = wm_reserve(
        &end, problem->grouped ? config->token_tiles * (int64_t)sizeof(wm_token_tile) : 0);
    for (int side = 0; side < 2; side++) {
        const int64_t rows = wm_copied_weight_rows(problem, config, side);
        map.weights[side] = wm_reserve(&end, rows * config->weight_row_bytes);
        map.products[side] = wm_reserve(&end, product_rows * config->product_pitch * 4);
    }
    map.end = end;
    return map;
}

/* The kernels count tiles, columns of x and the pre-pass's pieces in 31 bits. */
static bool counts_fit(const wm_problem *problem, const wm_gpu_config *config, int64_t tiles) {
    const bool listed = config->kernel->tile.form & WM_LISTED;
    const int64_t copied_rows = wm_max(wm_copied_x_rows(problem, config),
                                       wm_max(wm_copied_weight_rows(problem, config, 0),
                                              wm_copied_weight_rows(problem, config, 1)));
    const int64_t row_pieces = wm_ceil_div(config->x_row_bytes, WM_PREPARE_PIECE_BYTES);
    return tiles <= INT32_MAX / (listed ? WM_MEMBERS_AT_ONCE : 1) &&
           config->padded_k << config->with_tails <= INT32_MAX - config->kernel->tile.k &&
           wm_round_up(copied_rows, 32) <= INT32_MAX / row_pieces;
}

/* Leaves some workers out of the cuts, if there is no room for all their partial sums. */
static bool fit_slots(wm_deal *deal, int64_t most) {
    if (wm_slots(deal) <= most) return true;
    if (most - deal->cut_tiles <= deal->cut_tiles) return false;
    deal->sharers = most - deal->cut_tiles;
    if (!deal->whole_tiles) deal->workers = deal->sharers;
    return true;
}

bool wm_gpu_configure(const wm_gpu_limits *limits, const wm_problem *problem,
                      wm_gpu_config *config) {
    const wm_tile tile = config->kernel->tile;
    const wm_layout *a = &problem->a;
    const bool x_is_shared =
        a->batch_stride == 0 && (!wm_is_fp4(a->type) || a->scale_batch_stride == 0);
    choose_routes(problem, config);
    config->scales_tokens = tile.math == WM_MATH_fp8 && wm_needs_scaled_kernel(problem);
    config->x_entries = x_is_shared ? 1 : problem->batch;
    /* With no K at all, one step of zeros still clears the sums. */
    config->padded_k = wm_round_up(wm_max(problem->k, 1), wm_tile_run(tile));
    const int64_t copied_columns = config->padded_k << config->with_tails;
    config->x_row_bytes = copied_columns * wm_tile_x_value_bytes(tile);
    config->weight_row_bytes = copied_columns * wm_float_bytes(problem->b.type);
    config->product_pitch = wm_round_up(problem->n, 4);

    const int64_t columns = config->strategy == WM_INTERLEAVED ? tile.rows / 2 : tile.rows;
    const int64_t m = wm_max(problem->m, 1), batch = wm_max(problem->batch, 1);
    const int span_tokens = wm_tile_span_tokens(tile);
    config->tile_tokens = tile.form & WM_LISTED
                              ? span_tokens * wm_group_tile_spans(m, tile.tokens, span_tokens)
                              : (uint32_t)tile.tokens;
    config->token_tiles = problem->grouped ? wm_most_token_tiles(m, batch, tile.tokens)
                                           : wm_ceil_div(m, config->tile_tokens);
    config->column_tiles = wm_ceil_div(wm_max(problem->n, 1), columns * config->cluster);
    const int64_t tiles =
        (problem->grouped ? 1 : batch) * config->token_tiles * config->column_tiles;
    if (!counts_fit(problem, config, tiles)) return false;
    config->deal = wm_deal_tiles(tiles, wm_ceil_div(config->padded_k, tile.k) << config->with_tails,
                                 limits->sms * tile.blocks_per_sm / config->cluster, config->split);
    const int64_t slot_bytes = wm_slot_bytes(tile) * config->cluster;
    const bool fits = fit_slots(&config->deal, wm_most_partial_bytes(tile) / slot_bytes);
    config->workspace = wm_map_workspace(problem, config, slot_bytes * wm_slots(&config->deal));
    return fits;
}
