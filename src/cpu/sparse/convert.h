/* The CPU's conversions in wm_sparse_backend. */
#ifndef WM_CPU_SPARSE_CONVERT_H
#define WM_CPU_SPARSE_CONVERT_H

#include "formats/convert_sparse.h"

wm_status wm_cpu_search(wm_context *context, wm_piece_search *job, wm_stream stream);
wm_status wm_cpu_read_counts(wm_context *context, const wm_piece_search *job, int32_t *counts,
                             wm_stream stream);
wm_status wm_cpu_pack(wm_context *context, const wm_piece_packing *job, wm_stream stream);
wm_status wm_cpu_scatter(wm_context *context, const wm_scattering *job, size_t value_bytes,
                         wm_stream stream);
wm_status wm_cpu_expand(wm_context *context, const wm_expansion *job, wm_stream stream);

#endif
