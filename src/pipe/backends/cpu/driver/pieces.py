"""Cuts a large module into pieces that LLVM compiles side by side, and that are cached one by one."""

from __future__ import annotations

import hashlib
import re

_LONGEST_WHOLE = 1500
_SHORTEST_PIECE = 400
"""In lines. Each piece costs a few milliseconds, however short."""
_FUNCTION = re.compile(r"^define (internal )?(\w+) @(\w+)\(.*?^}$", re.MULTILINE | re.DOTALL)
_COMMENT = re.compile(r"^ *;.*\n", re.MULTILINE)
_SYMBOL = re.compile(r"@([\w.]+)")


def pieces(module: str) -> list[str]:
    """Splits a kernel's module, whose functions each take two pointers and precede their callers.

    An internal function is named by a digest of its code, without comments. So the piece of a fused group
    stays the same when the stages after it change, and is found in the cache.
    """
    if module.count("\n") <= _LONGEST_WHOLE:
        return [module]
    module = _COMMENT.sub("", module)
    declarations = {found[1]: found[0] for found in re.finditer(r"(?m)^declare .*?@([\w.]+)\(.*$", module)}
    attributes = re.findall(r"(?m)^attributes .*$", module)
    names: dict[str, str] = {}
    groups: list[dict[str, str]] = [{}]
    for function in _FUNCTION.finditer(module):
        is_internal, result, name = function.groups()
        code = _SYMBOL.sub(
            lambda symbol: f"@{names.get(symbol[1], symbol[1])}", function[0].partition("(")[2]
        )
        names[name] = name = f"f{hashlib.sha256(code.encode()).hexdigest()[:32]}" if is_internal else name
        if name in declarations:
            continue
        declarations[name] = f"declare {result} @{name}(ptr, ptr)"
        lengths = code.count("\n"), sum(each.count("\n") for each in groups[-1].values())
        if groups[-1] and max(lengths) >= _SHORTEST_PIECE:
            groups.append({})
        groups[-1][name] = f"define {result} @{name}({code}"

    def completed(group: dict[str, str]) -> str:
        code = "\n".join(group.values())
        needed = sorted(set(_SYMBOL.findall(code)) - set(group))
        return "\n".join([code, *(declarations[name] for name in needed), *attributes, ""])

    return list(map(completed, groups))
