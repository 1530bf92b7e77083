#include "cuda/swap.h"

#include "core/problem.h"
#include "cuda/plan.h"

enum { LEAST_ROWS = 256, LEAST_ROWS_PER_COLUMN = 4 };

/* Measured on an H100. A swapped D is stored in scattered pieces, which takes a long K to repay; on
 * the tensor cores, where the sums are cheap and the tiles narrower, a much longer one. */
static bool is_narrow(const wm_problem *p, const wm_options *options) {
    const bool on_tensor_cores = p->b.type != WM_F32 || options->precision == WM_PRECISION_TF32 ||
                                 options->precision == WM_PRECISION_SPLIT;
    return on_tensor_cores ? p->n <= 64 && 8 * p->n < p->k : p->n < 512 && p->n <= p->k;
}

static bool has_bias(const wm_problem *problem) { return problem->bias.type != WM_NONE; }

/* A kernel's bias lies along n, so a swapped one has to take C's place, after the activation. */
static bool can_swap(const wm_problem *p, const wm_options *options) {
    return !wm_is_fp4(p->b.type) && !wm_is_fp8(p->b.type) && !wm_is_gated(p) && !p->grouped &&
           !p->list_length && !options->batch_invariant &&
           !(has_bias(p) && (wm_adds_c(p) || p->activation != WM_IDENTITY));
}

/* It stays so as m grows. */
static bool swaps(const wm_problem *p, const wm_options *options) {
    return is_narrow(p, options) && p->m >= wm_max(LEAST_ROWS, LEAST_ROWS_PER_COLUMN * p->n) &&
           can_swap(p, options);
}

static wm_layout transposed(wm_layout layout) {
    const int64_t row_stride = layout.row_stride;
    layout.row_stride = layout.column_stride, layout.column_stride = row_stride;
    return layout;
}

wm_problem wm_swapped_problem(const wm_problem *problem) {
    wm_problem p = *problem;
    if (has_bias(problem)) {
        p.c = problem->bias, p.c.row_stride = 0, p.beta = 1;
        p.bias = (wm_layout){0};
    }
    p.m = problem->n, p.a = problem->b;
    p.n = problem->m, p.b = problem->a;
    p.c = transposed(p.c), p.d = transposed(p.d);
    p.constant_weights = false;
    return p;
}

wm_args wm_swapped_args(const wm_problem *problem, const wm_args *args) {
    return (wm_args){sizeof *args, .a = args->b, .b = args->a,
                     .c = has_bias(problem) ? args->bias : args->c, .d = args->d};
}

typedef struct visitor {
    wm_choice_visitor *visit;
    void *state;
} visitor;

static void visit_swapped(void *state, const wm_choice *choice) {
    const visitor *outer = state;
    wm_choice swapped = *choice;
    swapped.swaps = true;
    swapped.info.tile_m = choice->info.tile_n, swapped.info.tile_n = choice->info.tile_m;
    outer->visit(outer->state, &swapped);
}

wm_status wm_oriented_candidates(const wm_gpu_limits *limits, const wm_problem *problem,
                                 const wm_options *options, wm_choice_visitor *visit, void *state) {
    if (!swaps(problem, options)) return wm_gpu_candidates(limits, problem, options, visit, state);
    const wm_problem swapped = wm_swapped_problem(problem);
    return wm_gpu_candidates(limits, &swapped, options, visit_swapped, &(visitor){visit, state});
}

size_t wm_oriented_workspace_bound(const wm_gpu_limits *limits, const wm_problem *problem,
                                   const wm_options *options) {
    const size_t as_given = wm_gpu_workspace_bound(limits, problem, options);
    if (!swaps(problem, options)) return as_given;
    wm_problem swapped = wm_swapped_problem(problem);
    wm_allow_for_any_rows(limits, &swapped.b);
    const size_t as_swapped = wm_gpu_workspace_bound(limits, &swapped, options);
    return as_swapped > as_given ? as_swapped : as_given;
}
