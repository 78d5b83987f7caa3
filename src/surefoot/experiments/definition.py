"""Reading and checking a sweep's definition, which `docs/sweeps.md` describes.

A definition is layers of settings: the top level, then an environment's, then a method's.
"""

import dataclasses
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from surefoot.core.conditions import NOISES, parse_specs
from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.errors import BadFile, SurefootError, suggestion
from surefoot.core.imports import is_import_path
from surefoot.core.options import parse
from surefoot.core.settings import Settings
from surefoot.experiments.trials import Layer, MeasureSettings

DefinitionLike = str | os.PathLike[str] | Mapping[str, Any]

STUDIES = Path(__file__).with_name("studies")
MAX_BYTES = 1 << 20
NAMED_METHODS: dict[str, Layer] = {
    "default": {},
    "plain": {"starts": "env", "ensemble": "none", "caution": 0, "sensor_noise": 0},
    "paper": {"starts": "env", "ensemble": "paper"},
    **{
        name: {"starts": name, "ensemble": "none"}
        for name in ("env", "uniform", "condition", "grid-gp", "random-gp", "auto")
    },
}


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The keys of a layer that arrange the sweep, and are no setting of a run."""

    title: str = "Sweep"
    seeds: Annotated[int, Meta(ge=1, le=10_000)] = 5
    first_seed: Annotated[int, Meta(ge=0, le=2**31)] = 0
    baseline: str | None = None
    time_baseline: str | None = None
    env: str | None = None
    skip: tuple[str, ...] = ()
    runs_of: tuple[str, ...] = ()
    failure: str | None = None
    state_space: str | None = None


def _names(group: type) -> set[str]:
    return {field.name for field in dataclasses.fields(group)}


TRAIN_KEYS = _names(Settings) - {"seed"}
_ANYWHERE = TRAIN_KEYS | {"failure", "state_space", "seeds", "measure", "rebuild", "quick"}
_COMPARED = {"methods", "baseline", "time_baseline"}
_KEYS = {
    "top": _ANYWHERE | _COMPARED | {"title", "extends", "envs", "first_seed"},
    "envs": _ANYWHERE | _COMPARED | {"env", "skip"},
    "methods": _ANYWHERE | {"env", "runs_of"},
    "quick": _ANYWHERE - {"quick"},
}


def study_names() -> list[str]:
    """The definitions that come with Surefoot."""
    return sorted(path.stem for path in STUDIES.glob("[!_]*.toml"))


def study_file(name: Any) -> Path:
    """Where one of them is."""
    if name not in [path.stem for path in STUDIES.glob("*.toml")]:
        known = study_names()
        raise SurefootError(
            f"There is no study {name!r}.{suggestion(str(name), known)} "
            f"The studies are: {', '.join(known)}."
        )
    return STUDIES / f"{name}.toml"


def read_definition(source: DefinitionLike | None) -> Layer:
    """A checked definition, in which `envs` and `methods` are tables if they are given."""
    if source is None or isinstance(source, Mapping):
        return _complete(dict(source or {}))
    path = Path(source).expanduser()
    if not path.is_file():
        raise BadFile(f"There is no file {path}. Name a TOML file, or environments with --envs.")
    if path.stat().st_size > MAX_BYTES:
        raise BadFile(f"{path} is past the limit of 1 MB, so it is no sweep file.")
    try:
        given = tomllib.loads(text := path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise BadFile(f"{path} is not UTF-8 text, which TOML must be. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        lines = text.split("\n")
        line = lines[int(place[1]) - 1 if place else -1][:200]  # its repr shows invisible marks
        raise BadFile(f"{path} is not valid TOML: {error}. Correct the line {line!r}.") from None
    with _inside(str(path)):
        return _complete(given)


def merge(*layers: Mapping[str, Any]) -> Layer:
    """Later layers over earlier ones, table by table."""
    merged: Layer = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = merge(merged[key], value) if both else value
    return merged


def choose(known: Mapping[str, Layer], names: str | Sequence[str], kind: str) -> dict[str, Layer]:
    """The layers of some named `envs` or `methods`, in the order of their names."""
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise SurefootError(
            f"`{kind}` must be a list of names, not {names!r}. Workers find everything by name, "
            "so a simulator of your own is named as module:factory."
        )
    if kind == "methods":
        return {name: known[name] if name in known else _method(name, known) for name in names}
    return {name: known.get(name, {}) for name in names}


def check_layer(layer: Any, kind: str) -> None:
    """Refuse unknown keys and bad values, before anything is trained."""
    for key in _table(layer):
        if key == "seed":
            raise SurefootError("A sweep has no single `seed`. Use `seeds` and `first_seed`.")
        if key not in _KEYS[kind]:
            raise SurefootError(_why_unknown(str(key), kind))
    parse_settings(layer)
    parse_layout(layer)
    with _inside("measure"):
        noise = parse(MeasureSettings, _table(layer.get("measure", {}))).noise
        parse_specs([spec if ":" in spec else f"{spec}:0" for spec in noise], NOISES)
    with _inside("rebuild"):
        parse_rebuild(_table(layer.get("rebuild", {})))
    if "quick" in layer:
        with _inside("quick"):
            check_layer(layer["quick"], "quick")
    for group in ("envs", "methods"):
        if isinstance(layer.get(group), Mapping) or (group in layer and kind != "top"):
            for name, inner in _table(layer[group]).items():
                with _inside(f"{group}.{name}"):
                    check_layer(inner, group)


def parse_layout(layer: Layer) -> Layout:
    """The layout that a layer asks for."""
    return parse(Layout, {key: layer[key] for key in _names(Layout) & set(layer)})


def parse_settings(layer: Layer) -> Settings:
    """The training settings that a layer asks for."""
    return parse(Settings, plain_settings(layer))


def plain_settings(layer: Layer) -> Layer:
    """A layer's training settings, with a user's selector known only as custom."""
    given = {key: value for key, value in layer.items() if key in TRAIN_KEYS}
    return given | ({"starts": "custom"} if is_import_path(str(given.get("starts"))) else {})


def parse_rebuild(given: Mapping[str, Any]) -> EnsembleSettings:
    """The settings of `build_ensemble`, which calls the `ensemble` setting `method`."""
    if "ensemble" in given:
        raise SurefootError("There is no setting 'ensemble' here. Did you mean 'method'?")
    return parse(
        EnsembleSettings, {"ensemble" if k == "method" else k: v for k, v in given.items()}
    )


def _complete(given: Layer) -> Layer:
    check_layer(given, "top")
    base = read_definition(study_file(given["extends"])) if "extends" in given else {}
    whole = merge(base, given)
    for kind in {"envs", "methods"} & set(given):
        if isinstance(given[kind], Mapping):
            whole[kind] = {name: whole[kind][name] for name in given[kind]}
        else:
            whole[kind] = choose(base.get(kind, {}), given[kind], kind)
    return whole


def _method(name: str, known: Mapping[str, Layer]) -> Layer:
    if name in NAMED_METHODS:
        return NAMED_METHODS[name]
    if "=" not in name:
        names = list({**known, **NAMED_METHODS})
        raise SurefootError(
            f"There is no method {name!r}.{suggestion(name, names)} Use one of "
            f"{', '.join(names)}, or settings such as starts=uniform,gamma=0.9."
        )
    layer = {k.strip(): v.strip() for k, _, v in (pair.partition("=") for pair in name.split(","))}
    with _inside(name):
        check_layer(layer, "methods")
    return layer


def _why_unknown(key: str, kind: str) -> str:
    if key in _names(MeasureSettings):
        return f"`{key}` belongs to the `measure` table. Write measure.{key}."
    if key in _KEYS["top"]:
        return f"`{key}` belongs at the top of the file, above the first [table]."
    return f"There is no setting {key!r} here.{suggestion(key.lower(), _KEYS[kind])}"


def _table(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise SurefootError(f"Expected a table of settings, not {value!r}.")
    return value


@contextmanager
def _inside(place: str) -> Iterator[None]:
    try:
        yield
    except SurefootError as error:
        raise SurefootError(f"{place}: {error}") from None
