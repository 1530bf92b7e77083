/* FP32 products that skip dead slices of K, on the ordinary cores.
 *
 * Limit     L2's bandwidth, or the issue of multiplies.
 * Idea      A warp owns a cell of D, and a ring that holds only the slices which are live for that
 *           cell. No barrier joins warps with unequal work, so every live slice costs the same.
 * Lanes     Each keeps 8 x 8 sums. A cell too small for 32 such lanes has teams of them, which take
 *           slices in turn.
 * Schedule  A block to each four cells, the longest bands first. Where cells are few, a block has
 *           just one, and its warps take equal parts of K.
 * Rounding  Sums are FP32, in an order that the patterns fix, and D is rounded once. */
#include "kernels/common/activation.cuh"
#include "kernels/common/family.cuh"
#include "kernels/common/live_slices.cuh"
#include "kernels/ptx/memory.cuh"

template <int A_ROWS, int B_ROWS, bool CUT> struct Cell {
    static constexpr wm_cell shape = {{A_ROWS, B_ROWS}};
    static constexpr int TEAMS = 32 * 64 / (A_ROWS * B_ROWS), SLICES = wm_cell_stage_slices(shape);
    static constexpr int STAGE_BYTES = wm_cell_stage_bytes(shape); /* [side][slice][row] */
    static constexpr int PLACE_BYTES = wm_cell_place_bytes(shape);
    static_assert(SLICES % TEAMS == 0);

    /* NOLINTNEXTLINE(bugprone-branch-clone) */
    static constexpr DEVICE int rows(int side) { return side ? B_ROWS : A_ROWS; }
    static constexpr DEVICE int slice_at(int side, int slice) {
        return 4 * (side * SLICES * A_ROWS + slice * rows(side));
    }

    const wm_slice_params &p;
    uint32_t memory, first_memory; /* this warp's, and that of its cell's first */
    uint32_t first_rows[2] = {};
    const uint8_t *sources[2] = {}; /* this lane's 16 bytes of slice 0 */
    bool has_rows[2] = {};
    uint32_t run_at[2][2] = {}; /* where its rows are, from its warp's first slice of a step */
    float sums[8][8] = {};

    DEVICE void run(const uint32_t (&cells)[2]) {
        wm_band bands[2];
#pragma unroll
        for (int side = 0; side < 2; side++) bands[side] = locate(side, cells[side]);
        if (first_rows[0] >= p.operands[0].rows || first_rows[1] >= p.operands[1].rows) return;
        const wm_band outer = p.outer_side ? bands[1] : bands[0];
        if (p.operands[0].masks)
            multiply(JointSlices<PLACE_BYTES>(p, bands, own_part(0, p.mask_words),
                                              memory + WM_SLICE_STAGES * STAGE_BYTES));
        else
            multiply(ListedSlices(p, p.outer_side, own_part(outer.begin, outer.end)));
        finish();
    }

  private:
    DEVICE uint32_t part_shift() const { return CUT ? p.part_shift : 0; }
    static DEVICE uint32_t part() { return CUT ? warp_index() : 0; }

    DEVICE Range own_part(uint32_t begin, uint32_t end) const {
        if (!CUT) return {begin, end};
        const uint32_t length = (end - begin + (1 << p.part_shift) - 1) >> p.part_shift;
        const uint32_t first = min(begin + part() * length, end);
        return {first, min(first + length, end)};
    }

    /* Lanes past the operand's edge fetch nothing: many on one address would be slow. */
    DEVICE wm_band locate(int side, uint32_t cell) {
        const wm_slice_operand &operand = p.operands[side];
        const wm_band band = operand.bands ? operand.bands[cell >> operand.band_shift] : wm_band{};
        const uint32_t band_row = (band.number << operand.band_shift) * rows(side);
        const uint32_t in_band = operand.bands ? cell % (1 << operand.band_shift) : cell;
        first_rows[side] = band_row + in_band * rows(side);
        const uint32_t wanted = first_rows[side] + 4 * lane_index() % rows(side);
        const uint32_t row = min(wanted, (operand.rows - 1) & ~3);
        has_rows[side] = row == wanted;
        sources[side] = operand.values + uint64_t{row - band_row} * 4;
        pin(sources[side]);
#pragma unroll
        for (int run = 0; run < 2; run++)
            run_at[side][run] = kept(4 * (team() * rows(side) + first_row_of_run(side, run)));
        return band;
    }

    /* A lane's rows are two runs of four, half a cell apart. Odd teams take the second run first,
     * which keeps neighbouring teams in different banks. */
    static DEVICE int team() { return lane_index() / (32 / TEAMS); }
    static DEVICE int first_row_of_run(int side, int run) {
        const int across = lane_index() / (side ? 1 : B_ROWS / 8) % (rows(side) / 8);
        return 4 * across + (run ^ team() % 2) * rows(side) / 2;
    }

    template <class Slices> DEVICE void multiply(Slices slices) {
        constexpr uint32_t OLDEST = 1 << (WM_SLICE_STAGES - 1);
        SliceBatch batch;
        int used = 32;
        uint32_t stage = 0, filled = 0; /* a bit for each of the last fetches that found any */
#pragma unroll 1
        do {
            wait_for_copy_groups<WM_SLICE_STAGES - 2>();
            __syncwarp();
            if (used == 32) batch = slices.next(), used = 0;
            filled = 2 * filled + (used < batch.count);
            if (used < batch.count) fetch(memory + stage, batch, used), used += SLICES;
            commit_copies();
            stage = stage == (WM_SLICE_STAGES - 1) * STAGE_BYTES ? 0 : stage + STAGE_BYTES;
            if (filled & OLDEST) multiply_stage(memory + stage);
        } while (filled % OLDEST);
    }

    /* Slices past the batch's last are zeros. */
    DEVICE void fetch(uint32_t stage, const SliceBatch &batch, int first) const {
#pragma unroll
        for (int side = 0; side < 2; side++)
#pragma unroll
            for (int slice = 0; slice < SLICES; slice += 128 / rows(side)) {
                const int lane = first + slice + 4 * lane_index() / rows(side);
                const uint32_t number = __shfl_sync(ALL_LANES, batch.numbers[side], lane);
                copy_async_if(lane < batch.count && has_rows[side],
                              stage + slice_at(side, slice) + 16 * lane_index(),
                              sources[side] + uint64_t{number} * p.operands[side].slice_stride);
            }
    }

    DEVICE void multiply_stage(uint32_t stage) {
#pragma unroll
        for (int slice = 0; slice < SLICES; slice += TEAMS) {
            uint32_t runs[2][2][4];
#pragma unroll
            for (int i = 0; i < 4; i++)
                load_shared(runs[i % 2][i / 2],
                            stage + run_at[i % 2][i / 2] + slice_at(i % 2, slice));
#pragma unroll
            for (int i = 0; i < 8; i++)
#pragma unroll
                for (int j = 0; j < 8; j++)
                    sums[i][j] = fmaf(__uint_as_float(runs[0][i / 4][i % 4]),
                                      __uint_as_float(runs[1][j / 4][j % 4]), sums[i][j]);
        }
    }

    /* The ring becomes [team][row][column], so that teams add up and lanes lie along D's rows. */
    DEVICE void spill_sums() const {
        __syncwarp();
#pragma unroll
        for (int runs = 0; runs < 4; runs++) {
            uint32_t to = memory + run_at[0][runs / 2] * B_ROWS + 4 * first_row_of_run(1, runs % 2);
            pin(to); /* or each of the four works its address out afresh */
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const float *four = &sums[runs / 2 * 4 + i][runs % 2 * 4];
                store_shared(to + 4 * i * B_ROWS,
                             {__float_as_uint(four[0]), __float_as_uint(four[1]),
                              __float_as_uint(four[2]), __float_as_uint(four[3])});
            }
        }
        CUT ? __syncthreads() : __syncwarp();
    }

    /* Of four columns, over the cell's warps and their teams. */
    DEVICE void add_sums(float (&values)[4], uint32_t row, uint32_t column) const {
        uint32_t at = first_memory + 4 * (row * B_ROWS + column % B_ROWS);
#pragma unroll 1
        for (int parts = 1 << part_shift(); parts; parts--, at += p.warp_bytes)
#pragma unroll
            for (int team = 0; team < TEAMS; team++) {
                uint32_t four[4];
                load_shared(four, at + 4 * team * A_ROWS * B_ROWS);
#pragma unroll
                for (int i = 0; i < 4; i++) values[i] += __uint_as_float(four[i]);
            }
    }

    DEVICE void finish() {
        if (CUT) pin(first_rows[0]), pin(first_rows[1]); /* or sm80 spills */
        const wm_result &result = p.result;
        const uint32_t column = first_rows[1] + 4 * lane_index() % B_ROWS;
        const uint32_t rows = min(result.m - first_rows[0], uint32_t{A_ROWS});
        spill_sums();
        const uint32_t first_row = 4 * (32 * part() + lane_index()) / B_ROWS;
        if (column >= uint32_t(result.n)) return;
        float bias[4] = {};
        add(bias, p.bias, 1, 0, column);
#pragma unroll 1
        for (uint32_t row = first_row; row < rows; row += 128 / B_ROWS << part_shift()) {
            float values[4] = {};
            add_sums(values, row, column);
#pragma unroll
            for (int i = 0; i < 4; i++) values[i] = fmaf(values[i], p.alpha, bias[i]);
            activate(result, [&](auto f) {
                for (float &x : values) x = f(x);
            });
            store(first_rows[0] + row, column, values);
        }
    }

    DEVICE void store(uint32_t row, uint32_t column, float (&values)[4]) const {
        const wm_floats &c = p.result.c, &d = p.result.d;
        add(values, c, p.result.beta, row, column);
        if (p.stores_vectors) {
            *static_cast<float4 *>(wm_float_at(&d, 0, row, column)) = {values[0], values[1],
                                                                       values[2], values[3]};
            return;
        }
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (column + i < uint32_t(p.result.n))
                wm_store_float(wm_float_at(&d, 0, row, column + i), d.type, values[i]);
    }

    DEVICE void add(float (&values)[4], const wm_floats &f, float factor, uint32_t row,
                    uint32_t column) const {
        if (!f.data) return;
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (column + i < uint32_t(p.result.n))
                values[i] = fmaf(wm_load_float(wm_float_at(&f, 0, row, column + i), f.type), factor,
                                 values[i]);
    }
};

template <int A_ROWS, int B_ROWS, bool CUT> DEVICE void multiply_slices(const wm_slice_params &p) {
    using C = Cell<A_ROWS, B_ROWS, CUT>;
    extern __shared__ __align__(16) uint8_t shared_memory[];
    if (CUT) wait_for_previous_kernel();
    let_next_kernel_start();
    const wm_tile_place at = wm_place_tile(&p.schedule, blockIdx.x);
    const int warp = warp_index();
    uint32_t cells[2];
#pragma unroll
    for (uint32_t side = 0; side < 2; side++) {
        const int count = wm_block_cells(C::shape, side, CUT);
        cells[side] =
            (side == p.outer_side ? at.column_tile : at.token_tile) * count + (warp & (count - 1));
    }
    const uint32_t first = shared_address(shared_memory), own = first + warp * p.warp_bytes;
    if (cells[0] < p.operands[0].cells && cells[1] < p.operands[1].cells)
        C{p, own, CUT ? first : own}.run(cells);
}

/* The two forms are separate kernels, since one with both spills. */
#define SLICE_KERNEL(name, a, b, cut)                                                              \
    extern "C" __global__ void __launch_bounds__(32 * WM_SLICE_WARPS_PER_SM, 1)                    \
        name(const __grid_constant__ wm_slice_params p) {                                          \
        multiply_slices<(a), (b), (cut)>(p);                                                       \
    }
#define SLICE_KERNELS(a, b)                                                                        \
    SLICE_KERNEL(slices_##a##x##b, a, b, false) SLICE_KERNEL(cut_slices_##a##x##b, a, b, true)

WM_SLICE_CELLS(SLICE_KERNELS)

/* A joint product's pre-pass. Each row of blocks takes an operand. */
extern "C" __global__ void mask_slices(const __grid_constant__ wm_mask_params p) {
    wait_for_previous_kernel();
    const uint32_t side = blockIdx.y, i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < p.bands[side] * p.words)
        p.masks[side][i] = wm_mask_word_of(&p.pieces[side], i / p.words, i % p.words);
}
