#include "cuda/sparse_config.h"

#include <math.h>

enum {
    VECTOR_BYTES = 16,
    SECTOR_BYTES = 32,
    PANEL_BYTES = 16 << 20, /* of the inner side: what stays in L2 while the bands sweep it */
};

static wm_sparse_config sides_of(const wm_problem *p) {
    return (wm_sparse_config){{{&p->a, .rows = p->m}, {&p->b, .rows = p->n}},
                              .outer = !wm_is_sparse(&p->a)};
}

/* A band may hold several tiles, and the last band's may lie past the edge. */
static void cut_into_tiles(wm_sparse_side *side, int64_t tile_rows) {
    side->tile_rows = tile_rows;
    side->tiles = wm_ceil_div(wm_round_up(side->rows, wm_max(side->layout->sparsity.piece_rows, 1)),
                              tile_rows);
}

static bool reserve_copy(const wm_problem *problem, wm_sparse_config *config,
                         wm_sparse_side *side) {
    /* Slices of a few rows lie close, so that one line of cache serves several. */
    side->copy_pitch = side->layout->type == WM_F32 && side->rows <= 32
                           ? wm_round_up(4 * side->rows, SECTOR_BYTES)
                           : wm_copy_row_bytes(side->layout->type, side->rows);
    side->workspace_at = wm_reserve(&config->workspace_bytes, problem->k * side->copy_pitch);
    const int64_t row_pieces = wm_ceil_div(side->copy_pitch, WM_PREPARE_PIECE_BYTES);
    return side->copy_pitch <= INT32_MAX && wm_round_up(problem->k, 32) <= INT32_MAX / row_pieces;
}

/* `wave` counts the persistent workers; with 0, each tile has its own. */
static bool schedule_tiles(const wm_problem *problem, wm_sparse_config *config, int64_t wave) {
    const wm_sparse_side *outer = &config->sides[config->outer];
    const wm_sparse_side *inner = &config->sides[!config->outer];
    const int64_t tiles = outer->tiles * inner->tiles;
    if (tiles > INT32_MAX) return false;
    const double inner_bytes = (double)inner->rows * (double)problem->k * wm_side_density(inner) *
                               wm_float_bytes(problem->a.type);
    /* Panels balance each other in pairs, and many of less than a wave would leave workers idle. */
    const double pairs =
        fmin(ceil(inner_bytes / 2 / PANEL_BYTES), (double)wm_max(tiles / 2 / wm_max(wave, 1), 1));
    const int64_t width =
        wm_ceil_div(inner->tiles, inner_bytes > PANEL_BYTES ? 2 * (int64_t)pairs : 1);
    config->schedule = wm_schedule_of(wm_deal_tiles(tiles, 1, wave ? wave : INT32_MAX, 1),
                                      inner->tiles, outer->tiles, width);
    config->workers = config->schedule.deal.workers;
    config->pre_pass_bytes = config->workspace_bytes;
    return true;
}

static bool has_slices_in_place(const wm_sparse_side *side) {
    const wm_layout *layout = side->layout;
    return layout->facts.alignment_bytes >= VECTOR_BYTES && layout->row_stride == 4 &&
           side->rows % 4 == 0 && layout->column_stride >= 0 &&
           layout->column_stride <= INT32_MAX && layout->column_stride % VECTOR_BYTES == 0;
}

bool wm_configure_slices(const wm_gpu_limits *limits, const wm_problem *problem, wm_cell cell,
                         int split, wm_sparse_config *config) {
    *config = sides_of(problem);
    const bool joint = wm_is_sparse(&problem->a) && wm_is_sparse(&problem->b);
    config->mask_words = joint ? wm_ceil_div(problem->k, 32) : 0;
    const int64_t room =
        (limits->shared_bytes - WM_RESERVED_SHARED_BYTES) / wm_cell_warp_bytes(cell, joint);
    while (2 << config->part_shift <= wm_min(split, wm_min(room, WM_SLICE_WARPS_PER_SM)))
        config->part_shift++;
    for (int i = 0; i < 2; i++) {
        wm_sparse_side *side = &config->sides[i];
        const int band_rows = side->layout->sparsity.piece_rows;
        if (band_rows && cell.rows[i] != band_rows && 2 * cell.rows[i] != band_rows) return false;
        cut_into_tiles(side, (int64_t)cell.rows[i] * wm_block_cells(cell, i, config->part_shift));
        if (joint) {
            const int64_t words = wm_band_count(&side->layout->sparsity) * config->mask_words;
            if (words > INT32_MAX) return false;
            side->workspace_at =
                wm_reserve(&config->workspace_bytes, words * (int64_t)sizeof(wm_mask_word));
        } else if (!wm_is_sparse(side->layout) && !has_slices_in_place(side)) {
            if (!reserve_copy(problem, config, side)) return false;
        }
    }
    return schedule_tiles(problem, config, 0);
}

/* The longest band is cut into `split` parts, or fewer if the workers run out. So that the
 * workspace never shrinks as m grows, it has room for all of those, even if the line is too long to
 * cut. */
static void cut_bands(const wm_gpu_config *launch, int64_t wave, wm_sparse_config *config) {
    const wm_tile tile = launch->kernel->tile;
    const wm_sparsity *s = wm_outer_sparsity(config);
    const int64_t sweep =
        wm_steps_in_slots(s->slots, tile.tokens) + wm_band_count(s) * WM_EPILOGUE_STEPS;
    const int64_t end = sweep * config->sides[!config->outer].tiles;
    const int64_t shortest =
        wm_max(wm_ceil_div(wm_steps_in_slots(s->longest_band, tile.tokens), launch->split),
               WM_EPILOGUE_STEPS);
    const int64_t worker_bytes = 2 * wm_slot_bytes(tile) * launch->cluster;
    const int64_t workers = wm_min(wm_ceil_div(end, shortest),
                                   wm_min(wave, wm_most_partial_bytes(tile) / worker_bytes));
    config->partials = wm_reserve_partials(&config->workspace_bytes, tile, workers * worker_bytes);
    if (workers == 0 || end > INT32_MAX / 2) return;
    const int64_t length = wm_max(wm_ceil_div(end, workers), shortest);
    config->cuts =
        (wm_band_cuts){NULL, wm_divisor_of(length), wm_divisor_of(sweep), wm_band_count(s), end};
    config->workers = wm_ceil_div(end, length);
}

bool wm_configure_blocks(const wm_gpu_limits *limits, const wm_problem *problem,
                         const wm_gpu_config *launch, wm_sparse_config *config) {
    const wm_tile tile = launch->kernel->tile;
    *config = sides_of(problem);
    wm_sparse_side *sparse = &config->sides[config->outer], *dense = &config->sides[!config->outer];
    const int64_t block = sparse->layout->sparsity.piece_rows;
    if (block != tile.tokens || wm_is_sparse(dense->layout)) return false;
    const int64_t slab_rows =
        sparse->layout->sparsity.slots * block * wm_ceil_div(block, WM_BLOCK_SLAB);
    if (slab_rows > INT32_MAX || problem->k > INT32_MAX - 2 * block - WM_BLOCK_SLAB) return false;
    cut_into_tiles(sparse, block);
    cut_into_tiles(dense, (int64_t)tile.rows * launch->cluster);
    const wm_route route =
        config->outer ? wm_x_route(problem, tile) : wm_weight_route(problem, tile);
    const bool in_place = route == WM_TRANSPOSED_IN_PLACE ||
                          (route == WM_IN_PLACE && !wm_tile_must_transpose_weights(tile));
    const int64_t wave = limits->sms * tile.blocks_per_sm / launch->cluster;
    if (!in_place && !reserve_copy(problem, config, dense)) return false;
    if (!schedule_tiles(problem, config, wave)) return false;
    if (launch->split > 1) cut_bands(launch, wave, config);
    return true;
}
