/* The other way to share out a block-sparse operand's tiles, for when one band would hold up the
 * rest or the last wave would be part empty. Plain C, like bands.h.
 *
 * All the tiles lie end to end on a line: every band in order against the dense operand's first
 * tile, then against its next. Each has its steps, and then a gap that stands for its epilogue. The
 * workers take equal lengths of the line, and those that share a tile's steps are a team, with the
 * guarantees of schedule.h. */
#ifndef WM_KERNELS_COMMON_BAND_CUTS_H
#define WM_KERNELS_COMMON_BAND_CUTS_H

#include "formats/sparse.h"
#include "kernels/common/schedule.h"

enum { WM_EPILOGUE_STEPS = 2 };

/* All zero if the tiles are dealt whole. */
typedef struct wm_band_cuts {
    const int32_t *offsets;
    wm_divisor length; /* of a worker's cut */
    wm_divisor sweep;  /* all the bands, against one dense tile */
    uint32_t bands, end;
} wm_band_cuts;

/* A band's steps are numbered through the whole operand. */
WM_INLINE uint32_t wm_steps_in_slots(uint32_t slots, uint32_t block) {
    return slots * block / WM_BLOCK_SLAB;
}

/* Within a sweep. */
WM_INLINE uint32_t wm_band_start(const wm_band_cuts *cuts, uint32_t block, uint32_t band) {
    return wm_steps_in_slots(cuts->offsets[band], block) + band * WM_EPILOGUE_STEPS;
}

/* A worker's state: the next tile's start on the line, and its band. */
typedef struct wm_band_walk {
    uint32_t start, band;
} wm_band_walk;

/* Finds the first tile with a step in the worker's cut, or after it. An empty tile counts as having
 * the first step of its gap. */
WM_INLINE wm_band_walk wm_band_walk_start(const wm_band_cuts *cuts, uint32_t block,
                                          uint32_t worker) {
    const uint32_t begin = worker * cuts->length.value, in_sweep = wm_remainder(begin, cuts->sweep);
    uint32_t band = 0;
    for (uint32_t after = cuts->bands; after - band > 1;) {
        const uint32_t middle = (band + after) / 2;
        if (wm_band_start(cuts, block, middle) <= in_sweep)
            band = middle;
        else
            after = middle;
    }
    band += in_sweep > wm_band_start(cuts, block, band) &&
            in_sweep + WM_EPILOGUE_STEPS >= wm_band_start(cuts, block, band + 1);
    const wm_band_walk walk = {begin - in_sweep + wm_band_start(cuts, block, band),
                               band < cuts->bands ? band : 0};
    return walk;
}

/* A range of steps, with what they multiply. In a cut, the segment's tile is its start. */
typedef struct wm_band_part {
    wm_segment segment;
    uint32_t band, dense_tile;
} wm_band_part;

WM_INLINE bool wm_next_cut_part(const wm_band_cuts *cuts, uint32_t block, uint32_t worker,
                                wm_band_walk *walk, wm_band_part *part) {
    const uint32_t begin = worker * cuts->length.value, end = begin + cuts->length.value;
    const uint32_t start = walk->start;
    if (start >= end || start >= cuts->end) return false;
    const uint32_t first = wm_steps_in_slots(cuts->offsets[walk->band], block);
    const uint32_t steps = wm_steps_in_slots(cuts->offsets[walk->band + 1], block) - first;
    part->segment.tile = start;
    part->segment.begin = first + (begin > start ? begin - start : 0);
    part->segment.end = first + (end - start < steps ? end - start : steps);
    part->band = walk->band;
    part->dense_tile = wm_divide(start, cuts->sweep);
    walk->start += steps + WM_EPILOGUE_STEPS;
    walk->band = walk->band + 1 < cuts->bands ? walk->band + 1 : 0;
    return true;
}

/* Of a tile that has more than one worker. Each worker has two slots to its name. */
WM_INLINE wm_team wm_band_team(const wm_band_cuts *cuts, uint32_t worker, uint32_t start,
                               uint32_t steps) {
    const uint32_t first = wm_divide(start, cuts->length);
    const uint32_t last = wm_divide(start + steps - 1, cuts->length);
    const uint32_t next = start + steps + WM_EPILOGUE_STEPS;
    const bool last_goes_on = next < cuts->end && next < (last + 1) * cuts->length.value;
    const wm_team team = {last - first + 1, worker - first, last - first + 1 - last_goes_on,
                          2 * first};
    return team;
}

#endif
