/* How the planner expects a sparse operand to fare, from its counts alone. */
#ifndef WM_CORE_FORECAST_H
#define WM_CORE_FORECAST_H

#include "core/backend.h"

/* A time is 0 until it is known, and infinite if no kernel could run the product. */
typedef struct wm_forecast {
    const wm_context *context;
    int64_t partner_rows; /* of the dense operand that it will meet, or 0 for any */
    double skipping_us, dense_us;
    double few_dense_us; /* against a few rows, if no partner is named */
} wm_forecast;

void wm_forecast_skipping(wm_forecast *forecast, const wm_layout *sparse);
/* Of the counts, this reads only the live columns. */
void wm_forecast_dense(wm_forecast *forecast, const wm_layout *sparse);

/* After both. */
bool wm_needs_dense_copy(const wm_forecast *forecast, const wm_layout *sparse);

#endif
