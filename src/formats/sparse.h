/* A prepared sparse operand. Plain C that device code includes too.
 *
 *     offsets | bands by length | live columns | indices | values | dense copy
 *
 * A band is a row of pieces. It has slots offsets[band] to offsets[band + 1], and `indices` has
 * each slot's column of pieces, ascending. Its pieces lie side by side, and that strip is stored in
 * row-major slabs: one column wide for slices, which makes each contiguous, and one TMA line wide
 * for blocks. A band of blocks is padded to whole slabs, with zero pieces from beyond the last
 * column. What a piece has outside the matrix is zero too.
 *
 * The live columns are the columns of pieces that any band has. The dense copy, if there is one,
 * is row-major and holds only those. */
#ifndef WM_FORMATS_SPARSE_H
#define WM_FORMATS_SPARSE_H

#include "formats/matrix.h"

enum {
    WM_BLOCK_SLAB = 64,       /* columns */
    WM_SPARSE_ALIGNMENT = 16, /* of the whole, in bytes */
    WM_SECTION_BYTES = 256,   /* each part starts at a multiple of this, as do the copy's rows */
};

WM_INLINE bool wm_is_sparse(const wm_layout *layout) { return layout->sparsity.piece_rows != 0; }

WM_INLINE int64_t wm_band_count(const wm_sparsity *s) {
    return wm_ceil_div(s->rows, s->piece_rows);
}

WM_INLINE int64_t wm_piece_column_count(const wm_sparsity *s) {
    return wm_ceil_div(s->columns, s->piece_columns);
}

WM_INLINE int wm_slab_columns(const wm_sparsity *s) {
    return s->piece_columns == 1 ? 1 : WM_BLOCK_SLAB;
}

/* For a band with so many live pieces. */
WM_INLINE int64_t wm_band_slots(const wm_sparsity *s, int64_t pieces) {
    return wm_round_up(pieces, wm_ceil_div(wm_slab_columns(s), s->piece_columns));
}

/* The length of K that is left without the dead columns. */
WM_INLINE int64_t wm_live_length(const wm_sparsity *s) {
    return wm_min((int64_t)s->live_columns * s->piece_columns, s->columns);
}

/* The share of the pieces that are live. */
WM_INLINE double wm_density(const wm_sparsity *s) {
    return s->pieces / (double)wm_max(wm_band_count(s) * wm_piece_column_count(s), 1);
}

typedef struct wm_band {
    int32_t number, begin, end, unused;
} __attribute__((aligned(16))) wm_band;

/* In bytes from the start, where the offsets are. */
typedef struct wm_sections {
    int64_t by_length, live_columns, indices, values, dense_copy, end;
} wm_sections;

WM_INLINE int64_t wm_section_after(int64_t start, int64_t bytes) {
    return start + wm_round_up(bytes, WM_SECTION_BYTES);
}

WM_INLINE int64_t wm_copy_row_bytes(wm_type type, int64_t columns) {
    return wm_round_up(columns * wm_float_bytes(type), WM_SECTION_BYTES);
}

WM_INLINE wm_sections wm_sections_of(const wm_layout *layout) {
    const wm_sparsity *s = &layout->sparsity;
    const int64_t bands = wm_band_count(s), index = sizeof(int32_t);
    const int64_t piece = (int64_t)s->piece_rows * s->piece_columns * wm_float_bytes(layout->type);
    const int64_t copy_row = wm_copy_row_bytes(layout->type, wm_live_length(s));
    wm_sections at;
    at.by_length = wm_section_after(0, (bands + 1) * index);
    at.live_columns = wm_section_after(at.by_length, bands * (int64_t)sizeof(wm_band));
    at.indices = wm_section_after(at.live_columns, s->live_columns * index);
    at.values = wm_section_after(at.indices, s->slots * index);
    at.dense_copy = wm_section_after(at.values, s->slots * piece);
    at.end = at.dense_copy + (s->has_dense_copy ? s->rows * copy_row : 0);
    return at;
}

/* Compressed rows of pieces. With slabs as wide as a piece, this is BSR. */
typedef struct wm_pieces {
    int32_t *offsets, *indices;
    void *values;
    wm_type type;
    int32_t rows, columns, piece_rows, piece_columns, slab_columns;
} wm_pieces;

typedef struct wm_prepared {
    wm_pieces pieces;
    wm_band *by_length; /* the longest first */
    int32_t *live_columns;
    void *dense_copy;
} wm_prepared;

WM_INLINE wm_prepared wm_prepared_at(const wm_layout *layout, const void *data) {
    const wm_sparsity *s = &layout->sparsity;
    const wm_sections at = wm_sections_of(layout);
    char *start = (char *)data;
    const wm_prepared prepared = {{(int32_t *)start, (int32_t *)(start + at.indices),
                                   start + at.values, layout->type, s->rows, s->columns,
                                   s->piece_rows, s->piece_columns, wm_slab_columns(s)},
                                  (wm_band *)(start + at.by_length),
                                  (int32_t *)(start + at.live_columns),
                                  start + at.dense_copy};
    return prepared;
}

/* `row` and `column` are within the slot's piece. Rows are slab_columns values apart. */
WM_INLINE void *wm_piece_value(const wm_pieces *p, int64_t slot, int32_t row, int32_t column) {
    const int64_t along = slot * p->piece_columns + column, slab = along / p->slab_columns;
    const int64_t index = (slab * (p->piece_rows - 1) + row) * p->slab_columns + along;
    return (char *)p->values + index * wm_float_bytes(p->type);
}

/* The band's first slot with this index or a greater one; else its end. */
WM_INLINE int32_t wm_first_slot_from(const wm_pieces *p, int32_t band, int32_t index) {
    int32_t low = p->offsets[band], high = p->offsets[band + 1];
    while (low < high) {
        const int32_t middle = low + (high - low) / 2;
        if (p->indices[middle] < index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* -1 if that piece is dead. */
WM_INLINE int32_t wm_slot_of(const wm_pieces *p, int32_t band, int32_t index) {
    const int32_t slot = wm_first_slot_from(p, band, index);
    return slot < p->offsets[band + 1] && p->indices[slot] == index ? slot : -1;
}

/* 32 columns of a band of slices, in the form that two bands are intersected in. It is as large as
 * a bitmap of the matrix, so only a joint product makes it, in its workspace. */
typedef struct wm_mask_word {
    uint32_t live;
    int32_t first_slot;
} __attribute__((aligned(8))) wm_mask_word;

WM_INLINE wm_mask_word wm_mask_word_of(const wm_pieces *p, int32_t band, int32_t word) {
    wm_mask_word mask = {0, wm_first_slot_from(p, band, 32 * word)};
    const int32_t end = p->offsets[band + 1];
    enum { AT_ONCE = 16 }; /* loads that do not wait for each other */
    bool goes_on = mask.first_slot < end;
    for (int32_t slot = mask.first_slot; goes_on; slot += AT_ONCE)
        for (int i = 0; i < AT_ONCE; i++) {
            const int32_t index = i < end - slot ? p->indices[slot + i] : -32;
            goes_on = index / 32 == word;
            mask.live |= (uint32_t)goes_on << (index & 31);
        }
    return mask;
}

#endif
