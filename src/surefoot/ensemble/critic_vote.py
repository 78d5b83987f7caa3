"""Fitting the critic vote: each member's off-policy evaluation, a favourite and its margin."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Annotated

import jax
import numpy as np

from surefoot.core.arrays import Array, Obs, PerMember, PerRow
from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.errors import BadNumber
from surefoot.core.fitting import Method, fit
from surefoot.core.networks import MLP, Pool, action_features, init_mlp, standardiser_of
from surefoot.core.programs import on_device
from surefoot.core.pytrees import is_finite
from surefoot.core.records import Choice, Origin, Transitions, starts_at
from surefoot.core.results import ALONE
from surefoot.core.spaces import Spaces
from surefoot.ensemble.voting import CriticVote
from surefoot.envs.rollouts import rollout
from surefoot.envs.vector import VectorEnv, Wrapper
from surefoot.models.dynamics import ModelEnv, fit_dynamics
from surefoot.models.ope import Bellman, Critic, Evidence, error_bound, gather_evidence, td_loss
from surefoot.runs.run import Run

# The vote's heuristics, all of them.
# - Values are held within what logged rewards can add up to (`_bellman`). Actions that the log
#   does not cover would otherwise feed an error back without end.
# - The best of twenty noisy estimates is often a mistake, so one member is the favourite. One
#   that a trusted model chose acts alone. The last checkpoint gives way only beyond the critic's
#   own error (`_margin`): a small fixed margin lets the critic's mistakes cause falls.
# - With no failure in the log, risks say nothing, so value alone decides.
PRECISE = 0.25  # among joined runs none is the latest, so an error under this means no margin
CLEAR_GAIN = 0.2  # of the return; a little more is often just an earlier, less cautious member
TRUSTED_ERROR = 0.1  # in deviations: a model that misses held-out steps by more ranks no members
NOISE_LEVELS = np.linspace(0.2, 0.7, 6)  # in deviations; many members tie with clean sensors

_METHOD = Method(td_loss, learning_rate=3e-3, target_rate=0.05)
_HIDDEN = (64, 64)
_BATCH = 128
_MOST_ROWS = 200_000
_MOST_NUMBERS = 24_000_000  # held for the fit; a longer log is sampled
_MAX_GAMMA = 0.999
_FEWEST_ROWS = 200  # for a model
_LONGEST = 1500  # steps of an episode in the model
_EACH = len(NOISE_LEVELS)  # episodes from own resets, from the same with noise, and from any start
_EPISODES = 3 * _EACH


def fit_critic_vote(
    run: Run, pool: Pool, settings: EnsembleSettings, rng: np.random.Generator
) -> CriticVote:
    """The critic vote over `pool`, fitted on the run's log."""
    spaces, members, margin = run.manifest.spaces, len(pool), settings.switch_margin
    row_numbers = 2 * spaces.obs_size + (members + 1) * spaces.action_width + 4
    log = run.sample(min(_MOST_NUMBERS // row_numbers, _MOST_ROWS), rng)
    on_same_device = on_device().__enter__  # JAX keeps that choice for each thread
    with ThreadPoolExecutor(1, initializer=on_same_device) as other_core:
        wanted = settings.rehearsal and margin is None
        ranking = wanted and other_core.submit(_best_in_model, run, log, pool, rng.spawn(1)[0])
        gamma = min(run.trained_with.gamma, _MAX_GAMMA)
        typical = np.sqrt(np.mean(np.square(log.reward, dtype=np.float64))) or 1.0
        scaled = log._replace(reward=log.reward * np.float32(max(1 - gamma, 0.01) / typical))
        rows = gather_evidence(scaled, pool.propose, members)  # values come out near 1
        bellman = _bellman(scaled, gamma, settings.risk_gamma * np.eye(members))
        critic = _fit_critic(rows, bellman, spaces, settings.critic_updates, rng)
    best = ranking.result() if ranking else None
    if margin is None and best is None:
        sample = rng.integers(len(log.obs), size=1024)
        error = error_bound(critic, jax.tree.map(lambda column: column[sample], rows), bellman)
        margin = _margin(error, bellman, run.trained_with.joined)
    elif margin is not None and margin >= ALONE:  # as a summary states it
        margin = None
    tolerance = settings.risk_tolerance if log.failed.any() else 1.0
    favourite = members - 1 if best is None else best
    return CriticVote(critic, favourite, margin, tolerance, model_based=best is not None)


def _bellman(log: Transitions, gamma: float, carry: Array) -> Bellman:
    repeated, final = log.reward * ~log.terminated / (1 - gamma), log.reward * log.terminated
    ends = (float(pick(repeated, initial=0) + pick(final, initial=0)) for pick in (np.min, np.max))
    return Bellman(carry, gamma, *ends)


def _margin(error: float, bellman: Bellman, joined: bool) -> float | None:
    """None where no two risks or values differ by so much, and the others need not even run."""
    if error > max(1, bellman.highest - bellman.lowest):
        return None
    return 0.0 if joined and error < PRECISE else error


def _fit_critic(
    rows: Evidence, bellman: Bellman, spaces: Spaces, updates: int, rng: np.random.Generator
) -> Critic:
    obs, members, categories = rows.log.obs, len(bellman.carry), spaces.action.coding
    features = action_features(rows.log.action[:1], categories).shape[-1]
    net = init_mlp(rng, (spaces.obs_size, *_HIDDEN, 2 * features))
    # Every member's heads start alike, so that only their policies tell them apart.
    weight, bias = (np.repeat(0.1 * x[-1], members, axis=1) for x in (net.weights, net.biases))
    net = MLP((*net.weights[:-1], weight), (*net.biases[:-1], bias), layer_norm=True)
    critic = Critic(standardiser_of(obs, spaces.one_hot), net, members, categories)
    batches = rng.integers(len(obs), size=(updates, _BATCH), dtype=np.int32)
    if not is_finite(net := fit(_METHOD, net, rows, batches, (critic, bellman))):
        raise BadNumber("The vote's critic diverged. Build the ensemble with a lower `gamma`.")
    return replace(critic, net=net)


class _SharedNoise(Wrapper):
    """Sensor noise that is the same for every member. All episodes must begin at once."""

    def __init__(self, env: VectorEnv, noise: Annotated[Array, "steps episodes obs_size"]) -> None:
        super().__init__(env)
        self._noise = iter(noise.astype(np.float32))

    def observe(self, envs: PerRow) -> Obs:
        return super().observe(envs) + next(self._noise)[envs % _EPISODES]


def _best_in_model(run: Run, log: Transitions, pool: Pool, rng: np.random.Generator) -> int | None:
    """Model-based evaluation: the member that does best alone. None where no model is trusted.

    A discounted critic cannot see a slow drift, and a race is too short to.
    """
    spaces, steps = run.manifest.spaces, min(run.manifest.task.episode_cap, _LONGEST)
    if len(log.obs) < _FEWEST_ROWS or spaces.one_hot.any():
        return None
    model, error = fit_dynamics(log, spaces, rng)
    if not error <= TRUSTED_ERROR:
        return None

    def draw(wanted: PerRow) -> Obs:
        rows = rng.permutation(np.flatnonzero(wanted) if wanted.any() else len(wanted))
        return log.obs[np.resize(rows, _EACH)]

    own, anywhere = draw(log.origin == Origin.OWN), draw(log.origin != Origin.FOLLOWS)
    deviations = np.pad(NOISE_LEVELS, _EACH)[:, None] * model.normaliser.scale
    noise = deviations * rng.standard_normal((steps, *deviations.shape))
    starts = starts_at(np.tile(np.concatenate([own, own, anywhere]), (len(pool), 1)), rng)
    env = _SharedNoise(ModelEnv(model, spaces, len(starts.seed), steps), noise)
    owners = np.eye(len(pool), dtype=bool).repeat(_EPISODES, axis=1)
    played = rollout(env, partial(_each_alone, pool), starts, allowed=owners)
    failed, returns = (c.reshape(len(pool), -1, _EACH) for c in (played.failed, played.returns))
    return _safest_then_best(failed.sum(2), returns.mean(2))


def _each_alone(pool: Pool, obs: Obs, allowed: PerMember = None) -> Choice:
    """Each row's one allowed member acts, and no member sees another's rows, which are in order."""
    member = allowed.argmax(axis=0)
    place = np.arange(len(obs)) - np.searchsorted(member, member)
    grouped = np.zeros((len(pool), place.max() + 1, obs.shape[1]), np.float32)
    grouped[member, place] = obs
    parts = np.split(grouped, np.cumsum([len(stack.normaliser.mean) for stack in pool.stacks]))
    actions = np.concatenate([stack(own) for stack, own in zip(pool.stacks, parts, strict=False)])
    return Choice(actions[member, place], member)


def _safest_then_best(failures: Array, returns: Array) -> int | None:
    """Both are (members, groups). Each group breaks the ties of the one before.

    The last member stays unless, in some group, the best is safer or clearly gains. Where all fail
    in the first group, the model has usually drifted, and its order would be chance.
    """
    if failures[:, 0].all():
        return None
    left = np.ones(len(failures), bool)
    for failed, total in zip(failures.T, returns.T, strict=True):
        left &= failed == failed[left].min()
        left &= total == total[left].max()
    best = int(np.flatnonzero(left)[-1])
    gains = returns[best] - returns[-1] > CLEAR_GAIN * abs(returns[-1])
    return best if np.any(gains | (failures[best] < failures[-1])) else len(failures) - 1
