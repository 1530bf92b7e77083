#include "cuda/sparse_plan.h"

#include <math.h>
#include <string.h>

#include "cuda/cost.h"

enum {
    VECTOR_BYTES = 16,
    PANEL_BYTES = 16 << 20, /* of the inner side: what stays in L2 while the bands sweep it */
};

/* Fitted on an H100 SXM, as those of cost.c are. */
static const struct {
    double clocks_per_us, launch_us, pre_pass_us, copied_bytes_per_us;
    double l2_bytes_per_us;
    double tile_us, cluster_us, split_sector_bytes_per_us;
    double multiply_share, value_clocks, search_clocks; /* of a slice */
    double round_clocks, cell_clocks, stage_clocks;
} SPARSE_FIT = {
    .clocks_per_us = 1980,
    .launch_us = 2.39,
    .pre_pass_us = 4.99,
    .copied_bytes_per_us = 9.62e5,
    .l2_bytes_per_us = 7.8e6,
    .tile_us = 1.24,
    .cluster_us = 0.0767,
    .split_sector_bytes_per_us = 6.5e5,
    .multiply_share = 0.765,
    .value_clocks = 0.0438,
    .search_clocks = 2.11,
    .round_clocks = 61.8,
    .cell_clocks = 178,
    .stage_clocks = 354,
};

const wm_slice_kernel wm_slice_kernels[WM_SLICE_KERNELS] = {
#define WM_ROW(a, b) {"slices_" #a "x" #b, {{a, b}}},
    WM_SLICE_CELLS(WM_ROW)
#undef WM_ROW
};

/* ---- Configurations -------------------------------------------------------------------------- */

static wm_sparse_config sides_of(const wm_problem *p) {
    return (wm_sparse_config){{{&p->a, .rows = p->m}, {&p->b, .rows = p->n}},
                              .outer = !wm_is_sparse(&p->a)};
}

static const wm_sparsity *sparsity_of(const wm_sparse_side *side) {
    return &side->layout->sparsity;
}

static double density_of(const wm_sparse_side *side) {
    return wm_is_sparse(side->layout) ? wm_density(sparsity_of(side)) : 1;
}

/* A band may hold several tiles, and the last band's may lie past the edge. */
static void cut_into_tiles(wm_sparse_side *side, int64_t tile_rows) {
    side->tile_rows = tile_rows;
    side->tiles =
        wm_ceil_div(wm_round_up(side->rows, wm_max(sparsity_of(side)->piece_rows, 1)), tile_rows);
}

static bool reserve_copy(const wm_problem *problem, wm_sparse_config *config,
                         wm_sparse_side *side) {
    side->copy_pitch = wm_copy_row_bytes(side->layout->type, side->rows);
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
    const double inner_bytes = (double)inner->rows * (double)problem->k * density_of(inner) *
                               wm_float_bytes(problem->a.type);
    /* Panels balance each other in pairs, and many of less than a wave would leave workers idle. */
    const double pairs =
        fmin(ceil(inner_bytes / 2 / PANEL_BYTES), (double)wm_max(tiles / 2 / wm_max(wave, 1), 1));
    const int64_t width =
        wm_ceil_div(inner->tiles, inner_bytes > PANEL_BYTES ? 2 * (int64_t)pairs : 1);
    config->schedule = wm_schedule_of(wm_deal_tiles(tiles, 1, wave ? wave : INT32_MAX, 1),
                                      inner->tiles, outer->tiles, width);
    return true;
}

static bool has_slices_in_place(const wm_sparse_side *side) {
    const wm_layout *layout = side->layout;
    return layout->facts.alignment_bytes >= VECTOR_BYTES && layout->row_stride == 4 &&
           side->rows % 4 == 0 && layout->column_stride >= 0 &&
           layout->column_stride <= INT32_MAX && layout->column_stride % VECTOR_BYTES == 0;
}

bool wm_configure_slices(const wm_problem *problem, wm_cell cell, wm_sparse_config *config) {
    *config = sides_of(problem);
    const bool joint = wm_is_sparse(&problem->a) && wm_is_sparse(&problem->b);
    config->mask_words = joint ? wm_ceil_div(problem->k, 32) : 0;
    for (int i = 0; i < 2; i++) {
        wm_sparse_side *side = &config->sides[i];
        const int band_rows = wm_is_sparse(side->layout) ? sparsity_of(side)->piece_rows : 64;
        if (cell.rows[i] != band_rows && 2 * cell.rows[i] != band_rows) return false;
        cut_into_tiles(side, (int64_t)cell.rows[i] * wm_cell_warps(cell, i));
        if (joint) {
            const int64_t words = wm_band_count(sparsity_of(side)) * config->mask_words;
            if (words > INT32_MAX) return false;
            side->workspace_at =
                wm_reserve(&config->workspace_bytes, words * (int64_t)sizeof(wm_mask_word));
        } else if (!wm_is_sparse(side->layout) && !has_slices_in_place(side)) {
            if (!reserve_copy(problem, config, side)) return false;
        }
    }
    return schedule_tiles(problem, config, 0);
}

bool wm_configure_blocks(const wm_gpu_limits *limits, const wm_problem *problem, wm_tile tile,
                         int cluster, wm_sparse_config *config) {
    *config = sides_of(problem);
    wm_sparse_side *sparse = &config->sides[config->outer], *dense = &config->sides[!config->outer];
    const int64_t block = sparsity_of(sparse)->piece_rows;
    if (block != tile.tokens || wm_is_sparse(dense->layout)) return false;
    const int64_t slab_rows =
        sparsity_of(sparse)->slots * block * wm_ceil_div(block, WM_BLOCK_SLAB);
    if (slab_rows > INT32_MAX || problem->k > INT32_MAX - 2 * block - WM_BLOCK_SLAB) return false;
    cut_into_tiles(sparse, block);
    cut_into_tiles(dense, (int64_t)tile.rows * cluster);
    const wm_route route =
        config->outer ? wm_x_route(problem, tile) : wm_weight_route(problem, tile);
    const bool in_place = route == WM_TRANSPOSED_IN_PLACE ||
                          (route == WM_IN_PLACE && !wm_tile_must_transpose_weights(tile));
    return (in_place || reserve_copy(problem, config, dense)) &&
           schedule_tiles(problem, config, limits->sms * tile.blocks_per_sm / cluster);
}

/* ---- Their times ----------------------------------------------------------------------------- */

static int pre_passes(const wm_sparse_config *config) {
    return config->workspace_bytes || config->mask_words;
}

/* Completes a prediction from its compute_us. */
static void predict(const wm_gpu_limits *limits, const wm_problem *problem,
                    const wm_sparse_config *config, wm_kernel_info *info) {
    double bytes = (double)problem->m * (double)problem->n * wm_float_bytes(problem->d.type);
    for (const wm_sparse_side *side = config->sides; side < config->sides + 2; side++)
        bytes += density_of(side) * (double)side->rows * (double)problem->k *
                 wm_float_bytes(problem->a.type);
    info->memory_us = bytes / limits->memory_bytes_per_us;
    info->predicted_us = SPARSE_FIT.launch_us + pre_passes(config) * SPARSE_FIT.pre_pass_us +
                         (double)config->workspace_bytes / SPARSE_FIT.copied_bytes_per_us +
                         hypot(info->compute_us, info->memory_us);
}

/* Of a mean cell. Within the live columns, the two patterns are taken to be independent. */
static double live_slices(const wm_problem *problem, const wm_sparse_config *config) {
    double columns = (double)problem->k, share = 1;
    for (const wm_sparse_side *side = config->sides; side < config->sides + 2; side++) {
        if (!wm_is_sparse(side->layout)) continue;
        const double live = sparsity_of(side)->live_columns;
        columns = fmin(columns, live);
        share *= density_of(side) * (double)problem->k / fmax(live, 1);
    }
    return columns * share;
}

static double padding_efficiency(const wm_sparse_config *config) {
    const wm_sparse_side *a = &config->sides[0], *b = &config->sides[1];
    return (double)(a->rows * b->rows) / (double)(a->tiles * a->tile_rows) /
           (double)(b->tiles * b->tile_rows);
}

static void time_slices(const wm_gpu_limits *limits, const wm_problem *problem, wm_cell cell,
                        const wm_sparse_config *config, wm_kernel_info *info) {
    const double area = cell.rows[0] * cell.rows[1], stage_slices = wm_cell_stage_slices(cell);
    const double slice_clocks = area / 128 / SPARSE_FIT.multiply_share +
                                (cell.rows[0] + cell.rows[1]) * SPARSE_FIT.value_clocks +
                                (config->mask_words ? SPARSE_FIT.search_clocks : 0);
    const double cell_clocks =
        live_slices(problem, config) * slice_clocks + SPARSE_FIT.cell_clocks +
        SPARSE_FIT.round_clocks * (double)wm_ceil_div(config->mask_words, 32);
    const double cells = WM_SLICE_WARPS * ceil((double)config->schedule.deal.workers / limits->sms);
    const double card_us = cells * cell_clocks / SPARSE_FIT.clocks_per_us;
    /* A warp alone has a quarter of an SM, and hides little latency. */
    const double longest = sparsity_of(&config->sides[config->outer])->longest_band *
                           density_of(&config->sides[!config->outer]);
    const double warp_us =
        longest * (area / 32 + SPARSE_FIT.stage_clocks / stage_slices) / SPARSE_FIT.clocks_per_us;
    info->compute_us = hypot(card_us, warp_us);
    info->wave_efficiency = card_us / info->compute_us;
    info->tile_efficiency = padding_efficiency(config);
}

/* If B is the sparse one, the kernel's D is transposed, and only 16-bit fours fill sectors. */
static double slow_stores_us(const wm_problem *problem, const wm_sparse_config *config) {
    const int bytes = wm_float_bytes(problem->d.type);
    if (!config->outer || (bytes == 2 && problem->n % 4 == 0)) return 0;
    return (double)problem->m * (double)problem->n * bytes / SPARSE_FIT.split_sector_bytes_per_us;
}

static void time_blocks(const wm_gpu_limits *limits, const wm_gpu_config *launch,
                        const wm_sparse_config *config, wm_kernel_info *info) {
    const wm_tile tile = launch->kernel->tile;
    const wm_sparsity *s = sparsity_of(&config->sides[config->outer]);
    const wm_deal *deal = &config->schedule.deal;
    const double neighbours =
        fmin(tile.blocks_per_sm, ceil((double)deal->workers * launch->cluster / limits->sms));
    const double slot_steps = (double)tile.tokens / tile.k,
                 step_us = wm_step_us(limits, launch, tile.tokens, tile.tokens, neighbours);
    const double steps =
        s->slots * slot_steps / (double)wm_max(wm_band_count(s), 1); /* in a tile */
    const double waves = ceil((double)deal->whole_tiles / deal->workers);
    const double block_us = fmax(waves * steps, s->longest_band * slot_steps) * step_us;
    const double all_steps = steps * deal->whole_tiles * launch->cluster;
    const wm_sparse_side *dense = &config->sides[!config->outer];
    const double fetched = (double)dense->rows / (double)(dense->tiles * dense->tile_rows);
    const double bytes = all_steps * (fetched * wm_tile_weight_bytes(tile) +
                                      (double)wm_tile_x_bytes(tile) / launch->cluster);
    info->compute_us = fmax(block_us, bytes / SPARSE_FIT.l2_bytes_per_us) +
                       waves * SPARSE_FIT.tile_us + (launch->cluster - 1) * SPARSE_FIT.cluster_us;
    info->wave_efficiency =
        all_steps * step_us / (limits->sms * tile.blocks_per_sm) / fmax(block_us, step_us);
    info->tile_efficiency = padding_efficiency(config) * s->pieces / (double)wm_max(s->slots, 1);
}

/* ---- Candidates ------------------------------------------------------------------------------ */

typedef struct search {
    const wm_gpu_limits *limits;
    const wm_problem *problem;
    const wm_options *options;
    wm_choice_visitor *visit;
    void *state;
} search;

static bool allows(int32_t option, int32_t value) { return option == 0 || option == value; }

static void offer(const search *s, int row, const char *name, const wm_sparse_config *config,
                  wm_kernel_info info) {
    const wm_options *options = s->options;
    if ((options->kernel && strcmp(options->kernel, name) != 0) || !allows(options->split, 1) ||
        !allows(options->stages, info.stages) || !allows(options->cluster, info.cluster))
        return;
    info.struct_size = sizeof info;
    strncpy(info.name, name, sizeof info.name - 1);
    info.split = 1;
    info.blocks = (int32_t)config->schedule.deal.workers * info.cluster;
    info.launches = 1 + pre_passes(config);
    info.workspace_bytes = wm_with_room_to_align(config->workspace_bytes);
    predict(s->limits, s->problem, config, &info);
    s->visit(s->state, &(wm_choice){info, row, .skips_zeros = true});
}

static void offer_slices(const search *s, int row) {
    const wm_cell cell = wm_slice_kernels[row].cell;
    wm_sparse_config config;
    if (!wm_configure_slices(s->problem, cell, &config)) return;
    wm_kernel_info info = {.stages = WM_SLICE_STAGES,
                           .cluster = 1,
                           .tile_m = cell.rows[0],
                           .tile_n = cell.rows[1],
                           .tile_k = wm_cell_stage_slices(cell),
                           .registers = 65536 / (32 * WM_SLICE_WARPS * WM_SLICE_BLOCKS_PER_SM),
                           .shared_bytes = WM_SLICE_WARPS * WM_SLICE_WARP_BYTES};
    time_slices(s->limits, s->problem, cell, &config, &info);
    offer(s, row, wm_slice_kernels[row].name, &config, info);
}

static void offer_blocks(const search *s, int row, int cluster) {
    const wm_tile tile = wm_gemm_kernels[row].tile;
    const int deepest = wm_most_stages(s->limits, tile);
    const int stages = s->options->stages ? (int)wm_min(s->options->stages, deepest) : deepest;
    wm_sparse_config config;
    if (stages < wm_least_stages(tile) || cluster > wm_most_cluster(tile)) return;
    if (!wm_configure_blocks(s->limits, s->problem, tile, cluster, &config)) return;
    wm_kernel_info info = {.stages = stages,
                           .cluster = cluster,
                           .tile_m = config.outer ? tile.rows : tile.tokens,
                           .tile_n = config.outer ? tile.tokens : tile.rows,
                           .tile_k = tile.k,
                           .registers = wm_tile_consumer_registers(tile),
                           .shared_bytes = wm_tile_shared_bytes(tile, stages)};
    time_blocks(s->limits, &(wm_gpu_config){&wm_gemm_kernels[row], .cluster = cluster}, &config,
                &info);
    info.compute_us = fmax(info.compute_us, slow_stores_us(s->problem, &config));
    offer(s, row, wm_gemm_kernels[row].name, &config, info);
}

void wm_gpu_sparse_candidates(const wm_gpu_limits *limits, const wm_problem *problem,
                              const wm_options *options, wm_choice_visitor *visit, void *state) {
    const search s = {limits, problem, options, visit, state};
    if (problem->k == 0) return;
    if (problem->a.type == WM_F32) {
        for (int row = 0; row < WM_SLICE_KERNELS; row++) offer_slices(&s, row);
        return;
    }
    for (int row = 0; row < wm_gemm_kernel_count; row++)
        for (int cluster = 1; cluster <= WM_MOST_CLUSTER; cluster++)
            if (wm_gemm_kernels[row].tile.form & WM_SPARSE) offer_blocks(&s, row, cluster);
}
