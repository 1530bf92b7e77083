/* How a block-sparse operand's tiles are cut among the workers. */
#include <stdlib.h>

#include "harness.h"
#include "kernels/common/band_cuts.h"

enum { BLOCK = WM_BLOCK_SLAB, MOST_BANDS = 8 }; /* so a slot is a step */

/* What the workers have done to a tile so far. */
typedef struct tile_record {
    uint32_t next_step, members;
    wm_team team;
} tile_record;

/* `ends_work` says that the worker has no later part. */
static void record_member(const wm_band_cuts *cuts, uint32_t worker, wm_band_part part,
                          bool ends_work, tile_record *tile, int *slot_uses) {
    const uint32_t steps = cuts->offsets[part.band + 1] - cuts->offsets[part.band];
    const wm_team team = wm_band_team(cuts, worker, part.segment.tile, steps);
    CHECK(part.segment.begin < part.segment.end, "worker %u has no step in its team", worker);
    CHECK(team.rank == tile->members, "worker %u has rank %u", worker, team.rank);
    CHECK((team.rank < team.finishers) == ends_work, "worker %u would wait too soon", worker);
    const uint32_t slot = team.first_slot + team.rank;
    if (CHECK(slot < 2 * wm_ceil_div(cuts->end, cuts->length.value), "slot %u", slot))
        CHECK(slot_uses[slot]++ == 0, "slot %u is used twice", slot);
    tile->team = team;
}

static void check_cuts(const int32_t *offsets, uint32_t bands, uint32_t dense_tiles,
                       uint32_t length) {
    const uint32_t sweep = offsets[bands] + bands * WM_EPILOGUE_STEPS, end = sweep * dense_tiles;
    const wm_band_cuts cuts = {offsets, wm_divisor_of(length), wm_divisor_of(sweep), bands, end};
    const uint32_t workers = wm_ceil_div(end, length), count = bands * dense_tiles;
    tile_record *tiles = allocate(count, sizeof *tiles);
    int *slot_uses = allocate(2 * (size_t)workers, sizeof *slot_uses);
    for (uint32_t worker = 0; worker < workers; worker++) {
        wm_band_walk walk = wm_band_walk_start(&cuts, BLOCK, worker);
        uint32_t load = 0;
        for (wm_band_part part, next; wm_next_cut_part(&cuts, BLOCK, worker, &walk, &part);) {
            if (!CHECK(part.band < bands && part.dense_tile < dense_tiles, "no such tile")) break;
            tile_record *tile = &tiles[part.dense_tile * bands + part.band];
            const uint32_t first = offsets[part.band],
                           steps = part.segment.end - part.segment.begin;
            CHECK(part.segment.begin == first + tile->next_step, "a step is missed or repeated");
            wm_band_walk ahead = walk;
            if (steps < offsets[part.band + 1] - first)
                record_member(&cuts, worker, part,
                              !wm_next_cut_part(&cuts, BLOCK, worker, &ahead, &next), tile,
                              slot_uses);
            tile->next_step += steps, tile->members++, load += steps;
        }
        CHECK(load <= length, "worker %u has %u steps", worker, load);
    }
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t steps = offsets[i % bands + 1] - offsets[i % bands];
        CHECK(tiles[i].next_step == steps, "tile %u had %u steps", i, tiles[i].next_step);
        CHECK(tiles[i].members == wm_max(tiles[i].team.size, 1), "tile %u had %u workers", i,
              tiles[i].members);
    }
    free(slot_uses);
    free(tiles);
}

TEST(cuts_cover_each_band_once_and_teams_agree, CPU) {
    static const struct {
        uint32_t bands;
        int32_t offsets[MOST_BANDS + 1];
    } patterns[] = {{1, {0, 0}},
                    {1, {0, 37}},
                    {3, {0, 0, 0, 0}},
                    {4, {0, 1, 2, 3, 4}},
                    {5, {0, 0, 9, 9, 10, 10}},
                    {7, {0, 64, 69, 75, 81, 87, 93, 98}},
                    {8, {0, 1, 3, 6, 10, 15, 21, 28, 36}}};
    FOR_EACH (each, patterns)
        for (uint32_t dense_tiles = 1; dense_tiles <= 4; dense_tiles++)
            for (uint32_t length = 1; length <= 130; length++) {
                set_subject("pattern %td, %u dense tiles, cuts of %u", each - patterns, dense_tiles,
                            length);
                check_cuts(each->offsets, each->bands, dense_tiles, length);
            }
}
