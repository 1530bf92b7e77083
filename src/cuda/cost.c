/* A launch takes the time of its busiest block, of the card's power budget or of DRAM, whichever is
 * longest, and what comes before and after the main loops.
 *
 * The constants are fitted to sweeps by `warpmul-bench` on an H100 SXM; those for ragged tiles,
 * two-pass and wide kernels are estimates from a few shapes. The SM count and DRAM's bandwidth are
 * the device's own. */
#include "cuda/cost.h"

#include <math.h>

#include "core/problem.h"

static const struct {
    double clocks_per_us;

    /* In clocks for one wgmma, whose tensor cores need tokens / 2. Decoding shares the register
     * file with them, so it slows as they speed up. */
    double tensor_gap, decode, decode_per_tensor, natural, wide, lone_pair, per_step, permute;

    /* The same for dense weights, and the share of the ordinary cores' peak that FP32 reaches. */
    double load, load_per_tensor, widen, promote_per_tensor, fp32_share;
    double token_scales, token_scales_per_token; /* clocks in a step, for block-scaled x */

    /* Clocks of the whole card's power budget, for each tensor clock, wgmma and byte of x in it. */
    double power_tensor, power_decode, power_natural, power_x;
    double power_dense_tensor, power_dense_byte;

    double dram_share;   /* of its peak */
    double reread_share; /* of weights that leave L2 before every token tile has had them */
    double
        dense_fetch_us; /* a step's share of DRAM's latency, if no other block fetches it first */
    double sm_bytes_per_us, dense_sm_bytes_per_us, unshared_bytes_per_us, cached_x_bytes;

    double launch_us, early_start_us, prepare_us, prepared_bytes_per_us, gate_us;
    double tile_us, store_us_per_sum;
    double team_us, member_us, hand_on_us_per_sum, collect_us_per_sum, ragged_cut_us;
    double cluster_us, two_blocks_us, dense_cluster_us;
    double last_wave, ragged_tile_us, ragged_step, short_fetches;
} FIT = {
    .clocks_per_us = 1650,
    .tensor_gap = 0.869,
    .decode = 24.6,
    .decode_per_tensor = 0.605,
    .natural = 19.4,
    .wide = 5,
    .lone_pair = 4.6,
    .per_step = 12.6,
    .permute = 0.818,
    .load = 13.7,
    .load_per_tensor = 0.911,
    .widen = 9.16,
    .promote_per_tensor = 0.213,
    .fp32_share = 0.936,
    .token_scales = 164,
    .token_scales_per_token = 3.47,
    .dense_sm_bytes_per_us = 1.03e5,
    .power_dense_tensor = 0.705,
    .power_dense_byte = 0.0119,
    .unshared_bytes_per_us = 4.15e6,
    .dense_cluster_us = 0.4,
    .power_tensor = 0.547,
    .power_decode = 21.7,
    .power_natural = 8.62,
    .power_x = 0.00497,
    .dram_share = 0.892,
    .reread_share = 0.249,
    .dense_fetch_us = 0.291,
    .cached_x_bytes = 1.54e7,
    .sm_bytes_per_us = 4.59e4,
    .launch_us = 1.46,
    .early_start_us = 1.8,
    .prepare_us = 1.58,
    .prepared_bytes_per_us = 3.03e6,
    .gate_us = 3,
    .tile_us = 1.01,
    .store_us_per_sum = 1.09e-6,
    .team_us = 1.28,
    .member_us = 0.0914,
    .hand_on_us_per_sum = 0.000115,
    .collect_us_per_sum = 3.38e-5,
    .ragged_cut_us = 1.16,
    .two_blocks_us = 0.469,
    .ragged_tile_us = 0.6,
    .short_fetches = 1.05,
    .ragged_step = 60,
    .last_wave = 0.7,
    .cluster_us = 0.412,
};

/* For the portable family, fitted on the same card. */
static const struct {
    double decode, refill; /* instructions for a fragment and for a step */
    double issue_clocks, lone_issue_clocks, read_clocks, barrier_clocks;
    double crowded_team; /* what each neighbour adds to an exchange */
    double dram_share, latency_us, launch_us;
} PORTABLE = {
    .decode = 20,
    .refill = 31.6,
    .issue_clocks = 1.52,
    .lone_issue_clocks = 1.18,
    .read_clocks = 25.5,
    .crowded_team = 0.0672,
    .barrier_clocks = 159,
    .dram_share = 0.833,
    .latency_us = 1.6,
    .launch_us = 0.782,
};

static double wgmmas_in_step(wm_tile tile) {
    return tile.rows / 64.0 * wm_tile_slabs(tile) * 4 * wm_tile_loops(tile);
}

/* For each token. */
static double products_in_step(wm_tile tile) {
    return (double)tile.rows * tile.k * wm_tile_loops(tile);
}

/* An SM has 128 FP32 lanes, and its shared memory feeds them four values a clock for each. */
static double fp32_clocks(wm_tile tile, double width) {
    const double rows = tile.rows / 32.0 / tile.groups, tokens = width / 4; /* of one thread */
    const double loading = tile.groups * tile.k * (2 * rows + 4 * tokens);
    return wm_slower(products_in_step(tile) * width / 128, loading) / FIT.fp32_share;
}

/* What a block takes in, if so many share each load of x. */
static double step_bytes(wm_tile tile, double width, double sharing) {
    return wm_tile_weight_bytes(tile) + width * wm_tile_slabs(tile) * WM_SLAB_BYTES / sharing;
}

/* The blocks of a lone wave keep in step, and are then as well off without multicast. */
static double sharing_of(const wm_gpu_config *config) {
    const bool keep_in_step = !config->deal.sharers &&
                              config->deal.whole_tiles <= config->deal.workers &&
                              !(config->kernel->tile.form & WM_RAGGED);
    return keep_in_step ? WM_MOST_CLUSTER : config->cluster;
}

static double dense_step_us(const wm_gpu_config *config, double width) {
    const wm_tile tile = config->kernel->tile;
    const double load = FIT.load + FIT.load_per_tensor * width / 2 +
                        (tile.math == WM_MATH_16bit_fp8 ? FIT.widen : 0);
    const double tensor = width / 2 * (1 + (wm_tile_promotes(tile) ? FIT.promote_per_tensor : 0));
    const double clocks = tile.math == WM_MATH_fp32
                              ? fp32_clocks(tile, width)
                              : wgmmas_in_step(tile) * fmax(tensor + FIT.tensor_gap, load);
    const double scaling =
        config->scales_tokens ? FIT.token_scales + FIT.token_scales_per_token * width : 0;
    /* Multicast spares L2, but an SM still has to take all of x in. */
    const double fetch_us = fmax(step_bytes(tile, width, 1) / FIT.dense_sm_bytes_per_us,
                                 config->token_tiles == 1 ? FIT.dense_fetch_us : 0);
    return wm_slower((clocks + scaling + FIT.per_step) / FIT.clocks_per_us, fetch_us);
}

/* Four warps do the work of a wgmma, one on each scheduler. The limit is the tensor cores, the
 * instructions that they issue, or shared memory, from which each reads all of x. A block's warps
 * keep in step, so only its neighbours can hide the time in which they are not multiplying. */
static double portable_step_us(const wm_gpu_limits *limits, const wm_gpu_config *config,
                               double width, double neighbours) {
    const wm_tile tile = config->kernel->tile;
    const double strips = tile.rows / 64.0 / tile.groups, x_reads = width / 16 / strips;
    const bool decodes = wm_tile_is_fp4(tile) || wm_tile_has_fp8_weights(tile);
    const double turns = wgmmas_in_step(tile) * (tile.math == WM_MATH_fp8 ? 2 : 1);
    const double x_read = tile.math == WM_MATH_fp8 ? PORTABLE.decode : config->permutes ? 5 : 1;
    const double issued = turns * ((decodes ? PORTABLE.decode : 1) + x_reads * x_read) +
                          PORTABLE.refill * tile.groups;
    const double multiplying =
        tile.math == WM_MATH_fp32 ? fp32_clocks(tile, width) : turns * limits->mma_clocks * width;
    const double shared =
        turns * PORTABLE.read_clocks * (x_reads + (wm_tile_is_fp4(tile) ? 0.25 : 1));
    const double busy = wm_slower(
        multiplying, wm_slower((issued + turns * width / 8) * PORTABLE.issue_clocks, shared));
    const double alone =
        multiplying + issued / tile.groups * PORTABLE.lone_issue_clocks + PORTABLE.barrier_clocks;
    const double clocks = hypot(neighbours * busy, alone);
    /* Only the stages that are not being multiplied are on their way. */
    const double fetch_us =
        fmax(neighbours * step_bytes(tile, width, 1) / FIT.dense_sm_bytes_per_us,
             PORTABLE.latency_us / wm_max(config->stages - 1, 1));
    return wm_slower(clocks / FIT.clocks_per_us, fetch_us);
}

double wm_step_us(const wm_gpu_limits *limits, const wm_gpu_config *config, double width,
                  double tokens, double neighbours) {
    const wm_tile tile = config->kernel->tile;
    if (limits->portable) return portable_step_us(limits, config, width, neighbours);
    if (!wm_tile_is_fp4(tile)) return neighbours * dense_step_us(config, width);
    const double decode = FIT.decode + FIT.decode_per_tensor * width / 2 +
                          (tile.form & WM_NATURAL ? FIT.natural : 0) +
                          (tile.form & WM_WIDE ? FIT.wide : 0) +
                          (tile.groups * neighbours <= 2 ? FIT.lone_pair : 0);
    const double permuted = config->permutes ? fmin(tokens, width) * tile.k / 16 : 0;
    const double clocks = wgmmas_in_step(tile) * fmax(width / 2 + FIT.tensor_gap, decode) +
                          FIT.per_step * wm_tile_loops(tile) + FIT.permute * permuted;
    const double code_bytes = (double)wm_tile_weight_bytes(tile) * wm_tile_loops(tile);
    return neighbours * fmax(clocks / FIT.clocks_per_us, code_bytes / FIT.sm_bytes_per_us);
}

/* Of one SM's share of the power budget. Padding is zeros, which cost about half. */
static double step_power_us(const wm_gpu_config *config, double width, double tokens) {
    const wm_tile tile = config->kernel->tile;
    if (wm_tile_is_portable(tile)) return 0;
    if (!wm_tile_is_fp4(tile))
        return (wgmmas_in_step(tile) * FIT.power_dense_tensor * (width + tokens) / 4 +
                FIT.power_dense_byte * step_bytes(tile, width, sharing_of(config))) /
               FIT.clocks_per_us;
    const double wgmma = FIT.power_tensor * (width + tokens) / 4 + FIT.power_decode +
                         (tile.form & WM_NATURAL ? FIT.power_natural : 0);
    const double x_bytes = 2 * width * tile.k * wm_tile_loops(tile) / config->cluster;
    return (wgmmas_in_step(tile) * wgmma + FIT.power_x * x_bytes) / FIT.clocks_per_us;
}

static double epilogue_us(double sums) { return FIT.tile_us + FIT.store_us_per_sum * sums; }

/* From the end of a block's last main loop, when its tile is cut. */
static double team_us(const wm_gpu_config *config, double live_sums, double live_spans) {
    const wm_deal *deal = &config->deal;
    const double size = (double)deal->sharers / deal->cut_tiles;
    const bool ragged = deal->sharers % deal->cut_tiles != 0;
    const double own_share = ceil(live_spans / floor(size)) / live_spans;
    const double others = ceil(size) - 1;
    return FIT.team_us + FIT.member_us * others + (ragged ? FIT.ragged_cut_us : 0) + FIT.tile_us +
           live_sums * (FIT.hand_on_us_per_sum * (ragged || size > live_spans ? 1 : 1 - own_share) +
                        (FIT.collect_us_per_sum * others + FIT.store_us_per_sum) * own_share);
}

/* Of one batch entry or group. */
static double weights(const wm_problem *problem) {
    return (double)problem->n * (double)problem->k * (wm_is_gated(problem) ? 2 : 1);
}

static double dram_us(const wm_gpu_limits *limits, const wm_problem *problem, double entries,
                      double reads, double x_rows) {
    const wm_type type = problem->b.type;
    const double weight_bytes =
        wm_is_fp4(type) ? 0.5 + 1.0 / wm_block_columns(type) : wm_float_bytes(type);
    const double bytes =
        (problem->b.batch_stride ? entries : 1) * reads * weights(problem) * weight_bytes;
    const double x_value_bytes = wm_float_bytes(problem->a.type);
    const double x_bytes =
        fmax(x_value_bytes * x_rows * (double)problem->k - FIT.cached_x_bytes, 0);
    const double share = limits->portable ? PORTABLE.dram_share : FIT.dram_share;
    return (bytes + x_bytes) / (share * limits->memory_bytes_per_us);
}

static double prepared_us(const wm_problem *problem, const wm_gpu_config *config) {
    const int64_t weight_rows =
        wm_copied_weight_rows(problem, config, 0) + wm_copied_weight_rows(problem, config, 1);
    const int64_t bytes = wm_copied_x_rows(problem, config) * config->x_row_bytes +
                          weight_rows * config->weight_row_bytes;
    return (double)bytes / FIT.prepared_bytes_per_us;
}

/* ---- Tiles of one width ---------------------------------------------------------------------- */

/* Unless they fall alike in every tile, cuts leave the blocks at different places along K. Dense
 * operands are then too large to share in L2, and each block's come from DRAM. */
static double unshared_us(const wm_gpu_config *config, double tokens, double cut_steps) {
    const wm_deal *deal = &config->deal;
    if (wm_tile_is_fp4(config->kernel->tile) || !deal->sharers) return 0;
    if (deal->sharers % deal->cut_tiles == 0 || config->token_tiles == 1) return 0;
    const double bytes =
        step_bytes(config->kernel->tile, tokens, config->cluster) * deal->sharers * config->cluster;
    return cut_steps * bytes / FIT.unshared_bytes_per_us;
}

static void predict_even(const wm_gpu_limits *limits, const wm_problem *problem,
                         const wm_gpu_config *config, wm_kernel_info *info) {
    const wm_tile tile = config->kernel->tile;
    const wm_deal *deal = &config->deal;
    const double passes = config->strategy == WM_TWO_PASS ? 2 : 1;
    const double m = (double)problem->m, blocks = (double)deal->workers * config->cluster;
    const double waves = ceil((double)deal->whole_tiles / deal->workers);
    const double cut =
        deal->sharers ? ceil((double)deal->cut_tiles * deal->steps / deal->sharers) : 0;
    const double most_steps = waves * deal->steps + cut;
    const double all_steps =
        ((double)deal->whole_tiles + deal->cut_tiles) * deal->steps * config->cluster;
    const double live_tokens = m / (double)config->token_tiles;
    const double live_sums = live_tokens * tile.rows * wm_tile_loops(tile);

    /* An overlapping launch fills whichever SMs fall idle first, even if it has blocks to spare. */
    const double neighbours = limits->portable ? ceil(blocks / limits->sms) : tile.blocks_per_sm;
    const double each_us = wm_step_us(limits, config, tile.tokens, m, neighbours);
    const double stalled_us = fmax(unshared_us(config, live_tokens, cut) - cut * each_us, 0);
    const double power_us =
        all_steps / limits->sms * step_power_us(config, tile.tokens, live_tokens);
    info->compute_us = passes * (wm_slower(most_steps * each_us, power_us) + stalled_us);
    const double reread = config->token_tiles > 1 ? FIT.reread_share : 0;
    info->memory_us = dram_us(limits, problem, (double)problem->batch, 1 + reread,
                              passes * m * (double)config->x_entries);
    info->wave_efficiency = all_steps / (most_steps * limits->sms * tile.blocks_per_sm);
    info->tile_efficiency = (double)problem->batch * m * weights(problem) /
                            (passes * all_steps * products_in_step(tile) * tile.tokens);

    const double live_spans = ceil(live_tokens * wm_tile_spans(tile) / tile.tokens);
    const double crowding = 1 + (limits->portable ? PORTABLE.crowded_team * (neighbours - 1) : 0);
    const double after_us = waves * epilogue_us(live_sums) +
                            (deal->sharers ? crowding * team_us(config, live_sums, live_spans) : 0);
    const double cluster_us = wm_tile_is_fp4(tile) ? FIT.cluster_us : FIT.dense_cluster_us;
    const int pre_passes = wm_prepares_x(config) + (config->weight_route == WM_BY_COPY);
    const double before_us = FIT.launch_us * passes + (config->cluster > 1 ? cluster_us : 0) +
                             (tile.blocks_per_sm > 1 ? FIT.two_blocks_us : 0) +
                             pre_passes * FIT.prepare_us + prepared_us(problem, config);
    /* With no pre-pass, the first weights arrive while the previous kernel ends. */
    const double memory_us = fmax(
        info->memory_us - (wm_prepares_x(config) || limits->portable ? 0 : FIT.early_start_us), 0);
    info->predicted_us =
        before_us + wm_slower(info->compute_us, memory_us) + passes * after_us +
        (passes - 1) * (FIT.gate_us + 16 * m * (double)problem->n / limits->memory_bytes_per_us);
}

/* ---- Groups and lists ------------------------------------------------------------------------ */

typedef struct load {
    double tiles, busy_us, longest_us, power_us, memory_us, prepared_us;
    double products, padded_products;
} load;

static void add_groups(load *sum, const wm_gpu_limits *limits, const wm_problem *problem,
                       const wm_gpu_config *config, double groups, uint32_t rows) {
    const wm_tile tile = config->kernel->tile;
    const uint32_t span = wm_tile_span_tokens(tile);
    const double token_tiles = wm_group_tiles(rows, tile.tokens);
    const double width = (double)wm_round_up(rows, span) / token_tiles, tokens = rows / token_tiles;
    const double tiles = groups * token_tiles * (double)config->column_tiles,
                 steps = config->deal.steps;
    const double tile_us = steps * (wm_step_us(limits, config, width, tokens, tile.blocks_per_sm) +
                                    FIT.ragged_step / FIT.clocks_per_us) +
                           FIT.ragged_tile_us + epilogue_us(tokens * tile.rows);
    sum->tiles += tiles;
    sum->busy_us += tiles * tile_us;
    sum->longest_us = fmax(sum->longest_us, groups < 1 ? 0 : tile_us);
    sum->power_us += tiles * steps * step_power_us(config, width, tokens) / limits->sms;
    sum->memory_us += dram_us(limits, problem, groups, 1, groups * rows);
    sum->products += groups * rows * weights(problem);
    sum->padded_products += tiles * steps * products_in_step(tile) * width;
}

/* The sizes stay on the device, so rows are taken to fall at random, and somewhat unevenly. */
static void add_unknown_groups(load *sum, const wm_gpu_limits *limits, const wm_problem *problem,
                               const wm_gpu_config *config) {
    static const double sizes[] = {0.3, 0.5, 0.7, 0.85, 1.0, 1.15, 1.4, 2.1};
    const int kinds = sizeof sizes / sizeof *sizes;
    const double m = (double)wm_max(problem->m, 1), groups = (double)wm_max(problem->batch, 1);
    const double filled = groups * (1 - pow(1 - 1 / groups, m));
    for (int i = 0; i < kinds; i++)
        add_groups(sum, limits, problem, config, filled / kinds,
                   (uint32_t)fmin(ceil(m / filled * (groups > 1 ? sizes[i] : 1)), m));
}

static void predict_ragged(const wm_gpu_limits *limits, const wm_problem *problem,
                           wm_gpu_config config, wm_kernel_info *info) {
    load sum = {0};
    for (int i = 0; i < wm_member_count(problem); i++) {
        if (wm_is_empty(&problem[i])) continue;
        wm_gpu_configure(limits, &problem[i], &config);
        if (problem->grouped)
            add_unknown_groups(&sum, limits, problem, &config);
        else
            add_groups(&sum, limits, &problem[i], &config, 1, problem[i].m);
        sum.prepared_us += prepared_us(&problem[i], &config);
    }
    if (sum.tiles == 0) return;

    /* The last wave has the narrowest tiles, so its idle workers lose less than a mean tile. Unless
     * the groups are single rows, chance decides how full it is. */
    const double workers = limits->sms * config.kernel->tile.blocks_per_sm;
    const double waves = sum.tiles / workers;
    const bool by_chance =
        problem->grouped && problem->batch > 1 && 4 * problem->m > problem->batch;
    const double idle = by_chance ? 0.5 : (ceil(waves) - waves) * (waves < 1 ? 1 : FIT.last_wave);
    const double block_us = fmax((waves + idle) * sum.busy_us / sum.tiles, sum.longest_us);
    info->compute_us = wm_slower(block_us, sum.power_us);
    info->memory_us = sum.memory_us * (config.kernel->tile.k < 256 ? FIT.short_fetches : 1);
    info->wave_efficiency = sum.busy_us / workers / block_us;
    info->tile_efficiency = sum.products / sum.padded_products;
    info->predicted_us = FIT.launch_us + (wm_prepares_x(&config) ? FIT.prepare_us : 0) +
                         sum.prepared_us + wm_slower(info->compute_us, info->memory_us);
}

void wm_predict(const wm_gpu_limits *limits, const wm_problem *problem, const wm_gpu_config *config,
                wm_kernel_info *info) {
    if (config->kernel->tile.form & WM_RAGGED)
        predict_ragged(limits, problem, *config, info);
    else
        predict_even(limits, problem, config, info);
    if (limits->portable)
        info->predicted_us += PORTABLE.launch_us * info->launches; /* none overlap */
}
