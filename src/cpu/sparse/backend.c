#include "cpu/context.h"
#include "cpu/sparse/convert.h"
#include "cpu/sparse/nest.h"
#include "cpu/sparse/plan.h"

const wm_sparse_backend wm_cpu_sparse = {
    .candidates = wm_cpu_sparse_candidates,
    .run = wm_cpu_sparse_run,
    .search = wm_cpu_search,
    .read_counts = wm_cpu_read_counts,
    .pack = wm_cpu_pack,
    .scatter = wm_cpu_scatter,
    .expand = wm_cpu_expand,
    .expansion_us = 2,
    .expanded_bytes_per_us = 4500,
};
