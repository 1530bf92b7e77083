/* Every way to run a sparse product, on every kind of pattern. */
#include <math.h>
#include <stdlib.h>

#include "support/sparse.h"

/* Two bands and a part of each size, and enough columns of pieces to tell the bands apart. */
static product ragged(pieces sizes) {
    const int widest = sizes.a > sizes.b ? sizes.a : sizes.b;
    return (product){.m = sizes.a ? 2 * sizes.a + 5 : 37,
                     .n = sizes.b ? 2 * sizes.b + 3 : 72,
                     .k = sizes.type == WM_F32 ? 163 : 5 * widest + 83};
}

SPARSE_TEST(each_sparse_kernel_once, ANY_DEVICE | SMALL, FEW_PIECES) {
    check_sparse(sparse(ragged(sizes), sizes));
}

SPARSE_TEST(every_candidate_is_exact_on_small_integers, ANY_DEVICE, EVERY_PIECE) {
    check_product(sparse(ragged(sizes), sizes), EACH_CANDIDATE);
}

SPARSE_TEST(sparse_reals_meet_the_bound, ANY_DEVICE, FEW_PIECES) {
    product p = ragged(sizes);
    p.data = REALS;
    check_sparse(sparse(p, sizes));
}

SPARSE_TEST(whole_pieces_and_tiles, ANY_DEVICE, FEW_PIECES) {
    check_sparse(sparse((product){.m = 256, .n = 256, .k = 256, .d = {WM_BF16}}, sizes));
}

SPARSE_TEST(several_ragged_tiles_each_way, ANY_DEVICE, FEW_PIECES) {
    const product p = {.m = 533, .n = suite.on_gpu ? 651 : 299, .k = 291, .d = {WM_F16, ALIGNED}};
    check_sparse(patterned(p, sizes, (pattern){.density = 0.3}));
}

SPARSE_TEST(every_kind_of_pattern, ANY_DEVICE, FEW_PIECES) {
    product p = ragged(sizes);
    p.bias.type = WM_F32; /* which an empty band must get too */
    for (pattern_kind kind = ONE_MASK; kind <= ALL_PIECES; kind++)
        if (kind != COUNTED) check_sparse(patterned(p, sizes, (pattern){.kind = kind}));
}

/* The dense route is then on the columns of one operand, or of the other. */
static void unlike_patterns(pieces sizes) {
    static const pattern_kind kinds[] = {ONE_MASK, DEAD_COLUMNS, NO_PIECES};
    FOR_EACH (kind, kinds) {
        product p = ragged(sizes);
        p.a_pattern.kind = *kind, p.b_pattern.kind = ALL_PIECES;
        check_sparse(sparse(p, sizes));
        p.a_pattern.kind = UNEQUAL, p.b_pattern.kind = *kind;
        check_sparse(sparse(p, sizes));
    }
}
TEST_WITH(unlike_patterns, joint_slices, JOINT_SLICES, ANY_DEVICE, FEW_PIECES)
TEST_WITH(unlike_patterns, joint_blocks, JOINT_BLOCKS, ANY_DEVICE, FEW_PIECES)

SPARSE_TEST(a_few_pieces_in_each_band, ANY_DEVICE, FEW_PIECES) {
    static const int counts[] = {1, 2, 3, 5};
    FOR_EACH (count, counts)
        check_sparse(patterned(ragged(sizes), sizes, (pattern){.kind = COUNTED, .count = *count}));
}

SPARSE_TEST(long_bands, ANY_DEVICE, FEW_PIECES) {
    product p = {.m = sizes.a + 9, .n = sizes.b + 17, .k = 1059};
    check_sparse(patterned(p, sizes, (pattern){.kind = ALL_PIECES}));
    p.k = 2085;
    check_sparse(patterned(p, sizes, (pattern){.kind = UNEQUAL}));
    p.k = 4131;
    check_sparse(sparse(p, sizes));
}

/* Long stretches of K have nothing, and two bands seldom meet. */
SPARSE_TEST(far_apart_pieces, ANY_DEVICE, FEW_PIECES) {
    const product p = {.m = sizes.a == 8 ? 19 : 5, .n = 11, .k = 40009};
    check_sparse(patterned(p, sizes, (pattern){.density = sizes.type == WM_F32 ? 0.02 : 0.1}));
}

/* The CPU packs 16 MiB of it at a time. */
TEST(a_sparse_operand_meets_several_slabs_of_a_dense_one, CPU) {
    static const pieces sizes[] = {{WM_F32, 32, 0}, {WM_BF16, 0, 16}};
    FOR_EACH (size, sizes) {
        const product p = {.m = size->a ? 9 : 101, .n = size->a ? 101 : 9, .k = 45001};
        fixture f = fixture_create(patterned(p, *size, (pattern){.density = 0.05}));
        sparse_sweep(&f, (wm_options){0}, SPARSE_KERNELS);
        fixture_destroy(&f);
    }
}

SPARSE_TEST(smaller_than_a_piece, ANY_DEVICE, FEW_PIECES) {
    static const product shapes[] = {{.m = 1, .n = 1, .k = 1},
                                     {.m = 3, .n = 5, .k = 7},
                                     {.m = 1, .n = 140, .k = 33},
                                     {.m = 140, .n = 1, .k = 65}};
    FOR_EACH (shape, shapes) check_sparse(patterned(*shape, sizes, (pattern){.kind = ALL_PIECES}));
}

ONE_SIDED_TEST(a_few_dense_rows, ANY_DEVICE, FEW_PIECES) {
    static const int64_t counts[] = {1, 2, 5, 9};
    FOR_EACH (few, counts)
        check_sparse(sparse(
            (product){.m = sizes.a ? 300 : *few, .n = sizes.b ? 300 : *few, .k = 419}, sizes));
}

/* With this K, TMA reads it in place, and its last box is cut short in either half of a tile. */
TEST(a_dense_operand_ends_anywhere_in_a_tile, ANY_DEVICE) {
    static const pieces sizes[] = {{WM_F16, 64, 0}, {WM_BF16, 0, 128}};
    static const int64_t counts[] = {1, 16, 64, 100, 128, 129, 200, 300};
    FOR_EACH (size, sizes)
        FOR_EACH (rows, counts) {
            const product p = {.m = size->a ? 200 : *rows, .n = size->b ? 200 : *rows, .k = 448};
            check_sparse(sparse(p, *size));
        }
}

SPARSE_TEST(sizes_of_zero, ANY_DEVICE | SMALL, FEW_PIECES) {
    static const product shapes[] = {
        {.m = 0, .n = 40, .k = 70},
        {.m = 40, .n = 0, .k = 70},
        {.m = 0, .n = 0, .k = 0},
        {.m = 21, .n = 136, .bias = {WM_F32}, .c = {WM_F16}, .beta = 1}};
    FOR_EACH (shape, shapes) {
        fixture f = fixture_create(sparse(*shape, sizes));
        if (!sizes.a && !shape->k) f.args.a.data = NULL;
        if (!sizes.b && !shape->k) f.args.b.data = NULL;
        sparse_sweep(&f, (wm_options){0}, BOTH_ROUTES);
        fixture_matmul(&f);
        fixture_destroy(&f);
    }
}

/* ---- NaN ------------------------------------------------------------------------------------- */

/* The place nearest the end whose piece is live while the piece above it is dead. */
static place below_a_dead_piece(const tensor *t, int piece) {
    for (place at = {0, t->rows - 1}; at.row >= piece; at.row -= piece)
        for (at.column = t->columns - 1; at.column >= 0; at.column--)
            if (piece_is_live(t, piece, at) &&
                !piece_is_live(t, piece, (place){0, at.row - piece, at.column}))
                return at;
    report_failure("all bands have one pattern");
    return (place){0};
}

ONE_SIDED_TEST(nan_in_a_live_piece_reaches_only_its_own_row, ANY_DEVICE, FEW_PIECES) {
    fixture f = fixture_create(sparse(ragged(sizes), sizes));
    const tensor *t = sizes.a ? &f.in.a : &f.in.b;
    set_float(t, below_a_dead_piece(t, sizes.a + sizes.b), NAN);
    fixture_update(&f);
    sparse_sweep(&f, (wm_options){0}, BOTH_ROUTES);
    fixture_destroy(&f);
}

/* Sets one column of the other operand's last row to NaN, which is expected to reach only the bands
 * of `side` (0 for A) that have that column. */
static void put_nan_against(fixture *f, int side, int piece, int64_t column) {
    const tensor *own = side ? &f->in.b : &f->in.a, *other = side ? &f->in.a : &f->in.b;
    const place at = {0, other->rows - 1, column};
    const int64_t n = f->problem.n;
    fixture_update(f);
    estimate *expected = f->expected;
    f->expected = NULL;
    for (int64_t row = 0; row < own->rows; row++)
        if (piece_is_live(own, piece, (place){0, row, column}))
            expected[side ? at.row * n + row : row * n + at.row].value = NAN;
    set_float(other, at, NAN);
    fixture_update(f);
    free(f->expected);
    f->expected = expected;
}

static void check_dropped_nan(pieces sizes, int side) {
    const int piece = side ? sizes.b : sizes.a;
    if (!piece) return;
    fixture f = fixture_create(sparse(ragged(sizes), sizes));
    put_nan_against(&f, side, piece, below_a_dead_piece(side ? &f.in.b : &f.in.a, piece).column);
    sparse_sweep(&f, (wm_options){0}, SPARSE_KERNELS);
    fixture_destroy(&f);
}

ONE_SIDED_TEST(a_sparse_kernel_drops_zero_times_nan, ANY_DEVICE, FEW_PIECES) {
    check_dropped_nan(sizes, 0);
    check_dropped_nan(sizes, 1);
}
TEST_WITH(a_sparse_kernel_drops_zero_times_nan, joint_slices, JOINT_SLICES, ANY_DEVICE, EVERY_PIECE)

/* Padding must not take a column that is there. The dense operand is small, so it is gathered. */
ONE_SIDED_TEST(both_routes_drop_dead_columns, ANY_DEVICE, FEW_PIECES) {
    product p = ragged(sizes);
    *(sizes.a ? &p.n : &p.m) = 19;
    fixture f = fixture_create(patterned(p, sizes, (pattern){.kind = DEAD_COLUMNS}));
    const tensor *own = sizes.a ? &f.in.a : &f.in.b, *other = sizes.a ? &f.in.b : &f.in.a;
    const int piece = sizes.a + sizes.b, width = piece_columns(sizes.type, piece);
    int dead = 0;
    for (int64_t first = 0; first < own->columns; first += width) {
        bool is_live = false;
        for (place at = {0, 0, first}; at.row < own->rows; at.row += piece)
            is_live |= piece_is_live(own, piece, at);
        dead += !is_live;
        for (place at = {0}; !is_live && at.row < other->rows; at.row++)
            for (at.column = first; at.column < first + width && at.column < own->columns;
                 at.column++)
                set_float(other, at, NAN);
    }
    CHECK(dead > 0, "no column is dead");
    tensor_upload(other);
    sparse_sweep(&f, (wm_options){0}, BOTH_ROUTES);
    fixture_destroy(&f);
}

/* ---- Schedules ------------------------------------------------------------------------------- */

static void sweep_depths(fixture *f) {
    sparse_sweep(f, (wm_options){0}, SPARSE_KERNELS);
    for (int stages = 1 + suite.portable_gpu; stages <= 4 && suite.on_gpu; stages++)
        sparse_sweep(f, (wm_options){.stages = stages}, SPARSE_KERNELS);
}

/* Ones times (256 i + j) / 65536, whose first column F16 holds exactly. A ring that drops a band's
 * last blocks gives too little, by its depth. */
TEST(the_depth_of_the_ring_changes_no_sum, ANY_DEVICE) {
    static const int counts[] = {16, 1, 2, 3};
    FOR_EACH (count, counts) {
        const product p = {.m = 256, .n = 256, .k = 256, .b.flags = TRANSPOSED, .data = REALS};
        const pattern how = {.piece = 16, .kind = COUNTED, .count = *count};
        fixture f = fixture_create(patterned(p, (pieces){WM_F16, 16, 0}, how));
        fill_floats(&f.in.a, 1);
        apply_pattern(&f.in.a, how, 0);
        FOR_EACH_PLACE (at, &f.in.b, 1)
            set_float(&f.in.b, at, (double)(256 * at.column + at.row) / 65536);
        fixture_update(&f);
        for (int64_t row = 0; row < p.m && *count == 16; row++)
            f.expected[row * p.n] = (estimate){127.5, 0};
        fixture_sweep(&f, (wm_options){0}, EACH_CANDIDATE);
        sweep_depths(&f);
        fixture_destroy(&f);
    }
}

SPARSE_TEST(shallow_sparse_rings, CUDA, FEW_PIECES) {
    product p = ragged(sizes);
    p.k = 1059;
    fixture f = fixture_create(sparse(p, sizes));
    sweep_depths(&f);
    fixture_destroy(&f);
}

/* More tiles than an H100 has SMs, of unequal lengths, so that rings wrap between tiles. */
SPARSE_TEST(many_unequal_bands, ANY_DEVICE, FEW_PIECES) {
    const int piece = sizes.a ? sizes.a : sizes.b;
    const int64_t many = suite.on_gpu ? 141 * (piece < 64 ? 64 : piece) + 3 : 1100;
    const product p = {.m = sizes.a ? many : 24,
                       .n = sizes.a ? 24 : many,
                       .k = sizes.type == WM_F32 ? 99 : 3 * piece + 40,
                       .bias = {WM_F32}};
    fixture f = fixture_create(patterned(p, sizes, (pattern){.kind = UNEQUAL}));
    sweep_depths(&f);
    sparse_sweep(&f, (wm_options){0}, DENSE_ROUTE);
    fixture_destroy(&f);
}

/* Teams of each size, among whole tiles and empty ones, with the bias and C added just once. */
static void cut_bands(pieces sizes) {
    static const pattern_kind kinds[] = {UNEQUAL, EMPTY_BANDS};
    static const int splits[] = {3, 7, 30};
    const int piece = sizes.a + sizes.b;
    FOR_EACH (kind, kinds) {
        const product p = {.m = sizes.a ? 6 * piece + 8 : 264,
                           .n = sizes.a ? 264 : 6 * piece + 8,
                           .k = suite.small ? 700 : 4131,
                           .bias = {WM_F32},
                           .c = {WM_F16},
                           .d = {WM_BF16, ALIGNED},
                           .beta = 2};
        fixture f = fixture_create(patterned(p, sizes, (pattern){.kind = *kind}));
        FOR_EACH (split, splits) {
            sparse_sweep(&f, (wm_options){.split = *split}, SPARSE_KERNELS);
            if (suite.small) break;
        }
        fixture_destroy(&f);
    }
}
TEST_WITH(cut_bands, blocks, BLOCKS, CUDA | SMALL, FEW_PIECES)

/* 9 by 17 tiles of 128 by 256, either way round. */
SPARSE_TEST(more_full_tiles_than_sms, CUDA, FEW_PIECES) {
    const product p = {.m = sizes.a ? 1030 : 4104,
                       .n = sizes.a ? 4104 : 1030,
                       .k = sizes.type == WM_F32 ? 67 : 291,
                       .d = {WM_BF16, ALIGNED}};
    check_sparse(sparse(p, sizes));
}
