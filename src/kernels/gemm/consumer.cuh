/* A consumer warp: for each of its block's segments, a main loop, the team's sum and the epilogue.
 * Each family brings its own loop, and its own way to store boxes. */
#pragma once

#include "kernels/common/stream_k.cuh"
#include "kernels/gemm/epilogue.cuh"

template <class T, template <class> class Loop, class BoxStores> struct Consumer {
    typename T::Stages ring;
    uint32_t staging;
    int warp;

    /* W is T, or T narrowed. */
    template <class W>
    DEVICE void compute(const wm_gemm_params &p, const wm_segment &segment, const Place &place) {
        Loop<W> main_loop(p, ring, warp);
        typename W::Sums sums = {};
        pin(sums);
        wait_for_previous_kernel();
        Epilogue<W, BoxStores> epilogue(p, place, warp, staging);
        /* The main loop hides the latency of these loads, if it can spare their registers. */
        constexpr bool IS_CROWDED = T::portable && sizeof sums >= 128 * sizeof(float);
        if (!IS_CROWDED) epilogue.load_scales_and_bias();
        main_loop.multiply(sums, segment, place);
        if (IS_CROWDED) epilogue.load_scales_and_bias();

        uint32_t spans = T::ragged ? (1u << W::spans) - 1 : live_spans<T>(place);
        with_team<T>(p, segment, place, [&](const wm_team &team) INLINED {
            spans = PartialSums<W>{p, team, warp}.reduce(sums, spans);
        });
        if (spans) epilogue.finish(sums, spans);
    }

    /* Each width has its own epilogue, since ptxas serialises wgmmas whose sums meet in one. */
    template <int SPANS>
    DEVICE void compute_narrowly(const wm_gemm_params &p, const wm_segment &segment,
                                 const Place &place) {
        if constexpr (SPANS < T::spans) {
            if (place.tokens > SPANS * T::span_tokens)
                return compute_narrowly<SPANS + 1>(p, segment, place);
        }
        compute<Narrowed<T, SPANS>>(p, segment, place);
    }

    DEVICE void consume(const typename T::Params &all) {
        for_each_segment<T>(
            all, [&](const wm_gemm_params &p, const wm_segment &segment, const Place &place)
                     INLINED { compute_narrowly<T::ragged ? 1 : T::spans>(p, segment, place); });
        BoxStores::drain();
    }
};
