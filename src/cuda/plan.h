/* The GPU's candidates. No driver is involved, so this runs anywhere. */
#ifndef WM_CUDA_PLAN_H
#define WM_CUDA_PLAN_H

#include "cuda/config.h"

wm_status wm_gpu_candidates(const wm_gpu_limits *limits, const wm_problem *problem,
                            const wm_options *options, wm_choice_visitor *visit, void *state);

size_t wm_gpu_workspace_bound(const wm_gpu_limits *limits, const wm_problem *problem,
                              const wm_options *options);

/* For a bound. The portable family copies a transposed operand at some counts of rows only. */
static inline void wm_allow_for_any_rows(const wm_gpu_limits *limits, wm_layout *operand) {
    if (limits->portable && wm_is_column_major(operand)) operand->facts.alignment_bytes = 0;
}

#endif
