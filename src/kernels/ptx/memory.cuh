/* Asynchronous copies and shared memory. Shared addresses are 32-bit offsets. */
#pragma once

#include "kernels/ptx/grid.cuh"

DEVICE uint32_t shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

/* Reads `valid` bytes and fills the rest of BYTES with zeros. Both ends are BYTES-aligned. It takes
 * no cache policy, with which ptxas 13.0 can emit an illegal instruction. */
template <int BYTES> DEVICE void copy_async(uint32_t to, const void *from, int valid) {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(to), "l"(from),
                 "n"(BYTES), "r"(valid)
                 : "memory");
}

/* Sixteen bytes, or zeros. */
DEVICE void copy_async_if(bool reads, uint32_t to, const void *from) {
    asm volatile(
        "{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], 16, p; }" ::
            "r"(to),
        "l"(from), "r"(uint32_t{reads})
        : "memory");
}

/* The same for bytes that this SM will not read again, so they pass L1 by. */
DEVICE void stream_async_if(bool reads, uint32_t to, const void *from) {
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0;\n"
                 "  cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; }" ::"r"(to),
                 "l"(from), "r"(uint32_t{reads})
                 : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/* Waits for all but this thread's newest PENDING commits. */
template <int PENDING> DEVICE void wait_for_copy_groups() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

DEVICE uint32_t load_shared(uint32_t from) {
    uint32_t word;
    asm volatile("ld.shared.u32 %0, [%1];" : "=r"(word) : "r"(from));
    return word;
}

DEVICE uint32_t load_shared_byte(uint32_t from) {
    uint32_t byte;
    asm volatile("ld.shared.u8 %0, [%1];" : "=r"(byte) : "r"(from));
    return byte;
}

DEVICE uint16_t load_shared_half(uint32_t from) {
    uint16_t half;
    asm volatile("ld.shared.u16 %0, [%1];" : "=h"(half) : "r"(from));
    return half;
}

template <int WORDS> DEVICE void load_shared(uint32_t (&to)[WORDS], uint32_t from) {
    static_assert(WORDS == 2 || WORDS == 4);
    if constexpr (WORDS == 2)
        asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "r"(from));
    else
        asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(from));
}

DEVICE void store_shared(uint32_t to, uint32_t word) {
    asm volatile("st.shared.u32 [%0], %1;" ::"r"(to), "r"(word) : "memory");
}

template <int BYTES> DEVICE void store_shared_low(uint32_t to, uint32_t word) {
    asm volatile("st.shared.u%2 [%0], %1;" ::"r"(to), "r"(word), "n"(8 * BYTES) : "memory");
}

DEVICE void store_shared(uint32_t to, const uint32_t (&words)[4]) {
    asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words[0]), "r"(words[1]),
                 "r"(words[2]), "r"(words[3])
                 : "memory");
}

/* Global loads and stores of 2 or 4 bytes, predicated where the compiler would branch. */
template <int BYTES> DEVICE uint32_t load_if(bool loads, const void *from, uint32_t otherwise = 0) {
    if constexpr (BYTES == 2)
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.u16 %0, [%1]; }"
                     : "+r"(otherwise)
                     : "l"(from), "r"(uint32_t{loads}));
    else
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.u32 %0, [%1]; }"
                     : "+r"(otherwise)
                     : "l"(from), "r"(uint32_t{loads}));
    return otherwise;
}

DEVICE void store_if(bool stores, void *to, const uint32_t (&words)[4]) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %5, 0; @p st.global.v4.u32 [%0], {%1, %2, %3, %4}; }" ::"l"(
            to),
        "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(uint32_t{stores}));
}

DEVICE void store_if(bool stores, void *to, uint32_t low, uint32_t high) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %3, 0; @p st.global.v2.u32 [%0], {%1, %2}; }" ::"l"(to),
        "r"(low), "r"(high), "r"(uint32_t{stores}));
}

template <int BYTES> DEVICE void store_if(bool stores, void *to, uint32_t bits) {
    if constexpr (BYTES == 2)
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.u16 [%0], %1; }" ::"l"(to),
                     "r"(bits), "r"(uint32_t{stores}));
    else
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.u32 [%0], %1; }" ::"l"(to),
                     "r"(bits), "r"(uint32_t{stores}));
}

/* A warp holds an 8x8 matrix of 16-bit values: lane l has columns 2(l%4) and the next of row l/4.
 * This loads four. Lane 8i + r gives the address of matrix i's row r, or if TRANSPOSED its column.
 */
template <bool TRANSPOSED> DEVICE void load_matrices(uint32_t (&pairs)[4], uint32_t from) {
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                     : "r"(from));
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                     : "r"(from));
}

DEVICE uint32_t transpose_matrix(uint32_t pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}
