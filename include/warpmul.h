/* warpmul: matrix products on FP4, FP8, dense and sparse weights, for NVIDIA GPUs and CPUs.
 *
 * Every product is one formula, summed in FP32 and rounded once:
 *
 *     D = f(alpha * A B^T + bias) [ o g(alpha2 * A B2^T + bias2) ] + beta * C
 *
 * A is [m, k], B and B2 are [n, k], C and D are [m, n], each `batch` times over. A wm_problem holds
 * the sizes and layouts, wm_args the addresses, and a wm_plan is a problem with its kernel chosen.
 *
 * Strides are in bytes, and may be zero (a broadcast) or negative. A struct that starts with
 * `struct_size` may grow: set that field to its sizeof. Fill it with its _init function if it has
 * one; in the others, zero is every field's default. The library keeps no pointer to such a struct.
 * Every function is thread-safe.
 *
 * Later versions only add: functions, fields, and enum values, which may then come back in a status
 * or a report. Messages, kernels' names and the planner's choices may change. */
#ifndef WARPMUL_H
#define WARPMUL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WM_VERSION_MAJOR 0
#define WM_VERSION_MINOR 1
#define WM_VERSION_PATCH 0

#define WM_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef enum wm_status {
    WM_OK = 0,
    WM_INVALID = 1,       /**< An argument, or the data it points to, breaks a rule. */
    WM_UNSUPPORTED = 2,   /**< A valid request that no kernel of this device serves. */
    WM_NO_DEVICE = 3,     /**< The GPU, its driver or this build's GPU kernels are missing. */
    WM_OUT_OF_MEMORY = 4, /**< The context remains usable. */
    WM_DEVICE_ERROR = 5,  /**< The driver reported a failure. */
    WM_END = 6,           /**< A rank past the end of a list. */
    WM_FILE_ERROR = 7,    /**< The tuning cache could not be written. */
} wm_status;

/** Why this thread's last failed call failed: the field, its value and the rule. Never NULL. The
 *  thread's next failure overwrites the text, and a success does not clear it. */
WM_API const char *wm_last_error(void);

/** The loaded library's version, as "major.minor.patch". */
WM_API const char *wm_version(void);

/* ---- Contexts and memory --------------------------------------------------------------------- */

typedef enum wm_device {
    WM_DEVICE_AUTO = 0, /**< GPU `index` if this build has kernels for it, else the CPU. */
    WM_DEVICE_CPU = 1,
    WM_DEVICE_CUDA = 2,
} wm_device;

typedef struct wm_context wm_context;

/** A CUstream or cudaStream_t; NULL is the legacy default stream. The CPU ignores it. */
typedef void *wm_stream;

typedef struct wm_context_options {
    size_t struct_size;
    wm_device device;
    int32_t index;   /**< Which GPU. */
    int32_t threads; /**< CPU threads; 0 follows OpenMP's setting at each call. */
    /** The tuning cache, which is read now and never again; "off" for none. NULL takes
     *  $WARPMUL_CACHE, else warpmul/tuning.txt under $XDG_CACHE_HOME or ~/.cache. */
    const char *cache_path;
    bool ignore_cache; /**< Plan by the cost model alone. Winners can still be saved. */
} wm_context_options;

typedef struct wm_device_info {
    size_t struct_size;
    wm_device device; /**< Never WM_DEVICE_AUTO. */
    int32_t index;
    int32_t processors; /**< SMs, or CPU threads. */
    int64_t memory_bytes;
    char name[128];
    char architecture[32]; /**< Its kernels: sm90, sm80, avx512, avx2, neon or portable. */
    /* The tuning cache. The texts last as long as the context. */
    const char *cache_path;    /**< NULL if there is none. */
    const char *cache_warning; /**< Why the file, or some of its lines, were skipped; or NULL. */
    int64_t cache_entries;     /**< The winners that were read for this device. */
} wm_device_info;

/** Opens a device and loads its kernels; `options` may be NULL. A GPU context is the device's
 *  primary one, so it takes pointers from cudaMalloc, PyTorch or any other allocator. */
WM_API wm_status wm_context_create(const wm_context_options *options, wm_context **context);
WM_API wm_status wm_context_info(const wm_context *context, wm_device_info *info);

/** Takes NULL. The context's plans must be destroyed, and its queued work finished, first. */
WM_API void wm_context_destroy(wm_context *context);

/** Device memory aligned to 256 bytes, for callers with no CUDA runtime. Zero bytes give NULL. */
WM_API wm_status wm_alloc(wm_context *context, size_t bytes, void **memory);

/** Takes NULL. Queued work that uses the memory must have finished. */
WM_API void wm_free(wm_context *context, void *memory);

/** Copies between host and device memory in any direction, after the work on `stream`; waits. */
WM_API wm_status wm_copy(wm_context *context, void *to, const void *from, size_t bytes,
                         wm_stream stream);

/** Waits for the work on `stream`, and reports a failure in it. */
WM_API wm_status wm_sync(wm_context *context, wm_stream stream);

/* ---- Layouts --------------------------------------------------------------------------------- */

typedef enum wm_type {
    WM_NONE = 0, /**< The operand is absent. */
    WM_F32 = 1,
    WM_F16 = 2,
    WM_BF16 = 3,
    WM_NVFP4 = 4, /**< E2M1 codes, low nibble first, and an E4M3 scale for each 16 columns. */
    WM_MXFP4 = 5, /**< E2M1 codes, low nibble first, and an E8M0 scale for each 32 columns. */
    WM_I32 = 6,   /**< For expert ids alone, as is WM_I64. */
    WM_I64 = 7,
    WM_E4M3 = 8, /**< FP8 with no infinity, up to 448. */
    WM_E5M2 = 9, /**< FP8 with IEEE's infinities, up to 57344. */
} wm_type;

typedef enum wm_scale_layout {
    /** FP4: scale c of row r is at r * scale_row_stride + c, as checkpoints store it. FP8: there
     *  are no block scales, only tensor scales. */
    WM_SCALES_ROW = 0,
    /** FP4: 128x4 tiles. With s = scale_first_row + r * scale_row_step, scale c of row r is at
     *  s / 128 * scale_row_stride + c / 4 * 512 + s % 32 * 16 + s % 128 / 32 * 4 + c % 4. */
    WM_SCALES_BLOCKED = 1,
    /** FP8: a float for each 128 columns of a row; the last block may be short. With s as above,
     *  scale c of row r is at s * scale_row_stride + c * scale_column_stride. */
    WM_SCALES_1X128 = 2,
    /** FP8: the same, at s / 128 * scale_row_stride + c * scale_column_stride. */
    WM_SCALES_128X128 = 3,
} wm_scale_layout;

/** What is known of an operand's data. All zero selects the safe path; wm_inspect finds them. */
typedef struct wm_facts {
    /** A power of two that divides the data's address, or 0. Below 16, the GPU copies a float or
     *  FP8 operand to the workspace first. */
    int32_t alignment_bytes;
    /** The least and greatest scale byte among blocks with a non-zero code; unknown when
     *  scale_max is 0. MXFP4 weights need them for the GPU's fastest kernels. */
    int32_t scale_min, scale_max;
    int32_t reserved[5];
} wm_facts;

/** What preparing a sparse operand found; all zero for a dense one. Never change it. */
typedef struct wm_sparsity {
    int32_t rows, columns;
    int16_t piece_rows, piece_columns;
    int32_t pieces;         /**< The live ones. */
    int32_t slots;          /**< Those, and the zero ones that pad its bands, or rows of pieces. */
    int32_t longest_band;   /**< In slots. */
    int32_t live_columns;   /**< The columns of pieces that any band has; all, if nearly all. */
    int32_t has_dense_copy; /**< 1 or 0. */
} wm_sparsity;

/** How a batch of matrices lies in memory. Start from wm_packed_layout, then change fields. */
typedef struct wm_layout {
    wm_type type;
    wm_scale_layout scale_layout;
    int64_t batch_stride, row_stride;
    int64_t column_stride; /**< For FP4 it steps a byte of two codes, and must be 1. */
    int64_t scale_batch_stride, scale_row_stride;
    int64_t scale_column_stride;             /**< FP8 only. */
    int64_t scale_first_row, scale_row_step; /**< Select rows, but not of WM_SCALES_ROW. */
    /** Both 0: one tensor scale. Else one for each batch entry, each row, or both. */
    int64_t tensor_scale_batch_stride, tensor_scale_row_stride;
    wm_facts facts;
    wm_sparsity sparsity; /**< A sparse operand has no strides. */
    int64_t reserved[3];  /**< Zero. */
} wm_layout;

/** Row-major matrices, one after another, with one tensor scale. Its batch_stride and
 *  scale_batch_stride are the bytes to allocate for each. Float types ignore `scale_layout`. */
WM_API wm_layout wm_packed_layout(wm_type type, int64_t rows, int64_t columns,
                                  wm_scale_layout scale_layout);

/* ---- Conversions ----------------------------------------------------------------------------- */

typedef struct wm_matrix {
    size_t struct_size;
    int64_t batch, rows, columns;
    wm_layout layout;
    void *data;
    void *scales;        /**< The block scales, if the layout has any. */
    float *tensor_scale; /**< FP4 and FP8: a multiplier, in device memory; NULL means 1. */
} wm_matrix;

/** One packed matrix with row-major scales and no addresses. */
WM_API wm_status wm_matrix_init(wm_matrix *matrix, size_t struct_size, wm_type type, int64_t rows,
                                int64_t columns);

typedef enum wm_quantize_flags {
    /** Write each tensor scale first, from the amax of the values that share it: amax / 2688 for
     *  NVFP4, / 448 for E4M3 and / 57344 for E5M2, but at least 2^-126, and 1 if amax is 0. */
    WM_FIND_TENSOR_SCALE = 1,
    /** Skip the checks on the data, which wait. NaN and Inf then give unspecified codes. */
    WM_UNCHECKED = 2,
} wm_quantize_flags;

/** Floats to FP4 or FP8, with the same bytes on every device. Padding in 128x4 scales is left as it
 *  is.
 *
 *  For FP8, in FP32 and with g the tensor scale: a block's scale s is its greatest |x| / g, over
 *  448 or 57344, but at least 2^-126, and 1 if that greatest is 0 or there are no blocks. The code
 *  is x / (s * g), rounded to nearest even and saturated. 128x128 scales are written for whole
 *  blocks of rows: scale_first_row is a multiple of 128, and scale_row_step is 1.
 *
 *  @return WM_INVALID, with nothing written, if a value is NaN or infinite or a given tensor scale
 *          is not finite and positive. */
WM_API wm_status wm_quantize(wm_context *context, const wm_matrix *from, const wm_matrix *to,
                             uint32_t flags, wm_stream stream);

/** FP4 or FP8 to floats: code times block scale, times the tensor scale, each in FP32, then
 *  narrowed. Never waits. */
WM_API wm_status wm_dequantize(wm_context *context, const wm_matrix *from, const wm_matrix *to,
                               wm_stream stream);

/** Copies FP4's block scales from one layout to another; `data` is not used. Never waits. */
WM_API wm_status wm_copy_scales(wm_context *context, const wm_matrix *from, const wm_matrix *to,
                                wm_stream stream);

/** Validates an operand, once at load, and returns the facts for its layout. May wait.
 *
 *  @return WM_INVALID, naming the place, for a NaN or negative scale byte, or a tensor scale or FP8
 *          block scale that is not finite. Products on such operands give unspecified values. NaN
 *          and infinity among float or FP8 data are legal. */
WM_API wm_status wm_inspect(wm_context *context, const wm_matrix *matrix, wm_facts *facts,
                            wm_stream stream);

/* ---- Sparse operands ------------------------------------------------------------------------- */

/** CSR or BSR, as SciPy means them: within a row, indices may be in any order, and repeats are
 *  added. The matrix's sizes need be no multiple of the block's. */
typedef struct wm_compressed {
    size_t struct_size;
    int64_t rows, columns;
    int32_t block_rows, block_columns; /**< 1 x 1 for CSR. */
    int64_t blocks;                    /**< The length of `indices`. */
    wm_type type;                      /**< A float type. */
    wm_type index_type;                /**< WM_I32 or WM_I64. */
    /** Row r of blocks has those from offsets[r] to offsets[r + 1], and `indices` has each one's
     *  column of blocks. Both may be in host memory. */
    const void *offsets, *indices;
    const void *values; /**< Row-major blocks, one after another, in device memory. */
} wm_compressed;

typedef struct wm_sparse_options {
    size_t struct_size;
    /** What is skipped as one, in the result: slices of 8, 32 or 64 x 1 for F32, and squares of 16,
     *  32, 64 or 128 for F16 and BF16. With 0 x 0, the planner tries each and takes its best. */
    int32_t piece_rows, piece_columns;
    bool transpose; /**< Prepare the source's transpose, as for the B of A B. */
    /** Called once, after the count, for the result's device memory, aligned to 16 bytes. That is
     *  the caller's even if a failure follows. NULL takes it from wm_alloc, and the caller
     *  passes it to wm_free after a success. */
    void *(*allocate)(void *allocator_state, size_t bytes);
    void *allocator_state;
    /** The rows of the operand that it will mostly meet, such as a layer's tokens. The pieces are
     *  chosen for that, and so is whether to keep a dense copy; any count may still be used. With 0
     *  they are chosen for 4096, and the copy is kept if fewer rows would need it too. */
    int64_t partner_rows;
} wm_sparse_options;

/** Finds the pieces of one float matrix that hold anything but zeros, and packs them. It waits.
 *  `from` may itself be sparse, and `options` may be NULL.
 *
 *  Set `to->struct_size` first. Its layout and data then serve as a product's A or B, or both, if
 *  that is neither batched, gated, grouped nor listed. A skipped piece adds nothing, even against
 *  NaN or infinity. The data holds no address and may be copied, but only this version of the
 *  library can read it. */
WM_API wm_status wm_sparse_from_matrix(wm_context *context, const wm_matrix *from,
                                       const wm_sparse_options *options, wm_matrix *to,
                                       wm_stream stream);

/** The same, with every piece that a stored block touches. The matrix is never made dense, unless
 *  it is small or nearly so already.
 *
 *  @return WM_INVALID, naming the place, for an offset or an index out of range. */
WM_API wm_status wm_sparse_from_compressed(wm_context *context, const wm_compressed *from,
                                           const wm_sparse_options *options, wm_matrix *to,
                                           wm_stream stream);

/** To a matrix of the same type, with any strides. Never waits. */
WM_API wm_status wm_sparse_to_dense(wm_context *context, const wm_matrix *from, const wm_matrix *to,
                                    wm_stream stream);

typedef struct wm_sparse_info {
    size_t struct_size;
    double density; /**< The share of the pieces that are live. */
    size_t bytes;   /**< Of its data: the sum of the three below. */
    size_t metadata_bytes, value_bytes;
    size_t dense_copy_bytes; /**< 0 unless the planner expects dense kernels to be faster. */
} wm_sparse_info;

WM_API wm_status wm_sparse_describe(const wm_matrix *matrix, wm_sparse_info *info);

/* ---- Products -------------------------------------------------------------------------------- */

/** The formula's f. Its g is the identity, except in WM_CLAMPED_SWIGLU. */
typedef enum wm_activation {
    WM_IDENTITY = 0,
    WM_SILU = 1,
    WM_GELU = 2, /**< With erf. */
    WM_GELU_TANH = 3,
    WM_RELU = 4,
    WM_RELU2 = 5, /**< ReLU, squared. */
    /** Gated only. With p = min(x, limit): f(x) = p * sigmoid(swiglu_alpha * p), and
     *  g(x) = clamp(x, -limit, limit) + swiglu_beta. */
    WM_CLAMPED_SWIGLU = 6,
} wm_activation;

typedef struct wm_problem {
    size_t struct_size;
    int64_t batch, m, n, k;
    /** Of b's type if that is a float one. With FP4 or FP8 weights: F16, BF16, either type of the
     *  weights' own width, or on the CPU F32. */
    wm_layout a;
    wm_layout b, b2;       /**< Of one type. A b2 makes the product gated: b is the gate. */
    wm_layout bias, bias2; /**< Optional: one row of n floats for each batch entry. */
    wm_layout c;           /**< Optional floats; never read when beta is 0. */
    wm_layout d;           /**< Floats. */
    float alpha, alpha2, beta;
    wm_activation activation;
    float swiglu_alpha, swiglu_beta, swiglu_limit;
    /** Nothing queued on the stream writes B or B2, so they may be fetched while it runs. */
    bool constant_weights;
    /** The batch is of up to 1024 experts, and wm_args.group_ends deals the m rows among them. A, C
     *  and D are then one matrix each; A's tensor scale may still have a batch stride. */
    bool grouped;
    /** 1 to 1024: this is the first of an array of so many problems, which make one launch, and
     *  wm_args are an array too. Each has a batch of 1, and the first's struct_size, gating,
     *  activation and types of A, B and D; the rest is its own. Only the first's length is read. */
    int32_t list_length;
} wm_problem;

/** D = A B^T on packed operands with row-major scales: batch 1, alphas and beta 1, and gpt-oss's
 *  SwiGLU constants (1.702, 1, 7). For a gated product, set `b2 = b` and an activation. */
WM_API wm_status wm_problem_init(wm_problem *problem, size_t struct_size, int64_t m, int64_t n,
                                 int64_t k, wm_type a, wm_type b, wm_type d);

typedef struct wm_operand {
    const void *data;
    const void *scales;        /**< The block scales, if the layout has any. */
    const float *tensor_scale; /**< FP4 and FP8: a multiplier, in device memory; NULL means 1. */
    const void *reserved[3];
} wm_operand;

/** Device addresses, each aligned to its element. */
typedef struct wm_args {
    size_t struct_size;
    wm_operand a, b, b2;
    const void *bias, *bias2, *c;
    void *d; /**< May alias C, with the same layout, and nothing else. */
    /** Grouped only: expert e has rows group_ends[e - 1] to group_ends[e], from 0. Rows past the
     *  last end are not written. The CPU refuses an end that is below an earlier one or 0, or above
     *  m; the GPU, which reads them at replay, clamps it to that range. */
    const int32_t *group_ends;
} wm_args;

typedef struct wm_launch {
    size_t struct_size;
    wm_stream stream;
    void *workspace; /**< Device memory aligned to 16 bytes. It may hold anything on entry. */
    size_t workspace_bytes;
} wm_launch;

/** How a gated product is run. */
typedef enum wm_strategy {
    WM_STRATEGY_AUTO = 0, /**< Also what a product with no gate reports. */
    WM_TWO_PASS = 1,      /**< Two products kept in FP32, then the gate. */
    WM_SEQUENTIAL = 2,    /**< One launch, two main loops. */
    WM_INTERLEAVED = 3,   /**< One main loop, which loads A once. */
} wm_strategy;

/** What accuracy the GPU may give up for speed. Each is ignored for other types, and by the CPU. */
typedef enum wm_precision {
    WM_PRECISION_FULL = 0,
    WM_PRECISION_TF32 = 1,  /**< F32 operands are rounded to 11 bits. */
    WM_PRECISION_SPLIT = 2, /**< The same, plus what that left out: close to FP32. */
    WM_PRECISION_FAST = 3,  /**< FP8 times FP8 may be summed in the tensor cores' own 14 bits. */
} wm_precision;

/** Narrows the planner's choice. Zero leaves a field to the planner. */
typedef struct wm_options {
    size_t struct_size;
    const char *kernel; /**< A name from wm_candidate. */
    wm_strategy strategy;
    int32_t stages;  /**< GPU: the depth of the ring of loads, from 1 up; some kernels need 2. */
    int32_t cluster; /**< GPU: blocks that share each load of A: 1, or on sm90 also 2. */
    int32_t split;   /**< GPU: a tile that would leave SMs idle is cut along K up to so often. */
    bool batch_invariant; /**< A row's bits depend neither on m nor on the other rows. */
    wm_precision precision;
} wm_options;

/** What put a candidate at its rank. Only the first is ever anything but WM_FROM_MODEL. */
typedef enum wm_origin {
    WM_FROM_MODEL = 0,
    WM_FROM_CACHE = 1,
    WM_CACHE_STALE = 2, /**< The cost model, since the cache's winner cannot run this problem. */
} wm_origin;

/** One way to run a problem. Its first five fields, put in wm_options, select it. */
typedef struct wm_kernel_info {
    size_t struct_size;
    char name[64];
    wm_strategy strategy;
    int32_t stages, cluster, split; /**< 0 on the CPU. */
    int32_t tile_m, tile_n, tile_k;
    int32_t blocks;                  /**< Thread blocks, or CPU threads. */
    int32_t registers, shared_bytes; /**< For each thread and each block; 0 on the CPU. */
    int32_t launches;                /**< Kernels queued by one run; 0 on the CPU. */
    size_t workspace_bytes;
    double predicted_us; /**< The cost model's estimate, which ranks the candidates. */
    /* What the estimate is made of; all 0 on the CPU. */
    double wave_efficiency; /**< The share of block slots that are busy. */
    double tile_efficiency; /**< The share of each tile's arithmetic that is not padding. */
    double memory_us;       /**< The time that the memory limit alone would take. */
    double compute_us;      /**< The time that the tensor and decoding limit alone would take. */
    wm_origin origin;
} wm_kernel_info;

typedef struct wm_plan wm_plan;

/** The ways to run a problem: the tuning cache's winner, if it has one, then the rest by predicted
 *  time. `options` may be NULL.
 *
 *  @return WM_END when `rank` is past the last. */
WM_API wm_status wm_candidate(const wm_context *context, const wm_problem *problem,
                              const wm_options *options, size_t rank, wm_kernel_info *kernel);

/** Takes the first candidate. It times nothing and is legal during graph capture.
 *
 *  @return WM_UNSUPPORTED, with the candidates in the message, if none meets `options`. */
WM_API wm_status wm_plan_create(wm_context *context, const wm_problem *problem,
                                const wm_options *options, wm_plan **plan);
WM_API wm_status wm_plan_info(const wm_plan *plan, wm_kernel_info *kernel);

/** Takes NULL. Work that the plan has queued, and graphs that captured it, no longer need it. */
WM_API void wm_plan_destroy(wm_plan *plan);

/** Workspace bytes that suffice for this problem's plan at every m from 0 to problem->m, in
 *  each member of a list. */
WM_API wm_status wm_workspace_bound(const wm_context *context, const wm_problem *problem,
                                    const wm_options *options, size_t *bytes);

/** Saves a candidate in the context's tuning cache, for contexts created later: they take it for
 *  problems of this kind, with a similar m, under the same `options` (which may be NULL). Processes
 *  may save at once. `measured_us` is kept as a remark.
 *
 *  @return WM_UNSUPPORTED if it is no such candidate, or is two-pass and `options` leave the
 *          strategy open; WM_FILE_ERROR, with the file as it was, if that cannot be written. */
WM_API wm_status wm_save_winner(const wm_context *context, const wm_problem *problem,
                                const wm_options *options, const wm_kernel_info *kernel,
                                double measured_us);

/** Queues the product and returns without waiting for the GPU; on the CPU it returns when done.
 *
 *  Allocates nothing, so it may be captured in a CUDA graph, where tensor scales are read at
 *  replay. Threads may share a plan, but not a workspace. Buffers must outlive the queued work.
 *  A NULL `launch` is the default stream and no workspace.
 *
 *  @return WM_INVALID, with nothing queued, if an address is missing or less aligned than planned,
 *          or the workspace is too small. */
WM_API wm_status wm_run(const wm_plan *plan, const wm_args *args, const wm_launch *launch);

/** Plans and runs in one call, with a workspace that it allocates and frees in stream order. */
WM_API wm_status wm_matmul(wm_context *context, const wm_problem *problem, const wm_args *args,
                           wm_stream stream);

/* ---- Mixture-of-experts layers --------------------------------------------------------------- */

/** For each token, summed in FP32 over its top_k experts e in the order given:
 *
 *     h = f(x gate[e]^T + gate_bias[e]) o g(x up[e]^T + up_bias[e])
 *     out = sum of weight * (h down[e]^T + down_bias[e])
 *
 *  h and each expert's result are rounded to x's type, or to BF16 if x is FP4 or FP8. */
typedef struct wm_moe {
    size_t struct_size;
    /** Only tokens may be 0. At most 1024 experts, and tokens * top_k is below 2^31. */
    int64_t tokens, top_k, experts, hidden, intermediate;
    wm_layout x, out;                        /**< [tokens, hidden]; no WM_SCALES_128X128. */
    wm_layout expert_ids, expert_weights;    /**< [tokens, top_k]: integers, and floats. */
    wm_layout gate, up;                      /**< [experts][intermediate, hidden] */
    wm_layout down;                          /**< [experts][hidden, intermediate] */
    wm_layout gate_bias, up_bias, down_bias; /**< Optional: one row of floats for each expert. */
    wm_activation activation;
    float swiglu_alpha, swiglu_beta, swiglu_limit;
    bool constant_weights; /**< As in wm_problem. */
} wm_moe;

/** Packed operands with row-major scales, I32 ids, F32 weights, SiLU and no bias. The result has
 *  x's type, or BF16 if that is FP4 or FP8. */
WM_API wm_status wm_moe_init(wm_moe *moe, size_t struct_size, int64_t tokens, int64_t top_k,
                             int64_t experts, int64_t hidden, int64_t intermediate, wm_type x,
                             wm_type weights);

typedef struct wm_moe_args {
    size_t struct_size;
    wm_operand x, gate, up, down;
    const void *gate_bias, *up_bias, *down_bias;
    /** An id of -1 adds nothing, whatever its weight. The CPU refuses any other id that is no
     *  expert's; the GPU, which reads them at replay, takes it for -1. */
    const void *expert_ids, *expert_weights;
    void *out; /**< Aliases nothing. */
} wm_moe_args;

/** The layer's two grouped products, whose kernels its plan takes: tune these to tune the layer.
 *  Set each one's struct_size first. */
WM_API wm_status wm_moe_products(const wm_moe *moe, wm_problem *gated, wm_problem *down);

/** `options` apply to both products. wm_plan_info names the gated one's kernel, with the whole
 *  layer's launches, time and workspace. That workspace also suffices for fewer tokens. */
WM_API wm_status wm_moe_plan_create(wm_context *context, const wm_moe *moe,
                                    const wm_options *options, wm_plan **plan);

/** As wm_run, for a layer's plan. Only the experts that receive a token are read. */
WM_API wm_status wm_moe_run(const wm_plan *plan, const wm_moe_args *args, const wm_launch *launch);

#ifdef __cplusplus
}
#endif
#endif
