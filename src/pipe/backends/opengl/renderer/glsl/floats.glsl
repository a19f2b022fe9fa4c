// Floats in every dialect. Throughout the library a denormal may count as zero, and no
// result depends on whether the compiler fuses, reorders or assumes that nothing is NaN.

// The same number (up to 1e38), but rounded here: compilers do not rearrange sums across a min.
float pipe_settle(float x) {
    return min(x, 1e38);
}

// x * 2^k, for a whole k within +-200.
float pipe_scale(float x, float k) {
    float h = floor(0.5 * k);
    float p = pipe_power_of_two(h);
    return pipe_settle(x * p) * (k > 2.0 * h ? 2.0 * p : p);
}

// The nearest Float(16), ties to even.
float pipe_round_to_half(float x) {
    float size = min(abs(x), 65536.0);
    float spacing = pipe_half_spacing(size);
    size = pipe_round(size * pipe_power_of_two(-spacing)) * pipe_power_of_two(spacing);
    return pipe_is_nan(x) ? x : pipe_with_sign(size > 65504.0 ? pipe_infinity() : size, x);
}

// The exponent of the last place of a Float(16) of this size.
float pipe_half_spacing(float size) {
    return pipe_split(max(size, 6.103515625e-5)).y - 10.0;
}

float pipe_hypot(float x, float y) {
    float big = max(abs(x), abs(y));
    // Scaled by 2^-70 or 2^100 where the squares would overflow or underflow.
    float scale = big > 1e18 ? 8.47032947e-22 : big < 1e-15 ? 1.2676506e30 : 1.0;
    float undo = big > 1e18 ? 1.18059162e21 : big < 1e-15 ? 7.88860905e-31 : 1.0;
    float a = pipe_settle(x * scale), b = pipe_settle(y * scale);
    float result = pipe_is_nan(x) || pipe_is_nan(y) ? pipe_nan() : sqrt(a * a + b * b) * undo;
    return pipe_is_inf(x) || pipe_is_inf(y) ? pipe_infinity() : result;
}
