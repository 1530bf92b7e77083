/* A cache file in a folder of the test's own, and requests to keep in it. */
#pragma once

#include "harness.h"

/* Empties the folder, and returns the path of `name` in it. The next call reuses the text. */
const char *scratch_reset(const char *name);
const char *scratch_folder(void);

/* The file's text, until the next call. */
const char *read_text(const char *path);
void write_text(const char *path, const char *contents);

/* Replaces the first `old`, which must be there. */
void edit_text(const char *path, const char *old, const char *replacement);

/* On the suite's device. The program ends if that fails. */
wm_context *open_with(const char *cache_path);
wm_device_info info_of(const wm_context *context);

/* BF16 x NVFP4 to BF16, packed and aligned, with n = k = 4096. */
wm_problem linear_problem(int64_t m);
wm_problem gated_problem(int64_t m);

/* A candidate by the cost model alone. */
wm_kernel_info modelled(const wm_problem *problem, const wm_options *options, size_t rank);

/* Saves one of the cost model's candidates, and returns it. */
wm_kernel_info save_ranked(const char *path, const wm_problem *problem, const wm_options *options,
                           int rank);

/* Saves the cost model's runner-up, so that taking it shows, and returns it. */
wm_kernel_info save_runner_up(const char *path, const wm_problem *problem,
                              const wm_options *options);

wm_kernel_info planned(wm_context *context, const wm_problem *problem, const wm_options *options);

/* By a new context. */
wm_kernel_info planned_with(const char *path, const wm_problem *problem, const wm_options *options);

bool same_kernel(wm_kernel_info a, wm_kernel_info b);
