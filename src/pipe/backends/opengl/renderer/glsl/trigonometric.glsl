// Trigonometry in every dialect. The polynomials minimize the largest relative error.

// (r, q) such that size is r + q * pi / 2 and some whole turns, with r within +-pi / 4.
vec2 pipe_few_quarter_turns(float size) {
    float k = floor(size * 0.636619772 + 0.5);
    // pi / 2 comes in parts whose products with k are exact while k is under 8192.
    float r = pipe_settle(size - k * 1.5703125);
    r = pipe_settle(r - k * 4.837512969970703e-4);
    r = pipe_settle(r - k * 7.549533620476723e-8);
    return vec2(clamp(r - k * 2.563344068e-12, -1.0, 1.0), 4.0 * fract(0.25 * k));
}

// (sin(x), cos(x)), for a finite x.
vec2 pipe_sin_cos(float x) {
    vec2 turns = pipe_quarter_turns(abs(x));
    float r = turns.x, q = turns.y, z = r * r;
    float s = r + r * z * (-0.16666654 + z * (0.008332095 - z * 0.0001950554));
    float c = 1.0 + z * (-0.5 + z * (0.04166664 + z * (-0.001388713 + z * 2.441208e-5)));
    vec2 both = q == 1.0 || q == 3.0 ? vec2(c, -s) : vec2(s, c);
    return both * vec2(pipe_with_sign(1.0, x), 1.0) * (q > 1.5 ? -1.0 : 1.0);
}

float pipe_sin(float x) {
    return pipe_is_nan(x) || pipe_is_inf(x) ? pipe_nan() : pipe_sin_cos(x).x;
}

float pipe_cos(float x) {
    return pipe_is_nan(x) || pipe_is_inf(x) ? pipe_nan() : pipe_sin_cos(x).y;
}

float pipe_tan(float x) {
    vec2 both = pipe_sin_cos(x);
    return pipe_is_nan(x) || pipe_is_inf(x) ? pipe_nan() : both.x / both.y;
}

// asin(size) up to a size of 0.5, and acos(size) / 2 from there to 1.
float pipe_folded_asin(float size) {
    float z = size > 0.5 ? max(0.5 - 0.5 * size, 0.0) : size * size;
    float s = size > 0.5 ? sqrt(z) : size;
    float p = 0.16666752 + z * (0.074953094 + z * (0.04546915 + z * (0.024184778 + z * 0.042158306)));
    return s + s * z * p;
}

float pipe_asin(float x) {
    float size = abs(x), angle = pipe_folded_asin(size);
    angle = size > 0.5 ? 1.57079633 - 2.0 * angle : angle;
    return pipe_is_nan(x) || size > 1.0 ? pipe_nan() : pipe_with_sign(angle, x);
}

float pipe_acos(float x) {
    float size = abs(x), angle = pipe_folded_asin(size);
    angle = size > 0.5 ? 2.0 * angle : 1.57079633 - angle;
    return pipe_is_nan(x) || size > 1.0 ? pipe_nan() : x < 0.0 ? 3.14159265 - angle : angle;
}

// atan(t), for t from 0 to 1.
float pipe_atan_to_one(float t) {
    float z = t * t;
    float p = -0.075519934 + z * (0.043209426 + z * (-0.01636652 + z * 0.0029203598));
    return t + t * z * (-0.33333153 + z * (0.19993769 + z * (-0.14211024 + z * (0.10665893 + z * p))));
}

float pipe_atan(float x) {
    float size = abs(x), angle = pipe_atan_to_one(size > 1.0 ? 1.0 / min(size, 1e30) : size);
    return pipe_is_nan(x) ? x : pipe_with_sign(size > 1.0 ? 1.57079633 - angle : angle, x);
}

float pipe_atan2(float y, float x) {
    float small = min(abs(x), abs(y)), big = max(abs(x), abs(y));
    // Division is specified only for divisors up to 2^126.
    float scale = big > 1e37 ? 0.25 : 1.0;
    float ratio = small * scale / clamp(big * scale, 1.1754944e-38, 1e38);
    float angle = pipe_atan_to_one(pipe_is_inf(big) ? float(small == big) : ratio);
    if (abs(y) > abs(x)) angle = 1.57079633 - angle;
    if (pipe_with_sign(1.0, x) < 0.0) angle = 3.14159265 - angle;
    return pipe_is_nan(x) || pipe_is_nan(y) ? pipe_nan() : pipe_with_sign(angle, y);
}
