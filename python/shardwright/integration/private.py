"""Every private name of JAX that shardwright uses. Each is checked when it is first needed."""

import copy
import dataclasses
import functools
import importlib
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax

from shardwright.errors import CompatibilityError, RewriteWarning
from shardwright.ir.mlir import Module

OLDEST_JAX = (0, 10, 2)
NEWEST_JAX = (0, 12, 1)
_ADVICE = "pip install 'jax>={}.{}.{},<={}.{}.{}' gives a tested release".format(
    *OLDEST_JAX, *NEWEST_JAX
)

Wrapper = Callable[..., Any]
"""Takes the function that it replaces, then that function's arguments."""


class _Name(NamedTuple):
    """A function or class, and those of its parameters that we rely on."""

    module: str
    path: str
    leading: tuple[str, ...] = ()
    others: tuple[str, ...] = ()

    def locate(self) -> tuple[Any, str]:
        """The module or class that holds the name, and the attribute it is held under."""
        *outer, attribute = self.path.split(".")
        return functools.reduce(getattr, outer, importlib.import_module(self.module)), attribute

    def is_intact(self) -> bool:
        try:
            names = tuple(inspect.signature(getattr(*self.locate())).parameters)
        except (ImportError, AttributeError, TypeError, ValueError):
            return False
        return names[: len(self.leading)] == self.leading and set(self.others) <= set(names)


_PXLA, _EXPORT = "jax._src.interpreters.pxla", "jax._src.export._export"
_COMPILE_MODULE = _Name(
    "jax._src.compiler",
    "compile_or_get_cached",
    ("backend", "computation"),
    ("compile_options", "executable_devices"),
)
_LOWERING = _Name(_PXLA, "MeshComputation", others=("hlo", "const_args"))
_COMPILE_LOWERING = _Name(_PXLA, "MeshComputation.compile", ("self",))
_EXPORT_LOWERED = _Name(_EXPORT, "_export_lowered")
_EXPORTED = _Name(_EXPORT, "Exported", others=("mlir_module_serialized", "_get_vjp"))
_EXECUTABLE = _Name(_PXLA, "MeshExecutable", others=("build_unsafe_call",))
_TRACE_JIT = _Name("jax._src.pjit", "_trace_for_jit", ("fun", "ji", "ctx_mesh", "dbg", "avals"))
_JIT_INFO = _Name(
    "jax._src.pjit", "PjitInfo", others=("out_shardings_treedef", "out_shardings_leaves")
)
_TRACED_JIT = _Name("jax._src.pjit", "PjitParams", others=("params",))
_CACHES = "jax._src.compilation_cache"
_NAMES = (
    *(_COMPILE_MODULE, _LOWERING, _COMPILE_LOWERING, _EXPORT_LOWERED, _EXPORTED, _EXECUTABLE),
    _Name(_CACHES, "_get_cache", ("backend",)),
    _Name(_CACHES, "is_cache_used", ("backend",)),
    _Name(_CACHES, "get_cache_key", ("module", "devices", "compile_options", "backend")),
    _Name("jax._src.config", "compilation_cache_include_metadata_in_key"),
)


@functools.cache
def check_jax() -> None:
    """Raise if a private name has changed. Warn, once, if this JAX is merely untested."""
    if changed := [f"{name.module}.{name.path}" for name in _NAMES if not name.is_intact()]:
        raise _incompatible(" and ".join(changed))
    if not OLDEST_JAX <= tuple(jax.__version_info__[:3]) <= NEWEST_JAX:
        message = f"shardwright is not tested with jax {jax.__version__}; {_ADVICE}"
        warnings.warn(message, RewriteWarning, stacklevel=2)


def _incompatible(changed: str) -> CompatibilityError:
    problem = f"shardwright cannot work with jax {jax.__version__}, which has changed {changed}"
    return CompatibilityError(f"{problem}; {_ADVICE}")


def _wrap(name: _Name, wrapper: Wrapper) -> None:
    check_jax()
    owner, attribute = name.locate()
    original = getattr(owner, attribute)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, attribute, wrapped)


def wrap_module_compilation(wrapper: Wrapper) -> None:
    """Wrap `(backend, module, ...)`, after shape refinement, before the cache."""
    _wrap(_COMPILE_MODULE, wrapper)


def devices_and_options(compile_: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    """Among the arguments of a module's compilation. From 0.12.2 the devices are no array."""
    given = inspect.signature(compile_).bind(*args, **kwargs).arguments
    return given.get("devices", given["executable_devices"]), given["compile_options"]


def wrap_lowering_compilation(wrapper: Wrapper) -> None:
    """Wrap `(lowering, ...)`, which compiles a module unless JAX has its executable in memory."""
    _wrap(_COMPILE_LOWERING, wrapper)


def wrap_module_lowering(wrapper: Wrapper) -> None:
    """Wrap the function that lowers a whole program, if JAX still has it."""
    if (name := _Name("jax._src.interpreters.mlir", "lower_jaxpr_to_module")).is_intact():
        _wrap(name, wrapper)


def optional(module: str, path: str, *leading: str) -> Any:
    """A function with these first parameters, or None. For a feature that we can do without."""
    name = _Name(module, path, leading)
    return getattr(*name.locate()) if name.is_intact() else None


def wrap_export(wrapper: Wrapper) -> None:
    """Wrap the function that makes every `Exported`."""
    _wrap(_EXPORT_LOWERED, wrapper)


def wrap_jit_tracing(wrapper: Wrapper, hide: str) -> bool:
    """Wrap `(fun, info, mesh, debug info, types, ...)`, which traces a `jit`, if JAX has it.

    Source locations and tracebacks leave out the frames of the file `hide`.
    """
    try:
        exclude_frames(hide)
        _types_of_arrays()
    except (ImportError, AttributeError, KeyError):
        return False
    if not all(name.is_intact() for name in (_TRACE_JIT, _JIT_INFO, _TRACED_JIT)):
        return False
    exclude_frames(__file__)
    _wrap(_TRACE_JIT, wrapper)
    return True


@functools.cache
def exclude_frames(file: str) -> None:
    """Leave a file out of source locations and tracebacks."""
    for name in ("jax._src.source_info_util", "jax._src.traceback_util"):
        importlib.import_module(name).register_exclusion(file)


def out_shardings(info: Any) -> Any:
    """Those of a `jit` that is being traced. An unstated one is an object that is no sharding."""
    return info.out_shardings_treedef.unflatten(info.out_shardings_leaves)


def jaxprs_of(parameters: Mapping[str, Any]) -> Iterator[Any]:
    """Those among the parameters of an equation, or of what the tracing of a `jit` gives."""
    from jax.extend.core import jaxprs_in_params  # it loads Pallas, which would slow every start

    yield from jaxprs_in_params(parameters)


def _types_of_arrays() -> tuple[dict[type, Any], dict[type, Any]]:
    """JAX's table of the functions behind `jax.typeof`, and its entries for concrete arrays."""
    table = importlib.import_module("jax._src.core").pytype_aval_mappings
    keys = {kind: find for kind, find in table.items() if kind.__name__ == "PRNGKeyArray"}
    array = importlib.import_module("jax._src.array").ArrayImpl
    return table, {array: table[array], **keys}


def wrap_types_of_arrays(wrapper: Wrapper) -> None:
    """Wrap `(array)`, which gives the type of a concrete array."""
    table, entries = _types_of_arrays()
    table.update({kind: functools.partial(wrapper, find) for kind, find in entries.items()})


def before_first_run(executable: Any, check: Callable[[], None]) -> None:
    """Have what a lowering compiles to call `check` before it first runs, until that returns."""
    build = executable.build_unsafe_call

    def checked() -> Any:
        check()
        return build()

    executable.build_unsafe_call = checked


def key_value_store() -> tuple[Any, int]:
    """The client of `jax.distributed`, or None without one, and this process's number."""
    state = importlib.import_module("jax._src.distributed").global_state
    return state.client, state.process_id


def caching_by_locations() -> AbstractContextManager[Any]:
    """Within it, the persistent cache tells apart modules that differ only in their locations."""
    config = importlib.import_module("jax._src.config")
    scope: AbstractContextManager[Any] = config.compilation_cache_include_metadata_in_key(True)
    return scope


def persistent_cache(backend: Any) -> Any:
    """JAX's store of bytes by key, with `get` and `put`. None if it is not in use."""
    caches = importlib.import_module(_CACHES)
    return caches._get_cache(backend) if caches.is_cache_used(backend) else None


def persistent_key(module: Module, devices: Any, options: Any, backend: Any) -> str:
    """The key under which JAX would keep the executable of `module`."""
    return str(importlib.import_module(_CACHES).get_cache_key(module, devices, options, backend))


def job_size() -> int:
    """The number of processes. Unlike `jax.process_count`, this starts no backend."""
    return int(importlib.import_module("jax._src.distributed").global_state.num_processes or 1)


def hoisted_constants(lowering: Any) -> Sequence[Any]:
    """The values of the `jax.const` arguments of a lowering's `@main`, in order."""
    return list(lowering.const_args)


def constants_of(lowered: Any) -> Sequence[Any]:
    """The `hoisted_constants` of a `jax.stages.Lowered`."""
    return hoisted_constants(lowered._lowering)


def static_positions(fun: Any) -> tuple[int, ...]:
    """The `static_argnums` of a jitted function, with those implied by `static_argnames`."""
    if not hasattr(fun, "lower"):
        return ()
    try:
        return tuple(fun.__getstate__()["static_argnums"])
    except (KeyError, TypeError):
        if isinstance(fun, type(jax.jit(abs))):
            raise _incompatible("the state of a jitted function") from None
        return ()


def with_module(lowering: Any, module: Module) -> Any:
    """A lowering of another module. JAX's caches in memory know modules by their identity."""
    other = copy.copy(lowering)
    other._hlo, other._executable = module, None
    return other


def with_artifact(exported: Any, artifact: bytes, convert_vjp: Callable[[Any], Any]) -> Any:
    """An `Exported` with another module. Its VJP is converted when it is asked for."""
    check_jax()
    get_vjp = (lambda _: convert_vjp(exported.vjp())) if exported.has_vjp() else None
    return dataclasses.replace(exported, mlir_module_serialized=artifact, _get_vjp=get_vjp)
