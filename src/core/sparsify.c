#include "core/sparsify.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/error.h"
#include "core/forecast.h"
#include "core/pattern.h"
#include "core/routes.h"
#include "core/sparsity.h"
#include "formats/convert_sparse.h"

typedef struct source {
    wm_context *context;
    wm_stream stream;
    const wm_sparse_options *options;
    wm_matrix matrix;        /* as it will be prepared; it has data unless it is `stored` */
    const wm_pieces *stored; /* with its indices on the host */
} source;

/* The live pieces of one size. */
typedef struct census {
    wm_layout layout;
    int32_t *counts;        /* for each band, then for their union */
    int32_t *lists;         /* of a stored source; see wm_find_pattern */
    wm_piece_search search; /* of a dense one, with tables on the device */
    wm_forecast forecast;
} census;

static void return_tables(const source *from, census *found) {
    if (found->search.ranks)
        from->context->backend->give_back(from->context, found->search.ranks, from->stream);
    found->search.ranks = NULL;
}

static void close_census(const source *from, census *found) {
    free(found->counts);
    free(found->lists);
    return_tables(from, found);
}

/* ---- Counting -------------------------------------------------------------------------------- */

static wm_status search_matrix(const source *from, census *found) {
    const wm_backend *backend = from->context->backend;
    const wm_sparsity *s = &found->layout.sparsity;
    const int64_t bands = wm_band_count(s), columns = wm_piece_column_count(s);
    if (bands == 0) return WM_OK;
    void *tables;
    WM_TRY(backend->borrow(from->context, (bands + 1) * (columns + 1) * sizeof(int32_t), &tables,
                           from->stream));
    found->search = (wm_piece_search){from->matrix,
                                      s->piece_rows,
                                      s->piece_columns,
                                      bands,
                                      columns,
                                      .ranks = tables,
                                      .counts = (int32_t *)tables + (bands + 1) * columns};
    WM_TRY(backend->sparse->search(from->context, &found->search, from->stream));
    wm_layout usual = found->layout; /* planned for while the device searches */
    usual.sparsity.live_columns = (int32_t)columns;
    wm_forecast_dense(&found->forecast, &usual);
    return backend->sparse->read_counts(from->context, &found->search, found->counts, from->stream);
}

/* To drop dead columns, a dense kernel must first gather the other operand. That pays only if there
 * are many, and the more so on the tensor cores. So a few count as live, and then no list is read.
 */
static int32_t columns_to_keep(const wm_layout *sparse, int32_t live) {
    const int64_t all = wm_piece_column_count(&sparse->sparsity);
    const bool few_are_dead = (all - live) * (sparse->type == WM_F32 ? 8 : 4) < all;
    return few_are_dead && sparse->sparsity.pieces >= all ? (int32_t)all : live;
}

static wm_status add_up(census *found) {
    wm_sparsity *s = &found->layout.sparsity;
    const int64_t bands = wm_band_count(s);
    int64_t pieces = 0, slots = 0, longest = 0;
    for (int64_t band = 0; band < bands; band++) {
        const int64_t length = wm_band_slots(s, found->counts[band]);
        pieces += found->counts[band], slots += length, longest = wm_max(longest, length);
    }
    if (slots > WM_MAX_SIZE)
        return wm_fail(WM_INVALID, "from has %" PRId64 " pieces of %d x %d; the limit is 2^31 - 1",
                       slots, s->piece_rows, s->piece_columns);
    s->pieces = pieces, s->slots = slots, s->longest_band = longest;
    s->live_columns = columns_to_keep(&found->layout, found->counts[bands]);
    return WM_OK;
}

static wm_status take_census(const source *from, wm_piece_size size, census *found) {
    *found = (census){.layout = {.type = from->matrix.layout.type,
                                 .facts.alignment_bytes = WM_SPARSE_ALIGNMENT,
                                 .sparsity = {from->matrix.rows, from->matrix.columns, size.rows,
                                              .piece_columns = size.columns}},
                      .forecast = {from->context, .partner_rows = from->options->partner_rows}};
    const wm_sparsity *s = &found->layout.sparsity;
    found->counts = calloc(wm_band_count(s) + 1, sizeof *found->counts);
    if (!found->counts) return wm_fail(WM_OUT_OF_MEMORY, "no host memory to count the pieces");
    WM_TRY(from->stored ? wm_find_pattern(from->stored, from->options->transpose, s, found->counts,
                                          &found->lists)
                        : search_matrix(from, found));
    WM_TRY(add_up(found));
    wm_forecast_skipping(&found->forecast, &found->layout);
    if (!found->forecast.dense_us || s->live_columns < wm_piece_column_count(s))
        wm_forecast_dense(&found->forecast, &found->layout);
    return WM_OK;
}

/* Larger pieces store more zeros, and twice the memory has to buy a fifth more speed. */
static double price_of(const census *found) {
    return found->forecast.skipping_us *
           pow((double)wm_sections_of(&found->layout).dense_copy, 0.25);
}

/* Close `best` whatever the status. */
static wm_status choose_census(const source *from, census *best) {
    const wm_piece_size asked = {from->options->piece_rows, from->options->piece_columns};
    if (asked.rows) return take_census(from, asked, best);
    const wm_piece_size *size = wm_piece_sizes(from->matrix.layout.type);
    wm_status status = take_census(from, *size, best);
    for (size++; status == WM_OK && size->rows; size++) {
        census other;
        status = take_census(from, *size, &other);
        if (price_of(&other) < price_of(best)) {
            const census worse = *best;
            *best = other, other = worse;
        }
        close_census(from, &other);
    }
    return status;
}

/* ---- Filling --------------------------------------------------------------------------------- */

/* The bands are sorted by counting, which takes a fraction of qsort's time. */
static wm_status write_bands(const census *found, const wm_prepared *to) {
    const wm_sparsity *s = &found->layout.sparsity;
    const int64_t bands = wm_band_count(s);
    int32_t *offsets = to->pieces.offsets;
    int32_t *places = calloc((size_t)s->longest_band + 2, sizeof *places); /* by shortfall */
    if (!places) return wm_fail(WM_OUT_OF_MEMORY, "no host memory to sort a sparse matrix's bands");
    for (int32_t band = 0; band < bands; band++) {
        const int32_t length = (int32_t)wm_band_slots(s, found->counts[band]);
        offsets[band + 1] = offsets[band] + length;
        places[(int64_t)s->longest_band - length + 1]++;
    }
    for (int32_t i = 0; i < s->longest_band; i++) places[i + 1] += places[i];
    for (int32_t band = 0; band < bands; band++) {
        const wm_band sorted = {band, offsets[band], offsets[band + 1], 0};
        to->by_length[places[s->longest_band - (sorted.end - sorted.begin)]++] = sorted;
    }
    free(places);
    return WM_OK;
}

static void write_indices(const census *found, const wm_prepared *to) {
    const wm_sparsity *s = &found->layout.sparsity;
    const int32_t *list = found->lists, *offsets = to->pieces.offsets;
    for (int64_t band = 0; band < wm_band_count(s); list += found->counts[band++])
        for (int32_t rank = 0; rank < offsets[band + 1] - offsets[band]; rank++) {
            const int32_t beyond = rank - found->counts[band];
            to->pieces.indices[offsets[band] + rank] =
                beyond < 0 ? list[rank] : (int32_t)wm_piece_column_count(s) + beyond;
        }
    memcpy(to->live_columns, list, found->counts[wm_band_count(s)] * sizeof *list);
}

/* Whether packing writes the dense copy too, which saves reading the source again. */
static bool packs_copy(const source *from, const wm_sparsity *s) {
    return from->context->backend->sparse->copies_slices && !from->stored && s->has_dense_copy &&
           s->piece_columns == 1 && s->live_columns == s->columns;
}

static wm_status pack_matrix(const source *from, const census *found, const wm_prepared *to) {
    const wm_sparsity *s = &found->layout.sparsity;
    const int64_t padded_columns = wm_piece_column_count(s) + wm_band_slots(s, 1) - 1;
    const wm_piece_packing job = {
        found->search, *to, wm_band_count(s) * s->piece_rows / WM_STRIP_ROWS,
        padded_columns * s->piece_columns,
        packs_copy(from, s) ? wm_copy_row_bytes(found->layout.type, s->columns) : 0};
    return from->context->backend->sparse->pack(from->context, &job, from->stream);
}

static wm_status scatter_stored(const source *from, const census *found, const wm_prepared *to) {
    wm_context *context = from->context;
    const wm_backend *backend = context->backend;
    const wm_sections at = wm_sections_of(&found->layout);
    const int64_t rows = wm_stored_rows(from->stored), blocks = from->stored->offsets[rows];
    wm_scattering job = {*from->stored, to->pieces, from->options->transpose};
    void *copies;
    WM_TRY(backend->borrow(context, (rows + 1 + blocks) * sizeof(int32_t), &copies, from->stream));
    job.from.offsets = copies, job.from.indices = job.from.offsets + rows + 1;
    wm_status status = backend->copy(context, job.from.offsets, from->stored->offsets,
                                     (rows + 1) * sizeof(int32_t), from->stream);
    if (status == WM_OK && blocks)
        status = backend->copy(context, job.from.indices, from->stored->indices,
                               blocks * sizeof(int32_t), from->stream);
    if (status == WM_OK)
        status = backend->sparse->scatter(context, &job, at.dense_copy - at.values, from->stream);
    backend->give_back(context, copies, from->stream);
    return status;
}

static wm_status queue_values(const source *from, const census *found, const wm_matrix *to) {
    const wm_prepared parts = wm_prepared_at(&to->layout, to->data);
    if (to->layout.sparsity.slots == 0) return WM_OK;
    WM_TRY(from->stored ? scatter_stored(from, found, &parts) : pack_matrix(from, found, &parts));
    if (!to->layout.sparsity.has_dense_copy || packs_copy(from, &to->layout.sparsity)) return WM_OK;
    const wm_matrix copy = wm_live_columns_at(to, to, parts.dense_copy);
    return wm_expand(from->context, from->stored ? to : &from->matrix, to, &copy, from->stream);
}

/* The image holds all that the host knows, and must last until the device has it. */
static wm_status fill(const source *from, census *found, const wm_matrix *to) {
    const wm_backend *backend = from->context->backend;
    const wm_sections at = wm_sections_of(&to->layout);
    const size_t bytes = from->stored ? at.values : at.live_columns;
    void *image = calloc(bytes, 1);
    if (!image) return wm_fail(WM_OUT_OF_MEMORY, "no host memory for a sparse matrix's indices");
    const wm_prepared on_host = wm_prepared_at(&to->layout, image);
    wm_status status = write_bands(found, &on_host);
    if (status == WM_OK && from->stored) write_indices(found, &on_host);
    if (status == WM_OK)
        status = backend->start_copy(from->context, to->data, image, bytes, from->stream);
    if (status == WM_OK) status = queue_values(from, found, to);
    return_tables(from, found);
    const wm_status waited = backend->sync(from->context, from->stream);
    free(image);
    return status == WM_OK ? waited : status;
}

static wm_status allocate(const source *from, size_t bytes, void **data) {
    const wm_sparse_options *options = from->options;
    if (!options->allocate) return from->context->backend->alloc(from->context, bytes, data);
    *data = options->allocate(options->allocator_state, bytes);
    if (!*data) return wm_fail(WM_OUT_OF_MEMORY, "options.allocate gave NULL for %zu bytes", bytes);
    if ((uintptr_t)*data % WM_SPARSE_ALIGNMENT == 0) return WM_OK;
    return wm_fail(WM_INVALID, "options.allocate gave %p; it must be aligned to %d bytes", *data,
                   WM_SPARSE_ALIGNMENT);
}

static wm_status prepare(const source *from, wm_matrix *to) {
    census found;
    wm_status status = choose_census(from, &found);
    found.layout.sparsity.has_dense_copy =
        status == WM_OK && wm_needs_dense_copy(&found.forecast, &found.layout);
    *to =
        (wm_matrix){sizeof *to, 1, from->matrix.rows, from->matrix.columns, .layout = found.layout};
    if (status == WM_OK) status = allocate(from, wm_sections_of(&to->layout).end, &to->data);
    if (status == WM_OK) status = fill(from, &found, to);
    if (status != WM_OK && to->data && !from->options->allocate)
        from->context->backend->free(from->context, to->data);
    close_census(from, &found);
    return status;
}

/* ---- Sources --------------------------------------------------------------------------------- */

static wm_matrix oriented(wm_matrix m, const wm_sparse_options *options) {
    if (!options->transpose) return m;
    const wm_matrix given = m;
    m.rows = given.columns, m.layout.row_stride = given.layout.column_stride;
    m.columns = given.rows, m.layout.column_stride = given.layout.row_stride;
    return m;
}

/* `slab_columns` is 0 for a caller's blocks. */
static wm_status prepare_stored(wm_context *context, const wm_compressed *from, int slab_columns,
                                const wm_sparse_options *options, wm_matrix *to, wm_stream stream) {
    const wm_matrix shape = {
        .rows = from->rows, .columns = from->columns, .layout.type = from->type};
    wm_pieces stored;
    wm_status status = wm_open_stored(context, from, slab_columns != 0, &stored, stream);
    if (slab_columns) stored.slab_columns = slab_columns;
    if (status == WM_OK)
        status =
            prepare(&(source){context, stream, options, oriented(shape, options), &stored}, to);
    wm_close_stored(&stored);
    return status;
}

wm_status wm_sparsify_compressed(wm_context *context, const wm_compressed *from,
                                 const wm_sparse_options *options, wm_matrix *to,
                                 wm_stream stream) {
    return prepare_stored(context, from, 0, options, to, stream);
}

wm_status wm_sparsify_matrix(wm_context *context, const wm_matrix *from,
                             const wm_sparse_options *options, wm_matrix *to, wm_stream stream) {
    if (!wm_is_sparse(&from->layout))
        return prepare(&(source){context, stream, options, oriented(*from, options), NULL}, to);
    const wm_pieces p = wm_prepared_at(&from->layout, from->data).pieces;
    const wm_compressed blocks = {.rows = p.rows,
                                  .columns = p.columns,
                                  .block_rows = p.piece_rows,
                                  .block_columns = p.piece_columns,
                                  .blocks = from->layout.sparsity.slots,
                                  .type = p.type,
                                  .index_type = WM_I32,
                                  .offsets = p.offsets,
                                  .indices = p.indices,
                                  .values = p.values};
    return prepare_stored(context, &blocks, p.slab_columns, options, to, stream);
}
