#include "cuda/sparse_plan.h"

#include <string.h>

#include "cuda/sparse_cost.h"

const wm_slice_kernel wm_slice_kernels[WM_SLICE_KERNELS] = {
#define WM_ROW(a, b) {"slices_" #a "x" #b, "cut_slices_" #a "x" #b, {{a, b}}},
    WM_SLICE_CELLS(WM_ROW)
#undef WM_ROW
};

static const double BUSY_SHARE = 0.98;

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
    if ((options->kernel && strcmp(options->kernel, name) != 0) ||
        !allows(options->split, info.split) || !allows(options->stages, info.stages) ||
        !allows(options->cluster, info.cluster))
        return;
    info.struct_size = sizeof info;
    strncpy(info.name, name, sizeof info.name - 1);
    info.blocks = (int32_t)config->workers * info.cluster;
    info.launches = 1 + wm_sparse_pre_passes(config);
    info.workspace_bytes = wm_with_room_to_align(config->workspace_bytes);
    s->visit(s->state, &(wm_choice){info, row, .skips_zeros = true});
}

/* Returns the share of the time in which the card is the limit, and not one warp. */
static double offer_slices(const search *s, int row, int split, const wm_sparse_config *config) {
    const wm_cell cell = wm_slice_kernels[row].cell;
    wm_kernel_info info = {.stages = WM_SLICE_STAGES,
                           .cluster = 1,
                           .split = split,
                           .tile_m = cell.rows[0],
                           .tile_n = cell.rows[1],
                           .tile_k = wm_cell_stage_slices(cell),
                           .registers = 65536 / (32 * WM_SLICE_WARPS_PER_SM),
                           .shared_bytes = wm_slice_warps(config) *
                                           wm_cell_warp_bytes(cell, config->mask_words)};
    wm_predict_slices(s->limits, s->problem, cell, config, &info);
    offer(s, row, wm_slice_kernels[row].name, config, info);
    return info.wave_efficiency;
}

/* Splits double, for as long as a block has room, each warp has a stage to fill, and the card is
 * not yet busy. */
static void offer_slice_splits(const search *s, int row) {
    const wm_cell cell = wm_slice_kernels[row].cell;
    const int asked = s->options->split;
    wm_sparse_config config;
    for (int split = asked ? asked : 1;
         wm_configure_slices(s->limits, s->problem, cell, split, &config); split *= 2) {
        if (!asked && split > 1 << config.part_shift) return;
        if (offer_slices(s, row, split, &config) > BUSY_SHARE || asked ||
            wm_outer_sparsity(&config)->longest_band < 2 * split * wm_cell_stage_slices(cell))
            return;
    }
}

static void offer_blocks(const search *s, const wm_gpu_config *launch,
                         const wm_sparse_config *config) {
    const wm_tile tile = launch->kernel->tile;
    wm_kernel_info info = {.stages = launch->stages,
                           .cluster = launch->cluster,
                           .split = launch->split,
                           .tile_m = config->outer ? tile.rows : tile.tokens,
                           .tile_n = config->outer ? tile.tokens : tile.rows,
                           .tile_k = tile.k,
                           .registers = wm_tile_consumer_registers(tile),
                           .shared_bytes = wm_tile_shared_bytes(tile, launch->stages)};
    wm_predict_blocks(s->limits, s->problem, launch, config, &info);
    offer(s, (int)(launch->kernel - wm_gemm_kernels), launch->kernel->name, config, info);
}

/* Splits double, for as long as that brings in more workers. */
static void offer_block_splits(const search *s, const wm_gemm_kernel *kernel, int cluster) {
    const int deepest = wm_most_stages(s->limits, kernel->tile), asked = s->options->split;
    wm_gpu_config launch = {
        kernel, .stages = s->options->stages ? (int)wm_min(s->options->stages, deepest) : deepest,
        .cluster = cluster};
    if (launch.stages < wm_least_stages(kernel->tile) || cluster > wm_most_cluster(kernel->tile))
        return;
    size_t bytes_before = SIZE_MAX;
    for (launch.split = asked ? asked : 1; launch.split <= WM_MAX_SPLIT; launch.split *= 2) {
        wm_sparse_config config;
        if (!wm_configure_blocks(s->limits, s->problem, &launch, &config)) return;
        if (config.workspace_bytes == bytes_before) return;
        bytes_before = config.workspace_bytes;
        offer_blocks(s, &launch, &config);
        if (asked) return;
    }
}

void wm_gpu_sparse_candidates(const wm_gpu_limits *limits, const wm_problem *problem,
                              const wm_options *options, wm_choice_visitor *visit, void *state) {
    const search s = {limits, problem, options, visit, state};
    if (problem->k == 0) return;
    if (problem->a.type == WM_F32) {
        for (int row = 0; row < WM_SLICE_KERNELS; row++) offer_slice_splits(&s, row);
        return;
    }
    for (int row = 0; row < wm_gemm_kernel_count; row++)
        for (int cluster = 1; cluster <= WM_MOST_CLUSTER; cluster++)
            if (wm_gemm_kernels[row].tile.form & WM_SPARSE)
                offer_block_splits(&s, &wm_gemm_kernels[row], cluster);
}
