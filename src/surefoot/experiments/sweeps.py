"""`surefoot.sweep` and `surefoot.reproduce`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from surefoot.core.errors import SurefootError, suggestion
from surefoot.core.options import parse
from surefoot.core.progress import progress_bar
from surefoot.core.runtime import share_gpu
from surefoot.experiments.definition import (
    DefinitionLike,
    check_layer,
    choose,
    parse_layout,
    read_definition,
    study_file,
)
from surefoot.experiments.dispatch import Placement, run_jobs
from surefoot.experiments.planning import Group, jobs_for, pilot_trials, plan, with_levels
from surefoot.experiments.results import (
    SweepResult,
    as_stored,
    claim_folder,
    gather,
    remember_names,
    write_results,
)
from surefoot.experiments.store import Store
from surefoot.experiments.trials import Layer, TrialSpec
from surefoot.report.writing import write_report
from surefoot.runs.run import RunLike

Names = str | Sequence[str] | None


def sweep(
    definition: DefinitionLike | None = None,
    *,
    envs: Names = None,
    methods: Names = None,
    out: RunLike = "runs/sweep",
    store: RunLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    batch: int = 1,
    quick: bool = False,
    existing: bool = False,
    progress: bool | None = None,
    **settings: Any,
) -> SweepResult:
    """Train and measure environments × methods × seeds, doing only what is missing.

    Returns what `results.json` holds, with each seed's outcome under `"trials"`. A run that fails
    is listed under `"failed"`.

    Args:
        definition: A TOML file, or a dictionary of the same shape.
        envs: Gymnasium ids or `module:factory` names. Where the definition has environments,
            this picks some of them.
        methods: Names such as `"plain"` and `"default"`, or settings such as
            `"starts=uniform,gamma=0.9"`. Where the definition has methods, this picks some.
        out: The folder for the results and the report.
        store: The folder for the runs, which sweeps may share. By default, `store` in `out`.
        workers: Processes on this machine. By default one for each core; 1 is this process.
        scheduler: The address of a Dask scheduler, in place of `workers`.
        executor: Any `concurrent.futures.Executor`, in place of `workers`.
        batch: Seeds of a compiled environment to train as one program.
        quick: Apply the definition's `quick` tables.
        existing: Run nothing, and give the results of what is stored, by earlier code too.
        progress: Show a progress bar. By default, on a terminal alone.
        **settings: `seeds`, `first_seed`, `baseline`, `title`, a `measure` table, or any setting
            of `train`. They override the definition.
    """
    placement = parse(Placement, {"workers": workers, "scheduler": scheduler, "batch": batch})
    if sum(given is not None for given in (workers, scheduler, executor)) > 1:
        raise SurefootError("Give only one of `workers`, `scheduler` and `executor`.")
    overrides = {name: value for name, value in settings.items() if value is not None}
    check_layer(overrides, "top")
    whole = read_definition(definition)
    if "methods" not in whole:
        whole["methods"] = choose({}, methods or ["plain", "default"], "methods")
    whole.setdefault("envs", choose({}, envs or [], "envs"))
    whole["envs"], picked = _pick(whole, "envs", envs), _pick(whole, "methods", methods)
    share_gpu()
    groups = plan(whole, overrides, quick)
    folder = Path(out).expanduser()
    claim_folder(folder, groups)
    stored = Store(Path(store or folder / "store").expanduser().absolute())
    notes: list[str] = []
    if existing:
        groups, notes = as_stored(folder, groups, stored)
    else:
        remember_names(folder, groups)
    with progress_bar(progress) as tell:
        for stage, trials in () if existing else _stages(groups, picked, stored):
            missing, done = [trial for trial in trials if not stored.is_done(trial)], 0
            jobs = jobs_for(missing, placement.batch)
            total = sum(len(job.trials) for job in jobs)
            if jobs:
                tell(stage, 0, total)
            for job in run_jobs(jobs, stored, placement, executor):
                tell(stage, done := done + len(job.trials), total)
    title = parse_layout(whole | overrides).title + " (quick: too small to judge by)" * quick
    results = gather(title, groups, picked, stored, folder)
    results["notes"] += notes
    claim_folder(folder, groups)  # a file may have appeared meanwhile
    write_results(results, folder)
    write_report([folder], out=folder / "report.html")
    return results


def reproduce(
    name: str, *, out: RunLike = "runs/studies", quick: bool = False, **options: Any
) -> SweepResult:
    """Run a sweep that comes with Surefoot: a figure or table of the papers, or one of our results.

    Args:
        name: The study, such as `"main-job"` or `"endure-fig5"`.
        out: Studies in one folder share their runs. Each has a subfolder for its results.
        quick: A size that only shows that the study runs.
        **options: Those of `sweep`, such as `seeds`, `envs`, `workers` or `existing`.
    """
    definition, folder = study_file(name), Path(out)
    options = {"store": folder / "store"} | options
    return sweep(definition, out=folder / (name + "-quick" * quick), quick=quick, **options)


def _pick(whole: Layer, kind: str, names: Names) -> dict[str, Layer]:
    known = whole[kind]
    wanted = list(choose({}, names, "envs")) if names else list(known)
    for name in wanted:
        if name not in known:
            raise SurefootError(
                f"{name!r} is not among this sweep's {kind}.{suggestion(name, known)} "
                f"They are: {', '.join(known)}."
            )
    return {name: known[name] for name in wanted}


def _stages(
    groups: Mapping[str, Group], methods: Collection[str], store: Store
) -> Iterator[tuple[str, list[TrialSpec]]]:
    """The second stage is planned only once the first has run."""
    yield "Noise levels", [trial for group in groups.values() for trial in pilot_trials(group)]
    ready = filter(None, (with_levels(group, store) for group in groups.values()))
    yield "Trials", [t for g in ready for m in g.methods if m in methods for t in g.trials(m)]
