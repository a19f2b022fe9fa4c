"""Timing that treats its contenders alike."""

from collections.abc import Callable, Mapping
from time import perf_counter

Clock = Callable[[], float]

ROUNDS = 5
TURN_SECONDS = 0.1


def best_ms(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int = ROUNDS,
    turn_seconds: float | None = None,
    clock: Clock = perf_counter,
) -> dict[str, float]:
    """Each contender's best time. They take turns, so that a slow spell of the machine falls on all."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, call in contenders.items():
            turn_ends = clock() + (turn_seconds or TURN_SECONDS)
            while (start := clock()) < turn_ends:
                call()
                best[name] = min(best[name], (clock() - start) * 1000)
    return best
