/* The CPU offers the kernels that its processor can run. The other tests then force each in turn.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/sparse.h"

static bool is_offered(const char *prefix, product spec) {
    spec.m = spec.n = 8, spec.k = 128;
    fixture f = fixture_create(spec);
    const candidates found = fixture_candidates(&f, (wm_options){0}, EACH_KERNEL);
    bool offered = false;
    FOR_EACH_CANDIDATE (kernel, found)
        offered |= strncmp(kernel->name, prefix, strlen(prefix)) == 0;
    free(found.list);
    fixture_destroy(&f);
    return offered;
}

/* Returns `has`. */
static bool check_offer(const char *prefix, bool has) {
    CHECK(is_offered(prefix, (product){0}) == has, "FP4 kernels %s* are %s", prefix,
          has ? "missing" : "offered");
    CHECK(is_offered(prefix, (product){.a = {WM_BF16}, .b = {WM_BF16}}) == has,
          "dense kernels %s* are %s", prefix, has ? "missing" : "offered");
    return has;
}

static bool check_set(const char *name, bool has) {
    char prefix[32];
    snprintf(prefix, sizeof prefix, "%s_sparse_", name);
    static const pieces sizes[] = {{WM_F32, 8, 32}, {WM_F16, 0, 16}};
    FOR_EACH (size, sizes)
        CHECK(is_offered(prefix, sparse((product){0}, *size)) == has, "kernels %s* are %s", prefix,
              has ? "missing" : "offered");
    return check_offer(name, has);
}

TEST(each_instruction_set_of_the_processor_is_offered, CPU | SMALL) {
    const char *best = "portable";
    check_set("portable", true);
#ifdef __x86_64__
    if (check_set("avx2", __builtin_cpu_supports("avx2"))) best = "avx2";
    if (check_set("avx512", __builtin_cpu_supports("avx512bw"))) best = "avx512";
    check_offer("avx512_bf16_", __builtin_cpu_supports("avx512bf16"));
#elif defined __aarch64__
    if (check_set("neon", true)) best = "neon";
#endif
    CHECK(strcmp(suite.device.architecture, best) == 0, "the architecture is %s, not %s",
          suite.device.architecture, best);
}

TEST(bf16_kernels_take_just_the_operands_that_are_exact_in_it, CPU) {
    static const struct {
        product spec;
        bool is_exact;
    } cases[] = {
        {{.a = {WM_MXFP4}, .b = {WM_NVFP4}}, true},
        {{.a = {WM_E4M3}, .b = {WM_E5M2}}, true},
        {{.a = {WM_F16}, .b = {WM_NVFP4}}, false},
        {{.a = {WM_F32}, .b = {WM_E4M3}}, false},
        {{.a = {WM_E4M3, SCALES_1X128}, .b = {WM_E4M3}}, false},
        {{.b = {WM_E4M3, SCALES_128X128}}, false},
        {{.b = {WM_E4M3}, .b2 = {WM_E4M3, SCALES_128X128}, .gating = SEPARATE}, false},
    };
    if (!is_offered("avx512_bf16_", (product){0})) {
        skip_test("the processor has no AVX512-BF16");
        return;
    }
    FOR_EACH (each, cases)
        CHECK(is_offered("avx512_bf16_", each->spec) == each->is_exact, "they are %s",
              each->is_exact ? "missing" : "offered");
}
