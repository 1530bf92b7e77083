/* CUDA C's own words, for a host compiler. Each module starts with this. */
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <string_view>
#include <type_traits>
#include <utility>

#include "machine.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes)
#define __shared__ thread_local
#define __builtin_assume(condition) ((condition) ? void() : emulator::fault("a false assumption"))
#define threadIdx emulator::thread_index
#define blockIdx emulator::block_index
#define blockDim emulator::block_size
#define gridDim emulator::grid_size

template <auto KERNEL, class Params>
constexpr emulator::Kernel kernel_of(void (*)(Params), std::string_view name) {
    return {[](const void *params) { KERNEL(*static_cast<const Params *>(params)); },
            sizeof(Params), name.find("gemm") != name.npos};
}

/* The driver finds a kernel under this name. */
#define EMULATE(name)                                                                              \
    extern "C" const emulator::Kernel emulated_##name = kernel_of<name>(name, #name);

struct alignas(8) uint2 {
    uint32_t x, y;
};
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

template <class A, class B> auto min(A a, B b) { return std::min<std::common_type_t<A, B>>(a, b); }
template <class A, class B> auto max(A a, B b) { return std::max<std::common_type_t<A, B>>(a, b); }

template <class To, class From> To bits_as(const From &from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

inline float __uint_as_float(uint32_t bits) { return bits_as<float>(bits); }
inline uint32_t __float_as_uint(float value) { return bits_as<uint32_t>(value); }
constexpr int __clz(uint32_t bits) { return __builtin_clz(bits); }
constexpr int __popc(uint32_t bits) { return __builtin_popcount(bits); }

template <class T> T *aligned(T *at) {
    if (reinterpret_cast<uintptr_t>(at) % sizeof(T))
        emulator::fault("a global address is misaligned");
    return at;
}

template <class T> T __ldca(const T *at) { return *aligned(at); }
template <class T> T __ldcg(const T *at) { return *aligned(at); }
template <class T> T __ldcs(const T *at) { return *aligned(at); }
template <class T> void __stcg(T *at, T value) { *aligned(at) = value; }
template <class T> void __stcs(T *at, T value) { *aligned(at) = value; }

template <class T, class U> T atomicAdd(T *at, U value) { return std::exchange(*at, *at + value); }
template <class T, class U> T atomicMax(T *at, U value) {
    return std::exchange(*at, max(*at, value));
}
template <class T, class U> T atomicMin(T *at, U value) {
    return std::exchange(*at, min(*at, value));
}

template <class Each> uint32_t each_half(uint32_t a, uint32_t b, uint32_t c, Each each) {
    return uint16_t(each(int16_t(a), int16_t(b), int16_t(c))) |
           uint32_t(each(int16_t(a >> 16), int16_t(b >> 16), int16_t(c >> 16))) << 16;
}

inline uint32_t __vmaxs2(uint32_t a, uint32_t b) {
    return each_half(a, b, 0, [](int x, int y, int) { return max(x, y); });
}

inline void __syncthreads() { emulator::meet(0, 0); }
inline void __syncwarp() { emulator::exchange("", 0); }

template <class T> T __shfl_sync(uint32_t, T value, int lane) {
    return bits_as<T>(emulator::exchange(&value, sizeof value)[lane & 31]);
}

template <class T> T __shfl_xor_sync(uint32_t lanes, T value, int flips) {
    return __shfl_sync(lanes, value, threadIdx.x ^ flips);
}

template <class T> T __shfl_up_sync(uint32_t lanes, T value, unsigned distance) {
    return __shfl_sync(lanes, value, threadIdx.x - (threadIdx.x % 32 < distance ? 0 : distance));
}

template <class T, class Join> T reduce_warp(T value, Join join) {
    const emulator::Lanes &lanes = emulator::exchange(&value, sizeof value);
    T all = bits_as<T>(lanes[0]);
    for (int lane = 1; lane < 32; lane++) all = join(all, bits_as<T>(lanes[lane]));
    return all;
}

template <class T> T __reduce_add_sync(uint32_t, T value) {
    return reduce_warp(value, std::plus<T>());
}
template <class T> T __reduce_max_sync(uint32_t, T value) { return reduce_warp(value, max<T, T>); }
template <class T> T __reduce_min_sync(uint32_t, T value) { return reduce_warp(value, min<T, T>); }

inline uint32_t __ballot_sync(uint32_t lanes, bool vote) {
    return __reduce_add_sync(lanes, uint32_t{vote} << threadIdx.x % 32);
}

inline bool __any_sync(uint32_t lanes, bool vote) { return __ballot_sync(lanes, vote); }
