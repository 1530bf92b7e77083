/* What the host passes to the kernels, by value. Plain C. */
#ifndef WM_KERNELS_COMMON_PARAMS_H
#define WM_KERNELS_COMMON_PARAMS_H

#include "formats/sparse.h"
#include "kernels/common/band_cuts.h"
#include "kernels/common/bands.h"

/* An operand in [batch][row][column], from which boxes are copied. Past its edges all is zero. */
typedef union wm_tensor_map {
    uint64_t opaque[16]; /* Hopper's CUtensorMap */
    struct {             /* the portable family's */
        const uint8_t *data;
        int64_t batch_stride, row_stride;
        uint32_t rows, columns;
    } plain;
} __attribute__((aligned(64))) wm_tensor_map;

/* Floats in [batch][row][column]; an absent operand is all zero. */
typedef struct wm_floats {
    const void *data;
    int64_t batch_stride, row_stride, column_stride;
    wm_type type;
} wm_floats;

WM_INLINE void *wm_float_at(const wm_floats *f, uint32_t batch, uint32_t row, uint32_t column) {
    return (char *)f->data + batch * f->batch_stride + row * f->row_stride +
           column * f->column_stride;
}

/* Turns two scale bytes, one in each half of a word, into 16-bit floats. The formats differ only
 * in these constants, so one kernel serves both:
 *
 *     clamp(byte + offset, 0, cap) * position, read as a float, times boost[0], times boost[1]
 *
 * The clamp keeps every result finite, so a zero code gives zero whatever its scale byte. */
typedef struct wm_scale_decoder {
    uint32_t offset, cap, position, boost[2];
    uint32_t long_blocks; /* 1 if a scale covers 32 columns, 0 if 16 */
} wm_scale_decoder;

/* Left shifts become multiplies by these, which ptxas cannot see. Beside wgmma it would leave them
 * on the integer pipe, and the masks already fill that. */
typedef struct wm_powers {
    uint32_t of_two[13];
} wm_powers;

#define WM_POWERS                                                                                  \
    {                                                                                              \
        { 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096 }                                \
    }

/* All that follows the sums and their bias. */
typedef struct wm_result {
    wm_activation activation;
    float swiglu_alpha, swiglu_beta, swiglu_limit, beta;
    int32_t m, n;
    wm_floats c, d;
} wm_result;

/* For wm_scale_offset and wm_fp8_scale_offset, with no branch and mostly in 32 bits. Absent scales
 * are all zero. */
typedef struct wm_scales {
    const uint8_t *data;
    int64_t batch_stride, tile_stride;
    uint32_t first_row, row_step;
    uint32_t tile_shift;   /* a tile is 128 rows, or one */
    uint32_t block_stride; /* FP4: in bytes, between words of four blocks, over four */
    int64_t float_stride;  /* FP8: between blocks */
} wm_scales;

WM_INLINE wm_scales wm_scales_of(const wm_layout *layout, const void *data) {
    const bool blocked = layout->scale_layout == WM_SCALES_BLOCKED;
    const bool selects = layout->scale_layout != WM_SCALES_ROW;
    const wm_scales scales = {(const uint8_t *)data,
                              layout->scale_batch_stride,
                              layout->scale_row_stride,
                              (uint32_t)(selects ? layout->scale_first_row : 0),
                              (uint32_t)(selects ? layout->scale_row_step : 1),
                              blocked || layout->scale_layout == WM_SCALES_128X128 ? 7u : 0u,
                              blocked ? WM_SCALE_TILE_BYTES / 4u : 1u,
                              layout->scale_column_stride};
    return scales;
}

WM_INLINE uint32_t wm_in_scale_tile(uint32_t row) { return row % 32 * 16 + row / 32 * 4; }

WM_INLINE const uint8_t *wm_scale_row(const wm_scales *s, uint32_t batch, uint32_t row) {
    const uint32_t stored = s->first_row + row * s->row_step, tile = stored >> s->tile_shift;
    return s->data + batch * s->batch_stride + tile * s->tile_stride +
           wm_in_scale_tile(stored - (tile << s->tile_shift));
}

/* Counts tile_stride's steps. */
WM_INLINE uint32_t wm_stored_scale_row(const wm_scales *s, uint32_t row) {
    return (s->first_row + row * s->row_step) >> s->tile_shift;
}

/* How a half's scales lie in a stage. TMA copies whole 128x4 tiles, or 16 bytes of each row; the
 * gatherer always makes the second form. Either holds word_mask + 1 words of four blocks. */
typedef struct wm_staged_scales {
    bool tiled;
    uint32_t tile_stride, word_stride, word_mask;
} wm_staged_scales;

WM_INLINE wm_staged_scales wm_gathered_scales(void) {
    const wm_staged_scales staged = {false, 0, 4, 3};
    return staged;
}

/* Where the scales of row `first_row + row` begin, in the half that starts at `first_row`. */
WM_INLINE uint32_t wm_staged_row(const wm_staged_scales *staged, const wm_scales *s,
                                 uint32_t first_row, uint32_t row) {
    const uint32_t stored = (s->first_row + first_row * s->row_step) % 128 + row * s->row_step;
    return staged->tiled ? stored / 128 * staged->tile_stride + wm_in_scale_tile(stored % 128)
                         : 16 * row;
}

/* B or B2. */
typedef struct wm_weights {
    const uint8_t *codes;
    int64_t batch_stride, row_stride;
    wm_scales scales;
    float alpha; /* times what undoes the scale decoder's shortfall */
    wm_floats tensor_scale, bias;
} wm_weights;

/* The widest way in that an operand's alignment allows. */
typedef enum wm_access { WM_BY_BOXES, WM_BY_WORDS, WM_BY_BYTES } wm_access;

typedef struct wm_gemm_params {
    /* With a sparse x, the weights' second map is for a last half that has fewer rows. */
    wm_tensor_map x_map, weight_maps[2], scale_maps[2], d_map;
    wm_schedule schedule;
    const wm_token_tile *token_tiles; /* grouped: the pre-pass's table */
    uint32_t tile_tokens;             /* listed */
    int32_t stages, cluster, k;
    uint8_t weights_in_flight, x_in_flight; /* in stages */
    wm_access code_access, scale_access;    /* the second is WM_BY_BOXES too if there are none */
    wm_type x_type, weight_type;
    bool x_transposed, weights_transposed;
    bool gated;
    bool early_weights; /* no earlier kernel can still be writing them */
    bool x_is_shared;   /* by all batch entries */
    bool x_has_tails;   /* steps alternate between FP16 values' BF16 heads and their tails */
    bool permutes_x;
    bool streams_weights;              /* none is read again later */
    bool stores_boxes, stores_by_rows; /* both go through the staging */
    bool has_slow_steps; /* one stage, or a gatherer: the main loop has one branch for both */
    bool stores_fours;   /* sparse: D's tokens are adjacent, and four make 8 aligned bytes */
    uint32_t tma_bytes;  /* of a stage's weights */
    wm_staged_scales staged;
    wm_scale_decoder decoder;
    wm_powers powers;
    float *partial_sums;
    uint64_t *partial_flags;
    uint64_t nonce; /* the value of a raised flag; see stream_k.cuh */
    wm_floats x_tensor_scale;
    wm_result result;
    wm_weights weights[2]; /* the same twice, unless gated */
    union {
        wm_scales x_scales;   /* FP8 */
        wm_floats token_bias; /* sparse: the bias, if the kernel's D is the problem's transposed */
    };
    const wm_band *bands; /* sparse: x's, the longest first */
    const int32_t *block_columns;
    wm_band_deal band_deal;
    wm_band_cuts band_cuts;
    bool stores_lines; /* D's tokens are adjacent, and d_map describes that transpose */
} wm_gemm_params;

/* A list's members, dearest tiles first. What the ring and the roles depend on is alike in all. */
enum { WM_MEMBERS_AT_ONCE = 16 };

typedef struct wm_list_params {
    uint32_t tile_ends[WM_MEMBERS_AT_ONCE]; /* cumulative; the last is repeated to the end */
    wm_gemm_params members[WM_MEMBERS_AT_ONCE];
} wm_list_params;

typedef struct wm_tile_table {
    wm_token_tile *tiles; /* NULL for no table */
    uint32_t length, most_tokens, span_tokens;
} wm_tile_table;

enum { WM_MAX_TABLES = 2 };

/* What becomes tables of tiles: group ends, or else an id for each pair of a token and a choice. */
typedef struct wm_routing {
    uint32_t groups, rows;
    const int32_t *group_ends;
    wm_tile_table tables[WM_MAX_TABLES];
    wm_floats ids; /* of an integer type */
    wm_divisor top_k;
    int32_t *places;      /* each pair's row once sorted, or -1 */
    float *sorted_scales; /* if not NULL, gets each token's tensor scale at its places */
    wm_floats token_scales;
} wm_routing;

/* Which of the split mode's two operands is being copied, if any. */
typedef enum wm_splitting { WM_UNSPLIT, WM_SPLIT_X, WM_SPLIT_WEIGHTS } wm_splitting;

/* The pre-pass: an operand, in any layout, to packed rows. For an FP4 kernel it is A, and becomes
 * 16-bit and permuted; otherwise it is copied. */
typedef struct wm_rows_to_prepare {
    const uint8_t *data;
    int64_t batch_stride, row_stride, column_stride;
    wm_type type;
    wm_scales scales;
    uint8_t *out;
    const int32_t *places; /* if not NULL, where each row goes, or -1 for nowhere */
    wm_divisor row_pieces, m;
    wm_divisor repeats; /* of each row, one after another */
    uint32_t count, pieces, k, padded_k, run;
    bool aligned;       /* a thread's values can be read with one load */
    bool row_to_a_lane; /* a piece is a little of 32 rows, not a length of one */
    wm_splitting splitting;
} wm_rows_to_prepare;

typedef struct wm_prepare_params {
    bool holds_next;       /* the next kernel may not start until the previous one has finished */
    uint32_t piece_blocks; /* the first so many */
    wm_rows_to_prepare rows;
    wm_routing routing; /* the last block's work, if it has groups */
} wm_prepare_params;

typedef struct wm_prepare_list_params {
    bool holds_next;
    uint32_t count;
    wm_rows_to_prepare members[WM_MEMBERS_AT_ONCE];
} wm_prepare_list_params;

/* A piece is 2 KB, of what a permuting pre-pass writes or a copying one reads. */
enum { WM_PREPARE_PIECE_BYTES = 2048, WM_PREPARE_PIECE_COLUMNS = WM_PREPARE_PIECE_BYTES / 2 };
enum { WM_PREPARE_WARP_BYTES = 640, WM_ROUTER_BYTES = 4608 };

typedef struct wm_combine_params {
    const void *results; /* [place][hidden] */
    wm_type result_type;
    const int32_t *places;
    uint32_t top_k, hidden;
    wm_divisor token_blocks;
    bool out_is_aligned_pairs; /* eight values can be written with one store */
    wm_floats weights, out;
} wm_combine_params;

enum { WM_COMBINE_THREADS = 128 };

/* The last launch of a two-pass product; both inputs are FP32 in [batch][m][pitch]. */
typedef struct wm_gate_params {
    const float *gate, *up;
    int64_t rows, pitch;
    wm_result result;
} wm_gate_params;

/* Conversions walk [batch][rows][across] items. `scan` holds the three fields of a wm_scan. */
typedef struct wm_convert_params {
    wm_matrix from, to;
    int64_t items, rows, across;
    unsigned long long *scan;
} wm_convert_params;

enum { WM_SCAN_FIRST_BAD, WM_SCAN_MIN, WM_SCAN_MAX, WM_SCAN_FIELDS };

#endif
