"""The names, signatures and flags that the user docs show, which every later release must keep.

`python -m tests.test_public` adds new ones to `public.txt`. What is gone stays there, since it is a break.
"""

import dataclasses
import enum
import inspect
import re
from pathlib import Path
from types import ModuleType

import typer.main

import pipe
import pipe.opencl
from pipe.backends.listing import DeviceInfo, PlatformInfo
from pipe.backends.opencl.driver.images import OpenCLImage
from pipe.cli.commands import app
from pipe.runtime.executable import ImageSpec, ParamSpec
from pipe.runtime.executor import Timing

RECORD = Path(__file__).with_name("public.txt")
ROOT = Path(__file__).parents[1]
FOR_CONTRIBUTORS = {"architecture.md", "testing.md"}
MADE_BY_PIPE = (
    pipe.Executable,
    pipe.Derivative,
    pipe.DeviceImage,
    pipe.Type,
    pipe.DeviceError,
    pipe.opencl.Command,
    pipe.opencl.Event,
)
"""Their constructors are not public."""
UNDOCUMENTED = re.compile(
    r"""pipe\.(
      # For the compiler.
        Type\.(high|kind|lanes|low|width)
      # Halide's names that only say what to use instead.
      | Type\.(can_represent|(with_)?code|element_of|is_(bfloat|handle|max|min|scalar|vector))
      | Type\.(same_handle_type|with_lanes) | Var\.outermost | Buffer\.make_\w+
      # These only explain a mistake.
      | (Func|ImageParam|Buffer)\.__(call|iter)__ | (ImageParam|Buffer)\.__setitem__
      # Halide's other spellings of what the docs show.
      | Expr\.logical_not | Param\.set_(min|max)_value | ImageParam\.dim\(\)\.dim | Type\.bytes
      | Func\.(outputs|has_update_definition) | Func\.update\(\)\.unscheduled
      | Tuple\.(size|types|__setitem__)
      # What was passed to a constructor, and how a device lays out an image.
      | Window\.\w+ | opencl\.Sampler\.\w+ | opencl\.Image\.normalized
      | Target\.(name|device|context|glsl|max_texture_size|threads) | (DeviceImage|to_device\S+)\.strides
    )\b""",
    re.VERBOSE,
)
"""Members with no underscore that users do not need, and that may change."""
SPECIAL = re.compile(
    r"__([ri]?(add|sub|mul|truediv|floordiv|mod|pow|and|or|xor|lshift|rshift)|neg|pos|abs|invert|lt|le|gt|ge"
    r"|call|getitem|setitem|len|iter|enter|array)__"
)


def handed_out():
    """Classes that users meet but never name, by how they come by them."""
    x, f, image = pipe.Var(), pipe.Func(), pipe.ImageParam(pipe.UInt(8), 1)
    f[x] = 0
    f[x] += 1
    return {
        "Func.update()": type(f.update(0)),
        "ImageParam.dim()": type(image.dim(0)),
        "Executable.inputs[]": ImageSpec,
        "Executable.params[]": ParamSpec,
        "Executable.profile()[]": Timing,
        "devices()[]": DeviceInfo,
        "devices()[].platform": PlatformInfo,
        "to_device('opencl')": OpenCLImage,
    }


def signature(function, *, skip=0):
    """With no annotations, which callers do not depend on."""
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def is_ours(thing):
    return thing.__module__.startswith("pipe.")


def members(name, cls):
    """What a class inherits from an exported one is listed only there."""
    bases = [base for base in cls.__mro__[1:] if base.__name__ in pipe.__all__]
    yield from (f"{name} derives from {base.__name__}" for base in bases)
    for owner in filter(is_ours, cls.__mro__):
        if any(issubclass(base, owner) for base in bases):
            continue
        yield from (f"{name}.{field}" for field in inspect.get_annotations(owner) if field[0] != "_")
        if "__init__" in vars(owner) and not dataclasses.is_dataclass(owner):
            assigned = re.findall(r"\bself\.([a-z]\w*)(?=[\w, .]*(?::[^=\n]+)? = )", inspect.getsource(owner))
            yield from (f"{name}.{field}" for field in assigned)
        for key in vars(owner):
            if key[0] != "_" or SPECIAL.fullmatch(key):
                member = getattr(cls, key)
                if not callable(member) or (key[0] == "_" and key != "__call__"):
                    yield f"{name}.{key}"
                else:
                    yield f"{name}.{key}{signature(member, skip=inspect.isfunction(member))}"


def described(name, thing):
    if isinstance(thing, ModuleType):
        for key in thing.__all__:
            yield from described(f"{name}.{key}", getattr(thing, key))
    elif not isinstance(thing, type):
        yield name + signature(thing)
    else:
        has_constructor = inspect.isfunction(thing.__init__) and not issubclass(thing, enum.Enum)
        is_made_by_users = has_constructor and thing not in MADE_BY_PIPE
        yield name + (signature(thing.__init__, skip=1) if is_made_by_users else "")
        yield from members(name, thing)


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield " ".join(["$ pipe", name, *(each.metavar for each in arguments)])
        for option in command.params:
            if option not in arguments:
                value = " VALUE" * (not option.is_flag) + f" = {option.default}" * bool(option.default)
                yield from (f"$ pipe {name} {flag}{value}" for flag in option.opts)


def interface():
    found = {*described("pipe", pipe), *described("pipe.opencl", pipe.opencl), *commands()}
    found.update(*(members(f"pipe.{name}", cls) for name, cls in handed_out().items()))
    return {line for line in found if not UNDOCUMENTED.match(line)}


def recorded():
    return set(RECORD.read_text(encoding="utf-8").splitlines())


def extends(new, old):
    """Whether a signature is an older one with optional parameters at its end."""
    optional = r"(, )?(\*, )?\w+=(\([^)]*\)|[^,]+)"
    start = re.escape(old[:-1]) + r"(?:(?<=\()|(?=, ))"
    return old.endswith(")") and bool(re.fullmatch(rf"{start}({optional})+\)", new))


def broken(now):
    return {old for old in recorded() - now if not any(extends(new, old) for new in now)}


def documented():
    """The words and flags in the user docs' code."""
    pages = [
        page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if page.name not in FOR_CONTRIBUTORS
    ]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    code = " ".join(span for _, span in re.findall(r"(`+)(.*?)\1", text, re.DOTALL))
    return {*re.findall(r"\w+", code), *re.findall(r"-[-\w]+", code)}


def words_to_document(line):
    """A line's flag, or its name and keyword-only parameters. Operators have no name."""
    if line.startswith("$"):
        return set(re.findall(r" (-[-\w]+)", line))
    name = re.findall(r"\.([A-Za-z_]\w*)", line)[-1]
    return {word for word in (name, *re.findall(r"(\w+)=", line.partition("*")[2])) if word[0] != "_"}


def test_only_optional_parameters_extend_a_signature():
    assert extends("f(a, b=(0, 0), *, c=None)", "f(a)") and extends("f(a=1)", "f()")
    assert not any(
        extends(new, "f(a=1)") for new in ("f(a=1, *, b)", "f(a=12)", "f(b=1, a=1)", "g(a=1, b=2)")
    )


def test_nothing_public_is_gone_or_changed():
    lost = sorted(broken(interface()))
    assert not lost, "restore these; edit a line of public.txt only if every old call of it still works"


def test_nothing_is_public_by_accident():
    new = sorted(interface() - recorded())
    assert not new, "make these private, or document them and run: python -m tests.test_public"


def test_the_docs_show_what_is_public():
    shown = documented()
    missing = {line: absent for line in sorted(recorded()) if (absent := words_to_document(line) - shown)}
    assert not missing, "the user docs must show these"


if __name__ == "__main__":
    now = interface()
    RECORD.write_text("".join(f"{line}\n" for line in sorted(now | broken(now))), encoding="utf-8")
