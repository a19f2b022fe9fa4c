"""The verifier accepts well-formed IR, and says what is wrong with the rest."""

from dataclasses import replace

import pytest
from hypothesis import given

import pipe
from pipe.graph.inputs import Image
from pipe.graph.stage import call, coordinate
from pipe.graph.verify import verify_pipeline
from pipe.ir.node import node, var
from pipe.ir.ops import Op
from pipe.ir.types import BOOL, F32, I32, INDEX, U8, with_lanes
from pipe.ir.verify import VerificationError, verify
from pipe.transforms import rfactor
from tests.ir.strategies import TYPES, Values, rngs, simplified, thorough

byte, real, index, flag = var("byte", U8), var("real", F32), var("index"), var("flag", BOOL)
bytes4 = var("bytes", with_lanes(U8, 4))
image = Image("image", U8, 2)

MALFORMED = {
    "arity": (lambda: node(Op.SQRT, F32, [real, real]), "sqrt needs 1 operands"),
    "mixed operands": (lambda: node(Op.ADD, U8, [byte, var("word", I32)]), "of one type other than Bool"),
    "mixed lanes": (lambda: node(Op.ADD, bytes4.type, [bytes4, byte]), r"var: UInt\(8\)x4, var: UInt\(8\)"),
    "integer sine": (lambda: node(Op.SIN, U8, [byte]), "one float type"),
    "float bits": (lambda: node(Op.NOT, F32, [real]), "other than a float"),
    "comparison": (lambda: node(Op.LT, U8, [byte, byte]), "a Bool result"),
    "condition": (lambda: node(Op.SELECT, U8, [byte, byte, byte]), "a Bool condition"),
    "scalar condition": (lambda: node(Op.SELECT, bytes4.type, [flag, bytes4, bytes4]), "the result's lanes"),
    "cast of lanes": (lambda: node(Op.CAST, I32, [bytes4]), "the result's lanes"),
    "reinterpret": (lambda: node(Op.REINTERPRET, F32, [byte]), "the result's width"),
    "constant": (lambda: node(Op.CONST, U8, attr=300), "a value of its type"),
    "nameless var": (lambda: node(Op.VAR, U8), "its name as attr"),
    "stray attr": (lambda: node(Op.NEG, F32, [real], attr=1), "no attr"),
    "call": (lambda: call(image, [index]), "an index for each dimension"),
    "sum": (lambda: node(Op.SUM, INDEX, [index], ((1, 2), 0)), "a whole factor for each"),
    "shuffle": (lambda: node(Op.SHUFFLE, U8, [bytes4], (4,)), "shuffle needs"),
    "lane without attr": (lambda: node(Op.LANE, U8, [bytes4]), "one of its lanes"),
    "param without ref": (lambda: node(Op.PARAM, U8), "a Parameter of its type"),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_node_is_found_below_the_root(name):
    build, message = MALFORMED[name]
    bad = build()
    with pytest.raises(VerificationError, match=f"after unrolling: .*{message}"):
        verify([node(Op.CAST, with_lanes(F32, bad.type.lanes), [bad])], "unrolling")


@thorough
@given(rngs)
def test_simplifying_keeps_nodes_well_formed(rng):
    value = Values(rng)(rng.choice(TYPES), 4)
    verify([value, simplified(value)])


@pytest.fixture
def total(monkeypatch):
    monkeypatch.setenv("PIPE_VERIFY", "1")
    x, r = pipe.Var("x"), pipe.RDom([(0, 8)])
    ramp, total = pipe.funcs("ramp total")
    ramp[x] = x
    total[x] = 0
    total[x] += ramp[x + r]
    return total


@pytest.mark.parametrize(
    "change, message",
    [
        ({"values": (real,)}, "definition 1 of 'total' has values of the types"),
        ({"values": (coordinate("z"),)}, r"uses the variables \['z'\]"),
        ({"coords": ()}, "writes at 0 coordinates"),
        ({"predicate": coordinate("x")}, r"a predicate of the type Int\(32\)"),
        ({}, "'total' reads 'ramp', which is not before it"),
    ],
)
def test_a_malformed_pipeline_is_found(total, change, message):
    stage = total._stage
    stage.definitions[1] = replace(stage.definitions[1], **change)
    with pytest.raises(VerificationError, match=message):
        verify_pipeline([stage], [], "a test")


def test_a_faulty_transform_is_named_only_when_the_switch_is_on(total, monkeypatch):
    monkeypatch.setattr(rfactor, "_start", lambda *_: [coordinate("stray")])
    with pytest.raises(VerificationError, match="after rfactor: definition 0 of 'total_intm' uses"):
        total.update().rfactor("r.x", "u")
    monkeypatch.delenv("PIPE_VERIFY")
    assert total.update().rfactor("r.x", "v").defined()
