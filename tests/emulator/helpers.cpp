/* The kernels that are no row of tiles.def. */
#include "device.h"

#include "cuda/kernels.h"

/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "kernels/common/combine.cu"
#include "kernels/common/convert.cu"
#include "kernels/common/gate.cu"
#include "kernels/common/prepare.cu"
#include "kernels/common/slices.cu"
#include "kernels/common/sparsify.cu"
/* NOLINTEND(bugprone-suspicious-include) */

#define HELPER(module, name) EMULATE(name)
WM_HELPER_KERNELS(HELPER)

#define SLICES(a, b) EMULATE(slices_##a##x##b) EMULATE(cut_slices_##a##x##b)
WM_SLICE_CELLS(SLICES)
