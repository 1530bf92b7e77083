/* A tile's shape and its shared memory. Plain C: the kernels and the planner both size from it.
 *
 *     barriers | staging for each consumer warpgroup's results | stage 0 | stage 1 | ...
 *     stage:   x [slab][token][128 bytes], swizzled | weights [half][row][k] | scales
 *
 * The weight rows come in two halves, and every thread multiplies the same row of both. In an
 * interleaved gated product the halves are gate and up; otherwise they are consecutive rows of one
 * matrix. A row of dense weights, which here include FP8 ones, is 128 bytes and swizzled too.
 *
 * FP4's scales are [half], as wm_staged_scales lays them out. FP8's are a float for each row and
 * then for each token. A transposed operand is [64 rows or tokens][k][128 bytes].
 *
 * A portable tile has no barriers, and stages its results over the emptied ring. */
#ifndef WM_KERNELS_GEMM_TILE_H
#define WM_KERNELS_GEMM_TILE_H

#include "formats/matrix.h"

/* What a kernel multiplies: x, then the weights if they differ. */
typedef enum wm_math {
    WM_MATH_f16_fp4,
    WM_MATH_bf16_fp4,
    WM_MATH_16bit, /* from here on, the exact types are run-time values */
    WM_MATH_16bit_fp8,
    WM_MATH_fp8,
    WM_MATH_tf32,
    WM_MATH_split, /* steps alternate between TF32 heads and BF16 corrections; see copy_rows.cuh */
    WM_MATH_fp32,  /* on the ordinary cores */
} wm_math;

/* Bits of a kernel's form. With none, an FP4 kernel reads activations that have been permuted. */
enum {
    WM_NATURAL = 1,     /* reads 16-bit activations in place, for a dearer decode */
    WM_WIDE = 2,        /* takes MXFP4 scales of any size; BF16 only */
    WM_TWO_LOOPS = 4,   /* the sequential strategy: gate's loop, then up's, on two sets of sums */
    WM_SOLO = 8,        /* for measurement: no producer warpgroup */
    WM_DIRECT = 16,     /* for measurement: never stores by TMA */
    WM_GROUPED = 32,    /* takes its tiles from the pre-pass's table */
    WM_LISTED = 64,     /* takes a list of problems */
    WM_SCALED = 128,    /* has room for FP8's block scales */
    WM_FAST = 256,      /* leaves FP8's sums in the tensor cores */
    WM_SKEWED = 512,    /* FP32: even and odd tokens take K in different orders */
    WM_SPARSE = 1024,   /* x is block-sparse, and a tile's tokens are one band of it */
    WM_PORTABLE = 2048, /* of the sm80 family, which has no producer either */
    WM_RAGGED = WM_GROUPED | WM_LISTED, /* either way, each tile has a width of its own */
};

/* What each family adds to the forms that its tiles.def may name. */
#define WM_FORM_sm90 0
#define WM_FORM_sm80 WM_PORTABLE
#define WM_FORM_plain 0
#define WM_FORM_permuted 0
#define WM_FORM_natural WM_NATURAL
#define WM_FORM_wide WM_WIDE
#define WM_FORM_sequential WM_TWO_LOOPS
#define WM_FORM_wide_sequential (WM_WIDE | WM_TWO_LOOPS)
#define WM_FORM_grouped WM_GROUPED
#define WM_FORM_natural_grouped (WM_NATURAL | WM_GROUPED)
#define WM_FORM_wide_grouped (WM_WIDE | WM_GROUPED)
#define WM_FORM_listed WM_LISTED
#define WM_FORM_wide_listed (WM_WIDE | WM_LISTED)
#define WM_FORM_skewed WM_SKEWED
#define WM_FORM_sparse WM_SPARSE
#define WM_FORM_fast WM_FAST
#define WM_FORM_scaled WM_SCALED
#define WM_FORM_scaled_grouped (WM_SCALED | WM_GROUPED)
#define WM_FORM_scaled_listed (WM_SCALED | WM_LISTED)
#define WM_FORM_permuted_direct WM_DIRECT
#define WM_FORM_permuted_solo WM_SOLO
#define WM_FORM_permuted_solo_direct (WM_SOLO | WM_DIRECT)

enum {
    WM_SLAB_BYTES = 128,
    WM_SLAB = 64,          /* its columns, if they are 16-bit */
    WM_STRIP_COLUMNS = 32, /* of D: the rows of one half in one wgmma */
    WM_MAX_STAGES = 32,
    WM_MAX_PORTABLE_STAGES = 8,
    WM_MAX_PORTABLE_SHARED_BYTES = 99 << 10, /* what consumer cards give a block */
    WM_BARRIER_BYTES = 1024, /* keeps what follows aligned for the 128-byte swizzle */
};

typedef struct wm_tile {
    int tokens, rows, k;
    int groups; /* consumer warpgroups */
    int blocks_per_sm;
    int form;
    wm_math math;
} wm_tile;

WM_GEOMETRY bool wm_tile_is_fp4(wm_tile t) { return t.math < WM_MATH_16bit; }

WM_GEOMETRY bool wm_tile_has_fp8_weights(wm_tile t) {
    return t.math == WM_MATH_16bit_fp8 || t.math == WM_MATH_fp8;
}

WM_GEOMETRY bool wm_tile_is_portable(wm_tile t) { return t.form & WM_PORTABLE; }
WM_GEOMETRY bool wm_tile_has_producer(wm_tile t) { return !(t.form & (WM_SOLO | WM_PORTABLE)); }

WM_GEOMETRY int wm_tile_x_value_bytes(wm_tile t) {
    return t.math >= WM_MATH_tf32 ? 4 : t.math == WM_MATH_fp8 ? 1 : 2;
}

WM_GEOMETRY int wm_tile_slabs(wm_tile t) { return t.k * wm_tile_x_value_bytes(t) / WM_SLAB_BYTES; }

/* Whether each step's sums leave the tensor cores, to be added in true FP32. */
WM_GEOMETRY bool wm_tile_promotes(wm_tile t) {
    return t.form & WM_SCALED || t.math == WM_MATH_split ||
           (t.math == WM_MATH_fp8 && !(t.form & WM_FAST));
}

/* ldmatrix and wgmma transpose only 16-bit values. A group may start at any token, which TMA's
 * inner coordinate cannot. */
WM_GEOMETRY bool wm_tile_can_transpose_weights(wm_tile t) {
    return t.math == WM_MATH_16bit && t.rows / 2 % WM_SLAB == 0;
}

WM_GEOMETRY bool wm_tile_can_transpose_x(wm_tile t) {
    return t.math == WM_MATH_16bit && t.tokens % WM_SLAB == 0 &&
           !(t.form & (WM_RAGGED | WM_SPARSE));
}

/* Columns of K in a box of weights. A step gathers a box for each of its sparse blocks. */
WM_GEOMETRY int wm_tile_box_depth(wm_tile t) {
    return t.form & WM_SPARSE && t.tokens < t.k ? t.tokens : t.k;
}

/* Only a transposed box can be less than a slab deep. */
WM_GEOMETRY bool wm_tile_must_transpose_weights(wm_tile t) { return wm_tile_box_depth(t) < t.k; }

WM_GEOMETRY int wm_tile_threads(wm_tile t) { return 128 * (t.groups + wm_tile_has_producer(t)); }
WM_GEOMETRY int wm_tile_loops(wm_tile t) { return t.form & WM_TWO_LOOPS ? 2 : 1; }

/* A block starts with equal shares of registers; the producers give up all that they can spare. */
WM_GEOMETRY int wm_tile_register_pool(wm_tile t) {
    return 65536 / (wm_tile_threads(t) * t.blocks_per_sm) / 8 * 8 * (t.groups + 1);
}

WM_GEOMETRY int wm_tile_consumer_registers(wm_tile t) {
    const int share = wm_tile_register_pool(t) / (t.groups + 1);
    if (!wm_tile_has_producer(t) || t.groups == 1) return share < 255 ? share : 255;
    const bool is_crowded = wm_tile_promotes(t)  ? t.tokens >= 128
                            : t.form & WM_SPARSE ? t.tokens * t.rows > 128 * 128
                                                 : t.form & WM_RAGGED && t.tokens > 128;
    const int kept = is_crowded ? 40 : 48;
    return (wm_tile_register_pool(t) - kept) / t.groups / 8 * 8;
}

/* Columns of K that the permutation mixes: what a quad of threads reads with one load. */
WM_GEOMETRY int wm_tile_run(wm_tile t) { return t.k < 128 ? t.k : 128; }

/* Whether the kernel can permute x itself, and keep up. */
WM_GEOMETRY bool wm_tile_can_permute(wm_tile t) {
    return wm_tile_is_fp4(t) && !(t.form & (WM_NATURAL | WM_SOLO | WM_LISTED)) &&
           t.tokens <= (wm_tile_is_portable(t) ? 64 : 32) && wm_tile_run(t) == 128;
}

/* A span of tokens is the unit in which a tile is stored, and its partial sums are shared out. */
WM_GEOMETRY int wm_tile_spans(wm_tile t) {
    return t.tokens < 32 ? 1 : t.tokens == 48 ? 3 : t.tokens == 32 || t.tokens % 32 ? 2 : 4;
}

WM_GEOMETRY int wm_tile_span_tokens(wm_tile t) { return t.tokens / wm_tile_spans(t); }

/* x arrives in at least two boxes, so that the blocks of a cluster can each fetch half. A ragged
 * tile has one for each span. */
WM_GEOMETRY int wm_tile_box_tokens(wm_tile t) {
    return t.form & WM_RAGGED     ? wm_tile_span_tokens(t)
           : wm_tile_slabs(t) > 1 ? t.tokens
                                  : t.tokens / 2;
}

/* Large tiles store their halves through one buffer in turn, which leaves them a stage. */
WM_GEOMETRY int wm_tile_staged_halves(wm_tile t) { return t.tokens < 64 ? 2 : 1; }

/* Whether threads copy staged rows to a D that TMA cannot address. */
WM_GEOMETRY bool wm_tile_can_store_rows(wm_tile t) {
    return !wm_tile_is_fp4(t) && t.tokens >= 64 && !(t.form & WM_RAGGED);
}

/* Tokens in a line that TMA stores to a D whose tokens are adjacent, or 0 if it never does. */
WM_GEOMETRY int wm_tile_line_tokens(wm_tile t) {
    if (!(t.form & WM_SPARSE) || wm_tile_is_portable(t) || t.tokens < 32) return 0;
    return t.tokens < WM_SLAB ? t.tokens : WM_SLAB;
}

/* For one warpgroup's 16-bit results. */
WM_GEOMETRY int wm_tile_staging_bytes(wm_tile t) {
    return (t.tokens * t.rows / t.groups * wm_tile_staged_halves(t) + 1023) / 1024 * 1024;
}

WM_GEOMETRY int wm_tile_x_bytes(wm_tile t) { return t.tokens * wm_tile_slabs(t) * WM_SLAB_BYTES; }

WM_GEOMETRY int wm_tile_weight_bytes(wm_tile t) {
    return t.rows * (wm_tile_is_fp4(t) ? t.k / 2 : WM_SLAB_BYTES);
}

/* FP4's: 16 bytes a row, or the 128x4 tiles that a half touches if their first row is aligned. */
WM_GEOMETRY int wm_tile_half_scale_bytes(wm_tile t) {
    const int tiled = (t.rows % 128 ? 2 : 1) * t.k / WM_SLAB * WM_SCALE_TILE_BYTES;
    return !wm_tile_is_portable(t) && tiled > 8 * t.rows ? tiled : 8 * t.rows;
}

WM_GEOMETRY int wm_tile_stage_bytes(wm_tile t) {
    const int fp8_scale_bytes = t.form & WM_SCALED ? (t.rows + t.tokens + 255) / 256 * 1024 : 0;
    return wm_tile_x_bytes(t) + wm_tile_weight_bytes(t) +
           (wm_tile_is_fp4(t) ? 2 * wm_tile_half_scale_bytes(t) : fp8_scale_bytes);
}

WM_GEOMETRY int wm_tile_shared_bytes(wm_tile t, int stages) {
    const int staging = t.groups * wm_tile_staging_bytes(t), ring = stages * wm_tile_stage_bytes(t);
    if (wm_tile_is_portable(t)) return ring > staging ? ring : staging;
    return WM_BARRIER_BYTES + staging + ring;
}

/* That fit in so many bytes. */
WM_GEOMETRY int wm_tile_most_stages(wm_tile t, int bytes) {
    const bool portable = wm_tile_is_portable(t);
    const int most = portable ? WM_MAX_PORTABLE_STAGES : WM_MAX_STAGES;
    const int fit = (bytes - (portable ? 0 : wm_tile_shared_bytes(t, 0))) / wm_tile_stage_bytes(t);
    return fit < most ? fit : most;
}

#endif
