/* An open GPU: its primary context and its loaded kernels. */
#ifndef WM_CUDA_CONTEXT_H
#define WM_CUDA_CONTEXT_H

#include <pthread.h>
#include <stdatomic.h>

#include "cuda/driver.h"
#include "cuda/plan.h"
#include "cuda/sparse_plan.h"

#define WM_NUMBER(module) WM_MODULE_##module,
enum { WM_HELPER_MODULES(WM_NUMBER) WM_FIRST_GEMM_MODULE };
#undef WM_NUMBER
enum { WM_MOST_MODULES = WM_FIRST_GEMM_MODULE + WM_MOST_GEMM_KERNELS };
enum { WM_MAILBOX_COUNTS = 1 << 14 };

typedef struct wm_gpu {
    wm_context base;
    wm_device_info info;
    wm_gpu_limits limits;
    CUdevice device;
    CUcontext primary;
    CUmemoryPool workspaces;
    int32_t *mailbox; /* host memory that kernels can write, for one search at a time */
    atomic_bool mailbox_is_taken;
    atomic_uint_fast64_t nonce;
    CUmodule modules[WM_MOST_MODULES];
    pthread_mutex_t loading;
    _Atomic(CUfunction) gemm[WM_MOST_GEMM_KERNELS]; /* see wm_find_gemm */
    CUfunction slices[WM_SLICE_KERNELS], cut_slices[WM_SLICE_KERNELS];
#define WM_MEMBER(module, name) CUfunction name;
    WM_HELPER_KERNELS(WM_MEMBER)
#undef WM_MEMBER
} wm_gpu;

/* Evaluates `call`, a wm_status, with the GPU's context current, and returns the result with the
 * caller's own context back in place. */
#define WM_RETURN_ON(gpu, call)                                                                    \
    do {                                                                                           \
        bool pushed;                                                                               \
        WM_TRY(wm_gpu_enter(gpu, &pushed));                                                        \
        const wm_status returned = (call);                                                         \
        wm_gpu_leave(pushed);                                                                      \
        return returned;                                                                           \
    } while (0)

wm_status wm_gpu_enter(const wm_gpu *gpu, bool *pushed);
void wm_gpu_leave(bool pushed);

int wm_gpu_attribute(const wm_gpu *gpu, CUdevice_attribute which);

typedef struct wm_grid {
    unsigned blocks, block_rows, threads, shared_bytes, cluster; /* 0 rows or cluster means 1 */
    bool overlaps; /* on Hopper it may start early, and calls wait_for_previous_kernel itself */
} wm_grid;

/* The GPU's context must be current. */
wm_status wm_gpu_launch(const wm_gpu *gpu, CUfunction kernel, wm_grid grid, const void *params,
                        wm_stream stream);

/* The back end's entries that live in other files. */
wm_status wm_gpu_run(wm_context *context, const wm_problem *problem, const wm_choice *choice,
                     const wm_args *args, const wm_launch *launch);
wm_status wm_gpu_describe_moe(const wm_context *context, const wm_moe_steps *steps,
                              wm_kernel_info *info);
wm_status wm_gpu_run_moe(wm_context *context, const wm_moe_steps *steps, const wm_moe_args *args,
                         const wm_launch *launch);
wm_status wm_gpu_scan(wm_context *context, const wm_matrix *matrix, wm_scan *scan,
                      wm_stream stream);
wm_status wm_gpu_run_sparse(wm_context *context, const wm_problem *problem, const wm_choice *choice,
                            const wm_args *args, const wm_launch *launch);
wm_status wm_gpu_search(wm_context *context, wm_piece_search *job, wm_stream stream);
wm_status wm_gpu_read_counts(wm_context *context, const wm_piece_search *job, int32_t *counts,
                             wm_stream stream);
wm_status wm_gpu_pack(wm_context *context, const wm_piece_packing *job, wm_stream stream);
wm_status wm_gpu_scatter(wm_context *context, const wm_scattering *job, size_t value_bytes,
                         wm_stream stream);
wm_status wm_gpu_expand(wm_context *context, const wm_expansion *job, wm_stream stream);

typedef wm_status wm_gpu_conversion(wm_context *context, const wm_matrix *from, const wm_matrix *to,
                                    wm_stream stream);
wm_gpu_conversion wm_gpu_find_tensor_scale, wm_gpu_quantize, wm_gpu_dequantize, wm_gpu_copy_scales;

#endif
