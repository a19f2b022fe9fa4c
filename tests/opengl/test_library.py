"""The GLSL library against NumPy, driven by plain moderngl."""

import re
import shutil
import subprocess
from importlib.resources import files

import moderngl
import numpy as np
import pytest

from pipe.backends.opengl.renderer.library import definitions
from tests.fuzz.test_functions import BINARY, assert_close, exact, operands, unit_in_last_place
from tests.tolerances import FAST, GLSL_100_LARGEST_EXACT_ANGLE, ULPS

DIALECTS = ("100", "300 es", "330")
SINGLE = np.finfo(np.float32)
WIDTH = 1024
LIBRARY = "\n".join(file.read_text() for file in (files("pipe.backends.opengl.renderer") / "glsl").iterdir())
EVERY_HALF = np.arange(1 << 16).astype(np.uint16).view(np.float16)

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
with_bits = pytest.mark.parametrize("dialect", DIALECTS[1:])


def shader(expression, dialect):
    """A fragment shader that writes `expression` of the texel `v`."""
    if dialect == "100":
        body = "varying vec2 at;\nvoid main() { vec4 v = texture2D(image, at); gl_FragColor = vec4(%s); }"
    else:
        body = "in vec2 at;\nout vec4 o;\nvoid main() { vec4 v = texture(image, at); o = vec4(%s); }"
    head = (
        f"#version {dialect}\nprecision highp float;\nprecision highp int;\nuniform highp sampler2D image;\n"
    )
    return head + definitions(expression, dialect) + body % expression


@pytest.fixture(scope="module")
def context():
    context = moderngl.create_standalone_context(backend="egl", libgl="libGL.so.1", libegl="libEGL.so.1")
    context.__exit__(None, None, None)  # or it would stay current for other tests
    yield context
    context.release()


@pytest.fixture
def evaluate(context):
    """Gives the four channels of an expression of `v`, whose channels are the given arrays."""

    def evaluate(expression, dialect, *arrays, edit=lambda source: source):
        count = len(arrays[0])
        size = WIDTH, -(-count // WIDTH)
        texels = np.zeros((size[0] * size[1], 4), np.float32)
        texels[:count, : len(arrays)] = np.stack(arrays, 1)
        given, passed = ("attribute", "varying") if dialect == "100" else ("in", "out")
        vertex = f"""#version {dialect}
            {given} vec2 corner; {passed} vec2 at;
            void main() {{ at = corner; gl_Position = vec4(2.0 * corner - 1.0, 0.0, 1.0); }}"""
        with context:
            program = context.program(vertex, edit(shader(expression, dialect)))
            image = context.texture(size, 4, texels, dtype="f4")
            image.filter = moderngl.NEAREST, moderngl.NEAREST
            image.use()
            output = context.texture(size, 4, dtype="f4")
            frame = context.framebuffer(output)
            frame.use()
            corners = context.buffer(np.float32([0, 0, 2, 0, 0, 2]))
            triangle = context.vertex_array(program, corners, "corner")
            triangle.render()
            result = np.frombuffer(output.read(), np.float32).reshape(-1, 4)[:count]
            for made in (triangle, corners, frame, output, image, program):
                made.release()
        return result.T

    return evaluate


def call(name):
    return f"pipe_{name}({'v.x, v.y' if name in BINARY else 'v.x'})"


def is_denormal(values):
    return (values != 0) & (np.abs(values) < SINGLE.smallest_normal)


def without_denormals(arrays):
    keep = ~np.any([is_denormal(array) for array in arrays], 0)
    return [array[keep] for array in arrays]


def assert_within_ulps(name, actual, arrays):
    wanted = exact(name, arrays)
    allowed = ULPS[name] * unit_in_last_place(wanted, np.float32)
    assert_close(actual, wanted, np.where(is_denormal(wanted), SINGLE.smallest_normal, allowed), arrays)


def assert_same(actual, wanted):
    """Bit for bit, except that one NaN is as good as another."""
    bits = f"u{wanted.itemsize}"
    wrong = (actual.view(bits) != wanted.view(bits)) & ~(np.isnan(actual) & np.isnan(wanted))
    assert not wrong.any(), (wrong.sum(), actual[wrong][:5], wanted[wrong][:5])


def floats():
    """Special values, every power of two with its neighbours, and any bits."""
    powers = np.arange(512, dtype=np.uint32) << 23
    anything = np.random.default_rng(0).integers(0, 1 << 32, 200_000, np.uint32)
    values = np.concatenate([powers, powers + 1, powers - 1, anything]).view(np.float32)
    return without_denormals([np.concatenate([values, *operands(np.float32, 1)])])[0]


def around_halves():
    """Every Float(16), every tie between two with its neighbours, and other floats."""
    sizes = np.append(EVERY_HALF[:0x7C00].astype(np.float32), np.float32(65536))
    ties = (sizes[1:] + sizes[:-1]) / 2
    sizes = np.concatenate([sizes, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    return np.concatenate([sizes, -sizes, floats()])


def to_bytes(values):
    return values.view(np.uint8).reshape(len(values), -1).T


def from_bytes(channels, dtype):
    assert np.isin(channels, np.arange(256)).all()
    return np.ascontiguousarray(channels.T, np.uint8).view(dtype)[:, 0]


def skewed(old, new, operation, factor):
    """Stands for a driver whose operation on `a` and `b` is a little off."""
    function = f"float skewed(float a, float b) {{ return min({factor:.9} * min({operation}, 3e38), 3e38); }}"
    return lambda source: source.replace(old, new).replace("image;", f"image;\n{function}", 1)


sloppy_drivers = pytest.mark.parametrize(
    "edit",
    [
        pytest.param(skewed(f"{name}(", "skewed(0.0, ", f"{name}(b)", factor), id=f"{name}*{factor}")
        for name, factor in [
            ("exp2", 1.0),
            ("exp2", 0.999),
            ("exp2", 1.001),
            ("log2", 0.999),
            ("log2", 1.001),
        ]
    ],
)


@each_dialect
@pytest.mark.parametrize("name", [name for name in ULPS if name != "sqrt"])
@np.errstate(all="ignore")
def test_a_function_is_within_its_ulps(name, dialect, evaluate):
    arrays = without_denormals(operands(np.float32, 1 + (name in BINARY)))
    if dialect == "100" and name in ("sin", "cos", "tan"):
        arrays = [arrays[0][~(np.isfinite(arrays[0]) & (np.abs(arrays[0]) > GLSL_100_LARGEST_EXACT_ANGLE))]]
    assert_within_ulps(name, evaluate(call(name), dialect, *arrays)[0], arrays)


@each_dialect
def test_angles_next_to_quarter_turns(dialect, evaluate):
    angles = np.float32(np.arange(1, 200_000) * (np.pi / 2))
    angles = np.append(angles, np.float32(16367173 * 2.0**72))  # the closest of all
    if dialect == "100":
        angles = angles[angles <= GLSL_100_LARGEST_EXACT_ANGLE]
    for name in ("sin", "cos", "tan"):
        assert_within_ulps(name, evaluate(call(name), dialect, angles)[0], [angles])


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_a_huge_angle_is_off_by_its_last_place_at_most(name, evaluate):
    angles = np.geomspace(GLSL_100_LARGEST_EXACT_ANGLE, 3e38, 100_000, dtype=np.float32)
    actual = evaluate(call(name), "100", angles)[0]
    assert_close(actual, exact(name, [angles]), unit_in_last_place(angles, np.float32), [angles])
    assert (np.abs(actual) <= 1).all()


@each_dialect
@pytest.mark.parametrize("name", BINARY[:3])
@pytest.mark.parametrize("constant", [-3.0, 0.0, 0.45, 1.0, 2.0])
@np.errstate(all="ignore")
def test_a_constant_operand_is_folded_without_harm(name, constant, dialect, evaluate):
    (values,) = without_denormals(operands(np.float32, 1))
    same = np.full_like(values, constant)
    both = evaluate(f"pipe_{name}(v.x, {constant}), pipe_{name}({constant}, v.x), 0, 0", dialect, values)
    assert_within_ulps(name, both[0], [values, same])
    assert_within_ulps(name, both[1], [same, values])


@each_dialect
@pytest.mark.parametrize("name", FAST)
@np.errstate(all="ignore")
def test_a_fast_function_is_within_its_error(name, dialect, evaluate):
    arrays = without_denormals(operands(np.float32, 1 + (name in BINARY)))
    wanted = exact(name, arrays)
    defined = (np.abs(wanted) > SINGLE.smallest_normal * 4) & (np.abs(wanted) < SINGLE.max / 4)
    if name != "fast_exp":
        defined &= (arrays[0] > 0) & np.isfinite(arrays).all(0)
    arrays, wanted = [array[defined] for array in arrays], wanted[defined]
    allowed = FAST[name] * np.maximum(np.abs(wanted), name == "fast_log")
    assert len(wanted) > 4000
    assert_close(evaluate(call(name), dialect, *arrays)[0], wanted, allowed, arrays)


@each_dialect
def test_fast_functions_fade_to_zero(dialect, evaluate):
    result = evaluate(call("fast_exp"), dialect, np.float32([-90, -200, -1e4, -1e30, -np.inf]))[0]
    assert ((result >= 0) & (result < 1e-37)).all(), result
    assert evaluate(call("fast_pow"), dialect, [0, 0, 0], [0, 0.45, 2])[0].tolist() == [1, 0, 0]


@each_dialect
@pytest.mark.parametrize("name", ["round", "trunc", "is_nan", "is_inf"])
@np.errstate(all="ignore")
def test_an_exact_function_is_exact(name, dialect, evaluate):
    values = np.concatenate([floats(), np.arange(-40, 40) / 4, 2**23 - np.arange(9) / 2], dtype=np.float32)
    wanted = getattr(np, name.replace("_", ""))(values).astype(np.float32)
    assert_same(evaluate(call(name), dialect, values)[0], wanted)


@each_dialect
@np.errstate(all="ignore")
def test_rounding_to_half(dialect, evaluate):
    values = around_halves()
    wanted = values.astype(np.float16).astype(np.float32)
    assert_same(evaluate(call("round_to_half"), dialect, values)[0], wanted)


@with_bits
@np.errstate(all="ignore")
def test_halves_as_bits(dialect, evaluate):
    both = "pipe_half_from_bits(uint(v.x)), pipe_half_to_bits(pipe_half_from_bits(uint(v.x))), 0, 0"
    wide, again, *_ = evaluate(both, dialect, np.arange(1 << 16))
    assert_same(wide, EVERY_HALF.astype(np.float32))
    assert (again == np.arange(1 << 16)).all()
    values = around_halves()
    bits = evaluate(call("half_to_bits"), dialect, values)[0]
    assert_same(bits.astype(np.uint16).view(np.float16), values.astype(np.float16))


@with_bits
def test_counting_bits(dialect, evaluate):
    rng, powers = np.random.default_rng(0), 1 << np.arange(33)
    values = np.concatenate([powers[:-1], powers - 1, rng.integers(0, rng.choice(powers, 10_000))])
    whole = "uint(v.x) << 16 | uint(v.y)"
    ones, zeros, *_ = evaluate(
        f"pipe_popcount({whole}), pipe_clz({whole}), 0, 0", dialect, *divmod(values, 1 << 16)
    )
    assert ones.tolist() == [value.bit_count() for value in values.tolist()]
    assert zeros.tolist() == [32 - value.bit_length() for value in values.tolist()]


@sloppy_drivers
@np.errstate(all="ignore")
def test_floats_as_bytes(edit, evaluate):
    values = floats()
    assert_same(evaluate("pipe_float_from_bytes(v)", "100", *to_bytes(values), edit=edit)[0], values)
    assert_same(from_bytes(evaluate(call("float_to_bytes"), "100", values, edit=edit), np.float32), values)
    again = evaluate("pipe_float_to_bytes(pipe_float_from_bytes(v))", "100", *to_bytes(values), edit=edit)
    assert_same(from_bytes(again, np.float32), values)


@sloppy_drivers
@np.errstate(all="ignore")
def test_halves_as_bytes(edit, evaluate):
    wide = evaluate("pipe_half_from_bytes(v.xy)", "100", *to_bytes(EVERY_HALF), edit=edit)[0]
    assert_same(wide, EVERY_HALF.astype(np.float32))
    values = around_halves()
    channels = evaluate("pipe_half_to_bytes(v.x), 0, 0", "100", values, edit=edit)[:2]
    assert_same(from_bytes(channels, np.float16), values.astype(np.float16))


def test_and_of_every_two_bytes(evaluate):
    a, b = divmod(np.arange(1 << 16), 256)
    assert (evaluate("pipe_and(v.x, v.y)", "100", a, b)[0] == a & b).all()


@pytest.mark.parametrize("error", [-2, 0, 2])
def test_division_is_exact_even_if_the_drivers_is_not(error, evaluate):
    rng, limit = np.random.default_rng(0), 1 << 22
    b = np.rint(2 ** rng.uniform(0, 22, 200_000)).astype(int)
    a = rng.integers(-limit, limit, len(b))
    a = np.clip(np.concatenate([a, a // b * b, a // b * b - 1, np.sign(a) * limit]), -limit, limit)
    b = np.tile(b, 4)
    edit = skewed("(a / b + ", "(skewed(a, b) + ", "a / b", 1 + error * float(SINGLE.eps))
    assert "(skewed(a, b)" in edit(shader("pipe_divide(v.x, v.y)", "100"))
    assert (evaluate("pipe_divide(v.x, v.y)", "100", a, b, edit=edit)[0] == a // b).all()


@each_dialect
def test_every_function_passes_the_strict_check(dialect, tmp_path):
    validator = shutil.which("glslangValidator")
    assert validator, "glslangValidator is missing; run scripts/setup"
    limits = subprocess.run([validator, "-c"], capture_output=True, text=True, check=True).stdout
    runtime_params = r"(?m)^(nonInductiveForLoops|whileLoops|doWhileLoops|general\w*) 1"
    (tmp_path / "strict.conf").write_text(re.sub(runtime_params, r"\1 0", limits))
    source = shader("0", dialect).replace("void main", definitions(LIBRARY, dialect) + "void main")
    assert "float pipe_atan2(" in source
    (tmp_path / "all.frag").write_text(source)
    check = subprocess.run(
        [validator, "strict.conf", "all.frag"], cwd=tmp_path, capture_output=True, text=True
    )
    assert check.returncode == 0 and "WARNING" not in check.stdout, check.stdout


def test_every_literal_is_a_normal_float_before_it_is_rounded():
    # Browsers read 3.40282347e38, the usual spelling of the largest float, as infinity.
    sizes = [float(literal) for literal in re.findall(r"\b[\d.]+e-?\d+", LIBRARY)]
    assert float(SINGLE.smallest_normal) <= min(sizes) <= max(sizes) <= float(SINGLE.max)


@each_dialect
def test_only_what_is_called_is_defined(dialect):
    assert definitions("my_pipe_exp(pipe_log); // pipe_sin(x)\n/* pipe_cos(x) */", dialect) == ""
    source = definitions("pipe_exp(pipe_log (x)) + pipe_exp(y)", dialect)
    assert source == definitions("pipe_log(pipe_exp(x))", dialect)
    assert source.count("float pipe_exp(") == source.count("float pipe_log(") == 1
    assert "pipe_sin" not in source
