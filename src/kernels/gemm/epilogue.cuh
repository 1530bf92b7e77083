/* From a warpgroup's sums to D: scale, bias, activation, gate, C, and one rounding.
 *
 * The sums are transposed: a thread holds one column of D in each half of each strip, for a quarter
 * of the tokens. They are transposed back through shared memory, and the family's BoxStores takes
 * them from there.
 *
 * Two warps to a scheduler hide no latency, so a branch costs as much as thirty multiplies. Each
 * option is therefore tested once, round a straight pass over a half's values. */
#pragma once

#include "formats/floats.h"
#include "kernels/common/activation.cuh"
#include "kernels/gemm/stage.cuh"

template <class T, class BoxStores> struct Epilogue {
    static constexpr int VALUES = T::tokens / 4, SPAN_VALUES = VALUES / T::spans;
    static constexpr int PARTS = 2 * T::loops;
    /* In the order of use: gate and up; or two halves; or with two loops, gate and up twice. */
    using Part = float[T::strips][VALUES];
    using Pairs = uint32_t[T::strips][VALUES / 2];

    const wm_gemm_params &p;
    const Place &place;
    int warp;
    uint32_t staging;

    float x_scale = 1, tensor_scale[PARTS][T::strips] = {};
    uint32_t bias_bits[PARTS][T::strips] = {};

    static constexpr DEVICE int loop_of(int part) { return part % T::loops; }
    static constexpr DEVICE int half_of(int part) { return part / T::loops; }
    DEVICE const wm_weights &weights_of(int part) const {
        return p.weights[T::side(loop_of(part), half_of(part))];
    }

    DEVICE Epilogue(const wm_gemm_params &p, const Place &place, int warp, uint32_t staging)
        : p(p), place(place), warp(warp), staging(staging + warp / 4 * T::staging_bytes) {}

    DEVICE void load_scales_and_bias() {
        x_scale = p.x_tensor_scale.row_stride ? 1.0f : load_scale(p.x_tensor_scale, 0);
#pragma unroll
        for (int i = 0; i < PARTS * T::strips; i++) {
            const int part = i / T::strips, strip = i % T::strips;
            const wm_weights &w = weights_of(part);
            const uint32_t row =
                weight_row(p, place.first_row(half_of(part)) + consumer_row<T>(warp) +
                                  strip * WM_STRIP_COLUMNS);
            tensor_scale[part][strip] = load_scale(w.tensor_scale, row);
            const void *bias = wm_float_at(&w.bias, place.batch, 0, row);
            bias_bits[part][strip] =
                load_if<2>(w.bias.type > WM_F32, bias, load_if<4>(w.bias.type == WM_F32, bias));
        }
    }

    /* `spans` is a mask of those to finish. */
    DEVICE void finish(typename T::Sums &sums, uint32_t spans) const {
        if (!T::sparse && p.x_tensor_scale.row_stride) scale_tokens(sums, spans);
        Part parts[PARTS];
        scale_columns(parts, sums);
        if (T::sparse && p.token_bias.data) bias_tokens(parts);

        const int halves = place.second_half ? 2 : 1;
#pragma unroll 1
        for (int half = 0; half < halves; half++) {
            activate(p.result, [&](auto f) { map(parts[0], spans, f); });
            if (!T::sparse && p.gated) {
                activate_up(p.result, [&](auto g) { map(parts[1], ALL_SPANS, g); });
                each_value(ALL_SPANS, [&](int s, int i) { parts[0][s][i] *= parts[1][s][i]; });
            }
            const uint32_t first_column =
                place.first_row(half) + warp / 4 * T::strips * WM_STRIP_COLUMNS;
            if (p.result.c.data) add_c(parts[0], spans, first_column);
            store(parts[0], spans, first_column, half);
            each_value(ALL_SPANS, [&](int s, int i) {
#pragma unroll
                for (int to = 0; to < T::loops; to++) parts[to][s][i] = parts[to + T::loops][s][i];
            });
        }
    }

  private:
    static constexpr uint32_t ALL_SPANS = ~0u;

    /* Calls visit(strip, index). */
    template <class Visit> static DEVICE void each_value(uint32_t spans, Visit visit) {
#pragma unroll
        for (int span = 0; span < T::spans; span++) {
            if (T::spans > 1 && !(spans >> span & 1)) continue;
#pragma unroll
            for (int i = 0; i < T::strips * SPAN_VALUES; i++)
                visit(i % T::strips, span * SPAN_VALUES + i / T::strips);
        }
    }

    template <class Function> static DEVICE void map(Part &values, uint32_t spans, Function f) {
        each_value(spans, [&](int strip, int i) { values[strip][i] = f(values[strip][i]); });
    }

    /* A value's token is the sum of these two. */
    static DEVICE int lane_token() { return lane_index() % 4 * 2; }
    static constexpr DEVICE int value_token(int i) { return i / 2 * 8 + i % 2; }

    /* Calls visit(strip, index, address, exists) for this thread's places in a matrix. */
    template <class Visit>
    DEVICE void each_place(const wm_floats &matrix, uint32_t spans, uint32_t first_column,
                           Visit visit) const {
        const uint32_t column = first_column + warp % 4 * 8 + lane_index() / 4;
        char *at[T::strips];
        int tokens[T::strips];
        each_value(spans, [&](int strip, int i) {
            if (i % SPAN_VALUES == 0) {
                uint32_t token = lane_token(), own_column = column + strip * WM_STRIP_COLUMNS;
                pin(token); /* or every address is worked out ahead, and registers run out */
                tokens[strip] = own_column < uint32_t(p.result.n) ? place.tokens - token : 0;
                at[strip] = static_cast<char *>(wm_float_at(
                    &matrix, place.batch, place.first_token + token + value_token(i), own_column));
            }
            visit(strip, i, at[strip] + i % 2 * matrix.row_stride, value_token(i) < tokens[strip]);
            at[strip] += i % 2 * 8 * matrix.row_stride;
        });
    }

    DEVICE float load_scale(const wm_floats &scales, uint32_t row) const {
        return __uint_as_float(load_if<4>(scales.data, wm_float_at(&scales, place.batch, row, 0),
                                          __float_as_uint(1.0f)));
    }

    DEVICE void scale_tokens(typename T::Sums &sums, uint32_t spans) const {
        const uint32_t last_token = place.first_token + place.tokens - 1;
        uint32_t first_token = place.first_token + lane_token();
        each_value(spans, [&](int strip, int i) {
            if (strip > 0) return;
            pin(first_token);
            const uint32_t token = min(first_token + value_token(i), last_token);
            const float scale =
                *static_cast<float *>(wm_float_at(&p.x_tensor_scale, place.batch, token, 0));
#pragma unroll
            for (auto &set : sums)
                set[i / 2 * 4 + i % 2] *= scale, set[i / 2 * 4 + i % 2 + 2] *= scale;
        });
    }

    DEVICE void bias_tokens(Part (&parts)[PARTS]) const {
        const uint32_t last_token = place.first_token + place.tokens - 1;
        uint32_t first_token = place.first_token + lane_token();
#pragma unroll
        for (int i = 0; i < VALUES; i++) {
            pin(first_token);
            const uint32_t token = min(first_token + value_token(i), last_token);
            const wm_type type = p.token_bias.type;
            const float bias = float_from_bits(
                load_bits(true, wm_float_at(&p.token_bias, 0, token, 0), type), type);
#pragma unroll
            for (int j = 0; j < PARTS * T::strips; j++)
                parts[j / T::strips][j % T::strips][i] += bias;
        }
    }

    static DEVICE uint32_t load_bits(bool exists, const void *at, wm_type type) {
        return load_if<2>(exists && type != WM_F32, at, load_if<4>(exists && type == WM_F32, at));
    }

    DEVICE void scale_columns(Part (&parts)[PARTS], const typename T::Sums &sums) const {
#pragma unroll
        for (int j = 0; j < PARTS * T::strips; j++) {
            const int part = j / T::strips, strip = j % T::strips;
            const wm_weights &w = weights_of(part);
            const float scale = w.alpha * tensor_scale[part][strip] * x_scale;
            const float bias = float_from_bits(bias_bits[part][strip], w.bias.type);
            const auto &set = sums[loop_of(part) * T::strips + strip];
#pragma unroll
            for (int i = 0; i < VALUES; i++)
                parts[part][strip][i] =
                    fmaf(set[i / 2 * 4 + 2 * half_of(part) + i % 2], scale, bias);
        }
    }

    DEVICE void add_c(Part &values, uint32_t spans, uint32_t first_column) const {
        const wm_floats &c = p.result.c;
        each_place(c, spans, first_column, [&](int strip, int i, const void *at, bool exists) {
            const uint32_t bits = load_bits(exists, at, c.type);
            values[strip][i] = fmaf(float_from_bits(bits, c.type), p.result.beta, values[strip][i]);
        });
    }

    template <wm_type TYPE> static DEVICE void round(Pairs &pairs, const Part &values) {
        each_value(ALL_SPANS, [&](int s, int i) {
            if (i % 2 == 0) pairs[s][i / 2] = round_to_pair<TYPE>(values[s][i], values[s][i + 1]);
        });
    }

    DEVICE void store(const Part &values, uint32_t spans, uint32_t first_column, int half) const {
        const wm_floats &d = p.result.d;
        if (d.type == WM_F32) /* eight lanes fill a sector, so staging would gain nothing */
            return each_place(d, spans, first_column, [&](int strip, int i, void *at, bool exists) {
                store_if<4>(exists, at, __float_as_uint(values[strip][i]));
            });
        Pairs pairs;
        if (d.type == WM_F16)
            round<WM_F16>(pairs, values);
        else
            round<WM_BF16>(pairs, values);
        if constexpr (T::line_tokens > 0)
            if (p.stores_lines && spans == live_spans<T>(place))
                return BoxStores::template store_lines<T>(p, place, pairs, staging, warp % 4, half,
                                                          first_column);
        if constexpr (T::sparse)
            if (p.stores_fours) return store_fours(pairs, spans, first_column);
        if (T::can_store_rows && p.stores_by_rows)
            return store_rows(stage(pairs, half), spans, first_column);
        if (p.stores_boxes) { /* which would overrun a ragged tile's last token */
            const uint32_t whole = T::ragged ? (1u << place.tokens / T::span_tokens) - 1 : spans;
            BoxStores::template store<T>(p, place, warp % 4, stage(pairs, half), whole,
                                         first_column);
            if (whole == spans) return;
            spans &= ~whole;
        }
        each_place(d, spans, first_column, [&](int strip, int i, void *at, bool exists) {
            store_if<2>(exists, at, pairs[strip][i / 2] >> i % 2 * 16);
        });
    }

    /* For a D whose tokens are adjacent. Neighbouring lanes swap a pair, so that a quad writes 16
     * tokens at once: L2 takes half a sector several times as slowly as a whole one. */
    DEVICE void store_fours(const Pairs &pairs, uint32_t spans, uint32_t first_column) const {
        const bool is_odd = lane_index() % 2;
        void *earlier[T::strips] = {};
        bool earlier_exists[T::strips] = {};
        each_place(p.result.d, spans, first_column, [&](int strip, int i, void *at, bool exists) {
            if (i % 4 == 0) earlier[strip] = at, earlier_exists[strip] = exists;
            if (i % 4 != 2) return;
            const uint32_t first = pairs[strip][i / 4 * 2], second = pairs[strip][i / 4 * 2 + 1];
            const uint32_t swapped = __shfl_xor_sync(ALL_LANES, is_odd ? first : second, 1);
            store_if(is_odd ? exists : earlier_exists[strip],
                     is_odd ? static_cast<char *>(at) - 4 : earlier[strip],
                     is_odd ? swapped : first, is_odd ? second : swapped);
        });
    }

    /* Returns the buffer, which is [strip][token][32 columns] under the 64-byte swizzle. */
    DEVICE uint32_t stage(const Pairs &pairs, int half) const {
        const uint32_t buffer = staging + half % T::staged_halves * T::staging_bytes / 2;
        if (half % T::staged_halves == 0) {
            BoxStores::drain();
            sync_warpgroup(warp / 4);
        }
        const int token = lane_index() % 8;
        const uint32_t to = buffer + 64 * token + 16 * (warp % 4 ^ token / 2);
        each_value(ALL_SPANS, [&](int strip, int i) {
            if (i % 2 == 0)
                store_matrix_transposed(to + 64 * (strip * T::tokens + value_token(i)),
                                        pairs[strip][i / 2]);
        });
        BoxStores::publish();
        sync_warpgroup(warp / 4);
        return buffer;
    }

    /* A warp writes a token's 32 columns at a time, which leaves half as many sectors partly
     * written as storing from the sums. Warp w stores span w, here and in boxes. */
    DEVICE void store_rows(uint32_t buffer, uint32_t spans, uint32_t first_column) const {
        const wm_floats &d = p.result.d;
        const int span = warp % 4, first = span * T::span_tokens;
        if (!(spans >> span & 1)) return;
#pragma unroll 1
        for (int strip = 0; strip < T::strips; strip++) {
            const uint32_t column = first_column + strip * WM_STRIP_COLUMNS + lane_index();
            const int tokens = column < uint32_t(p.result.n) ? place.tokens - first : 0;
            const uint32_t from = buffer + 64 * (strip * T::tokens + first) + 2 * lane_index();
            char *to = static_cast<char *>(
                wm_float_at(&d, place.batch, place.first_token + first, column));
#pragma unroll 16
            for (int token = 0; token < T::span_tokens; token++, to += d.row_stride)
                store_if<2>(token < tokens, to,
                            load_shared_half((from ^ token % 8 / 2 * 16) + 64 * token));
        }
    }
};
