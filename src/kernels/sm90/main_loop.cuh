/* A consumer warpgroup's main loop: bring weights into registers, and multiply. */
#pragma once

#include "kernels/gemm/operation.cuh"
#include "kernels/ptx/wgmma.cuh"
#include "kernels/sm90/release.cuh"

/* What a stage's i-th wgmma adds to x's descriptor. */
template <class T, class Op> constexpr DEVICE int x_offset(int i) {
    return (Op::b_transposed ? i * 16 * WM_SLAB_BYTES : i / 4 * T::slab_bytes + i % 4 * 32) / 16;
}

/* A stage is multiplied in an even number of parts, from two sets of fragments: one is read while
 * the tensor cores use the other. */
template <class T> struct MainLoop {
    static constexpr int WORDS = 2 * T::slabs;
    static constexpr bool HAS_ROOM = /* the widths of a ragged tile all keep their constants */
        T::consumer_registers >= (T::ragged && T::tokens > 64 ? 160 : 128);
    static constexpr int PART_WORDS = WORDS > 2 && HAS_ROOM ? 2 : 1;
    using Part = Fragments[PART_WORDS][T::strips];

    const wm_gemm_params &p;
    typename T::Stages &ring;
    int row;
    Releaser<T> releaser;

    DEVICE MainLoop(const wm_gemm_params &p, typename T::Stages &ring, int warp)
        : p(p), ring(ring), row(consumer_row<T>(warp)), releaser(p, ring) {}

    /* Adds a segment's products to the sums. */
    DEVICE void multiply(typename T::Sums &sums, const wm_segment &segment, const Place &place) {
        with_mma<T>(p, [&](auto op) {
            run<decltype(op), 0>(sums, segment, place, [] {});
            if constexpr (T::loops == 2) run<decltype(op), 1>(sums, segment, place, [] {});
        });
    }

    /* For the sets of sums that belong to loop LOOP. */
    template <class Op, int LOOP, class Released>
    DEVICE void run(typename T::Sums &sums, const wm_segment &segment, const Place &place,
                    Released released) {
        /* ptxas reserves, from the kernel's start, the fragments that a loop leaves in flight from
         * one step to the next. So only the commonest loops of a kernel may leave any. */
        constexpr bool DRAINS = Op::a_transposed || Op::b_transposed || Op::a == WM_E5M2 ||
                                Op::b == WM_E5M2 || (T::ragged && !T::fp4);
        Strip<T, Op> strips[T::strips];
#pragma unroll
        for (int strip = 0; strip < T::strips; strip++)
            strips[strip].start(p, place, LOOP, row + strip * WM_STRIP_COLUMNS);
        Part parts[2];
        uint32_t previous = 0; /* the empty barrier of a stage that wgmma may still be reading */
        if constexpr (!T::sparse) __builtin_assume(segment.begin < segment.end);
        const int last_depth = T::must_transpose_weights && segment.begin < segment.end
                                   ? WeightColumns<T>(p, segment.end - 1).live(p) * T::box_depth
                                   : T::k;
#pragma unroll 1
        for (uint32_t step = segment.begin; step < segment.end; step++, ring.advance()) {
            const Stage stage = {ring.stage(), weight_column<T>(p, step) / WM_SLAB,
                                 step + 1 == segment.end ? last_depth : T::k};
            ring.wait_until_full();
#pragma unroll
            for (int part = 0; part < WORDS / PART_WORDS; part++) {
                read(parts[part % 2], strips, stage, part);
                issue<Op, LOOP>(sums, parts[part % 2], stage.address, part);
                wgmma_wait<1>();
                if (part == 0) release(previous, released);
            }
            previous = ring.empty();
            if (!DRAINS && !p.has_slow_steps) continue;
            releaser.own_reads(previous);
            if (DRAINS || ring.depth == 1) { /* at depth 1, the next step needs this very stage */
                wgmma_wait<0>();
                release(previous, released);
                previous = 0;
            }
        }
        wgmma_wait<0>();
        pin(sums);
        release(previous, released);
    }

    template <class Strips>
    DEVICE void read(Part &out, Strips &strips, Stage stage, int part) const {
#pragma unroll
        for (int word = part * PART_WORDS; word < (part + 1) * PART_WORDS; word++)
#pragma unroll
            for (int strip = 0; strip < T::strips; strip++)
                strips[strip].read(p, out[word % PART_WORDS][strip], stage, word);
    }

    template <class Op, int LOOP>
    DEVICE void issue(typename T::Sums &sums, Part &fragments, uint32_t stage, int part) const {
        const uint64_t x = wgmma_descriptor(stage, Op::b_transposed);
        pin(fragments);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < 2 * PART_WORDS; i++)
#pragma unroll
            for (int strip = 0; strip < T::strips; strip++)
                wgmma<Op>(sums[LOOP * T::strips + strip], fragments[i / 2][strip][i % 2],
                          x + x_offset<T, Op>(2 * part * PART_WORDS + i));
        wgmma_commit();
    }

    template <class Released> DEVICE void release(uint32_t empty, Released released) const {
        releaser(empty);
        if (empty) released();
    }
};
