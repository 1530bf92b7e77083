/* Launches of the kernels that prepare and expand sparse operands. */
#include <string.h>

#include "cuda/context.h"

enum { RANK_THREADS = 512, BLOCKS_PER_SM = 32 };

static int64_t most_blocks(const wm_gpu *gpu) { return (int64_t)gpu->limits.sms * BLOCKS_PER_SM; }

static wm_status launch_items(const wm_gpu *gpu, CUfunction kernel, const void *job,
                              const wm_matrix *from, int64_t strips, int64_t columns,
                              wm_stream stream) {
    if (columns == 0) return WM_OK;
    const int at_once = wm_strips_at_once(from);
    const int64_t across = wm_ceil_div(columns * at_once, WM_ITEM_THREADS);
    const int64_t down =
        wm_min(wm_ceil_div(strips, at_once), wm_ceil_div(most_blocks(gpu), across));
    return wm_gpu_launch(gpu, kernel, (wm_grid){across, down, .threads = WM_ITEM_THREADS}, job,
                         stream);
}

static wm_status launch_patches(const wm_gpu *gpu, CUfunction kernel, const void *job,
                                const wm_matrix *from, wm_stream stream) {
    const int64_t patches =
        wm_ceil_div(from->rows, WM_PATCH_SIDE) * wm_ceil_div(from->columns, WM_PATCH_SIDE);
    return wm_gpu_launch(gpu, kernel, (wm_grid){patches, .threads = WM_ITEM_THREADS}, job, stream);
}

static wm_status mark(const wm_gpu *gpu, const wm_piece_search *job, wm_stream stream) {
    const bool slices = job->piece_columns == 1;
    const int32_t *cleared = wm_rank_at(job, slices ? job->bands : 0, 0);
    WM_TRY(WM_CU(MemsetD8Async, (CUdeviceptr)cleared, 0, (job->counts - cleared) * sizeof *cleared,
                 stream));
    if (slices) return launch_patches(gpu, gpu->mark_slices, job, &job->from, stream);
    return launch_items(gpu, gpu->mark_blocks, job, &job->from,
                        wm_ceil_div(job->from.rows, WM_STRIP_ROWS), job->from.columns, stream);
}

/* The mailbox saves the counts a copy, which would be a tenth of a large preparation. */
static wm_status search(wm_gpu *gpu, wm_piece_search *job, wm_stream stream) {
    if (job->from.columns) WM_TRY(mark(gpu, job, stream));
    if (job->bands < WM_MAILBOX_COUNTS && !atomic_exchange(&gpu->mailbox_is_taken, true))
        job->mailbox = gpu->mailbox;
    const wm_grid grid = {job->bands + 1, .threads = RANK_THREADS, .overlaps = true};
    const wm_status status = wm_gpu_launch(gpu, gpu->rank_pieces, grid, job, stream);
    if (status != WM_OK && job->mailbox) gpu->mailbox_is_taken = false;
    return status;
}

wm_status wm_gpu_search(wm_context *context, wm_piece_search *job, wm_stream stream) {
    WM_RETURN_ON((wm_gpu *)context, search((wm_gpu *)context, job, stream));
}

wm_status wm_gpu_read_counts(wm_context *context, const wm_piece_search *job, int32_t *counts,
                             wm_stream stream) {
    const size_t bytes = ((size_t)job->bands + 1) * sizeof *counts;
    if (!job->mailbox) return context->backend->copy(context, counts, job->counts, bytes, stream);
    /* After a failure a kernel may still write to the mailbox, so it stays taken. */
    WM_TRY(context->backend->sync(context, stream));
    memcpy(counts, job->mailbox, bytes);
    ((wm_gpu *)context)->mailbox_is_taken = false;
    return WM_OK;
}

wm_status wm_gpu_pack(wm_context *context, const wm_piece_packing *job, wm_stream stream) {
    const wm_gpu *gpu = (wm_gpu *)context;
    const wm_matrix *from = &job->found.from;
    WM_RETURN_ON(gpu, job->found.piece_columns == 1
                          ? launch_patches(gpu, gpu->pack_slices, job, from, stream)
                          : launch_items(gpu, gpu->pack_blocks, job, from, job->strips,
                                         job->columns, stream));
}

static wm_status scatter(const wm_gpu *gpu, const wm_scattering *job, size_t value_bytes,
                         wm_stream stream) {
    const int64_t items = (int64_t)job->from.rows * job->from.piece_columns;
    WM_TRY(WM_CU(MemsetD8Async, (CUdeviceptr)job->to.values, 0, value_bytes, stream));
    if (items == 0) return WM_OK;
    const wm_grid grid = {wm_min(wm_ceil_div(items, WM_ITEM_THREADS), most_blocks(gpu)),
                          .threads = WM_ITEM_THREADS};
    return wm_gpu_launch(gpu, gpu->scatter_values, grid, job, stream);
}

wm_status wm_gpu_scatter(wm_context *context, const wm_scattering *job, size_t value_bytes,
                         wm_stream stream) {
    WM_RETURN_ON((wm_gpu *)context, scatter((wm_gpu *)context, job, value_bytes, stream));
}

wm_status wm_gpu_expand(wm_context *context, const wm_expansion *job, wm_stream stream) {
    const wm_gpu *gpu = (wm_gpu *)context;
    const int64_t strips = wm_ceil_div(job->to.rows, WM_STRIP_ROWS);
    WM_RETURN_ON(gpu, launch_items(gpu, gpu->expand_pieces, job, &job->from, strips,
                                   job->to.columns, stream));
}
