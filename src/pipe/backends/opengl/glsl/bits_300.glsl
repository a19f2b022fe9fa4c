// What 300 es and 330 do with a float's bits. bytes_100.glsl does the same with arithmetic.

float pipe_infinity() {
    return uintBitsToFloat(0x7F800000u);
}

float pipe_nan() {
    return uintBitsToFloat(0x7FC00000u);
}

bool pipe_is_nan(float x) {
    return (floatBitsToUint(x) & 0x7FFFFFFFu) > 0x7F800000u;
}

bool pipe_is_inf(float x) {
    return (floatBitsToUint(x) & 0x7FFFFFFFu) == 0x7F800000u;
}

// size, which is not negative, with the sign of x.
float pipe_with_sign(float size, float x) {
    return uintBitsToFloat(floatBitsToUint(size) | (floatBitsToUint(x) & 0x80000000u));
}

// 2^k, for a whole k within +-100.
float pipe_power_of_two(float k) {
    return intBitsToFloat((int(k) + 127) << 23);
}

// (m, k) such that a positive, normal x is m * 2^k, with 1 <= m < 2.
vec2 pipe_split(float x) {
    int bits = floatBitsToInt(x);
    return vec2(intBitsToFloat((bits & 0x7FFFFF) | 0x3F800000), float((bits >> 23) - 127));
}

// The leading 12 bits of x. The product of two such numbers is exact.
float pipe_leading_bits(float x) {
    return uintBitsToFloat(floatBitsToUint(x) & 0xFFFFF000u);
}

float pipe_round(float x) {
    return roundEven(x);
}

float pipe_trunc(float x) {
    return trunc(x);
}

float pipe_half_from_bits(uint bits) {
    uint size = bits & 0x7FFFu;
    uint wide = (size << 13) + (size < 0x7C00u ? 0x38000000u : 0x70000000u);
    if (size < 0x400u) wide = floatBitsToUint(float(int(size)) * 5.9604644775390625e-8);
    return uintBitsToFloat(wide | (bits & 0x8000u) << 16);
}

// The bits of the nearest Float(16), ties to even.
uint pipe_half_to_bits(float x) {
    uint wide = floatBitsToUint(x), size = wide & 0x7FFFFFFFu;
    uint bits = min((size - 0x38000000u + 0xFFFu + (size >> 13 & 1u)) >> 13, 0x7C00u);
    if (size < 0x38800000u) bits = uint(int(roundEven(abs(x) * 16777216.0)));
    if (size > 0x7F800000u) bits = max(size >> 13 & 0x7FFFu, 0x7C01u);
    return bits | (wide >> 16 & 0x8000u);
}

uint pipe_popcount(uint x) {
    x -= x >> 1 & 0x55555555u;
    x = (x & 0x33333333u) + (x >> 2 & 0x33333333u);
    return ((x + (x >> 4)) & 0x0F0F0F0Fu) * 0x01010101u >> 24;
}

// The number of leading zeros, from the exponent of a part that a float holds exactly.
uint pipe_clz(uint x) {
    bool is_wide = x > 0xFFFFu;
    uint exponent = floatBitsToUint(float(int(is_wide ? x >> 16 : x))) >> 23;
    return min((is_wide ? 142u : 158u) - exponent, 32u);
}
