/* The slices that a warp's cell must multiply, in the order of K, 32 at a time. */
#pragma once

#include "kernels/common/slices.h"
#include "kernels/ptx/memory.cuh"

/* Lane i has the i-th slice's number in each operand, or 0 from `count` on. */
struct SliceBatch {
    uint32_t numbers[2];
    int count; /* below 32 only at the end */
};

struct Range {
    uint32_t begin, end;
};

/* With one sparse operand, they are its band's slots. */
struct ListedSlices {
    const int32_t *indices;
    int side;
    uint32_t slot, end, column; /* the next batch's first slot, and this lane's column in it */

    DEVICE ListedSlices(const wm_slice_params &p, int side, Range slots)
        : indices(p.operands[side].indices), side(side), slot(slots.begin), end(slots.end),
          column(look_up()) {}

    DEVICE uint32_t look_up() const {
        return slot + lane_index() < end ? indices[slot + lane_index()] : 0;
    }

    DEVICE SliceBatch next() {
        const int count = min(end - slot, 32u);
        const uint32_t own_slot = lane_index() < count ? slot + lane_index() : 0;
        const SliceBatch batch = {{side ? column : own_slot, side ? own_slot : column}, count};
        slot += count;
        column = look_up();
        return batch;
    }
};

/* With two, they are the set bits of one mask AND the other. In a round each lane holds a word of
 * both, which covers 1024 columns, and adds its own to a list in shared memory. The list has only
 * their places in the round: slots are worked out a batch at a time, when every lane has one. So is
 * the rest of a place, where there is room for only its low byte. */
template <int PLACE_BYTES> struct JointSlices {
    const wm_mask_word *masks[2]; /* at the round ahead */
    uint32_t list;
    int words_left;
    wm_mask_word now[2] = {}, ahead[2];
    int taken = 0, total = 0, through_own = 0; /* counts in this round */

    DEVICE JointSlices(const wm_slice_params &p, const wm_band (&bands)[2], Range words,
                       uint32_t list)
        : masks{p.operands[0].masks + uint64_t{p.mask_words} * bands[0].number + words.begin,
                p.operands[1].masks + uint64_t{p.mask_words} * bands[1].number + words.begin},
          list(list), words_left(words.end - words.begin) {
        look_ahead();
    }

    DEVICE SliceBatch next() {
        SliceBatch batch = {};
        while (batch.count < 32 && (taken < total || words_left > 0)) {
            if (taken == total) start_round();
            if (total) take(batch);
        }
        return batch;
    }

  private:
    DEVICE void look_ahead() {
#pragma unroll
        for (int side = 0; side < 2; side++)
            ahead[side] = lane_index() < words_left ? masks[side][lane_index()] : wm_mask_word{};
    }

    DEVICE void start_round() {
        now[0] = ahead[0], now[1] = ahead[1];
        masks[0] += 32, masks[1] += 32, words_left -= 32;
        look_ahead();
        uint32_t both = now[0].live & now[1].live;
        through_own = __popc(both);
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) {
            const int before = __shfl_up_sync(ALL_LANES, through_own, distance);
            through_own += lane_index() >= distance ? before : 0;
        }
        taken = 0, total = __shfl_sync(ALL_LANES, through_own, 31);
        __syncwarp();
        uint32_t after = list + PLACE_BYTES * through_own;
#pragma unroll 1
        while (both) {
            const int bit = 31 - __clz(both);
            store_shared_low<PLACE_BYTES>(after -= PLACE_BYTES, 32 * lane_index() + bit);
            both ^= 1u << bit;
        }
        __syncwarp();
    }

    DEVICE uint32_t place_of(int rank) const {
        if (PLACE_BYTES == 2) return load_shared_half(list + 2 * rank);
        uint32_t place = load_shared_byte(list + rank);
#pragma unroll
        for (int lane = 7; lane < 31; lane += 8)
            place += rank >= __shfl_sync(ALL_LANES, through_own, lane) ? 256 : 0;
        return place;
    }

    DEVICE void take(SliceBatch &batch) {
        const int rank = taken + lane_index() - batch.count;
        const bool takes = rank >= taken && rank < total;
        const uint32_t place = place_of(takes ? rank : 0);
        const uint32_t below = (1u << place % 32) - 1;
#pragma unroll
        for (int side = 0; side < 2; side++) {
            const int slot = __shfl_sync(ALL_LANES, now[side].first_slot, place / 32) +
                             __popc(__shfl_sync(ALL_LANES, now[side].live, place / 32) & below);
            batch.numbers[side] = takes ? slot : batch.numbers[side];
        }
        const int count = min(32 - batch.count, total - taken);
        batch.count += count, taken += count;
    }
};
