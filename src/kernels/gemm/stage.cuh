/* Where a consumer warp's operands lie in a stage. */
#pragma once

#include "kernels/gemm/work.cuh"
#include "kernels/ptx/memory.cuh"

/* This thread's row, within either half, in its warpgroup's first strip. */
template <class T> DEVICE int consumer_row(int warp) {
    return warp / 4 * T::strips * WM_STRIP_COLUMNS + warp % 4 * 8 + lane_index() / 4;
}

/* A filled stage, and the number along K of its first slab. */
struct Stage {
    uint32_t address, slab;
    int depth = INT32_MAX; /* sparse: the columns of weights that were fetched */
};

/* A strip's weights are read a word at a time, which feeds two multiplies of 32 bytes along K. */
using Fragments = uint32_t[2][4];

/* Where the 128-byte swizzle puts a line's 16-byte chunk. */
DEVICE uint32_t swizzled(uint32_t line, uint32_t chunk) {
    return line * WM_SLAB_BYTES + (chunk ^ line % 8) * 16;
}

template <class T> DEVICE bool has_gatherer(const wm_gemm_params &p) {
    return (T::fp4 || T::scaled) && p.scale_access != WM_BY_BOXES;
}
