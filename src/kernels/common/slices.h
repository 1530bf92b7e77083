/* The FP32 slice kernels' table, geometry and parameters. Plain C: the planner shares it. */
#ifndef WM_KERNELS_COMMON_SLICES_H
#define WM_KERNELS_COMMON_SLICES_H

#include "formats/sparse.h"
#include "kernels/common/params.h"

/* A warp's cell, in rows of A and of B. A new kernel is one more of these. */
#define WM_SLICE_CELLS(X) X(64, 32) X(32, 64) X(32, 32) X(8, 32) X(32, 8) X(8, 8)

enum {
    WM_BLOCK_CELLS = 4,
    WM_SLICE_WARPS_PER_SM = 16, /* a consumer card's shared memory holds eight */
    WM_SLICE_STAGES = 3,
    WM_MOST_RING_BYTES = 9 << 10,
    WM_ROUND_COLUMNS = 32 * 32,
    WM_MOST_WARP_BYTES = WM_MOST_RING_BYTES + WM_ROUND_COLUMNS, /* all that an A100 can spare */
};

typedef struct wm_cell {
    int rows[2];
} wm_cell;

/* A block's cells lie along the narrower side, so that they share the wider slices in L1. A cell
 * that is cut along K has a block to itself. */
WM_GEOMETRY int wm_block_cells(wm_cell cell, int side, bool is_cut) {
    return !is_cut && side == (cell.rows[0] >= cell.rows[1]) ? WM_BLOCK_CELLS : 1;
}

WM_GEOMETRY int wm_cell_stage_slices(wm_cell cell) {
    const int room = WM_MOST_RING_BYTES / WM_SLICE_STAGES / 4 / (cell.rows[0] + cell.rows[1]);
    return room >= 32 ? 32 : room >= 16 ? 16 : 8;
}

WM_GEOMETRY int wm_cell_stage_bytes(wm_cell cell) {
    return 4 * wm_cell_stage_slices(cell) * (cell.rows[0] + cell.rows[1]);
}

/* Of an entry in a joint product's list. See live_slices.cuh. */
WM_GEOMETRY int wm_cell_place_bytes(wm_cell cell) {
    const int room = WM_MOST_WARP_BYTES - WM_SLICE_STAGES * wm_cell_stage_bytes(cell);
    return room >= 2 * WM_ROUND_COLUMNS ? 2 : 1;
}

/* A warp has its ring and, in a joint product, its list. Afterwards they hold its lanes' sums. */
WM_GEOMETRY int wm_cell_warp_bytes(wm_cell cell, bool joint) {
    const int bytes = WM_SLICE_STAGES * wm_cell_stage_bytes(cell) +
                      joint * WM_ROUND_COLUMNS * wm_cell_place_bytes(cell);
    const int sum_bytes = 32 * 8 * 8 * 4;
    return bytes > sum_bytes ? bytes : sum_bytes;
}

/* A sparse operand's slices are numbered by slot, and a dense one's by column. */
typedef struct wm_slice_operand {
    const uint8_t *values;
    const wm_band *bands; /* the longest first; NULL if it is dense */
    const int32_t *indices;
    const wm_mask_word *masks; /* [band][word], if both are sparse */
    uint32_t slice_stride;
    uint32_t rows, cells;
    uint32_t band_shift; /* log2 of the cells in a band */
} wm_slice_operand;

typedef struct wm_slice_params {
    wm_slice_operand operands[2];
    wm_schedule schedule; /* of blocks: its column tiles lie along the outer side */
    uint32_t outer_side, mask_words, warp_bytes;
    uint32_t part_shift; /* log2 of the warps that share a cell */
    bool stores_vectors; /* four columns of D at a time */
    float alpha;
    wm_floats bias;
    wm_result result;
} wm_slice_params;

typedef struct wm_mask_params {
    wm_pieces pieces[2];
    wm_mask_word *masks[2];
    uint32_t bands[2], words;
} wm_mask_params;

#endif
