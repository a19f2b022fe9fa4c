"""After each pass, the verifier catches broken code and PIPE_DUMP writes it out."""

import ast
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pipe
from pipe.graph.inputs import Image
from pipe.graph.stage import call
from pipe.ir.node import ONE, ZERO, const, node, var
from pipe.ir.ops import Op
from pipe.ir.printer import NodePrinter
from pipe.ir.types import BOOL, F32, INDEX, U8
from pipe.ir.verify import VerificationError
from pipe.lower import passes
from pipe.lower.legalize import legalizer
from pipe.lower.program import Allocate, Barrier, Buffer, For, Free, If, Kernel, Let, Store, load
from pipe.lower.verify import verify_finished, verify_kernel

out, heap, stack = (Buffer(memory, U8, memory) for memory in ("external", "heap", "private"))
i, byte, seven, flag = var("i"), var("byte", U8), const(7, U8), node(Op.ARG, BOOL, attr=("param", "flag"))


def store(value=seven, buffer=out, at=ZERO, **more):
    return Store(buffer, (at,), value, **more)


BROKEN = {
    "node": ([store(node(Op.ADD, U8, [seven, ONE]))], "add needs operands and a result of one type"),
    "call": ([store(call(Image("image", U8, 1), [ZERO]))], "still has a call node"),
    "stored type": ([store(const(1, F32))], r"stores Float\(32\) in 'external', which holds UInt\(8\)"),
    "coordinate": ([store(at=seven)], "a coordinate that is not an index"),
    "predicate": ([store(predicate=seven)], "under a predicate of the type"),
    "atomic": ([store(atomic=Op.SUB)], "not associative"),
    "let": ([Let(byte, ONE)], r"binds a value of the type Index\(\) to byte"),
    "extent": ([For(i, seven, ())], "not a scalar index"),
    "condition": ([If(seven, ())], "branches on a value of the type"),
    "size": ([Allocate(stack, seven)], "with a size of the type"),
    "barrier": ([Barrier()], "but runs on the CPU"),
    "var before its let": ([store(byte), Let(byte, seven)], "var 'byte' where nothing binds it"),
    "var after its loop": ([For(i, ONE, ()), store(at=i)], "var 'i' where nothing binds it"),
    "var of the other branch": ([If(flag, (Let(byte, seven),), (store(byte),))], "nothing binds it"),
    "no allocation": ([store(load(stack, [ZERO]))], "'private' where it is not allocated"),
    "use after free": ([Allocate(heap, ONE), Free(heap), store(buffer=heap)], "where it is not allocated"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_broken_code_is_found(name):
    body, message = BROKEN[name]
    with pytest.raises(VerificationError, match=f"after unroll: .*{message}"):
        verify_kernel(Kernel("f", "cpu", (For(var("outer"), ONE, tuple(body)),)), "unroll")


UNFINISHED = {
    "still to be vectorized": {"body": (For(i, ONE, (store(),), "vectorized"),)},
    "at 2 coordinates": {"body": (Store(out, (ZERO, ZERO), seven),)},
    "uses 'external', which is not among its arguments": {"buffers": ()},
    "does not list as written": {"written": frozenset()},
    "uses param.flag": {"body": (If(flag, (store(),)),)},
}


@pytest.mark.parametrize("message", UNFINISHED)
def test_a_kernel_that_is_not_ready_to_render_is_found(message, monkeypatch):
    monkeypatch.setenv("PIPE_VERIFY", "1")
    ready = Kernel("f", "cpu", (store(),), (out,), frozenset([out]))
    verify_finished(ready)
    with pytest.raises(VerificationError, match=message):
        verify_finished(replace(ready, **UNFINISHED[message]))


def test_a_backends_faulty_expansion_is_found(monkeypatch):
    monkeypatch.setenv("PIPE_VERIFY", "1")
    legalize = legalizer({(Op.EXP, 32): lambda value: node(Op.MUL, F32, [value, seven])}, strict=False)
    with pytest.raises(VerificationError, match="after legalize: mul needs"):
        legalize(node(Op.EXP, F32, [var("real", F32)]))


def blur():
    x, y = pipe.vars("x y")
    src, (rows, output) = pipe.ImageParam(np.float32, 2, "src"), pipe.funcs("rows output")
    edged = pipe.BoundaryConditions.repeat_edge(src)
    rows[x, y] = edged[x - 1, y] + edged[x + 1, y]
    output[x, y] = rows[x, y - 1] + rows[x, y + 1]
    return output


@pytest.fixture(params=[("cpu", "cpu"), ("gpu", "opencl"), ("shader", "opengl")], ids=lambda pair: pair[0])
def kind_and_target(request, monkeypatch, tmp_path):
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path / "cache"))
    kind, target = request.param
    return kind, target if kind == "cpu" else request.getfixturevalue(target)


def test_the_tests_name_a_pass_that_breaks_the_code(kind_and_target, monkeypatch):
    def stray(kernel, context):
        return replace(kernel, body=(*kernel.body, Let(i, var("nowhere"))))

    kind, target = kind_and_target
    monkeypatch.setitem(passes.PASSES, kind, [stray, *passes.PASSES[kind]])
    with pytest.raises(VerificationError, match=f"after {kind}.stray: .* the var 'nowhere'"):
        pipe.compile(blur(), target)(np.ones((4, 4), np.float32))


def test_every_pass_is_dumped_even_if_the_code_is_stored(kind_and_target, monkeypatch, tmp_path):
    (kind, target), output = kind_and_target, blur()
    source = pipe.compile(output, target).source
    monkeypatch.setenv("PIPE_DUMP", str(tmp_path / "dump"))
    assert pipe.compile(output, target).source == source
    texts = {file.stem[3:]: file.read_text() for file in sorted((tmp_path / "dump" / "1").iterdir())}
    wanted = [f"{kind}.{each.__name__}" for each in passes.PASSES[kind]]
    assert [name for name in texts if name in wanted] == wanted
    assert "pipe.stages(output)" in texts["schedule"] and "produce output:" in texts["build_loops"]
    assert all(f"kernel output on {target}:" in texts[name] and "src[" in texts[name] for name in wanted)
    if kind == "cpu":
        assert "vectorized for" in texts["cpu.unroll"] and "vectorized for" not in texts["cpu.vectorize"]


def test_a_dump_that_cannot_be_written_is_a_clear_error(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PIPE_DUMP", str(tmp_path / "file"))
    with pytest.raises(pipe.InputError, match="PIPE_DUMP must name a folder"):
        pipe.compile(blur())(np.ones((4, 4), np.float32))


def test_a_listing_defines_a_shared_value_once():
    value = var("coordinate", INDEX)
    for _ in range(60):
        value = node(Op.MIN, INDEX, [value, value])
    show = NodePrinter([value])
    assert len(show(value)) < 100
    lines = show.new_definitions()
    assert 0 < len(lines) <= 60 and max(map(len, lines)) < 100
    assert not show.new_definitions()


@pytest.mark.parametrize("folder", ["lower", "autoschedule", "schedule", "transforms", "analysis"])
def test_the_compiler_names_no_device(folder):
    """It asks for capabilities. Comments may name devices, and `glsl` is the name of a directive."""
    devices = re.compile("opencl|opengl|webgl|webgpu|cuda|pocl|nvidia|mesa|llvm|GLSL")
    for path in (Path(pipe.__file__).parent / folder).rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        for each in ast.walk(tree):
            if isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant):
                each.value.value = ""
        code = ast.unparse(tree)
        assert not devices.findall(code) + devices.findall(code.lower()), path


def test_nested_vectorized_loops_make_few_copies():
    """Only the innermost is a vector. Unrolling all of the others kept LLVM busy for minutes."""
    image = np.arange(24 * 24, dtype=np.int32).reshape(24, 24)

    def stores(nested):
        src, f, (x, y) = pipe.ImageParam(np.int32, 2, "src"), pipe.Func("f"), pipe.vars("x y")
        f[x, y] = src[x, y] * 3
        f.tile(x, y, "xi", "yi", 8, 8).tile("xi", "yi", "xii", "yii", 4, 4).vectorize("xii").unroll("yii")
        for name in nested:
            f.vectorize(name)
        run = pipe.compile(f.vectorize(x, 8) if nested else f, "cpu")
        np.testing.assert_array_equal(run(image), image * 3)
        return "".join(run.source.values()).count(" store ")

    assert 0 < stores(["xi", "yi"]) <= stores([])


def test_a_loop_that_only_a_params_type_bounds_is_not_written_out_around_a_stage():
    count, x = pipe.Param(np.uint8, "count"), pipe.Var("x")
    r, (square, total) = pipe.RDom([(0, pipe.i32(count))]), pipe.funcs("square total")
    square[x] = x * x
    total[x] += square[x + r.x]
    total.update().unroll(r.x)
    square.compute_at(total, r.x)
    run = pipe.compile(total, "cpu")
    assert run(count=3, size=[2]).tolist() == [5, 14]
    assert run(count=2, size=[2]).tolist() == [1, 5]  # A second value gets the code for any count.
    assert "".join(run.source.values()).count(" store ") < 20
