/* ---- What generated code calls ---- */

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Each float operation rounds by itself, as the pipeline's bounds assume. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
#elif defined(_MSC_VER) && !defined(__clang__)
#pragma fp_contract(off)
#else
#pragma STDC FP_CONTRACT OFF
#endif

/* A function that not every pipeline needs. */
#ifdef __GNUC__
#define HELPER static inline __attribute__((unused))
#else
#define HELPER static inline
#endif

/* One scalar argument of a kernel. A Bool is a u8, and a Float(16) is the u16 of its bits. */
typedef union slot {
    int64_t i64;
    int32_t i32;
    int16_t i16;
    int8_t i8;
    uint64_t u64;
    uint32_t u32;
    uint16_t u16;
    uint8_t u8;
    double f64;
    float f32;
} slot;

HELPER uint32_t float_to_bits(float value) { slot s; s.f32 = value; return s.u32; }
HELPER float bits_to_float(uint32_t bits) { slot s; s.u32 = bits; return s.f32; }
HELPER uint64_t double_to_bits(double value) { slot s; s.f64 = value; return s.u64; }
HELPER double bits_to_double(uint64_t bits) { slot s; s.u64 = bits; return s.f64; }

HELPER float half_to_float(uint16_t half)
{
    const uint32_t exponent = half >> 10 & 31, fraction = half & 1023;
    const float size = exponent == 0    ? (float)fraction * 0x1p-24f
                       : exponent == 31 ? bits_to_float(0x7f800000u | fraction << 13)
                                        : bits_to_float((exponent + 112) << 23 | fraction << 13);
    return half >> 15 ? -size : size;
}

/* To the nearest, with ties to even. */
HELPER uint16_t float_to_half(float value)
{
    const uint32_t sign = float_to_bits(value) >> 16 & 0x8000, bits = float_to_bits(value) & 0x7fffffff;
    const float size = bits_to_float(bits);
    if (size != size) return (uint16_t)(sign | 0x7e00);
    if (size >= 65520.0f) return (uint16_t)(sign | 0x7c00);
    if (size < 0x1p-14f) return (uint16_t)(sign | (uint32_t)rintf(size * 0x1p24f));
    return (uint16_t)(sign | (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13);
}

HELPER int count_ones(uint64_t bits)
{
    int count = 0;
    for (; bits; bits &= bits - 1) count++;
    return count;
}

/* Up to and with the highest one. */
HELPER int count_bits(uint64_t bits)
{
    int count = 0;
    for (; bits; bits >>= 1) count++;
    return count;
}

/* A stage's memory, which a loop keeps from one step to the next. */
struct scratch {
    void *memory;
    int64_t count;
};

HELPER void *grow_scratch(struct scratch *scratch, int64_t count, size_t size)
{
    if (count > scratch->count) {
        free(scratch->memory);
        scratch->memory = (uint64_t)count <= SIZE_MAX / size ? malloc((size_t)count * size) : NULL;
        scratch->count = count;
    }
    return scratch->memory;
}

HELPER void free_scratch(struct scratch *scratch, int count)
{
    for (int i = 0; i < count; i++) {
        free(scratch[i].memory);
        scratch[i] = (struct scratch){NULL, 0};
    }
}
