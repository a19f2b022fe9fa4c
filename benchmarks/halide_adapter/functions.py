"""pipe's casts, functions and inline reductions, on Halide."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import halide as hl

from .expr import Expr, Rule, Tuple, apply, as_expr, as_type, constant, is_number, power, unify, uses_of
from .funcs import InlineReduction


def _nan_to_zero(kind: hl.Type, a: hl.Expr) -> hl.Expr:
    saturated = hl.saturating_cast(kind, a)
    return hl.select(hl.is_nan(a), constant(0, kind), saturated)


def _convert(rule: Rule, kind: Any, value: Any) -> Expr:
    kind = as_type(kind)
    if is_number(value) and value >= 2**63 and isinstance(value, int):
        value = as_expr(value, hl.UInt(64))
    a = as_expr(value, kind if kind.is_float() else hl.Float(64) if isinstance(value, float) else None)
    if kind.is_bool():
        return a != 0
    saturates = a.type().is_float() and not kind.is_float()
    result = apply(partial(rule, kind), a, exact=partial(_nan_to_zero, kind) if saturates else None)
    # Only an Int(32) is index arithmetic. Other types are data, even inside an index.
    return Expr(result.value, uses=result.uses) if saturates and kind != hl.Int(32) else result


cast = partial(_convert, hl.cast)
saturating_cast = partial(_convert, hl.saturating_cast)


def reinterpret(kind: Any, value: Any) -> Expr:
    return apply(partial(hl.reinterpret, as_type(kind)), as_expr(value))


def select(*arguments: Any) -> Any:
    conditions, arms = arguments[:-1:2], [*arguments[1::2], arguments[-1]]
    if isinstance(arms[0], tuple | list):
        elements = [[arm[i] for arm in arms] for i in range(len(arms[0]))]
        return Tuple([_select(conditions, element) for element in elements])
    return _select(conditions, arms)


def _select(conditions: Sequence[Any], arms: Sequence[Any]) -> Expr:
    *cases, result = unify(*arms)
    for condition, case in reversed(list(zip(conditions, cases))):
        result = apply(hl.select, as_expr(condition), case, result)
    return result


def mux(index: Any, arms: Sequence[Any]) -> Any:
    if isinstance(arms[0], tuple | list):
        return Tuple([mux(index, element) for element in zip(*arms)])
    return apply(lambda i, *cases: hl.mux(i, list(cases)), as_expr(index), *unify(*arms))


def _extreme(rule: Rule, *values: Any) -> Expr:
    def ignoring_nan(a: hl.Expr, b: hl.Expr) -> hl.Expr:
        return hl.select(hl.is_nan(a), b, hl.is_nan(b), a, rule(a, b)) if a.type().is_float() else rule(a, b)

    return reduce(lambda a, b: apply(rule, a, b, exact=ignoring_nan), unify(*values))


def clamp(value: Any, low: Any, high: Any) -> Expr:
    a, low, high = unify(value, low, high)
    clamped = _extreme(hl.max, _extreme(hl.min, a, high), low)
    # What a clamp bounds may overflow freely, even inside an index.
    index = hl.clamp(a.value, low.index, high.index)
    return Expr(clamped.value, index, clamped.uses)


def lerp(zero: Any, one: Any, weight: Any) -> Expr:
    zero, one = unify(zero, one)
    return apply(hl.lerp, zero, one, as_expr(weight, zero.type()))


def _function(rule: Rule) -> Callable[..., Expr]:
    return lambda *values: apply(rule, *unify(*values))


def _reduction(rule: Callable[..., Any]) -> Callable[..., Any]:
    def reduced(*arguments: Any) -> Any:
        *domain, body = (argument for argument in arguments if not isinstance(argument, str))
        body = as_expr(body)
        over = [r.halide for r in domain]
        term = body.value
        if domain and domain[0] not in body.uses:  # Halide would take one step, whatever the RDom.
            term = hl.select(over[0][0] == 0, term, term)
        stage = InlineReduction()
        kind, uses = term.type(), uses_of(body, *domain) | {stage}
        if rule in (hl.sum, hl.product) and kind.is_int() and kind.bits() >= 32:  # Only unsigned ones wrap.
            unsigned = rule(*over, hl.cast(hl.UInt(kind.bits()), term), stage.halide_name)
            return Expr(hl.cast(kind, unsigned), uses=uses)
        result = rule(*over, term, stage.halide_name)
        if isinstance(result, tuple):
            if over:  # Where no value beats the worst, Halide gives the coordinate 0, not the first.
                none = result[-1] == (term.type().max() if rule is hl.argmin else term.type().min())
                places = [hl.select(none, over[0][i].min(), at) for i, at in enumerate(result[:-1])]
                result = (*places, result[-1])
            return Tuple([Expr(element, uses=uses) for element in result])
        return Expr(result, uses=uses)

    return reduced


def _random(rule: Rule) -> Callable[..., Expr]:
    return lambda *seed: apply(rule, *map(as_expr, seed))


_LIKE_HALIDE = """
    abs absd floor ceil round trunc fract sqrt exp log sin cos tan asin acos atan atan2 sinh cosh tanh hypot
    fast_exp fast_log fast_pow is_nan is_inf is_finite popcount count_leading_zeros count_trailing_zeros
    widening_add widening_sub widening_mul saturating_add saturating_sub halving_add halving_sub
    rounding_halving_add rounding_shift_right mul_shift_right rounding_mul_shift_right
"""
_TYPES = {
    f"{letter}{bits}": make(bits)
    for letter, make in (("u", hl.UInt), ("i", hl.Int), ("f", hl.Float))
    for bits in (8, 16, 32, 64)
    if (letter, bits) != ("f", 8)
}
_GENERATED = {
    "min": partial(_extreme, hl.min),
    "max": partial(_extreme, hl.max),
    "pow": power,
    **{name: _function(getattr(hl, name)) for name in _LIKE_HALIDE.split()},
    **{name: partial(cast, kind) for name, kind in _TYPES.items()},
    **{f"{name}_sat": partial(saturating_cast, kind) for name, kind in _TYPES.items() if not kind.is_float()},
    **{name: _random(getattr(hl, name)) for name in ("random_float", "random_int", "random_uint")},
    **{
        name: _reduction(getattr(hl, name))
        for name in ("sum", "product", "minimum", "maximum", "argmin", "argmax")
    },
}
globals().update(_GENERATED)

__all__ = ["cast", "clamp", "lerp", "mux", "reinterpret", "saturating_cast", "select"]
__all__ += list(_GENERATED)
