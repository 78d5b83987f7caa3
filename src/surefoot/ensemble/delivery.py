"""The policies that a run stores, and the one among them that it delivers."""

from dataclasses import replace

import numpy as np

import surefoot.ensemble.endure.risk  # noqa: F401  (a stored ensemble may hold its votes)
from surefoot.core.errors import BadFile, SurefootError
from surefoot.core.imports import user_function
from surefoot.core.pytrees import Model, static
from surefoot.ensemble.voting import Alone, Ensemble, OwnVote, VoteFunction, single
from surefoot.runs.run import Run
from surefoot.runs.trees import to_tensors
from surefoot.runs.writer import RunWriter


class Delivery(Model):
    """A run's ensemble, and whether it is delivered in place of the last checkpoint."""

    ensemble: Ensemble
    delivered: bool = static()
    stored_as = "delivery ensemble delivered"


def store_delivery(writer: RunWriter, delivery: Delivery | None) -> None:
    """Make `delivery` the run's policy, from the next commit. None delivers the last checkpoint."""
    if delivery and isinstance(delivery.ensemble.vote, OwnVote):  # a run stores no code
        delivery = replace(delivery, ensemble=replace(delivery.ensemble, vote=OwnVote(None, 0)))
    file = writer.store("policy/ensemble", to_tensors(delivery)) if delivery else None
    writer.manifest.policy, writer.manifest.kept = file, None


def read_delivery(run: Run) -> Delivery | None:
    """The run's stored ensemble, if it has one."""
    return run.read_model(run.manifest.policy, Delivery) if run.manifest.policy else None


def stored_policy(
    run: Run,
    name: str | int = "delivered",
    vote: VoteFunction | str | None = None,
    everyone: bool = False,
) -> Ensemble:
    """`"delivered"`, `"ensemble"`, `"last"` or a checkpoint's index.

    `vote` is the user's function, or `module:function`, where the ensemble was built with one.
    `everyone` keeps the members that could act only after a veto.
    """
    try:
        policy = _named(run, name)
        own, acting = isinstance(policy.vote, OwnVote), policy.without_idle_members()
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
        return replace(policy, vote=OwnVote(user_function("vote", vote), categories))
    if vote is not None and len(policy.pool) > 1:
        raise SurefootError(
            f"The ensemble in {run.path} has a built-in vote, so `vote` would be ignored. "
            "Leave it out, or build the ensemble again with your vote."
        )
    return policy if everyone else acting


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
        return single(run.read_model(file), run.index_of(file))
    index = -1 if name in ("delivered", "last") else int(name)
    return single(run.actor(index), index % len(run.manifest.checkpoints))
