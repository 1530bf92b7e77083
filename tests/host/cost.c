/* What the cost model must get right, whatever its constants. */
#include <math.h>

#include "support/requests.h"

static const double ROUNDING = 1 + 1e-9;

static bool is_share(double x, bool may_be_zero) {
    return (x > 0 || (may_be_zero && x == 0)) && x <= ROUNDING;
}

static bool is_time(double us, bool may_be_zero) {
    return isfinite(us) && (us > 0 || (may_be_zero && us == 0));
}

/* With no K there are no weights to read or multiply. */
static void check_terms(const request *r) {
    const bool no_weights = r->problem->k == 0;
    const offer offered = offer_for(r, &ANY_KERNEL);
    FOR_EACH_CANDIDATE (choice, offered) {
        const wm_kernel_info *info = &choice->info;
        CHECK_CANDIDATE(choice,
                        is_share(info->wave_efficiency, false) &&
                            is_share(info->tile_efficiency, no_weights),
                        "efficiencies %g and %g", info->wave_efficiency, info->tile_efficiency);
        CHECK_CANDIDATE(choice,
                        is_time(info->compute_us, false) && is_time(info->memory_us, no_weights) &&
                            is_time(info->predicted_us, false) &&
                            info->predicted_us >= info->compute_us,
                        "%g us, from %g of compute and %g of memory", info->predicted_us,
                        info->compute_us, info->memory_us);
    }
}

TEST(efficiencies_are_shares_and_times_are_positive, CPU) { for_each_request(check_terms); }

static double best_us(const request *r, wm_gpu_limits device) {
    request moved = *r;
    moved.device = &device;
    return offer_for(&moved, &ANY_KERNEL).best->info.predicted_us;
}

static void check_more_bandwidth(const request *r) {
    wm_gpu_limits better = *r->device;
    better.memory_bytes_per_us *= 1.4;
    const double before = best_us(r, *r->device), after = best_us(r, better);
    CHECK(after <= before * ROUNDING, "%g us becomes %g", before, after);
}

TEST(more_bandwidth_is_never_slower, CPU) { for_each_request(check_more_bandwidth); }

static void check_more_sms(const request *r) {
    FOR_EACH (larger, DEVICES) {
        if (larger->sms <= r->device->sms) continue;
        wm_gpu_limits better = *r->device;
        better.sms = larger->sms;
        const double before = best_us(r, *r->device), after = best_us(r, better);
        CHECK(after <= before * ROUNDING, "%g us becomes %g with %d SMs", before, after,
              better.sms);
    }
}

TEST(more_sms_are_never_slower, CPU) { for_each_request(check_more_sms); }

static void check_strategy(const request *r) {
    const wm_kernel_info *best = &offer_for(r, &ANY_KERNEL).best->info;
    CHECK(best->strategy != WM_TWO_PASS, "%s wins in two passes", best->name);
}

/* wm_workspace_bound relies on this. */
TEST(two_pass_never_ranks_first, CPU) { for_each_request(check_strategy); }

static wm_kernel_info best_for(const wm_gpu_limits *device, int64_t m, int64_t n, int64_t k) {
    set_subject("%d SMs, %ldx%ldx%ld", device->sms, (long)m, (long)n, (long)k);
    const request r = {device, {product_of(m, n, k, WM_BF16, WM_NVFP4)}};
    return offer_for(&r, &ANY_KERNEL).best->info;
}

static const struct { int64_t n, k; } LARGE_LAYERS[] = {{4096, 14336}, {6144, 4096}, {28672, 8192}};

TEST(few_tokens_get_a_narrow_tile_and_most_of_the_card, CPU) {
    FOR_EACH (device, DEVICES)
        FOR_EACH (layer, LARGE_LAYERS)
            for (int m = 1; m <= 16; m++) {
                const wm_kernel_info best = best_for(device, m, layer->n, layer->k);
                /* A consumer card's memory is slow enough for fewer blocks to keep up with. */
                const bool keeps_up = device->portable && best.compute_us < best.memory_us;
                CHECK(best.tile_m <= 32 && (best.blocks >= device->sms * 2 / 3 || keeps_up),
                      "%d blocks of %s", best.blocks, best.name);
            }
}

TEST(many_tokens_get_a_wide_tile_and_are_bound_by_arithmetic, CPU) {
    FOR_EACH (device, DEVICES)
        FOR_EACH (layer, LARGE_LAYERS) {
            const wm_kernel_info best = best_for(device, 8192, layer->n, layer->k);
            const int wide = device->portable ? 64 : 128; /* there, wider ones need a pre-pass */
            CHECK(best.tile_m >= wide && best.compute_us > best.memory_us &&
                      best.wave_efficiency * best.tile_efficiency > 0.8,
                  "%s, with efficiencies %g and %g", best.name, best.wave_efficiency,
                  best.tile_efficiency);
        }
}

static void check_unused_stride(const request *r) {
    if (r->problem->batch != 1 || r->problem->grouped || r->problem->list_length) return;
    request bare = *r;
    bare.problem->b.batch_stride = bare.problem->b2.batch_stride = 0;
    const double given_us = best_us(r, *r->device), bare_us = best_us(&bare, *r->device);
    CHECK(given_us == bare_us, "%g us, but %g with a batch stride of 0", given_us, bare_us);
}

TEST(the_batch_stride_of_a_single_product_changes_nothing, CPU) {
    for_each_request(check_unused_stride);
}
