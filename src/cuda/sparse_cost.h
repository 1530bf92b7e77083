/* The cost model of the sparse kernels. Both functions are as wm_predict. */
#ifndef WM_CUDA_SPARSE_COST_H
#define WM_CUDA_SPARSE_COST_H

#include "cuda/sparse_config.h"

void wm_predict_slices(const wm_gpu_limits *limits, const wm_problem *problem, wm_cell cell,
                       const wm_sparse_config *config, wm_kernel_info *info);
void wm_predict_blocks(const wm_gpu_limits *limits, const wm_problem *problem,
                       const wm_gpu_config *launch, const wm_sparse_config *config,
                       wm_kernel_info *info);

#endif
