/* Queues a planned product: the pre-pass, the product kernel, and for two-pass the gate. */
#include "cuda/operands.h"
#include "cuda/pre_pass.h"
#include "cuda/swap.h"

enum { GATE_THREADS = 128, MOST_BLOCK_ROWS = 65535 };

static wm_status queue_pre_pass(const wm_job *job) {
    const wm_problem *problem = job->problem;
    WM_TRY(wm_queue_weight_copies(job));
    if (!wm_prepares_x(&job->config) && !problem->grouped) return WM_OK;
    const wm_rows_to_prepare rows = wm_rows_of(job);
    const wm_routing routing = {.groups = problem->batch,
                                .rows = problem->m,
                                .group_ends = job->args->group_ends,
                                .tables = {wm_table_of(job)}};
    return wm_queue_prepare(job, &rows, problem->grouped ? &routing : NULL);
}

static wm_status queue_product(const wm_job *job, int first_side, const wm_result *result) {
    wm_gemm_params params = {0};
    WM_TRY(wm_set_gemm_params(&params, job, first_side, result));
    return wm_queue_gemm(job, job->config.deal.workers, &params);
}

static wm_status queue_two_pass(const wm_job *job, const wm_result *result) {
    const int64_t pitch = job->config.product_pitch, rows = job->problem->batch * job->problem->m;
    const float *products[2];
    for (int side = 0; side < 2; side++) {
        products[side] = (float *)(job->workspace + job->config.workspace.products[side]);
        const wm_result bare = {.m = result->m,
                                .n = result->n,
                                .d = {products[side], 4 * pitch * result->m, 4 * pitch, 4, WM_F32}};
        WM_TRY(queue_product(job, side, &bare));
    }
    const wm_gate_params params = {products[0], products[1], rows, pitch, *result};
    const wm_grid grid = {.blocks = wm_ceil_div(pitch / 4, GATE_THREADS),
                          .block_rows = wm_min(rows, MOST_BLOCK_ROWS),
                          .threads = GATE_THREADS,
                          .overlaps = true};
    return wm_gpu_launch(job->gpu, job->gpu->gate_products, grid, &params, job->stream);
}

static wm_status queue_all(wm_context *context, const wm_problem *problem, const wm_choice *choice,
                           const wm_args *args, const wm_launch *launch) {
    if (problem->list_length) return wm_queue_list(context, problem, choice, args, launch);
    const wm_job job =
        wm_job_of(context, problem, choice, args, wm_aligned_workspace(launch), launch->stream);
    const wm_result result = wm_result_of(problem, args);
    if (choice->borrows) WM_TRY(wm_clear_flags(&job));
    WM_TRY(queue_pre_pass(&job));
    return job.config.strategy == WM_TWO_PASS ? queue_two_pass(&job, &result)
                                              : queue_product(&job, 0, &result);
}

wm_status wm_gpu_run(wm_context *context, const wm_problem *problem, const wm_choice *choice,
                     const wm_args *args, const wm_launch *launch) {
    wm_problem swapped;
    wm_args swapped_args;
    if (choice->swaps) {
        swapped = wm_swapped_problem(problem), swapped_args = wm_swapped_args(problem, args);
        problem = &swapped, args = &swapped_args;
    }
    WM_RETURN_ON((wm_gpu *)context, queue_all(context, problem, choice, args, launch));
}
