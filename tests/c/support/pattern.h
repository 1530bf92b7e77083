/* Patterns of zeros, and sparse operands that are prepared from tensors' images. */
#pragma once

#include "tensor.h"

typedef enum pattern_kind {
    SCATTERED,    /* each piece is live by itself */
    ONE_MASK,     /* every band has the same columns */
    DEAD_COLUMNS, /* scattered, over about half of the columns */
    EMPTY_BANDS,  /* scattered, but every other band is empty, from the first */
    UNEQUAL,      /* one band in five is full, and the others have up to three pieces */
    COUNTED,      /* every band has `count` pieces */
    NO_PIECES,
    ALL_PIECES,
} pattern_kind;

typedef enum source_kind { FROM_DENSE, FROM_COMPRESSED, FROM_PREPARED } source_kind;

/* What the library is given. Compressed rows are out of order, with repeats. */
typedef struct source {
    source_kind kind;
    bool transposed;
    int block_rows, block_columns; /* as given: stored blocks, or a prepared operand's pieces */
    bool wide_indices, host_indices;
} source;

typedef struct pattern {
    int piece; /* its rows, or 0 for an operand that stays dense */
    pattern_kind kind;
    double density; /* 0 gives 0.4 */
    int count;
    bool any_piece; /* the library chooses its own */
    source from;
    int64_t partner_rows;
} pattern;

static inline int piece_columns(wm_type type, int piece) { return type == WM_F32 ? 1 : piece; }

/* Clears the dead pieces, and leaves no live one all zeros. The pattern follows from the seed. */
void apply_pattern(const tensor *t, pattern how, uint64_t seed);

/* Whether the piece of this size that has the place holds anything but zeros. */
bool piece_is_live(const tensor *t, int piece, place at);

/* Such as ",piece32,unequal", or nothing; in memory that lasts for another call. */
const char *pattern_name(pattern how);

/* Its data is no more aligned than the interface asks for, and `memory` has the image. */
typedef struct prepared {
    wm_matrix matrix;
    buffer memory;
} prepared;

/* These fill `p`, which starts as zeros, and keep its address while its size stays. */
bool prepare_compressed(prepared *p, const wm_compressed *from, wm_sparse_options options);
bool prepare(prepared *p, const tensor *uploaded, pattern how);

/* Also checks that it was not written. */
void prepared_destroy(prepared *p);
