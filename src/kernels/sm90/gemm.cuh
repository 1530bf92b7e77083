/* Every product on Hopper, plain or gated.
 *
 * Limit     The slower of the tensor cores and reading the weights from DRAM.
 * Idea      Compute D^T. Only wgmma's first operand can come from registers, so the weights pass
 *           through them, decoded from the bytes a checkpoint stores, and few tokens waste little.
 * Roles     One warpgroup fills a ring of stages (producer.cuh). The others each multiply their
 *           own weight rows (main_loop.cuh and its two siblings) and store them (epilogue.cuh),
 *           and never wait for one another.
 * Schedule  Persistent; tiles that would leave SMs idle are cut along K (schedule.h). Groups of
 *           unequal size become whole tiles of unequal width (groups.h), and the bands of a
 *           block-sparse x tiles of unequal length (bands.h, band_cuts.h).
 * Rounding  Decoding is exact, sums are FP32 in a fixed order, and D is rounded once. */
#pragma once

#include "kernels/gemm/consumer.cuh"
#include "kernels/sm90/box_stores.cuh"
#include "kernels/sm90/fp32_loop.cuh"
#include "kernels/sm90/producer.cuh"
#include "kernels/sm90/promoting_loop.cuh"

template <class T>
using Loop = std::conditional_t<
    T::math == WM_MATH_fp32, Fp32Loop<T>,
    std::conditional_t<T::promotes, PromotingLoop<T>,
                       std::conditional_t<T::solo, SelfFeedingLoop<T>, MainLoop<T>>>>;

template <class T> DEVICE void prefetch_maps(const wm_gemm_params &p) {
    if (p.code_access == WM_BY_BOXES)
        tma_prefetch_map(&p.weight_maps[0]), tma_prefetch_map(&p.weight_maps[1]);
    if (T::fp4 && p.scale_access == WM_BY_BOXES)
        tma_prefetch_map(&p.scale_maps[0]), tma_prefetch_map(&p.scale_maps[1]);
    tma_prefetch_map(&p.x_map);
    if (p.stores_boxes || (T::sparse && p.stores_lines)) tma_prefetch_map(&p.d_map);
}

template <class T> DEVICE void gemm(const typename T::Params &all) {
    const wm_gemm_params &p = common(all);
    extern __shared__ __align__(1024) uint8_t shared_memory[];
    const uint32_t base = shared_address(shared_memory);
    const typename T::Stages ring = {base, base + T::stages_at, p.stages};
    const int warp = warp_index();

    if (!T::grouped) let_next_kernel_start();
    if (warp == T::threads / 32 - 1 && elect_one()) prefetch_maps<T>(p);
    ring.init(warp, T::threads / 32, weight_arrivals(p), empty_arrivals<T>(p));
    __syncthreads();
    if (p.cluster > 1) sync_cluster();

    if constexpr (T::solo) {
        Consumer<T, Loop, TmaStores>{ring, base + WM_BARRIER_BYTES, warp}.consume(all);
    } else if (warp >= T::consumer_warps) {
        if constexpr (T::groups > 1) shrink_registers<T::producer_registers>();
        produce<T>(all, ring, warp - T::consumer_warps);
    } else {
        if constexpr (T::groups > 1) grow_registers<T::consumer_registers>();
        Consumer<T, Loop, TmaStores>{ring, base + WM_BARRIER_BYTES, warp}.consume(all);
    }
}

#define WM_TILE(...) WM_ENTRY(sm90, __VA_ARGS__)
