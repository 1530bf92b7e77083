/* The GPU's sparse candidates, at sizes that only a planner can take here. */
#include <math.h>

#include "core/sparsity.h"
#include "cuda/sparse_plan.h"
#include "support/requests.h"

static const int64_t SIZES[] = {1, 100, 4096, 1000000};
static const double DENSITIES[] = {0, 1e-4, 0.1, 1};

/* Even bands, with every column live. False if that is too many pieces. */
static bool make_sparse(wm_layout *layout, int64_t rows, int64_t k, wm_piece_size size,
                        double density) {
    wm_sparsity *s = &layout->sparsity;
    *s = (wm_sparsity){rows, k, size.rows, size.columns};
    const int64_t in_band = (int64_t)ceil(density * (double)wm_piece_column_count(s));
    const int64_t longest = wm_band_slots(s, in_band), bands = wm_band_count(s);
    s->pieces = in_band * bands, s->slots = longest * bands, s->longest_band = longest;
    s->live_columns = wm_min(in_band * bands, wm_piece_column_count(s));
    return longest * bands <= INT32_MAX;
}

typedef struct tally {
    const wm_gpu_limits *device;
    int count;
    double least_us;
} tally;

static bool slices_were_offered[WM_SLICE_KERNELS], blocks_were_offered[WM_MOST_GEMM_KERNELS];

static void check_candidate(void *state, const wm_choice *choice) {
    tally *so_far = state;
    const wm_kernel_info *info = &choice->info;
    const bool slices = info->tile_k < WM_BLOCK_SLAB;
    const bool is_consumer_card = so_far->device->shared_bytes <= 100 << 10;
    const int neighbours = !slices || info->split > 1 ? 1
                           : is_consumer_card         ? 2
                                                      : WM_SLICE_WARPS_PER_SM / WM_BLOCK_CELLS;
    (slices ? slices_were_offered : blocks_were_offered)[choice->row] = true;
    so_far->count++, so_far->least_us = fmin(so_far->least_us, info->predicted_us);
    CHECK_CANDIDATE(choice,
                    (info->shared_bytes + 1024) * neighbours <= so_far->device->shared_bytes,
                    "%d bytes of shared memory", info->shared_bytes);
    CHECK_CANDIDATE(
        choice,
        info->blocks >= 1 && info->blocks % info->cluster == 0 &&
            (slices ||
             info->blocks <= so_far->device->sms * wm_gemm_kernels[choice->row].tile.blocks_per_sm),
        "%d blocks", info->blocks);
    CHECK_CANDIDATE(choice,
                    isfinite(info->predicted_us) && info->predicted_us > 0 &&
                        info->wave_efficiency >= 0 && info->wave_efficiency <= 1 + 1e-9 &&
                        info->tile_efficiency >= 0 && info->tile_efficiency <= 1,
                    "%g us, efficiencies %g and %g", info->predicted_us, info->wave_efficiency,
                    info->tile_efficiency);
}

static tally tally_of(const wm_gpu_limits *device, const wm_problem *problem) {
    tally found = {device, 0, INFINITY};
    wm_gpu_sparse_candidates(device, problem, &ANY_KERNEL, check_candidate, &found);
    return found;
}

static void check_each_side(const wm_gpu_limits *device, wm_type type, wm_piece_size size,
                            int64_t side) {
    double before[3] = {0};
    FOR_EACH (density, DENSITIES)
        for (int sides = 1; sides <= (type == WM_F32 ? 3 : 2); sides++) {
            wm_problem p =
                product_of(sides & 1 ? side : 300, sides == 2 ? side : 300, side, type, type);
            if (sides & 1 && !make_sparse(&p.a, p.m, p.k, size, *density)) continue;
            if (sides & 2 && !make_sparse(&p.b, p.n, p.k, size, *density)) continue;
            if (wm_sections_of(sides & 1 ? &p.a : &p.b).end > INT64_C(80) << 30) continue;
            if (sides == 3 && side > 4096 && size.rows == 8) continue; /* its masks are too large */
            set_subject("%d SMs, %ld square, pieces of %d x %d at %g on sides %d", device->sms,
                        (long)side, size.rows, size.columns, *density, sides);
            const tally found = tally_of(device, &p);
            CHECK(found.count > 0, "no candidate");
            CHECK(found.least_us >= before[sides - 1], "%g us, but %g when sparser", found.least_us,
                  before[sides - 1]);
            before[sides - 1] = found.least_us;
        }
}

static void keep_fastest(void *state, const wm_choice *choice) {
    wm_kernel_info *fastest = state;
    if (choice->info.predicted_us < fastest->predicted_us) *fastest = choice->info;
}

TEST(slices_are_cut_along_k_only_when_cells_are_few, CPU) {
    static const int64_t partners[] = {1, 16, 8192};
    FOR_EACH (device, DEVICES)
        FOR_EACH (m, partners) {
            wm_problem p = product_of(*m, 1024, 4096, WM_F32, WM_F32);
            make_sparse(&p.b, p.n, p.k, (wm_piece_size){64, 1}, 0.5);
            wm_kernel_info fastest = {.predicted_us = INFINITY};
            wm_gpu_sparse_candidates(device, &p, &ANY_KERNEL, keep_fastest, &fastest);
            CHECK((fastest.split > 1) == (*m < p.n), "%d SMs take a split of %d for %ld rows",
                  device->sms, fastest.split, (long)*m);
        }
}

TEST(every_pattern_has_kernels_that_fit_and_slow_as_it_fills, CPU) {
    static const wm_type types[] = {WM_F32, WM_BF16};
    FOR_EACH (device, DEVICES)
        FOR_EACH (type, types)
            for (const wm_piece_size *size = wm_piece_sizes(*type); size->rows; size++)
                FOR_EACH (side, SIZES) check_each_side(device, *type, *size, *side);

    set_subject("the tables");
    for (int row = 0; row < WM_SLICE_KERNELS; row++)
        CHECK(slices_were_offered[row], "%s is never offered", wm_slice_kernels[row].name);
    for (int row = 0; row < wm_gemm_kernel_count; row++)
        CHECK(blocks_were_offered[row] == !!(wm_gemm_kernels[row].tile.form & WM_SPARSE),
              "%s is offered wrongly, or never", wm_gemm_kernels[row].name);
}
