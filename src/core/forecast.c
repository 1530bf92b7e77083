#include "core/forecast.h"

#include <math.h>

#include "core/request.h"
#include "core/routes.h"
#include "core/sparsity.h"

/* With no partner named, the pieces are chosen for many rows. A dense copy is kept if that is a
 * near tie, which some fewer would lose, or if skipping clearly loses against the fewest. */
enum { MANY_ROWS = 4096, FEW_ROWS = 8 };
static const double NEAR_TIE = 0.95, CLEAR_LOSS = 1.1;

/* False if there is no such product. With a count of rows that is the smaller, the partner is taken
 * as A, where dense kernels serve few rows best. */
static bool meet_partner(const wm_layout *sparse, int64_t partner_rows, wm_problem *product) {
    const int64_t rows = sparse->sparsity.rows, k = sparse->sparsity.columns;
    const int64_t others = partner_rows ? partner_rows : MANY_ROWS;
    const bool is_b = partner_rows && partner_rows < rows;
    const wm_type type = sparse->type;
    if (rows == 0 || (double)others * (double)(rows + k) > WM_MAX_SPAN ||
        wm_problem_init(product, sizeof *product, is_b ? others : rows, is_b ? rows : others, k,
                        type, type, type) != WM_OK)
        return false;
    wm_layout *own = is_b ? &product->b : &product->a, *partner = is_b ? &product->a : &product->b;
    *own = *sparse;
    own->sparsity.has_dense_copy = true;
    partner->facts.alignment_bytes = product->d.facts.alignment_bytes = WM_SPARSE_ALIGNMENT;
    return true;
}

static void keep_fastest(void *state, const wm_choice *choice) {
    wm_kernel_info *fastest = state;
    if (choice->info.predicted_us < fastest->predicted_us) *fastest = choice->info;
}

static double skipping_us(const wm_context *context, const wm_layout *sparse, int64_t partner_rows,
                          const wm_options *options) {
    wm_problem product;
    wm_kernel_info fastest = {.predicted_us = INFINITY};
    if (meet_partner(sparse, partner_rows, &product))
        context->backend->sparse->candidates(context, &product, options, keep_fastest, &fastest);
    return fastest.predicted_us;
}

/* Only the live columns count. */
static wm_kernel_info fastest_dense(const wm_context *context, const wm_layout *sparse,
                                    int64_t partner_rows, const wm_options *options) {
    wm_problem product;
    wm_kernel_info fastest = {.predicted_us = INFINITY};
    if (meet_partner(sparse, partner_rows, &product))
        wm_visit_dense_route(context, &product, options, keep_fastest, &fastest);
    return fastest;
}

/* To weigh every split of every GPU kernel would outlast the search that this hides behind. So the
 * kernel is picked with no split, which is enough to find the tile that suits so few rows. */
static double few_dense_us(const wm_context *context, const wm_layout *sparse) {
    const wm_options uncut = {.cluster = 1, .split = 1};
    const wm_kernel_info picked = fastest_dense(context, sparse, FEW_ROWS, &uncut);
    const wm_options named = {.kernel = *picked.name ? picked.name : NULL};
    return fastest_dense(context, sparse, FEW_ROWS, &named).predicted_us;
}

void wm_forecast_skipping(wm_forecast *f, const wm_layout *sparse) {
    f->skipping_us = skipping_us(f->context, sparse, f->partner_rows, &wm_any_kernel);
}

void wm_forecast_dense(wm_forecast *f, const wm_layout *sparse) {
    f->dense_us = fastest_dense(f->context, sparse, f->partner_rows, &wm_any_kernel).predicted_us;
    if (!f->partner_rows) f->few_dense_us = few_dense_us(f->context, sparse);
}

/* The device idles meanwhile, so a likely split is tried before all of them. */
static bool loses_to_few_rows(const wm_forecast *f, const wm_layout *sparse) {
    const wm_options likely = {.split = 4};
    const double limit_us = CLEAR_LOSS * f->few_dense_us;
    return skipping_us(f->context, sparse, FEW_ROWS, &likely) > limit_us &&
           skipping_us(f->context, sparse, FEW_ROWS, &wm_any_kernel) > limit_us;
}

bool wm_needs_dense_copy(const wm_forecast *f, const wm_layout *sparse) {
    if (!wm_may_expand(sparse)) return false;
    if (f->partner_rows) return f->dense_us < f->skipping_us;
    return NEAR_TIE * f->dense_us < f->skipping_us || loses_to_few_rows(f, sparse);
}
