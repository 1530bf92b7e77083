/* A back end's products, as the rest of the library plans and runs them.
 *
 * A product with a sparse operand has two routes. One is the back end's sparse kernels. The other
 * is its dense ones, on only the live columns of the key: the sparse operand that has fewer. So
 * when all bands share one pattern, the job is a shorter dense product. An operand that does not
 * already lie as that product needs is first expanded into the workspace. A small key keeps its
 * dead columns, so that a large dense operand stays in place. */
#ifndef WM_CORE_ROUTES_H
#define WM_CORE_ROUTES_H

#include "core/backend.h"

/* As wm_backend's candidates, workspace_bound and run. */
wm_status wm_visit_routes(const wm_context *context, const wm_problem *problem,
                          const wm_options *options, wm_choice_visitor *visit, void *state);
size_t wm_bound_routes(const wm_context *context, const wm_problem *problem,
                       const wm_options *options);
wm_status wm_run_route(wm_context *context, const wm_problem *problem, const wm_choice *choice,
                       const wm_args *args, const wm_launch *launch);

/* The dense route's candidates alone, for a product that has a sparse operand. */
wm_status wm_visit_dense_route(const wm_context *context, const wm_problem *problem,
                               const wm_options *options, wm_choice_visitor *visit, void *state);

/* Whether `options` would offer the route of a choice that was found by its name. */
bool wm_route_is_open(const wm_problem *problem, const wm_options *options,
                      const wm_choice *choice);

/* Whether a sparse operand is small enough, or dense enough, to be expanded unasked. */
bool wm_may_expand(const wm_layout *sparse);

/* A row-major matrix at `data`, for the columns of `operand` that are live in `key`. */
wm_matrix wm_live_columns_at(const wm_matrix *operand, const wm_matrix *key, void *data);

/* Writes `from`, dense or sparse, to a dense matrix: the columns live in `key`, or all if NULL. */
wm_status wm_expand(wm_context *context, const wm_matrix *from, const wm_matrix *key,
                    const wm_matrix *to, wm_stream stream);

#endif
