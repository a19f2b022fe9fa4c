// Exponentials and logarithms in every dialect. The polynomials minimize the largest relative error.

// exp(r), for r within +-0.35.
float pipe_exp_near_zero(float r) {
    float p = 0.49999994 + r * (0.16666517 + r * (0.041668285 + r * (0.008369248 + r * 0.0013820456)));
    return 1.0 + pipe_settle(r + r * r * p);
}

// exp(x) * 2^twos.
float pipe_scaled_exp(float x, float twos) {
    x = clamp(x, -105.0, 90.0);
    float k = floor(x * 1.44269504 + 0.5);
    // ln 2 comes in two parts, so that the first product is exact.
    float r = pipe_settle(x - k * 0.693359375) + k * 2.12194440e-4;
    return pipe_scale(pipe_exp_near_zero(r), k + twos);
}

float pipe_exp(float x) {
    return pipe_is_nan(x) ? x : pipe_scaled_exp(x, 0.0);
}

// (f, k) such that a positive x is (1 + f) * 2^k, with f between -0.293 and 0.415.
vec2 pipe_split_near_one(float x) {
    vec2 parts = pipe_split(x);
    return parts.x > 1.41421356 ? vec2(0.5 * parts.x - 1.0, parts.y + 1.0) : vec2(parts.x - 1.0, parts.y);
}

// atanh(s) / s - 1, for s within +-0.172. log(1 + f) is 2 atanh(f / (2 + f)).
float pipe_atanh_excess(float s) {
    float z = s * s;
    return z * (0.33333388 + z * (0.19988792 + z * 0.14935414));
}

// log(x), for a positive and finite x.
float pipe_ordinary_log(float x) {
    vec2 parts = pipe_split_near_one(x);
    float f = parts.x, s = f / (2.0 + f);
    return parts.y * 0.693147181 + pipe_settle(f + s * (2.0 * pipe_atanh_excess(s) - f));
}

float pipe_log(float x) {
    float result = abs(x) < 1.1754944e-38 ? -pipe_infinity() : x < 0.0 ? pipe_nan() : pipe_ordinary_log(x);
    return pipe_is_nan(x) || x > 3.4028234e38 ? x : result;
}

float pipe_exp2(float x) {
    float near = clamp(x, -152.0, 129.0), k = floor(near + 0.5);
    return pipe_is_nan(x) ? x : pipe_scale(pipe_exp_near_zero(pipe_settle(near - k) * 0.693147181), k);
}

float pipe_log2(float x) {
    vec2 parts = pipe_long_log2(x);
    float result = abs(x) < 1.1754944e-38 ? -pipe_infinity() : x < 0.0 ? pipe_nan() : parts.x + parts.y;
    return pipe_is_nan(x) || x > 3.4028234e38 ? x : result;
}

float pipe_cbrt(float x) {
    float size = abs(x), root = exp(pipe_ordinary_log(size) / 3.0);
    // One step of Newton's method doubles the digits.
    root += pipe_settle(size / pipe_settle(root * root) - root) / 3.0;
    return pipe_is_nan(x) || pipe_is_inf(x) || size < 1.1754944e-38 ? x : pipe_with_sign(root, x);
}

// log2(x) to about 28 bits, as the sum of its leading 12 bits and the rest.
vec2 pipe_long_log2(float x) {
    vec2 parts = pipe_split_near_one(x);
    float f = parts.x, inverse = 1.0 / (2.0 + f);
    float f_high = pipe_leading_bits(f), s_high = pipe_leading_bits(f * inverse);
    float rest = pipe_settle(pipe_settle(f - 2.0 * s_high) - s_high * f_high);
    float s_low = (rest - s_high * pipe_settle(f - f_high)) * inverse;
    float s = pipe_settle(s_high + s_low);
    // 2 / ln 2 is 2.8857421875 - 0.000352105722.
    float large = 2.8857421875 * s_high;
    float small = pipe_settle(2.8857421875 * s_low + s * (2.88539008 * pipe_atanh_excess(s) - 3.52105722e-4));
    float high = pipe_leading_bits(parts.y + large + small);
    return vec2(high, pipe_settle(pipe_settle(parts.y - high) + large) + small);
}

// size^y, for a size that is not negative.
float pipe_unsigned_pow(float size, float y) {
    y = clamp(y, -1e12, 1e12);
    vec2 logarithm = pipe_long_log2(clamp(size, 1.1754944e-38, 3.4028234e38));
    float y_high = pipe_leading_bits(y);
    float large = y_high * logarithm.x;
    float small = pipe_settle(pipe_settle(y - y_high) * logarithm.x + y * logarithm.y);
    float k = clamp(floor(large + small + 0.5), -200.0, 200.0);
    float r = clamp(pipe_settle(large - k) + small, -1.0, 1.0);
    float extreme = (size > 1.0) == (y > 0.0) ? pipe_infinity() : 0.0;
    bool is_extreme = size < 1.1754944e-38 || size > 3.4028234e38;
    return is_extreme ? extreme : pipe_scale(pipe_exp_near_zero(r * 0.693147181), k);
}

float pipe_pow(float x, float y) {
    float result = pipe_unsigned_pow(abs(x), y);
    bool is_whole = floor(y) == y, is_even = floor(0.5 * y) == 0.5 * y;
    if (is_whole && !is_even) result = pipe_with_sign(result, x);
    if (pipe_is_nan(x) || pipe_is_nan(y) || (x < 0.0 && !pipe_is_inf(x) && !is_whole)) result = pipe_nan();
    return (y == 0.0 && !pipe_is_nan(y)) || (x == 1.0 && !pipe_is_nan(x)) ? 1.0 : result;
}

float pipe_sinh(float x) {
    float size = abs(x), z = x * x;
    float h = pipe_scaled_exp(size, -1.0);
    float near = size + size * z * (0.16666716 + z * (0.008330274 + z * 0.00020372833));
    return pipe_is_nan(x) ? x : pipe_with_sign(size < 1.0 ? near : h - 0.25 / min(h, 1e30), x);
}

float pipe_cosh(float x) {
    float h = pipe_scaled_exp(abs(x), -1.0);
    return pipe_is_nan(x) ? x : h + 0.25 / min(h, 1e30);
}

float pipe_tanh(float x) {
    float size = min(abs(x), 10.0), z = size * size;
    float p = -0.3333328 + z * (0.1333141 + z * (-0.05373714 + z * (0.020630825 - z * 0.005695813)));
    float far = 1.0 - 2.0 / (pipe_scaled_exp(2.0 * size, 0.0) + 1.0);
    return pipe_is_nan(x) ? x : pipe_with_sign(size < 0.625 ? size + size * z * p : far, x);
}

float pipe_fast_exp(float x) {
    return exp(clamp(x, -105.0, 90.0));
}

float pipe_fast_log(float x) {
    return log(x);
}

// The built-in log has only an absolute bound near 1, which a large y would multiply.
float pipe_fast_pow(float x, float y) {
    return x == 0.0 ? float(y == 0.0) : pipe_fast_exp(y * pipe_ordinary_log(x));
}
