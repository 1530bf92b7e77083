/* Which requests take a saved winner. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "scratch.h"

static bool is_tuned(wm_context *context, const wm_problem *problem, const wm_options *options) {
    const wm_kernel_info kernel = planned(context, problem, options);
    if (kernel.origin == WM_FROM_CACHE) return true;
    CHECK(kernel.origin == WM_FROM_MODEL, "the key matched, and the winner cannot run");
    CHECK(same_kernel(kernel, modelled(problem, options, 0)), "%s is not the model's", kernel.name);
    return false;
}

TEST(a_winner_serves_contexts_created_later, ANY_DEVICE) {
    const char *path = scratch_reset("tuning.txt");
    const wm_problem problem = linear_problem(16);
    wm_context *before = open_with(path);
    const wm_kernel_info winner = save_runner_up(path, &problem, NULL);
    wm_context *after = open_with(path);
    remove(path); /* planning reads no file */
    const wm_kernel_info taken = planned(after, &problem, NULL);
    CHECK(taken.origin == WM_FROM_CACHE && same_kernel(taken, winner), "took %s", taken.name);
    CHECK(taken.workspace_bytes == winner.workspace_bytes, "the workspace differs");
    CHECK(info_of(after).cache_entries == 1 && !info_of(after).cache_warning,
          "not one clean entry");
    CHECK(!is_tuned(before, &problem, NULL), "an older context changed");
    wm_context_destroy(before);
    wm_context_destroy(after);
}

TEST(the_winner_heads_the_list_and_the_rest_keep_their_order, ANY_DEVICE) {
    const char *path = scratch_reset("tuning.txt");
    const wm_problem problem = gated_problem(16);
    save_runner_up(path, &problem, NULL);
    wm_context *context = open_with(path);
    wm_kernel_info kernel = {.struct_size = sizeof kernel};
    size_t rank = 0;
    for (; wm_candidate(context, &problem, NULL, rank, &kernel) == WM_OK; rank++) {
        CHECK(same_kernel(kernel, modelled(&problem, NULL, rank < 2 ? 1 - rank : rank)),
              "rank %zu is %s", rank, kernel.name);
        CHECK((kernel.origin == WM_FROM_CACHE) == (rank == 0), "rank %zu's origin", rank);
    }
    wm_context *uncached = open_with("off");
    CHECK(rank > 2 && wm_candidate(uncached, &problem, NULL, rank, &kernel) == WM_END,
          "the list ends early, at %zu", rank);
    wm_context_destroy(uncached);
    wm_context_destroy(context);
}

TEST(m_is_matched_by_bucket, ANY_DEVICE) {
    static const struct {
        int64_t first, last;
    } buckets[] = {{1, 1},   {3, 4},     {9, 16},    {17, 32},
                   {33, 48}, {113, 128}, {129, 160}, {7169, 8192}};
    FOR_EACH(bucket, buckets) {
        const char *path = scratch_reset("tuning.txt");
        const wm_problem tuned = linear_problem(bucket->first);
        save_runner_up(path, &tuned, NULL);
        wm_context *context = open_with(path);
        const int64_t sizes[] = {bucket->first - 1, bucket->first, bucket->last, bucket->last + 1};
        FOR_EACH(m, sizes) {
            const wm_problem problem = linear_problem(*m);
            CHECK(is_tuned(context, &problem, NULL) == (*m >= bucket->first && *m <= bucket->last),
                  "m = %ld, tuned at %ld", (long)*m, (long)bucket->first);
        }
        wm_context_destroy(context);
    }
}

static wm_layout aligned(wm_type type, int64_t rows, int64_t columns, wm_scale_layout scales) {
    wm_layout layout = wm_packed_layout(type, rows, columns, scales);
    layout.facts.alignment_bytes = 256;
    return layout;
}

/* Changes a copy `p` of `problem`, or the options `o`, and says whether the winner still serves. */
#define EXPECT(tuned, change)                                                                      \
    do {                                                                                           \
        wm_problem p = problem;                                                                    \
        wm_options o = {.struct_size = sizeof o};                                                  \
        change;                                                                                    \
        set_subject("%s", #change);                                                                \
        CHECK(is_tuned(context, &p, &o) == (tuned), "should%s be tuned", (tuned) ? "" : " not");   \
    } while (0)

TEST(the_key_covers_types_layouts_the_epilogue_and_options, ANY_DEVICE) {
    const char *path = scratch_reset("tuning.txt");
    const wm_problem problem = linear_problem(16);
    const wm_kernel_info winner = save_runner_up(path, &problem, NULL);
    wm_context *context = open_with(path);
    EXPECT(false, p.n = 2048);
    EXPECT(false, p.k = 2048);
    EXPECT(false, p.batch = 2);
    EXPECT(false, p.a.type = WM_F16);
    EXPECT(false, p.a = aligned(WM_NVFP4, 16, 4096, WM_SCALES_ROW));
    EXPECT(false, p.b = aligned(WM_MXFP4, 4096, 4096, WM_SCALES_ROW));
    EXPECT(false, p.d.type = WM_F16);
    EXPECT(false, p.a.facts.alignment_bytes = 8);
    EXPECT(false, p.b.facts.alignment_bytes = 0);
    EXPECT(false, p.a.row_stride += 2);
    EXPECT(false, p.a.row_stride = 0);
    EXPECT(false, p.a.column_stride = 32);
    EXPECT(false, p.b2 = p.b);
    EXPECT(false, p.activation = WM_GELU);
    EXPECT(false, p.bias = aligned(WM_BF16, 1, 4096, WM_SCALES_ROW));
    EXPECT(false, p.c = p.d);
    EXPECT(false, o.kernel = winner.name);
    EXPECT(false, o.batch_invariant = true);

    EXPECT(true, p.alpha = 3);
    EXPECT(true, p.constant_weights = true);
    EXPECT(true, p.a.facts.alignment_bytes = 16);
    EXPECT(true, p.b.row_stride *= 2);
    EXPECT(true, p.b.tensor_scale_row_stride = 4);
    EXPECT(true, (p.c = p.d, p.beta = 0));
    wm_context_destroy(context);
}

TEST(a_winner_serves_either_layout_of_the_weights_scales, ANY_DEVICE) {
    const wm_layout layouts[] = {aligned(WM_NVFP4, 4096, 4096, WM_SCALES_ROW),
                                 aligned(WM_NVFP4, 4096, 4096, WM_SCALES_BLOCKED)};
    for (int tuned_with = 0; tuned_with < 2; tuned_with++) {
        const char *path = scratch_reset("tuning.txt");
        wm_problem problem = gated_problem(16);
        problem.a = aligned(WM_NVFP4, 16, 4096, WM_SCALES_ROW);
        problem.b = problem.b2 = layouts[tuned_with];
        save_runner_up(path, &problem, NULL);
        wm_context *context = open_with(path);
        EXPECT(true, p.b = p.b2 = layouts[!tuned_with]);
        EXPECT(false, p.a = aligned(WM_NVFP4, 16, 4096, WM_SCALES_BLOCKED));
        wm_context_destroy(context);
    }
}

TEST(the_key_covers_the_range_of_mxfp4_scales, ANY_DEVICE) {
    const char *path = scratch_reset("tuning.txt");
    wm_problem problem = linear_problem(16);
    problem.a.type = WM_F16;
    problem.b = aligned(WM_MXFP4, 4096, 4096, WM_SCALES_ROW);
    problem.b.facts.scale_min = 118, problem.b.facts.scale_max = 122;
    save_runner_up(path, &problem, NULL);
    wm_context *context = open_with(path);
    EXPECT(true, p.b.facts.scale_min = 110);
    EXPECT(false, p.b.facts.scale_min = 90);
    EXPECT(false, (p.b.facts.scale_min = 200, p.b.facts.scale_max = 204));
    EXPECT(false, p.b.facts.scale_min = p.b.facts.scale_max = 0);
    wm_context_destroy(context);
}

TEST(the_key_covers_transposition_and_precision, ANY_DEVICE) {
    const char *path = scratch_reset("tuning.txt");
    wm_problem problem = linear_problem(16);
    problem.a = aligned(WM_F32, 16, 4096, WM_SCALES_ROW);
    problem.b = aligned(WM_F32, 4096, 4096, WM_SCALES_ROW);
    problem.b.row_stride = 4, problem.b.column_stride = 4 * 4096;
    save_runner_up(path, &problem, NULL);
    wm_context *context = open_with(path);
    EXPECT(false, p.b = aligned(WM_F32, 4096, 4096, WM_SCALES_ROW));
    EXPECT(false, p.b.row_stride = 8);
    EXPECT(false, p.b.column_stride += 4);
    EXPECT(false, (p.a.row_stride = 4, p.a.column_stride = 4 * 16));
    EXPECT(false, o.precision = WM_PRECISION_TF32);
    EXPECT(false, o.precision = WM_PRECISION_SPLIT);
    EXPECT(true, p.b.column_stride += 16);
    wm_context_destroy(context);
}

TEST(each_precision_keeps_its_own_winner, ANY_DEVICE) {
    wm_problem problem = linear_problem(16);
    problem.a = aligned(WM_F32, 16, 4096, WM_SCALES_ROW);
    problem.b = aligned(WM_F32, 4096, 4096, WM_SCALES_ROW);
    for (wm_precision saved = WM_PRECISION_TF32; saved <= WM_PRECISION_FAST; saved++) {
        const char *path = scratch_reset("tuning.txt");
        save_runner_up(path, &problem, &(wm_options){sizeof(wm_options), .precision = saved});
        wm_context *context = open_with(path);
        for (wm_precision asked = WM_PRECISION_FULL; asked <= WM_PRECISION_FAST; asked++)
            EXPECT(asked == saved, o.precision = asked);
        wm_context_destroy(context);
    }
}

TEST(the_key_covers_fp8s_formats_and_blocks, ANY_DEVICE) {
    const char *path = scratch_reset("tuning.txt");
    wm_problem problem = linear_problem(16);
    problem.a = aligned(WM_E4M3, 16, 4096, WM_SCALES_1X128);
    problem.b = aligned(WM_E4M3, 4096, 4096, WM_SCALES_128X128);
    save_runner_up(path, &problem, NULL);
    wm_context *context = open_with(path);
    EXPECT(false, p.a.type = WM_E5M2);
    EXPECT(false, p.b.type = WM_E5M2);
    EXPECT(false, p.a = aligned(WM_BF16, 16, 4096, WM_SCALES_ROW));
    EXPECT(false, p.a = aligned(WM_E4M3, 16, 4096, WM_SCALES_ROW));
    EXPECT(false, p.b = aligned(WM_E4M3, 4096, 4096, WM_SCALES_ROW));
    EXPECT(false, p.b = aligned(WM_E4M3, 4096, 4096, WM_SCALES_1X128));
    EXPECT(true, (p.a.scale_row_stride = 4, p.a.scale_column_stride = 4 * 16));
    EXPECT(true, p.b.scale_first_row = 64);
    EXPECT(true, p.a.tensor_scale_row_stride = 4);
    wm_context_destroy(context);
}

TEST(a_grouped_product_has_a_key_of_its_own, ANY_DEVICE) {
    const char *path = scratch_reset("tuning.txt");
    wm_problem problem = linear_problem(16);
    problem.batch = 8;
    problem.grouped = true;
    save_runner_up(path, &problem, NULL);
    wm_context *context = open_with(path);
    EXPECT(true, p.m = 9);
    EXPECT(true, p.a.batch_stride = p.d.batch_stride = 2);
    EXPECT(false, p.m = 17);
    EXPECT(false, p.batch = 9);
    EXPECT(false, p.grouped = false);
    wm_context_destroy(context);
}

TEST(a_lists_key_covers_every_member, ANY_DEVICE) {
    const char *path = scratch_reset("tuning.txt");
    wm_problem list[] = {linear_problem(0), linear_problem(40), linear_problem(16)};
    list->list_length = COUNT(list);
    save_ranked(path, list, NULL, 0); /* the portable family has no second */
    wm_context *context = open_with(path);
    list[2].m = 9;
    CHECK(is_tuned(context, list, NULL), "m is not matched by bucket");
    list[2].k = 2048;
    CHECK(!is_tuned(context, list, NULL), "the last member's k is not in the key");
    list->list_length = 2;
    CHECK(!is_tuned(context, list, NULL), "the length is not in the key");
    wm_context_destroy(context);
}

TEST(a_layer_takes_its_products_winners, ANY_DEVICE) {
    const char *path = scratch_reset("tuning.txt");
    wm_moe moe;
    wm_problem gated = {sizeof gated}, down = {sizeof down};
    CHECK_OK(wm_moe_init(&moe, sizeof moe, 16, 4, 32, 2048, 768, WM_BF16, WM_NVFP4));
    CHECK_OK(wm_moe_products(&moe, &gated, &down));
    const wm_kernel_info winner = save_runner_up(path, &gated, NULL);
    wm_context *context = open_with(path);
    wm_plan *plan;
    wm_kernel_info taken = {sizeof taken};
    if (CHECK_OK(wm_moe_plan_create(context, &moe, NULL, &plan)) &&
        CHECK_OK(wm_plan_info(plan, &taken)))
        CHECK(taken.origin == WM_FROM_CACHE && same_kernel(taken, winner), "took %s", taken.name);
    wm_plan_destroy(plan);
    wm_context_destroy(context);
}

TEST(another_device_has_its_own_entries, ANY_DEVICE) {
    static const char *const fields[] = {"device=", "architecture=", "processors="};
    const wm_problem problem = linear_problem(16);
    FOR_EACH(field, fields) {
        const char *path = scratch_reset("tuning.txt");
        save_runner_up(path, &problem, NULL);
        char other[32];
        snprintf(other, sizeof other, "%s1", *field);
        edit_text(path, *field, other);
        wm_context *context = open_with(path);
        CHECK(!is_tuned(context, &problem, NULL), "%s is not in the key", *field);
        CHECK(!info_of(context).cache_entries && !info_of(context).cache_warning, "%s", *field);
        wm_context_destroy(context);
    }
}

TEST(a_winner_that_is_no_longer_offered_is_stale, ANY_DEVICE) {
    static const char *const edits[][2] = {{"kernel=", "kernel=retired_"},
                                           {"stages=", "stages=900"},
                                           {"cluster=", "cluster=7"},
                                           {"split=", "split=100000"},
                                           {"strategy=auto", "strategy=interleaved"}};
    const wm_problem problem = linear_problem(16);
    FOR_EACH(edit, edits) {
        const char *path = scratch_reset("tuning.txt");
        save_runner_up(path, &problem, NULL);
        edit_text(path, (*edit)[0], (*edit)[1]);
        const wm_kernel_info taken = planned_with(path, &problem, NULL);
        CHECK(taken.origin == WM_CACHE_STALE && same_kernel(taken, modelled(&problem, NULL, 0)),
              "%s: took %s, origin %d", (*edit)[1], taken.name, taken.origin);
    }
}

static const wm_options two_pass = {.struct_size = sizeof two_pass, .strategy = WM_TWO_PASS};

TEST(two_pass_is_saved_and_taken_only_on_request, ANY_DEVICE) {
    const char *path = scratch_reset("tuning.txt");
    const wm_problem problem = gated_problem(256);
    const wm_kernel_info winner = save_runner_up(path, &problem, &two_pass);
    CHECK(same_kernel(planned_with(path, &problem, &two_pass), winner), "not taken when asked for");

    wm_context *context = open_with(path);
    CHECK(!is_tuned(context, &problem, NULL), "taken when not asked for");
    CHECK(wm_save_winner(context, &problem, NULL, &winner, 1) == WM_UNSUPPORTED &&
              strstr(wm_last_error(), "two-pass"),
          "saved when not asked for");
    wm_context_destroy(context);

    edit_text(path, "strategy=two_pass ->", "->");
    CHECK(planned_with(path, &problem, NULL).origin == WM_CACHE_STALE, "an edited key was obeyed");
}

TEST(a_winner_never_overrides_the_options, ANY_DEVICE) {
    const char *path = scratch_reset("tuning.txt");
    const wm_problem problem = gated_problem(16);
    const wm_options interleaved = {.struct_size = sizeof interleaved, .strategy = WM_INTERLEAVED};
    save_runner_up(path, &problem, &interleaved);
    edit_text(path, "strategy=interleaved ->", "strategy=two_pass ->");
    const wm_kernel_info taken = planned_with(path, &problem, &two_pass);
    CHECK(taken.origin == WM_CACHE_STALE && taken.strategy == WM_TWO_PASS, "took %s", taken.name);
}

TEST(the_workspace_bound_covers_every_winner_that_can_be_saved, ANY_DEVICE) {
    static const int64_t sizes[] = {1, 40, 200};
    wm_context *context = open_with(scratch_reset("tuning.txt"));
    const wm_problem largest = gated_problem(200);
    size_t bound, saved = 0;
    CHECK_OK(wm_workspace_bound(context, &largest, NULL, &bound));
    FOR_EACH(m, sizes) {
        const wm_problem problem = gated_problem(*m);
        wm_kernel_info kernel = {.struct_size = sizeof kernel};
        for (size_t rank = 0; wm_candidate(context, &problem, NULL, rank, &kernel) == WM_OK;
             rank++) {
            if (wm_save_winner(context, &problem, NULL, &kernel, 1) != WM_OK) continue;
            saved++;
            CHECK(kernel.workspace_bytes <= bound, "%s at m = %ld", kernel.name, (long)*m);
        }
    }
    CHECK(saved > COUNT(sizes), "only %zu could be saved", saved);
    wm_context_destroy(context);
}

TEST(what_planning_would_not_take_is_not_saved, CPU) {
    const char *path = scratch_reset("tuning.txt");
    wm_context *context = open_with(path);
    const wm_problem problem = linear_problem(16), empty = linear_problem(0);
    const wm_options invariant = {.struct_size = sizeof invariant, .batch_invariant = true};
    wm_kernel_info kernel = modelled(&problem, &invariant, 0);
    CHECK(wm_save_winner(context, &problem, &invariant, &kernel, 1) == WM_UNSUPPORTED, "invariant");
    CHECK(wm_save_winner(context, &empty, NULL, &kernel, 1) == WM_UNSUPPORTED, "empty");
    CHECK(wm_save_winner(context, &problem, NULL, &kernel, NAN) == WM_INVALID, "NaN");
    CHECK(wm_save_winner(context, &problem, NULL, NULL, 1) == WM_INVALID, "no kernel");
    memset(kernel.name, 'x', sizeof kernel.name);
    CHECK(wm_save_winner(context, &problem, NULL, &kernel, 1) == WM_UNSUPPORTED, "unknown");
    CHECK(!*read_text(path), "the file holds:\n%s", read_text(path));
    wm_context_destroy(context);
}
