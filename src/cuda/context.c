#include "cuda/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "cuda/gpu.h"
#include "cuda/modules.h"
#include "cuda/swap.h"

/* What wm_matmul's pool keeps across a synchronisation, instead of returning it to the system. */
enum { KEPT_WORKSPACE_BYTES = 64 << 20 };

wm_status wm_gpu_enter(const wm_gpu *gpu, bool *pushed) {
    CUcontext current;
    WM_TRY(WM_CU(CtxGetCurrent, &current));
    *pushed = current != gpu->primary;
    return *pushed ? WM_CU(CtxPushCurrent, gpu->primary) : WM_OK;
}

void wm_gpu_leave(bool pushed) {
    CUcontext ours;
    if (pushed) wm_cu.CtxPopCurrent(&ours);
}

wm_status wm_gpu_launch(const wm_gpu *gpu, CUfunction kernel, wm_grid grid, const void *params,
                        wm_stream stream) {
    CUlaunchAttribute attributes[2] = {
        {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
         .value.programmaticStreamSerializationAllowed = grid.overlaps},
        {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {grid.cluster, 1, 1}},
    };
    const CUlaunchConfig config = {
        .gridDimX = grid.blocks,
        .gridDimY = grid.block_rows ? grid.block_rows : 1,
        .gridDimZ = 1,
        .blockDimX = grid.threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = grid.shared_bytes,
        .hStream = stream,
        .attrs = attributes,
        .numAttrs = gpu->limits.portable ? 0
                    : grid.cluster > 1   ? 2
                                         : 1,
    };
    void *arguments[] = {(void *)params};
    return WM_CU(LaunchKernelEx, &config, kernel, arguments, NULL);
}

/* ---- Memory ---------------------------------------------------------------------------------- */

static wm_status allocate(wm_context *context, size_t bytes, void **memory) {
    WM_RETURN_ON((wm_gpu *)context, WM_CU(MemAlloc, (CUdeviceptr *)memory, bytes));
}

static void release(wm_context *context, void *memory) {
    bool pushed;
    if (wm_gpu_enter((wm_gpu *)context, &pushed) != WM_OK) return;
    wm_cu.MemFree((CUdeviceptr)memory);
    wm_gpu_leave(pushed);
}

static wm_status synchronize(wm_context *context, wm_stream stream) {
    WM_RETURN_ON((wm_gpu *)context, WM_CU(StreamSynchronize, stream));
}

static wm_status start_copy(wm_context *context, void *to, const void *from, size_t bytes,
                            wm_stream stream) {
    WM_RETURN_ON((wm_gpu *)context,
                 WM_CU(MemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, stream));
}

static wm_status copy(wm_context *context, void *to, const void *from, size_t bytes,
                      wm_stream stream) {
    WM_TRY(start_copy(context, to, from, bytes, stream));
    return synchronize(context, stream);
}

static wm_status borrow(wm_context *context, size_t bytes, void **memory, wm_stream stream) {
    const wm_gpu *gpu = (wm_gpu *)context;
    WM_RETURN_ON(
        gpu, WM_CU(MemAllocFromPoolAsync, (CUdeviceptr *)memory, bytes, gpu->workspaces, stream));
}

static void give_back(wm_context *context, void *memory, wm_stream stream) {
    bool pushed;
    if (wm_gpu_enter((wm_gpu *)context, &pushed) != WM_OK) return;
    wm_cu.MemFreeAsync((CUdeviceptr)memory, stream);
    wm_gpu_leave(pushed);
}

/* ---- The back end ---------------------------------------------------------------------------- */

static void destroy(wm_context *context) {
    wm_gpu *gpu = (wm_gpu *)context;
    bool pushed;
    if (gpu->primary && wm_gpu_enter(gpu, &pushed) == WM_OK) {
        for (int i = 0; i < WM_MOST_MODULES; i++)
            if (gpu->modules[i]) wm_cu.ModuleUnload(gpu->modules[i]);
        if (gpu->mailbox) wm_cu.MemFreeHost(gpu->mailbox);
        if (gpu->workspaces) wm_cu.MemPoolDestroy(gpu->workspaces);
        wm_gpu_leave(pushed);
        wm_cu.DevicePrimaryCtxRelease(gpu->device);
    }
    pthread_mutex_destroy(&gpu->loading);
    free(gpu);
}

static void describe(const wm_context *context, wm_device_info *info) {
    *info = ((const wm_gpu *)context)->info;
}

static wm_status candidates(const wm_context *context, const wm_problem *problem,
                            const wm_options *options, wm_choice_visitor *visit, void *state) {
    return wm_oriented_candidates(&((const wm_gpu *)context)->limits, problem, options, visit,
                                  state);
}

static size_t workspace_bound(const wm_context *context, const wm_problem *problem,
                              const wm_options *options) {
    return wm_oriented_workspace_bound(&((const wm_gpu *)context)->limits, problem, options);
}

static void sparse_candidates(const wm_context *context, const wm_problem *problem,
                              const wm_options *options, wm_choice_visitor *visit, void *state) {
    wm_gpu_sparse_candidates(&((const wm_gpu *)context)->limits, problem, options, visit, state);
}

static const wm_sparse_backend sparse = {
    .candidates = sparse_candidates,
    .run = wm_gpu_run_sparse,
    .search = wm_gpu_search,
    .read_counts = wm_gpu_read_counts,
    .pack = wm_gpu_pack,
    .scatter = wm_gpu_scatter,
    .expand = wm_gpu_expand,
    .expansion_us = 4, /* both are estimates */
    .expanded_bytes_per_us = 0.8e6,
    .zeros_save = 0.13,
    .copies_slices = true,
};

static const wm_backend backend = {
    .destroy = destroy,
    .describe = describe,
    .alloc = allocate,
    .free = release,
    .copy = copy,
    .start_copy = start_copy,
    .sync = synchronize,
    .borrow = borrow,
    .give_back = give_back,
    .candidates = candidates,
    .workspace_bound = workspace_bound,
    .run = wm_gpu_run,
    .describe_moe = wm_gpu_describe_moe,
    .run_moe = wm_gpu_run_moe,
    .scan = wm_gpu_scan,
    .find_tensor_scale = wm_gpu_find_tensor_scale,
    .quantize = wm_gpu_quantize,
    .dequantize = wm_gpu_dequantize,
    .copy_scales = wm_gpu_copy_scales,
    .sparse = &sparse,
    .invariant_candidates_agree = true,
};

/* ---- Opening --------------------------------------------------------------------------------- */

int wm_gpu_attribute(const wm_gpu *gpu, CUdevice_attribute which) {
    int value = 0;
    wm_cu.DeviceGetAttribute(&value, which, gpu->device);
    return value;
}

static wm_status choose_family(wm_gpu *gpu) {
    const int major = wm_gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    const int minor = wm_gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    const bool is_hopper = major == 9 && minor == 0;
    if (major < 8)
        return wm_fail(
            WM_NO_DEVICE,
            "cuda:%d (%s) has compute capability %d.%d; the GPU kernels need 8.0 or later",
            gpu->info.index, gpu->info.name, major, minor);
    const char *family = getenv("WARPMUL_GPU_KERNELS");
    if (!family || !*family) family = is_hopper ? "sm90" : "sm80";
    gpu->limits.portable = strcmp(family, "sm80") == 0;
    if (!gpu->limits.portable && strcmp(family, "sm90") != 0)
        return wm_fail(WM_INVALID, "WARPMUL_GPU_KERNELS is \"%.32s\"; it must be sm80 or sm90",
                       family);
    if (!gpu->limits.portable && !is_hopper)
        return wm_fail(WM_UNSUPPORTED,
                       "WARPMUL_GPU_KERNELS is sm90, which needs compute capability 9.0; cuda:%d "
                       "(%s) has %d.%d",
                       gpu->info.index, gpu->info.name, major, minor);
    snprintf(gpu->info.architecture, sizeof gpu->info.architecture, "%s", family);
    /* Estimates, which only rank this family's tiles. */
    gpu->limits.mma_clocks = major == 8 && minor == 0 ? 1 : major == 9 || major == 10 ? 0.375 : 2;
    return WM_OK;
}

static wm_status identify(wm_gpu *gpu, int index) {
    int count;
    WM_TRY(WM_CU(DeviceGetCount, &count));
    if (index >= count)
        return wm_fail(WM_NO_DEVICE, "cuda:%d does not exist: this machine has %d GPU%s", index,
                       count, count == 1 ? "" : "s");
    WM_TRY(WM_CU(DeviceGet, &gpu->device, index));
    gpu->limits = (wm_gpu_limits){
        .sms = wm_gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        .shared_bytes =
            wm_gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        .memory_bytes_per_us = wm_gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) * 2e-3 *
                               wm_gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) /
                               8,
    };

    size_t memory_bytes;
    WM_TRY(WM_CU(DeviceTotalMem, &memory_bytes, gpu->device));
    gpu->info = (wm_device_info){.struct_size = sizeof gpu->info,
                                 .device = WM_DEVICE_CUDA,
                                 .index = index,
                                 .processors = gpu->limits.sms,
                                 .memory_bytes = (int64_t)memory_bytes};
    WM_TRY(WM_CU(DeviceGetName, gpu->info.name, sizeof gpu->info.name, gpu->device));
    return choose_family(gpu);
}

static wm_status equip(wm_gpu *gpu) {
    WM_TRY(WM_CU(MemAllocHost, (void **)&gpu->mailbox, WM_MAILBOX_COUNTS * sizeof *gpu->mailbox));
    return wm_load_modules(gpu);
}

static wm_status start(wm_gpu *gpu, int index) {
    WM_TRY(identify(gpu, index));
    WM_TRY(WM_CU(DevicePrimaryCtxRetain, &gpu->primary, gpu->device));

    uint64_t seed;
    if (getentropy(&seed, sizeof seed)) return wm_fail(WM_DEVICE_ERROR, "getentropy failed");
    atomic_init(&gpu->nonce, seed);

    const CUmemPoolProps pool = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = index}};
    cuuint64_t kept_bytes = KEPT_WORKSPACE_BYTES;
    WM_TRY(WM_CU(MemPoolCreate, &gpu->workspaces, &pool));
    WM_TRY(WM_CU(MemPoolSetAttribute, gpu->workspaces, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                 &kept_bytes));
    WM_RETURN_ON(gpu, equip(gpu));
}

wm_status wm_cuda_open(const wm_context_options *options, wm_context **context) {
    WM_TRY(wm_driver_load(options->index));
    wm_gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu) return wm_fail(WM_OUT_OF_MEMORY, "no host memory for a context");
    gpu->base.backend = &backend;
    pthread_mutex_init(&gpu->loading, NULL);

    /* Relaxed mode lets a program's first product be one that a graph is capturing. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    wm_cu.ThreadExchangeStreamCaptureMode(&mode);
    const wm_status status = start(gpu, options->index);
    if (status == WM_OK)
        *context = &gpu->base;
    else
        destroy(&gpu->base);
    wm_cu.ThreadExchangeStreamCaptureMode(&mode);
    return status;
}
