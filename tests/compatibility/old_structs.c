/* A program built for 0.1 passes structs of that version's sizes, whatever has been added since.
 * Each ends at a page that faults, so the library can neither read nor write past it. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness.h"

/* Never change these. */
enum {
    old_wm_context_options = 40,
    old_wm_device_info = 216,
    old_wm_matrix = 232,
    old_wm_compressed = 72,
    old_wm_sparse_options = 48,
    old_wm_sparse_info = 48,
    old_wm_problem = 1312,
    old_wm_args = 192,
    old_wm_launch = 32,
    old_wm_options = 40,
    old_wm_kernel_info = 176,
    old_wm_moe = 1832,
    old_wm_moe_args = 248,
};

/* Kept until the program ends. */
static void *old_struct(const void *current, size_t bytes) {
    const size_t page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + page, page, PROT_NONE)) abort();
    size_t *old = memcpy(pages + page - bytes, current, bytes);
    *old = bytes;
    return old;
}

#define OLD(type, ...) ((type *)old_struct(&(type){0, __VA_ARGS__}, old_##type))

enum { WIDTH = 32, BYTES = 4 * WIDTH * WIDTH, SLOTS = 6, WORKSPACE_BYTES = 48 << 20 };

/* Device memory for matrices, of which the first is all ones in F32, and a workspace. */
typedef struct room {
    char *slots[SLOTS];
    wm_launch *launch;
} room;

static room room_create(void) {
    room r = {.launch = OLD(wm_launch, .workspace_bytes = WORKSPACE_BYTES)};
    CHECK_OK(wm_alloc(suite.context, WORKSPACE_BYTES + SLOTS * BYTES, &r.launch->workspace));
    for (int i = 0; i < SLOTS; i++)
        r.slots[i] = (char *)r.launch->workspace + WORKSPACE_BYTES + i * BYTES;
    float ones[WIDTH * WIDTH];
    FOR_EACH (one, ones) *one = 1;
    CHECK_OK(wm_copy(suite.context, r.slots[0], ones, BYTES, NULL));
    return r;
}

static void expect_first(const void *on_device, float expected) {
    float found = 0;
    CHECK_OK(wm_copy(suite.context, &found, on_device, sizeof found, NULL));
    CHECK(found == expected, "%g, not %g", found, expected);
}

static wm_matrix *square(wm_type type, void *data) {
    wm_matrix *matrix = OLD(wm_matrix);
    CHECK_OK(wm_matrix_init(matrix, old_wm_matrix, type, WIDTH, WIDTH));
    matrix->data = data;
    return matrix;
}

TEST(contexts, ANY_DEVICE) {
    wm_context *context;
    wm_device_info *info = OLD(wm_device_info);
    if (!CHECK_OK(wm_context_create(OLD(wm_context_options, WM_DEVICE_CPU, 0, 3), &context)))
        return;
    CHECK_OK(wm_context_info(context, info));
    CHECK(info->processors == 3, "%d threads", info->processors);
    wm_context_destroy(context);
}

TEST(products, ANY_DEVICE) {
    const room r = room_create();
    wm_problem *problem = OLD(wm_problem);
    CHECK_OK(wm_problem_init(problem, old_wm_problem, WIDTH, WIDTH, WIDTH, WM_F32, WM_F32, WM_F32));
    wm_kernel_info *kernel = OLD(wm_kernel_info);
    wm_plan *plan;
    size_t bytes;
    CHECK_OK(wm_candidate(suite.context, problem, OLD(wm_options), 0, kernel));
    CHECK_OK(wm_workspace_bound(suite.context, problem, OLD(wm_options), &bytes));
    CHECK_OK(wm_plan_create(suite.context, problem, OLD(wm_options, kernel->name), &plan));
    CHECK_OK(wm_plan_info(plan, kernel));
    CHECK_OK(wm_run(plan, OLD(wm_args, {r.slots[0]}, {r.slots[0]}, .d = r.slots[1]), r.launch));
    expect_first(r.slots[1], WIDTH);
    wm_plan_destroy(plan);
    wm_free(suite.context, r.launch->workspace);
}

TEST(conversions, ANY_DEVICE) {
    const room r = room_create();
    wm_matrix *codes = square(WM_MXFP4, r.slots[1]), *copy = square(WM_MXFP4, r.slots[1]);
    codes->scales = r.slots[2], copy->scales = r.slots[3];
    wm_facts facts;
    CHECK_OK(wm_quantize(suite.context, square(WM_F32, r.slots[0]), codes, 0, NULL));
    CHECK_OK(wm_copy_scales(suite.context, codes, copy, NULL));
    CHECK_OK(wm_inspect(suite.context, copy, &facts, NULL));
    CHECK_OK(wm_dequantize(suite.context, copy, square(WM_F32, r.slots[4]), NULL));
    expect_first(r.slots[4], 1);
    wm_free(suite.context, r.launch->workspace);
}

TEST(sparse_operands, ANY_DEVICE) {
    static const int32_t offsets[] = {0, 1}, indices[] = {0};
    const room r = room_create();
    const wm_compressed *block = OLD(wm_compressed, WIDTH, WIDTH, WIDTH, WIDTH, 1, WM_F32, WM_I32,
                                     offsets, indices, r.slots[0]);
    wm_matrix *first = OLD(wm_matrix), *second = OLD(wm_matrix);
    wm_sparse_info *info = OLD(wm_sparse_info);
    CHECK_OK(wm_sparse_from_compressed(suite.context, block, OLD(wm_sparse_options), first, NULL));
    CHECK_OK(wm_sparse_from_matrix(suite.context, first, OLD(wm_sparse_options), second, NULL));
    CHECK_OK(wm_sparse_describe(second, info));
    CHECK(info->density == 1, "the density is %g", info->density);
    CHECK_OK(wm_sparse_to_dense(suite.context, second, square(WM_F32, r.slots[1]), NULL));
    expect_first(r.slots[1], 1);
    wm_free(suite.context, first->data);
    wm_free(suite.context, second->data);
    wm_free(suite.context, r.launch->workspace);
}

TEST(layers, ANY_DEVICE) {
    const room r = room_create();
    CHECK_OK(wm_copy(suite.context, r.slots[1], &(int32_t){0}, sizeof(int32_t), NULL));
    wm_moe *moe = OLD(wm_moe);
    CHECK_OK(wm_moe_init(moe, old_wm_moe, 1, 1, 1, WIDTH, WIDTH, WM_F32, WM_F32));
    moe->activation = WM_RELU;
    wm_plan *plan;
    CHECK_OK(wm_moe_products(moe, OLD(wm_problem), OLD(wm_problem)));
    CHECK_OK(wm_moe_plan_create(suite.context, moe, OLD(wm_options), &plan));
    const wm_operand ones = {r.slots[0]};
    const wm_moe_args *args = OLD(wm_moe_args, ones, ones, ones, ones, .expert_ids = r.slots[1],
                                  .expert_weights = r.slots[0], .out = r.slots[2]);
    CHECK_OK(wm_moe_run(plan, args, r.launch));
    expect_first(r.slots[2], WIDTH * WIDTH * WIDTH);
    wm_plan_destroy(plan);
    wm_free(suite.context, r.launch->workspace);
}
