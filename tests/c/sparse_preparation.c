/* Preparing sparse operands from every kind of source, and reading them back. */
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "support/cuda.h"
#include "support/sparse.h"

static const pieces SIZES[] = {{WM_F32, 8},   {WM_F32, 32}, {WM_F32, 64},  {WM_F16, 16},
                               {WM_BF16, 32}, {WM_F16, 64}, {WM_BF16, 128}};

static wm_sparse_info described(const wm_matrix *matrix) {
    wm_sparse_info info = {.struct_size = sizeof info};
    CHECK_OK(wm_sparse_describe(matrix, &info));
    return info;
}

static void check_expansion(const prepared *p, const tensor *expected, storage how) {
    how.type = expected->layout.type;
    set_variant("wm_sparse_to_dense into %s", storage_name(how));
    tensor to = tensor_create(how, 1, expected->rows, expected->columns);
    tensor_upload(&to);
    const wm_matrix matrix = tensor_matrix(&to);
    CHECK_OK(wm_sparse_to_dense(suite.context, &p->matrix, &matrix, NULL));
    FOR_EACH_PLACE (at, &to, 1)
        memcpy(data_at(&to, at), data_at(expected, at), float_bytes(how.type));
    tensor_check(&to, "the dense matrix");
    tensor_destroy(&to);
}

/* The pieces of `p` must be just those of its size that hold anything in `t`. */
static void check_counts(const prepared *p, const tensor *t) {
    const wm_sparsity *s = &p->matrix.layout.sparsity;
    int live = 0, all = 0, columns = 0, dead = 0;
    for (place at = {0}; at.column < t->columns; at.column += s->piece_columns) {
        const int before = live;
        for (at.row = 0; at.row < t->rows; at.row += s->piece_rows, all++)
            live += piece_is_live(t, s->piece_rows, at);
        columns++, dead += live == before;
    }
    CHECK(s->pieces == live, "%d pieces, not %d", s->pieces, live);
    if (live < columns || dead >= columns * (t->layout.type == WM_F32 ? 0.125 : 0.25))
        columns -= dead;
    CHECK(s->live_columns == columns, "%d live columns, not %d", s->live_columns, columns);
    const double density = described(&p->matrix).density;
    CHECK(density == (all ? (double)live / all : 0), "a density of %g for %d of %d", density, live,
          all);
}

static void check_description(const prepared *p, const tensor *t) {
    const wm_matrix *m = &p->matrix;
    const wm_sparsity *s = &m->layout.sparsity;
    const wm_sparse_info info = described(m);
    const size_t value_bytes =
        (size_t)s->slots * s->piece_rows * s->piece_columns * float_bytes(t->layout.type);
    CHECK(m->batch == 1 && m->rows == t->rows && m->columns == t->columns &&
              m->layout.type == t->layout.type,
          "another shape or type");
    CHECK((uint8_t *)m->data + info.bytes == p->memory.device + p->memory.bytes,
          "%zu bytes are not what was allocated", info.bytes);
    CHECK(info.bytes == info.metadata_bytes + info.value_bytes + info.dense_copy_bytes,
          "the parts do not add up");
    CHECK(info.value_bytes >= value_bytes && info.value_bytes < value_bytes + 256,
          "%zu bytes of values for %d slots", info.value_bytes, s->slots);
    CHECK(s->has_dense_copy || !info.dense_copy_bytes, "bytes for no copy");
}

/* A stored block makes every piece that it touches live, whatever it holds. */
static bool blocks_lie_within_pieces(source from, const wm_sparsity *s) {
    if (from.kind == FROM_DENSE) return true;
    return s->piece_rows % (from.transposed ? from.block_columns : from.block_rows) == 0 &&
           s->piece_columns % (from.transposed ? from.block_rows : from.block_columns) == 0;
}

/* The product checks what expansion does not read: the bands' order, padding and the dense copy. */
static void check_preparation(product spec, pieces size) {
    spec.n = 9;
    fixture f = fixture_create(sparse(spec, size));
    const wm_sparsity *s = &f.problem.a.sparsity;
    if (CHECK(s->piece_rows, "nothing was prepared")) {
        CHECK(spec.a_pattern.any_piece || s->piece_rows == size.a, "pieces of another size");
        check_description(&f.sparse_a, &f.in.a);
        if (blocks_lie_within_pieces(spec.a_pattern.from, s)) check_counts(&f.sparse_a, &f.in.a);
        check_expansion(&f.sparse_a, &f.in.a, (storage){0});
        sparse_sweep(&f, (wm_options){0}, BOTH_ROUTES);
    }
    fixture_destroy(&f);
}

static product from(source given, pieces size) {
    return (product){.m = 2 * size.a + 13,
                     .k = size.type == WM_F32 ? 301 : 3 * size.a + 37,
                     .a_pattern.from = given};
}

TEST(each_sparse_conversion_once, ANY_DEVICE | SMALL) {
    static const source sources[] = {{FROM_DENSE}, {FROM_COMPRESSED, true, 3, 5}};
    FOR_EACH (size, SIZES)
        FOR_EACH (given, sources) check_preparation(from(*given, *size), *size);
}

TEST(sparse_from_any_strides, ANY_DEVICE) {
    static const storage views[] = {{.flags = TRANSPOSED},
                                    {.pad = 1},
                                    {.offset = 1},
                                    {.flags = TRANSPOSED, .offset = 1},
                                    {.flags = REVERSED_ROWS | SPACED},
                                    {.flags = TRANSPOSED | REVERSED_ROWS | REVERSED_COLUMNS}};
    FOR_EACH (size, SIZES)
        FOR_EACH (view, views) {
            product p = from((source){.transposed = (view - views) % 2 == 0}, *size);
            p.a = *view, p.data = REALS;
            check_preparation(p, *size);
        }
}

/* Full matrices keep a dense copy, which the GPU writes as it packs slices. */
TEST(sparse_from_aligned_rows_or_columns, ANY_DEVICE | SMALL) {
    static const pattern_kind kinds[] = {SCATTERED, ALL_PIECES};
    FOR_EACH (size, SIZES)
        for (int way = 0; way < 4 && size->type == WM_F32; way++) {
            product p = from((source){0}, *size);
            p.m += 128, p.a.flags = way % 2 ? TRANSPOSED : 0, p.a_pattern.kind = kinds[way / 2];
            check_preparation(p, *size);
        }
}

TEST(sparse_from_csr, ANY_DEVICE) {
    FOR_EACH (size, SIZES)
        for (int way = 0; way < 4; way++) {
            const source csr = {FROM_COMPRESSED,
                                way % 2,
                                1,
                                1,
                                .wide_indices = way / 2,
                                .host_indices = way % 3 == 0};
            check_preparation(from(csr, *size), *size);
        }
}

TEST(sparse_from_bsr, ANY_DEVICE) {
    static const int blocks[][2] = {{8, 1}, {1, 8}, {2, 4}, {7, 3}, {16, 16}, {48, 150}, {500, 2}};
    FOR_EACH (size, SIZES)
        FOR_EACH (block, blocks)
            for (int way = 0; way < 2; way++) {
                const source bsr = {FROM_COMPRESSED, way, (*block)[0], (*block)[1], way, !way};
                check_preparation(from(bsr, *size), *size);
            }
}

TEST(sparse_from_sparse, ANY_DEVICE) {
    FOR_EACH (size, SIZES)
        FOR_EACH (first, SIZES)
            for (int way = 0; way < 2 && (first->type == WM_F32) == (size->type == WM_F32); way++) {
                const source given = {FROM_PREPARED, way, first->a,
                                      piece_columns(size->type, first->a)};
                check_preparation(from(given, *size), *size);
            }
}

static source each_source(source_kind kind, bool transposed, pieces size) {
    const bool keeps_pieces = kind == FROM_PREPARED;
    return (source){kind, transposed, keeps_pieces ? size.a : 1,
                    keeps_pieces ? piece_columns(size.type, size.a) : 1};
}

TEST(every_sparse_pattern_from_every_source, ANY_DEVICE) {
    FOR_EACH (size, SIZES)
        for (pattern_kind kind = ONE_MASK; kind <= ALL_PIECES; kind++)
            for (source_kind given = FROM_DENSE; given <= FROM_PREPARED; given++) {
                product p = from(each_source(given, false, *size), *size);
                p.a_pattern.kind = kind, p.a_pattern.count = kind == COUNTED;
                check_preparation(p, *size);
            }
}

TEST(sparse_matrices_with_no_rows_or_columns, ANY_DEVICE | SMALL) {
    static const int64_t shapes[][2] = {{0, 70}, {70, 0}, {0, 0}, {1, 1}};
    FOR_EACH (size, SIZES)
        FOR_EACH (shape, shapes)
            for (int way = 0; way < 6; way++) {
                const pattern how = {.any_piece = size->a == 32,
                                     .from = each_source(way / 2, way % 2, *size)};
                check_preparation((product){.m = (*shape)[0], .k = (*shape)[1], .a_pattern = how},
                                  *size);
            }
}

/* More bands, and more columns of pieces, than a block has threads or the mailbox has room. */
TEST(tall_and_wide_sparse_matrices, ANY_DEVICE) {
    static const pieces smallest[] = {{WM_F32, 8}, {WM_BF16, 16}};
    check_preparation((product){.m = 8 * 16384, .k = 3}, smallest[0]);
    FOR_EACH (size, smallest) {
        check_preparation((product){.m = 17011, .k = 35}, *size);
        check_preparation((product){.m = 19, .k = 35011}, *size);
    }
}

TEST(the_library_may_choose_the_sparse_pieces, ANY_DEVICE) {
    FOR_EACH (size, SIZES)
        for (source_kind given = FROM_DENSE; given <= FROM_COMPRESSED; given++) {
            product p = from(each_source(given, false, *size), *size);
            p.a_pattern.any_piece = true;
            check_preparation(p, *size);
        }
}

TEST(sparse_to_any_strides, ANY_DEVICE) {
    static const storage views[] = {{.flags = TRANSPOSED},
                                    {.flags = TRANSPOSED | ALIGNED},
                                    {.flags = ALIGNED, .pad = 16},
                                    {.offset = 4},
                                    {.flags = REVERSED_ROWS | REVERSED_COLUMNS},
                                    {.flags = SPACED | TRANSPOSED}};
    FOR_EACH (size, SIZES) {
        product p = from((source){0}, *size);
        p.data = REALS;
        fixture f = fixture_create(sparse(p, *size));
        FOR_EACH (view, views) check_expansion(&f.sparse_a, &f.in.a, *view);
        fixture_destroy(&f);
    }
}

/* Each is alone in the last row of its piece. */
TEST(what_makes_a_sparse_piece_live, ANY_DEVICE) {
    FOR_EACH (size, SIZES) {
        const double least = last_place(size->type, 0);
        const double values[] = {NAN, -INFINITY, least, -least, -0.0};
        const int width = piece_columns(size->type, size->a);
        set_subject("%s, pieces of %d", type_name(size->type), size->a);
        tensor t = tensor_create((storage){size->type}, 1, size->a, COUNT(values) * width);
        fill_floats(&t, 0);
        place at = {0, size->a - 1, -1};
        FOR_EACH (value, values) at.column += width, set_float(&t, at, *value);
        tensor_upload(&t);
        prepared p = {0};
        if (prepare(&p, &t, (pattern){size->a})) {
            check_counts(&p, &t);
            set_float(&t, at, 0);
            check_expansion(&p, &t, (storage){0});
        }
        prepared_destroy(&p);
        tensor_destroy(&t);
    }
}

TEST(sparse_data_may_be_allocated_and_then_moved, ANY_DEVICE) {
    FOR_EACH (size, SIZES) {
        fixture f = fixture_create(sparse((product){.m = 150, .n = 24, .k = 300}, *size));
        const wm_matrix dense = tensor_matrix(&f.in.a);
        wm_matrix made = {.struct_size = sizeof made};
        if (CHECK_OK(wm_sparse_from_matrix(suite.context, &dense, NULL, &made, NULL))) {
            buffer moved = buffer_create(described(&made).bytes);
            CHECK_OK(wm_copy(suite.context, moved.device, made.data, moved.bytes, NULL));
            CHECK_OK(wm_sync(suite.context, NULL));
            wm_free(suite.context, made.data);
            f.problem.a = made.layout, f.args.a.data = moved.device;
            sparse_sweep(&f, (wm_options){0}, BOTH_ROUTES);
            buffer_destroy(&moved);
        }
        fixture_destroy(&f);
    }
}

typedef struct preparer {
    pthread_t thread;
    tensor source;
    int live_pieces, right_counts;
} preparer;

enum { PREPARATIONS = 50 };

static void *prepare_often(void *state) {
    preparer *own = state;
    const wm_matrix dense = tensor_matrix(&own->source);
    const wm_sparse_options options = {sizeof options, 8, 1};
    wm_stream stream = stream_create();
    for (int i = 0; i < PREPARATIONS; i++) {
        wm_matrix made = {.struct_size = sizeof made};
        if (wm_sparse_from_matrix(suite.context, &dense, &options, &made, stream) != WM_OK) break;
        own->right_counts += made.layout.sparsity.pieces == own->live_pieces;
        wm_free(suite.context, made.data);
    }
    stream_destroy(stream);
    return NULL;
}

TEST(threads_may_prepare_sparse_operands_at_once, ANY_DEVICE) {
    preparer preparers[4] = {0};
    FOR_EACH (p, preparers) {
        p->source = tensor_create((storage){WM_F32}, 1, 40, 64);
        p->live_pieces = 7 * (int)(p - preparers + 1);
        fill_floats(&p->source, 0);
        for (int i = 0; i < p->live_pieces; i++) set_float(&p->source, (place){0, i, i}, 1);
        tensor_upload(&p->source);
    }
    FOR_EACH (p, preparers)
        if (pthread_create(&p->thread, NULL, prepare_often, p)) abort();
    FOR_EACH (p, preparers) {
        pthread_join(p->thread, NULL);
        CHECK(p->right_counts == PREPARATIONS, "%d counts were right", p->right_counts);
        tensor_destroy(&p->source);
    }
}
