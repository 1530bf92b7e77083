#include "cuda/plan.h"

#include <math.h>
#include <string.h>

#include "core/error.h"
#include "core/names.h"
#include "core/problem.h"
#include "cuda/cost.h"
#include "cuda/scales.h"

enum {
    LEAST_CLUSTERED_TOKENS = 64, /* with fewer, x is too small a part of the traffic to share */
    INVARIANT_RUN = 128,
};

typedef struct search {
    const wm_gpu_limits *limits;
    const wm_problem *problem;
    const wm_options *options;
    wm_choice_visitor *visit;
    void *state;
    double least_us; /* among the candidates so far */
} search;

/* ---- One candidate --------------------------------------------------------------------------- */

/* A list's members lie one after another in the workspace. False if one has too many tiles. */
static bool measure_list(const search *s, wm_gpu_config config, wm_kernel_info *info) {
    size_t bytes = 0;
    int64_t members = 0, tiles = 0;
    bool prepares = false; /* any of this launch's members */
    info->launches = 0;
    for (int i = 0; i < wm_member_count(s->problem); i++) {
        if (wm_is_empty(&s->problem[i])) continue;
        if (!wm_gpu_configure(s->limits, &s->problem[i], &config)) return false;
        bytes += config.workspace.end, tiles += config.deal.whole_tiles;
        if (members++ % WM_MEMBERS_AT_ONCE == 0) info->launches++, prepares = false;
        info->launches +=
            (config.weight_route == WM_BY_COPY) + (wm_prepares_x(&config) && !prepares);
        prepares |= wm_prepares_x(&config);
    }
    info->blocks =
        (int32_t)wm_min(tiles, (int64_t)s->limits->sms * config.kernel->tile.blocks_per_sm);
    info->workspace_bytes = wm_with_room_to_align(bytes);
    return true;
}

static void visit_config(search *s, const wm_gpu_config *config) {
    const wm_tile tile = config->kernel->tile;
    const int pre_passes =
        (wm_prepares_x(config) || s->problem->grouped) + (config->weight_route == WM_BY_COPY);
    wm_choice choice = {.row = (int)(config->kernel - wm_gemm_kernels)};
    choice.info = (wm_kernel_info){
        .struct_size = sizeof choice.info,
        .strategy = config->strategy,
        .stages = config->stages,
        .cluster = config->cluster,
        .split = config->split,
        .tile_m = tile.tokens,
        .tile_n = tile.rows,
        .tile_k = tile.k,
        .blocks = (int32_t)config->deal.workers * config->cluster,
        .registers = wm_tile_consumer_registers(tile),
        .shared_bytes = wm_tile_shared_bytes(tile, config->stages),
        .launches = pre_passes + (config->strategy == WM_TWO_PASS ? 3 : 1),
        .workspace_bytes = wm_with_room_to_align(config->workspace.end),
    };
    if (tile.form & WM_LISTED && !measure_list(s, *config, &choice.info)) return;
    strncpy(choice.info.name, config->kernel->name, sizeof choice.info.name - 1);
    wm_predict(s->limits, s->problem, config, &choice.info);
    /* Two-pass never ranks first unless it is asked for, since the bound leaves it out. */
    if (config->strategy == WM_TWO_PASS && !s->options->strategy &&
        choice.info.predicted_us <= s->least_us)
        return;
    s->least_us = fmin(s->least_us, choice.info.predicted_us);
    s->visit(s->state, &choice);
}

/* ---- All of them ----------------------------------------------------------------------------- */

/* What the problem itself decides about a kernel. */
typedef struct needs {
    wm_math math;
    int form;
} needs;

static wm_math math_of(const wm_problem *problem, bool wide, wm_precision precision) {
    const wm_type x = problem->a.type, weights = problem->b.type;
    if (wm_is_fp4(weights))
        return wm_arithmetic_type(problem, wide) == WM_F16 ? WM_MATH_f16_fp4 : WM_MATH_bf16_fp4;
    if (wm_is_fp8(weights)) return wm_is_fp8(x) ? WM_MATH_fp8 : WM_MATH_16bit_fp8;
    if (weights != WM_F32) return WM_MATH_16bit;
    return precision == WM_PRECISION_TF32    ? WM_MATH_tf32
           : precision == WM_PRECISION_SPLIT ? WM_MATH_split
                                             : WM_MATH_fp32;
}

static needs needs_of(const wm_problem *problem, const wm_options *options) {
    int form = problem->grouped ? WM_GROUPED : problem->list_length ? WM_LISTED : 0;
    for (int i = 0; i < wm_member_count(problem); i++) {
        if (wm_needs_wide_kernel(&problem[i])) form |= WM_WIDE;
        if (wm_needs_scaled_kernel(&problem[i])) form |= WM_SCALED;
    }
    return (needs){math_of(problem, form & WM_WIDE, options->precision), form};
}

/* A row's bits depend on the order of K, which the run fixes for FP4, on where K is cut, and on
 * whether the sums are promoted. */
static bool is_invariant(wm_tile tile) {
    if (wm_tile_has_fp8_weights(tile)) return wm_tile_promotes(tile);
    return !(tile.form & (WM_NATURAL | WM_SKEWED)) &&
           (!wm_tile_is_fp4(tile) || wm_tile_run(tile) == INVARIANT_RUN);
}

/* Weights that some kernel reads in place are never copied for the sake of another. */
static bool reaches_operands(wm_tile tile, const wm_problem *problem) {
    if (tile.form & WM_NATURAL) return wm_x_route(problem, tile) == WM_IN_PLACE;
    return tile.math != WM_MATH_16bit || wm_tile_can_transpose_weights(tile) ||
           wm_weight_route(problem, tile) != WM_TRANSPOSED_IN_PLACE;
}

static bool serves(const wm_gpu_limits *limits, const wm_gemm_kernel *kernel,
                   const wm_problem *problem, needs needed, const wm_options *options) {
    const wm_tile tile = kernel->tile;
    return tile.math == needed.math &&
           (tile.form & (WM_WIDE | WM_RAGGED | WM_SPARSE | (needed.form & WM_SCALED))) ==
               needed.form &&
           wm_most_stages(limits, tile) && reaches_operands(tile, problem) &&
           (!(tile.form & WM_FAST) || options->precision == WM_PRECISION_FAST) &&
           (!options->batch_invariant || is_invariant(tile)) &&
           (options->kernel ? strcmp(options->kernel, kernel->name) == 0
                            : !(tile.form & (WM_SOLO | WM_DIRECT)));
}

static bool has_strategy(wm_tile tile, const wm_problem *problem, wm_strategy strategy) {
    return (strategy != WM_STRATEGY_AUTO) == wm_is_gated(problem) &&
           (strategy == WM_SEQUENTIAL) == (wm_tile_loops(tile) == 2) &&
           (strategy != WM_TWO_PASS || !(tile.form & WM_RAGGED));
}

static void visit_splits(search *s, wm_gpu_config *config) {
    const bool may_cut = !s->options->batch_invariant && !(config->kernel->tile.form & WM_RAGGED);
    uint32_t sharers_before = UINT32_MAX;
    for (int split = 1;; split++) {
        config->split = s->options->split ? s->options->split : split;
        if (config->split > (may_cut ? WM_MAX_SPLIT : 1)) return;
        if (!wm_gpu_configure(s->limits, s->problem, config)) return;
        if (config->deal.sharers == sharers_before) return; /* no more workers to use */
        sharers_before = config->deal.sharers;
        visit_config(s, config);
    }
}

static void visit_kernel(search *s, const wm_gemm_kernel *kernel, bool two_pass) {
    const wm_options *options = s->options;
    const int deepest = wm_most_stages(s->limits, kernel->tile);
    const int most_cluster = wm_most_cluster(kernel->tile);
    wm_gpu_config config = {.kernel = kernel,
                            .stages = options->stages ? options->stages : deepest};
    if (config.stages < wm_least_stages(kernel->tile) || config.stages > deepest) return;
    for (config.strategy = WM_STRATEGY_AUTO; config.strategy <= WM_INTERLEAVED; config.strategy++) {
        if (!has_strategy(kernel->tile, s->problem, config.strategy)) continue;
        if ((config.strategy == WM_TWO_PASS) != two_pass) continue;
        if (options->strategy && options->strategy != config.strategy) continue;
        for (config.cluster = 1; config.cluster <= most_cluster; config.cluster++) {
            const bool worthwhile =
                config.cluster == 1 || kernel->tile.tokens >= LEAST_CLUSTERED_TOKENS;
            if (options->cluster ? options->cluster == config.cluster : worthwhile)
                visit_splits(s, &config);
        }
    }
}

wm_status wm_gpu_candidates(const wm_gpu_limits *limits, const wm_problem *problem,
                            const wm_options *options, wm_choice_visitor *visit, void *state) {
    if (problem->a.type == WM_F32 && problem->b.type != WM_F32)
        return wm_fail(WM_UNSUPPORTED,
                       "problem.a.type is F32 and b.type is %s; with such weights the GPU takes "
                       "F16, BF16, %s activations",
                       wm_type_name(problem->b.type),
                       wm_is_fp4(problem->b.type) ? "NVFP4 or MXFP4" : "E4M3 or E5M2");
    search s = {limits, problem, options, visit, state, INFINITY};
    const needs needed = needs_of(problem, options);
    for (int two_pass = 0; two_pass <= wm_is_gated(problem); two_pass++)
        for (int row = 0; row < wm_gemm_kernel_count; row++)
            if (serves(limits, &wm_gemm_kernels[row], problem, needed, options))
                visit_kernel(&s, &wm_gemm_kernels[row], two_pass);
    return WM_OK;
}

/* Any kernel may win at some m, with every block sharing. */
size_t wm_gpu_workspace_bound(const wm_gpu_limits *limits, const wm_problem *problem,
                              const wm_options *options) {
    wm_problem one_row = *problem; /* which the most kernels serve */
    one_row.m = 1;
    const needs needed = needs_of(problem, options);
    const bool may_cut =
        !options->batch_invariant && options->split != 1 && !(needed.form & WM_RAGGED);
    size_t bound = 0;
    for (int row = 0; row < wm_gemm_kernel_count; row++) {
        wm_gpu_config config = {&wm_gemm_kernels[row], options->strategy, .cluster = 1, .split = 1};
        if (!serves(limits, config.kernel, &one_row, needed, options)) continue;
        const wm_tile tile = config.kernel->tile;
        const int64_t slots = may_cut ? 2 * limits->sms * tile.blocks_per_sm : 0;
        const int64_t partial_bytes =
            wm_min(slots * wm_slot_bytes(tile), wm_most_partial_bytes(tile));
        size_t bytes = 0;
        for (int i = 0; i < wm_member_count(problem); i++) {
            wm_problem member = problem[i];
            wm_allow_for_any_rows(limits, &member.a);
            wm_gpu_configure(limits, &member, &config);
            bytes += wm_map_workspace(&member, &config, partial_bytes).end;
        }
        if (bytes > bound) bound = bytes;
    }
    return wm_with_room_to_align(bound);
}
