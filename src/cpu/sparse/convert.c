/* Preparing and expanding sparse operands. Values move as their bits. */
#include "cpu/sparse/convert.h"

#include "cpu/context.h"

/* A matrix is taken in patches, so that in either order it is read from the cache. No piece
 * straddles two. A task is a row of them. */
enum { PATCH_ROWS = 128, PATCH_COLUMNS = 256 };

typedef struct patch {
    int64_t row, column;
    int rows, columns; /* within the matrix */
} patch;

typedef struct sweep {
    void (*visit)(const void *job, patch at);
    const void *job;
    int64_t rows, columns;
} sweep;

static void visit_patches(void *state, int64_t task, int thread) {
    (void)thread;
    const sweep *all = state;
    patch at = {task * PATCH_ROWS, 0, (int)wm_min(all->rows - task * PATCH_ROWS, PATCH_ROWS), 0};
    for (; at.column < all->columns; at.column += PATCH_COLUMNS) {
        at.columns = (int)wm_min(all->columns - at.column, PATCH_COLUMNS);
        all->visit(all->job, at);
    }
}

static void for_each_patch(const wm_context *context, sweep all) {
    wm_parallel_for(wm_cpu_threads(wm_cpu_of(context)), wm_ceil_div(all.rows, PATCH_ROWS),
                    visit_patches, &all);
}

/* ---- Strided values -------------------------------------------------------------------------- */

typedef struct grid {
    char *first;
    int64_t row_stride, column_stride;
} grid;

static grid grid_at(const wm_matrix *m, int64_t row, int64_t column) {
    return (grid){(char *)m->data + wm_data_offset(&m->layout, 0, row, column),
                  m->layout.row_stride, m->layout.column_stride};
}

/* Pieces' values, which start where piece_offset says. */
static grid grid_of(const wm_pieces *p) {
    const int64_t bytes = wm_float_bytes(p->type);
    return (grid){p->values, p->slab_columns * bytes, bytes};
}

static int64_t piece_offset(const wm_pieces *p, int64_t slot, int column) {
    if (p->piece_columns == 1) return slot * p->piece_rows * (int64_t)sizeof(float);
    return (char *)wm_piece_value(p, slot, 0, column) - (char *)p->values;
}

/* Runs of adjacent columns to copy, all of the same rows. They start so many bytes into a grid. */
typedef struct moves {
    grid from, to;
    int rows, count;
    struct move {
        int64_t from, to, columns;
    } list[PATCH_COLUMNS];
} moves;

#define FOLDED static inline __attribute__((always_inline))

/* A strip at a time, since a long stride puts all of a column in one set of the cache. */
FOLDED void copy_values(const moves *m, size_t bytes) {
    const grid from = m->from, to = m->to;
    const bool rows_adjoin = from.row_stride == (int64_t)bytes && to.row_stride == (int64_t)bytes;
    for (int top = 0; top < m->rows; top += WM_STRIP_ROWS) {
        const int rows = (int)wm_min(m->rows - top, WM_STRIP_ROWS);
        for (const struct move *run = m->list; run < m->list + m->count; run++)
            for (int64_t column = 0; column < run->columns; column++) {
                const char *source =
                    from.first + run->from + top * from.row_stride + column * from.column_stride;
                char *target = to.first + run->to + top * to.row_stride + column * to.column_stride;
                if (rows_adjoin && rows == WM_STRIP_ROWS)
                    memcpy(target, source, WM_STRIP_ROWS * bytes);
                else
                    for (int row = 0; row < rows; row++)
                        memcpy(target + row * to.row_stride, source + row * from.row_stride, bytes);
            }
    }
}

static void copy_runs(const moves *m, wm_type type) {
    const int bytes = wm_float_bytes(type);
    if (m->count && m->list[0].columns > 1 && m->from.column_stride == bytes &&
        m->to.column_stride == bytes) {
        for (int row = 0; row < m->rows; row++)
            for (const struct move *run = m->list; run < m->list + m->count; run++)
                memcpy(m->to.first + run->to + row * m->to.row_stride,
                       m->from.first + run->from + row * m->from.row_stride, run->columns * bytes);
    } else if (bytes == 4) {
        copy_values(m, 4);
    } else {
        copy_values(m, 2);
    }
}

static void clear(grid g, int rows, int columns, int bytes) {
    if (g.column_stride == bytes)
        for (int row = 0; row < rows; row++)
            memset(g.first + row * g.row_stride, 0, (size_t)columns * bytes);
    else if (g.row_stride == bytes)
        for (int column = 0; column < columns; column++)
            memset(g.first + column * g.column_stride, 0, (size_t)rows * bytes);
    else
        for (int row = 0; row < rows; row++)
            for (int column = 0; column < columns; column++)
                memset(g.first + row * g.row_stride + column * g.column_stride, 0, bytes);
}

/* ---- Searching ------------------------------------------------------------------------------- */

FOLDED uint32_t bits_at(const char *at, int bytes) {
    return bytes == 4 ? *(const uint32_t *)at : *(const uint16_t *)at;
}

/* Ors each column's bits into `any`. The loops with constant strides are vectorised. */
FOLDED void gather_bits(grid g, int rows, int columns, int bytes, uint32_t *restrict any) {
    if (g.row_stride == bytes) {
        for (int column = 0; column < columns; column++)
            for (int64_t row = 0; row < rows; row++)
                any[column] |= bits_at(g.first + column * g.column_stride + row * bytes, bytes);
        return;
    }
    for (int row = 0; row < rows; row++) {
        const char *at = g.first + row * g.row_stride;
        if (g.column_stride == bytes)
            for (int64_t i = 0; i < columns; i++) any[i] |= bits_at(at + i * bytes, bytes);
        else
            for (int64_t i = 0; i < columns; i++)
                any[i] |= bits_at(at + i * g.column_stride, bytes);
    }
}

/* NaN is live, and -0 is not. */
static void mark_patch(const void *state, patch at) {
    const wm_piece_search *job = state;
    const bool is_f32 = job->from.layout.type == WM_F32;
    const int width = job->piece_columns;
    for (int top = 0; top < at.rows; top += job->piece_rows) {
        uint32_t any[PATCH_COLUMNS] = {0};
        const grid band = grid_at(&job->from, at.row + top, at.column);
        const int rows = (int)wm_min(at.rows - top, job->piece_rows);
        int32_t *marks = wm_rank_at(job, (at.row + top) / job->piece_rows, at.column / width);
        if (is_f32) {
            gather_bits(band, rows, at.columns, 4, any);
            for (int i = 0; i < at.columns; i++) marks[i] = any[i] << 1 != 0;
            continue;
        }
        gather_bits(band, rows, at.columns, 2, any);
        for (int first = 0; first < at.columns; first += width) {
            uint32_t in_piece = 0;
            for (int i = 0; i < width; i++) in_piece |= any[first + i];
            *marks++ = in_piece << 17 != 0;
        }
    }
}

wm_status wm_cpu_search(wm_context *context, wm_piece_search *job, wm_stream stream) {
    (void)stream;
    for_each_patch(context, (sweep){mark_patch, job, job->from.rows, job->from.columns});
    const int32_t columns = job->piece_column_count;
    int32_t *in_any_band = memset(wm_rank_at(job, job->bands, 0), 0, columns * sizeof(int32_t));
    for (int64_t band = 0; band <= job->bands; band++) {
        int32_t *marks = wm_rank_at(job, band, 0), count = 0;
        for (int32_t i = 0; i < columns; i++) {
            const int32_t live = marks[i];
            in_any_band[i] |= live;
            marks[i] = count | (live - 1);
            count += live;
        }
        job->counts[band] = count;
    }
    return WM_OK;
}

wm_status wm_cpu_read_counts(wm_context *context, const wm_piece_search *job, int32_t *counts,
                             wm_stream stream) {
    (void)context, (void)stream;
    memcpy(counts, job->counts, ((size_t)job->bands + 1) * sizeof *counts);
    return WM_OK;
}

/* ---- Packing --------------------------------------------------------------------------------- */

/* Writes what no patch will: the padding's indices, and zeros for whatever lies outside the matrix.
 * In a band with all its rows, that is in the last block and the slab that it ends in. */
static void pad_band(const wm_piece_packing *job, int64_t band) {
    const wm_pieces *p = &job->to.pieces;
    const int64_t begin = p->offsets[band], end = p->offsets[band + 1];
    if (begin == end) return;
    const int64_t live_end = begin + job->found.counts[band];
    for (int64_t slot = live_end; slot < end; slot++)
        p->indices[slot] = (int32_t)(job->found.piece_column_count + slot - live_end);
    const int64_t first = (band + 1) * p->piece_rows > p->rows ? begin
                          : p->piece_columns == 1
                              ? end
                              : end - wm_ceil_div(WM_BLOCK_SLAB, p->piece_columns);
    memset((char *)p->values + piece_offset(p, first, 0), 0,
           piece_offset(p, end, 0) - piece_offset(p, first, 0));
}

static void pack_patch(const void *state, patch at) {
    const wm_piece_packing *job = state;
    const wm_pieces *p = &job->to.pieces;
    const int width = p->piece_columns;
    for (int top = 0; top < at.rows; top += p->piece_rows) {
        const int64_t band = (at.row + top) / p->piece_rows;
        moves m;
        m.from = grid_at(&job->found.from, at.row + top, at.column), m.to = grid_of(p);
        m.rows = (int)wm_min(at.rows - top, p->piece_rows), m.count = 0;
        int32_t index = (int32_t)(at.column / width);
        for (int column = 0; column < at.columns; column += width, index++) {
            const int32_t rank = *wm_rank_at(&job->found, band, index);
            if (rank < 0) continue;
            p->indices[p->offsets[band] + rank] = index;
            const int columns = (int)wm_min(at.columns - column, width);
            for (int i = 0; i < columns; i += WM_BLOCK_SLAB)
                m.list[m.count++] = (struct move){(column + i) * m.from.column_stride,
                                                  piece_offset(p, p->offsets[band] + rank, i),
                                                  wm_min(columns - i, WM_BLOCK_SLAB)};
        }
        copy_runs(&m, p->type);
    }
}

wm_status wm_cpu_pack(wm_context *context, const wm_piece_packing *job, wm_stream stream) {
    (void)stream;
    const wm_piece_search *found = &job->found;
    for (int64_t band = 0; band < found->bands; band++) pad_band(job, band);
    for (int32_t index = 0; index < found->piece_column_count; index++) wm_list_if_live(job, index);
    for_each_patch(context, (sweep){pack_patch, job, found->from.rows, found->from.columns});
    return WM_OK;
}

static void scatter_patch(const void *job, patch at) {
    for (int64_t row = at.row; row < at.row + at.rows; row++)
        for (int64_t column = at.column; column < at.column + at.columns; column++)
            wm_scatter_item(job, row, column);
}

wm_status wm_cpu_scatter(wm_context *context, const wm_scattering *job, size_t value_bytes,
                         wm_stream stream) {
    (void)stream;
    memset(job->to.values, 0, value_bytes);
    for_each_patch(context, (sweep){scatter_patch, job, job->from.rows, job->from.piece_columns});
    return WM_OK;
}

/* ---- Expanding ------------------------------------------------------------------------------- */

/* The source's column for each of the patch's. */
static void list_columns(const wm_expansion *job, patch at, int64_t columns[PATCH_COLUMNS]) {
    const int run = job->run_columns;
    int64_t index = at.column / run;
    for (int first = 0; first < at.columns; first += run, index++)
        for (int i = 0; i < run; i++)
            columns[first + i] = (job->runs ? job->runs[index] : index) * run + i;
}

/* The source's last run may reach past its last column. */
static void gather_patch(const void *state, patch at) {
    const wm_expansion *job = state;
    int64_t columns[PATCH_COLUMNS] = {0};
    list_columns(job, at, columns);
    moves m;
    m.from = grid_at(&job->from, at.row, 0), m.to = grid_at(&job->to, at.row, at.column);
    m.rows = at.rows, m.count = 0;
    int done = 0;
    for (int i = 0; i < at.columns; i += job->run_columns) {
        const int64_t width = wm_min(job->from.columns - columns[i], job->run_columns);
        m.list[m.count++] =
            (struct move){columns[i] * m.from.column_stride, i * m.to.column_stride, width};
        done += (int)width;
    }
    copy_runs(&m, job->to.layout.type);
    if (done < at.columns)
        clear(grid_at(&job->to, at.row, at.column + done), at.rows, at.columns - done,
              wm_float_bytes(job->to.layout.type));
}

/* The runs may be another operand's pieces, of another size. A move lies within a run, a piece and
 * a slab. */
static void expand_patch(const void *state, patch at) {
    const wm_expansion *job = state;
    const wm_pieces *p = &job->pieces;
    const int width = p->piece_columns, shift = __builtin_ctz(width);
    const int step =
        (int)wm_min(job->runs ? wm_min(job->run_columns, width) : width, WM_BLOCK_SLAB);
    int64_t columns[PATCH_COLUMNS] = {0};
    list_columns(job, at, columns);
    for (int top = 0; top < at.rows; top += p->piece_rows) {
        const int32_t band = (int32_t)((at.row + top) / p->piece_rows), end = p->offsets[band + 1];
        moves m;
        m.from = grid_of(p), m.to = grid_at(&job->to, at.row + top, at.column);
        m.rows = (int)wm_min(at.rows - top, p->piece_rows), m.count = 0;
        int32_t slot = wm_first_slot_from(p, band, (int32_t)(columns[0] >> shift));
        for (int i = 0; i < at.columns; i += step) {
            while (slot < end && p->indices[slot] < columns[i] >> shift) slot++;
            if (slot == end || p->indices[slot] != columns[i] >> shift) continue;
            m.list[m.count++] = (struct move){piece_offset(p, slot, (int)columns[i] & (width - 1)),
                                              i * m.to.column_stride, wm_min(at.columns - i, step)};
        }
        clear(m.to, m.rows, at.columns, wm_float_bytes(p->type));
        copy_runs(&m, p->type);
    }
}

wm_status wm_cpu_expand(wm_context *context, const wm_expansion *job, wm_stream stream) {
    (void)stream;
    for_each_patch(context, (sweep){wm_is_sparse(&job->from.layout) ? expand_patch : gather_patch,
                                    job, job->to.rows, job->to.columns});
    return WM_OK;
}
