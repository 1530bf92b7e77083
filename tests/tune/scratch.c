#define _GNU_SOURCE
#include "scratch.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static char folder[256], text[1 << 18];

static void require(bool condition, const char *what) {
    if (condition) return;
    printf("failed: %s\n", what);
    exit(EXIT_FAILURE);
}

static int remove_entry(const char *path, const struct stat *facts, int type, struct FTW *where) {
    (void)facts, (void)type, (void)where;
    return remove(path);
}

static void remove_folder(void) { nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

const char *scratch_reset(const char *name) {
    static char path[sizeof folder + 64];
    if (folder[0])
        remove_folder();
    else
        atexit(remove_folder);
    snprintf(folder, sizeof folder, "%s/warpmul-test-XXXXXX", P_tmpdir);
    require(mkdtemp(folder) != NULL, folder);
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

const char *scratch_folder(void) { return folder; }

const char *read_text(const char *path) {
    FILE *file = fopen(path, "r");
    text[file ? fread(text, 1, sizeof text - 1, file) : 0] = '\0';
    if (file) fclose(file);
    return text;
}

void write_text(const char *path, const char *contents) {
    FILE *file = fopen(path, "w");
    require(file != NULL, path);
    fputs(contents, file);
    fclose(file);
}

void edit_text(const char *path, const char *old, const char *replacement) {
    const char *at = strstr(read_text(path), old);
    if (!CHECK(at, "no '%s' in:\n%s", old, text)) return;
    char *edited;
    require(asprintf(&edited, "%.*s%s%s", (int)(at - text), text, replacement, at + strlen(old)) >=
                0,
            "asprintf");
    write_text(path, edited);
    free(edited);
}

wm_context *open_with(const char *cache_path) {
    const wm_context_options options = {.struct_size = sizeof options,
                                        .device = suite.on_gpu ? WM_DEVICE_CUDA : WM_DEVICE_CPU,
                                        .cache_path = cache_path};
    wm_context *context;
    const wm_status status = wm_context_create(&options, &context);
    require(status == WM_OK, wm_last_error());
    return context;
}

wm_device_info info_of(const wm_context *context) {
    wm_device_info info = {.struct_size = sizeof info};
    CHECK_OK(wm_context_info(context, &info));
    return info;
}

wm_problem linear_problem(int64_t m) {
    wm_problem p;
    CHECK_OK(wm_problem_init(&p, sizeof p, m, 4096, 4096, WM_BF16, WM_NVFP4, WM_BF16));
    p.a.facts.alignment_bytes = p.b.facts.alignment_bytes = p.d.facts.alignment_bytes = 256;
    return p;
}

wm_problem gated_problem(int64_t m) {
    wm_problem problem = linear_problem(m);
    problem.b2 = problem.b;
    problem.activation = WM_SILU;
    return problem;
}

wm_kernel_info modelled(const wm_problem *problem, const wm_options *options, size_t rank) {
    static wm_context *uncached;
    if (!uncached) uncached = open_with("off");
    wm_kernel_info kernel = {.struct_size = sizeof kernel};
    CHECK_OK(wm_candidate(uncached, problem, options, rank, &kernel));
    return kernel;
}

wm_kernel_info save_ranked(const char *path, const wm_problem *problem, const wm_options *options,
                           int rank) {
    const wm_kernel_info kernel = modelled(problem, options, rank);
    wm_context *context = open_with(path);
    CHECK_OK(wm_save_winner(context, problem, options, &kernel, 12.5));
    wm_context_destroy(context);
    return kernel;
}

wm_kernel_info save_runner_up(const char *path, const wm_problem *problem,
                              const wm_options *options) {
    return save_ranked(path, problem, options, 1);
}

wm_kernel_info planned(wm_context *context, const wm_problem *problem, const wm_options *options) {
    wm_kernel_info kernel = {.struct_size = sizeof kernel};
    wm_plan *plan;
    if (CHECK_OK(wm_plan_create(context, problem, options, &plan)))
        CHECK_OK(wm_plan_info(plan, &kernel));
    wm_plan_destroy(plan);
    return kernel;
}

wm_kernel_info planned_with(const char *path, const wm_problem *problem,
                            const wm_options *options) {
    wm_context *context = open_with(path);
    const wm_kernel_info kernel = planned(context, problem, options);
    wm_context_destroy(context);
    return kernel;
}

bool same_kernel(wm_kernel_info a, wm_kernel_info b) {
    return strcmp(a.name, b.name) == 0 && a.strategy == b.strategy && a.stages == b.stages &&
           a.cluster == b.cluster && a.split == b.split;
}
