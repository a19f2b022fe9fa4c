"""Expression trees in the syntax of C, which print with only the parentheses that they need."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum, auto


class Precedence(IntEnum):
    """How tightly an expression binds. This is stricter than C where compilers would ask for parentheses."""

    CONDITIONAL = auto()
    BITWISE = auto()
    LOGICAL = auto()
    COMPARISON = auto()
    SUM = auto()
    PRODUCT = auto()
    UNARY = auto()
    PRIMARY = auto()


CONDITIONAL, BITWISE, LOGICAL, COMPARISON, SUM, PRODUCT, UNARY, PRIMARY = Precedence
OPERATORS = {
    **dict.fromkeys(("*", "/", "%"), (PRODUCT, PRODUCT, UNARY)),
    **dict.fromkeys(("+", "-"), (SUM, SUM, PRODUCT)),
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), (COMPARISON, SUM, SUM)),
    **dict.fromkeys(("&&", "||", "^^"), (LOGICAL, COMPARISON, COMPARISON)),
    **dict.fromkeys(("&", "|", "^", "<<", ">>"), (BITWISE, UNARY, UNARY)),
}
"""Each binary operator's precedence, and the least that its left and its right operand must have."""
_CHAINS = ("{} & {}", "{} | {}", "{} ^ {}", "{} && {}", "{} || {}")
"""These need no parentheses as the left operand of the same operator."""


class Expression:
    """A template with a `{}` for each operand. `least` has the precedence that each needs to stand bare."""

    def __init__(
        self,
        template: str,
        operands: Sequence[Expression] = (),
        precedence: Precedence = PRIMARY,
        least: Sequence[Precedence] = (),
    ) -> None:
        self.template, self.operands, self.precedence = template, operands, precedence
        self._least = least or (CONDITIONAL,) * len(operands)
        self.length = len(template)
        """Roughly how many characters it takes, not counting its temporaries."""
        self.temporaries: tuple[Temporary, ...] = ()
        """The temporaries that it mentions, once for each mention."""
        for operand in operands:
            self.length += operand.length
            self.temporaries += operand.temporaries

    def resolved(self) -> Expression:
        """Returns the expression to print in this one's place, after folding and dropping conversions."""
        return self

    def __str__(self) -> str:
        return self.resolved()._text()

    def _text(self) -> str:
        texts: list[str] = []
        for operand, least in zip(self.operands, self._least):
            operand = operand.resolved()
            is_bare = operand.precedence >= least or (
                not texts and operand.template == self.template and self.template in _CHAINS
            )
            texts.append(operand._text() if is_bare else f"({operand._text()})")
        return self.template.format(*texts) if texts else self.template


class Temporary(Expression):
    """A computed value. Its `Listing` later declares it as a variable, or folds it into its use."""

    def __init__(self, type: str, value: Expression, describe: Callable[[], str], run: int) -> None:
        super().__init__("")
        self.type, self.value, self.temporaries = type, value, (self,)
        self.describe = describe
        """Gives a label for its name. It is called only if the variable is declared and has no `role`."""
        self.role = ""
        """A better label, which comes from how the value is used."""
        self.run = run
        """The number of statements and braces before it."""
        self.uses = self.depth = self.folded_length = 0
        self.is_pinned = self.is_conditional = self.is_folded = False

    def resolved(self) -> Expression:
        return self.value.resolved() if self.is_folded else self


class Conversion(Expression):
    """A conversion to a type, written as a cast or as a call. One that undoes another is left out with it."""

    def __init__(
        self, type: str, operand: Expression, *, as_call: bool = False, implicit: bool = False, back: str = ""
    ) -> None:
        """An assignment may leave out an `implicit` one. `back` is the operand's type, if no bit is lost."""
        if as_call:
            super().__init__(f"{type}({{}})", (operand,))
        else:
            super().__init__(f"({type}){{}}", (operand,), UNARY, (UNARY,))
        self.type, self.is_implicit, self.back = type, implicit, back

    def resolved(self) -> Expression:
        inner = self.operands[0].resolved()
        is_undone = isinstance(inner, Conversion) and inner.back == self.type
        return inner.operands[0].resolved() if is_undone else self


class Assigned(Expression):
    """The right side of an assignment to a type, which makes an implicit conversion by itself."""

    def __init__(self, type: str, operand: Expression) -> None:
        super().__init__("{}", (operand,))
        self.type = type

    def resolved(self) -> Expression:
        inner = self.operands[0].resolved()
        if isinstance(inner, Conversion) and inner.is_implicit and inner.type == self.type:
            return inner.operands[0].resolved()
        return inner


def literal(text: str) -> Expression:
    """Makes an expression of a name or a number."""
    return Expression(text, precedence=UNARY if text[0] == "-" else PRIMARY)


def pinned(value: Expression) -> Expression:
    """Keeps the temporaries of an expression as variables, so that they are computed where they stand."""
    for temporary in value.temporaries:
        temporary.is_pinned = True
    return value


def _conditional(value: Expression) -> Expression:
    """Marks an operand that may not be evaluated. Work that was folded into it would move into a branch."""
    for temporary in value.temporaries:
        temporary.is_conditional = True
    return value


def call(function: str, *args: Expression) -> Expression:
    return Expression(f"{function}({', '.join(['{}'] * len(args))})", args)


def member(vector: Expression, name: str) -> Expression:
    return Expression(f"{{}}.{name}", (vector,), least=(PRIMARY,))


def prefix(symbol: str, operand: Expression) -> Expression:
    # Compilers warn of `!a & b` and `!a == b`, and two minus signs in a row would be a decrement.
    return Expression(symbol + "{}", (operand,), COMPARISON if symbol == "!" else UNARY, (PRIMARY,))


def infix(left: Expression, symbol: str, right: Expression | str) -> Expression:
    """Makes a binary operation. Text on the right is taken as a literal."""
    precedence, *least = OPERATORS[symbol]
    right = literal(right) if isinstance(right, str) else right
    operands = left, _conditional(right) if symbol in ("&&", "||") else right
    return Expression(f"{{}} {symbol} {{}}", operands, precedence, least)


def ternary(condition: Expression, if_true: Expression, if_false: Expression) -> Expression:
    operands = condition, _conditional(if_true), _conditional(if_false)
    return Expression("{} ? {} : {}", operands, CONDITIONAL, (LOGICAL,) * 3)


def linear(
    atoms: Sequence[Expression], factors: Sequence[int], constant: int, suffix: str = ""
) -> Expression:
    """Makes a sum such as `a - 2 * b + 1`, with the positive terms first. `suffix` follows each number."""
    terms = sorted(zip(factors, atoms), key=lambda term: term[0] < 0)
    template = "".join(
        f" {'-' if factor < 0 else '+'} {f'{abs(factor)}{suffix} * ' * (abs(factor) != 1)}{{}}"
        for factor, _ in terms
    )
    template += f" {'-' if constant < 0 else '+'} {abs(constant)}{suffix}" if constant else ""
    least = [PRODUCT if abs(factor) == 1 else UNARY for factor, _ in terms]
    least[0] = {1: SUM, -1: PRIMARY}.get(terms[0][0], UNARY)
    template = template[3:] if terms[0][0] >= 0 else "-" + template[3:]
    return Expression(template, [atom for _, atom in terms], SUM if constant or terms[1:] else PRODUCT, least)
