"""Other ways to make one call, which must all give the same results.

Each takes an Executable, its inputs by name and the other arguments. A printed case carries the source of the
one that it uses.
"""

import pickle
import types

import numpy as np

import pipe


def repeatedly(run, inputs, **arguments):
    """Often enough for the call to take its shortcut."""
    return [run(**inputs, **arguments) for _ in range(18)][-1]


def in_place(run, inputs, **arguments):
    """Each result overwrites a copy of an input that is like it, if there is one."""
    out = list(run(**inputs, **arguments))
    copies = {name: np.array(array) for name, array in inputs.items()}
    for array in copies.values():
        alike = [i for i, a in enumerate(out) if (a.shape, a.dtype) == (array.shape, array.dtype)]
        if alike:
            out[alike[0]] = array
    return run(**copies, **arguments, out=out)


def on_windows(run, inputs, **arguments):
    """Only the parts of the inputs that are read are passed."""
    windows, stacks = {}, {image.name for image in run._pipeline.inputs if image.axes == "reversed"}
    for name, box in run.required(shapes={n: a.shape for n, a in inputs.items()}, **arguments).items():
        axes = [*range(len(box))][::-1]
        axes[:3] = [axes[1], axes[2], axes[0]] if len(box) > 2 and name not in stacks else axes
        index = dict(zip(axes, (slice(low, low + extent) for low, extent in box)))
        part = inputs[name][(*(index[axis] for axis in sorted(index)), ...)]
        windows[name] = pipe.Window(part, [low for low, _ in box], [inputs[name].shape[a] for a in axes])
    return run(**windows, **arguments)


def once_pickled(run, inputs, **arguments):
    return pickle.loads(pickle.dumps(run))(**inputs, **arguments)


def on_the_device(run, inputs, **arguments):
    """The inputs are device images, which must not change either."""
    resident = {name: pipe.to_device(array, run._options.target) for name, array in inputs.items()}
    results = [np.asarray(result) for result in repeatedly(run, resident, **arguments)]
    for name, image in resident.items():
        assert np.asarray(image).tobytes() == inputs[name].tobytes(), "an input was changed"
    return results


def borrowed(whole, cut):
    """A view of a CUDA copy of an array, as another library would pass it. `cut` gives a view of an array."""
    image, view = pipe.to_device(whole, "cuda"), cut(whole)
    address = image.__cuda_array_interface__["data"][0] + view.ctypes.data - whole.ctypes.data
    interface = view.__array_interface__ | {"data": (address, False)}
    return types.SimpleNamespace(__cuda_array_interface__=interface, whole=image)


def on_borrowed_arrays(run, inputs, **arguments):
    """The inputs and `out` are views of CUDA arrays, with gaps, reversed axes and any alignment."""
    rng = np.random.default_rng(sum(array.size for array in inputs.values()))

    def embedded(array):
        """Gives a larger array, and a function that cuts this one out of it."""
        steps, margins = rng.choice([1, 1, 1, 2, -1], array.ndim), rng.choice([0, 0, 1, 16], array.ndim)
        margins[:-2] %= 2
        whole = np.ones((np.abs(steps) * array.shape + margins).astype(int), array.dtype)

        def cut(whole):
            inner = whole[(*(slice(margin, None) for margin in margins), ...)]
            return inner[(*(slice(None, None, step) for step in steps), ...)]

        cut(whole)[...] = array
        return whole, cut

    outs = [embedded(np.ones_like(result)) for result in run(**inputs, **arguments)]
    out = [borrowed(*each) for each in outs]
    run(**{name: borrowed(*embedded(array)) for name, array in inputs.items()}, **arguments, out=out)
    results = []
    for (whole, cut), each in zip(outs, out):
        results.append(cut(written := np.asarray(each.whole)).copy())
        cut(written)[...] = 1
        assert np.array_equal(written, whole), "memory outside `out` was written"
    return results


def agreeing_with_differences(loss, gradients, values, window):
    """Runs some gradients, and checks each against central differences along a random direction."""
    forward, results, rng = pipe.compile(loss, "reference"), gradients(**window), np.random.default_rng(0)
    for spec, gradient in zip(gradients.outputs, results):
        name, errors = spec.name.removeprefix("d_"), []
        # One step in thousands crosses a jump, such as that of a `select`. Two in a row do not.
        while len(errors) < 2 and not any(error < 1e-6 for error in errors):
            direction = rng.normal(size=np.shape(values[name]))
            above, below = (forward(**{name: values[name] + step * direction}) for step in (1e-7, -1e-7))
            terms = gradient.reshape(direction.shape) * direction
            errors.append(abs(terms.sum() - (above - below) / 2e-7) / (1 + abs(above) + abs(terms).sum()))
        assert errors[-1] < 1e-6, f"{spec.name} is off by {errors}"
    return results
