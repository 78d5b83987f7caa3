"""`surefoot.replay`: one failure again, on a page of its own."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.core.arrays import Array, Obs
from surefoot.core.errors import SurefootError, explaining_memory
from surefoot.core.options import parse
from surefoot.core.protocols import FailureRule
from surefoot.core.results import Failure, Replayed
from surefoot.core.spaces import Spaces
from surefoot.core.state_space import StateSpace
from surefoot.core.stress_settings import ReplaySettings
from surefoot.core.wording import number
from surefoot.ensemble.voting import VoteFunction
from surefoot.envs.names import names_of
from surefoot.envs.physics import Parameters
from surefoot.envs.task import EnvLike
from surefoot.evaluation.bench import simulator_for
from surefoot.evaluation.filing import count_test_steps
from surefoot.evaluation.repeating import NO_RULE, Listed, Trace, find_failure, repeat
from surefoot.report.page import Section, is_replaceable, write_page
from surefoot.report.schema import Figure, Series
from surefoot.report.video import Camera
from surefoot.report.wording import conditions
from surefoot.runs.run import RunLike
from surefoot.safety.risk import read_risk_model

_MOST_CHARTS = 24  # of observations, and of actions
_MOST_STEPS = 2000  # in a chart
_ENDING = 20  # steps


@explaining_memory()
def replay(
    run: RunLike | Mapping[str, Any],
    failure: int = 0,
    out: RunLike = "replay.html",
    *,
    env: EnvLike | None = None,
    failure_rule: FailureRule | str | None = None,
    state_space: StateSpace | str | None = None,
    parameters: Parameters | Sequence[str] | str | None = None,
    vote: VoteFunction | str | None = None,
    **settings: Any,
) -> Replayed:
    """Repeat one failure, and draw it on one self-contained page.

    `"exact"` says whether the episode failed at the same step, in the same way.

    Args:
        run: A run, whose latest list of failures is meant. Or, for any controller, what
            `evaluate` or `stress` returned, or a JSON file of that.
        failure: Its place in the list, from 0.
        out: The page's file. Only an earlier page is replaced.
        env: The environment, needed unless it is a registered id. A `Task` can give names to
            the numbers of observations and actions.
        failure_rule: The failure rule, needed when it was a function.
        state_space: The state space, for wide starts and pushes in a simulator of your own.
        parameters: What `physics` scaled, in a simulator of your own.
        vote: The vote, needed when the run's was a function.
        **settings: `source` and `video`, of `surefoot.core.stress_settings.ReplaySettings`.
    """
    asked, page = parse(ReplaySettings, {"failure": failure, **settings}), Path(out).expanduser()
    if page.suffix.lower() not in (".html", ".htm") or not is_replaceable(page):
        raise SurefootError(
            f"{page} cannot take the page. Give `out` a file that ends in .html, and that is new "
            "or an earlier page of Surefoot's."
        )
    listed = find_failure(run, asked.failure, asked.source)
    task, controller = (
        listed.task(env, failure_rule, state_space, parameters),
        listed.controller(vote),
    )
    varied = any(spec.startswith("physics") for spec in listed.failure["perturb"])
    with simulator_for(listed.run, task, listed.setup["compiled"] and not varied) as simulator:
        if listed.setup["failure"] == "custom" != simulator.record.failure:
            raise SurefootError(NO_RULE)
        names, before = names_of(simulator), simulator.steps
        with Camera(simulator, listed.failure["step"], asked.video) as camera:
            trace = repeat(simulator, controller, listed, camera)
    video = camera.picture()
    section = _section(listed, asked.failure, trace, simulator.differs)
    section.pictures = [video] if video else []
    section.missing = [] if video else [f"There is no video. {camera.why_not}"]
    _draw(section, trace, _risks(listed, trace), simulator.spaces, *names)
    write_page([section], page)
    steps = simulator.steps - before + len(trace.members) * bool(simulator.jax_env)
    if listed.run and not simulator.differs:
        count_test_steps(listed.run, simulator, steps, 1)
    return {
        "out": str(page),
        "failure": listed.failure,
        "exact": trace.exact,
        "video": video is not None,
        "no_video_reason": camera.why_not,
        "steps": steps,
    }


def headline(failure: Failure, exact: bool) -> str:
    """Whether the failure came again."""
    where = f"at step {failure['step']:,}, with {conditions(failure)}"
    return f"It fails {where}." if exact else f"The failure {where}, did not repeat."


def _section(listed: Listed, index: int, trace: Trace, differs: str | None) -> Section:
    failure, steps = listed.failure, len(trace.members)
    repeated = "Exactly: the same step, and the same last observation."
    if not trace.exact:
        repeated = (
            f"No. This episode {'failed at' if trace.seen.failed[-1] else 'did not fail up to'} "
            f"step {steps:,}, and the charts show it. The simulator or the policy has changed, or "
            f"the simulator has chance in it that `reset(seed=...)` does not fix. {differs or ''}"
        )
    return Section(
        title=f"Failure {index} in {listed.setup['env']}",
        subtitle=f"Seen by {listed.source}" if listed.source else "",
        grade="poor" if trace.exact else "unknown",
        headline=headline(failure, trace.exact),
        findings={
            "Repeated": repeated,
            "Seed": str(failure["seed"]),
            "Return": f"{number(float(trace.seen.reward.sum()))} up to that step.",
        },
    )


def _risks(listed: Listed, trace: Trace) -> Array:
    """The delivered policy's risk is stated now. A guarded one's was taped."""
    model = listed.run and listed.setup["policy"] == "delivered" and read_risk_model(listed.run)
    return model(trace.seen.obs, trace.seen.action) if model else trace.risks


def _draw(
    section: Section,
    trace: Trace,
    risks: Array,
    spaces: Spaces,
    observation_names: Sequence[str],
    action_names: Sequence[str],
) -> None:
    figures, missing = section.figures, section.missing
    if np.isfinite(risks).any():
        note = (
            "The stated chance of failing soon. It is 1 outside the data that the model has seen."
        )
        figures.append(_chart("Risk", {"": risks}, 1, note))
    else:
        missing.append("This controller states no risk.")
    if (trace.members >= 0).any():
        note = "The checkpoint that acted. -1 is the fallback, or a blend of members."
        figures.append(_chart("Acting member", {"": trace.members}, 1, note, "scatter"))
    figures.append(_chart("Reward", {"": trace.seen.reward}, 1))
    rows = trace.seen, trace.true
    seen, true = (_values(spaces, np.concatenate([r.obs[:1], r.next_obs])) for r in rows)
    asked, applied = (spaces.to_env(r.action).reshape(len(r.action), -1) for r in rows)
    for what, names, pair, first in (
        ("observations", observation_names, {"seen": seen, "true": true}, 0),
        ("actions", action_names, {"asked for": asked, "applied": applied}, 1),
    ):
        figures += _charts(names, pair, first)
        if len(names) > _MOST_CHARTS:
            missing.append(
                f"Of {len(names):,} {what}, only the {_MOST_CHARTS} that changed most at the end."
            )
    if len(risks) > _MOST_STEPS:
        missing.append(f"The charts show the last {_MOST_STEPS:,} steps.")


def _values(spaces: Spaces, obs: Obs) -> Array:
    """Observations in the environment's own units, with a column for each number."""
    parts = (np.asarray(p.unflatten(spaces.block(obs, p))) for p in spaces.observation)
    return np.column_stack([values.reshape(len(obs), -1) for values in parts])


def _charts(names: Sequence[str], pair: Mapping[str, Array], first: int) -> Iterator[Figure]:
    """One for each column. The two sides are told apart only where they differ."""
    one, other = pair.values()
    change = abs(other[-_ENDING:].mean(0) - other.mean(0)) / (other.std(0) + 1e-30)
    for column in sorted(np.argsort(-change, kind="stable")[:_MOST_CHARTS]):
        lines = {label: values[:, column] for label, values in pair.items()}
        same = np.array_equal(one[:, column], other[:, column])
        yield _chart(names[column], {"": one[:, column]} if same else lines, first)


def _chart(
    title: str, lines: Mapping[str, Array], first: int, note: str = "", kind: Any = "lines"
) -> Figure:
    series = [
        Series(name, [*range(first, first + len(y))][-_MOST_STEPS:], y[-_MOST_STEPS:].tolist())
        for name, y in lines.items()
    ]
    return Figure(title, kind, "Step", series=series, note=note)
