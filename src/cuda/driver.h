/* The CUDA driver, opened with dlopen so that the library loads without one. */
#ifndef WM_CUDA_DRIVER_H
#define WM_CUDA_DRIVER_H

#include <cuda.h>
#include <cudaTypedefs.h>

#include "core/error.h"

/* Each name without its "cu", and the version of its signature. */
#define WM_DRIVER_FUNCTIONS(X)                                                                     \
    X(Init, 2000)                                                                                  \
    X(DriverGetVersion, 2020)                                                                      \
    X(GetErrorString, 6000)                                                                        \
    X(DeviceGet, 2000)                                                                             \
    X(DeviceGetCount, 2000)                                                                        \
    X(DeviceGetName, 2000)                                                                         \
    X(DeviceGetAttribute, 2000)                                                                    \
    X(DeviceTotalMem, 3020)                                                                        \
    X(DevicePrimaryCtxRetain, 7000)                                                                \
    X(DevicePrimaryCtxRelease, 11000)                                                              \
    X(CtxGetCurrent, 4000)                                                                         \
    X(CtxPushCurrent, 4000)                                                                        \
    X(CtxPopCurrent, 4000)                                                                         \
    X(ThreadExchangeStreamCaptureMode, 10010)                                                      \
    X(ModuleLoadData, 2000)                                                                        \
    X(ModuleUnload, 2000)                                                                          \
    X(ModuleGetFunction, 2000)                                                                     \
    X(FuncSetAttribute, 9000)                                                                      \
    X(LaunchKernelEx, 11060)                                                                       \
    X(TensorMapEncodeTiled, 12000)                                                                 \
    X(MemAlloc, 3020)                                                                              \
    X(MemFree, 3020)                                                                               \
    X(MemAllocHost, 3020)                                                                          \
    X(MemFreeHost, 2000)                                                                           \
    X(MemcpyAsync, 4000)                                                                           \
    X(MemsetD8Async, 3020)                                                                         \
    X(MemPoolCreate, 11020)                                                                        \
    X(MemPoolDestroy, 11020)                                                                       \
    X(MemPoolSetAttribute, 11020)                                                                  \
    X(MemAllocFromPoolAsync, 11020)                                                                \
    X(MemFreeAsync, 11020)                                                                         \
    X(StreamSynchronize, 2000)

typedef struct wm_driver {
#define WM_MEMBER(name, version) PFN_cu##name##_v##version name;
    WM_DRIVER_FUNCTIONS(WM_MEMBER)
#undef WM_MEMBER
    int version;
} wm_driver;

/* Valid once wm_driver_load has succeeded. */
extern wm_driver wm_cu;

/* A failure names the GPU that was wanted. */
wm_status wm_driver_load(int for_index);

/* WM_OK for CUDA_SUCCESS; else records the driver's message, after what was being done. */
wm_status wm_driver_status(CUresult result, const char *doing);

#define WM_CU(name, ...) wm_driver_status(wm_cu.name(__VA_ARGS__), "cu" #name)

#endif
