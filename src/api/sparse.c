/* Preparing sparse operands, and reading them back. */
#include <inttypes.h>

#include "api/matrix.h"
#include "core/names.h"
#include "core/routes.h"
#include "core/sized.h"
#include "core/sparsify.h"
#include "core/sparsity.h"

enum { MOST_BLOCK_SIDE = 1 << 15 };

static const wm_sparse_options defaults = {.struct_size = sizeof defaults};

static wm_status check_preparation(const wm_context *context, wm_type type,
                                   const wm_sparse_options *options, const wm_matrix *to) {
    WM_TRY(wm_check_present("context", context));
    WM_TRY(wm_check_input("options", options, sizeof *options));
    const wm_piece_size size = {options->piece_rows, options->piece_columns};
    if (size.rows || size.columns) WM_TRY(wm_check_piece_size("options", type, size));
    WM_TRY(wm_check_size("options", "partner_rows", options->partner_rows));
    return wm_check_output("to", to, sizeof *to);
}

static wm_status check_single(const char *name, const wm_matrix *matrix) {
    if (matrix->batch == 1) return WM_OK;
    return wm_fail(WM_INVALID, "%s.batch is %" PRId64 "; a sparse operand is one matrix", name,
                   matrix->batch);
}

wm_status wm_sparse_from_matrix(wm_context *context, const wm_matrix *from,
                                const wm_sparse_options *options, wm_matrix *to, wm_stream stream) {
    if (!options) options = &defaults;
    WM_TRY(wm_check_matrix(wm_as_source, from, WM_FLOAT_TYPES | WM_OR_SPARSE, true));
    WM_TRY(check_single("from", from));
    WM_TRY(check_preparation(context, from->layout.type, options, to));
    wm_matrix prepared;
    WM_TRY(wm_sparsify_matrix(context, from, options, &prepared, stream));
    return wm_fill_output("to", to, to->struct_size, &prepared, sizeof prepared);
}

static wm_status check_compressed(const wm_compressed *from) {
    WM_TRY(wm_check_input("from", from, sizeof *from));
    WM_TRY(wm_check_size("from", "rows", from->rows));
    WM_TRY(wm_check_size("from", "columns", from->columns));
    WM_TRY(wm_check_size("from", "blocks", from->blocks));
    WM_TRY(wm_check_range("from", "block_rows", from->block_rows, 1, MOST_BLOCK_SIDE));
    WM_TRY(wm_check_range("from", "block_columns", from->block_columns, 1, MOST_BLOCK_SIDE));
    const wm_layout values = {.type = from->type}, indices = {.type = from->index_type};
    const wm_shape stored = {from->blocks, from->block_rows, from->block_columns};
    const wm_shape whole = {1, from->rows, from->columns};
    WM_TRY(wm_check_layout("from", &values, WM_FLOAT_TYPES, whole, "from.columns"));
    WM_TRY(wm_check_layout("from", &values, WM_FLOAT_TYPES, stored, "from.block_columns"));
    if (from->index_type != WM_I32 && from->index_type != WM_I64)
        return wm_fail(WM_INVALID, "from.index_type is %s (%d); it must be I32 or I64",
                       wm_type_name(from->index_type), (int)from->index_type);
    WM_TRY(wm_check_data("from", "offsets", &indices, from->offsets, true));
    WM_TRY(wm_check_data("from", "indices", &indices, from->indices, from->blocks > 0));
    return wm_check_data("from", "values", &values, from->values, from->blocks > 0);
}

wm_status wm_sparse_from_compressed(wm_context *context, const wm_compressed *from,
                                    const wm_sparse_options *options, wm_matrix *to,
                                    wm_stream stream) {
    if (!options) options = &defaults;
    WM_TRY(check_compressed(from));
    WM_TRY(check_preparation(context, from->type, options, to));
    wm_matrix prepared;
    WM_TRY(wm_sparsify_compressed(context, from, options, &prepared, stream));
    return wm_fill_output("to", to, to->struct_size, &prepared, sizeof prepared);
}

static wm_status check_sparse(wm_role as, const wm_matrix *matrix, bool uses_data) {
    WM_TRY(wm_check_matrix(as, matrix, WM_FLOAT_TYPES | WM_OR_SPARSE, uses_data));
    if (wm_is_sparse(&matrix->layout)) return WM_OK;
    return wm_fail(WM_INVALID, "%s.sparsity is zero; it must be a prepared operand's", as.layout);
}

wm_status wm_sparse_to_dense(wm_context *context, const wm_matrix *from, const wm_matrix *to,
                             wm_stream stream) {
    WM_TRY(wm_check_present("context", context));
    WM_TRY(check_sparse(wm_as_source, from, true));
    WM_TRY(wm_check_conversion(context, from, WM_FLOAT_TYPES | WM_OR_SPARSE, to,
                               1u << from->layout.type, true));
    return wm_expand(context, from, NULL, to, stream);
}

wm_status wm_sparse_describe(const wm_matrix *matrix, wm_sparse_info *info) {
    WM_TRY(check_sparse(wm_as_matrix, matrix, false));
    WM_TRY(wm_check_present("info", info));
    const wm_sections at = wm_sections_of(&matrix->layout);
    const wm_sparse_info known = {.struct_size = sizeof known,
                                  .density = wm_density(&matrix->layout.sparsity),
                                  .bytes = at.end,
                                  .metadata_bytes = at.values,
                                  .value_bytes = at.dense_copy - at.values,
                                  .dense_copy_bytes = at.end - at.dense_copy};
    return wm_fill_output("info", info, info->struct_size, &known, sizeof known);
}
