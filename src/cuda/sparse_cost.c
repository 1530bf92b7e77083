#include "cuda/sparse_cost.h"

#include <math.h>

#include "cuda/cost.h"

/* The constants are fitted on an H100 SXM, as those of cost.c are. */
static const double COPIED_BYTES_PER_US = 9.62e5;

static const struct {
    double clocks_per_us, launch_us, pre_pass_us, full_mask_us;
    double multiply_share, search_clocks, least_clocks; /* of a slice */
    double unshared_clocks; /* for a value of a cut cell, which has no neighbours in L1 */
    double round_clocks, cell_clocks, part_clocks, stage_clocks;
} SLICE_FIT = {
    .clocks_per_us = 1980,
    .launch_us = 1.65,
    .pre_pass_us = 2.53,
    .full_mask_us = 7,
    .multiply_share = 0.682,
    .search_clocks = 0.625,
    .least_clocks = 3.04,
    .unshared_clocks = 0.0141,
    .round_clocks = 55,
    .cell_clocks = 240,
    .part_clocks = 314,
    .stage_clocks = 318,
};

static const struct {
    double launch_us, pre_pass_us, cluster_us;
    double step_share, step_us, box_us, tile_us, store_us_per_sum, short_band;
    double l2_bytes_per_us, cached_bytes, miss_share, split_sector_bytes_per_us;
    double team_us, hand_on_us_per_sum;
} BLOCK_FIT = {
    .launch_us = 2.04,
    .pre_pass_us = 2.15,
    .cluster_us = 0.0715,
    .step_share = 0.848,
    .step_us = 0.313,
    .box_us = 0.0101,
    .tile_us = 0.816,
    .store_us_per_sum = 2.81e-5,
    .short_band = 0.569,
    .l2_bytes_per_us = 9.99e6,
    .cached_bytes = 9.87e6,
    .miss_share = 0.19,
    .split_sector_bytes_per_us = 6.5e5,
    .team_us = 3.27,
    .hand_on_us_per_sum = 7.59e-5,
};

/* A near tie goes to the dense kernel. Without its copy, an operand is bound to skipping whatever
 * it later meets, and skipping suffers more from a small partner. */
static const double BLOCK_MARGIN = 1.06;

/* Completes a prediction from its compute_us, but for the launches. */
static void predict(const wm_gpu_limits *limits, const wm_problem *problem,
                    const wm_sparse_config *config, wm_kernel_info *info) {
    double bytes = (double)problem->m * (double)problem->n * wm_float_bytes(problem->d.type);
    for (const wm_sparse_side *side = config->sides; side < config->sides + 2; side++)
        bytes += wm_side_density(side) * (double)side->rows * (double)problem->k *
                 wm_float_bytes(problem->a.type);
    info->memory_us = bytes / limits->memory_bytes_per_us;
    info->predicted_us = (double)config->pre_pass_bytes / COPIED_BYTES_PER_US +
                         hypot(info->compute_us, info->memory_us);
}

/* Of a mean cell. Within the live columns, the two patterns are taken to be independent. */
static double live_slices(const wm_problem *problem, const wm_sparse_config *config) {
    double columns = (double)problem->k, share = 1;
    for (const wm_sparse_side *side = config->sides; side < config->sides + 2; side++) {
        if (!wm_is_sparse(side->layout)) continue;
        const double live = side->layout->sparsity.live_columns;
        columns = fmin(columns, live);
        share *= wm_side_density(side) * (double)problem->k / fmax(live, 1);
    }
    return columns * share;
}

/* In a block. */
static double live_cells(wm_cell cell, const wm_sparse_config *config) {
    int64_t cells = 1;
    for (int i = 0; i < 2; i++)
        cells *=
            wm_ceil_div(wm_min(config->sides[i].rows, config->sides[i].tile_rows), cell.rows[i]);
    return (double)cells;
}

static double padding_efficiency(const wm_sparse_config *config) {
    const wm_sparse_side *a = &config->sides[0], *b = &config->sides[1];
    return (double)(a->rows * b->rows) / (double)(a->tiles * a->tile_rows) /
           (double)(b->tiles * b->tile_rows);
}

void wm_predict_slices(const wm_gpu_limits *limits, const wm_problem *problem, wm_cell cell,
                       const wm_sparse_config *config, wm_kernel_info *info) {
    const double area = cell.rows[0] * cell.rows[1], stage_slices = wm_cell_stage_slices(cell);
    const double slice_clocks = hypot(area / 128 / SLICE_FIT.multiply_share +
                                          (config->part_shift ? cell.rows[0] + cell.rows[1] : 0) *
                                              SLICE_FIT.unshared_clocks +
                                          (config->mask_words ? SLICE_FIT.search_clocks : 0),
                                      SLICE_FIT.least_clocks);
    const double parts = 1 << config->part_shift;
    const double part_clocks =
        live_slices(problem, config) / parts * slice_clocks +
        (config->part_shift ? SLICE_FIT.part_clocks : SLICE_FIT.cell_clocks) +
        SLICE_FIT.round_clocks * ceil((double)config->mask_words / 32 / parts);
    const double warps =
        parts * live_cells(cell, config) * ceil((double)config->workers / limits->sms);
    const double card_us = warps * part_clocks / SLICE_FIT.clocks_per_us;
    /* A warp alone has a quarter of an SM, and hides little latency. */
    const double longest =
        wm_outer_sparsity(config)->longest_band * wm_side_density(&config->sides[!config->outer]);
    const double warp_us = longest / parts * (area / 32 + SLICE_FIT.stage_clocks / stage_slices) /
                           SLICE_FIT.clocks_per_us;
    info->compute_us = hypot(card_us, warp_us);
    info->wave_efficiency = card_us / info->compute_us;
    info->tile_efficiency = padding_efficiency(config);
    predict(limits, problem, config, info);
    info->predicted_us +=
        SLICE_FIT.launch_us + wm_sparse_pre_passes(config) * SLICE_FIT.pre_pass_us;
    if (config->mask_words)
        info->predicted_us += SLICE_FIT.full_mask_us * fmax(wm_side_density(&config->sides[0]),
                                                            wm_side_density(&config->sides[1]));
}

/* If B is the sparse one, the kernel's D is transposed, and only 16-bit fours fill sectors. */
static double slow_stores_us(const wm_problem *problem, const wm_sparse_config *config) {
    const int bytes = wm_float_bytes(problem->d.type);
    if (!config->outer || (bytes == 2 && problem->n % 4 == 0)) return 0;
    return (double)problem->m * (double)problem->n * bytes / BLOCK_FIT.split_sector_bytes_per_us;
}

/* The busiest worker's time, with whole tiles. The longest band is followed by short ones. */
static double dealt_us(const wm_sparse_config *config, double mean_us, double longest_us,
                       double tile_us) {
    const double tiles = (double)config->schedule.deal.whole_tiles / (double)config->workers;
    return fmax(ceil(tiles) * (mean_us + tile_us),
                longest_us + tile_us + (tiles - 1) * (BLOCK_FIT.short_band * mean_us + tile_us));
}

/* The same with cuts. A worker has a mean share of the tiles, or lies within the longest. */
static double cut_us(const wm_sparse_config *config, double mean_us, double longest_us,
                     double tile_us, double step_us) {
    const wm_band_cuts *cuts = &config->cuts;
    const double tiles = (double)config->schedule.deal.whole_tiles * cuts->length.value / cuts->end;
    return fmax(tiles * (mean_us + tile_us),
                fmin(cuts->length.value * step_us, longest_us) + tile_us);
}

static double team_us(wm_tile tile, const wm_sparse_config *config) {
    if (!config->cuts.end) return 0;
    return BLOCK_FIT.team_us + BLOCK_FIT.hand_on_us_per_sum * tile.tokens * tile.rows;
}

void wm_predict_blocks(const wm_gpu_limits *limits, const wm_problem *problem,
                       const wm_gpu_config *launch, const wm_sparse_config *config,
                       wm_kernel_info *info) {
    const wm_tile tile = launch->kernel->tile;
    const wm_sparsity *s = wm_outer_sparsity(config);
    const wm_sparse_side *dense = &config->sides[!config->outer];
    const double blocks = (double)config->workers * launch->cluster;
    const double neighbours = fmin(tile.blocks_per_sm, ceil(blocks / limits->sms));
    const double steps = wm_steps_in_slots(s->slots, tile.tokens),
                 longest_steps = wm_steps_in_slots(s->longest_band, tile.tokens);
    const double all_steps = steps * (double)dense->tiles * launch->cluster;
    const double live = s->pieces / (double)wm_max(s->slots, 1);
    const double fetched = live * (double)dense->rows / (double)(dense->tiles * dense->tile_rows);
    const double step_bytes =
        fetched * wm_tile_weight_bytes(tile) + (double)wm_tile_x_bytes(tile) / launch->cluster;
    const double boxes = fetched * tile.rows / WM_SLAB * tile.k / wm_tile_box_depth(tile);
    const double step_us = fmax(
        BLOCK_FIT.step_share * wm_step_us(limits, launch, tile.tokens, tile.tokens, neighbours),
        BLOCK_FIT.step_us + boxes * BLOCK_FIT.box_us);
    const double mean_us = step_us * steps / (double)wm_max(wm_band_count(s), 1);
    const double tile_us =
        BLOCK_FIT.tile_us + BLOCK_FIT.store_us_per_sum * tile.tokens * tile.rows * neighbours;
    const double worker_us =
        config->cuts.end ? cut_us(config, mean_us, longest_steps * step_us, tile_us, step_us)
                         : dealt_us(config, mean_us, longest_steps * step_us, tile_us);
    /* Cuts sweep all of the dense operand at once, so L2 may not hold it. */
    const double dense_bytes = 2.0 * (double)dense->rows * (double)problem->k;
    const double missed = config->cuts.end ? fmax(1 - BLOCK_FIT.cached_bytes / dense_bytes, 0) : 0;
    const double result_bytes =
        (double)problem->m * (double)problem->n * wm_float_bytes(problem->d.type);
    const double traffic_us =
        (all_steps * step_bytes + result_bytes) / BLOCK_FIT.l2_bytes_per_us +
        BLOCK_FIT.miss_share * missed * all_steps * step_bytes / limits->memory_bytes_per_us;
    info->compute_us = fmax(hypot(worker_us, traffic_us), slow_stores_us(problem, config));
    info->wave_efficiency =
        fmin(all_steps * step_us / (limits->sms * tile.blocks_per_sm) / worker_us, 1);
    info->tile_efficiency = padding_efficiency(config) * live;
    predict(limits, problem, config, info);
    info->predicted_us += BLOCK_FIT.launch_us +
                          wm_sparse_pre_passes(config) * BLOCK_FIT.pre_pass_us +
                          team_us(tile, config) + (launch->cluster - 1) * BLOCK_FIT.cluster_us;
    info->predicted_us *= BLOCK_MARGIN;
}
