/* A team adds up its partial sums, through the workspace, in FP32 and in a fixed order.
 *
 * It is a reduce-scatter over the tile's spans of tokens, so the traffic and the epilogue are both
 * shared out. Each warp deals only with the same warp of other blocks, and needs no barrier.
 *
 * The workspace may hold anything on entry, and clearing flags would cost a launch. So a flag is
 * raised when it equals the launch's random 64-bit nonce; its one reader lowers it again, for a
 * graph replays the same nonce. */
#pragma once

#include "kernels/common/params.h"
#include "kernels/ptx/grid.cuh"

template <class T> struct PartialSums {
    static constexpr int WARPS = T::consumer_warps, SPANS = T::spans;
    static constexpr int SETS = T::loops * T::strips, SUMS = T::tokens / 2;
    static constexpr int SPAN_SUMS = SUMS / SPANS, SPAN_VECTORS = SETS * SPAN_SUMS / 4;
    /* Members whose loads are in flight together: as many as spare registers hold. */
    static constexpr int AT_ONCE = SPAN_VECTORS <= 4 && WARPS <= 12 ? 4 : 2;
    using Sums = float[SETS][SUMS];

    const wm_gemm_params &p;
    wm_team team;
    int warp;

    /* Takes the spans that hold tokens, as a mask, and returns those whose totals it now has. */
    DEVICE uint32_t reduce(Sums &sums, uint32_t live) const {
        const uint32_t finishers = min(team.finishers, __popc(live));
        const uint32_t every_nth = 0x195F >> 4 * (finishers - 1) & 0xF; /* 1111, 0101, 1001, 0001 */
        /* A large team has finishers for each warpgroup, so that more SMs share the reading. */
        const bool spreads = !T::portable && SPANS > 1 && team.finishers >= T::groups * finishers;
        const uint32_t first = spreads ? warp / 4 * finishers : 0, turn = team.rank - first;
        const uint32_t mine = turn < finishers ? every_nth << turn & live : 0;

        for_each_span(live & ~mine, [&](int span) { hand_on(sums, span); });
        exchange_flags(first, finishers);
        if (SPANS == 4 && team.size == 2) /* a finisher has spans two apart, and room for both */
            for_each_span(mine & 0b11, [&](int span) { collect<2, 1>(sums, span % 2, mine); });
        else
            for_each_span(mine, [&](int span) { collect<1, AT_ONCE>(sums, span, mine); });
        return mine;
    }

    /* The lanes leave the spin together. Otherwise ptxas takes the whole kernel for divergent, and
     * moves the main loop's addresses out of uniform registers. */
    DEVICE void exchange_flags(uint32_t first, uint32_t finishers) const {
        const uint32_t other = lane_index(), turn = team.rank - first;
        __syncwarp();
        if (other != turn && other < finishers) store_release(flag(team.rank, other), p.nonce);
        if (turn >= finishers) return;
        const bool watches = other != team.rank && other < team.size;
        while (__any_sync(ALL_LANES, watches && load_acquire(flag(other, turn)) != p.nonce)) {
        }
        if (watches) *flag(other, turn) = 0;
        __syncwarp();
    }

    template <class Visit> static DEVICE void for_each_span(uint32_t mask, Visit visit) {
#pragma unroll
        for (int span = 0; span < SPANS; span++)
            if (mask >> span & 1) visit(span);
    }

    DEVICE uint32_t slot(uint32_t member) const {
        return ((team.first_slot + member) * p.cluster + (blockIdx.x & (p.cluster - 1))) * WARPS +
               warp;
    }

    DEVICE uint64_t *flag(uint32_t writer, uint32_t finisher) const {
        return p.partial_flags + slot(writer) * WM_MAX_SPANS + finisher;
    }

    DEVICE float4 *vectors(uint32_t member, int span) const {
        return reinterpret_cast<float4 *>(p.partial_sums) +
               ((slot(member) * SPANS + span) * SPAN_VECTORS * 32 + lane_index());
    }

    static DEVICE float *four_sums(Sums &sums, int span, int vector) {
        return &sums[4 * vector / SPAN_SUMS][span * SPAN_SUMS + 4 * vector % SPAN_SUMS];
    }

    DEVICE void hand_on(Sums &sums, int span) const {
        float4 *to = vectors(team.rank, span);
#pragma unroll
        for (int i = 0; i < SPAN_VECTORS; i++) {
            const float *four = four_sums(sums, span, i);
            __stcg(to + 32 * i, make_float4(four[0], four[1], four[2], four[3]));
        }
    }

    /* Loads COUNT spans, two apart, from MEMBERS members at a time. */
    template <int COUNT, int MEMBERS>
    DEVICE void collect(Sums &sums, int first_span, uint32_t mine) const {
        constexpr int PARTS = COUNT * MEMBERS;
        const auto span_of = [&](int part) { return (first_span + part % COUNT * 2) % SPANS; };
#pragma unroll 1
        for (uint32_t first = 0; first < team.size - 1; first += MEMBERS) {
            float4 parts[PARTS][SPAN_VECTORS] = {};
#pragma unroll
            for (int j = 0; j < PARTS; j++) {
                const uint32_t other = first + j / COUNT, member = other + (other >= team.rank);
                const float4 *from = vectors(member, span_of(j));
#pragma unroll
                for (int i = 0; i < SPAN_VECTORS; i++)
                    if (j == 0 || (member < team.size && mine >> span_of(j) & 1))
                        parts[j][i] = __ldcg(from + 32 * i);
            }
#pragma unroll
            for (int j = 0; j < PARTS; j++)
#pragma unroll
                for (int i = 0; i < SPAN_VECTORS; i++) {
                    float *four = four_sums(sums, span_of(j), i);
                    const float4 part = parts[j][i];
                    four[0] += part.x, four[1] += part.y, four[2] += part.z, four[3] += part.w;
                }
        }
    }
};
