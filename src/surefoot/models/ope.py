"""Off-policy evaluation: policies' risk and value, fitted on a log at no cost in environment steps.

    risk(s, a)   <-  failed + (1 - failed) (1 - terminated) risk(s', pi(s')) @ carry
    value(s, a)  <-  reward + (1 - terminated) gamma value(s', pi(s'))

Both are vectors, with an entry for each head of one network. The vote has a head for each member,
and `carry` discounts each. The stated risk has a head for each time left, and `carry` counts down.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np

from surefoot.core.arrays import Array, Obs, PerRow, Proposals, clip, namespace, sigmoid
from surefoot.core.discrete import Categories
from surefoot.core.fitting import logit_loss
from surefoot.core.networks import MLP, Normaliser, action_features
from surefoot.core.pytrees import Model, static
from surefoot.core.records import Transitions

_VALUE_WEIGHT = 2.0
_CHUNK = 2000  # actions computed at once


class Critic(Model):
    """Each head's risk of an action, and perhaps its value, from one pass over the observation.

    The network gives coefficients of `action_features`, so its cost does not grow with the
    number of actions that it judges.
    """

    normaliser: Normaliser
    net: MLP
    heads: int = static()
    categories: Categories = static()
    stored_as = "critic normaliser net members categories"

    def __call__(
        self, obs: Obs, actions: Annotated[Array, "batch heads_or_1 action_width"]
    ) -> list[Annotated[Array, "batch heads"]]:
        """The risk logits and, if the network has outputs for them, the values."""
        features = action_features(actions, self.categories)
        count = features.shape[-1]
        kinds = self.net.biases[-1].shape[-1] // (count * self.heads)
        out = namespace(obs).reshape(self.net(self.normaliser(obs)), (-1, count, kinds, self.heads))
        # XLA runs this sum of slices twice as fast as a reduction over the short axis.
        both: Array = sum(out[:, k, ...] * features[:, None, :, k] for k in range(count))
        return [both[:, kind, :] for kind in range(kinds)]


class Evidence(NamedTuple):
    """Logged steps, with what the evaluated policies would do next."""

    log: Transitions
    next_actions: Annotated[Array, "rows heads_or_1 action_width"]
    weight: PerRow


class Bellman(NamedTuple):
    """The constants of the two equations. A critic of risk alone needs only the first."""

    carry: Annotated[Array, "heads heads"]
    gamma: float = 0.0
    lowest: float = 0.0  # values are held within what the logged rewards can add up to
    highest: float = 0.0


def gather_evidence(
    log: Transitions, propose: Callable[[Obs], Proposals], members: int, weight: PerRow = 1
) -> Evidence:
    """Ask the policies for their action after each step, in bounded memory."""
    chunk = max(1, _CHUNK // members)
    proposals = [propose(log.next_obs[i : i + chunk]) for i in range(0, len(log.obs), chunk)]
    next_actions = np.concatenate(proposals, axis=1).swapaxes(0, 1)
    return Evidence(
        log._replace(state=None), next_actions, np.full(len(log.obs), weight, np.float32)
    )


def td_targets(critic: Critic, rows: Evidence, bellman: Bellman) -> list[Array]:
    """The right-hand sides of the equations."""
    log = rows.log
    logit, *values = critic(log.next_obs, rows.next_actions)
    failed, goes_on = log.failed[:, None], ~log.terminated[:, None]
    risk = failed + (goes_on & ~failed) * (sigmoid(logit) @ bellman.carry)
    later = (goes_on * clip(value, bellman.lowest, bellman.highest) for value in values)
    return [risk, *(log.reward[:, None] + bellman.gamma * value for value in later)]


def td_loss(net: MLP, target: MLP, rows: Evidence, constants: tuple[Critic, Bellman]) -> Array:
    """The loss of a `Method` that fits a critic."""
    critic, bellman = constants
    logit, *values = replace(critic, net=net)(rows.log.obs, rows.log.action[:, None])
    risk_target, *targets = td_targets(replace(critic, net=target), rows, bellman)
    squares = sum((value - wanted) ** 2 for value, wanted in zip(values, targets, strict=True))
    return (
        rows.weight[:, None] * (logit_loss(logit, risk_target) + _VALUE_WEIGHT * squares)
    ).mean()


def error_bound(critic: Critic, rows: Evidence, bellman: Bellman) -> float:
    """How wrong a risk or a value may be: the typical Bellman residual, summed over the horizon."""
    log, goes_on = rows.log, ~rows.log.terminated
    logit, value = critic(log.obs, log.action[:, None])
    residuals = np.subtract([sigmoid(logit), value], td_targets(critic, rows, bellman))
    discounts = [
        bellman.carry[0, 0] * (goes_on & ~log.failed).mean(),
        bellman.gamma * goes_on.mean(),
    ]
    return float(max(np.sqrt(np.mean(residuals**2, axis=(1, 2))) / np.subtract(1, discounts)))
