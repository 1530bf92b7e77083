/* What each arithmetic promises beyond its bound on ordinary data. */
#include <math.h>
#include <stdlib.h>

#include "support/bits.h"
#include "support/dense.h"

/* A split would shorten the sums. */
static void sweep_unsplit(fixture *f) {
    fixture_update(f);
    fixture_sweep(f, (wm_options){.split = suite.on_gpu}, EACH_KERNEL);
    fixture_destroy(f);
}

/* Tensor cores round their sums toward zero, which only terms of one sign show. */
DENSE_TEST(positive_terms_and_long_k, ANY_DEVICE, TWO_PAIRS) {
    fixture f =
        fixture_create(dense((product){.m = 9, .n = 40, .k = 8200, .data = POSITIVE}, types));
    sweep_unsplit(&f);
}

/* Past K = 16384 that outgrows the general bound, and docs/numerics.md gives it a term. */
TEST(positive_terms_drift_no_faster_than_k, CUDA) {
    static const pairing pairs[] = {{{WM_F16}, {WM_F16}},
                                    {{WM_BF16}, {WM_BF16}},
                                    {{WM_F16}, {WM_E4M3}},
                                    {{WM_F32}, {WM_F32}, WM_PRECISION_TF32}};
    FOR_EACH (types, pairs) {
        const product p = {.m = 9, .n = 24, .k = 131080, .data = POSITIVE};
        fixture f = fixture_create(dense(p, types));
        f.accuracy.arithmetic_error += 0x1p-26 * (double)p.k;
        sweep_unsplit(&f);
    }
}

TEST(fp8_sums_do_not_drift_with_k, ANY_DEVICE) {
    static const pairing pairs[] = {{{WM_E4M3}, {WM_E4M3}},
                                    {{WM_E5M2}, {WM_E5M2}},
                                    {{WM_E4M3, SCALES_1X128}, {WM_E4M3, SCALES_128X128}},
                                    {{WM_E4M3, SCALES_1X128}, {WM_E4M3}, WM_PRECISION_FAST}};
    FOR_EACH (types, pairs) {
        fixture f =
            fixture_create(dense((product){.m = 9, .n = 24, .k = 32800, .data = POSITIVE}, types));
        f.accuracy.arithmetic_error = fmin(f.accuracy.arithmetic_error, 0x1p-8);
        sweep_unsplit(&f);
    }
}

/* ---- F32's precisions ------------------------------------------------------------------------ */

static product f32_product(wm_precision precision, unsigned flags) {
    return (product){.m = 37,
                     .n = 136,
                     .k = 520,
                     .a = {WM_F32, flags},
                     .b = {WM_F32, flags},
                     .data = REALS,
                     .precision = precision};
}

static double relative_rms_error(const fixture *f) {
    const estimate *expected = f->expected;
    double errors = 0, values = 0;
    FOR_EACH_PLACE (at, &f->result, 1) {
        const double value = expected++->value, error = value_at(&f->result, at) - value;
        errors += error * error;
        values += value * value;
    }
    return sqrt(errors / values);
}

static void check_rms_error(product p, double limit) {
    fixture f = fixture_create(p);
    const candidates found = fixture_candidates(&f, (wm_options){0}, EACH_KERNEL);
    FOR_EACH_CANDIDATE (kernel, found) {
        fixture_run(&f, selecting(kernel));
        const double error = relative_rms_error(&f);
        CHECK(error <= limit, "the root-mean-square error is %.2g of the result's, over %.2g",
              error, limit);
    }
    free(found.list);
    fixture_destroy(&f);
}

TEST(f32_is_true_fp32_by_default, ANY_DEVICE) {
    check_rms_error(f32_product(WM_PRECISION_FULL, 0), 0x1p-19);
    check_rms_error(f32_product(WM_PRECISION_FAST, 0), 0x1p-19);
}

/* TF32, or the loss of either cross term, would give about 2^-12. */
TEST(split_is_close_to_fp32, CUDA) {
    check_rms_error(f32_product(WM_PRECISION_SPLIT, 0), 0x1p-17);
    check_rms_error(f32_product(WM_PRECISION_SPLIT, TRANSPOSED), 0x1p-17);
}

/* Rounding moves this value by 2^-20, and truncation by nearly 2^-10. */
TEST(tf32_rounds_and_does_not_truncate, CUDA) {
    static const unsigned layouts[] = {0, NO_FACTS, TRANSPOSED};
    FOR_EACH (layout, layouts)
        for (int in_b = 0; in_b <= 1; in_b++) {
            fixture f = fixture_create(f32_product(WM_PRECISION_TF32, *layout));
            fill_floats(in_b ? &f.in.a : &f.in.b, 1);
            fill_floats(in_b ? &f.in.b : &f.in.a, (in_b ? -1 : 1) * (1 + 0x1p-10 - 0x1p-20));
            f.accuracy.arithmetic_error = 0x1p-20;
            sweep_unsplit(&f);
        }
}

TEST(the_cpu_ignores_the_precision, CPU) {
    static const wm_type operand_types[] = {WM_F32, WM_E4M3};
    FOR_EACH (type, operand_types) {
        witness full = {0};
        for (wm_precision each = WM_PRECISION_FULL; each <= WM_PRECISION_FAST; each++) {
            product p = f32_product(each, 0);
            p.a.type = p.b.type = *type;
            fixture f = fixture_create(p);
            if (fixture_run(&f, (wm_options){0}))
                CHECK(result_agrees(&full, &f), "the bits changed");
            fixture_destroy(&f);
        }
        free(full.bits);
    }
}

TEST(f32_activations_and_fp8_weights, CPU) {
    static const storage weights[] = {{WM_E4M3}, {WM_E5M2, SCALES_128X128}};
    FOR_EACH (b, weights) {
        product p = f32_product(WM_PRECISION_FULL, 0);
        p.b = *b;
        check_plain_and_gated(p, EACH_CANDIDATE);
    }
}

/* ---- NaN and infinity ------------------------------------------------------------------------ */

/* E4M3 has no infinity, and gets NaN. */
static void plant_specials(const tensor *t) {
    const int64_t last = t->columns - 1;
    set_float(t, (place){0, 3, 0}, NAN);
    set_float(t, (place){0, 7, last}, INFINITY);
    set_float(t, (place){0, 9, 130}, -INFINITY);
    set_float(t, (place){0, t->rows - 1, 5}, INFINITY);
    set_float(t, (place){0, t->rows - 1, last}, -INFINITY);
}

/* Integers bring zeros, which make NaN of infinity. Reals have bits that SPLIT multiplies apart. */
DENSE_TEST(nan_and_infinity_follow_ieee, ANY_DEVICE, EACH_PAIR) {
    for (data_kind data = INTEGERS; data <= REALS; data++) {
        fixture f =
            fixture_create(dense((product){.m = 21, .n = 72, .k = 291, .data = data}, types));
        plant_specials(&f.in.a);
        plant_specials(&f.in.b);
        fixture_update(&f);
        fixture_sweep(&f, (wm_options){0}, EACH_KERNEL);
        fixture_destroy(&f);
    }
}

/* Dropping the low bits would make infinity of the first, and a carry zero of the second. */
TEST(any_f32_nan_survives_rounding, ANY_DEVICE) {
    static const uint32_t nans[] = {0x7F800001, 0x7FFFFFFF, 0xFF800001, 0xFFFFFFFF};
    for (wm_precision each = WM_PRECISION_FULL; each <= WM_PRECISION_SPLIT; each++) {
        fixture f = fixture_create(f32_product(each, 0));
        for (int i = 0; i < (int)COUNT(nans); i++) {
            *(uint32_t *)data_at(&f.in.a, (place){0, i, 9}) = nans[i];
            *(uint32_t *)data_at(&f.in.b, (place){0, 10 + i, 40}) = nans[i];
        }
        sweep_unsplit(&f);
    }
}
