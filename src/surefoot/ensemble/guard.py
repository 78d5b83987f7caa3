"""The stored model of the delivered policy's probability of failure."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from surefoot.core.arrays import Array, clip, namespace, sigmoid
from surefoot.core.errors import BadFile
from surefoot.core.model import Model, static
from surefoot.core.networks import MLP, Normaliser
from surefoot.ensemble.critic import action_features
from surefoot.ensemble.support import Support, fit_support, guess_support
from surefoot.runs.files import read_tensors
from surefoot.runs.run import Run
from surefoot.runs.trees import from_tensors

_LOGIT_LIMIT = 9.2  # no run holds the evidence for a probability within 1e-4 of 0 or 1


class Forecast(Model):
    """The logit of failing soon, if an action is taken and the delivered policy goes on."""

    normaliser: Normaliser
    net: MLP  # gives the coefficients of `action_features`
    categories: int = static()

    def __call__(self, obs: Array, actions: Array) -> Array:
        terms = self.net(self.normaliser(obs)) * action_features(actions, self.categories)
        return namespace(obs).sum(terms, axis=-1)


class Guard(Model):
    """A forecast, with what its calibration episodes showed."""

    forecast: Forecast
    peaks: Array  # (failing episodes, notice): the forecast's `peaks_before_failure`
    slope: float = static()
    offset: float = static()
    horizon: int = static()
    length: int = static()  # where the episodes behind `peaks` were cut
    wide: bool = static()  # whether they began at wide starts
    support: Support = None  # type: ignore[assignment]  # format 1 has none, until it is read

    def __call__(self, obs: Array, actions: Array) -> Array:
        """The probability of failing within `horizon` steps, for each row; 1 if it is unknown."""
        known = self.probability(self.forecast(obs, actions))
        return namespace(obs).where(self.support(obs), known, 1.0)

    def probability(self, logit: Array) -> Array:
        """A forecast's logit as a calibrated probability."""
        return sigmoid(clip(self.slope * logit + self.offset, -_LOGIT_LIMIT, _LOGIT_LIMIT))


def read_guard(run: Run) -> Guard | None:
    """The run's risk model, if it has one."""
    file, spaces = run.manifest.guard, run.manifest.spaces
    if file is None:
        return None
    classes = (Guard, Forecast, Support, MLP, Normaliser)
    guard = from_tensors(read_tensors(run.path, file), classes, run.path / file.path)
    try:
        if guard.support is None:
            guard = replace(guard, support=_recovered_support(run, guard))
        obs, actions = (
            np.zeros((2, n), np.float32) for n in (spaces.obs_size, spaces.action_width)
        )
        risk = guard(obs, actions)
        if risk.shape != (2,) or guard.peaks.ndim != 2 or not np.isfinite(risk).all():
            raise ValueError("it gives no probability for each observation")
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise BadFile(
            f"The risk model in {run.path} does not fit the run's spaces ({error}). "
            "Restore the run from a copy."
        ) from error
    return guard


def _recovered_support(run: Run, guard: Guard) -> Support:
    with suppress(BadFile):  # a policy loads without its log
        if run.rows:
            return fit_support(run)
    return guess_support(guard.forecast.normaliser, run.manifest.spaces)


def why_no_risk(run: Run) -> str:
    """Why a run has no risk model, and how it gets one."""
    match run.manifest.results.get("risk"):
        case {"refused": str(reason)}:
            return reason
    return f"It was never calibrated. Do that with: surefoot ensemble {run.path}"
