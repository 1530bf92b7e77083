#include "core/routes.h"

#include <math.h>

#include "core/error.h"
#include "core/problem.h"
#include "formats/convert_sparse.h"

enum { MOST_GROWTH = 32, ALWAYS_EXPANDED_BYTES = 64 << 20 };
enum { PRODUCTS_PER_COPY = 128 }; /* as long as gathering a value takes a CPU; a GPU does more */
enum { UNCAPPED_US = 20 };        /* of arithmetic, which is too brief for power to limit */

/* ---- Expansion ------------------------------------------------------------------------------- */

static double expanded_bytes(const wm_layout *sparse, int64_t columns) {
    return (double)sparse->sparsity.rows * (double)wm_copy_row_bytes(sparse->type, columns);
}

static bool may_expand_to(const wm_layout *sparse, int64_t columns) {
    const wm_sections at = wm_sections_of(sparse);
    const double bytes = expanded_bytes(sparse, columns);
    return bytes <= ALWAYS_EXPANDED_BYTES || bytes <= MOST_GROWTH * (double)at.dense_copy;
}

bool wm_may_expand(const wm_layout *sparse) {
    return may_expand_to(sparse, wm_live_length(&sparse->sparsity));
}

static bool has_dead_columns(const wm_matrix *key) {
    return key->layout.sparsity.live_columns < wm_piece_column_count(&key->layout.sparsity);
}

wm_matrix wm_live_columns_at(const wm_matrix *operand, const wm_matrix *key, void *data) {
    const wm_type type = operand->layout.type;
    const int64_t columns = wm_live_length(&key->layout.sparsity);
    return (wm_matrix){.struct_size = sizeof(wm_matrix),
                       .batch = 1,
                       .rows = operand->rows,
                       .columns = columns,
                       .layout = {.type = type,
                                  .row_stride = wm_copy_row_bytes(type, columns),
                                  .column_stride = wm_float_bytes(type),
                                  .facts.alignment_bytes = WM_SPARSE_ALIGNMENT},
                       .data = data};
}

wm_status wm_expand(wm_context *context, const wm_matrix *from, const wm_matrix *key,
                    const wm_matrix *to, wm_stream stream) {
    if (to->rows == 0 || to->columns == 0) return WM_OK;
    wm_expansion job = {.from = *from, .to = *to, .run_columns = 1};
    if (wm_is_sparse(&from->layout)) job.pieces = wm_prepared_at(&from->layout, from->data).pieces;
    if (key && has_dead_columns(key)) {
        job.runs = wm_prepared_at(&key->layout, key->data).live_columns;
        job.run_columns = key->layout.sparsity.piece_columns;
    }
    return context->backend->sparse->expand(context, &job, stream);
}

/* ---- The dense route ------------------------------------------------------------------------- */

typedef enum supply { IN_PLACE, DENSE_COPY, EXPANDED } supply;

typedef struct dense_route {
    wm_problem problem;
    wm_matrix given[2], dense[2]; /* A and B */
    supply supplies[2];
    int key;
    bool is_whole;                           /* it keeps the key's dead columns */
    size_t workspace_at[2], workspace_bytes; /* of the expansions, which come first */
} dense_route;

static int64_t live_length(const wm_layout *layout) {
    return wm_is_sparse(layout) ? wm_live_length(&layout->sparsity) : INT64_MAX;
}

/* The operand whose live columns the product takes. */
static wm_matrix key_of(const dense_route *route) {
    wm_matrix key = route->given[route->key];
    wm_sparsity *s = &key.layout.sparsity;
    if (route->is_whole) s->live_columns = (int32_t)wm_piece_column_count(s);
    return key;
}

/* Whether gathering a dense operand's live columns would cost more than expanding all of the sparse
 * one, and multiplying by its zeros. It stays so as the dense one grows. */
static bool dead_columns_are_cheaper(const wm_problem *p) {
    if (wm_is_sparse(&p->a) && wm_is_sparse(&p->b)) return false;
    const wm_layout *sparse = wm_is_sparse(&p->a) ? &p->a : &p->b;
    const double rows = sparse->sparsity.rows, dense_rows = (double)(sparse == &p->a ? p->n : p->m);
    const double k = (double)p->k, live = (double)live_length(sparse);
    return live < k && may_expand_to(sparse, p->k) &&
           dense_rows * (live - rows * (k - live) / PRODUCTS_PER_COPY) > rows * k;
}

/* It has no addresses. */
static dense_route lay_out_route(const wm_problem *p, bool is_whole) {
    dense_route route = {.problem = *p,
                         .given = {{.rows = p->m, .columns = p->k, .layout = p->a},
                                   {.rows = p->n, .columns = p->k, .layout = p->b}},
                         .key = live_length(&p->b) < live_length(&p->a),
                         .is_whole = is_whole};
    const wm_matrix key = key_of(&route);
    for (int side = 0; side < 2; side++) {
        const wm_layout *layout = &route.given[side].layout;
        const bool columns_suit = side == route.key ? !is_whole : !has_dead_columns(&key);
        route.supplies[side] = columns_suit && !wm_is_sparse(layout)             ? IN_PLACE
                               : columns_suit && layout->sparsity.has_dense_copy ? DENSE_COPY
                                                                                 : EXPANDED;
        route.dense[side] = route.supplies[side] == IN_PLACE
                                ? route.given[side]
                                : wm_live_columns_at(&route.given[side], &key, NULL);
        route.workspace_at[side] = route.workspace_bytes;
        if (route.supplies[side] == EXPANDED)
            route.workspace_bytes += route.dense[side].rows * route.dense[side].layout.row_stride;
    }
    route.problem.k = route.dense[route.key].columns;
    route.problem.a = route.dense[0].layout, route.problem.b = route.dense[1].layout;
    if (route.supplies[1] == EXPANDED) route.problem.constant_weights = false;
    return route;
}

static dense_route dense_route_of(const wm_problem *p) {
    return lay_out_route(p, dead_columns_are_cheaper(p));
}

/* A kernel's name is taken as leave to expand anything, but only a dense kernel will answer. */
static bool is_open(const dense_route *route, const wm_options *options) {
    for (int side = 0; side < 2; side++) {
        const wm_layout *layout = &route->given[side].layout;
        if (wm_is_sparse(layout) && route->supplies[side] == EXPANDED && !options->kernel &&
            !may_expand_to(layout, route->problem.k))
            return false;
    }
    return true;
}

typedef struct detour {
    const dense_route *route;
    const wm_sparse_backend *backend;
    wm_choice_visitor *visit;
    void *state;
} detour;

/* It comes from the whole time, so that the kernels rank as they do for a plain matrix. */
static double power_capped_us(const wm_kernel_info *dense) {
    return fmax(dense->predicted_us - dense->memory_us - UNCAPPED_US, 0);
}

static void visit_with_expansions(void *state, const wm_choice *dense) {
    const detour *way = state;
    const int expansions =
        (way->route->supplies[0] == EXPANDED) + (way->route->supplies[1] == EXPANDED);
    wm_choice choice = *dense;
    choice.info.workspace_bytes += way->route->workspace_bytes;
    if (choice.info.launches) choice.info.launches += expansions;
    if (way->route->problem.a.type != WM_F32)
        choice.info.predicted_us -= way->backend->zeros_save * power_capped_us(&dense->info);
    choice.info.predicted_us +=
        expansions * way->backend->expansion_us +
        (double)way->route->workspace_bytes / way->backend->expanded_bytes_per_us;
    way->visit(way->state, &choice);
}

wm_status wm_visit_dense_route(const wm_context *context, const wm_problem *problem,
                               const wm_options *options, wm_choice_visitor *visit, void *state) {
    const wm_backend *backend = context->backend;
    const dense_route route = dense_route_of(problem);
    if (!is_open(&route, options)) return WM_OK;
    detour way = {&route, backend->sparse, visit, state};
    return backend->candidates(context, &route.problem, options, visit_with_expansions, &way);
}

static wm_status run_dense_route(wm_context *context, const wm_problem *problem,
                                 const wm_choice *choice, const wm_args *args,
                                 const wm_launch *launch) {
    dense_route route = dense_route_of(problem);
    route.given[0].data = (void *)args->a.data, route.given[1].data = (void *)args->b.data;
    const wm_matrix key = key_of(&route);
    for (int side = 0; side < 2; side++) {
        const wm_matrix *given = &route.given[side];
        wm_matrix *dense = &route.dense[side];
        dense->data = given->data;
        if (route.supplies[side] == DENSE_COPY)
            dense->data = wm_prepared_at(&given->layout, given->data).dense_copy;
        if (route.supplies[side] != EXPANDED || dense->columns == 0) continue;
        dense->data = (char *)launch->workspace + route.workspace_at[side];
        WM_TRY(wm_expand(context, given, &key, dense, launch->stream));
    }
    wm_args dense_args = *args;
    dense_args.a.data = route.dense[0].data, dense_args.b.data = route.dense[1].data;
    wm_launch rest = *launch;
    if (route.workspace_bytes) rest.workspace = (char *)launch->workspace + route.workspace_bytes;
    rest.workspace_bytes -= route.workspace_bytes;
    wm_choice dense_choice = *choice;
    dense_choice.info.workspace_bytes -= route.workspace_bytes;
    return context->backend->run(context, &route.problem, &dense_choice, &dense_args, &rest);
}

/* ---- Both ------------------------------------------------------------------------------------ */

/* Which pieces are skipped, and so the order of the sums, depends on a row's neighbours. */
wm_status wm_visit_routes(const wm_context *context, const wm_problem *problem,
                          const wm_options *options, wm_choice_visitor *visit, void *state) {
    const wm_backend *backend = context->backend;
    if (!wm_has_sparse_operand(problem))
        return backend->candidates(context, problem, options, visit, state);
    if (options->batch_invariant)
        return wm_fail(WM_UNSUPPORTED, "options.batch_invariant is set, but an operand is sparse");
    backend->sparse->candidates(context, problem, options, visit, state);
    return wm_visit_dense_route(context, problem, options, visit, state);
}

bool wm_route_is_open(const wm_problem *problem, const wm_options *options,
                      const wm_choice *choice) {
    if (choice->skips_zeros || !wm_has_sparse_operand(problem)) return true;
    const dense_route route = dense_route_of(problem);
    return is_open(&route, options);
}

typedef struct needs {
    size_t sparse_bytes;
    bool has_dense_kernel;
} needs;

static void add_need(void *state, const wm_choice *choice) {
    needs *so_far = state;
    so_far->has_dense_kernel |= !choice->skips_zeros;
    if (choice->skips_zeros && choice->info.workspace_bytes > so_far->sparse_bytes)
        so_far->sparse_bytes = choice->info.workspace_bytes;
}

size_t wm_bound_routes(const wm_context *context, const wm_problem *problem,
                       const wm_options *options) {
    const wm_backend *backend = context->backend;
    if (!wm_has_sparse_operand(problem)) return backend->workspace_bound(context, problem, options);
    needs found = {0};
    wm_visit_routes(context, problem, options, add_need, &found);
    if (!found.has_dense_kernel) return found.sparse_bytes;
    size_t most = found.sparse_bytes;
    /* A smaller m may drop the dead columns that this one keeps. */
    for (int is_whole = 0; is_whole <= dead_columns_are_cheaper(problem); is_whole++) {
        const dense_route route = lay_out_route(problem, is_whole);
        const size_t bytes =
            route.workspace_bytes + backend->workspace_bound(context, &route.problem, options);
        if (bytes > most) most = bytes;
    }
    return most;
}

wm_status wm_run_route(wm_context *context, const wm_problem *problem, const wm_choice *choice,
                       const wm_args *args, const wm_launch *launch) {
    const wm_backend *backend = context->backend;
    if (choice->skips_zeros) return backend->sparse->run(context, problem, choice, args, launch);
    if (wm_has_sparse_operand(problem))
        return run_dense_route(context, problem, choice, args, launch);
    return backend->run(context, problem, choice, args, launch);
}
