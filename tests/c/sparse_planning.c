/* The choices for sparse operands, and plans that are run again. */
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#include "support/bits.h"
#include "support/overlap.h"
#include "support/plans.h"
#include "support/replay.h"
#include "support/sparse.h"

/* ---- Choices --------------------------------------------------------------------------------- */

ONE_SIDED_TEST(both_routes_are_offered, ANY_DEVICE, EVERY_PIECE) {
    fixture f = fixture_create(sparse((product){.m = 150, .n = 140, .k = 300}, sizes));
    const candidates found = fixture_candidates(&f, (wm_options){0}, EACH_KERNEL);
    size_t sparse_kernels = 0;
    FOR_EACH_CANDIDATE (kernel, found) sparse_kernels += skips_zeros(kernel);
    CHECK(sparse_kernels > 0, "no sparse kernel is offered");
    CHECK(sparse_kernels < found.count, "no dense kernel is offered");
    free(found.list);
    fixture_destroy(&f);
}
TEST_WITH(both_routes_are_offered, joint_slices, JOINT_SLICES, ANY_DEVICE, EVERY_PIECE)

/* An operand, and the plan for it against the dense one that its preparation was told of. */
typedef struct outcome {
    wm_sparsity sparsity;
    wm_sparse_info info;
    wm_kernel_info kernel;
    wm_problem problem;
} outcome;

enum { SIDE = 2048, MANY_ROWS = 4096, LARGE_GPU_SMS = 100 };

static size_t least_dense_workspace(const wm_problem *problem) {
    const candidates found = list_candidates(problem, (wm_options){0}, EACH_CANDIDATE);
    size_t least = SIZE_MAX;
    FOR_EACH_CANDIDATE (kernel, found)
        if (!skips_zeros(kernel) && kernel->workspace_bytes < least)
            least = kernel->workspace_bytes;
    free(found.list);
    return least;
}

static outcome plan_as_it_is(const tensor *t, pattern how) {
    const wm_type type = t->layout.type;
    set_subject("%s%s at %g", type_name(type), pattern_name(how), how.density);
    tensor_upload(t);
    prepared p = {0};
    outcome seen = {.info.struct_size = sizeof seen.info};
    if (prepare(&p, t, how)) {
        const bool is_b = how.partner_rows && how.partner_rows < t->rows;
        wm_problem problem;
        CHECK_OK(wm_problem_init(&problem, sizeof problem, is_b ? how.partner_rows : t->rows,
                                 is_b ? t->rows : MANY_ROWS, t->columns, type, type, type));
        problem.a.facts.alignment_bytes = problem.b.facts.alignment_bytes = 16;
        problem.d.facts.alignment_bytes = 16;
        *(is_b ? &problem.b : &problem.a) = p.matrix.layout;
        CHECK_OK(wm_sparse_describe(&p.matrix, &seen.info));
        seen.sparsity = p.matrix.layout.sparsity;
        seen.kernel = planned(&problem, NULL);
        seen.problem = problem;
        CHECK(seen.sparsity.has_dense_copy ? !how.partner_rows || !skips_zeros(&seen.kernel)
                                           : skips_zeros(&seen.kernel),
              "%s dense copy, and %s is planned", seen.sparsity.has_dense_copy ? "a" : "no",
              seen.kernel.name);
    }
    prepared_destroy(&p);
    return seen;
}

static outcome prepare_and_plan(const tensor *t, pattern how) {
    apply_pattern(t, how, 1);
    return plan_as_it_is(t, how);
}

static tensor square_of(wm_type type) {
    const tensor t = tensor_create((storage){type}, 1, SIDE, SIDE);
    fill_randomly(&t, POSITIVE, 1, &(uint64_t){0});
    return t;
}

/* Each pattern clears more of the same matrix. */
TEST(a_sparse_operand_keeps_a_dense_copy_only_where_dense_wins, ANY_DEVICE) {
    static const pieces sizes[] = {{WM_F32, 8}, {WM_BF16, 16}};
    FOR_EACH (size, sizes) {
        tensor t = square_of(size->type);
        const size_t dense_bytes = t.data.memory.bytes;
        const outcome full = prepare_and_plan(&t, (pattern){size->a, ALL_PIECES});
        CHECK(full.info.dense_copy_bytes == dense_bytes, "no copy of a full matrix");
        const outcome shared = prepare_and_plan(&t, (pattern){size->a, ONE_MASK, 0.5});
        CHECK(shared.info.dense_copy_bytes > 0 && shared.info.dense_copy_bytes < dense_bytes * 0.7,
              "a copy of %zu bytes for half of the columns", shared.info.dense_copy_bytes);
        tensor_destroy(&t);
    }
}

TEST(one_dead_column_costs_a_dense_kernel_no_copy, ANY_DEVICE) {
    static const pieces sizes[] = {{WM_F32, 8}, {WM_BF16, 16}};
    FOR_EACH (size, sizes) {
        tensor t = square_of(size->type);
        const pattern how = {size->a, ALL_PIECES};
        const outcome full = prepare_and_plan(&t, how);
        for (place at = {0}; at.row < SIDE; at.row++)
            for (at.column = 0; at.column < piece_columns(size->type, size->a); at.column++)
                set_float(&t, at, 0);
        const outcome nearly = plan_as_it_is(&t, how);
        CHECK(nearly.sparsity.pieces < full.sparsity.pieces, "no piece is dead");
        const size_t least = least_dense_workspace(&nearly.problem);
        CHECK(least < SIZE_MAX, "no dense kernel is offered");
        CHECK(least == least_dense_workspace(&full.problem), "a workspace of %zu bytes", least);
        if (!suite.on_gpu || suite.device.processors >= LARGE_GPU_SMS)
            CHECK(nearly.kernel.workspace_bytes == full.kernel.workspace_bytes &&
                      !skips_zeros(&nearly.kernel),
                  "%s is planned, with %zu bytes", nearly.kernel.name,
                  nearly.kernel.workspace_bytes);
        tensor_destroy(&t);
    }
}

TEST(a_dense_copy_takes_the_kernel_of_a_plain_matrix, CUDA) {
    tensor t = square_of(WM_F16);
    wm_problem p = prepare_and_plan(&t, (pattern){64, ALL_PIECES}).problem;
    for (p.n = 4; p.n <= 600; p.n += 8) {
        wm_problem plain = p;
        plain.a = t.layout, plain.a.facts = p.b.facts;
        const wm_kernel_info expected = planned(&plain, NULL), taken = planned(&p, NULL);
        CHECK(skips_zeros(&taken) || !strcmp(taken.name, expected.name), "%s, not %s, for %ld rows",
              taken.name, expected.name, (long)p.n);
    }
    tensor_destroy(&t);
}

TEST(a_large_thin_operand_needs_no_copy_for_any_partner, ANY_DEVICE) {
    static const pieces sizes[] = {{WM_F32, 64}, {WM_BF16, 16}, {WM_BF16, 128}};
    FOR_EACH (size, sizes) {
        tensor t = tensor_create((storage){size->type}, 1, 2 * SIDE, 2 * SIDE);
        fill_randomly(&t, POSITIVE, 1, &(uint64_t){0});
        const outcome thin = prepare_and_plan(&t, (pattern){size->a, .density = 0.04});
        CHECK(thin.info.bytes < t.data.memory.bytes / 10, "%zu bytes", thin.info.bytes);
        tensor_destroy(&t);
    }
}

/* Against few rows, these bands are too few to occupy a large GPU. */
TEST(the_dense_copy_follows_the_partners_rows, CUDA) {
    if (suite.device.processors < LARGE_GPU_SMS) {
        skip_test("16 bands may keep so few SMs busy");
        return;
    }
    tensor t = square_of(WM_F16);
    pattern how = {128, .density = 0.4, .partner_rows = MANY_ROWS};
    CHECK(!prepare_and_plan(&t, how).sparsity.has_dense_copy, "a copy for many rows");
    how.partner_rows = 16;
    CHECK(prepare_and_plan(&t, how).sparsity.has_dense_copy, "no copy for few rows");
    how.partner_rows = 0;
    const outcome either = prepare_and_plan(&t, how);
    CHECK(either.sparsity.has_dense_copy, "no copy, though the rows may be few");
    CHECK(skips_zeros(&either.kernel), "%s is planned for many rows", either.kernel.name);
    tensor_destroy(&t);
}

/* A smaller piece would store no less, and a larger one several times as much. */
TEST(the_chosen_sparse_piece_suits_the_pattern, ANY_DEVICE) {
    static const pieces sizes[] = {{WM_F32, 8}, {WM_F32, 64}, {WM_BF16, 16}, {WM_BF16, 128}};
    FOR_EACH (size, sizes) {
        tensor t = square_of(size->type);
        const pattern how = {size->a, .density = 0.1, .any_piece = true};
        const int chosen = prepare_and_plan(&t, how).sparsity.piece_rows;
        CHECK(size->a < 32 ? chosen == size->a : chosen >= 32, "pieces of %d rows", chosen);
        tensor_destroy(&t);
    }
}

SPARSE_TEST(the_bound_covers_every_sparse_candidate, ANY_DEVICE, FEW_PIECES) {
    for (pattern_kind kind = SCATTERED; kind <= DEAD_COLUMNS; kind++) {
        const product p = {.m = 140, .n = 150, .k = 419, .a.offset = 1};
        fixture f = fixture_create(patterned(p, sizes, (pattern){.kind = kind}));
        const candidates found = fixture_candidates(&f, (wm_options){0}, EACH_CANDIDATE);
        size_t bound = 0;
        CHECK_OK(wm_workspace_bound(suite.context, &f.problem, NULL, &bound));
        FOR_EACH_CANDIDATE (kernel, found) {
            CHECK(kernel->workspace_bytes <= bound, "%s needs %zu bytes, over %zu", kernel->name,
                  kernel->workspace_bytes, bound);
            if (!sizes.a && skips_zeros(kernel) && kind == SCATTERED)
                check_bound(f.problem, (wm_options){.kernel = kernel->name});
        }
        if (!sizes.a) check_bound(f.problem, (wm_options){0});
        fixture_matmul(&f);
        free(found.list);
        fixture_destroy(&f);
    }
}

ONE_SIDED_TEST(a_small_sparse_operand_leaves_a_large_one_in_place, ANY_DEVICE, FEW_PIECES) {
    enum { FEW = 5, MANY = 600 };
    const product p = {.m = sizes.a ? FEW : MANY, .n = sizes.a ? MANY : FEW, .k = 1059};
    const int live = 700 / piece_columns(sizes.type, sizes.a + sizes.b);
    fixture f = fixture_create(patterned(p, sizes, (pattern){.kind = COUNTED, .count = live}));
    wm_problem dense = f.problem;
    dense.a = layout_with_facts(&f.in.a, p.a), dense.b = layout_with_facts(&f.in.b, p.b);
    const wm_kernel_info plain = planned(&dense, NULL);
    const wm_options same = selecting(&plain);
    const size_t more = planned(&f.problem, &same).workspace_bytes - plain.workspace_bytes;
    CHECK(more < (size_t)8 * FEW * p.k, "%zu bytes are copied", more);
    if (!sizes.a) check_bound(f.problem, (wm_options){.kernel = plain.name});
    fixture_run(&f, same);
    sparse_sweep(&f, (wm_options){0}, BOTH_ROUTES);
    fixture_destroy(&f);
}

/* ---- A matrix that cannot be dense ----------------------------------------------------------- */

enum { HUGE_SIDE = 1000003, HUGE_STEP = 101, HUGE_ENTRIES = HUGE_SIDE / HUGE_STEP + 1 };

/* Entry i is in row i * HUGE_STEP. */
static int32_t huge_column(int64_t i) { return (int32_t)(HUGE_SIDE - 1 - i * 7919 % HUGE_SIDE); }
static double huge_value(int64_t i) { return (double)(i % 7 + 1); }

static bool prepare_huge(prepared *p, wm_type type) {
    int32_t *offsets = allocate(HUGE_SIDE + 1, sizeof *offsets);
    int32_t *indices = allocate(HUGE_ENTRIES, sizeof *indices);
    buffer values = buffer_create(HUGE_ENTRIES * float_bytes(type));
    for (int32_t row = 0; row < HUGE_SIDE; row++) offsets[row + 1] = row / HUGE_STEP + 1;
    for (int32_t i = 0; i < HUGE_ENTRIES; i++) {
        indices[i] = huge_column(i);
        store_float(type, values.host + i * float_bytes(type), huge_value(i));
    }
    buffer_upload(&values);
    const wm_compressed csr = {sizeof csr, HUGE_SIDE,    HUGE_SIDE,    1,
                               1,          HUGE_ENTRIES, type,         WM_I32,
                               offsets,    indices,      values.device};
    const bool done = prepare_compressed(p, &csr, (wm_sparse_options){0});
    buffer_destroy(&values);
    free(indices);
    free(offsets);
    return done;
}

/* D is [HUGE_SIDE, 2] when the matrix is A, and its transpose in the same memory when it is B. */
static void check_huge_product(const prepared *p, bool as_b, const tensor *x, const tensor *d) {
    const wm_type type = x->layout.type;
    wm_problem problem;
    CHECK_OK(wm_problem_init(&problem, sizeof problem, as_b ? x->rows : HUGE_SIDE,
                             as_b ? HUGE_SIDE : x->rows, HUGE_SIDE, type, type, WM_F32));
    wm_args args = {sizeof args, .d = array_address(&d->data)};
    *(as_b ? &problem.b : &problem.a) = p->matrix.layout;
    *(as_b ? &problem.a : &problem.b) = layout_with_facts(x, (storage){0});
    (as_b ? &args.b : &args.a)->data = p->matrix.data;
    *(as_b ? &args.a : &args.b) = tensor_operand(x);
    if (as_b)
        problem.d.row_stride = d->layout.column_stride,
        problem.d.column_stride = d->layout.row_stride;

    size_t bound = 0;
    CHECK_OK(wm_workspace_bound(suite.context, &problem, NULL, &bound));
    CHECK(bound < 1 << 29, "a workspace of up to %zu bytes", bound);
    tensor_poison_device(d);
    set_variant("as %s", as_b ? "B" : "A");
    if (CHECK_OK(wm_matmul(suite.context, &problem, &args, NULL))) tensor_check(d, "D");
}

TEST(a_million_square_sparse_matrix_is_never_expanded, ANY_DEVICE) {
    static const wm_type types[] = {WM_F32, WM_BF16};
    FOR_EACH (type, types) {
        set_subject("%s", type_name(*type));
        tensor x = tensor_create((storage){*type, ALIGNED}, 1, 2, HUGE_SIDE);
        tensor d = tensor_create((storage){WM_F32}, 1, HUGE_SIDE, x.rows);
        fill_randomly(&x, INTEGERS, 1, &(uint64_t){0});
        tensor_upload(&x);
        fill_floats(&d, 0);
        for (int64_t i = 0; i < HUGE_ENTRIES; i++)
            for (int64_t j = 0; j < x.rows; j++)
                set_float(&d, (place){0, i * HUGE_STEP, j},
                          huge_value(i) * value_at(&x, (place){0, j, huge_column(i)}));
        prepared p = {0};
        if (prepare_huge(&p, *type)) {
            CHECK(p.memory.bytes >> 20 < (*type == WM_F32 ? 8u : 160u), "%zu bytes",
                  p.memory.bytes);
            check_huge_product(&p, false, &x, &d);
            check_huge_product(&p, true, &x, &d);
        }
        prepared_destroy(&p);
        tensor_destroy(&d);
        tensor_destroy(&x);
    }
}

/* ---- Running again --------------------------------------------------------------------------- */

static product repeated(pieces sizes) {
    return sparse((product){.m = sizes.a + 24, .n = sizes.b + 40, .k = 803, .data = REALS}, sizes);
}

SPARSE_TEST(a_sparse_plan_follows_its_inputs_and_keeps_its_bits, ANY_DEVICE, FEW_PIECES) {
    check_reuse(repeated(sizes));
}

SPARSE_TEST(the_thread_count_changes_no_sparse_sum, CPU, FEW_PIECES) {
    fixture f =
        fixture_create(sparse((product){.m = 300, .n = 290, .k = 803, .data = REALS}, sizes));
    const candidates found = fixture_candidates(&f, (wm_options){0}, EACH_KERNEL);
    const wm_kernel_info *kernel = found.list;
    while (kernel + 1 < found.list + found.count && !skips_zeros(kernel)) kernel++;
    const int usual = omp_get_max_threads();
    witness first = {0};
    for (int threads = 1; threads <= 7 && kernel; threads += 3) {
        omp_set_num_threads(threads);
        if (fixture_run(&f, selecting(kernel)))
            CHECK(result_agrees(&first, &f), "%d threads change the bits", threads);
    }
    omp_set_num_threads(usual);
    free(first.bits);
    free(found.list);
    fixture_destroy(&f);
}

SPARSE_TEST(a_replay_reads_new_sparse_inputs, CUDA, FEW_PIECES) {
    product p = repeated(sizes);
    p.k = 291;
    check_replays(p);
}

/* The kernel must wait for its partner, though the pattern has long been there. */
ONE_SIDED_TEST(a_sparse_product_follows_the_one_that_writes_its_partner, CUDA, FEW_PIECES) {
    enum { ROWS = 24, WIDTH = 256 };
    fixture first = fixture_create((product){.m = ROWS, .n = WIDTH, .k = 8192, .d = {sizes.type}});
    const product p = {.m = sizes.a ? 150 : ROWS,
                       .n = sizes.a ? ROWS : 150,
                       .k = WIDTH,
                       .constant_weights = !sizes.a,
                       .data = REALS};
    fixture second = fixture_create(patterned(p, sizes, (pattern){.kind = ALL_PIECES}));
    copy_expected(&first, sizes.a ? &second.in.b : &second.in.a);
    fixture_update(&second);
    wm_args chained = second.args;
    (sizes.a ? &chained.b : &chained.a)->data = first.args.d;
    check_chain(&first, &second, &chained);
    fixture_destroy(&second);
    fixture_destroy(&first);
}
