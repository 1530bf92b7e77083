/* The GPU's candidates among its sparse kernels. A choice's row is in wm_slice_kernels for FP32,
 * and otherwise in wm_gemm_kernels. */
#ifndef WM_CUDA_SPARSE_PLAN_H
#define WM_CUDA_SPARSE_PLAN_H

#include "cuda/sparse_config.h"

typedef struct wm_slice_kernel {
    const char *name, *cut_name; /* of its two forms; users give the first for both */
    wm_cell cell;
} wm_slice_kernel;

#define WM_ONE_MORE(a, b) +1 /* NOLINT(bugprone-macro-parentheses) */
enum { WM_SLICE_KERNELS = 0 WM_SLICE_CELLS(WM_ONE_MORE) };
#undef WM_ONE_MORE

extern const wm_slice_kernel wm_slice_kernels[WM_SLICE_KERNELS];

void wm_gpu_sparse_candidates(const wm_gpu_limits *limits, const wm_problem *problem,
                              const wm_options *options, wm_choice_visitor *visit, void *state);

#endif
