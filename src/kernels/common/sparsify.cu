/* Preparing and expanding sparse operands. The items are those of formats/, which the CPU runs too.
 */
#include "formats/convert_sparse.h"
#include "kernels/common/family.cuh"

/* A thread keeps to one column of items. A block takes several strips if the source's rows are
 * adjacent, so that a warp reads long runs either way. */
template <class Visit>
DEVICE void for_each_item(const wm_matrix &from, int64_t strips, int64_t columns, Visit visit) {
    const uint32_t at_once = wm_strips_at_once(&from);
    const uint32_t column = blockIdx.x * (blockDim.x / at_once) + threadIdx.x / at_once;
    if (column >= columns) return;
    for (uint32_t strip = blockIdx.y * at_once + threadIdx.x % at_once; strip < strips;
         strip += gridDim.y * at_once)
        visit(strip, column);
}

/* These restate what a job holds, in terms that let the compiler drop the items' divisions and
 * their branches on the type. Packing is otherwise limited by its instructions. */
DEVICE int32_t as_power_of_two(int32_t value) { return 1 << __popc(value - 1) % 16u; }

template <bool SLICES> DEVICE void restate(wm_type &type, int32_t &rows, int32_t &columns) {
    type = SLICES ? WM_F32 : WM_F16; /* only its size matters */
    rows = as_power_of_two(rows);
    columns = SLICES ? 1 : as_power_of_two(columns);
}

/* The ranks start as zeros. Threads that meet at one store the same value. */
template <bool SLICES> DEVICE void mark(wm_piece_search job) {
    restate<SLICES>(job.from.layout.type, job.piece_rows, job.piece_columns);
    const int64_t strips = wm_ceil_div(job.from.rows, WM_STRIP_ROWS);
    bool any = false;
    int32_t index = 0;
    for_each_item(job.from, strips, job.from.columns, [&](uint32_t strip, uint32_t column) {
        index = column / job.piece_columns;
        if (!wm_strip_is_live(&job.from, strip, column)) return;
        *wm_rank_at(&job, strip * WM_STRIP_ROWS / job.piece_rows, index) = 1;
        any = true;
    });
    if (any) *wm_rank_at(&job, job.bands, index) = 1;
}

extern "C" __global__ void __launch_bounds__(WM_ITEM_THREADS, 2048 / WM_ITEM_THREADS)
    mark_pieces(const __grid_constant__ wm_piece_search job) {
    job.piece_columns == 1 ? mark<true>(job) : mark<false>(job);
}

/* A block turns a band's marks into ranks. Each warp takes several runs of 32 at once, since the
 * time goes in waiting for them. */
extern "C" __global__ void rank_pieces(const __grid_constant__ wm_piece_search job) {
    constexpr int RUNS = 8;
    __shared__ int32_t count_of_warp[32];
    const int warp = threadIdx.x / 32, warps = blockDim.x / 32;
    const uint32_t count = job.piece_column_count;
    int32_t *marks = wm_rank_at(&job, blockIdx.x, 0), total = 0;
    wait_for_previous_kernel();
    for (uint32_t first = 0; first < count; first += RUNS * blockDim.x) {
        const uint32_t own = first + warp * RUNS * 32 + lane_index();
        uint32_t live[RUNS];
        int32_t in_warp = 0;
#pragma unroll
        for (int i = 0; i < RUNS; i++) live[i] = own + 32 * i < count ? marks[own + 32 * i] : 0;
#pragma unroll
        for (uint32_t &lanes : live) in_warp += __popc(lanes = __ballot_sync(ALL_LANES, lanes));
        if (lane_index() == 0) count_of_warp[warp] = in_warp;
        __syncthreads();
        const int32_t theirs = lane_index() < warps ? count_of_warp[lane_index()] : 0;
        int32_t rank = total + __reduce_add_sync(ALL_LANES, lane_index() < warp ? theirs : 0);
#pragma unroll
        for (int i = 0; i < RUNS; i++) {
            const uint32_t bit = 1u << lane_index();
            if (own + 32 * i < count)
                marks[own + 32 * i] = live[i] & bit ? rank + __popc(live[i] & (bit - 1)) : -1;
            rank += __popc(live[i]);
        }
        total += __reduce_add_sync(ALL_LANES, theirs);
        __syncthreads();
    }
    if (threadIdx.x == 0) job.counts[blockIdx.x] = total;
}

/* From the end, where the search has left the source in L2. */
template <bool SLICES> DEVICE void pack(wm_piece_packing job) {
    wm_pieces &to = job.to.pieces;
    restate<SLICES>(to.type, to.piece_rows, to.piece_columns);
    job.found.from.layout.type = to.type;
    to.slab_columns = SLICES ? 1 : WM_BLOCK_SLAB;
    for_each_item(job.found.from, job.strips, job.columns, [&](uint32_t strip, uint32_t column) {
        wm_pack_item(&job, job.strips - 1 - strip, column);
    });
}

extern "C" __global__ void pack_pieces(const __grid_constant__ wm_piece_packing job) {
    job.found.piece_columns == 1 ? pack<true>(job) : pack<false>(job);
}

/* CSR has one item in a row, so here threads run on from one row to the next. */
extern "C" __global__ void scatter_values(const __grid_constant__ wm_scattering job) {
    const int64_t across = job.from.piece_columns, threads = int64_t{gridDim.x} * blockDim.x;
    for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < job.from.rows * across;
         i += threads)
        wm_scatter_item(&job, i / across, i % across);
}

extern "C" __global__ void expand_pieces(const __grid_constant__ wm_expansion job) {
    for_each_item(job.from, wm_ceil_div(job.to.rows, WM_STRIP_ROWS), job.to.columns,
                  [&](auto... at) { wm_expand_item(&job, at...); });
}
