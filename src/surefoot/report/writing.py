"""`surefoot.write_report`, and the files that `train` leaves in a run."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from surefoot.core.errors import SurefootError, explaining_memory
from surefoot.core.options import parse
from surefoot.core.protocols import FailureRule
from surefoot.core.report_settings import ReportSettings
from surefoot.core.state_space import StateSpace
from surefoot.envs.identity.reopening import reopen_simulator
from surefoot.envs.physics import Parameters
from surefoot.envs.simulator import Simulator
from surefoot.envs.task import EnvLike, Task
from surefoot.report import metrics, stored_figures
from surefoot.report.fresh_figures import FreshEpisodes
from surefoot.report.page import Section, is_replaceable, write_page
from surefoot.report.privacy import short_names
from surefoot.report.schema import RESULTS, Figure, read_results
from surefoot.report.sections import overview, run_section
from surefoot.report.stored_figures import Source, starts_over_scores
from surefoot.runs.run import Run, RunLike
from surefoot.runs.verdict.evidence import well_formed
from surefoot.runs.writer import RunWriter

Maker = Callable[[Source], Iterator[Figure]]
_WORTH_CURVES = 10  # seconds


class SectionContents(TypedDict):
    """What the page shows of one run or sweep."""

    title: str
    figures: list[str]  # their titles
    missing: list[str]  # why others are not shown


class ReportResult(TypedDict):
    """What `write_report` returns."""

    out: str  # the page's path
    steps: int  # that its fresh episodes took
    sections: list[SectionContents]


@explaining_memory()
def write_report(
    paths: RunLike | Iterable[RunLike],
    out: RunLike = "report.html",
    *,
    env: EnvLike | None = None,
    failure: FailureRule | str | None = None,
    state_space: StateSpace | str | None = None,
    parameters: Parameters | Sequence[str] | str | None = None,
    **settings: Any,
) -> ReportResult:
    """Write one self-contained page about runs or sweeps.

    Where a run's simulator is at hand, some figures come from fresh episodes. Those are test
    steps, and enter the run's ledger as evaluation.

    Args:
        paths: The folder of a run or a sweep, or several.
        out: The page's file.
        env: The environment, when the runs did not come from a registered id.
        failure: The failure rule, when the runs' was a function.
        state_space: The state space, for wide starts in a simulator of your own.
        parameters: What `physics` scales, where the runs trained under it.
        **settings: Any field of `surefoot.core.report_settings.ReportSettings`, such as `steps`.
    """
    asked, page = parse(ReportSettings, settings), Path(out).expanduser()
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise SurefootError(f"{page} is no name for a page. Give `out` a file that ends in .html.")
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not listed:
        raise SurefootError("Name at least one run or sweep.")
    folders = [Path(path).expanduser() for path in listed]
    opened = {name: _open(f, name) for name, f in zip(short_names(folders), folders, strict=True)}
    if not is_replaceable(page):
        raise SurefootError(f"{page} is no page of Surefoot's. Move it, or name another `out`.")
    runs = {name: item for name, item in opened.items() if isinstance(item, Run)}
    for run in runs.values() if asked.tensorboard else ():
        metrics.write_events(run)
        metrics.write_csv(run)
    task = Task(env, failure, state_space, parameters=parameters)
    sections, steps = [], 0
    for name, item in opened.items():
        if isinstance(item, Run):
            item, taken = _full_section(item, name, task, asked)
            steps += taken
        sections.append(item)
    write_page([overview(runs), *sections] if len(runs) > 1 else sections, page)
    contents: list[SectionContents] = [
        {"title": s.title, "figures": [figure.title for figure in s.figures], "missing": s.missing}
        for s in sections
    ]
    return {"out": str(page), "steps": steps, "sections": contents}


def leave_report(run: Run, seconds: float = 0) -> None:
    """Write `report.html` and `metrics.csv` in a run, from its manifest alone.

    Matplotlib takes half a second, so curves are drawn only after a job of enough `seconds`.
    """
    section = run_section(run, *short_names([run.path]))
    if seconds > _WORTH_CURVES:
        section.figures = list(stored_figures.training_curves(Source(run)))
    section.missing = ["For all the figures, run: surefoot report RUN"]
    if is_replaceable(page := run.path / "report.html"):
        write_page([section], page)
    metrics.write_csv(run)


def _open(folder: Path, name: str) -> Run | Section:
    """A run, or a sweep's finished section."""
    if (folder / RESULTS).is_file():
        results = read_results(folder)
        parts = ("title", "tables", "figures", "failed", "notes")
        return Section(subtitle=name, **{part: getattr(results, part) for part in parts})
    with well_formed(run := Run(folder)):
        run_section(run)
    return run


def _figures(
    source: Source, fresh: FreshEpisodes | None, space: StateSpace | None
) -> tuple[list[Figure], list[str]]:
    """The figures that can be made, in the page's order, and why the others cannot."""
    can_fail = source.run.manifest.task.failure != "none"
    failing_episode = fresh.failing_episode if fresh else stored_figures.logged_failure
    makers: dict[str, Maker | None] = {
        "Learning curves": fresh.learning_curves if fresh else None,
        "Training curves": stored_figures.training_curves,
        "Starts": partial(starts_over_scores, space=space),
        "Who acts where": stored_figures.who_acts,
        "Diversity": stored_figures.diversity,
        "Failing starts": fresh.failure_map if fresh and can_fail else None,
        "A failing episode": failing_episode if can_fail else None,
        "Calibration": stored_figures.calibration if can_fail else None,
        "Sensor noise": stored_figures.noise_curves,
    }
    figures: list[Figure] = []
    absent: dict[str, list[str]] = {}
    for name, maker in makers.items():
        try:
            figures += maker(source) if maker else ()
        except SurefootError as error:
            absent.setdefault(str(error), []).append(name)
    return figures, [f"{', '.join(names)}. {reason}" for reason, names in absent.items()]


def _full_section(run: Run, name: str, task: Task, settings: ReportSettings) -> tuple[Section, int]:
    """A run's section with every figure that the settings allow, and the steps that it took."""
    source = Source(run, settings.axes)
    simulator, absent = _simulator(run, task) if settings.steps else (None, "--steps is 0.")
    fresh = FreshEpisodes(source, simulator, settings) if simulator else None
    with closing(simulator) if simulator else nullcontext():
        figures, missing = _figures(source, fresh, simulator.state_space if simulator else None)
    if fresh is None:
        missing.append(f"Figures from fresh episodes. {absent}")
    elif simulator and fresh.steps:
        # A run that is read-only, or still in training, is reported all the same.
        with suppress(SurefootError, OSError), RunWriter(run) as writer:
            if writer.manifest.status != "training":
                writer.count("evaluation", fresh.steps, fresh.resets)
                writer.count_check(simulator)
                writer.commit()
                run = writer.run
    section = run_section(run, name)
    section.figures, section.missing = figures, missing
    if fresh:
        section.notes.append(f"This page's figures took {fresh.steps:,} test steps.")
    return section, fresh.steps if fresh else 0


def _simulator(run: Run, task: Task) -> tuple[Simulator | None, str]:
    """The run's simulator, or why there is none. One that the user declares must open."""
    try:
        return reopen_simulator(run.manifest, task), ""
    except SurefootError as error:
        if task != Task(None):  # type: ignore[arg-type]
            raise
        return None, str(error)
