#include "cuda/modules.h"

/* Embedded by cmake/kernels.cmake. */
#define WM_DECLARE(module) extern const char wm_sm80_##module[], wm_sm90_##module[];
WM_HELPER_MODULES(WM_DECLARE)

static wm_status allow_all_shared_memory(const wm_gpu *gpu, CUfunction kernel) {
    return WM_CU(FuncSetAttribute, kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 wm_gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
}

/* An SM changes its split between L1 and shared memory only when idle, so kernels can overlap only
 * if they ask for the same one. */
static wm_status take_all_shared_memory(const wm_gpu *gpu, CUfunction kernel) {
    WM_TRY(allow_all_shared_memory(gpu, kernel));
    return WM_CU(FuncSetAttribute, kernel, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                 CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
}

static wm_status load_module(wm_gpu *gpu, int number, const void *image) {
    if (gpu->modules[number]) return WM_OK;
    CUmodule module;
    const CUresult result = wm_cu.ModuleLoadData(&module, image);
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        return wm_fail(WM_UNSUPPORTED,
                       "the driver must compile the kernels for %s, which needs one for CUDA %d.%d "
                       "or later; it is for %d.%d",
                       gpu->info.name, CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10,
                       wm_cu.version / 1000, wm_cu.version % 1000 / 10);
    WM_TRY(wm_driver_status(result, "cuModuleLoadData"));
    gpu->modules[number] = module;
    return WM_OK;
}

static wm_status load_gemm(wm_gpu *gpu, int row) {
    if (gpu->gemm[row]) return WM_OK;
    const int number = WM_FIRST_GEMM_MODULE + row;
    CUfunction kernel;
    WM_TRY(load_module(gpu, number, wm_gemm_kernels[row].image));
    WM_TRY(WM_CU(ModuleGetFunction, &kernel, gpu->modules[number], wm_gemm_kernels[row].name));
    WM_TRY(take_all_shared_memory(gpu, kernel));
    gpu->gemm[row] = kernel;
    return WM_OK;
}

wm_status wm_load_modules(wm_gpu *gpu) {
    const bool portable = gpu->limits.portable;
#define WM_LOAD(module)                                                                            \
    WM_TRY(load_module(gpu, WM_MODULE_##module, portable ? wm_sm80_##module : wm_sm90_##module));
    WM_HELPER_MODULES(WM_LOAD)
#define WM_FIND(module, name)                                                                      \
    WM_TRY(WM_CU(ModuleGetFunction, &gpu->name, gpu->modules[WM_MODULE_##module], #name));         \
    if (WM_MODULE_##module < WM_MODULE_convert) WM_TRY(take_all_shared_memory(gpu, gpu->name));
    WM_HELPER_KERNELS(WM_FIND)
    for (int i = 0; i < WM_SLICE_KERNELS; i++) {
        WM_TRY(WM_CU(ModuleGetFunction, &gpu->slices[i], gpu->modules[WM_MODULE_slices],
                     wm_slice_kernels[i].name));
        WM_TRY(WM_CU(ModuleGetFunction, &gpu->cut_slices[i], gpu->modules[WM_MODULE_slices],
                     wm_slice_kernels[i].cut_name));
        WM_TRY(allow_all_shared_memory(gpu, gpu->cut_slices[i]));
    }

    if (portable && wm_gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) > 8)
        return WM_OK;
    for (int row = 0; row < wm_gemm_kernel_count; row++)
        if (wm_most_stages(&gpu->limits, wm_gemm_kernels[row].tile)) WM_TRY(load_gemm(gpu, row));
    return WM_OK;
}

wm_status wm_find_gemm(wm_gpu *gpu, int row, CUfunction *kernel) {
    *kernel = gpu->gemm[row];
    if (*kernel) return WM_OK;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED; /* a graph may be capturing */
    wm_cu.ThreadExchangeStreamCaptureMode(&mode);
    pthread_mutex_lock(&gpu->loading);
    const wm_status status = load_gemm(gpu, row);
    pthread_mutex_unlock(&gpu->loading);
    wm_cu.ThreadExchangeStreamCaptureMode(&mode);
    *kernel = gpu->gemm[row];
    return status;
}
