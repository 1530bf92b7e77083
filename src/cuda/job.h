/* One problem's run, and the launches that every kind of product is made of. */
#ifndef WM_CUDA_JOB_H
#define WM_CUDA_JOB_H

#include "cuda/context.h"

typedef struct wm_job {
    wm_gpu *gpu;
    const wm_problem *problem;
    const wm_args *args;
    wm_gpu_config config;
    uint8_t *workspace;         /* as config maps it */
    wm_token_tile *token_tiles; /* grouped */
    uint8_t *weight_copies[2];
    wm_stream stream;
} wm_job;

uint8_t *wm_aligned_workspace(const wm_launch *launch);

wm_job wm_job_of(wm_context *context, const wm_problem *problem, const wm_choice *choice,
                 const wm_args *args, uint8_t *workspace, wm_stream stream);

/* No launch on the stream writes what the kernel reads as its weights. */
static inline bool wm_has_settled_weights(const wm_job *job) {
    return job->problem->constant_weights && job->config.weight_route != WM_BY_COPY;
}

/* For a workspace that the library has borrowed. Any value would do, but initcheck reports a read
 * of memory that nothing has written. */
wm_status wm_clear_flags(const wm_job *job);

void wm_set_partials(wm_gemm_params *p, const wm_job *job);

/* Takes B (side 0) or B2, and both if the launch is gated. On entry `p` is zero, but for the widest
 * access that it may use. */
wm_status wm_set_gemm_params(wm_gemm_params *p, const wm_job *job, int first_side,
                             const wm_result *result);
wm_status wm_queue_gemm(const wm_job *job, int64_t workers, const void *params);

/* A list's first problem and args. */
wm_status wm_queue_list(wm_context *context, const wm_problem *problems, const wm_choice *choice,
                        const wm_args *args, const wm_launch *launch);

#endif
