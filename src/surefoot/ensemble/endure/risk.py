"""Each member's chance of failing soon (ENDURE, Eq. 6), and the vote by it (Eqs. 8 and 9)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from surefoot.core.arrays import (
    Actions,
    Array,
    Obs,
    PerMember,
    PerRow,
    Proposals,
    namespace,
    stream,
)
from surefoot.core.discrete import Categories
from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.errors import SurefootError
from surefoot.core.fitting import Method, fit, logit_loss
from surefoot.core.networks import MLP, Normaliser, action_features, init_mlp, standardiser_of
from surefoot.core.pytrees import Model, stacked, static
from surefoot.core.records import Choice
from surefoot.core.spaces import Spaces
from surefoot.data.episodes import risk_labels
from surefoot.ensemble.voting import highest
from surefoot.runs.run import Run

_MOST_SAMPLES = 100_000  # for one risk model, as in the paper
_MOST_NUMBERS = 12_000_000
_HIDDEN = (64, 64)  # as in the paper
_BATCH = 128
_LEARNING_RATE = 3e-3
_MOST_CELLS = 20_000
_LONGEST_CELL = 2000  # past this length, float32 cannot tell neighbouring cells apart


class RiskNetwork(Model):
    """One network for each member, stacked."""

    normaliser: Normaliser
    net: MLP
    by_action: bool = static()
    categories: Categories = static()
    stored_as = "risk-network normaliser net by_action categories"

    def inputs(self, obs: Obs, actions: Actions) -> Array:
        """What the network reads: the state, and for Eq. 9 the action."""
        x = self.normaliser(obs)
        if not self.by_action:
            return x
        return namespace(obs).concat([x, action_features(actions, self.categories)], axis=-1)

    def __call__(self, obs: Obs, proposals: Proposals) -> PerMember:
        """Risk logits."""
        return self.net(self.inputs(obs, proposals))[..., 0]

    def of(self, positions: Sequence[int]) -> "RiskNetwork":
        """The models of some members."""
        return jax.tree.map(lambda leaf: leaf[list(positions)], self)


class RiskTable(Model):
    """Counted risks of whole-numbered observations. One that was never seen has risk 1/2."""

    cells: Array  # (cells, obs_size)
    logits: Array  # (members, cells, actions), or one column where the action is ignored
    stored_as = "risk-table cells logits"

    def __call__(self, obs: Obs, proposals: Proposals) -> PerMember:
        """Risk logits."""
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
    stored_as = "risk-vote model"

    def __call__(self, obs: Obs, proposals: Proposals, allowed: PerMember) -> Choice:
        return highest(-self.model(obs, proposals), proposals, allowed)


class Labelled(NamedTuple):
    """Steps whose outcome is known."""

    obs: Obs
    action: Actions
    fails: PerRow


def labelled_window(run: Run, first: int, last: int, horizon: int) -> Labelled:
    """The newest known labels among rows `first` to `last`. No later row is read."""
    room = min(_MOST_SAMPLES, _MOST_NUMBERS // run.manifest.spaces.obs_size)
    log = run.log(max(first, last - room), last)
    fails, known = risk_labels(log, horizon)
    return Labelled(log.obs[known], log.action[known], fails[known])


def fit_risk_vote(
    run: Run, members: Sequence[int], by_action: bool, settings: EnsembleSettings, seed: int
) -> RiskVote:
    """The vote of Eq. 9, or of Eq. 8 without `by_action`. No member's model depends on another."""
    spaces, bounds = run.manifest.spaces, run.windows
    samples = (
        labelled_window(run, first, last, settings.horizon) for first, last in bounds[list(members)]
    )
    if settings.risk_model == "table":
        return RiskVote(fit_table(list(samples), spaces.action.categories if by_action else 1))
    networks = [
        fit_network(own, spaces, by_action, settings.risk_updates, stream(seed, "risk", member))
        for member, own in zip(members, samples, strict=True)
    ]
    return RiskVote(stacked(networks))


def fit_table(samples: Sequence[Labelled], actions: int) -> RiskTable:
    """Failures over visits, with half a count on each side so that more evidence wins a tie."""
    index: dict[bytes, int] = {}
    visits = [[index.setdefault(row.tobytes(), len(index)) for row in own.obs] for own in samples]
    cells = np.frombuffer(b"".join(index), np.float32).reshape(-1, samples[0].obs.shape[1])
    if len(cells) > _MOST_CELLS or (np.linalg.norm(cells, axis=1) > _LONGEST_CELL).any():
        raise SurefootError(
            f"A risk table holds up to {_MOST_CELLS:,} different observations, each within "
            f"{_LONGEST_CELL:,} of zero, and this log is past that. Use risk_model='network'."
        )
    counts = np.full((len(samples), len(cells), actions, 2), 0.5, np.float32)
    for member, (own, cell) in enumerate(zip(samples, visits, strict=True)):
        action = own.action[:, 0].astype(int) if actions > 1 else 0
        outcomes: Array = np.array(cell, int), action, own.fails.astype(int)
        np.add.at(counts[member], outcomes, 1)
    return RiskTable(cells, np.log(counts[..., 1] / counts[..., 0]))


def fit_network(
    samples: Labelled, spaces: Spaces, by_action: bool, updates: int, rng: np.random.Generator
) -> RiskNetwork:
    """One member's network. Where labels do not differ, it gives their smoothed rate everywhere."""
    obs, count, failures = samples.obs, len(samples.obs), int(samples.fails.sum())
    seen = obs if count else np.zeros((1, spaces.obs_size))
    normaliser = standardiser_of(seen, spaces.one_hot)
    model = RiskNetwork(normaliser, MLP((), ()), by_action, spaces.action.coding)
    x = model.inputs(obs, samples.action)
    net = init_mlp(rng, (x.shape[1], *_HIDDEN, 1))
    net.weights[-1][:] = 0
    net.biases[-1][:] = np.log((failures + 0.5) / (count - failures + 0.5))
    if 0 < failures < count:
        batches = rng.integers(count, size=(updates, _BATCH), dtype=np.int32)
        net = fit(Method(_loss, _LEARNING_RATE), net, (x, samples.fails), batches)
    return replace(model, net=net)


def _loss(net: MLP, _: MLP, rows: tuple[Array, PerRow], __: None) -> Array:
    return logit_loss(net(rows[0])[:, 0], rows[1]).mean()
