/* What a device gives the exported functions.
 *
 * Everything a back end receives has been validated and widened to this version's struct sizes.
 * Options are never NULL, and run and the conversions are never called with nothing to write
 * (k may still be 0). A list of problems, or of args, is an array of these sizes; some of its
 * members may be empty, the first too, and their args unchecked. Only the first has a list_length.
 * In a grouped problem, the batch strides of A's data and block scales, of C and of D are 0. */
#ifndef WM_CORE_BACKEND_H
#define WM_CORE_BACKEND_H

#include "formats/convert_sparse.h"

/* A candidate, and the row of the back end's kernel table that runs it. */
typedef struct wm_choice {
    wm_kernel_info info;
    int row;
    bool skips_zeros; /* it is one of wm_sparse_backend's, with a table of their own */
    bool swaps;       /* it computes the transpose of D, with A and B exchanged */
    bool borrows;     /* its workspace is the back end's, so the caller cannot have written it */
} wm_choice;

typedef void wm_choice_visitor(void *state, const wm_choice *choice);

/* The result of reading a whole matrix. Places count values (floats) or blocks (FP4) in
 * [batch][row][column] order. */
typedef struct wm_scan {
    int64_t first_bad;            /* a value that is not finite, a NaN or negative scale; or -1 */
    int32_t scale_min, scale_max; /* over blocks with a non-zero code; 255 and 0 if there is none */
} wm_scan;

/* A mixture-of-experts layer, planned. Its grouped products have tokens * top_k rows, sorted by
 * expert. The gated one's A has x's layout, and the other operands between the steps are packed.
 * x's tensor scale has no batch stride there, and its row stride steps through the tokens. A back
 * end never sees a layer with a size of 0. */
enum { WM_MOE_GATED, WM_MOE_DOWN, WM_MOE_PRODUCTS };

typedef struct wm_moe_steps {
    wm_moe moe;
    wm_problem products[WM_MOE_PRODUCTS];
    wm_choice choices[WM_MOE_PRODUCTS];
} wm_moe_steps;

/* Only these entries see a sparse operand; routes.h hides it from the others. None waits. */
typedef struct wm_sparse_backend {
    /* As wm_backend's, for one plain product whose options are not batch-invariant. Whether a
     * kernel is offered may not depend on m, nor its workspace shrink as m grows. */
    void (*candidates)(const wm_context *context, const wm_problem *problem,
                       const wm_options *options, wm_choice_visitor *visit, void *state);
    wm_status (*run)(wm_context *context, const wm_problem *problem, const wm_choice *choice,
                     const wm_args *args, const wm_launch *launch);

    /* Fills the tables. The matrix has rows, but may have no columns. If it succeeds, read_counts
     * must follow, which waits for it. */
    wm_status (*search)(wm_context *context, wm_piece_search *job, wm_stream stream);
    wm_status (*read_counts)(wm_context *context, const wm_piece_search *job, int32_t *counts,
                             wm_stream stream);
    wm_status (*pack)(wm_context *context, const wm_piece_packing *job, wm_stream stream);
    /* Clears the target's values first. */
    wm_status (*scatter)(wm_context *context, const wm_scattering *job, size_t value_bytes,
                         wm_stream stream);
    wm_status (*expand)(wm_context *context, const wm_expansion *job, wm_stream stream);
    double expansion_us, expanded_bytes_per_us; /* its cost */
    double zeros_save; /* this share of a 16-bit dense kernel's arithmetic, by drawing less power */
    bool copies_slices; /* while it packs them, if the job has a copy_pitch */
} wm_sparse_backend;

typedef struct wm_backend {
    void (*destroy)(wm_context *context);
    void (*describe)(const wm_context *context, wm_device_info *info);

    wm_status (*alloc)(wm_context *context, size_t bytes, void **memory);
    void (*free)(wm_context *context, void *memory);
    wm_status (*copy)(wm_context *context, void *to, const void *from, size_t bytes,
                      wm_stream stream);
    /* The same, but `from` must last until the stream has been waited for. */
    wm_status (*start_copy)(wm_context *context, void *to, const void *from, size_t bytes,
                            wm_stream stream);
    wm_status (*sync)(wm_context *context, wm_stream stream);

    /* A workspace that is valid in the order of `stream`; neither call waits. */
    wm_status (*borrow)(wm_context *context, size_t bytes, void **memory, wm_stream stream);
    void (*give_back)(wm_context *context, void *memory, wm_stream stream);

    /* Visits, in any order, every candidate that meets `options`. Fails only if the problem is one
     * that this device cannot run at all. */
    wm_status (*candidates)(const wm_context *context, const wm_problem *problem,
                            const wm_options *options, wm_choice_visitor *visit, void *state);
    /* Covers every candidate that meets `options`, since the tuning cache may choose any; two-pass
     * ones only if `options` ask for them. */
    size_t (*workspace_bound)(const wm_context *context, const wm_problem *problem,
                              const wm_options *options);
    wm_status (*run)(wm_context *context, const wm_problem *problem, const wm_choice *choice,
                     const wm_args *args, const wm_launch *launch);

    /* Sets the layer's launches, predicted time and workspace. That must not depend on the choices,
     * nor shrink as the tokens grow. */
    wm_status (*describe_moe)(const wm_context *context, const wm_moe_steps *steps,
                              wm_kernel_info *info);
    wm_status (*run_moe)(wm_context *context, const wm_moe_steps *steps, const wm_moe_args *args,
                         const wm_launch *launch);

    /* Waits. */
    wm_status (*scan)(wm_context *context, const wm_matrix *matrix, wm_scan *scan,
                      wm_stream stream);
    wm_status (*find_tensor_scale)(wm_context *context, const wm_matrix *from, const wm_matrix *to,
                                   wm_stream stream);
    wm_status (*quantize)(wm_context *context, const wm_matrix *from, const wm_matrix *to,
                          wm_stream stream);
    wm_status (*dequantize)(wm_context *context, const wm_matrix *from, const wm_matrix *to,
                            wm_stream stream);
    wm_status (*copy_scales)(wm_context *context, const wm_matrix *from, const wm_matrix *to,
                             wm_stream stream);

    const wm_sparse_backend *sparse;

    /* All the candidates for a batch-invariant request give the same bits, so each m may have its
     * own winner. Otherwise such requests are not tuned. */
    bool invariant_candidates_agree;
} wm_backend;

typedef struct wm_cache wm_cache;

/* The first member of each back end's own context. */
struct wm_context {
    const wm_backend *backend;
    wm_cache *cache; /* not the back end's to open or close */
};

#endif
