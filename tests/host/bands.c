/* How a block-sparse operand's tiles are dealt out. */
#include <math.h>
#include <stdlib.h>

#include "harness.h"
#include "kernels/common/bands.h"

enum { PANEL_WIDTH = 8 };

/* Checks that each tile is dealt once, and returns the busiest worker's load over the mean. The
 * bands' lengths fall evenly from 3 to 1. */
static double imbalance(uint32_t workers, uint32_t bands, uint32_t columns) {
    set_subject("%u workers, %u bands, %u columns", workers, bands, columns);
    const uint32_t tiles = bands * columns;
    const wm_schedule s = wm_schedule_of(wm_deal_tiles(tiles, 1, workers, 1), columns, bands,
                                         wm_min(PANEL_WIDTH, columns));
    const wm_band_deal deal = wm_deal_bands(&s);
    int *visits = allocate(tiles, sizeof *visits);
    double most = 0, all = 0;
    for (uint32_t worker = 0; worker < s.deal.workers; worker++) {
        double load = 0;
        for (uint32_t wave = 0, tile; wave < deal.waves; wave++) {
            if (!wm_dealt_band_tile(&deal, &s, worker, wave, &tile)) continue;
            if (!CHECK(tile < tiles, "tile %u", tile)) break;
            const wm_tile_place at = wm_place_tile(&s, tile);
            visits[at.column_tile * columns + at.token_tile]++;
            load += 3 - 2.0 * at.column_tile / bands;
        }
        most = fmax(most, load), all += load;
    }
    for (uint32_t i = 0; i < tiles; i++) CHECK(visits[i] == 1, "%d visits to %u", visits[i], i);
    free(visits);
    return most * workers / all;
}

TEST(every_band_meets_every_column_once, CPU) {
    static const uint32_t workers[] = {1, 6, 66, 132, 264}, bands[] = {1, 2, 17, 33, 300};
    FOR_EACH (w, workers)
        FOR_EACH (b, bands)
            for (uint32_t columns = 1; columns <= 6 * PANEL_WIDTH; columns++)
                imbalance(*w, *b, columns);
}

TEST(panels_balance_each_other, CPU) {
    for (uint32_t bands = 17; bands <= 70; bands++) {
        const double found = imbalance(132, bands, 8 * PANEL_WIDTH);
        CHECK(found < 1.08, "the busiest worker has %.2f times the mean", found);
    }
}
