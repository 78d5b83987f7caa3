"""`ChooseStarts`: Surefoot's start selectors, around any Gymnasium environment."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.conditions import NOISES, Specs, parse_perturb
from surefoot.core.errors import SurefootError
from surefoot.core.imports import split_functions
from surefoot.core.networks import Agent
from surefoot.core.options import parse
from surefoot.core.protocols import FailureRule
from surefoot.core.records import Origin, Starts, own_starts, take
from surefoot.core.settings import LearnerSettings, PerturbSettings, Settings, StartSettings
from surefoot.core.spaces import Spaces
from surefoot.core.state_space import StateSpace
from surefoot.data.episodes import History
from surefoot.ensemble.rebuild import refuse_idle
from surefoot.envs.checker import Checked, check_or_drop
from surefoot.envs.copies import check_kinds, perturbed_as_measured
from surefoot.envs.inspection import wrappers
from surefoot.envs.physics import Parameters
from surefoot.envs.simulator import Outcome, Simulator
from surefoot.envs.spaces import centre_sensors
from surefoot.envs.task import EnvLike, Task, open_simulator
from surefoot.envs.vector import GymVectorEnv
from surefoot.sb3.rows import pack, unpack
from surefoot.sb3.tasks import MONITORS, Description, as_registered
from surefoot.starts.choose import make_selector, next_starts
from surefoot.starts.context import StartContext
from surefoot.training.opening import idle_settings

_QUEUE_STEPS = 256  # starts that were chosen longer ago are stale
_UNFILED_ROWS = 4096
_OWN_RESET = own_starts(1, 0, stream(0, "unused"))
_ONLY = np.zeros(1, int)
ROW = "surefoot_row"  # in `info`, until the recorder takes it out


class Briefing(NamedTuple):
    """What the recorder tells each wrapper about the training."""

    agent: Agent | None
    gamma: float
    progress: float
    progress_per_step: float


class _NoModel(SurefootError):
    """A selector asked for the model before any recorder gave one."""


class _Overheard(gym.Wrapper):
    """Lets `Simulator` drive the environment while the learner's arguments and results pass."""

    arguments: dict[str, Any]
    result: Any

    def reset(self, **_: Any) -> Any:
        self.result = self.env.reset(**self.arguments)
        return self.result

    def step(self, action: Any) -> Any:
        self.result = self.env.step(action)
        return self.result


class _Cut(gym.Wrapper):
    """Truncates when told to. It lies beneath any monitor, which logs only the ends it sees."""

    now = False

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = result = self.env.step(action)
        return (obs, reward, terminated, truncated or not terminated, info) if self.now else result


class ChooseStarts(gym.Wrapper):
    """Starts training episodes where a selector chooses. Apply it last, to each environment.

    A `Recorder` on the same training hands it the model. When that training ends, the environment
    goes back to its own resets and loses its perturbations, so that evaluating on it is fair.

    Args:
        env: The environment; or an id, a factory or a `Task`, as `surefoot.train` takes.
        failure: `"terminated"`, `"none"`, or a function. Known environments have theirs built in.
        state_space: How to read, set and bound the simulator's state.
        perturb: `KIND:LEVEL`, once or as a list, as for `surefoot.train`.
        noise_units: `"raw"` or `"spread"`, for the sensor noises among those.
        parameters: What `physics` scales, as for `Task`.
        **settings: Any field of `surefoot.core.settings.StartSettings`, such as `starts`,
            `own_share` or `episode_cut`. `starts` may also be a selector of your own.
    """

    def __init__(
        self,
        env: EnvLike,
        *,
        failure: FailureRule | str | None = None,
        state_space: StateSpace | str | None = None,
        perturb: Specs = None,
        noise_units: str | None = None,
        parameters: Parameters | Sequence[str] | None = None,
        **settings: Any,
    ) -> None:
        if hasattr(env, "num_envs"):
            raise SurefootError(
                "ChooseStarts wraps one environment, not a vector of them. "
                "Use make_vec_env(..., wrapper_class=ChooseStarts)."
            )
        task = Task(env, failure, state_space, parameters=parameters)
        simulator = open_simulator(task, compiled=False)
        super().__init__(simulator.env)
        given, functions = split_functions(settings)
        self._settings = parse(StartSettings, given)
        self._conditions = parse(PerturbSettings, {"perturb": perturb, "noise_units": noise_units})
        asked = Settings(caution=0, **vars(self._settings), **vars(self._conditions))
        refuse_idle(idle_settings(asked, simulator))
        simulator.perturb = parse_perturb(asked.perturb)
        sets_state = asked.starts != "env" or "push" in simulator.perturb
        self._checked = _check_unseen(simulator, sets_state)
        check_kinds(simulator.perturb, simulator)
        self._selector = make_selector(
            self._settings, simulator.state_space, functions.get("starts")
        )
        self._simulator, self._record = simulator, as_registered(simulator)
        monitors = [layer for layer in wrappers(self.env) if type(layer).__name__ in MONITORS]
        self._cut = _Cut(monitors[-1].env if monitors else self.env)
        if monitors:
            monitors[-1].env = self._cut
        self._applies_cap = not isinstance(env, gym.Env)  # an instance brings its own limit
        simulator.env = self._overheard = _Overheard(simulator.env)
        self._history, self._seed = History(), secrets.randbits(63)
        self._briefing, self._briefed_at = Briefing(None, LearnerSettings.gamma, 0.0, 0.0), 0
        self._queue: Starts | None = None
        self._queued_at = self._steps = 0
        self._unfiled: list[bytes] = []
        self._recorded = self._resting = self._begun = self._perturbing = False
        self._perturbed: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Reset as asked, then move to the chosen start, beneath all inner wrappers."""
        self._overheard.arguments = {"seed": seed, "options": options}
        if seed is not None:
            self._seed, self._queue = seed, None
        start = _OWN_RESET if self._resting else self._next_start()
        chosen, self._begun = bool(start.chosen[0]), True
        self._perturbing = bool(self._simulator.perturb) and not self._resting
        if self._perturbing:
            self._obs = self._reset_perturbed(start)
        else:
            self._obs = self._simulator.reset(0, start.state[0] if chosen else None)
        self._opening = Origin.CHOSEN if chosen else Origin.OWN, start.score[0]
        self._steps_left = int(start.cut[0])
        if self._applies_cap:
            self._steps_left = min(self._steps_left, self._record.episode_cap)
        raw, info = self._overheard.result
        return self._seen(raw, self._obs), info

    def _reset_perturbed(self, start: Starts) -> Array:
        simulator = self._simulator
        if self._perturbed is None:
            plant = GymVectorEnv(simulator, reads_state=True)
            self._perturbed = perturbed_as_measured(plant, simulator, self._conditions.noise_units)
        seed = stream(self._seed, "perturbations", self._steps).integers(2**31, size=1)
        self._perturbed.reset(_ONLY, start._replace(seed=seed))
        return self._perturbed.observe(_ONLY)[0]

    def _step(self, action: Any) -> Outcome:
        if not self._perturbing:
            return self._simulator.step(action)
        row = self._perturbed.step(_ONLY, self._simulator.spaces.from_env(np.asarray(action)))
        return Outcome(*(getattr(row, name)[0] for name in Outcome._fields))

    def _seen(self, raw: Any, obs: Array) -> Any:
        distorted = self._perturbing and self._simulator.perturb.keys() & {"bias", *NOISES}
        return self._simulator.spaces.unflatten(obs[None])[0] if distorted else raw

    def close(self) -> None:
        """Put back any parameters that were scaled, and close the environment."""
        self._simulator.restore()
        super().close()

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Step as the environment does. A selector's cut is a truncation."""
        if not self._begun:
            raise gym.error.ResetNeeded("Call reset before step.")
        state, taken = self._simulator.state(), np.array(action)
        self._steps_left -= 1
        self._cut.now = cut = self._steps_left <= 0
        try:
            next_obs, reward, terminated, _, failed = self._step(action)
        finally:
            self._cut.now = False
        raw, _, _, truncated, info = self._overheard.result
        truncated = bool(truncated or (cut and not terminated))
        if not self._resting:
            scalars = reward, terminated, truncated and not terminated, failed, *self._opening
            self._unfiled.append(pack(self._obs, next_obs, taken, scalars, state))
            if self._recorded:  # at once, for Ctrl-C ends a worker before anyone can ask it
                info = {**info, ROW: self._unfiled[-1]}
            self._steps += 1
            if len(self._unfiled) >= _UNFILED_ROWS:
                self._file()
            self._opening = Origin.FOLLOWS, np.nan
        self._obs = next_obs
        return self._seen(raw, next_obs), float(reward), bool(terminated), truncated, info

    # The recorder calls the next four through `VecEnv.env_method`, perhaps from another process.

    def surefoot_attach(self) -> Description:
        """Begin sending rows to a recorder, and describe the task."""
        self._file()
        self._recorded, self._resting = True, False
        if self._begun and self._opening[0] == Origin.FOLLOWS:
            self._opening = Origin.RESUMES, np.nan
        simulator, checked = self._simulator, self._checked
        self._checked = Checked(checked.state_size)  # its steps are to be counted once
        settings = asdict(self._settings) | asdict(self._conditions)
        return Description(self._record, simulator.variant, simulator.spaces, settings, checked)

    def surefoot_brief(self, briefing: Briefing) -> None:
        """Take the model as it stands."""
        self._briefing, self._briefed_at, self._queue = briefing, self._steps, None

    def surefoot_read_like(self, run: Spaces) -> None:
        """Take the run's centre, which may be another copy's."""
        own = self._simulator.spaces
        self._simulator.spaces = spaces = own.read_like(run)
        if self._begun:
            self._obs = np.float32(self._obs + (own.centre - spaces.centre))

    def surefoot_detach(self) -> None:
        """Training is over: go back to the environment's own resets."""
        self._recorded, self._resting, self._perturbing = False, True, False
        self._simulator.restore()

    def _file(self) -> None:
        if self._unfiled:
            self._history.add(unpack(self._unfiled, self._simulator.spaces))
            self._unfiled = []

    def _next_start(self) -> Starts:
        stale = self._steps - self._queued_at > _QUEUE_STEPS
        if self._queue is None or not len(self._queue.seed) or stale:
            self._queue, self._queued_at = self._choose(), self._steps
        start, self._queue = take(self._queue, slice(1)), take(self._queue, slice(1, None))
        return start

    def _choose(self) -> Starts:
        self._file()  # SB3 resets before any callback sees the episode's last step
        simulator, briefing = self._simulator, self._briefing
        since = self._steps - self._briefed_at
        context = StartContext(
            settings=self._settings,
            spaces=simulator.spaces,
            state_space=simulator.state_space,  # type: ignore[arg-type]
            state_size=self._checked.state_size,
            history=self._history,
            agent=self._agent,
            progress=min(1.0, briefing.progress + since * briefing.progress_per_step),
            gamma=briefing.gamma,
            episode_cap=simulator.record.episode_cap,
            seed=self._seed,
            rng=stream(self._seed, "starts", self._steps),
        )
        try:
            return next_starts(self._selector, context)
        except _NoModel:
            if self._steps:
                raise
            return _OWN_RESET  # SB3's first reset precedes its callbacks

    def _agent(self) -> Agent:
        if self._briefing.agent is None:
            raise _NoModel(
                f"starts={self._settings.starts!r} scores states with the model, which a recorder "
                "hands over. Pass callback=surefoot.sb3.Recorder(out) to `learn`. ARS has no value "
                "function to score with, so use starts='auto' there."
            )
        return self._briefing.agent


def _check_unseen(simulator: Simulator, sets_state: bool) -> Checked:
    """Try the sensors and state space. Seeded resets must not leave unseeded environments alike."""
    base = simulator.base
    generator = base._np_random, base._np_random_seed
    centre_sensors(simulator)
    checked = check_or_drop(simulator) if sets_state and simulator.state_space else Checked(0)
    base._np_random, base._np_random_seed = generator
    return checked._replace(steps=simulator.steps, resets=simulator.resets)
