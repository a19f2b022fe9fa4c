"""Checks gradients against central differences, in doubles."""

import numpy as np

import pipe

_STEP = 1e-6


def image(name, *shape, low=0.1, high=1.0, dtype=np.float64):
    """An input that is set to noise."""
    made = pipe.ImageParam(dtype, len(shape), name)
    made.set(np.random.default_rng(list(name.encode())).uniform(low, high, shape).astype(dtype))
    return made


def value_of(variable):
    return np.asarray(variable.get() if isinstance(variable, pipe.Param) else variable._source.default)


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def assert_right_gradients(output, variables, target="reference", size=None, tolerance=1e-6):
    """Each gradient must give the slope along a random direction. It returns the gradients' Executable."""
    rng, forward = np.random.default_rng(0), pipe.compile(output, "reference")
    weights = [rng.normal(size=np.shape(each)) for each in as_list(forward(size=size))]
    adjoints = [pipe.ImageParam(np.float64, output.dimensions(), f"adjoint{i}") for i in range(len(weights))]
    for adjoint, weight in zip(adjoints, weights):
        adjoint.set(weight)
    d = pipe.propagate_adjoints(output, adjoints)
    backward = pipe.compile([d[variable] for variable in variables], target)
    for variable, gradient in zip(variables, backward(), strict=True):
        value = value_of(variable)
        direction = rng.normal(size=value.shape)
        above, below = (
            as_list(forward(size=size, **{variable.name(): value + step * direction}))
            for step in (_STEP, -_STEP)
        )
        slope = sum(np.sum(w * (1.0 * a - b)) for w, a, b in zip(weights, above, below)) / (2 * _STEP)
        terms = np.reshape(gradient, value.shape) * direction
        assert abs(terms.sum() - slope) <= tolerance * (1 + abs(terms).sum()), (
            variable.name(),
            terms.sum(),
            slope,
        )
    return backward
