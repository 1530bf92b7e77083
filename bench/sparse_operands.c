/* A sparse shape's operands: what their patterns leave to do, and their preparation. */
#include <stdlib.h>

#include "measure.h"
#include "operands.h"
#include "single_calls.h"

/* The copies of a dense w grow as x skips more of its columns, up to so many times. */
enum { MOST_EXTRA_COPIES = 8 };

const wm_matrix *dense_operand(const operands *data, side which) {
    return which == SIDE_X ? data->x : data->weights->matrices;
}

void sparse_count(operands *data, const int64_t *const live_rows[SIDES]) {
    const workload *work = data->work;
    const double rows[SIDES] = {(double)work->m, (double)work->n}, k = (double)work->k;
    const int value_bytes = float_bytes(work->w_type);
    sparse_facts *facts = &data->sparse.facts;
    double terms = 0, used_values = 0, reached_columns = 0, live_values[SIDES] = {0};
    for (int64_t column = 0; column < work->k; column++) {
        double live[SIDES];
        for (int i = 0; i < SIDES; i++)
            live_values[i] += live[i] = live_rows[i] ? (double)live_rows[i][column] : rows[i];
        terms += live[SIDE_X] * live[SIDE_W];
        if (live[SIDE_X] * live[SIDE_W] > 0) used_values += live[SIDE_X] + live[SIDE_W];
        reached_columns += live[SIDE_X] > 0;
    }
    for (int i = 0; i < SIDES; i++) facts->operands[i].density = live_values[i] / (rows[i] * k);
    facts->known = true;
    facts->joint_density = terms / (rows[SIDE_X] * rows[SIDE_W] * k);
    if (!is_prepared(data, SIDE_X) || is_prepared(data, SIDE_W)) reached_columns = k;
    data->done.flops = 2 * terms;
    data->done.bytes =
        used_values * value_bytes + rows[SIDE_X] * rows[SIDE_W] * float_bytes(work->out_type);
    data->done.weight_bytes *= fmax(reached_columns / k, 1.0 / MOST_EXTRA_COPIES);
}

/* ---- Preparing ------------------------------------------------------------------------------- */

typedef struct preparation {
    device *dev;
    const wm_matrix *from;
    wm_sparse_options options;
    char *memory; /* Allocated when it is first asked for. */
    size_t bytes;
} preparation;

static void *lend_memory(void *state, size_t bytes) {
    preparation *of = state;
    if (!of->memory && device_alloc(of->dev, bytes, &of->memory)) of->bytes = bytes;
    return bytes <= of->bytes ? of->memory : NULL;
}

static preparation preparation_of(device *dev, const operands *data, side which) {
    const extent pieces = data->work->sparse[which].pieces;
    return (preparation){dev, dense_operand(data, which),
                         .options = {sizeof(wm_sparse_options), pieces.rows, pieces.columns,
                                     .allocate = lend_memory},
                         .memory = data->sparse.prepared[which].data,
                         .bytes = data->sparse.facts.operands[which].info.bytes};
}

static bool prepare(preparation *of, wm_matrix *to) {
    to->struct_size = sizeof *to;
    of->options.allocator_state = of;
    return library_ok(
        wm_sparse_from_matrix(of->dev->context, of->from, &of->options, to, of->dev->stream));
}

static bool prepare_side(device *dev, operands *data, side which) {
    preparation first = preparation_of(dev, data, which);
    wm_matrix *made = &data->sparse.prepared[which];
    operand_facts *facts = &data->sparse.facts.operands[which];
    facts->info.struct_size = sizeof facts->info;
    if (!prepare(&first, made) || !library_ok(wm_sparse_describe(made, &facts->info)))
        return FAIL("preparing %s: %s", SIDE_NAMES[which], last_failure());
    facts->pieces = (extent){made->layout.sparsity.piece_rows, made->layout.sparsity.piece_columns};
    facts->longest_band = made->layout.sparsity.longest_band;
    *(which == SIDE_X ? &data->problems->a : &data->problems->b) = made->layout;
    if (which == SIDE_X) return true;
    const wm_sparse_info *info = &facts->info;
    const bool reads_copy = info->dense_copy_bytes && data->work->route != ROUTE_SPARSE;
    const size_t read = reads_copy ? info->dense_copy_bytes : info->bytes - info->dense_copy_bytes;
    return rotation_create(dev, made->data, aligned_bytes((int64_t)info->bytes), (double)read,
                           &data->sparse.rotation);
}

bool sparse_prepare(device *dev, operands *data) {
    for (side which = SIDE_X; which < SIDES; which++)
        if (is_prepared(data, which) && !prepare_side(dev, data, which)) return false;
    return true;
}

/* ---- Timing the preparation ------------------------------------------------------------------ */

static bool prepare_again(const void *state, int copy) {
    (void)copy;
    preparation again = *(const preparation *)state;
    return prepare(&again, &(wm_matrix){0});
}

/* The memory is spoilt first, so the products are checked on what the timed calls wrote. */
bool sparse_time_preparation(device *dev, const operands *data, sparse_facts *facts) {
    for (side which = SIDE_X; which < SIDES; which++) {
        if (!is_prepared(data, which)) continue;
        const preparation again = preparation_of(dev, data, which);
        burst timed = {.samples = dev->settings->samples};
        if (!dev->backend->set(dev, again.memory, 0xff, again.bytes) ||
            !time_singly(dev, &(job){prepare_again, &again, 1}, time_on_host, &timed))
            return FAIL("preparing %s again: %s", SIDE_NAMES[which], last_failure());
        facts->operands[which].preparation_us = median_of(timed.sample_us, timed.samples);
    }
    return true;
}
