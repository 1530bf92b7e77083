/* The host's tables of kernels. The first has an entry for each row of tiles.def. */
#ifndef WM_CUDA_KERNELS_H
#define WM_CUDA_KERNELS_H

#include "kernels/gemm/tile.h"

typedef struct wm_gemm_kernel {
    const char *name;
    wm_tile tile;
    const void *image;
} wm_gemm_kernel;

/* A row's name and tile. */
#define WM_DESCRIBE_ROW(family, math, form, tokens, rows, k, groups, blocks_per_sm)                \
#family "_gemm_" #math "_" #tokens "x" #rows "x" #k "_" #form, {                               \
        tokens, rows, k, groups, blocks_per_sm, WM_FORM_##family | WM_FORM_##form, WM_MATH_##math  \
    }

enum { WM_MOST_GEMM_KERNELS = 256 };

extern const wm_gemm_kernel wm_gemm_kernels[];
extern const int wm_gemm_kernel_count;

/* The other kernels, each with the module that holds it. */
#define WM_HELPER_KERNELS(X)                                                                       \
    X(prepare, prepare_fp4)                                                                        \
    X(prepare, prepare_floats)                                                                     \
    X(prepare, prepare_tails)                                                                      \
    X(prepare, prepare_copy)                                                                       \
    X(prepare, prepare_listed_copy)                                                                \
    X(prepare, prepare_listed_fp4)                                                                 \
    X(prepare, prepare_listed_floats)                                                              \
    X(prepare, prepare_listed_tails)                                                               \
    X(combine, combine_experts)                                                                    \
    X(gate, gate_products)                                                                         \
    X(convert, quantize_blocks)                                                                    \
    X(convert, dequantize_blocks)                                                                  \
    X(convert, copy_scales)                                                                        \
    X(convert, quantize_fp8_rows)                                                                  \
    X(convert, quantize_fp8_squares)                                                               \
    X(convert, dequantize_fp8)                                                                     \
    X(convert, clear_amax)                                                                         \
    X(convert, raise_amax)                                                                         \
    X(convert, amax_to_scale)                                                                      \
    X(convert, scan_floats)                                                                        \
    X(convert, scan_scales)                                                                        \
    X(sparsify, mark_slices)                                                                       \
    X(sparsify, mark_blocks)                                                                       \
    X(sparsify, rank_pieces)                                                                       \
    X(sparsify, pack_slices)                                                                       \
    X(sparsify, pack_blocks)                                                                       \
    X(sparsify, scatter_values)                                                                    \
    X(sparsify, expand_pieces)                                                                     \
    X(slices, mask_slices)

/* Those before `convert` run beside a product; the others leave L1 its usual size. */
#define WM_HELPER_MODULES(X) X(prepare) X(combine) X(gate) X(convert) X(sparsify) X(slices)

#endif
