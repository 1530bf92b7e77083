#include "cuda/operands.h"

#include "core/error.h"
#include "core/problem.h"
#include "cuda/scales.h"
#include "cuda/tensor_map.h"

enum {
    SCALE_ELEMENT_BYTES = 8, /* the widest, since a box is 256 elements across at most */
    LONG_COLUMNS = 4096,     /* longer fetches suit DRAM, but delay the start and overrun a cut */
    MOST_DIRECT_TOKENS = 16, /* so few are stored sooner than TMA can be asked to */
};

bool wm_is_aligned(const void *data, int64_t batch, int64_t batch_stride, int64_t rows,
                   int64_t row_stride, unsigned bytes) {
    const uintptr_t strides = (batch > 1 ? batch_stride : 0) | (rows > 1 ? row_stride : 0);
    return ((uintptr_t)data | strides) % bytes == 0;
}

wm_floats wm_floats_of(const wm_layout *layout, const void *data) {
    if (layout->type == WM_NONE || !data) return (wm_floats){0};
    return (wm_floats){data, layout->batch_stride, layout->row_stride, layout->column_stride,
                       layout->type};
}

wm_floats wm_tensor_scales_of(const wm_layout *layout, const wm_operand *operand) {
    if (!wm_is_quantized(layout->type) || !operand->tensor_scale) return (wm_floats){0};
    return (wm_floats){operand->tensor_scale, layout->tensor_scale_batch_stride,
                       layout->tensor_scale_row_stride, 0, WM_F32};
}

/* A float or FP8 operand as TMA reaches it, in boxes one slab wide. */
static wm_boxed_matrix boxed_dense(wm_boxed_matrix m, int64_t column_stride, wm_route route,
                                   const wm_gpu_config *config, const void *copy, int box_rows) {
    const wm_tile tile = config->kernel->tile;
    if (route == WM_TRANSPOSED_IN_PLACE)
        m = wm_transposed(m, column_stride), box_rows = wm_tile_box_depth(tile);
    if (route == WM_BY_COPY) {
        m.data = copy;
        m.columns = config->padded_k << config->with_tails;
        m.row_stride = m.columns * m.element_bytes;
        m.batch_stride = m.batch > 1 ? m.rows * m.row_stride : 0;
    }
    m.box_rows = box_rows;
    m.box_columns = WM_SLAB_BYTES / m.element_bytes;
    m.swizzled = true;
    m.to_tf32 = tile.math == WM_MATH_tf32;
    return m;
}

static wm_scales block_scales_of(const wm_layout *layout, const void *scales) {
    return wm_has_block_scales(layout) ? wm_scales_of(layout, scales) : (wm_scales){0};
}

/* ---- Activations ----------------------------------------------------------------------------- */

wm_status wm_set_activations(wm_gemm_params *p, const wm_problem *problem, const wm_args *args,
                             const wm_gpu_config *config, const void *prepared) {
    const wm_tile tile = config->kernel->tile;
    wm_boxed_matrix x =
        wm_boxed_of(&problem->a, args->a.data, config->x_entries, problem->m, problem->k);
    x.element_bytes = wm_tile_x_value_bytes(tile);
    x = boxed_dense(x, problem->a.column_stride, config->x_route, config, prepared,
                    wm_tile_box_tokens(tile));
    p->x_type = problem->a.type;
    p->x_transposed = config->x_route == WM_TRANSPOSED_IN_PLACE;
    p->x_scales = block_scales_of(&problem->a, args->a.scales);
    p->x_is_shared = config->x_entries == 1;
    p->x_has_tails = config->with_tails;
    p->permutes_x = config->permutes;
    p->x_tensor_scale = wm_tensor_scales_of(&problem->a, &args->a);
    return wm_set_tensor_map(&p->x_map, &x, tile);
}

/* ---- Weights --------------------------------------------------------------------------------- */

static wm_weights weights_of(const wm_problem *problem, const wm_args *args, int side,
                             float shortfall) {
    const wm_layout *layout = side ? &problem->b2 : &problem->b;
    const wm_operand *operand = side ? &args->b2 : &args->b;
    return (wm_weights){
        .codes = operand->data,
        .batch_stride = layout->batch_stride,
        .row_stride = layout->row_stride,
        .scales = block_scales_of(layout, operand->scales),
        .alpha = (side ? problem->alpha2 : problem->alpha) * shortfall,
        .tensor_scale = wm_tensor_scales_of(layout, operand),
        .bias = side ? wm_floats_of(&problem->bias2, args->bias2)
                     : wm_floats_of(&problem->bias, args->bias),
    };
}

static wm_boxed_matrix boxed_codes(const wm_problem *problem, const wm_weights *w, wm_tile tile) {
    return (wm_boxed_matrix){.data = w->codes,
                             .element_bytes = 1,
                             .batch = problem->batch,
                             .rows = problem->n,
                             .columns = problem->k / 2,
                             .batch_stride = w->batch_stride,
                             .row_stride = w->row_stride,
                             .box_rows = tile.rows / 2,
                             .box_columns = tile.k / 2};
}

/* The most 128x4 tiles, one above another, that a half touches. Halves begin at multiples of 32
 * rows, so four of them show every case. */
static int64_t tiles_touched(const wm_scales *s, int half_rows) {
    int64_t last_row = 0;
    for (int half = 0; half < 4; half++) {
        const uint32_t first = (s->first_row + half * half_rows * s->row_step) % 128;
        last_row = wm_max(last_row, first + (half_rows - 1) * (int64_t)s->row_step);
    }
    return last_row / 128 + 1;
}

/* A box is whole 128x4 tiles, or 16 bytes of each row. It has no columns if they are ragged. */
static wm_boxed_matrix boxed_scales(const wm_problem *problem, const wm_scales *s, wm_tile tile) {
    const int block_columns = wm_block_columns(problem->b.type);
    const int64_t blocks = problem->k / block_columns;
    const int64_t row_bytes = s->tile_shift ? wm_ceil_div(blocks, 4) * WM_SCALE_TILE_BYTES : blocks;
    const int64_t box_bytes =
        s->tile_shift ? wm_ceil_div(tile.k / block_columns, 4) * WM_SCALE_TILE_BYTES : 16;
    return (wm_boxed_matrix){
        .data = s->data,
        .element_bytes = SCALE_ELEMENT_BYTES,
        .batch = problem->batch,
        .rows = ((s->first_row + (problem->n - 1) * (int32_t)s->row_step) >> s->tile_shift) + 1,
        .columns = row_bytes % SCALE_ELEMENT_BYTES ? 0 : row_bytes / SCALE_ELEMENT_BYTES,
        .batch_stride = s->batch_stride,
        .row_stride = s->tile_stride,
        .box_rows = s->tile_shift ? tiles_touched(s, tile.rows / 2) : tile.rows / 2,
        .box_columns = box_bytes / SCALE_ELEMENT_BYTES};
}

static int64_t box_bytes(const wm_boxed_matrix *m) {
    return m->box_rows * m->box_columns * m->element_bytes;
}

/* With no K, bytewise access touches no address. */
static wm_access widest_access(const wm_problem *problem, const wm_boxed_matrix *m,
                               bool may_be_boxed, unsigned word_bytes) {
    if (problem->k == 0) return WM_BY_BYTES;
    if (may_be_boxed && wm_suits_tma(m)) return WM_BY_BOXES;
    return wm_is_aligned(m->data, m->batch, m->batch_stride, 2, m->row_stride, word_bytes)
               ? WM_BY_WORDS
               : WM_BY_BYTES;
}

static int64_t columns_in_a_row(const wm_deal *deal, wm_tile tile) {
    const int64_t steps = deal->steps;
    if (tile.form & WM_RAGGED) return INT64_MAX; /* it is never cut, and others follow it */
    return tile.k * (deal->whole_tiles ? steps : steps * deal->cut_tiles / deal->sharers);
}

static wm_status set_fp4_weights(wm_gemm_params *p, const wm_problem *problem, const wm_args *args,
                                 wm_tile tile, int first_side) {
    float shortfall;
    p->decoder = wm_decoder_for(problem, tile.form & WM_WIDE, &shortfall);
    wm_boxed_matrix codes[2], scales[2];
    for (int i = 0; i < 2; i++) {
        p->weights[i] = weights_of(problem, args, first_side + (p->gated ? i : 0), shortfall);
        codes[i] = boxed_codes(problem, &p->weights[i], tile);
        scales[i] = boxed_scales(problem, &p->weights[i].scales, tile);
        codes[i].long_rows =
            tile.k == 256 && columns_in_a_row(&p->schedule.deal, tile) >= LONG_COLUMNS;
        const bool has_boxes = !wm_tile_is_portable(tile) || codes[i].columns % 16 == 0;
        p->code_access = wm_max(p->code_access, widest_access(problem, &codes[i], has_boxes, 8));
    }
    const bool scales_fit = !wm_tile_is_portable(tile) && p->code_access == WM_BY_BOXES &&
                            p->scale_access == WM_BY_BOXES &&
                            scales[0].box_columns == scales[1].box_columns &&
                            scales[0].box_rows == scales[1].box_rows &&
                            box_bytes(&scales[0]) <= wm_tile_half_scale_bytes(tile);
    for (int i = 0; i < 2; i++) {
        const bool ascends = (int32_t)p->weights[i].scales.row_step >= 0;
        p->scale_access =
            wm_max(p->scale_access, widest_access(problem, &scales[i], scales_fit && ascends, 4));
    }

    const bool scales_by_boxes = p->scale_access == WM_BY_BOXES;
    const uint32_t staged_row_bytes = scales[0].box_columns * SCALE_ELEMENT_BYTES;
    p->staged = scales_by_boxes && p->weights[0].scales.tile_shift
                    ? (wm_staged_scales){true, staged_row_bytes, WM_SCALE_TILE_BYTES,
                                         staged_row_bytes / WM_SCALE_TILE_BYTES - 1}
                    : wm_gathered_scales();
    p->tma_bytes = wm_tile_weight_bytes(tile) + (scales_by_boxes ? 2 * box_bytes(&scales[0]) : 0);
    for (int i = 0; i <= p->gated; i++) {
        if (p->code_access == WM_BY_BOXES)
            WM_TRY(wm_set_tensor_map(&p->weight_maps[i], &codes[i], tile));
        if (scales_by_boxes) WM_TRY(wm_set_tensor_map(&p->scale_maps[i], &scales[i], tile));
    }
    if (!p->gated) p->weight_maps[1] = p->weight_maps[0], p->scale_maps[1] = p->scale_maps[0];
    return WM_OK;
}

static wm_status set_dense_weights(wm_gemm_params *p, const wm_problem *problem,
                                   const wm_args *args, const wm_gpu_config *config,
                                   uint8_t *const copies[2], int first_side) {
    const wm_tile tile = config->kernel->tile;
    p->weight_type = problem->b.type;
    p->weights_transposed = config->weight_route == WM_TRANSPOSED_IN_PLACE;
    p->tma_bytes = wm_tile_weight_bytes(tile);
    if (wm_needs_scaled_kernel(problem)) p->scale_access = WM_BY_WORDS;
    for (int i = 0; i < 2; i++)
        p->weights[i] = weights_of(problem, args, first_side + (p->gated ? i : 0), 1);
    if (problem->k == 0) /* its step of zeros has no scales */
        p->x_scales = p->weights[0].scales = p->weights[1].scales = (wm_scales){0};

    for (int i = 0; i <= p->gated; i++) {
        const wm_layout *layout = first_side + i ? &problem->b2 : &problem->b;
        wm_boxed_matrix m = boxed_dense(wm_boxed_of(layout, p->weights[i].codes,
                                                    layout->batch_stride ? problem->batch : 1,
                                                    problem->n, problem->k),
                                        layout->column_stride, config->weight_route, config,
                                        copies[first_side + i], tile.rows / 2);
        m.long_rows = !p->weights_transposed;
        WM_TRY(wm_set_tensor_map(&p->weight_maps[i], &m, tile));
        if (!p->gated) p->weight_maps[1] = p->weight_maps[0];
        m.box_rows = m.rows % m.box_rows;
        if (tile.form & WM_SPARSE && !p->weights_transposed && m.box_rows)
            WM_TRY(wm_set_tensor_map(&p->weight_maps[1], &m, tile));
    }
    return WM_OK;
}

wm_status wm_set_weights(wm_gemm_params *p, const wm_problem *problem, const wm_args *args,
                         const wm_gpu_config *config, uint8_t *const copies[2], int first_side) {
    const wm_tile tile = config->kernel->tile;
    return wm_tile_is_fp4(tile) ? set_fp4_weights(p, problem, args, tile, first_side)
                                : set_dense_weights(p, problem, args, config, copies, first_side);
}

/* ---- The result ------------------------------------------------------------------------------ */

wm_result wm_result_of(const wm_problem *problem, const wm_args *args) {
    return (wm_result){.activation = problem->activation,
                       .swiglu_alpha = problem->swiglu_alpha,
                       .swiglu_beta = problem->swiglu_beta,
                       .swiglu_limit = problem->swiglu_limit,
                       .beta = problem->beta,
                       .m = (int32_t)problem->m,
                       .n = (int32_t)problem->n,
                       .c = wm_floats_of(&problem->c, wm_adds_c(problem) ? args->c : NULL),
                       .d = wm_floats_of(&problem->d, args->d)};
}

wm_status wm_set_result(wm_gemm_params *p, int64_t batch, const wm_result *result, wm_tile tile) {
    const wm_floats *d = &result->d;
    const wm_boxed_matrix boxed = {.data = d->data,
                                   .element_bytes = 2,
                                   .batch = batch,
                                   .rows = result->m,
                                   .columns = result->n,
                                   .batch_stride = d->batch_stride,
                                   .row_stride = d->row_stride,
                                   .box_rows = wm_tile_span_tokens(tile),
                                   .box_columns = WM_STRIP_COLUMNS,
                                   .swizzled = true};
    p->result = *result;
    /* TMA clips a row only at a multiple of 16 bytes, and its coordinates are signed. */
    p->stores_boxes = tile.tokens > MOST_DIRECT_TOKENS && !(tile.form & WM_DIRECT) &&
                      d->type != WM_F32 && d->column_stride == 2 && result->n % 8 == 0 &&
                      result->n <= INT32_MAX - 2 * tile.rows && wm_suits_tma(&boxed);
    p->stores_by_rows = !p->stores_boxes && wm_tile_can_store_rows(tile) && d->column_stride == 2;
    p->stores_fours =
        d->row_stride == 2 && result->m % 4 == 0 &&
        wm_is_aligned(d->data, batch, d->batch_stride, result->n, d->column_stride, 8);
    if (p->stores_boxes) return wm_set_tensor_map(&p->d_map, &boxed, tile);

    wm_boxed_matrix lines = wm_transposed(boxed, d->column_stride);
    lines.box_rows = 8, lines.box_columns = wm_tile_line_tokens(tile), lines.swizzled = true;
    p->stores_lines =
        lines.box_columns && d->type != WM_F32 && d->row_stride == 2 && result->m % 8 == 0 &&
        wm_max(result->m, result->n) <= INT32_MAX - 2 * tile.rows && wm_suits_tma(&lines);
    return p->stores_lines ? wm_set_tensor_map(&p->d_map, &lines, tile) : WM_OK;
}
