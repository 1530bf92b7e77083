/* A sparse product's dense operands and its epilogue. */
#include <math.h>

#include "support/sparse.h"

static product sized(product p, pieces sizes) {
    p.m = sizes.a + 21, p.n = sizes.b + 43, p.k = sizes.type == WM_F32 ? 99 : 291;
    p.a_pattern.density = p.b_pattern.density = 0.6;
    return sparse(p, sizes);
}

static void check_partners(const storage *views, size_t count, pieces sizes) {
    for (const storage *view = views; view < views + count; view++)
        check_sparse(sized(sizes.a ? (product){.b = *view} : (product){.a = *view}, sizes));
}

ONE_SIDED_TEST(a_column_major_partner, ANY_DEVICE, EVERY_PIECE) {
    product p = {.m = 277, .n = 300, .k = sizes.type == WM_F32 ? 99 : 291};
    p.a.flags = p.b.flags = TRANSPOSED;
    check_sparse(sparse(p, sizes));
}

ONE_SIDED_TEST(an_unaligned_partner, ANY_DEVICE | SMALL, FEW_PIECES) {
    static const storage views[] = {{.offset = 1}, {.flags = TRANSPOSED, .pad = 1}};
    check_partners(views, COUNT(views), sizes);
}

ONE_SIDED_TEST(a_strided_partner, ANY_DEVICE, FEW_PIECES) {
    static const storage views[] = {{.pad = 32, .offset = 16},
                                    {.pad = 1},
                                    {.flags = TRANSPOSED, .pad = 16},
                                    {.flags = TRANSPOSED, .offset = 3},
                                    {.flags = NO_FACTS},
                                    {.flags = REVERSED_ROWS},
                                    {.flags = REVERSED_COLUMNS},
                                    {.flags = TRANSPOSED | REVERSED_ROWS},
                                    {.flags = TRANSPOSED | REVERSED_COLUMNS},
                                    {.flags = SPACED},
                                    {.flags = ONE_ROW},
                                    {.flags = ONE_COLUMN}};
    check_partners(views, COUNT(views), sizes);
}

/* With no padding at all. A vector's strides fit either order. */
ONE_SIDED_TEST(a_packed_partner, ANY_DEVICE, FEW_PIECES) {
    static const int64_t widths[] = {1, 3, 48};
    static const unsigned orders[] = {0, TRANSPOSED};
    FOR_EACH (width, widths)
        FOR_EACH (order, orders) {
            product p = sized((product){0}, sizes);
            *(sizes.a ? &p.n : &p.m) = *width;
            p.a.flags = p.b.flags = *order;
            check_sparse(p);
        }
}

/* The dense route gathers the live columns from any strides. */
ONE_SIDED_TEST(a_partner_of_dead_columns, ANY_DEVICE, FEW_PIECES) {
    static const storage views[] = {{.flags = TRANSPOSED}, {.flags = SPACED | REVERSED_COLUMNS}};
    FOR_EACH (view, views) {
        product p = sized((product){.a = *view, .b = *view}, sizes);
        p.a_pattern.kind = p.b_pattern.kind = ONE_MASK;
        check_sparse(p);
    }
}

SPARSE_TEST(every_activation_of_sparse_sums, ANY_DEVICE, FEW_PIECES) {
    for (wm_activation f = WM_SILU; f < WM_CLAMPED_SWIGLU; f++)
        check_sparse(sized((product){.activation = f, .alpha = 4, .bias = {WM_F32}}, sizes));
}

SPARSE_TEST(every_type_after_sparse_sums, ANY_DEVICE, FEW_PIECES) {
    static const wm_type floats[] = {WM_F32, WM_F16, WM_BF16};
    for (int i = 0; i < 3; i++) {
        const product p = {.bias = {floats[(i + 1) % 3]},
                           .c = {floats[(i + 2) % 3], ALIGNED},
                           .d = {floats[i], ALIGNED},
                           .alpha = -2,
                           .beta = 0.5f};
        check_sparse(sized(p, sizes));
    }
}

SPARSE_TEST(the_whole_formula_on_sparse_reals, ANY_DEVICE | SMALL, FEW_PIECES) {
    const product p = {.bias = {WM_BF16, SPACED},
                       .c = {WM_F16, TRANSPOSED},
                       .d = {WM_BF16},
                       .activation = WM_GELU_TANH,
                       .alpha = 1.3f,
                       .beta = 0.3f,
                       .data = REALS};
    check_sparse(sized(p, sizes));
}

/* The GPU stores these in lines or four at a time. The last band ends at each place in a quad's
 * sixteen, and the other side within a warp's eight. */
static void a_result_that_runs_along_the_bands(pieces sizes) {
    for (int extra = 4; extra <= 16; extra += suite.small ? 12 : 4) {
        product p = {.m = 37, .n = 37, .k = 150, .bias = {WM_F32}, .d = {WM_BF16, ALIGNED}};
        *(sizes.a ? &p.m : &p.n) = sizes.a + sizes.b + extra;
        if (sizes.a) p.d.flags |= TRANSPOSED;
        check_sparse(sparse(p, sizes));
    }
}
TEST_WITH(a_result_that_runs_along_the_bands, blocks, BLOCKS, ANY_DEVICE | SMALL, FEW_PIECES)

SPARSE_TEST(strided_c_and_d, ANY_DEVICE, FEW_PIECES) {
    static const storage views[] = {{WM_F32, ALIGNED, .pad = 32},
                                    {WM_F32, .offset = 4},
                                    {WM_F16, .offset = 2},
                                    {WM_F32, TRANSPOSED | ALIGNED},
                                    {WM_BF16, TRANSPOSED | ALIGNED},
                                    {WM_F16, TRANSPOSED},
                                    {WM_F32, SPACED | REVERSED_ROWS | REVERSED_COLUMNS}};
    for (size_t i = 0; i < COUNT(views); i++) {
        check_sparse(sized((product){.d = views[i]}, sizes));
        const storage other = views[(i + 3) % COUNT(views)];
        check_sparse(sized((product){.c = other, .d = views[i], .beta = 2}, sizes));
    }
}

SPARSE_TEST(c_may_be_a_sparse_products_d, ANY_DEVICE, FEW_PIECES) {
    product p = sized((product){.bias = {WM_F32}, .d = {WM_BF16, ALIGNED}, .beta = -1}, sizes);
    p.c_is_d = true;
    p.a_pattern.kind = p.b_pattern.kind = EMPTY_BANDS;
    check_sparse(p);
}

SPARSE_TEST(a_beta_of_zero_leaves_c_unread, ANY_DEVICE, FEW_PIECES) {
    fixture f = fixture_create(sized((product){.c = {WM_F32}}, sizes));
    fill_floats(&f.in.c, NAN);
    fixture_update(&f);
    sparse_sweep(&f, (wm_options){0}, BOTH_ROUTES);
    fixture_destroy(&f);
}
