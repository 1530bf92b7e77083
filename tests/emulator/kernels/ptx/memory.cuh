/* The emulated twin of src/kernels/ptx/memory.cuh. */
#pragma once

#include "kernels/ptx/grid.cuh"

extern thread_local uint8_t shared_memory[];

DEVICE uint32_t shared_address(const void *pointer) {
    return static_cast<const uint8_t *>(pointer) - shared_memory;
}

template <class T> T &in_shared(uint32_t address) {
    return *reinterpret_cast<T *>(emulator::shared_bytes(address, sizeof(T), sizeof(T)));
}

template <int BYTES> DEVICE void copy_async(uint32_t to, const void *from, int valid) {
    emulator::start_copy(to, from, BYTES, valid);
}
DEVICE void copy_async_if(bool reads, uint32_t to, const void *from) {
    copy_async<16>(to, from, 16 * reads);
}
DEVICE void stream_async_if(bool reads, uint32_t to, const void *from) {
    copy_async_if(reads, to, from);
}
using emulator::commit_copies;
template <int PENDING> DEVICE void wait_for_copy_groups() { emulator::finish_copies(PENDING); }
DEVICE void wait_for_copies() { commit_copies(), emulator::finish_copies(0); }

DEVICE uint32_t load_shared(uint32_t from) { return in_shared<uint32_t>(from); }
DEVICE uint32_t load_shared_byte(uint32_t from) { return in_shared<uint8_t>(from); }
DEVICE uint16_t load_shared_half(uint32_t from) { return in_shared<uint16_t>(from); }
template <int WORDS> DEVICE void load_shared(uint32_t (&to)[WORDS], uint32_t from) {
    memcpy(to, in_shared<uint32_t[WORDS]>(from), sizeof to);
}
DEVICE void store_shared(uint32_t to, uint32_t word) { in_shared<uint32_t>(to) = word; }
template <int BYTES> DEVICE void store_shared_low(uint32_t to, uint32_t word) {
    memcpy(in_shared<uint8_t[BYTES]>(to), &word, BYTES);
}
DEVICE void store_shared(uint32_t to, const uint32_t (&words)[4]) {
    memcpy(in_shared<uint32_t[4]>(to), words, sizeof words);
}

template <int BYTES> using Word = std::conditional_t<BYTES == 2, uint16_t, uint32_t>;

template <int BYTES> DEVICE uint32_t load_if(bool loads, const void *from, uint32_t otherwise = 0) {
    return loads ? *aligned(static_cast<const Word<BYTES> *>(from)) : otherwise;
}

DEVICE void store_if(bool stores, void *to, const uint32_t (&words)[4]) {
    if (stores) *aligned(static_cast<uint4 *>(to)) = bits_as<uint4>(words);
}

DEVICE void store_if(bool stores, void *to, uint32_t low, uint32_t high) {
    if (stores) *aligned(static_cast<uint64_t *>(to)) = uint64_t{high} << 32 | low;
}

template <int BYTES> DEVICE void store_if(bool stores, void *to, uint32_t bits) {
    if (stores) *aligned(static_cast<Word<BYTES> *>(to)) = bits;
}

/* Calls move(this lane's 16 bits, their place in shared memory) for each of its values. */
template <bool TRANSPOSED, class Pair, class Move>
void for_each_in_matrices(Pair *pairs, int count, uint32_t address, Move move) {
    const emulator::Lanes &lines = emulator::exchange(&address, sizeof address);
    for (int i = 0; i < 2 * count; i++) {
        const int row = lane_index() / 4, column = lane_index() % 4 * 2 + i % 2;
        auto &line = in_shared<uint16_t[8]>(
            bits_as<uint32_t>(lines[i / 2 * 8 + (TRANSPOSED ? column : row)]));
        move(pairs[i / 2], i % 2 * 16, line[TRANSPOSED ? row : column]);
    }
    __syncwarp();
}

template <bool TRANSPOSED> DEVICE void load_matrices(uint32_t (&pairs)[4], uint32_t from) {
    for_each_in_matrices<TRANSPOSED>(pairs, 4, from, [](uint32_t &pair, int shift, uint32_t half) {
        pair = (shift ? pair : 0) | half << shift;
    });
}

DEVICE uint32_t transpose_matrix(uint32_t pair) {
    const emulator::Lanes &lanes = emulator::exchange(&pair, sizeof pair);
    const int column = lane_index() / 4;
    const auto value = [&](int row) {
        return uint16_t(bits_as<uint32_t>(lanes[4 * row + column / 2]) >> column % 2 * 16);
    };
    return value(lane_index() % 4 * 2) | uint32_t{value(lane_index() % 4 * 2 + 1)} << 16;
}
