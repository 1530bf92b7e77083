/* Tiles are narrow only along m. So a float product with few columns runs as its transpose, with A
 * and B exchanged. No driver is involved. */
#ifndef WM_CUDA_SWAP_H
#define WM_CUDA_SWAP_H

#include "cuda/config.h"

/* Those of plan.h, for whichever of the two forms is run. */
wm_status wm_oriented_candidates(const wm_gpu_limits *limits, const wm_problem *problem,
                                 const wm_options *options, wm_choice_visitor *visit, void *state);
size_t wm_oriented_workspace_bound(const wm_gpu_limits *limits, const wm_problem *problem,
                                   const wm_options *options);

/* For a choice that swaps. */
wm_problem wm_swapped_problem(const wm_problem *problem);
wm_args wm_swapped_args(const wm_problem *problem, const wm_args *args);

#endif
