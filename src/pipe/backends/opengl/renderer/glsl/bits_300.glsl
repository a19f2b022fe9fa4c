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

// The upper 32 bits of the products of a with each of b.
uvec2 pipe_high_products(uint a, uvec2 b) {
    uint a_low = a & 0xFFFFu, a_high = a >> 16;
    uvec2 first = a_low * (b >> 16) + (a_low * (b & 0xFFFFu) >> 16);
    uvec2 second = a_high * (b & 0xFFFFu) + (first & 0xFFFFu);
    return a_high * (b >> 16) + (first >> 16) + (second >> 16);
}

// As pipe_few_quarter_turns, for any size. A large one is multiplied in fixed point by
// the 96 bits of 2 / pi that matter at its exponent: earlier bits give only whole turns.
vec2 pipe_quarter_turns(float size) {
    if (size <= 12800.0) return pipe_few_quarter_turns(size);
    uint bits = floatBitsToUint(size), digits = (bits & 0x7FFFFFu) | 0x800000u, start = (bits >> 23) - 120u;
    uvec4 words = uvec4(0u, 0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u);
    if (start >= 32u) words = uvec4(words.yzw, 0xF534DDC0u);
    if (start >= 64u) words = uvec4(words.yzw, 0xDB629599u);
    if (start >= 96u) words = uvec4(words.yzw, 0x3C439041u);
    if (start >= 128u) words = uvec4(words.yzw, 0xFE5163ABu);
    uvec3 window = words.xyz << (start & 31u) | words.yzw >> 1 >> (~start & 31u);
    uvec2 carried = pipe_high_products(digits, window.yz);
    uint low = digits * window.y + carried.y;
    // The low word is read as signed, which borrows from the high one.
    uint high = digits * window.x + carried.x + uint(low < carried.y) + (low >> 31);
    uint q = (high + 0x20000000u) >> 30;
    float rest = float(int(high - (q << 30))) + float(int(low)) * 2.32830644e-10;
    return vec2(rest * 1.46291808e-9, float(q));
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
