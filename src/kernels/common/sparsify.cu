/* Preparing and expanding sparse operands: slices by patches, and all else by items. */
#include "kernels/common/family.cuh"
#include "kernels/common/patches.cuh"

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

/* This restates what a job holds, in terms that let the compiler drop the items' divisions and
 * their branches on the type. Packing is otherwise limited by its instructions. */
DEVICE void restate_blocks(wm_type &type, int32_t &rows, int32_t &columns) {
    type = WM_F16; /* only its size matters */
    rows = columns = 1 << __popc(rows - 1) % 16u;
}

/* The ranks start as zeros. Threads that meet at one store the same value. */
extern "C" __global__ void __launch_bounds__(WM_ITEM_THREADS, 2048 / WM_ITEM_THREADS)
    mark_blocks(wm_piece_search job) {
    restate_blocks(job.from.layout.type, job.piece_rows, job.piece_columns);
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

constexpr uint32_t PATCHES_IN_L2 = (24 << 20) / (4 * WM_PATCH_SIDE * WM_PATCH_SIDE);

/* Only the union's ranks start as zeros. NaN is live, and -0 is not. */
extern "C" __global__ void mark_slices(const __grid_constant__ wm_piece_search job) {
    __shared__ bool is_live[WM_PATCH_SIDE / 4][WM_PATCH_SIDE];
    Patch patch(job.from, blockIdx.x);
    patch.load(0xF, gridDim.x - blockIdx.x <= PATCHES_IN_L2);
#pragma unroll
    for (int j = 0; j < 4; j++) {
        const uint4 four = patch.of_column(j);
        is_live[Patch::own_row() / 4][Patch::own_column() + j] = (four.x | four.y | four.z | four.w)
                                                                 << 1;
    }
    __syncthreads();
    const uint32_t own = threadIdx.x % WM_PATCH_SIDE, column = patch.first_column + own;
    for (uint32_t top = threadIdx.x / WM_PATCH_SIDE * job.piece_rows; top < WM_PATCH_SIDE;
         top += WM_ITEM_THREADS / WM_PATCH_SIDE * job.piece_rows) {
        const uint32_t band = (patch.first_row + top) >> __popc(job.piece_rows - 1);
        if (band >= uint32_t(job.bands) || column >= job.from.columns) return;
        bool any = false;
        for (int row = 0; row < job.piece_rows; row += 4) any |= is_live[(top + row) / 4][own];
        *wm_rank_at(&job, band, column) = any;
        if (any) *wm_rank_at(&job, job.bands, column) = 1;
    }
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
    if (threadIdx.x > 0) return;
    job.counts[blockIdx.x] = total;
    if (job.mailbox) job.mailbox[blockIdx.x] = total;
}

/* Both pack from the end, where the search has left the source in L2. */
extern "C" __global__ void pack_blocks(wm_piece_packing job) {
    wm_pieces &to = job.to.pieces;
    restate_blocks(to.type, to.piece_rows, to.piece_columns);
    job.found.from.layout.type = to.type;
    to.slab_columns = WM_BLOCK_SLAB;
    for_each_item(job.found.from, job.strips, job.columns, [&](uint32_t strip, uint32_t column) {
        wm_pack_item(&job, job.strips - 1 - strip, column);
    });
}

extern "C" __global__ void pack_slices(const __grid_constant__ wm_piece_packing job) {
    const wm_piece_search &found = job.found;
    const wm_pieces &to = job.to.pieces;
    Patch patch(found.from, gridDim.x - 1 - blockIdx.x);
    const uint32_t row = patch.row(), column = patch.column();
    const uint32_t band = row >> __popc(to.piece_rows - 1), in_band = row & (to.piece_rows - 1);
    const int columns = found.from.columns - column;
    if (band >= uint32_t(found.bands) || columns <= 0) return;
    int32_t ranks[4];
    uint32_t live = 0;
#pragma unroll
    for (int j = 0; j < 4; j++) {
        ranks[j] = j < columns ? *wm_rank_at(&found, band, column + j) : -1;
        live |= (ranks[j] >= 0) << j;
    }
    const int32_t first_slot = to.offsets[band];
    patch.load(job.copy_pitch ? 0xF : live, false);
#pragma unroll
    for (int j = 0; j < 4; j++) {
        if (ranks[j] < 0) continue;
        const int64_t slot = first_slot + ranks[j];
        __stcs(static_cast<uint4 *>(to.values) + (slot * to.piece_rows + in_band) / 4,
               patch.of_column(j));
        if (in_band == 0) to.indices[slot] = column + j;
    }
    char *copy =
        static_cast<char *>(job.to.dense_copy) + row * job.copy_pitch + int64_t{4} * column;
#pragma unroll
    for (int i = 0; i < 4; i++)
        if (job.copy_pitch && row + i < found.from.rows)
            __stcs(reinterpret_cast<uint4 *>(copy + i * job.copy_pitch), patch.of_row(i));
    for (int j = 0; row == 0 && j < min(columns, 4); j++) wm_list_if_live(&job, column + j);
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
