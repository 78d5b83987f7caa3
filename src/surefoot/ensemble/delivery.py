"""The policies that a run stores, and the one among them that it delivers."""

from dataclasses import replace

import numpy as np

from surefoot.core.errors import BadFile, SurefootError
from surefoot.core.guard_settings import GuardSettings
from surefoot.core.model import Model, static
from surefoot.core.networks import Pool
from surefoot.ensemble.critic import Critic, CriticVote
from surefoot.ensemble.own import OwnVote, VoteFunction, own_function
from surefoot.ensemble.risk_models import RiskNetwork, RiskTable, RiskVote
from surefoot.ensemble.voting import Alone, Among, Average, Ensemble, Majority, single
from surefoot.runs.files import read_tensors
from surefoot.runs.manifest import Manifest
from surefoot.runs.run import ACTOR_CLASSES, Run
from surefoot.runs.trees import from_tensors, to_tensors
from surefoot.runs.writer import RunWriter

FEWEST_HORIZONS = 5  # of steps; with fewer, nothing could be called calibrated


class Delivery(Model):
    """A run's ensemble, and whether it is delivered in place of the last checkpoint."""

    ensemble: Ensemble
    delivered: bool = static()


_VOTES = (Alone, Among, Average, CriticVote, Majority, OwnVote, RiskVote)
_CLASSES = (*ACTOR_CLASSES, *_VOTES, Delivery, Ensemble, Pool, Critic, RiskNetwork, RiskTable)


def store_delivery(writer: RunWriter, delivery: Delivery | None) -> None:
    """Make `delivery` the run's policy, from the next commit. None delivers the last checkpoint."""
    if delivery and isinstance(delivery.ensemble.vote, OwnVote):  # a run stores no code
        delivery = replace(delivery, ensemble=replace(delivery.ensemble, vote=OwnVote(None, 0)))
    file = writer.store("policy/ensemble", to_tensors(delivery)) if delivery else None
    writer.manifest.policy, writer.manifest.kept = file, None


def steps_to_keep_risk(manifest: Manifest, settings: GuardSettings) -> int:
    """The calibration that a new policy needs at least, if the one it replaces states a risk."""
    shortest = min(settings.horizon, manifest.task.episode_cap)
    return FEWEST_HORIZONS * shortest if manifest.guard else 0


def read_delivery(run: Run) -> Delivery | None:
    """The run's stored ensemble, if it has one."""
    file = run.manifest.policy
    if file is None:
        return None
    return from_tensors(read_tensors(run.path, file), _CLASSES, run.path / file.path)


def stored_policy(
    run: Run, name: str | int = "delivered", vote: VoteFunction | str | None = None
) -> Ensemble:
    """`"delivered"`, `"ensemble"`, `"last"` or a checkpoint's index.

    `vote` is the user's function, or `module:function`, where the ensemble was built with one.
    """
    try:
        policy = _named(run, name)
        own = isinstance(policy.vote, OwnVote)
        tried = replace(policy, vote=Alone()) if own else policy
        action, _ = tried(np.zeros((2, run.manifest.spaces.obs_size), np.float32))
        if action.shape != (2, run.manifest.spaces.action_width):
            raise TypeError(f"its actions have shape {action.shape[1:]}")
    except SurefootError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise BadFile(
            f"The policy in {run.path} does not fit the run's spaces ({error}). "
            "Restore the run from a copy."
        ) from error
    if own:
        categories = run.manifest.spaces.action.categories
        return replace(policy, vote=OwnVote(own_function("vote", vote), categories))
    if vote is not None and len(policy.pool) > 1:
        raise SurefootError(
            f"The ensemble in {run.path} has a built-in vote, so `vote` would be ignored. "
            "Leave it out, or build the ensemble again with your vote."
        )
    return policy


def _named(run: Run, name: str | int) -> Ensemble:
    if name in ("delivered", "ensemble"):
        delivery = read_delivery(run)
        if delivery and (delivery.delivered or name == "ensemble"):
            return delivery.ensemble
        if name == "ensemble":
            raise SurefootError(
                f"{run.path} has no ensemble. Build one with: surefoot ensemble {run.path}"
            )
    elif name != "last" and not str(name).removeprefix("-").isdecimal():
        raise SurefootError(
            f"`policy` cannot be {name!r}. Use delivered, ensemble, last or a checkpoint's index."
        )
    file = (name == "delivered" and run.manifest.kept) or run.manifest.latest
    if name in ("delivered", "last") and file:
        return single(run.read_actor(file), run.index_of(file))
    index = -1 if name in ("delivered", "last") else int(name)
    return single(run.actor(index), index % len(run.manifest.checkpoints))
