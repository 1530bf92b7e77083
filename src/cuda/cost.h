/* The cost model, which ranks the GPU's candidates. */
#ifndef WM_CUDA_COST_H
#define WM_CUDA_COST_H

#include <math.h>

#include "cuda/config.h"

/* The larger of two limits, and a little more where they are close and get in each other's way. */
static inline double wm_slower(double a, double b) {
    const double a4 = a * a * a * a, b4 = b * b * b * b;
    return sqrt(sqrt(sqrt(a4 * a4 + b4 * b4)));
}

/* Sets predicted_us, and the fields that say what it is made of. */
void wm_predict(const wm_gpu_limits *limits, const wm_problem *problem, const wm_gpu_config *config,
                wm_kernel_info *info);

/* One step of a block. It multiplies `width` tokens, of which `tokens` exist, and `neighbours`
 * counts the blocks on its SM, itself included. */
double wm_step_us(const wm_gpu_limits *limits, const wm_gpu_config *config, double width,
                  double tokens, double neighbours);

#endif
