/* Planning and running products. */
#include <math.h>
#include <stdlib.h>

#include "api/plan.h"
#include "core/check.h"
#include "core/error.h"
#include "core/layout.h"
#include "core/problem.h"
#include "core/request.h"
#include "core/routes.h"
#include "core/sized.h"
#include "tune/tuned.h"

static wm_status open_request(const wm_context *context, const wm_problem *problem,
                              const wm_options *options, wm_request *request) {
    WM_TRY(wm_check_present("context", context));
    return wm_request_open(problem, options, request);
}

wm_status wm_candidate(const wm_context *context, const wm_problem *problem,
                       const wm_options *options, size_t rank, wm_kernel_info *kernel) {
    wm_request request;
    WM_TRY(open_request(context, problem, options, &request));
    wm_choice choice;
    const wm_status status =
        wm_tuned_ranked(context, request.problem, request.options, rank, &choice);
    wm_request_close(&request);
    return status == WM_OK ? wm_report_kernel(&choice.info, kernel) : status;
}

wm_status wm_plan_create(wm_context *context, const wm_problem *problem, const wm_options *options,
                         wm_plan **plan) {
    WM_TRY(wm_check_present("plan", plan));
    *plan = NULL;
    wm_request request;
    WM_TRY(open_request(context, problem, options, &request));
    wm_choice choice;
    wm_status status = wm_tuned_best(context, request.problem, request.options, &choice);
    if (status == WM_OK) status = wm_plan_of_product(context, request.problem, &choice, plan);
    wm_request_close(&request);
    return status;
}

wm_status wm_workspace_bound(const wm_context *context, const wm_problem *problem,
                             const wm_options *options, size_t *bytes) {
    WM_TRY(wm_check_present("bytes", bytes));
    wm_request request;
    WM_TRY(open_request(context, problem, options, &request));
    wm_choice choice; /* a request with no plan has no bound */
    const wm_status status = wm_tuned_best(context, request.problem, request.options, &choice);
    if (status == WM_OK)
        *bytes = wm_all_empty(request.problem)
                     ? 0
                     : wm_bound_routes(context, request.problem, request.options);
    wm_request_close(&request);
    return status;
}

wm_status wm_save_winner(const wm_context *context, const wm_problem *problem,
                         const wm_options *options, const wm_kernel_info *kernel,
                         double measured_us) {
    WM_TRY(wm_check_input("kernel", kernel, sizeof *kernel));
    if (!isfinite(measured_us) || measured_us < 0)
        return wm_fail(WM_INVALID, "measured_us is %g; it must be finite and not negative",
                       measured_us);
    wm_request request;
    WM_TRY(open_request(context, problem, options, &request));
    const wm_status status =
        wm_tuned_save(context, request.problem, request.options, kernel, measured_us);
    wm_request_close(&request);
    return status;
}

static wm_status run(wm_context *context, const wm_problem *problem, const wm_choice *choice,
                     const wm_args *args, const wm_launch *launch) {
    const int count = wm_member_count(problem);
    if (count == 1 || args->struct_size == sizeof *args)
        return wm_run_route(context, problem, choice, args, launch);
    /* A newer header's array has another stride. */
    wm_args *known = malloc(count * sizeof *known);
    if (!known) return wm_fail(WM_OUT_OF_MEMORY, "no host memory for a list of args");
    for (int i = 0; i < count; i++) known[i] = *(const wm_args *)wm_element(args, i);
    const wm_status status = wm_run_route(context, problem, choice, known, launch);
    free(known);
    return status;
}

wm_status wm_run(const wm_plan *plan, const wm_args *args, const wm_launch *launch) {
    WM_TRY(wm_check_present("plan", plan));
    if (plan->layer)
        return wm_fail(WM_INVALID, "plan is a mixture-of-experts layer's; run it with wm_moe_run");
    if (!launch) launch = &wm_no_workspace;
    WM_TRY(wm_check_array("args", args, plan->problem->list_length, sizeof *args));
    WM_TRY(wm_check_each_args(plan->problem, args));
    WM_TRY(wm_check_launch(launch, plan->choice.info.workspace_bytes));
    if (wm_all_empty(plan->problem)) return WM_OK;
    return run(plan->context, plan->problem, &plan->choice, args, launch);
}

static void find_alignments(wm_problem *problem, const wm_args *args) {
    problem->a.facts.alignment_bytes = wm_alignment_of(args->a.data);
    problem->b.facts.alignment_bytes = wm_alignment_of(args->b.data);
    problem->b2.facts.alignment_bytes = wm_alignment_of(args->b2.data);
    problem->bias.facts.alignment_bytes = wm_alignment_of(args->bias);
    problem->bias2.facts.alignment_bytes = wm_alignment_of(args->bias2);
    problem->c.facts.alignment_bytes = wm_alignment_of(args->c);
    problem->d.facts.alignment_bytes = wm_alignment_of(args->d);
}

static wm_status plan_and_run(wm_context *context, const wm_request *request, const wm_args *args,
                              wm_stream stream) {
    wm_problem *problem = request->problem;
    WM_TRY(wm_check_array("args", args, problem->list_length, sizeof *args));
    for (int i = 0; i < wm_member_count(problem); i++)
        find_alignments(&problem[i], wm_element(args, i));
    WM_TRY(wm_check_each_args(problem, args));
    wm_choice choice;
    WM_TRY(wm_tuned_best(context, problem, request->options, &choice));
    if (wm_all_empty(problem)) return WM_OK;

    const wm_backend *backend = context->backend;
    wm_launch launch = {sizeof launch, stream, NULL, choice.info.workspace_bytes};
    choice.borrows = true;
    if (launch.workspace_bytes)
        WM_TRY(backend->borrow(context, launch.workspace_bytes, &launch.workspace, stream));
    const wm_status status = run(context, problem, &choice, args, &launch);
    if (launch.workspace) backend->give_back(context, launch.workspace, stream);
    return status;
}

wm_status wm_matmul(wm_context *context, const wm_problem *problem, const wm_args *args,
                    wm_stream stream) {
    wm_request request;
    WM_TRY(open_request(context, problem, NULL, &request));
    const wm_status status = plan_and_run(context, &request, args, stream);
    wm_request_close(&request);
    return status;
}
