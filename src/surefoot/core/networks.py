"""Networks as pytrees. Each works alone, or stacked along a leading member axis."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import Literal

import jax
import numpy as np

from surefoot.core.arrays import Actions, Array, Obs, Proposals, clip, namespace, sigmoid, softplus
from surefoot.core.discrete import Categories, greedy, one_hot
from surefoot.core.pytrees import Model, stacked, static

LARGEST_RETURN = 5.0  # rewards are scaled so that no discounted return seen is larger
SUPPORT = 6.0  # atoms span this on both sides of 0, which leaves room to do better
_MARGIN = 0.025  # of the values' size, for each unit of the risk's logit
_SAFE_LOGIT = -5.0  # a risk of 0.7%; below it, the margin fades
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: jax.nn.relu(x) if (xp := namespace(x)) is jax.numpy else xp.maximum(x, 0.0),
    "tanh": lambda x: namespace(x).tanh(x),
    "silu": lambda x: x * sigmoid(x),
    # The rest serve models that SB3 trained, with PyTorch's default constants.
    "elu": lambda x: namespace(x).where(x > 0, x, namespace(x).exp(-abs(x)) - 1),
    "leaky_relu": lambda x: namespace(x).maximum(x, 0.01 * x),
    "gelu": lambda x: x * _normal_cdf(x),
    "mish": lambda x: x * namespace(x).tanh(softplus(x)),
    "sigmoid": sigmoid,
    "softplus": softplus,
}


def safety_margin(risk_logit: Array, size: Array) -> Array:
    """What a risk costs at a caution of 1, where values are about `size`.

    It is linear in the logit, so halving a small risk is worth as much as halving a large one.
    """
    return _MARGIN * size * softplus(risk_logit - _SAFE_LOGIT)


class Readout(Model):
    """For each action that a critic judges: logits over `atoms` returns, then any risk logit.

    A single atom is the value itself.
    """

    actions: int = static()  # 1 where the action is an input
    atoms: int = static()
    risk: bool = static()
    caution: float = static(default=0.0)
    common_gain: float = static(default=1.0)  # amplifies what all actions share
    factors: tuple[int, ...] = static(default=())  # if `actions` counts the values of factors
    stored_as = "readout actions atoms risk caution common_gain factors"

    @property
    def width(self) -> int:
        """How many outputs the critic has."""
        return self.actions * (self.atoms + self.risk)

    @cached_property
    def support(self) -> Array:
        """The return that each atom stands for."""
        return np.linspace(-SUPPORT, SUPPORT, self.atoms, dtype=np.float32)

    def by_action(self, outputs: Array) -> Array:
        """The outputs with an axis for the actions, and with the gain applied."""
        shape = *outputs.shape[:-2], -1, self.actions, self.atoms + self.risk
        out = namespace(outputs).reshape(outputs, shape)
        if self.common_gain == 1:
            return out
        return out + (self.common_gain - 1) / self.actions * out.sum(axis=-2, keepdims=True)

    def split(self, outputs: Array) -> tuple[Array, Array]:
        """The returns' logits, (..., actions, atoms), and risk logits, (..., actions) or None."""
        out = self.by_action(outputs)
        return out[..., : self.atoms], out[..., -1] if self.risk else None

    def value(self, logits: Array) -> Array:
        """The mean return."""
        if self.atoms == 1:
            return logits[..., 0]
        xp = namespace(logits)
        weight = xp.exp(logits - logits.max(axis=-1, keepdims=True))
        return (weight * xp.asarray(self.support)).sum(axis=-1) / weight.sum(axis=-1)

    def __call__(self, outputs: Array) -> Array:
        """Each action's value, less its safety margin."""
        logits, risk = self.split(outputs)
        value = self.value(logits)
        if not self.caution:
            return value
        size = abs(value).sum(axis=-1, keepdims=True) / self.actions
        return value - self.caution * safety_margin(risk, size)


def _normal_cdf(x: Array) -> Array:
    """To single precision, as the array API has no erf. Abramowitz and Stegun, eq. 7.1.26."""
    xp, t, series = namespace(x), 1 / (1 + 0.3275911 * 0.5**0.5 * abs(x)), 0.0
    for coefficient in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + coefficient) * t
    tail = 0.5 * series * xp.exp(-0.5 * x * x)
    return xp.where(x > 0, 1 - tail, tail)


class MLP(Model):
    """Dense layers over a batch of rows. Weights are (..., inputs, outputs)."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]  # (..., 1, outputs)
    activation: str = static(default="relu")
    layer_norm: bool = static(default=False)
    readout: Readout | None = None  # a critic's, which turns its outputs into values
    stored_as = "mlp weights biases activation layer_norm readout"

    def __call__(self, x: Array) -> Array:
        return self.read(self.outputs(x))

    def read(self, outputs: Array) -> Array:
        """What the last layer's outputs stand for."""
        return self.readout(outputs) if self.readout else outputs

    def outputs(self, x: Array) -> Array:
        """The last layer's outputs."""
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            x = self.activate(x @ weight + bias)
        return x @ self.weights[-1] + self.biases[-1]

    def activate(self, x: Array) -> Array:
        """What follows each hidden layer. It has no parameters of its own."""
        if self.layer_norm:
            mean_square = (x * x).sum(axis=-1, keepdims=True) / x.shape[-1]
            x = x * (1 / namespace(x).sqrt(mean_square + 1e-5))
        return ACTIVATIONS[self.activation](x)


def init_mlp(rng: np.random.Generator, sizes: Sequence[int], layer_norm: bool = False) -> MLP:
    """A network drawn uniformly within 1/sqrt(fan_in), as PyTorch and so SB3 do."""

    def draw(fan_in: int, *shape: int) -> Array:
        return rng.uniform(-(fan_in**-0.5), fan_in**-0.5, shape).astype(np.float32)

    return MLP(
        weights=tuple(draw(fan_in, fan_in, fan_out) for fan_in, fan_out in pairwise(sizes)),
        biases=tuple(draw(fan_in, 1, fan_out) for fan_in, fan_out in pairwise(sizes)),
        layer_norm=layer_norm,
    )


class Normaliser(Model):
    """Standardises observations, then clips them to `limit`. Arrays are (..., 1, obs_size)."""

    mean: Array
    scale: Array
    limit: float = static(default=10.0)
    stored_as = "normaliser mean scale limit"

    def __call__(self, obs: Obs) -> Array:
        return clip((obs - self.mean) / self.scale, -self.limit, self.limit)


def identity_normaliser(obs_size: int) -> Normaliser:
    """A normaliser that changes nothing."""
    zeros = np.zeros((1, obs_size), np.float32)
    return Normaliser(zeros, zeros + 1, float(np.finfo(np.float32).max))


def standardiser(mean: Array, spread: Array, one_hot: Array) -> Normaliser:
    """A normaliser from measured statistics. One-hot and constant coordinates keep their scale."""
    constant = spread <= 1e-7 * np.abs(mean) + 1e-30  # one rounding step
    return Normaliser(
        np.where(one_hot, 0, mean).astype(np.float32)[None],
        np.where(one_hot | constant, 1, spread).astype(np.float32)[None],
    )


def standardiser_of(obs: Obs, one_hot: Array) -> Normaliser:
    """The normaliser that standardises a sample of observations."""
    return standardiser(obs.mean(0, np.float64), obs.std(0, np.float64), one_hot)


class Actor(Model):
    """A deterministic policy: one checkpoint, or a stack of them."""

    normaliser: Normaliser
    net: MLP
    head: Literal["argmax", "tanh", "clip"] = static()
    mean_limit: float | None = static(default=None)  # clips before the tanh
    bounds: Array = None  # (..., 2, action_width): where `clip` clips, if not at -1 and 1
    factors: tuple[int, ...] = static(default=())  # `argmax` picks a value for each
    masked: bool = static(default=False)  # it obeys the mask that ends the observation
    stored_as = "actor normaliser net head mean_limit bounds factors masked"

    def __call__(self, obs: Obs) -> Array:
        out = self.net(self.normaliser(obs))
        if self.head == "argmax":
            return greedy(out, self.factors, obs if self.masked else None)
        if self.head == "clip":
            if self.bounds is None:
                return clip(out, -1.0, 1.0)
            return clip(out, self.bounds[..., :1, :], self.bounds[..., 1:, :])
        if self.mean_limit is not None:
            out = clip(out, -self.mean_limit, self.mean_limit)
        return namespace(out).tanh(out)


class Pool(Model):
    """Checkpoints in order. Neighbours of one architecture are stacked and run as one product."""

    stacks: tuple[Actor, ...]
    stored_as = "pool stacks"

    @staticmethod
    def of(actors: Sequence[Actor]) -> "Pool":
        """A pool of the given single actors."""

        def architecture(actor: Actor) -> object:
            return jax.tree.structure(actor), [leaf.shape for leaf in jax.tree.leaves(actor)]

        groups = groupby(actors, architecture)
        return Pool(tuple(stacked(group) for _, group in groups))

    def __len__(self) -> int:
        return sum(stack.normaliser.mean.shape[0] for stack in self.stacks)

    def actors(self) -> list[Actor]:
        """The members, unstacked."""
        return [
            jax.tree.map(lambda leaf, index=index: leaf[index], stack)
            for stack in self.stacks
            for index in range(len(stack.normaliser.mean))
        ]

    def propose(self, obs: Obs) -> Proposals:
        """Every member's action."""
        proposals = [stack(obs) for stack in self.stacks]
        return proposals[0] if len(proposals) == 1 else namespace(obs).concat(proposals, axis=0)


class Agent(Model):
    """A model in training, as start selectors see it.

    `net` maps normalised observations to Q-values (`q`), an action before its tanh
    (`deterministic`), the mean and log deviation of that action (`gaussian`), or a state's value
    (`value`). Critics take the normalised observation followed by the action.
    """

    normaliser: Normaliser
    net: MLP
    critics: tuple[MLP, ...]
    kind: Literal["q", "deterministic", "gaussian", "value"] = static()


def lowest_q(critics: Sequence[MLP], x: Array, action: Actions) -> Array:
    """The most pessimistic critic's value of each row."""
    xp = namespace(action)
    joined = xp.concat([x, action], axis=-1)
    lowest = critics[0](joined)
    for critic in critics[1:]:
        lowest = xp.minimum(lowest, critic(joined))
    return lowest[..., 0]


def split_gaussian(out: Array) -> tuple[Array, Array]:
    """A Gaussian policy's mean and log deviation, the latter within SB3's limits."""
    width = out.shape[-1] // 2
    return out[..., :width], clip(out[..., width:], -20.0, 2.0)


def action_features(actions: Actions, categories: Categories) -> Array:
    """One-hot for discrete actions; 1, a and a² for continuous ones."""
    xp = namespace(actions)
    if categories:
        return one_hot(actions, categories)
    one = 0 * xp.sum(actions, axis=-1, keepdims=True) + 1  # `ones_like` hides its shape from ONNX
    return xp.concat([one, actions, actions * actions], axis=-1)
