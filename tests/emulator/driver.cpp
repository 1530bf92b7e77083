/* The driver of a small Hopper, or of a consumer card with the least shared memory of any. Its
 * memory is the heap, and work is done as it is queued. */
#include <cuda.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "machine.h"

struct CUgraph_st {
    std::vector<std::function<void()>> steps;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
    CUgraph capture;
};

namespace {

constexpr size_t MEMORY_BYTES = size_t{8} << 30;
constexpr int BLOCK_SHARED_BYTES = emulator::SHARED_BYTES - 1024;

const std::map<CUdevice_attribute, int> ATTRIBUTES = {
    {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, emulator::SMS},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, emulator::SHARED_BYTES},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, BLOCK_SHARED_BYTES},
    {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 2619000},
    {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120},
    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, WM_SM80 ? 12 : 9},
    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
};

char any_handle;
thread_local std::vector<CUcontext> contexts;

template <class T, class U> CUresult give(T *to, U value) {
    *to = (T)value;
    return CUDA_SUCCESS;
}

void *own_symbol(const std::string &name) {
    static void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    return dlsym(self, name.c_str());
}

bool captures(CUstream stream) { return stream && stream->capture; }

CUresult queue(CUstream stream, const std::function<void()> &work) {
    if (captures(stream))
        stream->capture->steps.push_back(work);
    else
        work();
    return CUDA_SUCCESS;
}

} // namespace

/* ---- The device and its context -------------------------------------------------------------- */

CUresult cuGetProcAddress(const char *name, void **function, int, cuuint64_t,
                          CUdriverProcAddressQueryResult *) {
    void *newer = own_symbol(std::string(name) + "_v2");
    return give(function, newer ? newer : own_symbol(name));
}

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) {
    return give(version, CUDA_VERSION / 1000 * 1000 + 990);
}
CUresult cuGetErrorString(CUresult, const char **text) {
    return give(text, "the emulator refused");
}
CUresult cuDeviceGet(CUdevice *device, int) { return give(device, 0); }
CUresult cuDeviceGetCount(int *count) { return give(count, 1); }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) { return give(bytes, MEMORY_BYTES); }

CUresult cuDeviceGetName(char *name, int length, CUdevice) {
    snprintf(name, length, WM_SM80 ? "Emulated GeForce" : "Emulated Hopper");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice) {
    return ATTRIBUTES.count(which) ? give(value, ATTRIBUTES.at(which)) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
    return give(context, &any_handle);
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) {
    return give(context, contexts.empty() ? nullptr : contexts.back());
}

CUresult cuCtxPushCurrent(CUcontext context) {
    contexts.push_back(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    *context = contexts.back();
    contexts.pop_back();
    return CUDA_SUCCESS;
}

/* ---- Kernels --------------------------------------------------------------------------------- */

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    const bool is_ptx = *static_cast<const char *>(image) == '.';
    return is_ptx ? CUDA_ERROR_JIT_COMPILER_NOT_FOUND : give(module, &any_handle);
}

CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule, const char *name) {
    void *kernel = own_symbol(std::string("emulated_") + name);
    return kernel ? give(function, kernel) : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **) {
    const auto *kernel = reinterpret_cast<const emulator::Kernel *>(function);
    emulator::Launch launch = {kernel,
                               nullptr,
                               {config->gridDimX, config->gridDimY, 1},
                               config->blockDimX,
                               config->sharedMemBytes,
                               1};
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            launch.cluster = config->attrs[i].value.clusterDim.x;
    if (contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
    if (WM_SM80 && config->numAttrs)
        emulator::fault("a portable kernel may overlap, or has a cluster");
    if (launch.grid.x - 1 >= INT32_MAX || launch.grid.y - 1 >= UINT16_MAX ||
        launch.grid.x % launch.cluster || launch.threads - 1 >= emulator::MOST_THREADS ||
        launch.shared_bytes > BLOCK_SHARED_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    std::vector<CUtensorMap> params(kernel->param_bytes / sizeof(CUtensorMap) + 1); /* aligned */
    memcpy(params.data(), arguments[0], kernel->param_bytes);
    return queue(config->hStream, [=]() mutable {
        launch.params = params.data();
        emulator::run(launch);
    });
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t, void *data,
                                const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *, CUtensorMapInterleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
    if (WM_SM80) return CUDA_ERROR_NOT_SUPPORTED;
    const uint32_t bytes = type == CU_TENSOR_MAP_DATA_TYPE_UINT8    ? 1
                           : type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2
                           : type == CU_TENSOR_MAP_DATA_TYPE_UINT64 ? 8
                                                                    : 4;
    const uint32_t width = box[0] * bytes, swizzle_bytes = swizzle ? 16 << swizzle : 0;
    const uint64_t both_strides = strides[0] | strides[1];
    if (!data || (reinterpret_cast<uintptr_t>(data) | both_strides | width) % 16 ||
        both_strides >> 40 || ((box[0] - 1) | (box[1] - 1)) >> 8 ||
        ((sizes[0] - 1) | (sizes[1] - 1) | (sizes[2] - 1)) >> 32 ||
        (swizzle_bytes && width != swizzle_bytes))
        return CUDA_ERROR_INVALID_VALUE;
    return give(reinterpret_cast<emulator::TensorMap *>(map),
                emulator::TensorMap{static_cast<uint8_t *>(data),
                                    {sizes[0], sizes[1], sizes[2]},
                                    {strides[0], strides[1]},
                                    {box[0], box[1]},
                                    bytes,
                                    swizzle_bytes,
                                    type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32});
}

/* ---- Memory ---------------------------------------------------------------------------------- */

CUresult cuMemAlloc(CUdeviceptr *memory, size_t bytes) {
    if (!bytes) return CUDA_ERROR_INVALID_VALUE;
    void *start;
    if (bytes > MEMORY_BYTES || posix_memalign(&start, 256, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    return give(memory, memset(start, emulator::POISON, bytes));
}

CUresult cuMemFree(CUdeviceptr memory) {
    free((void *)memory);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **memory, size_t bytes) {
    return cuMemAlloc((CUdeviceptr *)memory, bytes);
}
CUresult cuMemFreeHost(void *memory) { return cuMemFree((CUdeviceptr)memory); }

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return queue(stream, [=] { memmove((void *)to, (void *)from, bytes); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) {
    return queue(stream, [=] { memset((void *)to, byte, bytes); });
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *) {
    return give(pool, &any_handle);
}
CUresult cuMemPoolDestroy(CUmemoryPool) { return CUDA_SUCCESS; }
CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void *) { return CUDA_SUCCESS; }
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *memory, size_t bytes, CUmemoryPool, CUstream) {
    return cuMemAlloc(memory, bytes);
}

/* What a graph allocates is never freed. */
CUresult cuMemFreeAsync(CUdeviceptr memory, CUstream stream) {
    return captures(stream) ? CUDA_SUCCESS : cuMemFree(memory);
}

/* ---- Streams and graphs ---------------------------------------------------------------------- */

CUresult cuStreamCreate(CUstream *stream, unsigned) { return give(stream, new CUstream_st{}); }
CUresult cuStreamDestroy(CUstream stream) { return delete stream, CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) {
    return captures(stream) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *) { return CUDA_SUCCESS; }
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    return give(&stream->capture, new CUgraph_st);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    return give(graph, std::exchange(stream->capture, nullptr));
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *copy, CUgraph graph, unsigned long long) {
    return give(copy, new CUgraphExec_st{*graph});
}
CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return delete graph, CUDA_SUCCESS; }

CUresult cuGraphLaunch(CUgraphExec graph, CUstream) {
    for (const auto &step : graph->steps) step();
    return CUDA_SUCCESS;
}
