"""The critic that all learners share: a distribution of returns, and the risk of failure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from surefoot.core.arrays import Actions, Array, Obs, PerRow
from surefoot.core.discrete import one_hot
from surefoot.core.fitting import descend, init_opt_state, logit_loss
from surefoot.core.networks import MLP, Readout, init_mlp, safety_margin
from surefoot.core.protocols import Batch
from surefoot.core.settings import LearnerSettings

_HUBER_DELTA = 30.0  # in typical rewards: a failure's error must count in full
_FIRST_RISK_LOGIT = -2.0
_IMITATED_GAP = 0.02  # between the values of actions, where returns reach 5


def project(probabilities: Array, reward: PerRow, discount: PerRow, support: Array) -> Array:
    """The distribution of `reward + discount * Z` on the atoms, in linear time.

    Bellemare, Dabney and Munos (2017), eq. 7.
    The projected mass up to an atom is the slope, from it to the next, of the mean shortfall
    E[max(x - reward - discount Z, 0)]. That is linear between the moved atoms.

    Args:
        probabilities: (batch, atoms), of Z.
        reward: (batch,).
        discount: (batch,), from 0 to 1.
        support: (atoms,), a NumPy array.
    """
    atoms, gap = len(support), support[1] - support[0]
    below = np.triu(np.ones((atoms, atoms + 1), np.float32), 1)  # sums over the first k atoms
    mass, moment = probabilities @ below, probabilities @ (below * support[:, None])
    # A larger reward moves all mass to an end just the same, and would cost precision.
    reach = support[-1] - support[0]
    x, discount = support - jnp.clip(reward, -reach, reach)[:, None], discount[:, None]
    passed = (x / jnp.maximum(discount, 1e-12) - support[0]) / gap + 1
    count = jnp.clip(passed, 0, atoms).astype(jnp.int32)
    mass, moment = (
        jnp.take_along_axis(sums, count, axis=1, mode="promise_in_bounds")
        for sums in (mass, moment)
    )
    cumulative = jnp.diff(x * mass - discount * moment) / gap
    return jnp.diff(cumulative, prepend=jnp.float32(0), append=jnp.float32(1))


@jax.custom_vjp
def leashed(mean: Array, pull: Array) -> Array:
    """`mean`, whose gradient gains `pull` times the gradient's own typical size.

    With a pull of (action - replayed action) / r, the two cancel about r from the replayed action,
    whatever the values' scale. It is TD3+BC's term (Fujimoto and Gu, 2021), with r for its weight.
    """
    return mean


leashed.defvjp(
    lambda mean, pull: (mean, pull),
    lambda pull, slope: (slope + pull * jnp.sqrt(jnp.mean(slope**2)), jnp.zeros_like(pull)),
)


def imitating(out: Array, batch: Batch, settings: LearnerSettings) -> Array:
    """An actor's outputs, of which the means before the tanh are held to the replayed actions."""
    if not settings.imitation:
        return out
    mean, rest = jnp.split(out, [batch.action.shape[1]], axis=1)
    pull = batch.imitation * (jnp.tanh(mean) - batch.action)
    return jnp.concatenate([leashed(mean, pull), rest], axis=1)


class Critics(NamedTuple):
    """The critics and their targets."""

    nets: tuple[MLP, ...]
    targets: tuple[MLP, ...]
    opt_state: Any

    @property
    def updates(self) -> Array:
        """How many steps they have taken."""
        return optax.tree.get(self.opt_state, "count")


class Estimate(NamedTuple):
    """One critic's view of one action in each row."""

    logits: Array  # (batch, atoms)
    risk: Array  # (batch,) a logit; None without caution


def adam(settings: LearnerSettings) -> optax.GradientTransformation:
    """The optimiser of actors and critics alike."""
    optimiser = optax.adam(settings.learning_rate)
    if settings.algo == "dqn":
        optimiser = optax.chain(optax.clip_by_global_norm(settings.max_grad_norm), optimiser)
    return optax.flatten(optimiser)


def estimate(net: MLP, x: Obs, action: Actions) -> Estimate:
    """A continuous action is one of the critic's inputs. A discrete one picks its outputs."""
    assert net.readout is not None
    if net.weights[0].shape[0] > x.shape[1]:
        logits, risk = net.readout.split(net.outputs(jnp.concatenate([x, action], axis=-1)))
        return Estimate(logits[:, 0], None if risk is None else risk[:, 0])
    return of_action(net.readout, net.outputs(x), action)


def of_action(readout: Readout, outputs: Array, action: Actions) -> Estimate:
    """The estimate for one discrete action in each row.

    With factors, it is their outputs' mean, plus each chosen value's advantage within its factor.
    """
    logits, risk = readout.split(outputs)
    if factors := readout.factors:
        within = 1 / np.repeat(factors, factors).astype(np.float32)
        taken = within / len(factors) + one_hot(action, factors) - within
    else:
        taken = action == np.arange(readout.actions, dtype=np.float32)
    return Estimate(
        jnp.sum(logits * taken[..., None], axis=1),
        None if risk is None else jnp.sum(risk * taken, axis=1),
    )


@dataclass(frozen=True)
class CriticLearner:
    """Fits critics to a policy's next actions. Their targets move every `period` updates."""

    settings: LearnerSettings
    readout: Readout
    period: int

    def init(self, sizes: Sequence[int], count: int, rng: np.random.Generator) -> Critics:
        """Untrained critics with the given input and hidden widths, each equal to its target."""
        nets = tuple(self._first_net(sizes, rng) for _ in range(count))
        return Critics(nets, nets, init_opt_state(adam(self.settings), nets))

    def fit(
        self, critics: Critics, batch: Batch, following: Sequence[Estimate], pace: Array
    ) -> tuple[Critics, Array]:
        """One step towards the TD targets. `following` is the targets' view of the next action."""
        target, risk_target = self._td_targets(batch, following)

        def loss_of(nets: tuple[MLP, ...]) -> tuple[Array, Array]:
            own = [estimate(net, batch.x, batch.action) for net in nets]
            loss = sum(self._value_loss(logits, target) for logits, _ in own)
            total = loss
            if self.readout.risk:
                total += sum(logit_loss(risk, risk_target).mean() for _, risk in own)
            if self.settings.imitation and self.settings.algo == "dqn":
                total += self._imitation_loss(nets[0], batch)
            return total, loss

        gradient, loss = jax.grad(loss_of, has_aux=True)(critics.nets)
        nets, opt_state = descend(
            adam(self.settings), critics.nets, critics.opt_state, gradient, pace
        )
        if self.settings.weight_norm:
            nets = tuple(map(_unit_weights, nets))
        return Critics(
            nets, self.follow(nets, critics.targets, critics.updates + 1), opt_state
        ), loss

    def follow(self, nets: Any, targets: Any, updates: Array) -> Any:
        """Targets moved a share `tau` of the way to their networks, if that is due."""
        rate = jnp.where(updates % self.period == 0, np.float32(self.settings.tau), 0)
        return optax.incremental_update(nets, targets, rate)

    def merit(self, nets: Sequence[MLP], batch: Batch, action: Actions) -> Array:
        """What an actor climbs: the lowest critic's value, less the safety margin."""
        estimates = [estimate(net, batch.x, action) for net in nets]
        value = jnp.stack([self.readout.value(logits) for logits, _ in estimates]).min(axis=0)
        if not self.readout.risk:
            return value
        size = jax.lax.stop_gradient(jnp.abs(value).mean())
        margin = sum(safety_margin(risk, size) for _, risk in estimates) / len(estimates)
        return value - batch.caution * margin

    def _td_targets(self, batch: Batch, following: Sequence[Estimate]) -> tuple[Array, Array]:
        """The return's, from the critic of the lowest mean, and the risk's, from them all."""
        readout, (logits, _), *others = self.readout, *following
        for other, _ in others:
            lower = readout.value(other) < readout.value(logits)
            logits = jnp.where(lower[:, None], other, logits)
        if readout.atoms == 1:
            target = batch.reward + batch.discount * logits[:, 0]
        else:
            target = project(jax.nn.softmax(logits), batch.reward, batch.discount, readout.support)
        if not readout.risk:
            return target, None
        risk = sum(jax.nn.sigmoid(logit) for _, logit in following) / len(following)
        return target, batch.failed + batch.risk_discount * risk

    def _imitation_loss(self, net: MLP, batch: Batch) -> Array:
        """A discrete policy is its values, so the replayed action's is raised above the others'."""
        values = net(batch.x)
        taken = one_hot(batch.action, self.readout.factors or self.readout.actions)
        advantage = (values - values.mean(axis=1, keepdims=True)) / _IMITATED_GAP
        return _IMITATED_GAP * batch.imitation * logit_loss(advantage, taken).mean()

    def _value_loss(self, logits: Array, target: Array) -> Array:
        if self.readout.atoms > 1:
            return optax.softmax_cross_entropy(logits, target).mean()
        return optax.huber_loss(logits[:, 0], target, delta=_HUBER_DELTA).mean()

    def _first_net(self, sizes: Sequence[int], rng: np.random.Generator) -> MLP:
        readout = self.readout
        net = init_mlp(rng, (*sizes, readout.width), self.settings.layer_norm)
        if readout.atoms > 1:
            net.weights[-1][:] *= 0.03
            net.biases[-1][:] = 0
        if readout.risk:
            each = readout.atoms + 1
            net.biases[-1][:, readout.atoms :: each] = _FIRST_RISK_LOGIT / readout.common_gain
        net = replace(net, readout=readout)
        return _unit_weights(net) if self.settings.weight_norm else net


def _unit_weights(net: MLP) -> MLP:
    """Under normalisation a weight's length does nothing but slow its learning as it grows."""
    hidden = (w * (w * w).sum(axis=0) ** -0.5 for w in net.weights[:-1])
    return replace(net, weights=(*hidden, net.weights[-1]))


def action_critic(settings: LearnerSettings, period: int) -> CriticLearner:
    """The critic of a learner with continuous actions."""
    return CriticLearner(settings, Readout(1, settings.atoms, settings.caution > 0), period)
