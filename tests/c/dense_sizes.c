/* Float products that are very wide, or very narrow. */
#include "support/dense.h"
#include "support/plans.h"

TEST(gpt2s_vocabulary, ANY_DEVICE) {
    const int64_t m = suite.on_gpu ? 35 : 3;
    check_product(
        (product){.m = m, .n = 50257, .k = 40, .a = {WM_F16}, .b = {WM_F16}, .d = {WM_F16}},
        EACH_KERNEL);
}

/* The GPU runs the products below as their transposes. */
static const struct {
    wm_type type;
    wm_precision precision;
} FLOATS[] = {{WM_BF16}, {WM_F32}, {WM_F32, WM_PRECISION_TF32}, {WM_F32, WM_PRECISION_SPLIT}};

static void check_narrow(product p, int64_t n, breadth wanted) {
    p.m = 264, p.n = n, p.k = 8 * n + 16;
    FOR_EACH (kind, FLOATS) {
        check_product(dense(p, &(pairing){{kind->type}, {kind->type}, kind->precision}), wanted);
    }
}

TEST(a_narrow_product_has_tiles_that_are_narrow_along_n, CUDA) {
    fixture f = fixture_create(
        dense((product){.m = 1000, .n = 3, .k = 512}, &(pairing){{WM_F32}, {WM_F32}}));
    const wm_kernel_info swapped = planned(&f.problem, NULL);
    const wm_kernel_info as_given =
        planned(&f.problem, &(wm_options){sizeof(wm_options), .batch_invariant = true});
    CHECK(swapped.tile_n < swapped.tile_m, "tiles of %d x %d", swapped.tile_m, swapped.tile_n);
    CHECK(as_given.tile_n > as_given.tile_m, "batch-invariant, but swapped");
    fixture_destroy(&f);
}

TEST(narrow_products_in_every_transposition, ANY_DEVICE) {
    for (unsigned i = 0; i < 8; i++)
        check_narrow((product){.a.flags = i & 1 ? TRANSPOSED : 0,
                               .b.flags = i & 2 ? TRANSPOSED : 0,
                               .d = {i % 3 ? WM_BF16 : WM_F32, i & 4 ? TRANSPOSED : 0}},
                     i % 3 == 1 ? 1 : 13 + i, EACH_KERNEL);
}

TEST(narrow_products_with_every_epilogue, ANY_DEVICE) {
    static const product epilogues[] = {
        {.bias = {WM_F32}, .alpha = -2, .beta = 3},
        {.bias = {WM_BF16, SHARED}, .b.flags = SHARED, .constant_weights = true},
        {.bias = {WM_F16}, .activation = WM_RELU},
        {.bias = {WM_F32}, .c = {WM_F16}, .beta = 0.5f},
        {.c = {WM_F16, TRANSPOSED}, .beta = 0.5f, .activation = WM_RELU, .a.flags = SHARED},
        {.c = {WM_F32}, .d = {WM_F32}, .c_is_d = true, .beta = 1}};
    FOR_EACH (epilogue, epilogues) {
        product p = *epilogue;
        p.batch = 2;
        check_narrow(p, 10, EACH_KERNEL);
    }
}

TEST(the_bound_covers_a_narrow_product_at_every_height, ANY_DEVICE) {
    for (unsigned i = 0; i < 4; i++) {
        const product p = {.m = 304, .n = 10, .k = 4096, .a.flags = i & 1 ? TRANSPOSED : 0};
        const wm_type type = i & 2 ? WM_F32 : WM_F16;
        fixture f = fixture_create(dense(p, &(pairing){{type}, {type}}));
        check_bound(f.problem, (wm_options){0});
        fixture_destroy(&f);
    }
}
