"""The IR verifier: checks that each node obeys the type rule in its op's row.

It is slow, so passes call it only when the environment variable PIPE_VERIFY is 1, as it is in the tests.
"""

from __future__ import annotations

import os
from collections.abc import Iterable

from pipe.ir.node import Node, walk
from pipe.ir.ops import Op


class VerificationError(AssertionError):
    """The compiler made malformed IR. It is no PipeError, so that no fallback can swallow it."""

    def __init__(self, fault: str, after: str = "") -> None:
        super().__init__(f"internal error: malformed IR{after and f' after {after}'}: {fault}")


def is_verifying() -> bool:
    return os.environ.get("PIPE_VERIFY") == "1"


def _requirement_missed(node: Node) -> str | None:
    if not isinstance(node.op, Op):
        return "an op that is a member of Op"
    rule = node.op.info.type_rule
    if rule.arity not in (None, len(node.args)):
        return f"{rule.arity} operands"
    if node.op.info.meaning and (node.attr, node.ref) != (None, None):
        return "no attr and no ref"
    try:
        return None if rule.holds(node) else rule.description
    except (AttributeError, IndexError, TypeError, ValueError):  # The attr or the ref has the wrong shape.
        return rule.description


def _describe(node: Node) -> str:
    """Lists a node's parts. The printer could fail on a malformed node."""
    operands = ", ".join(f"{arg.op}: {arg.type}" for arg in node.args)
    attr = "" if node.attr is None else f" with attr {node.attr!r}"
    ref = "" if node.ref is None else f" of {node.ref.name!r}"
    return f"{node.op}({operands}) -> {node.type}{attr}{ref}"


def verify(roots: Iterable[Node], after: str = "", verified: set[Node] | None = None) -> None:
    """Raises VerificationError if a node under `roots` is malformed. `after` names the pass that ran last.

    The nodes in `verified` are skipped, and those that pass are added to it.
    """
    seen = set() if verified is None else verified
    for node in walk(roots, lambda each: each not in seen):
        if requirement := _requirement_missed(node):
            raise VerificationError(f"{node.op} needs {requirement}, but found {_describe(node)}", after)
        seen.add(node)
