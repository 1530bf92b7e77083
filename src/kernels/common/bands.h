/* How a block-sparse operand's bands, whose tiles differ in length, are dealt to the workers. Plain
 * C: the planner, the kernels and the host tests share it.
 *
 * The dense operand is taken a panel at a time, which stays in L2 while all the bands sweep it, the
 * longest first. Each panel is dealt back and forth from a fresh wave, and so loads the workers
 * unevenly in just the same way. That cancels, for odd panels are dealt from the other end, and
 * each pair of panels starts further round. */
#ifndef WM_KERNELS_COMMON_BANDS_H
#define WM_KERNELS_COMMON_BANDS_H

#include "kernels/common/groups.h"
#include "kernels/common/schedule.h"

typedef struct wm_band_deal {
    wm_divisor workers, panel_waves;
    uint32_t waves, pair_shift;
} wm_band_deal;

/* A panel is what the schedule calls a band of token tiles. */
static inline wm_band_deal wm_deal_bands(const wm_schedule *s) {
    const uint32_t workers = s->deal.workers, panel_tiles = s->band_tiles.value;
    const uint32_t panels = wm_ceil_div(s->deal.whole_tiles, panel_tiles);
    const uint32_t panel_waves = wm_ceil_div(panel_tiles, workers);
    const wm_band_deal deal = {wm_divisor_of(workers), wm_divisor_of(panel_waves),
                               panels * panel_waves,
                               (uint32_t)wm_ceil_div(workers, wm_ceil_div(panels, 2))};
    return deal;
}

/* False if the worker sits this wave out. */
WM_INLINE bool wm_dealt_band_tile(const wm_band_deal *deal, const wm_schedule *s, uint32_t worker,
                                  uint32_t wave, uint32_t *tile) {
    const uint32_t panel = wm_divide(wave, deal->panel_waves), workers = deal->workers.value;
    const uint32_t seat = wm_remainder(worker + panel / 2 * deal->pair_shift, deal->workers);
    const uint32_t in_panel = wm_dealt_tile(panel % 2 ? workers - 1 - seat : seat, workers,
                                            wm_remainder(wave, deal->panel_waves));
    *tile = panel * s->band_tiles.value + in_panel;
    return in_panel < s->band_tiles.value && *tile < s->deal.whole_tiles;
}

#endif
