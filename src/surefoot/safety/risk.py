"""The delivered policy's probability of failure: a safety critic, calibrated on episodes."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Actions, Array, Obs, PerRow, clip, namespace, sigmoid
from surefoot.core.discrete import Categories
from surefoot.core.errors import BadFile
from surefoot.core.fitting import Method, fit
from surefoot.core.networks import MLP, Normaliser, action_features, init_mlp, standardiser_of
from surefoot.core.protocols import Policy
from surefoot.core.pytrees import Model, stacked, static
from surefoot.core.records import Transitions, join, take
from surefoot.data.episodes import risk_labels
from surefoot.models.ope import Bellman, Critic, gather_evidence, td_loss
from surefoot.runs.run import Run
from surefoot.safety.limits import Forecasts, find_limits, fit_forecasts
from surefoot.safety.support import Support, fit_support, guess_support

_LOGIT_LIMIT = 9.2  # no run holds the evidence for a probability within 1e-4 of 0 or 1
_HIDDEN = (32, 32)
_HEADS = 10
_MEMBERS = 4
_EXPLAINED = 0.9  # of the failures; where limits explain so many, one member is enough
_UPDATES = 2500
_BATCH = 128
_METHOD = Method(td_loss, learning_rate=1.5e-2, weight_decay=0.02, target_rate=0.2)
_SHARES = np.array([0.35, 0.65])  # of a batch: rows far from a failure, and rows shortly before one
_MOST_ROWS = 30_000  # of either kind
_MOST_NUMBERS = 4_000_000


class SafetyCritic(Model):
    """The logit of failing soon, if an action is taken and the delivered policy goes on."""

    normaliser: Normaliser
    net: MLP  # gives the coefficients of `action_features`; one network, or a stack of members
    categories: Categories = static()
    forecasts: Forecasts | None = None  # the logit is at least the highest of these
    stored_as = "safety-critic normaliser net categories forecasts"

    def __call__(self, obs: Obs, actions: Actions) -> Array:
        xp = namespace(obs)
        terms = self.net(self.normaliser(obs)) * action_features(actions, self.categories)
        logit = xp.sum(terms, axis=-1)
        if logit.ndim == 2:  # the members' mean probability
            odds = xp.exp(clip(logit, -30.0, 30.0))
            safe = 1 / (1 + odds)
            logit = xp.log((odds * safe).sum(axis=0) / safe.sum(axis=0))
        return xp.maximum(logit, self.forecasts(obs).max(axis=1)) if self.forecasts else logit


class CalibratedRisk(Model):
    """A safety critic, with what its calibration episodes showed."""

    critic: SafetyCritic
    peaks: Array  # (failing episodes, notice): the critic's `peaks_before_failure`
    slope: float = static()
    offset: float = static()
    horizon: int = static()
    length: int = static()  # where the episodes behind `peaks` were cut
    wide: bool = static()  # whether they began at wide starts
    support: Support = None  # type: ignore[assignment]  # format 1 has none, until it is read
    stored_as = "calibrated-risk critic peaks slope offset horizon length wide support"

    def __call__(self, obs: Obs, actions: Actions) -> Array:
        """The probability of failing within `horizon` steps, for each row; 1 if it is unknown."""
        known = self.probability(self.critic(obs, actions))
        return namespace(obs).where(self.support(obs), known, 1.0)

    def probability(self, logit: Array) -> Array:
        """The critic's logit as a calibrated probability."""
        return sigmoid(clip(self.slope * logit + self.offset, -_LOGIT_LIMIT, _LOGIT_LIMIT))


def read_risk_model(run: Run) -> CalibratedRisk | None:
    """The run's risk model, if it has one."""
    file, spaces = run.manifest.guard, run.manifest.spaces
    if file is None:
        return None
    risk_model = run.read_model(file, CalibratedRisk)
    try:
        if risk_model.support is None:
            risk_model = replace(risk_model, support=_recovered_support(run, risk_model))
        risk = risk_model(
            *(np.zeros((2, n), np.float32) for n in (spaces.obs_size, spaces.action_width))
        )
        if risk.shape != (2,) or risk_model.peaks.ndim != 2 or not np.isfinite(risk).all():
            raise ValueError("it gives no probability for each observation")
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise BadFile(
            f"The risk model in {run.path} does not fit the run's spaces ({error}). "
            "Restore the run from a copy."
        ) from error
    return risk_model


def _recovered_support(run: Run, risk_model: CalibratedRisk) -> Support:
    with suppress(BadFile):  # a policy loads without its log
        if run.rows:
            return fit_support(run)
    return guess_support(risk_model.critic.normaliser, run.manifest.spaces)


def why_no_risk(run: Run) -> str:
    """Why a run has no risk model, and how it gets one."""
    match run.manifest.results.get("risk"):
        case {"refused": str(reason)}:
            return reason
    return f"It was never calibrated. Do that with: surefoot ensemble {run.path}"


class Sample(NamedTuple):
    """Rows of a log, among which those before a failure are over-represented."""

    log: Transitions
    chance: Array  # of drawing each row into a batch
    weight: PerRow  # undoes the over-representation


def sample_log(run: Run, horizon: int, rng: np.random.Generator) -> Sample | None:
    """A bounded sample that keeps rare failures. None where the log holds no failure."""
    near = [risk_labels(piece, horizon)[0].astype(np.int8) for piece in run.pieces()]
    before_failure = sum(map(np.count_nonzero, near))
    if not before_failure:
        return None
    counts = np.array([run.rows - before_failure, before_failure])
    room = min(_MOST_ROWS, max(_MOST_NUMBERS // run.manifest.spaces.obs_size, _BATCH))
    kept = [rng.random(len(kind)) * counts[kind] < room for kind in near]
    log = join([take(piece, rows) for piece, rows in zip(run.pieces(), kept, strict=True)])
    kind = np.concatenate(near)[np.concatenate(kept)]
    chance = _SHARES[kind] / np.bincount(kind)[kind]
    return Sample(log, chance / chance.sum(), (counts / run.rows / _SHARES)[kind])


def fit_safety_critic(
    run: Run, sample: Sample, policy: Policy, horizon: int, rng: np.random.Generator
) -> SafetyCritic:
    """The critic of `policy` failing within `horizon` steps, by off-policy evaluation.

    Head k is the chance of failing within k steps, and learns from the head before it. With fewer
    heads than the horizon has steps, a step moves on to that head only with probability
    heads / horizon. That blurs the horizon, and calibration sharpens it again.

    One network is sure of itself between the few failures that it has seen. So where no limits
    say where failure lies, several are averaged.
    """
    log, spaces, heads = sample.log, run.manifest.spaces, min(horizon, _HEADS)
    categories, normaliser = spaces.action.coding, standardiser_of(log.obs, spaces.one_hot)
    features = action_features(log.action[:1], categories).shape[1]
    evidence = gather_evidence(log, lambda obs: policy(obs).action[None], 1, sample.weight)
    countdown = np.eye(heads) + heads / horizon * (np.eye(heads, k=1) - np.eye(heads))

    def member() -> MLP:
        sizes = spaces.obs_size, *_HIDDEN, heads * features
        first = replace(init_mlp(rng, sizes), activation="silu")
        batches = rng.choice(len(log.obs), (_UPDATES, _BATCH), p=sample.chance)
        constants = Critic(normaliser, first, heads, categories), Bellman(countdown)
        net = fit(_METHOD, first, evidence, batches, constants)
        weight, bias = (x[-1][:, heads - 1 :: heads].copy() for x in (net.weights, net.biases))
        return MLP((*net.weights[:-1], weight), (*net.biases[:-1], bias), net.activation)

    limits = find_limits(run)
    forecasts = fit_forecasts(run, limits, horizon)
    alone = forecasts and limits.explained >= _EXPLAINED
    net = member() if alone else stacked(member() for _ in range(_MEMBERS))
    return SafetyCritic(normaliser, net, categories, forecasts)
