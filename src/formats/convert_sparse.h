/* Conversions to and from a prepared sparse operand, an item at a time. Plain C that device code
 * includes too. No item depends on another.
 *
 * Most items are one column of a strip of 8 rows. Threads that take neighbouring columns then use
 * whole sectors, whether a matrix is row-major or column-major. Values move as their bits. */
#ifndef WM_FORMATS_CONVERT_SPARSE_H
#define WM_FORMATS_CONVERT_SPARSE_H

#include "formats/floats.h"
#include "formats/sparse.h"

enum { WM_STRIP_ROWS = 8 }; /* divides every piece's */

typedef struct wm_strip_column {
    uint32_t bits[WM_STRIP_ROWS];
} __attribute__((aligned(16))) wm_strip_column;

/* Where it lies. Only the first `rows` exist. */
typedef struct wm_strip_place {
    char *first;
    int64_t stride, rows;
    int bytes;
} wm_strip_place;

enum { WM_ITEM_THREADS = 256, WM_PATCH_SIDE = 64 }; /* of a GPU's block */

/* That a GPU's neighbouring threads take, of one column. */
WM_INLINE int wm_strips_at_once(const wm_matrix *from) {
    return wm_is_column_major(&from->layout) ? 8 : 1;
}

WM_INLINE bool wm_is_one_vector(wm_strip_place at) {
    return at.bytes == 4 && at.stride == 4 && at.rows >= WM_STRIP_ROWS &&
           (uintptr_t)at.first % 16 == 0;
}

WM_INLINE uint32_t wm_bits_in_strip(wm_strip_place at, int row) {
    const char *value = at.first + row * at.stride;
    return at.bytes == 4 ? *(const uint32_t *)value : *(const uint16_t *)value;
}

/* Rows that do not exist are zero. */
WM_INLINE wm_strip_column wm_load_strip(wm_strip_place at) {
    wm_strip_column column;
    if (wm_is_one_vector(at)) {
        memcpy(&column, __builtin_assume_aligned(at.first, 16), sizeof column);
        return column;
    }
    if (at.rows >= WM_STRIP_ROWS) { /* with no branch between its loads */
        for (int i = 0; i < WM_STRIP_ROWS; i++) column.bits[i] = wm_bits_in_strip(at, i);
        return column;
    }
    for (int i = 0; i < WM_STRIP_ROWS; i++)
        column.bits[i] = i < at.rows ? wm_bits_in_strip(at, i) : 0;
    return column;
}

WM_INLINE void wm_store_strip(wm_strip_place at, wm_strip_column column) {
    if (wm_is_one_vector(at)) {
        memcpy(__builtin_assume_aligned(at.first, 16), &column, sizeof column);
        return;
    }
    for (int i = 0; i < WM_STRIP_ROWS; i++) {
        if (i < at.rows && at.bytes == 4) *(uint32_t *)(at.first + i * at.stride) = column.bits[i];
        if (i < at.rows && at.bytes == 2)
            *(uint16_t *)(at.first + i * at.stride) = (uint16_t)column.bits[i];
    }
}

WM_INLINE wm_strip_place wm_in_matrix(const wm_matrix *m, int64_t strip, int64_t column) {
    const int64_t row = strip * WM_STRIP_ROWS;
    wm_strip_place at = {NULL, m->layout.row_stride, 0, wm_float_bytes(m->layout.type)};
    if (row >= m->rows || column >= m->columns) return at;
    at.first = (char *)m->data + wm_data_offset(&m->layout, 0, row, column);
    at.rows = m->rows - row;
    return at;
}

WM_INLINE wm_strip_place wm_in_slot(const wm_pieces *p, int64_t slot, uint32_t strip,
                                    uint32_t column) {
    const int bytes = wm_float_bytes(p->type);
    const wm_strip_place at = {(char *)wm_piece_value(p, slot,
                                                      strip * WM_STRIP_ROWS % p->piece_rows,
                                                      column % p->piece_columns),
                               (int64_t)p->slab_columns * bytes, WM_STRIP_ROWS, bytes};
    return at;
}

/* ---- From a dense matrix --------------------------------------------------------------------- */

/* The tables have a row for each band, and a last one for their union. */
typedef struct wm_piece_search {
    wm_matrix from;
    int32_t piece_rows, piece_columns, bands, piece_column_count;
    int32_t *ranks;   /* of each piece among the row's live ones, or -1 */
    int32_t *counts;  /* of those */
    int32_t *mailbox; /* if the back end sets it, the counts are written there too */
} wm_piece_search;

WM_INLINE int32_t *wm_rank_at(const wm_piece_search *s, int64_t band, int64_t piece_column) {
    return s->ranks + band * s->piece_column_count + piece_column;
}

/* Of 16-bit values. NaN is live, and -0 is not. */
WM_INLINE bool wm_strip_is_live(const wm_matrix *from, int64_t strip, int64_t column) {
    const wm_strip_column values = wm_load_strip(wm_in_matrix(from, strip, column));
    uint32_t any = 0;
    for (int i = 0; i < WM_STRIP_ROWS; i++) any |= values.bits[i];
    return any << 17;
}

/* Packs the pieces that a search found, into an operand that has its offsets. */
typedef struct wm_piece_packing {
    wm_piece_search found;
    wm_prepared to;
    int64_t strips, columns; /* of items: they cover whole pieces, and a band's padding */
    int64_t copy_pitch;      /* unless 0, a dense copy of all the columns is written too */
} wm_piece_packing;

WM_INLINE void wm_list_if_live(const wm_piece_packing *job, int32_t piece_column) {
    const int32_t rank = *wm_rank_at(&job->found, job->found.bands, piece_column);
    if (rank >= 0) job->to.live_columns[rank] = piece_column;
}

WM_INLINE void wm_pack_item(const wm_piece_packing *job, uint32_t strip, uint32_t column) {
    const wm_piece_search *found = &job->found;
    const wm_pieces *to = &job->to.pieces;
    const uint32_t band = strip * WM_STRIP_ROWS / to->piece_rows;
    const int32_t index = column / to->piece_columns, beyond = index - found->piece_column_count;
    const bool leads =
        strip * WM_STRIP_ROWS % to->piece_rows == 0 && column % to->piece_columns == 0;
    if (leads && band == 0 && beyond < 0) wm_list_if_live(job, index);

    const int32_t rank =
        beyond < 0 ? *wm_rank_at(found, band, index) : found->counts[band] + beyond;
    const int64_t slot = (int64_t)to->offsets[band] + rank;
    if (rank < 0 || slot >= to->offsets[band + 1]) return;
    if (leads) to->indices[slot] = index;
    wm_store_strip(wm_in_slot(to, slot, strip, column),
                   wm_load_strip(wm_in_matrix(&found->from, strip, column)));
}

/* ---- From compressed rows -------------------------------------------------------------------- */

/* Adds stored values to an operand that has its pattern, and zeros. The source's indices may be in
 * any order, and repeat. */
typedef struct wm_scattering {
    wm_pieces from, to;
    bool transposes;
} wm_scattering;

/* An item is a row and a column within the source's pieces, in every piece of the row. So repeats
 * meet in one item, and are added in the order stored. */
WM_INLINE void wm_scatter_item(const wm_scattering *job, uint32_t row, uint32_t inner_column) {
    const wm_pieces *from = &job->from, *to = &job->to;
    const int32_t *offsets = from->offsets + row / from->piece_rows;
    for (int32_t stored = offsets[0]; stored < offsets[1]; stored++) {
        const int64_t column = (int64_t)from->indices[stored] * from->piece_columns + inner_column;
        if (column >= from->columns) continue;
        const int32_t i = job->transposes ? column : row, j = job->transposes ? row : column;
        const int32_t slot = wm_slot_of(to, i / to->piece_rows, j / to->piece_columns);
        void *sum = wm_piece_value(to, slot, i % to->piece_rows, j % to->piece_columns);
        const void *value = wm_piece_value(from, stored, row % from->piece_rows, inner_column);
        wm_store_float(sum, to->type,
                       wm_load_float(sum, to->type) + wm_load_float(value, to->type));
    }
}

/* ---- To a dense matrix ----------------------------------------------------------------------- */

/* Copies some or all of a matrix's columns, in runs of `run_columns`. */
typedef struct wm_expansion {
    wm_matrix from, to;
    wm_pieces pieces;    /* from's, if it is sparse */
    const int32_t *runs; /* those to keep; NULL for all */
    int32_t run_columns;
} wm_expansion;

WM_INLINE void wm_expand_item(const wm_expansion *job, uint32_t strip, uint32_t to_column) {
    const wm_pieces *p = &job->pieces;
    const uint32_t run = job->run_columns;
    const uint32_t column =
        job->runs ? job->runs[to_column / run] * run + to_column % run : to_column;
    wm_strip_column values = {{0}};
    if (wm_is_sparse(&job->from.layout)) {
        const uint32_t band = strip * WM_STRIP_ROWS / p->piece_rows;
        const int32_t slot = wm_slot_of(p, band, column / p->piece_columns);
        if (slot >= 0) values = wm_load_strip(wm_in_slot(p, slot, strip, column));
    } else {
        values = wm_load_strip(wm_in_matrix(&job->from, strip, column));
    }
    wm_store_strip(wm_in_matrix(&job->to, strip, to_column), values);
}

#endif
