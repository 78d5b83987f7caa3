"""Each member's chance of failing soon (ENDURE, Eq. 6), and the vote by it (Eqs. 8 and 9)."""

from collections.abc import Sequence

import jax

from surefoot.core.arrays import Array, namespace
from surefoot.core.model import Model, static
from surefoot.core.networks import MLP, Normaliser
from surefoot.core.records import Choice
from surefoot.ensemble.critic import action_features
from surefoot.ensemble.voting import highest


class RiskNetwork(Model):
    """One network for each member, stacked."""

    normaliser: Normaliser
    net: MLP
    by_action: bool = static()
    categories: int = static()

    def inputs(self, obs: Array, actions: Array) -> Array:
        """What the network reads: the state, and for Eq. 9 the action."""
        x = self.normaliser(obs)
        if not self.by_action:
            return x
        return namespace(obs).concat([x, action_features(actions, self.categories)], axis=-1)

    def __call__(self, obs: Array, proposals: Array) -> Array:
        """Risk logits, (members, batch)."""
        return self.net(self.inputs(obs, proposals))[..., 0]

    def of(self, positions: Sequence[int]) -> "RiskNetwork":
        """The models of some members."""
        return jax.tree.map(lambda leaf: leaf[list(positions)], self)


class RiskTable(Model):
    """Counted risks of whole-numbered observations. One that was never seen has risk 1/2."""

    cells: Array  # (cells, obs_size)
    logits: Array  # (members, cells, actions), or one column where the action is ignored

    def __call__(self, obs: Array, proposals: Array) -> Array:
        """Risk logits, (members, batch)."""
        xp = namespace(obs)
        lengths = xp.sum(obs * obs, axis=1, keepdims=True) + (self.cells**2).sum(1)
        here = xp.astype(lengths - 2 * (obs @ self.cells.T) < 0.5, xp.float32)
        logits, actions = here @ self.logits, self.logits.shape[-1]
        if actions == 1:
            return logits[..., 0]
        return xp.sum(logits * action_features(proposals, actions), axis=-1)

    def of(self, positions: Sequence[int]) -> "RiskTable":
        """The tables of some members."""
        return RiskTable(self.cells, self.logits[list(positions)])


class RiskVote(Model):
    """Eqs. 8 and 9: the member of lowest risk acts. Ties go to the first."""

    model: RiskNetwork | RiskTable

    def __call__(self, obs: Array, proposals: Array, allowed: Array) -> Choice:
        return highest(-self.model(obs, proposals), proposals, allowed)
