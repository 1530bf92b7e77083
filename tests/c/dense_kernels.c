/* Every way to run a float or FP8 product, on shapes that fill no tile. */
#include "support/dense.h"

DENSE_TEST(each_kernel_once, ANY_DEVICE | SMALL, ONE_PAIR) {
    const product p = {.m = 19, .n = 136, .k = 163, .d = {WM_BF16}};
    check_product(dense(p, types), EACH_KERNEL);
}

DENSE_TEST(small_integers_are_exact, ANY_DEVICE, EACH_PAIR) {
    check_product(dense((product){.m = 37, .n = 200, .k = 419}, types), EACH_KERNEL);
}

DENSE_TEST(reals_meet_the_bound, ANY_DEVICE, EACH_PAIR) {
    check_product(dense((product){.m = 37, .n = 200, .k = 419, .data = REALS}, types), EACH_KERNEL);
}

DENSE_TEST(gated_products, ANY_DEVICE, EACH_PAIR) {
    product p = {.m = 37, .n = 136, .k = 291, .gating = SEPARATE};
    check_product(dense(p, types), EACH_STRATEGY);
    p.data = REALS, p.activation = WM_SILU;
    check_product(dense(p, types), EACH_KERNEL);
}

DENSE_TEST(one_token_and_long_k, ANY_DEVICE, ONE_PAIR) {
    const product p = {.m = 1, .n = 136, .k = TINY_INTEGERS_K, .data = TINY_INTEGERS};
    check_plain_and_gated(dense(p, types), EACH_CANDIDATE);
}

DENSE_TEST(few_tokens_and_an_odd_width, ANY_DEVICE, ONE_PAIR) {
    const product p = {.m = 13, .n = 267, .k = INTEGERS_K, .d = {WM_BF16}};
    check_plain_and_gated(dense(p, types), EACH_CANDIDATE);
}

/* The widest tile has 512 rows. */
DENSE_TEST(several_tiles_each_way, ANY_DEVICE, ONE_PAIR) {
    const product p = {.m = 277, .n = suite.on_gpu ? 1048 : 136, .k = 547, .d = {WM_F16}};
    check_plain_and_gated(dense(p, types), EACH_CANDIDATE);
}

DENSE_TEST(k_shorter_than_the_pipeline, ANY_DEVICE, ONE_PAIR) {
    static const int64_t depths[] = {1, 7, 33, 128, 129};
    FOR_EACH (k, depths)
        check_product(dense((product){.m = 70, .n = 140, .k = *k}, types), EACH_KERNEL);
}

DENSE_TEST(one_column, ANY_DEVICE, ONE_PAIR) {
    check_plain_and_gated(dense((product){.m = 35, .n = 1, .k = 163}, types), EACH_STRATEGY);
}

/* More tiles than an H100 holds blocks. Those left over after whole waves may be split. */
DENSE_TEST(blocks_run_several_batch_entries, ANY_DEVICE, ONE_PAIR) {
    const product p = {.batch = suite.on_gpu ? 281 : 7,
                       .m = 3,
                       .n = 24,
                       .k = 291,
                       .a.flags = SCALE_EACH_ENTRY,
                       .b.flags = SCALE_EACH_ENTRY};
    check_plain_and_gated(dense(p, types), EACH_CANDIDATE);
}

/* ---- The GPU's schedules --------------------------------------------------------------------- */

static const wm_options CLUSTERS[] = {{.cluster = 1}, {.cluster = 2}};

/* 5 by 29 tiles of 256 by 128. */
DENSE_TEST(blocks_run_several_full_tiles, CUDA, ONE_PAIR) {
    fixture f =
        fixture_create(dense((product){.m = 1030, .n = 3592, .k = 291, .d = {WM_BF16}}, types));
    FOR_EACH (cluster, CLUSTERS) fixture_sweep(&f, *cluster, EACH_KERNEL);
    fixture_destroy(&f);
}

/* With few columns, a cluster's second block has none. */
DENSE_TEST(clusters_of_every_kernel, CUDA, ONE_PAIR) {
    check_forced(dense((product){.m = 5, .n = 8, .k = 547}, types), CLUSTERS, COUNT(CLUSTERS));
    check_forced(dense((product){.m = 131, .n = 648, .k = 547}, types), CLUSTERS, COUNT(CLUSTERS));
}

/* Kernels that promote their sums have no ring of one, which the first two choices ask for. */
static void check_shallow_rings(product p, const pairing *types) {
    const bool all_promote = types->precision == WM_PRECISION_SPLIT ||
                             types->b.flags & (SCALES_1X128 | SCALES_128X128) ||
                             (is_fp8(types->a.type) && types->precision != WM_PRECISION_FAST);
    const size_t first = all_promote ? 2 : 0;
    check_forced(dense(p, types), SHALLOW_RINGS + first, COUNT(SHALLOW_RINGS) - first);
}

DENSE_TEST(shallow_rings, CUDA, ONE_PAIR) {
    const product p = {.m = 70, .n = 264, .k = INTEGERS_K};
    check_shallow_rings(p, types);
}

DENSE_TEST(shallow_rings_wrap_between_tiles, CUDA, ONE_PAIR) {
    const product p = {.batch = 281, .m = 3, .n = 24, .k = 291};
    check_shallow_rings(p, types);
}

DENSE_TEST(unusual_splits, CUDA, ONE_PAIR) {
    static const wm_options splits[] = {{.split = 5}, {.split = 7, .cluster = 2}, {.split = 30}};
    product p = {.m = 21, .n = 136, .k = TINY_INTEGERS_K, .data = TINY_INTEGERS};
    check_forced(dense(p, types), splits, COUNT(splits));
    p.k = 99; /* fewer steps than parts */
    check_forced(dense(p, types), splits, 1);
}
