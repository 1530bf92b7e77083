/* Queues a sparse kernel, after the copy or the masks that it needs. */
#include "cuda/operands.h"
#include "cuda/pre_pass.h"
#include "cuda/tensor_map.h"

enum { MASK_THREADS = 128, STAGES_IN_FLIGHT = 3, LONGEST_OVERLAPPING_US = 12 };

typedef struct sparse_job {
    wm_gpu *gpu;
    const wm_problem *problem;
    const wm_args *args;
    wm_sparse_config config;
    uint8_t *workspace;
    wm_stream stream;
    wm_matrix operands[2]; /* as the kernel reads them */
} sparse_job;

static wm_status gather_operands(sparse_job *job) {
    for (int i = 0; i < 2; i++) {
        const wm_sparse_side *side = &job->config.sides[i];
        wm_matrix *operand = &job->operands[i];
        *operand = (wm_matrix){.rows = side->rows,
                               .columns = job->problem->k,
                               .layout = *side->layout,
                               .data = (void *)(i ? job->args->b.data : job->args->a.data)};
        if (!side->copy_pitch) continue;
        uint8_t *copy = job->workspace + side->workspace_at;
        WM_TRY(wm_queue_transposed_copy(job->gpu, operand, copy, side->copy_pitch, job->stream));
        operand->data = copy;
        operand->layout.row_stride = wm_float_bytes(operand->layout.type);
        operand->layout.column_stride = side->copy_pitch;
        operand->layout.facts.alignment_bytes = WM_WORKSPACE_ALIGNMENT;
    }
    return WM_OK;
}

/* ---- Slices ---------------------------------------------------------------------------------- */

static wm_mask_word *masks_of(const sparse_job *job, int side) {
    if (!job->config.mask_words) return NULL;
    return (wm_mask_word *)(job->workspace + job->config.sides[side].workspace_at);
}

static wm_status queue_masks(const sparse_job *job) {
    wm_mask_params params = {.words = job->config.mask_words};
    for (int i = 0; i < 2; i++) {
        const wm_matrix *operand = &job->operands[i];
        params.pieces[i] = wm_prepared_at(&operand->layout, operand->data).pieces;
        params.masks[i] = masks_of(job, i);
        params.bands[i] = wm_band_count(&operand->layout.sparsity);
    }
    const int64_t most_words = wm_max(params.bands[0], params.bands[1]) * params.words;
    const wm_grid grid = {wm_ceil_div(most_words, MASK_THREADS), 2, MASK_THREADS, .overlaps = true};
    return wm_gpu_launch(job->gpu, job->gpu->mask_slices, grid, &params, job->stream);
}

static wm_slice_operand slice_operand_of(const sparse_job *job, int side, int cell_rows) {
    const wm_matrix *m = &job->operands[side];
    if (!wm_is_sparse(&m->layout))
        return (wm_slice_operand){.values = m->data,
                                  .slice_stride = m->layout.column_stride,
                                  .rows = m->rows,
                                  .cells = wm_ceil_div(m->rows, cell_rows)};
    const wm_prepared prepared = wm_prepared_at(&m->layout, m->data);
    const int band_rows = prepared.pieces.piece_rows, band_shift = band_rows > cell_rows;
    return (wm_slice_operand){.values = prepared.pieces.values,
                              .bands = prepared.by_length,
                              .indices = prepared.pieces.indices,
                              .masks = masks_of(job, side),
                              .slice_stride = 4 * band_rows,
                              .rows = m->rows,
                              .cells = wm_band_count(&m->layout.sparsity) << band_shift,
                              .band_shift = band_shift};
}

static wm_status queue_slices(sparse_job *job, const wm_choice *choice) {
    const wm_problem *problem = job->problem;
    const wm_cell cell = wm_slice_kernels[choice->row].cell;
    wm_configure_slices(&job->gpu->limits, problem, cell, choice->info.split, &job->config);
    WM_TRY(gather_operands(job));
    if (job->config.mask_words) WM_TRY(queue_masks(job));
    const wm_result result = wm_result_of(problem, job->args);
    const wm_floats *d = &result.d;
    const wm_slice_params params = {
        .operands = {slice_operand_of(job, 0, cell.rows[0]),
                     slice_operand_of(job, 1, cell.rows[1])},
        .schedule = job->config.schedule,
        .outer_side = job->config.outer,
        .mask_words = job->config.mask_words,
        .warp_bytes = wm_cell_warp_bytes(cell, job->config.mask_words),
        .part_shift = job->config.part_shift,
        .stores_vectors = d->type == WM_F32 && d->column_stride == 4 && result.n % 4 == 0 &&
                          wm_is_aligned(d->data, 1, 0, result.m, d->row_stride, 16),
        .alpha = problem->alpha,
        .bias = wm_floats_of(&problem->bias, job->args->bias),
        .result = result};
    /* An overlapping launch saves 0.3 us, but its small blocks crowd onto the first idle SMs. */
    const bool is_brief = params.part_shift && choice->info.predicted_us < LONGEST_OVERLAPPING_US;
    const int warps = wm_slice_warps(&job->config);
    const wm_grid grid = {.blocks = params.schedule.deal.workers,
                          .threads = 32 * warps,
                          .shared_bytes = warps * params.warp_bytes,
                          .overlaps = is_brief};
    const CUfunction *kernels = params.part_shift ? job->gpu->cut_slices : job->gpu->slices;
    return wm_gpu_launch(job->gpu, kernels[choice->row], grid, &params, job->stream);
}

/* ---- Blocks ---------------------------------------------------------------------------------- */

static wm_floats transposed(wm_floats f) {
    return (wm_floats){f.data, f.batch_stride, f.column_stride, f.row_stride, f.type};
}

static wm_status set_blocks(wm_gemm_params *p, const wm_matrix *sparse, wm_tile tile) {
    const wm_prepared prepared = wm_prepared_at(&sparse->layout, sparse->data);
    const int64_t steps = wm_steps_in_slots(sparse->layout.sparsity.slots, tile.tokens);
    const wm_boxed_matrix slabs = {.data = prepared.pieces.values,
                                   .element_bytes = 2,
                                   .batch = 1,
                                   .rows =
                                       wm_max(steps * tile.tokens, 1), /* a map cannot be empty */
                                   .columns = WM_BLOCK_SLAB,
                                   .row_stride = WM_SLAB_BYTES,
                                   .box_rows = wm_tile_box_tokens(tile),
                                   .box_columns = WM_BLOCK_SLAB,
                                   .swizzled = true};
    p->x_type = sparse->layout.type;
    p->x_is_shared = true;
    p->bands = prepared.by_length;
    p->band_cuts.offsets = prepared.pieces.offsets;
    p->block_columns = prepared.pieces.indices;
    return wm_set_tensor_map(&p->x_map, &slabs, tile);
}

/* The kernel's x is the sparse operand. If that is B, it computes the transpose of D. */
static wm_status queue_block_kernel(const sparse_job *job, wm_job launch) {
    const wm_tile tile = launch.config.kernel->tile;
    const int stages = launch.config.stages;
    const bool swaps = job->config.outer;
    const wm_matrix *sparse = &job->operands[swaps], *dense = &job->operands[!swaps];
    wm_problem problem = *job->problem;
    wm_args args = *job->args;
    wm_result result = wm_result_of(&problem, &args);
    wm_gemm_params p = {.schedule = job->config.schedule,
                        .band_deal = wm_deal_bands(&job->config.schedule),
                        .band_cuts = job->config.cuts,
                        .stages = stages,
                        .cluster = launch.config.cluster,
                        .k = (int32_t)problem.k,
                        .weights_in_flight = wm_min(stages, STAGES_IN_FLIGHT),
                        .x_in_flight = wm_min(stages, STAGES_IN_FLIGHT),
                        .has_slow_steps = stages == 1};
    problem.n = dense->rows, problem.b = dense->layout, args.b.data = dense->data;
    if (swaps) {
        result.m = (int32_t)sparse->rows, result.n = (int32_t)dense->rows;
        result.c = transposed(result.c), result.d = transposed(result.d);
        p.token_bias = transposed(wm_floats_of(&problem.bias, args.bias));
        args.bias = NULL;
    }
    launch.config.weight_route = job->config.sides[!swaps].copy_pitch
                                     ? WM_TRANSPOSED_IN_PLACE
                                     : wm_weight_route(&problem, tile);
    wm_set_partials(&p, &launch);
    WM_TRY(set_blocks(&p, sparse, tile));
    WM_TRY(wm_set_weights(&p, &problem, &args, &launch.config, launch.weight_copies, 0));
    WM_TRY(wm_set_result(&p, 1, &result, tile));
    return wm_queue_gemm(&launch, job->config.workers, &p);
}

/* Flags are cleared first, so that the product can overlap the copy. */
static wm_status queue_blocks(sparse_job *job, const wm_choice *choice) {
    wm_job launch = {job->gpu,
                     .config = {&wm_gemm_kernels[choice->row], .stages = choice->info.stages,
                                .cluster = choice->info.cluster, .split = choice->info.split},
                     .workspace = job->workspace, .stream = job->stream};
    wm_configure_blocks(&job->gpu->limits, job->problem, &launch.config, &job->config);
    launch.config.workspace.partials = job->config.partials;
    if (choice->borrows) WM_TRY(wm_clear_flags(&launch));
    WM_TRY(gather_operands(job));
    return queue_block_kernel(job, launch);
}

wm_status wm_gpu_run_sparse(wm_context *context, const wm_problem *problem, const wm_choice *choice,
                            const wm_args *args, const wm_launch *launch) {
    sparse_job job = {(wm_gpu *)context, problem, args, .workspace = wm_aligned_workspace(launch),
                      .stream = launch->stream};
    WM_RETURN_ON(job.gpu, problem->a.type == WM_F32 ? queue_slices(&job, choice)
                                                    : queue_blocks(&job, choice));
}
