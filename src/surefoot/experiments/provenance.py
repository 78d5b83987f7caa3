"""Digests of the code that decides a run, so that a sweep reuses no run of other code."""

import ast
import hashlib
import inspect
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import distribution, packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.core.imports import import_named, is_import_path
from surefoot.envs.inspection import wrappers
from surefoot.envs.simulator import Simulator
from surefoot.experiments.trials import digest

_LIBRARIES = ("jax", "jaxlib", "optax", "numpy", "scipy", "gymnasium")
_CODE_KEYS = ("env", "failure", "state_space", "starts", "selection", "vote")
_providers = cache(packages_distributions)


@cache
def own_source() -> str:
    """Surefoot's source, less what only shows results."""
    root = Path(__file__).parents[1]
    files = [f for f in sorted(root.rglob("*.py")) if f.parent.name not in ("cli", "report")]
    return digest([_content(file) for file in files if file.stem.isidentifier()])


def named_code(layer: Mapping[str, Any]) -> list[Any]:
    """The code behind each `module:name` among some settings."""
    names = [name for key in _CODE_KEYS if is_import_path(name := str(layer.get(key)))]
    return _code([name.partition(":")[0] for name in names], map(import_named, names))


def simulator_code(simulator: Simulator) -> str:
    """Surefoot, its libraries, and the simulator's classes and arguments."""
    layers = [*wrappers(simulator.env), simulator.env.unwrapped]
    objects: list[Any] = [cls for layer in layers for cls in type(layer).__mro__]
    spec, modules = simulator.env.unwrapped.spec, []
    if spec and isinstance(spec.entry_point, str):
        modules.append(spec.entry_point.partition(":")[0])
    arguments = _described([spec.entry_point, spec.kwargs] if spec else [], objects)
    if hasattr(simulator.env.unwrapped, "init_qpos"):  # Gymnasium imports it, not the user
        modules.append("mujoco")
    return digest(own_source(), [*map(version, _LIBRARIES)], arguments, _code(modules, objects))


def _described(value: Any, functions: list[Any]) -> Any:
    """An argument as data that is the same in every process. Its code is added to `functions`."""
    if isinstance(value, Mapping):
        return {str(key): _described(item, functions) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_described(item, functions) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return _described(value.tolist(), functions)
    if isinstance(value, str | os.PathLike):
        return _content(Path(value)) if os.path.isfile(value) else os.fspath(value)
    if value is None or isinstance(value, int | float):
        return repr(value)
    functions.append(named := value if hasattr(value, "__qualname__") else type(value))
    fields = getattr(named, "__dataclass_fields__", ()) if named is not value else ()
    return [named.__qualname__, _described([getattr(value, f) for f in fields], functions)]


def _code(modules: Iterable[str], objects: Iterable[Any]) -> list[Any]:
    """Installed packages as recorded; a user's own by content, with all that they import."""
    found: dict[str, Any] = {"__main__": []}
    waiting = list(modules)
    for each in objects:
        waiting.append(getattr(each, "__module__", None) or "builtins")
        if waiting[-1] == "__main__":  # the rest of a script may only ask for more seeds
            found["__main__"] += _sources(each)
    while waiting:
        name = waiting.pop().partition(".")[0]
        if name in (*found, "surefoot", *_LIBRARIES) or name in sys.stdlib_module_names:
            continue
        files = _files(name)
        if files and {"site-packages", "dist-packages"} & set(files[0].parts):
            found[name] = [_installed(p, name) for p in sorted(_providers().get(name, ()))]
        else:
            found[name] = [_content(file) for file in files]
            waiting += [module for file in files for module in _imports(file)]
    return sorted(found.items())


def _installed(package: str, module: str) -> list[str]:
    """A version, and the installer's digests of the files, which may change under one version."""
    found = distribution(package)
    lines = (found.read_text("RECORD") or "").splitlines()
    return [
        found.version,
        *(line for line in lines if line.startswith(module) and ".pyc" not in line),
    ]


def _files(name: str) -> list[Path]:
    with suppress(ImportError, ValueError):
        if spec := find_spec(name):
            folders = spec.submodule_search_locations or ()
            inside = [file for folder in folders for file in sorted(Path(folder).rglob("*.py"))]
            return [f.resolve() for f in inside or [Path(spec.origin or "")] if f.is_file()]
    return []


def _imports(file: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # a compiled extension has no source
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module


def _sources(value: Any) -> Iterator[str]:
    """A notebook keeps the source of methods, though not of their class."""
    for part in (value, *vars(value).values()) if isinstance(value, type) else (value,):
        with suppress(OSError, TypeError):
            yield inspect.getsource(part)


def _content(file: Path) -> str:
    return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
