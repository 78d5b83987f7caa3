"""Perturbations, which wrap a `VectorEnv`. Where2Start names the four sensor noises.

Their rows hold what the policy saw and what it asked for. An episode's draws follow from its seed
alone, so controllers meet the same disturbances, and any episode can be repeated by itself.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from surefoot.core.arrays import Actions, Array, Obs, PerRow, stream
from surefoot.core.conditions import Levels
from surefoot.core.records import Starts, Transitions
from surefoot.envs.deviations import Deviations
from surefoot.envs.simulator import Simulator
from surefoot.envs.vector import Plant, VectorEnv, Wrapper

PUSH_RATE = 0.02  # at each step
_NUMBERS_AHEAD = 512  # that a copy draws at once


class Perturbation(Wrapper):
    """One kind. `level` has a row for each copy, and `draw` gives each its own random numbers."""

    kind: str
    plant: Plant  # beneath all wrappers
    levels_of: Callable[[Starts], PerRow]
    deviations: Callable[[], Deviations]

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.level = np.zeros((env.size, 1))
        self._rngs: dict[int, np.random.Generator] = {}
        self._used = np.zeros(env.size, int)
        self._ahead: Array = None

    def reset(self, envs: PerRow, starts: Starts) -> None:
        self.level[envs, 0], self._used[envs] = self.levels_of(starts), 0
        for index, seed in zip(envs.tolist(), starts.seed.tolist(), strict=True):
            self._rngs[index] = stream(seed, self.kind)
        self.env.reset(envs, starts)
        self.begin(envs, starts)

    def begin(self, envs: PerRow, starts: Starts) -> None:
        """Draw what holds for a whole episode."""

    def draw(self, envs: PerRow, width: int) -> tuple[Array, Array]:
        """Standard normal and uniform numbers, (envs, width). The width is always the same."""
        if self._ahead is None:
            self._ahead = np.zeros((self.size, _NUMBERS_AHEAD // width // 8 + 8, 2, width), "f4")
        shape, used = self._ahead[0, :, 0].shape, self._used[envs]
        for index in envs[used == 0].tolist():
            self._ahead[index, :, 0] = self._rngs[index].standard_normal(shape, np.float32)
            self._ahead[index, :, 1] = self._rngs[index].random(shape, np.float32)
        self._used[envs], numbers = (used + 1) % shape[0], self._ahead[envs, used]
        return numbers[:, 0], numbers[:, 1]


class Physics(Perturbation):
    """Each parameter is scaled by up to 1 ± level, once an episode."""

    def begin(self, envs: PerRow, starts: Starts) -> None:
        self.plant.vary(envs, self.level[envs, 0], starts.seed)


class Push(Perturbation):
    """Before some steps the state jumps, by normal noise of `level` deviations."""

    def step(self, envs: PerRow, actions: Actions) -> Transitions:
        if (hit := envs[self.draw(envs, 1)[1][:, 0] < PUSH_RATE]).size:
            unit = self.deviations().state
            noise = [self._rngs[index].standard_normal(len(unit)) for index in hit.tolist()]
            self.plant.push(hit, self.level[hit] * unit * noise)
        return self.env.step(envs, actions)


class _OfActions(Perturbation):
    def step(self, envs: PerRow, actions: Actions) -> Transitions:
        return self.env.step(envs, self.applied(envs, actions))._replace(action=actions)

    def applied(self, envs: PerRow, actions: Actions) -> Actions:
        raise NotImplementedError


class Actuator(_OfActions):
    """A gain within 1 ± level for the episode, then normal noise of `level` half-ranges.

    A discrete action is replaced by another, with the level as the chance.
    """

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._gain = np.ones((env.size, env.spaces.action_width))
        if not self.spaces.discrete:
            box = self.spaces.action
            self._rest = self.spaces.from_env(np.clip(0, *np.array([box.low, box.high])))

    def begin(self, envs: PerRow, starts: Starts) -> None:
        uniform = self.draw(envs, self.spaces.action_width + 1)[1][:, 1:]
        self._gain[envs] = 1 + self.level[envs] * (2 * uniform - 1)

    def applied(self, envs: PerRow, actions: Actions) -> Actions:
        (normal, uniform), level = self.draw(envs, actions.shape[1] + 1), self.level[envs]
        if count := self.spaces.action.categories:
            other = (actions + 1 + np.floor(uniform[:, 1:] * (count - 1))) % count
            return np.where(uniform[:, :1] < level, other, actions)
        moved = actions + (self._gain[envs] - 1) * (actions - self._rest) + level * normal[:, 1:]
        return moved.astype(np.float32)


class Delay(_OfActions):
    """Actions arrive `level` steps late. Until then, an episode's first action holds."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._sent = np.zeros((env.size, 1, env.spaces.action_width), np.float32)  # newest first
        self._age = np.zeros(env.size, int)

    def begin(self, envs: PerRow, starts: Starts) -> None:
        self._age[envs] = 0
        if (more := int(self.level.max()) + 1 - self._sent.shape[1]) > 0:
            self._sent = np.pad(self._sent, ((0, 0), (0, more), (0, 0)))

    def applied(self, envs: PerRow, actions: Actions) -> Actions:
        self._sent[envs] = np.concatenate([actions[:, None], self._sent[envs, :-1]], axis=1)
        late = np.minimum(self.level[envs, 0].astype(int), self._age[envs])
        self._age[envs] += 1
        return self._sent[envs, late]


class _OfSensors(Perturbation):
    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._obs = np.zeros((env.size, env.spaces.obs_size), np.float32)

    def begin(self, envs: PerRow, starts: Starts) -> None:
        self._obs[envs] = self._seen(envs, self.env.observe(envs))

    def observe(self, envs: PerRow) -> Obs:
        return self._obs[envs]

    def step(self, envs: PerRow, actions: Actions) -> Transitions:
        rows, obs = self.env.step(envs, actions), self._obs[envs]
        self._obs[envs] = next_obs = self._seen(envs, rows.next_obs)
        return rows._replace(obs=obs, next_obs=next_obs)

    def _seen(self, envs: PerRow, obs: Obs) -> Obs:
        return np.where(self.spaces.sensed, self.distorted(envs, obs), obs).astype(np.float32)

    def distorted(self, envs: PerRow, obs: Obs) -> Obs:
        raise NotImplementedError


class Bias(_OfSensors):
    """Each sensor is off for a whole episode, by normal noise of `level` deviations."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._offset = np.zeros_like(self._obs)

    def begin(self, envs: PerRow, starts: Starts) -> None:
        unit = self.deviations().obs * ~self.spaces.one_hot
        self._offset[envs] = self.level[envs] * unit * self.draw(envs, len(unit))[0]
        super().begin(envs, starts)

    def distorted(self, envs: PerRow, obs: Obs) -> Obs:
        return obs + self._offset[envs]


def _gaussian(obs: Obs, level: Array, units: Deviations, normal: Array, uniform: Array) -> Obs:
    """The level is the standard deviation."""
    return obs + level * units.noise * normal


def _cube(obs: Obs, level: Array, units: Deviations, normal: Array, uniform: Array) -> Obs:
    """Uniform in the cube whose half-side is the level."""
    return obs + level * units.noise * (2 * uniform[:, : obs.shape[1]] - 1)


def _ball(obs: Obs, level: Array, units: Deviations, normal: Array, uniform: Array) -> Obs:
    """Uniform in the ball whose radius is the level."""
    direction = normal / np.maximum(np.linalg.norm(normal, axis=1, keepdims=True), 1e-30)
    return obs + level * units.noise * uniform[:, :1] ** (1 / obs.shape[1]) * direction


def _dropout(obs: Obs, level: Array, units: Deviations, normal: Array, uniform: Array) -> Obs:
    """The level is the chance that a coordinate is replaced by a random value in its range."""
    share, chance = np.split(uniform, 2, axis=1)
    return np.where(chance < level, units.low + (units.high - units.low) * share, obs)


NOISE_OF = {"gaussian": _gaussian, "linf": _cube, "l2": _ball, "l0": _dropout}


class SensorNoise(_OfSensors):
    """Noise that is drawn anew for each observation."""

    def distorted(self, envs: PerRow, obs: Obs) -> Obs:
        size, sensed = obs.shape[1], self.spaces.sensed
        normal, uniform = self.draw(envs, 2 * size)
        noise = NOISE_OF[self.kind]
        return noise(obs, self.level[envs], self.deviations(), normal[:, :size] * sensed, uniform)


KINDS: dict[str, type[Perturbation]] = {  # from the plant outwards
    "physics": Physics,
    "push": Push,
    "actuator": Actuator,
    "delay": Delay,
    "bias": Bias,
    **dict.fromkeys(NOISE_OF, SensorNoise),
}


class RecentActions(Wrapper):
    """Shows a policy its latest actions, so that it can allow for those still on their way."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._recent = np.zeros((env.size, env.spaces.recent_size), np.float32)

    def reset(self, envs: PerRow, starts: Starts) -> None:
        self._recent[envs] = 0
        self.env.reset(envs, starts)

    def observe(self, envs: PerRow) -> Obs:
        return self.spaces.with_recent(self.env.observe(envs), self._recent[envs])

    def step(self, envs: PerRow, actions: Actions) -> Transitions:
        rows, before, fill = (
            self.env.step(envs, actions),
            self._recent[envs],
            self.spaces.with_recent,
        )
        self._recent[envs] = after = self.spaces.recent_after(before, actions)
        return rows._replace(obs=fill(rows.obs, before), next_obs=fill(rows.next_obs, after))


def why_not(kind: str, simulator: Simulator) -> str | None:
    """What a kind needs that the simulator lacks, and how to declare it."""
    space = simulator.state_space
    if kind == "physics" and simulator.parameters is None:
        return (
            "It needs the simulator's parameters. Name their attributes, as in "
            "Task(env, parameters=['mass', 'pump.lag']), or with --parameters."
        )
    if kind == "push" and (space is None or space.integer):
        return "It needs a `state_space` with real-valued coordinates."
    if kind == "bias" and simulator.spaces.one_hot[simulator.spaces.sensed].all():
        return "It needs real-valued observations."
    return None


def perturbed(
    plant: Plant,
    levels: Levels,
    deviations: Callable[[], Deviations],
    in_turn: bool = False,
    env: VectorEnv | None = None,
) -> VectorEnv:
    """`plant`, or its wrapper `env`, under all of `levels`, as a policy with its spaces meets it.

    Among several levels of a kind each episode draws one or, with `in_turn`, takes the next.
    """
    env = env or plant
    for kind in filter(levels.__contains__, KINDS):
        env = layer = KINDS[kind](env)
        layer.kind, layer.plant, layer.deviations = kind, plant, deviations
        given = levels[kind]
        layer.levels_of = partial(_next, iter(given)) if in_turn else partial(drawn, kind, given)
    return RecentActions(env) if plant.spaces.recent_actions else env


def drawn(kind: str, levels: Array, starts: Starts) -> PerRow:
    """The level that each episode's seed draws among those of a kind."""
    if len(levels) == 1:
        return levels[0]
    return [stream(seed, f"{kind} level").choice(levels) for seed in starts.seed.tolist()]


def _next(levels: Array, starts: Starts) -> PerRow:
    return np.fromiter(levels, float, len(starts.seed))
