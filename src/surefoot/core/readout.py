"""What a critic's outputs mean: a distribution of returns, and a risk of failure."""

from functools import cached_property

import numpy as np

from surefoot.core.arrays import Array, namespace
from surefoot.core.model import Model, static

LARGEST_RETURN = 5.0  # rewards are scaled so that no discounted return seen is larger
SUPPORT = 6.0  # atoms span this on both sides of 0, which leaves room to do better
_MARGIN = 0.025  # of the values' size, for each unit of the risk's logit
_SAFE_LOGIT = -5.0  # a risk of 0.7%; below it, the margin fades


def softplus(x: Array) -> Array:
    """log(1 + exp(x)), in a form that cannot overflow."""
    xp = namespace(x)
    return xp.maximum(x, 0.0) + xp.log(1 + xp.exp(-abs(x)))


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
