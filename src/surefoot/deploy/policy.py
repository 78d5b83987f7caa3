"""Loading a stored policy and acting with it."""

import math
from typing import Any, NamedTuple

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import SurefootError
from surefoot.core.spaces import Spaces
from surefoot.ensemble.delivery import stored_policy
from surefoot.ensemble.voting import Ensemble
from surefoot.runs.run import Run, RunLike


class Decision(NamedTuple):
    """What a policy did with one observation, or with a batch as arrays."""

    action: Array
    member: Array  # the index of the checkpoint that acted; -1 for a blend of members
    risk: Array  # the probability of failing soon, or None where none can be stated
    escalated: Array


class Policy:
    """A deterministic policy in the environment's own units. `surefoot.load` makes one."""

    def __init__(self, ensemble: Ensemble, spaces: Spaces) -> None:
        self.ensemble, self.spaces = ensemble, spaces
        self._checkpoints = np.array([*ensemble.checkpoints, -1])

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Array, Any]:
        """SB3's signature: the action for one observation or a batch, and `state` unchanged."""
        obs, batched = self._read(observation)
        actions = self.spaces.to_env(self.ensemble(obs).action)
        return (actions if batched else actions[0]), state

    def decide(self, observation: Any) -> Decision:
        """The action, with who chose it."""
        obs, batched = self._read(observation)
        choice = self.ensemble(obs)
        actions, members = self.spaces.to_env(choice.action), self._checkpoints[choice.member]
        if batched:
            return Decision(actions, members, None, np.zeros(len(obs), bool))
        return Decision(actions[0], int(members[0]), None, False)

    def _read(self, observation: Any) -> tuple[Array, bool]:
        obs, batched = self.spaces.flatten(observation)
        if not math.isfinite(obs.sum()) and not np.isfinite(obs).all():
            row, column = np.argwhere(~np.isfinite(obs))[0]
            raise SurefootError(
                f"The observation holds {obs[row, column]} at coordinate {column}"
                f"{f' of row {row}' if batched else ''}, and no action follows from NaN or "
                "infinity. Check the sensor or the simulator."
            )
        return obs, batched


def load(run: RunLike, policy: str | int = "delivered") -> Policy:
    """Open a stored policy. This runs no code from the files and needs no environment.

    Args:
        run: The run's folder.
        policy: `"delivered"`, `"ensemble"`, `"last"`, or a checkpoint's index.
    """
    stored = Run(run)
    return Policy(stored_policy(stored, policy), stored.manifest.spaces)
