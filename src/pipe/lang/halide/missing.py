"""The names of Halide's that `pipe` lacks, each with what to use instead."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from pipe.errors import DefinitionError
from pipe.tracebacks import hiding_own_frames


class MissingName(DefinitionError, AttributeError):
    """A program used a name that only Halide has."""


def _by_name(advice: Mapping[str, str]) -> dict[str, str]:
    return {name: text for names, text in advice.items() for name in names.split()}


_EXPORT = (
    "use pipe.export(f, folder, target) for source to ship, or run.loop_nest() and run.source to read it"
)
_COMPILE = "use run = pipe.compile(f), which finds the arguments itself"
_NO_COPIES = "a call copies arrays as needed; to stay on a device, use pipe.to_device and np.asarray"
_INSPECT = "use run.inspect(...), pipe.print or Func.trace_stores, and run.loop_nest() for the order"
_EXTERN = "write the stage as a Func, or as an OpenCL kernel with pipe.opencl"
_TARGET = 'name the target, as in pipe.Target("opencl"), and ask pipe.available("opencl")'
_KIND = "ask is_int(), is_uint(), is_float() or is_bool(), and make a type with pipe.Int(bits) and its kin"
_REPR = "print the Func to see its definitions, and keep the Exprs and RDoms that you need"

MODULE = _by_name(
    {
        "Generator GeneratorContext GeneratorParam InputBuffer InputScalar OutputBuffer OutputScalar "
        "generator alias main active_generator_context create_callable_from_generator": (
            "write a Python function that makes ImageParams, Params and Funcs, and give its result to "
            "pipe.compile or pipe.export"
        ),
        "Pipeline": "use pipe.compile([f, g]), and pipe.require for add_requirement",
        "Callable Argument ArgumentEstimates ArgumentKind ArgInfo ArgInfoDirection ArgInfoKind Parameter": (
            _COMPILE + ", and lists them as run.inputs, run.params and run.outputs"
        ),
        "Module OutputFileType StmtOutputFormat LinkageType NameMangling link_modules "
        "compile_standalone_runtime install_dir": _EXPORT,
        "serialize_pipeline deserialize_pipeline deserialize_parameters": "pickle what pipe.compile returns",
        "AutoSchedulerResults AutoschedulerParams load_plugin": (
            'write no schedule, or pass schedule="auto" or "tune" to pipe.compile; run.explain() prints it'
        ),
        "TargetArch TargetFeature TargetOS TargetProcessorTune host_supports_target_device "
        "get_target_from_environment get_jit_target_from_environment target_feature_for_device_api": _TARGET,
        "target_arch_is target_bits target_has_feature target_os_is target_natural_vector_size": (
            "choose in Python, with a Target's natural_vector_size(type) and has_gpu_feature()"
        ),
        "DeviceAPI": "leave that argument out; the target given to pipe.compile chooses the device",
        "LoopLevel VarOrRVar": "give the Func and the Var, as in compute_at(f, x), or compute_root()",
        "Stage": "get one from f.update(i) or f.specialize(condition)",
        "FuncRef FuncTupleElementRef": "a read such as f[x, y] is an Expr, or a Tuple",
        "Dimension BufferDimension OutputImageParam": "get one from image.dim(i) or f.output_buffer()",
        "Range": "write a (min, extent) pair",
        "TypeCode": _KIND,
        "BFloat": "use pipe.Float(16) or pipe.Float(32)",
        "Handle user_context_value ExternFuncArgument": f"there are no pointers or C calls; {_EXTERN}",
        "EvictionKey memoize_tag": "nothing is kept between calls; realize it once, and pass that in",
        "gather scatter": "write one update for each point, as in f[0] = a and f[1] = b",
        "evaluate_may_gpu": "use pipe.evaluate",
        "asinh": "use pipe.log(v + pipe.hypot(v, 1))",
        "acosh": "use pipe.log(v + pipe.sqrt(v * v - 1))",
        "atanh": "use 0.5 * pipe.log((1 + v) / (1 - v))",
        "erf": "look it up in a pipe.Buffer made with math.erf",
        "imageio": "use pipe.load and pipe.save, whose arrays are (H, W, C)",
    }
)
SCHEDULE = _by_name(
    {
        "compile_to compile_to_assembly compile_to_bitcode compile_to_c compile_to_conceptual_stmt "
        "compile_to_file compile_to_header compile_to_llvm_assembly compile_to_lowered_stmt "
        "compile_to_multitarget_object_files compile_to_multitarget_static_library compile_to_object "
        "compile_to_module compile_to_static_library": _EXPORT,
        "compile_to_callable infer_arguments": _COMPILE,
        "infer_input_bounds": "use pipe.compile(f).required(size, shapes=...)",
        "copy_to_device copy_to_host": _NO_COPIES,
        "trace_loads trace_realizations add_trace_tag debug_to_file": _INSPECT,
        "define_extern extern_function_name is_extern": _EXTERN,
        "rvars update_args update_value update_values": _REPR,
        "dump_argument_list": "use print_loop_nest()",
        "hexagon": "use vectorize and parallel, or gpu_tile",
    }
)
IMAGE = _by_name(
    {
        "add_dimension all_equal allocate contains copy copy_from crop cropped deallocate embed embedded "
        "for_each_element make_interleaved make_scalar make_with_shape_of number_of_elements reverse_axes "
        "fill same_as set_name size_in_bytes slice sliced transpose transposed": (
            "a Buffer is a constant, so do that with NumPy and wrap the array afterwards"
        ),
        "set_min translate translated": "use dim(i).set_min(n) for an input, and origin= for a result",
        "make_bounds_query": "use pipe.compile(f).required(size, shapes=...)",
        "copy_to_device copy_to_host device_deallocate device_detach_native device_dirty device_free "
        "device_malloc device_sync has_device_allocation host_dirty "
        "set_device_dirty set_host_dirty": _NO_COPIES,
        "defined": "every image is defined; an ImageParam's get() is None until it is set",
        "host_alignment": "arrays of any alignment work, so leave it out",
        "parameter": "use the ImageParam itself",
        "trace_loads": _INSPECT,
    }
)
EXPR = _by_name(
    {
        "outermost": "split the outermost loop by more than its extent, and name the outer part",
        "is_implicit is_placeholder implicit_index": "compare its name() with `_`, `_0` and so on",
        "min_value max_value": "a compiled pipeline lists each Param's range in run.params",
        "parameter": "use the Param itself",
        "domain same_as": "compare with `is`",
        "size": "ask the Func for its outputs()",
    }
)
TARGET = _by_name(
    {
        "arch bits os processor_tune features_all_of features_any_of has_feature set_feature set_features "
        "with_feature without_feature supported supports_device_api validate_target_string": _TARGET,
        "to_string": "use its name",
        "supports_type": "every type works; a stage whose type a device lacks runs on the CPU",
        "has_large_buffers maximum_buffer_size": "large arrays work on every target, so leave it out",
    }
)
TYPE = _by_name(
    {
        "code with_code is_bfloat is_handle same_handle_type": _KIND,
        "element_of is_scalar is_vector with_lanes": "every Type is a scalar; use vectorize for vectors",
        "can_represent is_max is_min": "compare with its min() and max()",
    }
)


def refuse(owner: str, name: str, advice: Mapping[str, str]) -> NoReturn:
    """Raises the error for an attribute that is not there, with advice if it is one of Halide's."""
    if name in advice:
        raise MissingName(f"Halide's {name} is not in {owner}: {advice[name]}")
    raise AttributeError(f"{owner} has no attribute {name!r}")


def advise(cls: type, advice: Mapping[str, str]) -> None:
    """Makes a class's instances say what to use for each name of Halide's that they lack."""

    def __getattr__(self: Any, name: str) -> NoReturn:
        refuse(type(self).__name__, name, advice)

    cls.__getattr__ = __getattr__  # type: ignore[attr-defined]


def advise_when_called(cls: type, advice: Mapping[str, str], *names: str) -> None:
    """Does the same with stubs, for static methods, and for a class too busy to afford a `__getattr__`."""

    def stub(name: str) -> Callable[..., NoReturn]:
        return lambda *_, **__: refuse(cls.__name__, name, advice)

    for name in names or advice:
        setattr(cls, name, staticmethod(hiding_own_frames(stub(name))))
