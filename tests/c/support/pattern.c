#include "pattern.h"

#include <stdio.h>
#include <string.h>

enum { DATA_ALIGNMENT = 16 };

static int64_t ceil_div(int64_t x, int64_t y) { return (x + y - 1) / y; }

/* ---- Patterns -------------------------------------------------------------------------------- */

static double draw(uint64_t seed, int64_t band, int64_t column) {
    uint64_t state = random_skip(seed, (band + 1) << 32 | column);
    return random_fraction(&state);
}

static bool is_in_run(int64_t count, int64_t band, int64_t column, int64_t columns) {
    return (column + 3 * band) % columns < count;
}

static bool is_chosen(pattern how, uint64_t seed, int64_t band, int64_t column, int64_t columns) {
    const double density = how.density > 0 ? how.density : 0.4;
    const bool by_itself = draw(seed, band, column) < density;
    switch (how.kind) {
    case SCATTERED: return by_itself;
    case ONE_MASK: return draw(seed, -1, column) < density;
    case DEAD_COLUMNS: return by_itself && draw(seed, -1, column) < 0.5;
    case EMPTY_BANDS: return by_itself && band % 2;
    case UNEQUAL: return band % 5 == 1 || is_in_run((band + 1) % 4, band, column, columns);
    case COUNTED: return is_in_run(how.count, band, column, columns);
    default: return how.kind == ALL_PIECES;
    }
}

#define FOR_EACH_IN_BLOCK(at, t, corner, height, width)                                            \
    for (place(at) = (corner); (at).row < (corner).row + (height) && (at).row < (t)->rows;         \
         (at).row++)                                                                               \
        for ((at).column = (corner).column;                                                        \
             (at).column < (corner).column + (width) && (at).column < (t)->columns; (at).column++)

static bool block_is_live(const tensor *t, place corner, int rows, int columns) {
    FOR_EACH_IN_BLOCK (at, t, corner, rows, columns) {
        if (value_at(t, at) != 0) return true;
    }
    return false;
}

bool piece_is_live(const tensor *t, int piece, place at) {
    const int width = piece_columns(t->layout.type, piece);
    return block_is_live(t, (place){0, at.row / piece * piece, at.column / width * width}, piece,
                         width);
}

void apply_pattern(const tensor *t, pattern how, uint64_t seed) {
    if (!how.piece) return;
    const int width = piece_columns(t->layout.type, how.piece);
    const int64_t columns = ceil_div(t->columns, width);
    for (int64_t band = 0; band * how.piece < t->rows; band++)
        for (int64_t column = 0; column < columns; column++) {
            const place corner = {0, band * how.piece, column * width};
            if (!is_chosen(how, seed, band, column, columns)) {
                FOR_EACH_IN_BLOCK (at, t, corner, how.piece, width) {
                    memset(data_at(t, at), 0, float_bytes(t->layout.type));
                }
            } else if (!block_is_live(t, corner, how.piece, width)) {
                set_float(t, corner, 1);
            }
        }
}

const char *pattern_name(pattern how) {
    static const char *const KINDS[] = {"",         ",onemask", ",deadcolumns", ",emptybands",
                                        ",unequal", ",counted", ",nopieces",    ",allpieces"};
    static const char *const SOURCES[] = {"", ",compressed", ",prepared"};
    static char names[2][128];
    static size_t next;
    if (!how.piece) return "";
    char *name = names[next++ % COUNT(names)], *end = name;
    end += sprintf(end, ",piece%d%s%s", how.piece, how.any_piece ? "?" : "", KINDS[how.kind]);
    if (how.count) end += sprintf(end, "%d", how.count);
    end += sprintf(end, "%s", SOURCES[how.from.kind]);
    if (how.from.kind) end += sprintf(end, "%dx%d", how.from.block_rows, how.from.block_columns);
    if (how.from.transposed) sprintf(end, ",fromT");
    return name;
}

/* ---- Preparing ------------------------------------------------------------------------------- */

static void *allocate_guarded(void *state, size_t bytes) {
    buffer *memory = state;
    if (memory->bytes != DATA_ALIGNMENT + bytes) {
        buffer_destroy(memory);
        *memory = buffer_create(DATA_ALIGNMENT + bytes);
    }
    buffer_poison_device(memory);
    return memory->device + DATA_ALIGNMENT;
}

static wm_sparse_options filling(prepared *p, wm_sparse_options options) {
    p->matrix = (wm_matrix){.struct_size = sizeof p->matrix};
    options.struct_size = sizeof options;
    options.allocate = allocate_guarded;
    options.allocator_state = &p->memory;
    return options;
}

static bool take_image(const prepared *p) {
    if (!buffer_download(&p->memory, "a prepared operand")) return false;
    for (int i = 0; i < DATA_ALIGNMENT; i++)
        if (!CHECK(p->memory.host[i] == POISON, "wrote before a prepared operand")) return false;
    return true;
}

static bool prepare_matrix(prepared *p, const wm_matrix *from, wm_sparse_options options) {
    options = filling(p, options);
    return CHECK_OK(wm_sparse_from_matrix(suite.context, from, &options, &p->matrix, NULL)) &&
           take_image(p);
}

bool prepare_compressed(prepared *p, const wm_compressed *from, wm_sparse_options options) {
    options = filling(p, options);
    return CHECK_OK(wm_sparse_from_compressed(suite.context, from, &options, &p->matrix, NULL)) &&
           take_image(p);
}

void prepared_destroy(prepared *p) {
    buffer_check(&p->memory, "a prepared operand");
    buffer_destroy(&p->memory);
}

/* ---- Sources --------------------------------------------------------------------------------- */

typedef struct compression {
    const tensor *t;
    source how;
    buffer offsets, indices, values;
    int64_t blocks;
} compression;

static void set_index(const compression *c, const buffer *b, int64_t i, int64_t value) {
    if (c->how.wide_indices)
        ((int64_t *)b->host)[i] = value;
    else
        ((int32_t *)b->host)[i] = (int32_t)value;
}

/* What a block has outside the matrix stays poison. With no buffers, this only counts. */
static void add_block(compression *c, place corner, double share) {
    const wm_type type = c->t->layout.type;
    const int rows = c->how.block_rows, columns = c->how.block_columns;
    const int64_t block = c->blocks++;
    if (!c->values.host) return;
    set_index(c, &c->indices, block, corner.column / columns);
    FOR_EACH_IN_BLOCK (at, c->t, corner, rows, columns) {
        const int64_t i =
            (block * rows + at.row - corner.row) * columns + at.column - corner.column;
        store_float(type, c->values.host + i * float_bytes(type), share * value_at(c->t, at));
    }
}

/* A row is walked backwards, with half of every third block, and forwards for the other halves. */
static void add_blocks(compression *c) {
    const int rows = c->how.block_rows, columns = c->how.block_columns;
    const int64_t across = ceil_div(c->t->columns, columns);
    c->blocks = 0;
    for (int64_t row = 0; row <= ceil_div(c->t->rows, rows); row++) {
        if (c->offsets.host) set_index(c, &c->offsets, row, c->blocks);
        for (int64_t step = -across; step < across; step++) {
            const int64_t column = step < 0 ? -step - 1 : step;
            const place corner = {0, row * rows, column * columns};
            const bool repeats = (row + column) % 3 == 0;
            if ((step < 0 || repeats) && block_is_live(c->t, corner, rows, columns))
                add_block(c, corner, repeats ? 0.5 : 1);
        }
    }
}

static bool compress_and_prepare(prepared *p, const tensor *t, source how,
                                 wm_sparse_options options) {
    compression c = {t, how};
    add_blocks(&c);
    const size_t index_bytes = how.wide_indices ? sizeof(int64_t) : sizeof(int32_t);
    c.offsets = buffer_create((ceil_div(t->rows, how.block_rows) + 1) * index_bytes);
    c.indices = buffer_create(c.blocks * index_bytes);
    c.values =
        buffer_create(c.blocks * how.block_rows * how.block_columns * float_bytes(t->layout.type));
    add_blocks(&c);
    buffer *const arrays[] = {&c.values, &c.indices, &c.offsets};
    FOR_EACH (each, arrays) buffer_upload(*each);
    const wm_compressed from = {.struct_size = sizeof from,
                                .rows = t->rows,
                                .columns = t->columns,
                                .block_rows = how.block_rows,
                                .block_columns = how.block_columns,
                                .blocks = c.blocks,
                                .type = t->layout.type,
                                .index_type = how.wide_indices ? WM_I64 : WM_I32,
                                .offsets = how.host_indices ? c.offsets.host : c.offsets.device,
                                .indices = how.host_indices ? c.indices.host : c.indices.device,
                                .values = c.values.device};
    const bool done = prepare_compressed(p, &from, options);
    FOR_EACH (each, arrays) {
        buffer_check(*each, "the compressed rows");
        buffer_destroy(*each);
    }
    return done;
}

static tensor transposed(const tensor *t) {
    tensor view = *t;
    view.rows = t->columns, view.layout.row_stride = t->layout.column_stride;
    view.columns = t->rows, view.layout.column_stride = t->layout.row_stride;
    return view;
}

bool prepare(prepared *p, const tensor *uploaded, pattern how) {
    const source from = how.from;
    const tensor given = from.transposed ? transposed(uploaded) : *uploaded;
    const wm_matrix matrix = tensor_matrix(&given);
    wm_sparse_options options = {.transpose = from.transposed, .partner_rows = how.partner_rows};
    if (!how.any_piece) {
        options.piece_rows = how.piece;
        options.piece_columns = piece_columns(given.layout.type, how.piece);
    }
    set_variant("preparing");
    if (from.kind == FROM_DENSE) return prepare_matrix(p, &matrix, options);
    if (from.kind == FROM_COMPRESSED) return compress_and_prepare(p, &given, from, options);
    prepared first = {0};
    const wm_sparse_options pieces = {.piece_rows = from.block_rows,
                                      .piece_columns = from.block_columns};
    const bool done =
        prepare_matrix(&first, &matrix, pieces) && prepare_matrix(p, &first.matrix, options);
    prepared_destroy(&first);
    return done;
}
