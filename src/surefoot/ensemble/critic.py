"""The critic vote: among the members near the lowest risk, the one of highest value acts."""

import numpy as np

from surefoot.core.arrays import Array, namespace, sigmoid
from surefoot.core.model import Model, static
from surefoot.core.networks import MLP, Normaliser
from surefoot.core.records import Choice
from surefoot.ensemble.voting import Ensemble, highest, single

ALWAYS = 1e6  # a margin that no estimate overcomes


def action_features(actions: Array, categories: int) -> Array:
    """One-hot for discrete actions; 1, a and a² for continuous ones."""
    xp = namespace(actions)
    if categories:
        return xp.astype(actions == xp.arange(categories, dtype=xp.float32), xp.float32)
    one = 0 * xp.sum(actions, axis=-1, keepdims=True) + 1  # `ones_like` hides its shape from ONNX
    return xp.concat([one, actions, actions * actions], axis=-1)


class Critic(Model):
    """Each member's risk and value of an action, from one pass over the observation.

    The network gives coefficients of `action_features`, so its cost does not grow with the
    number of actions that it judges.
    """

    normaliser: Normaliser
    net: MLP
    members: int = static()
    categories: int = static()

    def __call__(self, obs: Array, actions: Array) -> tuple[Array, Array]:
        """Risk logits and values, each (batch, members), of (batch, members or 1, width)."""
        xp = namespace(obs)
        features = action_features(actions, self.categories)
        count = features.shape[-1]
        out = xp.reshape(self.net(self.normaliser(obs)), (-1, count, 2, self.members))
        # XLA runs this sum of slices twice as fast as a reduction over the short axis.
        heads: Array = sum(out[:, k, ...] * features[:, None, :, k] for k in range(count))
        return heads[:, 0, :], heads[:, 1, :]


class CriticVote(Model):
    """Generalised policy improvement over the checkpoints, with risk before value.

    Of twenty noisy estimates the best is often a mistake, so one member is the favourite. It
    gives way only to a member that is safer, or more valuable, by a margin.
    """

    critic: Critic
    bonus: Array  # (members, 1): the margin for the favourite, and 0 for the rest
    tolerance: float = static()  # 1 ranks by value alone
    rehearsed: bool = static(default=False)

    def judge(self, obs: Array, proposals: Array) -> tuple[Array, Array]:
        """Each member's risk logit and value of its own proposal: (members, batch)."""
        logit, value = self.critic(obs, namespace(obs).permute_dims(proposals, (1, 0, 2)))
        return logit.T, value.T

    def __call__(self, obs: Array, proposals: Array, allowed: Array) -> Choice:
        xp = namespace(obs)
        logit, value = self.judge(obs, proposals)
        risk = sigmoid(logit) if allowed is None else xp.where(allowed, sigmoid(logit), xp.inf)
        safe = risk - self.bonus <= risk.min(axis=0) + self.tolerance
        return highest(value + self.bonus, proposals, safe)


def favouring(favourite: int, members: int, margin: float) -> Array:
    """A `CriticVote`'s bonus."""
    return np.where(np.arange(members) == favourite, margin, 0).astype(np.float32)[:, None]


def without_idle_members(ensemble: Ensemble) -> Ensemble:
    """The favourite alone, where only a veto could let another member act."""
    vote = ensemble.vote
    if not isinstance(vote, CriticVote) or vote.bonus.max() < ALWAYS:
        return ensemble
    favourite = int(vote.bonus.argmax())
    return single(ensemble.pool.actors()[favourite], ensemble.checkpoints[favourite])
