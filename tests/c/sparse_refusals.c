/* A request about a sparse operand that breaks a rule is refused by name, and writes nothing. */
#include <string.h>

#include "support/plans.h"
#include "support/sparse.h"

static fixture valid_product(void) {
    return fixture_create(sparse((product){.m = 40, .n = 70, .k = 64}, (pieces){WM_F16, 16, 32}));
}

/* `change` spoils a copy of the problem `p`, or of the arguments `args`. */
#define PRODUCT_REFUSED(change, status, cause)                                                     \
    do {                                                                                           \
        wm_problem p = f.problem;                                                                  \
        wm_args args = f.args;                                                                     \
        set_subject("%s", #change);                                                                \
        (change);                                                                                  \
        check_refusal(wm_matmul(suite.context, &p, &args, NULL), status, cause);                   \
        tensor_check(&f.d, "D");                                                                   \
    } while (0)

TEST(a_sparse_layout_must_be_as_prepared, ANY_DEVICE) {
    fixture f = valid_product();
    PRODUCT_REFUSED(p.m = 39, WM_INVALID, "problem.a was prepared as one sparse matrix of 40 x 64");
    PRODUCT_REFUSED(p.n = 0, WM_INVALID, "problem.b was prepared");
    PRODUCT_REFUSED(p.k = 48, WM_INVALID, "stands for 1 of 40 x 48");
    PRODUCT_REFUSED(p.batch = 2, WM_INVALID, "stands for 2 of 40 x 64");
    PRODUCT_REFUSED(p.a.type = p.b.type = WM_F32, WM_INVALID, "pieces of 16 x 16; those of F32");
    PRODUCT_REFUSED(p.b.type = WM_E4M3, WM_INVALID, "problem.b.sparsity is not zero");
    PRODUCT_REFUSED(p.b.sparsity.piece_rows = 0, WM_INVALID, "problem.b has pieces of 0 x 32");
    PRODUCT_REFUSED(p.a.sparsity.pieces = -1, WM_INVALID, "counts that disagree");
    PRODUCT_REFUSED(p.a.sparsity.slots = INT32_MAX, WM_INVALID, "counts that disagree");
    PRODUCT_REFUSED(p.a.sparsity.longest_band = 0, WM_INVALID, "counts that disagree");
    PRODUCT_REFUSED(p.b.sparsity.live_columns = 3, WM_INVALID, "counts that disagree");
    PRODUCT_REFUSED(p.b.sparsity.has_dense_copy = 2, WM_INVALID, "counts that disagree");
    PRODUCT_REFUSED(p.d.sparsity = p.a.sparsity, WM_INVALID, "problem.d.sparsity is not zero");
    PRODUCT_REFUSED(p.c = p.a, WM_INVALID, "problem.c.sparsity is not zero");
    PRODUCT_REFUSED(p.b2 = p.b, WM_INVALID, "problem.b2.sparsity is not zero");
    PRODUCT_REFUSED(args.a.data = NULL, WM_INVALID, "args.a.data is NULL");
    PRODUCT_REFUSED(args.b.data = (const char *)args.b.data + 8, WM_INVALID, "aligned to 16 bytes");
    PRODUCT_REFUSED(args.a.data = args.d, WM_INVALID, "may alias c alone");
    fixture_destroy(&f);
}

TEST(products_that_cannot_be_sparse, ANY_DEVICE) {
    fixture f = valid_product();
    const wm_layout halves = wm_packed_layout(WM_F16, 70, 64, WM_SCALES_ROW);
    const wm_layout codes = wm_packed_layout(WM_NVFP4, 70, 64, WM_SCALES_ROW);
    PRODUCT_REFUSED(p.b2 = halves, WM_UNSUPPORTED, "problem.b2 is set, but an operand is sparse");
    PRODUCT_REFUSED(p.grouped = true, WM_UNSUPPORTED, "problem.grouped is set");
    PRODUCT_REFUSED(p.list_length = 1, WM_UNSUPPORTED, "in a list it may not be");
    PRODUCT_REFUSED(p.b = codes, WM_UNSUPPORTED, "sparse F16, but b.type is NVFP4");
    PRODUCT_REFUSED(p.b.type = WM_BF16, WM_INVALID, "problem.b.type is BF16");
    check_no_plan(&f.problem, (wm_options){.batch_invariant = true}, WM_UNSUPPORTED,
                  "batch_invariant is set, but an operand is sparse");
    check_no_plan(&f.problem, (wm_options){.stages = 1000}, WM_UNSUPPORTED, "stages 1000");
    check_no_plan(&f.problem, (wm_options){.kernel = "unknown"}, WM_UNSUPPORTED, "\"unknown\"");

    wm_moe moe;
    wm_plan *plan = NULL;
    CHECK_OK(wm_moe_init(&moe, sizeof moe, 40, 1, 1, 64, 70, WM_F16, WM_F16));
    moe.x = f.problem.a;
    check_refusal(wm_moe_plan_create(suite.context, &moe, NULL, &plan), WM_INVALID,
                  "moe.x.sparsity is not zero");
    fixture_destroy(&f);
}

/* ---- Preparing ------------------------------------------------------------------------------- */

static void *give_address(void *address, size_t bytes) {
    (void)bytes;
    return address;
}

static void check_untouched(const wm_matrix *to) {
    CHECK(!to->data && !to->rows && !to->layout.type, "the result was written");
}

/* `change` spoils a copy `from` of `valid`, the options `o` or the result `to`. */
#define PREPARATION_REFUSED(function, change, status, cause)                                       \
    do {                                                                                           \
        __typeof__(valid) from = valid;                                                            \
        wm_sparse_options o = {.struct_size = sizeof o};                                           \
        wm_matrix to = {.struct_size = sizeof to};                                                 \
        set_subject("%s", #change);                                                                \
        (change);                                                                                  \
        check_refusal(function(suite.context, &from, &o, &to, NULL), status, cause);               \
        check_untouched(&to);                                                                      \
    } while (0)

#define MATRIX_REFUSED(change, cause)                                                              \
    PREPARATION_REFUSED(wm_sparse_from_matrix, change, WM_INVALID, cause)
#define ROWS_REFUSED(change, cause)                                                                \
    PREPARATION_REFUSED(wm_sparse_from_compressed, change, WM_INVALID, cause)

TEST(bad_dense_sources_of_sparse_operands, ANY_DEVICE) {
    fixture f = valid_product();
    wm_matrix valid = tensor_matrix(&f.in.a), result = {.struct_size = sizeof result};
    MATRIX_REFUSED(from.batch = 2, "from.batch is 2; a sparse operand is one matrix");
    MATRIX_REFUSED(from.rows = -1, "from.rows is -1");
    MATRIX_REFUSED(from.layout.type = WM_E5M2, "from.layout.type is E5M2");
    MATRIX_REFUSED(from.layout.row_stride = 129, "from.layout.row_stride is 129");
    MATRIX_REFUSED(from.data = NULL, "from.data is NULL");
    MATRIX_REFUSED((o.piece_rows = 8, o.piece_columns = 1), "pieces of 8 x 1; those of F16 are");
    MATRIX_REFUSED((o.piece_rows = 16, o.piece_columns = 32), "pieces of 16 x 32");
    MATRIX_REFUSED(o.piece_columns = 16, "pieces of 0 x 16");
    MATRIX_REFUSED(o.piece_rows = o.piece_columns = 65536 + 16, "pieces of 65552 x 65552");
    MATRIX_REFUSED(o.struct_size = 0, "options.struct_size");
    MATRIX_REFUSED(o.partner_rows = -1, "options.partner_rows");
    MATRIX_REFUSED(to.struct_size = 8, "to.struct_size is 8");
    MATRIX_REFUSED((o.allocate = give_address, o.allocator_state = (char *)f.args.d + 8),
                   "it must be aligned to 16 bytes");
    PREPARATION_REFUSED(wm_sparse_from_matrix, o.allocate = give_address, WM_OUT_OF_MEMORY,
                        "options.allocate gave NULL");
    tensor_check(&f.d, "a misaligned allocation");
    check_refusal(wm_sparse_from_matrix(NULL, &valid, NULL, &result, NULL), WM_INVALID, "context");
    check_refusal(wm_sparse_from_matrix(suite.context, NULL, NULL, &result, NULL), WM_INVALID,
                  "from");
    check_refusal(wm_sparse_from_matrix(suite.context, &valid, NULL, NULL, NULL), WM_INVALID, "to");
    fixture_destroy(&f);
}

#define LIST(...) ((const int64_t[]){__VA_ARGS__})

TEST(bad_compressed_sources_of_sparse_operands, ANY_DEVICE) {
    buffer values = buffer_create(sizeof(float[3][2][4]));
    memset(values.host, 0, values.bytes);
    buffer_upload(&values);
    wm_compressed valid = {.struct_size = sizeof valid,
                           .rows = 5,
                           .columns = 9,
                           .block_rows = 2,
                           .block_columns = 4,
                           .blocks = 3,
                           .type = WM_F32,
                           .index_type = WM_I64,
                           .offsets = LIST(0, 2, 2, 3),
                           .indices = LIST(2, 0, 1),
                           .values = values.device};
    const int64_t *const bad[] = {LIST(1, 2, 2, 3),
                                  LIST(0, 2, 1, 3),
                                  LIST(0, 2, 2, 4),
                                  LIST(0, -2, 2, 3),
                                  LIST(2, 3, 1),
                                  LIST(2, 0, -1),
                                  LIST(INT64_C(1) << 32, 0, 1)};
    ROWS_REFUSED(from.offsets = bad[0], "from.offsets[0] is 1; it must be 0");
    ROWS_REFUSED(from.offsets = bad[1], "from.offsets[2] is 1, below the 2 before it");
    ROWS_REFUSED(from.offsets = bad[2], "from.offsets[3] is 4; it must be from 0 to 3");
    ROWS_REFUSED(from.offsets = bad[3], "from.offsets[1] is -2");
    ROWS_REFUSED(from.indices = bad[4], "from.indices[1] is 3; it must be from 0 to 2");
    ROWS_REFUSED(from.indices = bad[5], "from.indices[2] is -1");
    ROWS_REFUSED(from.indices = bad[6], "from.indices[0] is 4294967296");
    ROWS_REFUSED(from.columns = 0, "from.indices[0] is 2");
    ROWS_REFUSED(from.rows = -1, "from.rows is -1");
    ROWS_REFUSED(from.columns = INT64_C(1) << 31, "from.columns is 2147483648");
    ROWS_REFUSED(from.rows = from.columns = INT32_MAX, "the limit is 2^56");
    ROWS_REFUSED(from.blocks = -1, "from.blocks is -1");
    ROWS_REFUSED(from.block_rows = 0, "from.block_rows is 0");
    ROWS_REFUSED(from.block_columns = 1 << 20, "from.block_columns is 1048576");
    ROWS_REFUSED(from.type = WM_NVFP4, "from.type is NVFP4");
    ROWS_REFUSED(from.index_type = WM_F32, "from.index_type is F32");
    ROWS_REFUSED(from.offsets = NULL, "from.offsets is NULL");
    ROWS_REFUSED(from.indices = NULL, "from.indices is NULL");
    ROWS_REFUSED(from.values = NULL, "from.values is NULL");
    ROWS_REFUSED(from.indices = (const char *)from.indices + 4, "aligned to 8 bytes");
    ROWS_REFUSED(from.struct_size = 0, "from.struct_size");
    ROWS_REFUSED(o.piece_rows = o.piece_columns = 16, "those of F32 are 8 x 1");
    prepared p = {0};
    if (prepare_compressed(&p, &valid, (wm_sparse_options){.piece_rows = 8, .piece_columns = 1}))
        CHECK(p.matrix.layout.sparsity.pieces == 9, "stored zeros did not stay live");
    prepared_destroy(&p);
    buffer_destroy(&values);
}

/* ---- Reading back ---------------------------------------------------------------------------- */

#define CALL_REFUSED(change, call, cause)                                                          \
    do {                                                                                           \
        wm_matrix from = f.sparse_a.matrix, to = tensor_matrix(&f.in.a);                           \
        set_subject("%s", #change);                                                                \
        (void)to, (void)(change);                                                                  \
        check_refusal(call, WM_INVALID, cause);                                                    \
    } while (0)

#define EXPANSION_REFUSED(change, cause)                                                           \
    CALL_REFUSED(change, wm_sparse_to_dense(suite.context, &from, &to, NULL), cause)

TEST(bad_uses_of_a_sparse_matrix, ANY_DEVICE) {
    fixture f = valid_product();
    wm_sparse_info info = {.struct_size = sizeof info};
    wm_facts facts;
    EXPANSION_REFUSED(from = tensor_matrix(&f.in.b), "from.layout.sparsity is zero");
    EXPANSION_REFUSED(from.data = NULL, "from.data is NULL");
    EXPANSION_REFUSED(to.rows = 39, "must match");
    EXPANSION_REFUSED(to.layout.type = WM_BF16, "to.layout.type is BF16");
    EXPANSION_REFUSED(to.layout.row_stride = 0, "may not overlap itself");
    EXPANSION_REFUSED(to.layout = from.layout, "to.layout.sparsity is not zero");
    CALL_REFUSED(from = to, wm_sparse_describe(&from, &info), "matrix.layout.sparsity is zero");
    CALL_REFUSED(0, wm_sparse_describe(&from, NULL), "info");
    CALL_REFUSED(0, wm_inspect(suite.context, &from, &facts, NULL), "cannot be sparse");
    CALL_REFUSED(to.layout = wm_packed_layout(WM_E4M3, 40, 64, WM_SCALES_ROW),
                 wm_quantize(suite.context, &from, &to, 0, NULL), "cannot be sparse");
    fixture_destroy(&f);
}
