/* What every candidate must satisfy to be launched. */
#include "core/problem.h"
#include "cuda/scales.h"
#include "support/requests.h"

enum { DRIVER_SHARED_BYTES = 1024, SM_REGISTERS = 1 << 16, SM_THREADS = 2048 };

static wm_tile tile_of(const wm_choice *choice) { return wm_gemm_kernels[choice->row].tile; }

static void check_resources(const request *r) {
    const offer offered = offer_for(r, &ANY_KERNEL);
    FOR_EACH_CANDIDATE (choice, offered) {
        const wm_kernel_info *info = &choice->info;
        const wm_tile tile = tile_of(choice);
        const int neighbours = tile.blocks_per_sm;
        CHECK_CANDIDATE(choice,
                        (info->shared_bytes + DRIVER_SHARED_BYTES) * neighbours <=
                            r->device->shared_bytes,
                        "%d bytes of shared memory", info->shared_bytes);
        CHECK_CANDIDATE(choice, wm_tile_is_portable(tile) == r->device->portable, "%s",
                        "it is of the other family");
        CHECK_CANDIDATE(choice,
                        !r->device->portable || (info->shared_bytes <= 99 << 10 &&
                                                 info->stages >= 2 && info->cluster == 1),
                        "%d bytes in %d stages", info->shared_bytes, info->stages);
        CHECK_CANDIDATE(choice, info->stages >= 1 && info->stages <= WM_MAX_STAGES, "%d stages",
                        info->stages);
        CHECK_CANDIDATE(choice,
                        info->registers * 128 * tile.groups * neighbours <= SM_REGISTERS &&
                            wm_tile_threads(tile) * neighbours <= SM_THREADS,
                        "%d registers", info->registers);
        CHECK_CANDIDATE(choice,
                        info->blocks >= 1 && info->blocks <= r->device->sms * neighbours &&
                            info->blocks % info->cluster == 0,
                        "%d blocks", info->blocks);
    }
}

TEST(every_problem_has_candidates_that_fit_the_device, CPU) { for_each_request(check_resources); }

static bool was_offered[WM_MOST_GEMM_KERNELS];

static void note_kernels(const request *r) {
    const offer offered = offer_for(r, &ANY_KERNEL);
    FOR_EACH_CANDIDATE (choice, offered) was_offered[choice->row] = true;
}

TEST(every_tile_is_offered_for_some_problem, CPU) {
    for_each_request(note_kernels);
    set_subject("tiles.def");
    for (int row = 0; row < wm_gemm_kernel_count; row++)
        CHECK(was_offered[row] == !(wm_gemm_kernels[row].tile.form & WM_SPARSE), "%s is %s",
              wm_gemm_kernels[row].name,
              was_offered[row] ? "offered for dense operands" : "never offered");
}

static wm_options selecting(const wm_kernel_info *info) {
    return (wm_options){sizeof(wm_options), info->name,    info->strategy,
                        info->stages,       info->cluster, info->split};
}

/* The tuning cache relies on this, and its key leaves out the layout of the weights' scales. */
static void check_selection(const request *r) {
    const wm_kernel_info best = offer_for(r, &ANY_KERNEL).best->info;
    const wm_options options = selecting(&best);
    request blocked = *r;
    FOR_EACH (member, blocked.problem) {
        if (!wm_is_fp4(member->b.type)) break;
        const wm_facts facts = member->b.facts;
        member->b = wm_packed_layout(member->b.type, member->n, member->k, WM_SCALES_BLOCKED);
        member->b.facts = facts;
        if (wm_is_gated(member)) member->b2 = member->b;
    }
    const request *const layouts[] = {r, &blocked};
    FOR_EACH (layout, layouts) {
        const offer selected = offer_for(*layout, &options);
        CHECK(selected.end == selected.begin + 1, "%s's options select %td candidates", best.name,
              selected.end - selected.begin);
    }
}

TEST(a_candidates_options_select_it_with_either_scale_layout, CPU) {
    for_each_request(check_selection);
}

static void check_invariance(const request *r) {
    static int runs[WM_MATH_fp32 + 1]; /* of the first candidate seen */
    const offer offered = offer_for(r, &(wm_options){sizeof(wm_options), .batch_invariant = true});
    FOR_EACH_CANDIDATE (choice, offered) {
        const wm_tile tile = tile_of(choice);
        if (!runs[tile.math]) runs[tile.math] = wm_tile_run(tile);
        const int run = runs[tile.math];
        CHECK_CANDIDATE(choice,
                        choice->info.split == 1 &&
                            !(tile.form & (WM_NATURAL | WM_FAST | WM_SKEWED)) &&
                            wm_tile_run(tile) == run,
                        "its order is not that of whole runs of %d", run);
    }
}

TEST(batch_invariant_candidates_add_in_one_order, CPU) { for_each_request(check_invariance); }

/* ---- The workspace --------------------------------------------------------------------------- */

static const wm_options WORKSPACE_OPTIONS[] = {
    {sizeof(wm_options)},
    {sizeof(wm_options), .batch_invariant = true},
    {sizeof(wm_options), .strategy = WM_TWO_PASS},
    {sizeof(wm_options), .split = 2},
    {sizeof(wm_options), .cluster = 2, .split = WM_MAX_SPLIT},
};

static bool can_ask_for(const request *r, const wm_options *options) {
    const wm_problem *problem = r->problem;
    if (problem->grouped || problem->list_length) return !options->strategy && !options->split;
    return (!options->strategy || wm_is_gated(problem)) &&
           !(r->device->portable && options->cluster);
}

static size_t bound_for(const request *r, wm_options options) {
    options.precision = r->precision;
    return wm_gpu_workspace_bound(r->device, r->problem, &options);
}

static void check_bound(const request *r) {
    FOR_EACH (options, WORKSPACE_OPTIONS) {
        if (!can_ask_for(r, options)) continue;
        const size_t bound = bound_for(r, *options);
        for (request fewer = *r; fewer.problem->m; fewer.problem->m /= 7) {
            const offer offered = offer_for(&fewer, options);
            CHECK(offered.best->info.workspace_bytes <= bound, "the first passes the bound");
            FOR_EACH_CANDIDATE (choice, offered)
                CHECK_CANDIDATE(choice,
                                choice->info.workspace_bytes <= bound ||
                                    (choice->info.strategy == WM_TWO_PASS && !options->strategy),
                                "%zu bytes at m = %ld, and the bound is %zu",
                                choice->info.workspace_bytes, (long)fewer.problem->m, bound);
        }
    }
}

TEST(the_bound_covers_every_candidate_with_as_many_tokens_or_fewer, CPU) {
    for_each_request(check_bound);
}

/* Decoded rows are padded to a run. A wide kernel takes an F16 value as two BF16 ones. */
static int64_t decoded_bytes(const wm_problem *p) {
    const int value_bytes = p->a.type == WM_F16 && wm_needs_wide_kernel(p) ? 4 : 2;
    return (p->grouped ? 1 : p->batch) * p->m * wm_round_up(wm_max(p->k, 1), 128) * value_bytes;
}

static void check_limit(const request *r) {
    if (!wm_is_fp4(r->problem->b.type)) return;
    size_t limit = 32000000;
    for (int i = 0; i < wm_member_count(r->problem); i++) limit += decoded_bytes(&r->problem[i]);
    const size_t bound = bound_for(r, ANY_KERNEL);
    CHECK(bound <= limit, "%zu bytes, over %zu", bound, limit);
}

TEST(the_workspace_is_at_most_the_decoded_activations_and_32_mb, CPU) {
    for_each_request(check_limit);
}

typedef struct region {
    size_t begin, bytes;
} region;

/* The sizes are those that the kernels index: see stream_k.cuh for the slots. */
static void check_map(const request *r, const wm_choice *choice) {
    const wm_problem *p = r->problem;
    const wm_kernel_info *info = &choice->info;
    wm_gpu_config config = {.kernel = &wm_gemm_kernels[choice->row],
                            .strategy = info->strategy,
                            .stages = info->stages,
                            .cluster = info->cluster,
                            .split = info->split};
    CHECK_CANDIDATE(choice, wm_gpu_configure(r->device, p, &config), "%s", "no configuration");
    const wm_tile tile = config.kernel->tile;
    const wm_workspace_map *map = &config.workspace;
    const size_t slots = (size_t)wm_slots(&config.deal) * info->cluster;
    const size_t columns = config.padded_k << config.with_tails;
    const size_t x_rows = config.x_route == WM_BY_COPY ? config.x_entries * p->m : 0;
    const size_t weight_entries = p->b.batch_stride ? p->batch : 1;
    const size_t weight_rows = config.weight_route == WM_BY_COPY ? weight_entries * p->n : 0;
    const size_t weight_bytes = weight_rows * columns * wm_float_bytes(p->b.type);
    const size_t products =
        info->strategy == WM_TWO_PASS ? p->batch * p->m * config.product_pitch : 0;
    const region regions[] = {
        {0, x_rows * columns * wm_float_bytes(p->a.type)},
        {map->weights[0], weight_bytes},
        {map->weights[1], wm_is_gated(p) ? weight_bytes : 0},
        {map->partials.flags, slots * 4 * tile.groups * WM_MAX_SPANS * sizeof(uint64_t)},
        {map->partials.sums, slots * tile.tokens * tile.rows * wm_tile_loops(tile) * sizeof(float)},
        {map->token_tiles, p->grouped ? config.token_tiles * sizeof(wm_token_tile) : 0},
        {map->products[0], products * sizeof(float)},
        {map->products[1], products * sizeof(float)},
    };
    FOR_EACH (one, regions) {
        const size_t end = one->begin + one->bytes;
        bool fits = one->begin % 16 == 0 && end + WM_WORKSPACE_ALIGNMENT <= info->workspace_bytes;
        for (const region *other = regions; other < one; other++)
            fits &= end <= other->begin || other->begin + other->bytes <= one->begin;
        CHECK_CANDIDATE(choice, !one->bytes || fits, "region %td is misplaced", one - regions);
    }
}

static void check_maps(const request *r) {
    const offer offered = offer_for(r, &ANY_KERNEL);
    FOR_EACH_CANDIDATE (choice, offered) check_map(r, choice);
}

TEST(the_workspaces_regions_lie_apart_and_inside_it, CPU) { for_each_request(check_maps); }

/* ---- Copies ---------------------------------------------------------------------------------- */

static int launches_for(wm_problem problem) {
    const request r = {DEVICES, {problem}};
    return offer_for(&r, &ANY_KERNEL).best->info.launches;
}

static wm_layout column_major(wm_layout layout, int64_t rows) {
    layout.row_stride = layout.column_stride;
    layout.column_stride *= rows;
    return layout;
}

TEST(only_what_tma_cannot_read_is_copied, CPU) {
    set_subject("dense operands");
    wm_problem half = product_of(2048, 2048, 2048, WM_BF16, WM_BF16);
    CHECK(launches_for(half) == 1, "aligned operands are copied");
    half.a = column_major(half.a, half.m), half.b = column_major(half.b, half.n);
    CHECK(launches_for(half) == 1, "transposed 16-bit operands are copied");
    half.b.facts.alignment_bytes = 0;
    CHECK(launches_for(half) == 2, "weights of unknown alignment are read in place");

    wm_problem fp8 = product_of(2048, 2048, 2048, WM_E4M3, WM_E4M3);
    fp8.b = column_major(fp8.b, fp8.n);
    CHECK(launches_for(fp8) == 2, "transposed FP8 is read in place");
    CHECK(launches_for(product_of(2048, 2048, 2047, WM_BF16, WM_BF16)) == 3,
          "an odd pitch is read in place");
}
