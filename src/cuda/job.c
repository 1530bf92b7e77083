#include "cuda/job.h"

#include "cuda/modules.h"
#include "cuda/operands.h"

enum {
    FP4_BAND_TOKENS = 1024,
    DENSE_BAND_TOKENS = 2048, /* a wave is then about square */
    DENSE_STAGES_IN_FLIGHT = 4,
    CODE_BYTES_IN_FLIGHT = 24 << 10, /* for each SM: about DRAM's latency times its bandwidth */
    X_BYTES_IN_FLIGHT = 64 << 10,
};

uint8_t *wm_aligned_workspace(const wm_launch *launch) {
    const size_t misalignment = -(uintptr_t)launch->workspace % WM_WORKSPACE_ALIGNMENT;
    return launch->workspace ? (uint8_t *)launch->workspace + misalignment : NULL;
}

wm_job wm_job_of(wm_context *context, const wm_problem *problem, const wm_choice *choice,
                 const wm_args *args, uint8_t *workspace, wm_stream stream) {
    const wm_kernel_info *info = &choice->info;
    wm_job job = {.gpu = (wm_gpu *)context,
                  .problem = problem,
                  .args = args,
                  .config = {&wm_gemm_kernels[choice->row], info->strategy, info->stages,
                             info->cluster, .split = info->split},
                  .workspace = workspace,
                  .stream = stream};
    wm_gpu_configure(&job.gpu->limits, problem, &job.config);
    if (problem->grouped && workspace)
        job.token_tiles = (wm_token_tile *)(workspace + job.config.workspace.token_tiles);
    for (int side = 0; workspace && side < 2; side++)
        job.weight_copies[side] = workspace + job.config.workspace.weights[side];
    return job;
}

static int in_flight(const wm_gpu_config *config, int sm_bytes, int stage_bytes) {
    const wm_tile tile = config->kernel->tile;
    const int stages =
        wm_tile_is_fp4(tile) ? sm_bytes / tile.blocks_per_sm / stage_bytes : DENSE_STAGES_IN_FLIGHT;
    return (int)wm_min(wm_max(stages, 1), config->stages);
}

wm_status wm_clear_flags(const wm_job *job) {
    const wm_partials at = job->config.workspace.partials;
    if (at.flags == at.sums) return WM_OK;
    return WM_CU(MemsetD8Async, (CUdeviceptr)(job->workspace + at.flags), 0, at.sums - at.flags,
                 job->stream);
}

void wm_set_partials(wm_gemm_params *p, const wm_job *job) {
    const wm_partials at = job->config.workspace.partials;
    if (at.flags == at.sums) return;
    p->partial_flags = (uint64_t *)(job->workspace + at.flags);
    p->partial_sums = (float *)(job->workspace + at.sums);
    p->nonce = atomic_fetch_add(&job->gpu->nonce, 2) | 1; /* never 0, a lowered flag */
}

wm_status wm_set_gemm_params(wm_gemm_params *p, const wm_job *job, int first_side,
                             const wm_result *result) {
    const wm_problem *problem = job->problem;
    const wm_gpu_config *config = &job->config;
    const wm_tile tile = config->kernel->tile;
    const int band_tokens = wm_tile_is_fp4(tile) ? FP4_BAND_TOKENS : DENSE_BAND_TOKENS;
    const int64_t bands = problem->grouped
                              ? config->token_tiles
                              : wm_ceil_div(config->token_tiles * config->tile_tokens, band_tokens);
    /* A ragged tile's x may be as little as a span, and its weights must catch up after each of its
     * many epilogues. */
    const int x_bytes = wm_tile_x_bytes(tile) / (tile.form & WM_RAGGED ? wm_tile_spans(tile) : 1);
    p->schedule = wm_schedule_of(config->deal, config->token_tiles, config->column_tiles,
                                 wm_ceil_div(config->token_tiles, bands));
    p->token_tiles = job->token_tiles;
    p->tile_tokens = config->tile_tokens;
    p->streams_weights = bands == 1;
    p->stages = config->stages;
    p->weights_in_flight = in_flight(config, CODE_BYTES_IN_FLIGHT * (tile.form & WM_RAGGED ? 2 : 1),
                                     wm_tile_weight_bytes(tile));
    p->x_in_flight = in_flight(config, X_BYTES_IN_FLIGHT, x_bytes);
    p->cluster = config->cluster;
    p->powers = (wm_powers)WM_POWERS;
    p->k = (int32_t)problem->k;
    p->gated = config->strategy == WM_INTERLEAVED || config->strategy == WM_SEQUENTIAL;
    p->early_weights = !problem->grouped && (wm_prepares_x(config) || wm_has_settled_weights(job));
    wm_set_partials(p, job);
    WM_TRY(wm_set_activations(p, problem, job->args, config, job->workspace));
    WM_TRY(wm_set_weights(p, problem, job->args, config, job->weight_copies, first_side));
    p->has_slow_steps = p->stages == 1 || p->scale_access != WM_BY_BOXES;
    if (tile.form & WM_SOLO && p->scale_access != WM_BY_BOXES)
        return wm_fail(WM_UNSUPPORTED, "%s takes only weights that TMA can address",
                       config->kernel->name);
    return wm_set_result(p, problem->batch, result, tile);
}

wm_status wm_queue_gemm(const wm_job *job, int64_t workers, const void *params) {
    const wm_gpu_config *config = &job->config;
    const wm_tile tile = config->kernel->tile;
    const wm_grid grid = {.blocks = workers * config->cluster,
                          .threads = wm_tile_threads(tile),
                          .shared_bytes = wm_tile_shared_bytes(tile, config->stages),
                          .cluster = config->cluster,
                          .overlaps = true};
    CUfunction kernel;
    WM_TRY(wm_find_gemm(job->gpu, (int)(config->kernel - wm_gemm_kernels), &kernel));
    return wm_gpu_launch(job->gpu, kernel, grid, params, job->stream);
}
