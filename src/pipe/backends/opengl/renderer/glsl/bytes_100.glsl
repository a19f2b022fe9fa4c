// What dialect 100 does with arithmetic, for want of bits. Bytes are floats that hold
// whole numbers from 0 to 255, the least significant first.

float pipe_infinity() {
    return 3e38 * 3e38;
}

float pipe_nan() {
    return pipe_infinity() - 2.0 * pipe_infinity();
}

// Compilers fold x != x away.
bool pipe_is_nan(float x) {
    return !(x < 1.0 || x > 0.0);
}

bool pipe_is_inf(float x) {
    return abs(x) > 3.4028234e38;
}

// size, which is not negative, with the sign of x. Only the reciprocal shows the sign of a zero.
float pipe_with_sign(float size, float x) {
    return x < 0.0 || 1.0 / x < 0.0 ? -size : size;
}

// 2^k, for a whole k within +-100. It is exact even if exp2 is a thousandth off:
// the estimate lies a little above, and all but its leading 8 bits are rounded away.
float pipe_power_of_two(float k) {
    float estimate = exp2(k + 0.003);
    return pipe_settle(estimate * 65537.0) - estimate * 65536.0;
}

// (m, k) such that a positive, normal x is m * 2^k, with 1 <= m < 2. log2 may be a quarter off.
vec2 pipe_split(float x) {
    float k = clamp(floor(log2(max(x, 2e-38)) - 0.25), -126.0, 126.0);
    float m = pipe_scale(x, -k);
    return m < 2.0 ? vec2(m, k) : vec2(0.5 * m, k + 1.0);
}

// x rounded to 12 bits. The product of two such numbers is exact.
float pipe_leading_bits(float x) {
    float spread = pipe_settle(x * 4097.0);
    return pipe_settle(spread - pipe_settle(spread - x));
}

// Without integers, an angle above 12800 may be taken for one that differs in its last place.
vec2 pipe_quarter_turns(float size) {
    return pipe_few_quarter_turns(size);
}

// The nearest whole number, ties to even.
float pipe_round(float x) {
    float below = floor(abs(x)), rest = abs(x) - below;
    bool is_up = rest > 0.5 || (rest == 0.5 && fract(0.5 * below) > 0.0);
    return pipe_with_sign(is_up ? below + 1.0 : below, x);
}

float pipe_trunc(float x) {
    return x < 0.0 ? ceil(x) : floor(x);
}

float pipe_float_from_bytes(vec4 bytes) {
    float negative = step(128.0, bytes.w), odd = step(128.0, bytes.z);
    float top = bytes.w - 128.0 * negative;
    float fraction = bytes.x + 256.0 * bytes.y + 65536.0 * (bytes.z - 128.0 * odd);
    // The exponent is 2 * top + odd - 127. Its two halves can neither overflow nor underflow.
    float p = pipe_power_of_two(top - 75.0);
    float size = pipe_settle((fraction + 8388608.0) * (1.0 + odd) * p) * p;
    if (top + odd == 0.0) size = 0.0;
    if (top + odd == 128.0) size = fraction == 0.0 ? pipe_infinity() : pipe_nan();
    // NVIDIA's compiler would multiply out a factor of 1 - 2 * negative, which turns infinity into NaN.
    return negative > 0.0 ? -size : size;
}

vec4 pipe_float_to_bytes(float x) {
    vec2 parts = pipe_split(abs(x));
    // The fraction and the exponent as they are stored.
    vec2 fields = parts.x < 1.0 ? vec2(0.0) : vec2(parts.x * 8388608.0 - 8388608.0, parts.y + 127.0);
    if (pipe_is_inf(x)) fields = vec2(0.0, 255.0);
    if (pipe_is_nan(x)) fields = vec2(4194304.0, 255.0);
    vec3 above = floor(fields.xxy * vec3(1.0 / 256.0, 1.0 / 65536.0, 0.5));
    return vec4(
        fields.x - 256.0 * above.x,
        above.x - 256.0 * above.y,
        above.y + 128.0 * (fields.y - 2.0 * above.z),
        above.z + 64.0 - pipe_with_sign(64.0, x));
}

float pipe_half_from_bytes(vec2 bytes) {
    float negative = step(128.0, bytes.y), top = bytes.y - 128.0 * negative;
    float exponent = max(floor(0.25 * top), 1.0);
    float steps = bytes.x + 256.0 * top - 1024.0 * (exponent - 1.0);
    float size = steps * pipe_power_of_two(exponent - 25.0);
    if (exponent == 31.0) size = steps == 1024.0 ? pipe_infinity() : pipe_nan();
    return negative > 0.0 ? -size : size;
}

// The bytes of the nearest Float(16), ties to even.
vec2 pipe_half_to_bytes(float x) {
    float size = min(abs(x), 65536.0), spacing = pipe_half_spacing(size);
    float bits = 1024.0 * (spacing + 24.0) + pipe_round(size * pipe_power_of_two(-spacing));
    if (pipe_is_nan(x)) bits = 32256.0;
    float top = floor(bits * (1.0 / 256.0));
    return vec2(bits - 256.0 * top, top + 64.0 - pipe_with_sign(64.0, x));
}

// The bitwise and of two bytes.
float pipe_and(float a, float b) {
    const vec4 low = 1.0 / vec4(2.0, 4.0, 8.0, 16.0), high = low / 16.0;
    return dot(step(0.5, min(fract(a * low), fract(b * low))), vec4(1.0, 2.0, 4.0, 8.0))
        + dot(step(0.5, min(fract(a * high), fract(b * high))), vec4(16.0, 32.0, 64.0, 128.0));
}

// floor(a / b), for whole numbers with |a| <= 2^22 and 1 <= b <= 2^22. The remainder corrects the division.
float pipe_divide(float a, float b) {
    float q = floor(a / b + 0.5), rest = a - q * b;
    return rest < 0.0 ? q - 1.0 : rest >= b ? q + 1.0 : q;
}
