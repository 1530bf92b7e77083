/* A block's patch of a dense FP32 matrix, which is searched for slices or packed into them.
 *
 * A thread holds four rows by four columns, so it moves 16 bytes at a time along either. Each quad
 * is two by two, and so fills whole sectors along either too. */
#pragma once

#include "formats/convert_sparse.h"
#include "kernels/ptx/grid.cuh"

struct Patch {
    static_assert(WM_PATCH_SIDE * WM_PATCH_SIDE == 16 * WM_ITEM_THREADS);
    const wm_matrix &from;
    uint32_t first_row, first_column; /* the block's */
    uint32_t bits[4][4] = {};         /* [column][row]; zeros past the matrix */

    /* Patches are numbered in the order of the matrix's bytes. */
    DEVICE Patch(const wm_matrix &from, uint32_t number) : from(from) {
        const bool down = wm_is_column_major(&from.layout);
        const uint32_t line = wm_ceil_div(down ? from.rows : from.columns, WM_PATCH_SIDE);
        first_row = (down ? number % line : number / line) * WM_PATCH_SIDE;
        first_column = (down ? number / line : number % line) * WM_PATCH_SIDE;
    }

    /* This thread's first, within the patch. */
    static DEVICE uint32_t own_row() { return threadIdx.x % 2 * 4 + threadIdx.x / 16 % 8 * 8; }
    static DEVICE uint32_t own_column() { return threadIdx.x / 2 % 8 * 4 + threadIdx.x / 128 * 32; }

    DEVICE uint32_t row() const { return first_row + own_row(); }
    DEVICE uint32_t column() const { return first_column + own_column(); }
    DEVICE uint4 of_column(int j) const { return {bits[j][0], bits[j][1], bits[j][2], bits[j][3]}; }
    DEVICE uint4 of_row(int i) const { return {bits[0][i], bits[1][i], bits[2][i], bits[3][i]}; }

    /* At least the columns in the mask. What is not `kept` is the first to leave L2. */
    DEVICE void load(uint32_t wanted, bool kept) {
        const int64_t down = from.layout.row_stride, across = from.layout.column_stride;
        const char *first = static_cast<const char *>(from.data) + row() * down + column() * across;
        const int rows = from.rows - row(), columns = from.columns - column();
        const auto has_vectors = [&](int64_t along, int64_t between) {
            return rows >= 4 && columns >= 4 && along == 4 &&
                   (reinterpret_cast<uintptr_t>(first) | between) % 16 == 0;
        };
        const auto vector_at = [&](int64_t offset) {
            const uint4 *at = reinterpret_cast<const uint4 *>(first + offset);
            return kept ? *at : __ldcs(at);
        };
        if (!wanted) return;
        if (has_vectors(across, down)) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const uint4 four = vector_at(i * down);
                bits[0][i] = four.x, bits[1][i] = four.y, bits[2][i] = four.z, bits[3][i] = four.w;
            }
        } else if (has_vectors(down, across)) {
#pragma unroll
            for (int j = 0; j < 4; j++) {
                const uint4 four = wanted >> j & 1 ? vector_at(j * across) : uint4{};
                bits[j][0] = four.x, bits[j][1] = four.y, bits[j][2] = four.z, bits[j][3] = four.w;
            }
        } else {
#pragma unroll
            for (int i = 0; i < 16; i++)
                if (i / 4 < rows && i % 4 < columns)
                    bits[i % 4][i / 4] =
                        *reinterpret_cast<const uint32_t *>(first + i / 4 * down + i % 4 * across);
        }
    }
};
