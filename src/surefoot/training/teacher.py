"""A user's controller drives a run's first steps, and a network learns to copy it."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Actions, Obs, PerMember, clip, stream
from surefoot.core.discrete import one_hot
from surefoot.core.fitting import Method, fit, logit_loss
from surefoot.core.networks import MLP, Actor, init_mlp, standardiser_of
from surefoot.core.records import Choice, Transitions, join
from surefoot.core.settings import Settings
from surefoot.core.spaces import Spaces
from surefoot.envs.copies import open_plant, perturbed_as_measured
from surefoot.envs.rollouts import draw_starts, record_episodes
from surefoot.envs.simulator import Simulator
from surefoot.evaluation.controllers import Controller, Driver

_NOISE = 0.05  # half-ranges, or the chance of a random action: a critic must see alternatives
_EPISODES = 10  # at least, so that it shows how to begin from many starts
_SHORTEST = 20
_RECALLED = 64  # observations that it is shown again, to tell whether it has a memory
_IMAGINED = 8192  # observations that it is asked about, at no cost in steps
_SPREAD = 0.7  # of those around visited ones, in deviations at most
_UPDATES, _BATCH = 4000, 128


class _Lessons(NamedTuple):
    obs: Obs
    action: Actions  # as the teacher asked for it, without the noise


def demonstrate(
    teacher: Controller,
    simulator: Simulator,
    settings: Settings,
    episodes: list[Transitions],
    taken: Callable[[int], None],
) -> Actor:
    """Add episodes from the environment's resets up to `teacher_steps`, and copy the teacher.

    `taken` is told of each batch's number of episodes, once they are in the list.
    """
    lessons = [_Lessons(rows.obs, rows.action) for rows in episodes]  # their noise averages out
    spaces, earlier = simulator.spaces, sum(len(rows.obs) for rows in episodes)
    rng = stream(settings.seed, "teacher", *[earlier] * bool(earlier))
    left = settings.teacher_steps - earlier
    longest = max(settings.teacher_steps // _EPISODES, _SHORTEST)
    with open_plant(simulator, _EPISODES, simulator.perturb, reads_state=True) as plant:
        driver = teacher.drive(perturbed_as_measured(plant, simulator, settings.noise_units))

        def noisy(obs: Obs, allowed: PerMember = None) -> Choice:
            action, member = driver(obs)
            lessons.append(_Lessons(obs, action))
            if spaces.discrete:
                random = rng.random((len(obs), 1)) < _NOISE
                action = np.where(random, spaces.random_actions(len(obs), rng, obs), action)
                return Choice(spaces.permitted(action, obs), member)
            return Choice(clip(action + _NOISE * rng.standard_normal(action.shape), -1, 1), member)

        while left:
            cut = min(longest, left)
            starts = draw_starts(simulator, min(driver.size, left // cut), rng, wide=False)
            batch = record_episodes(driver, noisy, starts.cut_at(cut))
            episodes += batch
            left -= len(join(batch).obs)
            taken(len(batch))
        seen = join(lessons)
        return _fit_copy(seen, _imagined(driver, seen, earlier, rng), spaces, settings, rng)


def _imagined(driver: Driver, seen: _Lessons, noisy: int, rng: np.random.Generator) -> _Lessons:
    """What a teacher with no memory does near the states that it visited, where a copy will stray.

    For any other, or one that refuses such observations, it is only what was seen. The first
    `noisy` lessons cannot tell which it is.
    """

    def ask(obs: Obs) -> Actions:
        driver.observe(np.zeros(1, int))
        return np.concatenate([driver(row[None]).action for row in obs])

    spaces, rows = driver.spaces, rng.integers(len(seen.obs), size=_IMAGINED)
    unit = seen.obs.std(0) * (spaces.sensed & ~spaces.one_hot) * rng.random((_IMAGINED, 1))
    near = np.float32(seen.obs[rows] + _SPREAD * unit * rng.standard_normal(unit.shape))
    with suppress(Exception):
        again = noisy + rows[:_RECALLED] % (len(seen.obs) - noisy)
        if np.allclose(ask(seen.obs[again]), seen.action[again], atol=1e-5):
            return _Lessons(near, ask(near))
    return seen


def _fit_copy(
    seen: _Lessons, imagined: _Lessons, spaces: Spaces, settings: Settings, rng: np.random.Generator
) -> Actor:
    """Behaviour cloning, on batches that are half of each."""
    normaliser, action = standardiser_of(seen.obs, spaces.one_hot), spaces.action
    obs, wanted = join([seen, imagined])
    targets = one_hot(wanted, action.coding) if spaces.discrete else (wanted + 1) / 2
    halves = (0, len(seen.obs)), (len(seen.obs), len(obs))
    batches = np.hstack([rng.integers(*half, (_UPDATES, _BATCH // 2)) for half in halves])
    net = init_mlp(rng, (spaces.obs_size, *settings.net_arch, action.size))
    net = fit(_CLONING, net, (normaliser(obs), np.float32(targets)), batches)
    if spaces.discrete:
        return Actor(normaliser, net, "argmax", factors=action.factors, masked=spaces.masked)
    return Actor(normaliser, net, "tanh")


def _cloning_loss(net: MLP, _: MLP, rows: tuple[Obs, Actions], __: None) -> jnp.ndarray:
    """The cross-entropy serves continuous actions too, as tanh(x) = 2 sigmoid(2x) - 1."""
    return logit_loss(2 * net(rows[0]), rows[1]).mean()


_CLONING = Method(_cloning_loss, learning_rate=5e-3, weight_decay=0.02)
