"""Fitting each member's risk model to the labels of its own window."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import optax

from surefoot.core.arrays import Array, stream
from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.errors import SurefootError
from surefoot.core.networks import MLP, init_mlp, standardiser_of
from surefoot.core.spaces import Spaces
from surefoot.ensemble.diversity import windows
from surefoot.ensemble.labels import Labelled, labelled_window
from surefoot.ensemble.risk_models import RiskNetwork, RiskTable, RiskVote
from surefoot.learners.descent import descend, fresh_moments
from surefoot.runs.run import Run

_HIDDEN = (64, 64)  # as in the paper
_BATCH = 128
_LEARNING_RATE = 3e-3
_MOST_CELLS = 20_000
_LONGEST_CELL = 2000  # past this length, float32 cannot tell neighbouring cells apart


def fit_risk_vote(
    run: Run, members: Sequence[int], by_action: bool, settings: EnsembleSettings, seed: int
) -> RiskVote:
    """The vote of Eq. 9, or of Eq. 8 without `by_action`. No member's model depends on another."""
    spaces, bounds = run.manifest.spaces, windows(run)
    samples = (
        labelled_window(run, first, last, settings.horizon) for first, last in bounds[list(members)]
    )
    if settings.risk_model == "table":
        return RiskVote(fit_table(list(samples), spaces.action.categories if by_action else 1))
    networks = [
        fit_network(own, spaces, by_action, settings.risk_updates, stream(seed, "risk", member))
        for member, own in zip(members, samples, strict=True)
    ]
    return RiskVote(jax.tree.map(lambda *leaves: np.stack(leaves), *networks))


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
    model = RiskNetwork(normaliser, MLP((), ()), by_action, spaces.action.categories)
    x = model.inputs(obs, samples.action)
    net = init_mlp(rng, (x.shape[1], *_HIDDEN, 1))
    net.weights[-1][:] = 0
    net.biases[-1][:] = np.log((failures + 0.5) / (count - failures + 0.5))
    if 0 < failures < count:
        batches = rng.integers(count, size=(updates, _BATCH), dtype=np.int32)
        # Rounding the length up lets windows of similar size share one compiled program.
        padded = np.arange(max(1 << (count - 1).bit_length(), 4096)) % count
        net = jax.device_get(_fit(net, x[padded], np.float32(samples.fails[padded]), batches))
    return replace(model, net=net)


@jax.jit
def _fit(net: MLP, x: Array, fails: Array, batches: Array) -> MLP:
    optimiser = optax.flatten(optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, len(batches))))

    def loss_of(net: MLP, batch: Array) -> Array:
        return optax.sigmoid_binary_cross_entropy(net(x[batch])[:, 0], fails[batch]).mean()

    def step(carry: tuple[MLP, Any], batch: Array) -> tuple[tuple[MLP, Any], None]:
        return descend(optimiser, *carry, jax.grad(loss_of)(carry[0], batch)), None

    return jax.lax.scan(step, (net, fresh_moments(optimiser, net)), batches)[0][0]
