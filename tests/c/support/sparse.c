#include "sparse.h"

#include <stdlib.h>
#include <string.h>

#include "dense.h"

static const struct {
    int few;
    pieces list[20]; /* the few come first */
} FAMILIES[] = {
    // clang-format off
    [SLICES] = {4, {{WM_F32, 8, 0}, {WM_F32, 0, 32}, {WM_F32, 64, 0}, {WM_F32, 0, 8},
                    {WM_F32, 32, 0}, {WM_F32, 0, 64}}},
    [JOINT_SLICES] = {4, {{WM_F32, 64, 32}, {WM_F32, 8, 32}, {WM_F32, 32, 8}, {WM_F32, 8, 8},
                          {WM_F32, 8, 64}, {WM_F32, 32, 32}, {WM_F32, 32, 64}, {WM_F32, 64, 8},
                          {WM_F32, 64, 64}}},
    [BLOCKS] = {6, {{WM_F16, 16, 0}, {WM_BF16, 0, 32}, {WM_BF16, 64, 0}, {WM_F16, 0, 128},
                    {WM_BF16, 128, 0}, {WM_F16, 0, 16}, {WM_F16, 32, 0}, {WM_F16, 0, 64},
                    {WM_BF16, 16, 0}, {WM_F16, 0, 32}, {WM_F16, 64, 0}, {WM_BF16, 0, 128},
                    {WM_F16, 128, 0}, {WM_BF16, 0, 16}, {WM_BF16, 32, 0}, {WM_BF16, 0, 64}}},
    [JOINT_BLOCKS] = {2, {{WM_F16, 16, 64}, {WM_BF16, 128, 32}, {WM_BF16, 16, 16}, {WM_F16, 16, 32},
                          {WM_BF16, 16, 128}, {WM_F16, 32, 16}, {WM_F16, 32, 32}, {WM_BF16, 32, 64},
                          {WM_F16, 32, 128}, {WM_BF16, 64, 16}, {WM_F16, 64, 32}, {WM_BF16, 64, 64},
                          {WM_F16, 64, 128}, {WM_F16, 128, 16}, {WM_BF16, 128, 64},
                          {WM_F16, 128, 128}}},
    // clang-format on
};

void run_family(void (*test)(pieces sizes), family which, pair_count count) {
    const pieces *list = FAMILIES[which].list;
    for (int i = 0; list[i].type && (count == EVERY_PIECE || i < FAMILIES[which].few); i++)
        test(list[i]);
}

product sparse(product spec, pieces sizes) {
    spec.a_pattern.piece = sizes.a;
    spec.b_pattern.piece = sizes.b;
    return dense(spec, &(pairing){{sizes.type}, {sizes.type}});
}

product patterned(product spec, pieces sizes, pattern how) {
    spec.a_pattern = spec.b_pattern = how;
    return sparse(spec, sizes);
}

bool skips_zeros(const wm_kernel_info *kernel) {
    return strstr(kernel->name, "sparse") || strstr(kernel->name, "slices");
}

void sparse_sweep(fixture *f, wm_options options, routes wanted) {
    const candidates names = fixture_candidates(f, options, EACH_KERNEL);
    bool wants_dense = wanted & DENSE_ROUTE;
    FOR_EACH_CANDIDATE (kernel, names) {
        options.kernel = kernel->name;
        if (skips_zeros(kernel)) {
            if (wanted & SPARSE_KERNELS) fixture_sweep(f, options, EACH_CANDIDATE);
        } else if (wants_dense) {
            fixture_run(f, selecting(kernel));
            wants_dense = false;
        }
    }
    free(names.list);
}

void check_sparse(product spec) {
    fixture f = fixture_create(spec);
    sparse_sweep(&f, (wm_options){0}, BOTH_ROUTES);
    fixture_destroy(&f);
}
