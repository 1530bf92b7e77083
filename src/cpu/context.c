/* The CPU as a device. Its memory is the heap, and every call is finished when it returns. */
#include "cpu/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/error.h"
#include "cpu/cpu.h"

enum { ALIGNMENT_BYTES = 256 };

static wm_status allocate(wm_context *context, size_t bytes, void **memory) {
    (void)context;
    if (posix_memalign(memory, ALIGNMENT_BYTES, bytes) == 0) return WM_OK;
    *memory = NULL;
    return wm_fail(WM_OUT_OF_MEMORY, "out of host memory: cannot allocate %zu bytes", bytes);
}

static void release(wm_context *context, void *memory) {
    (void)context;
    free(memory);
}

static wm_status borrow(wm_context *context, size_t bytes, void **memory, wm_stream stream) {
    (void)stream;
    return allocate(context, bytes, memory);
}

static void give_back(wm_context *context, void *memory, wm_stream stream) {
    (void)stream;
    release(context, memory);
}

static wm_status copy(wm_context *context, void *to, const void *from, size_t bytes,
                      wm_stream stream) {
    (void)context, (void)stream;
    memmove(to, from, bytes);
    return WM_OK;
}

static wm_status synchronize(wm_context *context, wm_stream stream) {
    (void)context, (void)stream;
    return WM_OK;
}

static void describe(const wm_context *context, wm_device_info *info) {
    const wm_cpu *cpu = wm_cpu_of(context);
    info->device = WM_DEVICE_CPU;
    info->index = 0;
    info->processors = wm_cpu_threads(cpu);
    info->memory_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    wm_processor_name(info->name, sizeof info->name);
    snprintf(info->architecture, sizeof info->architecture, "%s", cpu->isas[0]->name);
}

static void destroy(wm_context *context) { free(context); }

static const wm_backend backend = {
    .destroy = destroy,
    .describe = describe,
    .alloc = allocate,
    .free = release,
    .copy = copy,
    .start_copy = copy,
    .sync = synchronize,
    .borrow = borrow,
    .give_back = give_back,
    .candidates = wm_cpu_candidates,
    .workspace_bound = wm_cpu_workspace_bound,
    .run = wm_cpu_run,
    .describe_moe = wm_cpu_describe_moe,
    .run_moe = wm_cpu_run_moe,
    .scan = wm_cpu_scan,
    .find_tensor_scale = wm_cpu_find_tensor_scale,
    .quantize = wm_cpu_quantize,
    .dequantize = wm_cpu_dequantize,
    .copy_scales = wm_cpu_copy_scales,
    .sparse = &wm_cpu_sparse,
};

wm_status wm_cpu_open(const wm_context_options *options, wm_context **context) {
    wm_cpu *cpu = aligned_alloc(_Alignof(wm_cpu), sizeof *cpu);
    if (!cpu) return wm_fail(WM_OUT_OF_MEMORY, "out of host memory: cannot allocate a context");
    cpu->base.backend = &backend;
    cpu->requested_threads = options->threads;
    cpu->isa_count = wm_find_isas(cpu->isas);
    wm_fill_fp4_tables(&cpu->nvfp4, WM_NVFP4);
    wm_fill_fp4_tables(&cpu->mxfp4, WM_MXFP4);
    *context = &cpu->base;
    return WM_OK;
}
