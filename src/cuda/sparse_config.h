/* What one sparse kernel, with its options, implies for one problem. No driver is involved. */
#ifndef WM_CUDA_SPARSE_CONFIG_H
#define WM_CUDA_SPARSE_CONFIG_H

#include "cuda/config.h"
#include "kernels/common/slices.h"

/* A or B. */
typedef struct wm_sparse_side {
    const wm_layout *layout;
    int64_t rows;
    int64_t tile_rows, tiles; /* of a worker's tiles, along this side */
    int64_t copy_pitch;       /* a dense one's copy is [k][rows], with this pitch; 0 for none */
    size_t workspace_at;      /* of that copy, or of a joint product's masks */
} wm_sparse_side;

typedef struct wm_sparse_config {
    wm_sparse_side sides[2];
    int outer; /* the first sparse side, whose bands go from the longest to the shortest */
    int64_t mask_words;
    int part_shift; /* log2 of the warps that share a cell of slices */
    size_t pre_pass_bytes, workspace_bytes;
    wm_schedule schedule; /* its column tiles lie along the outer side */
    int64_t workers;
    wm_band_cuts cuts; /* without the offsets' address */
    wm_partials partials;
} wm_sparse_config;

/* Both are false if the kernel cannot run the problem. */
bool wm_configure_slices(const wm_gpu_limits *limits, const wm_problem *problem, wm_cell cell,
                         int split, wm_sparse_config *config);
bool wm_configure_blocks(const wm_gpu_limits *limits, const wm_problem *problem,
                         const wm_gpu_config *launch, wm_sparse_config *config);

static inline double wm_side_density(const wm_sparse_side *side) {
    return wm_is_sparse(side->layout) ? wm_density(&side->layout->sparsity) : 1;
}

static inline const wm_sparsity *wm_outer_sparsity(const wm_sparse_config *config) {
    return &config->sides[config->outer].layout->sparsity;
}

static inline int wm_slice_warps(const wm_sparse_config *config) {
    return config->part_shift ? 1 << config->part_shift : WM_BLOCK_CELLS;
}

static inline int wm_sparse_pre_passes(const wm_sparse_config *config) {
    return config->pre_pass_bytes || config->mask_words;
}

#endif
