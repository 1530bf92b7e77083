#include "cuda/pre_pass.h"

#include "cuda/operands.h"

enum { LEAST_PREPARE_WARPS = 4, MOST_PREPARE_WARPS = 32, VECTOR_BYTES = 16 };

/* `count` rows, in batch entries of `m`. */
static wm_rows_to_prepare rows_of(const wm_layout *layout, const void *data, int64_t count,
                                  int64_t m, int64_t k, int64_t padded_k, bool permuted) {
    const bool is_fp4 = wm_is_fp4(layout->type);
    const int bytes = wm_float_bytes(layout->type);
    const bool contiguous = is_fp4 || layout->column_stride == bytes;
    const bool is_short = padded_k * bytes <= WM_SLAB_BYTES; /* too short for a warp */
    const bool row_to_a_lane = !permuted && (wm_is_column_major(layout) || is_short) && m > 1;
    const int piece_rows = row_to_a_lane ? 32 : 1;
    const int64_t row_pieces = wm_ceil_div(padded_k * bytes, WM_PREPARE_PIECE_BYTES / piece_rows);
    return (wm_rows_to_prepare){
        .data = data,
        .batch_stride = layout->batch_stride,
        .row_stride = layout->row_stride,
        .column_stride = layout->column_stride,
        .type = layout->type,
        .row_pieces = wm_divisor_of(row_pieces),
        .m = wm_divisor_of(m),
        .repeats = wm_divisor_of(1),
        .count = count,
        .pieces = wm_ceil_div(count, piece_rows) * row_pieces,
        .k = k,
        .padded_k = padded_k,
        .aligned = contiguous && wm_is_aligned(data, count > m ? 2 : 1, layout->batch_stride, m,
                                               layout->row_stride, is_fp4 ? 4 : VECTOR_BYTES),
        .row_to_a_lane = row_to_a_lane,
    };
}

wm_rows_to_prepare wm_rows_of(const wm_job *job) {
    const wm_problem *problem = job->problem;
    const wm_gpu_config *config = &job->config;
    const wm_tile tile = config->kernel->tile;
    const int64_t count = wm_copied_x_rows(problem, config);
    wm_rows_to_prepare rows = rows_of(&problem->a, job->args->a.data, count, problem->m, problem->k,
                                      config->padded_k, wm_tile_is_fp4(tile));
    rows.scales = wm_scales_of(&problem->a, job->args->a.scales);
    rows.out = job->workspace;
    rows.run = wm_tile_run(tile);
    if (tile.math == WM_MATH_split) rows.splitting = WM_SPLIT_X;
    return rows;
}

wm_rows_to_prepare wm_block_scale_rows_of(const wm_job *job, uint8_t *out) {
    const wm_layout *a = &job->problem->a;
    const wm_layout floats = {.type = WM_F32,
                              .row_stride = a->scale_row_step * a->scale_row_stride,
                              .column_stride = a->scale_column_stride};
    const int64_t m = job->problem->m, blocks = wm_ceil_div(job->problem->k, WM_FP8_BLOCK);
    wm_rows_to_prepare rows =
        rows_of(&floats, (const uint8_t *)job->args->a.scales + wm_fp8_scale_offset(a, 0, 0, 0), m,
                m, blocks, wm_block_scale_pitch(job->problem) / 4, false);
    rows.out = out;
    return rows;
}

wm_tile_table wm_table_of(const wm_job *job) {
    const wm_tile tile = job->config.kernel->tile;
    return (wm_tile_table){job->token_tiles, job->config.token_tiles, tile.tokens,
                           wm_tile_span_tokens(tile)};
}

/* Blocks start as SMs come free, and would crowd onto the first few, whose stores would then be the
 * limit. Asking for over half the shared memory keeps them one to an SM. */
static wm_grid prepare_grid(const wm_gpu_limits *limits, int64_t pieces, int64_t most_blocks,
                            int64_t least_warps) {
    const int64_t blocks = wm_min(wm_ceil_div(pieces, LEAST_PREPARE_WARPS), most_blocks);
    const int64_t busy_warps = blocks ? wm_ceil_div(pieces, blocks) : 0;
    const int64_t warps = wm_min(wm_max(busy_warps, least_warps), MOST_PREPARE_WARPS);
    return (wm_grid){.blocks = blocks,
                     .threads = 32 * warps,
                     .shared_bytes = pieces > MOST_PREPARE_WARPS && blocks > 1
                                         ? limits->shared_bytes / 2
                                         : warps * WM_PREPARE_WARP_BYTES,
                     .overlaps = true};
}

static CUfunction prepare_kernel(const wm_job *job, bool listed) {
    const wm_gpu *gpu = job->gpu;
    if (!wm_tile_is_fp4(job->config.kernel->tile))
        return listed ? gpu->prepare_listed_copy : gpu->prepare_copy;
    if (wm_is_fp4(job->problem->a.type)) return listed ? gpu->prepare_listed_fp4 : gpu->prepare_fp4;
    if (job->config.with_tails) return listed ? gpu->prepare_listed_tails : gpu->prepare_tails;
    return listed ? gpu->prepare_listed_floats : gpu->prepare_floats;
}

/* Routing has a block of its own, unless the rows go to the places that it finds. */
wm_status wm_queue_prepare(const wm_job *job, const wm_rows_to_prepare *rows,
                           const wm_routing *routing) {
    const wm_gpu_limits *limits = &job->gpu->limits;
    wm_prepare_params params = {.holds_next = !wm_has_settled_weights(job)};
    if (rows) params.rows = *rows;
    if (routing) params.routing = *routing;
    const bool one_block = routing && params.rows.places;
    const int own_block = routing && !one_block;
    const int64_t pairs = params.routing.places ? params.routing.rows : 0;
    const int64_t routing_warps = wm_ceil_div(wm_max(params.routing.groups, pairs), 32);

    wm_grid grid = prepare_grid(limits, params.rows.pieces, one_block ? 1 : limits->sms - own_block,
                                routing_warps);
    params.piece_blocks = grid.blocks;
    grid.blocks += own_block;
    if (routing) grid.shared_bytes = wm_max(grid.shared_bytes, WM_ROUTER_BYTES);
    return wm_gpu_launch(job->gpu, prepare_kernel(job, false), grid, &params, job->stream);
}

wm_status wm_queue_prepare_list(const wm_job *first, wm_prepare_list_params *params) {
    const wm_gpu_limits *limits = &first->gpu->limits;
    int64_t pieces = 0;
    for (uint32_t i = 0; i < params->count; i++) pieces += params->members[i].pieces;
    return wm_gpu_launch(first->gpu, prepare_kernel(first, true),
                         prepare_grid(limits, pieces, limits->sms, 1), params, first->stream);
}

wm_status wm_queue_weight_copies(const wm_job *job) {
    const wm_problem *problem = job->problem;
    if (job->config.weight_route != WM_BY_COPY) return WM_OK;
    wm_prepare_list_params params = {.holds_next = true};
    for (int side = 0; side < 2; side++) {
        const int64_t count = wm_copied_weight_rows(problem, &job->config, side);
        if (!count) break;
        wm_rows_to_prepare *rows = &params.members[params.count++];
        *rows = rows_of(side ? &problem->b2 : &problem->b,
                        side ? job->args->b2.data : job->args->b.data, count, problem->n,
                        problem->k, job->config.padded_k, false);
        rows->out = job->weight_copies[side];
        if (job->config.with_tails) rows->splitting = WM_SPLIT_WEIGHTS;
    }
    return wm_queue_prepare_list(job, &params);
}

wm_status wm_queue_transposed_copy(const wm_gpu *gpu, const wm_matrix *from, uint8_t *to,
                                   int64_t pitch, wm_stream stream) {
    const wm_layout layout = {.type = from->layout.type,
                              .row_stride = from->layout.column_stride,
                              .column_stride = from->layout.row_stride};
    wm_prepare_list_params params = {.holds_next = true, .count = 1};
    params.members[0] = rows_of(&layout, from->data, from->columns, from->columns, from->rows,
                                pitch / wm_float_bytes(layout.type), false);
    params.members[0].out = to;
    const wm_grid grid = prepare_grid(&gpu->limits, params.members[0].pieces, gpu->limits.sms, 1);
    return wm_gpu_launch(gpu, gpu->prepare_listed_copy, grid, &params, stream);
}
