#include "requests.h"

#include <stdlib.h>

#include "core/request.h"
#include "numbers.h"

const wm_gpu_limits DEVICES[6] = {
    {.sms = 132, .shared_bytes = 228 << 10, .memory_bytes_per_us = 3.35e6},
    {.sms = 114, .shared_bytes = 228 << 10, .memory_bytes_per_us = 2.0e6},
    {.sms = 16, .shared_bytes = 228 << 10, .memory_bytes_per_us = 0.42e6},
    {108, 164 << 10, 2.0e6, .portable = true, .mma_clocks = 1},
    {128, 100 << 10, 1.0e6, .portable = true, .mma_clocks = 2},
    {132, 228 << 10, 3.35e6, .portable = true, .mma_clocks = 0.375},
};

const wm_options ANY_KERNEL = {.struct_size = sizeof ANY_KERNEL};

wm_problem product_of(int64_t m, int64_t n, int64_t k, wm_type a, wm_type b) {
    wm_problem problem;
    CHECK_OK(wm_problem_init(&problem, sizeof problem, m, n, k, a, b, WM_BF16));
    problem.a.facts.alignment_bytes = problem.b.facts.alignment_bytes = 256;
    problem.d.facts.alignment_bytes = 256;
    return problem;
}

typedef struct operands {
    const char *name;
    wm_type a, b;
    int a_alignment_bytes, scale_max;
    wm_precision precision;
    bool transposed, block_scaled;
} operands;

static const operands OPERANDS[] = {
    {"BF16 x NVFP4", WM_BF16, WM_NVFP4, 256},
    {"unaligned F16 x NVFP4", WM_F16, WM_NVFP4, 2},
    {"NVFP4 x NVFP4", WM_NVFP4, WM_NVFP4, 256},
    {"F16 x MXFP4", WM_F16, WM_MXFP4, 256, 127},
    {"BF16 x MXFP4 of unknown range", WM_BF16, WM_MXFP4, 256},
    {"F16 x MXFP4 of unknown range", WM_F16, WM_MXFP4, 256},
    {"BF16", WM_BF16, WM_BF16, 256},
    {"transposed F16", WM_F16, WM_F16, 256, .transposed = true},
    {"F16 x E4M3", WM_F16, WM_E4M3, 256},
    {"BF16 x block-scaled E4M3", WM_BF16, WM_E4M3, 256, .block_scaled = true},
    {"fast E4M3", WM_E4M3, WM_E4M3, 256, .precision = WM_PRECISION_FAST},
    {"unaligned F32", WM_F32, WM_F32, 4},
    {"TF32", WM_F32, WM_F32, 256, .precision = WM_PRECISION_TF32},
    {"split F32", WM_F32, WM_F32, 256, .precision = WM_PRECISION_SPLIT},
};

typedef struct kind {
    const char *name;
    int batch;
    bool gated, grouped, listed;
} kind;

static const kind KINDS[] = {
    {"linear", 1},
    {"gated", 1, .gated = true},
    {"batched", 5},
    {"grouped", 512, .grouped = true},
    {"gated and grouped", 8, .gated = true, .grouped = true},
    {"a list", 1, .listed = true},
};

typedef struct layer {
    int64_t n, k;
} layer;

static const layer LAYERS[] = {{1, 32},       {384, 0},     {1187, 736},   {4096, 7168},
                               {28672, 8192}, {237, 31936}, {12800, 16384}};
static const int64_t TOKENS[] = {1, 3, 16, 24, 100, 256, 333, 512, 6928, 8192};

static void transpose(wm_layout *layout, int64_t rows) {
    layout->row_stride = layout->column_stride;
    layout->column_stride *= rows;
}

static wm_problem member_of(const kind *how, const operands *types, int64_t m, layer size) {
    wm_problem problem = product_of(m, size.n, size.k, types->a, types->b);
    problem.a.facts.alignment_bytes = types->a_alignment_bytes;
    problem.b.facts.scale_min = problem.b.facts.scale_max = types->scale_max;
    if (types->transposed) transpose(&problem.a, m), transpose(&problem.b, size.n);
    if (types->block_scaled) problem.b.scale_layout = WM_SCALES_128X128;
    problem.batch = how->batch;
    problem.grouped = how->grouped;
    if (how->gated) problem.b2 = problem.b;
    if (how->grouped) wm_share_rows(&problem);
    return problem;
}

/* A list has an empty member, and one of a shape of its own. */
static request request_of(const wm_gpu_limits *device, const kind *how, const operands *types,
                          int64_t m, layer size) {
    request r = {device,
                 {member_of(how, types, m, size), member_of(how, types, 0, size),
                  member_of(how, types, 40, (layer){200, 96})},
                 types->precision};
    r.problem->list_length = how->listed ? LIST_LENGTH : 0;
    set_subject("%d SMs, %s, %s, %ldx%ldx%ld", device->sms, how->name, types->name, (long)m,
                (long)size.n, (long)size.k);
    return r;
}

void for_each_request(void (*check)(const request *)) {
    FOR_EACH (device, DEVICES)
        FOR_EACH (how, KINDS)
            FOR_EACH (types, OPERANDS)
                FOR_EACH (size, LAYERS)
                    FOR_EACH (m, TOKENS) {
                        const request r = request_of(device, how, types, *m, *size);
                        check(&r);
                    }
}

static wm_choice choices[8192];

static void keep(void *count, const wm_choice *choice) {
    size_t *kept = count;
    if (*kept == COUNT(choices)) abort();
    choices[(*kept)++] = *choice;
}

offer offer_for(const request *r, const wm_options *options) {
    size_t count = 0;
    wm_options precise = *options;
    precise.precision = r->precision;
    CHECK_OK(wm_gpu_candidates(r->device, r->problem, &precise, keep, &count));
    CHECK(count > 0, "no candidate");
    offer offered = {choices, choices + count, choices};
    FOR_EACH_CANDIDATE (choice, offered)
        if (choice->info.predicted_us < offered.best->info.predicted_us) offered.best = choice;
    return offered;
}
