/* What one kernel, with its options, implies for one problem. No driver is involved. */
#ifndef WM_CUDA_CONFIG_H
#define WM_CUDA_CONFIG_H

#include "core/backend.h"
#include "cuda/kernels.h"
#include "kernels/common/params.h"

enum { WM_RESERVED_SHARED_BYTES = 1024 }; /* the driver's, in each block */

typedef struct wm_gpu_limits {
    int sms;
    int shared_bytes; /* of one SM */
    double memory_bytes_per_us;
    bool portable;     /* it runs that family of kernels, and not Hopper's */
    double mma_clocks; /* portable: an SM's for 64 x 1 x 16, at its peak */
} wm_gpu_limits;

/* Where teams meet in the workspace. The two are equal if there are none. */
typedef struct wm_partials {
    size_t flags, sums;
} wm_partials;

/* Offsets into the workspace, once its start is aligned to WM_WORKSPACE_ALIGNMENT. */
typedef struct wm_workspace_map {
    wm_partials partials; /* prepared activations come first, at 0 */
    size_t token_tiles;   /* grouped: their table */
    size_t weights[2];    /* copies of B and B2 */
    size_t products[2];   /* two-pass: gate and up, in FP32 */
    size_t end;
} wm_workspace_map;

enum { WM_WORKSPACE_ALIGNMENT = 256, WM_MOST_CLUSTER = 2 };

/* 0 if this device cannot run the tile. */
int wm_most_stages(const wm_gpu_limits *limits, wm_tile tile);

static inline int wm_least_stages(wm_tile tile) {
    return wm_tile_is_portable(tile) || wm_tile_promotes(tile) ? 2 : 1;
}

static inline int wm_most_cluster(wm_tile tile) {
    return wm_tile_has_producer(tile) && !(tile.form & WM_RAGGED) ? WM_MOST_CLUSTER : 1;
}

/* With their flags, under the promised 32 MB, or 36 for dense weights. */
static inline int64_t wm_most_partial_bytes(wm_tile tile) {
    return wm_tile_is_fp4(tile) ? 31500000 : 35000000;
}

/* How boxes reach a float or FP8 operand. */
typedef enum wm_route { WM_IN_PLACE, WM_TRANSPOSED_IN_PLACE, WM_BY_COPY } wm_route;

typedef struct wm_gpu_config {
    const wm_gemm_kernel *kernel;
    wm_strategy strategy;
    int stages, cluster, split;

    wm_route x_route, weight_route; /* the pre-pass makes the copies, in the workspace */
    bool permutes;                  /* the kernel itself permutes x */
    bool with_tails;                /* copies are heads and tails, which doubles the steps */
    bool scales_tokens;             /* each step has a scale for each */
    int64_t x_entries;              /* 1 if the batch shares them */
    int64_t padded_k;
    int64_t x_row_bytes, weight_row_bytes; /* of the copies */
    int64_t product_pitch;                 /* floats in a row of a two-pass product */
    int64_t tile_tokens;
    int64_t token_tiles, column_tiles; /* in one batch entry; if grouped, the most in all */
    wm_deal deal;
    wm_workspace_map workspace;
} wm_gpu_config;

/* Completes a config from its first five fields, for this problem alone even if it heads a list.
 * False if it is too large for this kernel. */
bool wm_gpu_configure(const wm_gpu_limits *limits, const wm_problem *problem,
                      wm_gpu_config *config);

static inline bool wm_prepares_x(const wm_gpu_config *config) {
    return config->x_route == WM_BY_COPY;
}

/* The best that their layouts allow in this tile's family. FP4 weights are never copied. */
wm_route wm_x_route(const wm_problem *problem, wm_tile tile);
wm_route wm_weight_route(const wm_problem *problem, wm_tile tile);

/* Of the copy of A, and of B (side 0) or B2; 0 if there is none. */
int64_t wm_copied_x_rows(const wm_problem *problem, const wm_gpu_config *config);
int64_t wm_copied_weight_rows(const wm_problem *problem, const wm_gpu_config *config, int side);

/* Of one block's partial sums. */
int64_t wm_slot_bytes(wm_tile tile);

wm_partials wm_reserve_partials(size_t *end, wm_tile tile, int64_t bytes);

wm_workspace_map wm_map_workspace(const wm_problem *problem, const wm_gpu_config *config,
                                  int64_t partial_bytes);

/* Takes so many bytes from a workspace that ends at `end`, and returns their offset. */
static inline size_t wm_reserve(size_t *end, int64_t bytes) {
    const size_t start = *end;
    *end += wm_round_up(bytes, WM_WORKSPACE_ALIGNMENT);
    return start;
}

/* What to ask the caller for, so that its start can be aligned. */
static inline size_t wm_with_room_to_align(size_t bytes) {
    return bytes ? bytes + WM_WORKSPACE_ALIGNMENT : 0;
}

#endif
