"""Votes and selections that users write. A run stores no code, so they are lent for one call."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import SurefootError
from surefoot.core.imports import import_named, is_import_path
from surefoot.core.model import Model, static
from surefoot.core.records import Choice

VoteFunction = Callable[[Array, Array], Array]
"""`(obs, proposals) -> actions`: (batch, obs_size), (members, batch, width) -> (batch, width)."""

_LENT: ContextVar[Mapping[str, Callable[..., Any]]] = ContextVar("lent")


@contextmanager
def own_functions(settings: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield settings as plain data, while `own_function` finds the functions that were in them."""
    lent = {
        role: own_function(role, given)
        for role in ("selection", "vote")
        if callable(given := settings.get(role)) or is_import_path(str(given))
    }
    token = _LENT.set(lent)
    try:
        yield {**settings, **dict.fromkeys(lent, "custom")}
    finally:
        _LENT.reset(token)


def own_function(role: str, given: Any = None) -> Callable[..., Any]:
    """The user's `vote` or `selection`: the one given, or else the one that is lent."""
    if given is None and role not in _LENT.get({}):
        raise SurefootError(
            f"This ensemble has a {role} of your own, and a run stores no code. "
            f"Pass the function as `{role}`, or name it as module:function."
        )
    function = _LENT.get()[role] if given is None else given
    if isinstance(function, str) and is_import_path(function):
        function = import_named(function)
    if not callable(function):
        raise SurefootError(f"`{role}` cannot be {given!r}. Pass a function, or module:function.")
    return function


class OwnVote(Model):
    """A user's function as a vote. It sees the proposals of allowed members alone."""

    function: Any = static()  # None in a stored run
    categories: int = static()

    def __call__(self, obs: Array, proposals: Array, allowed: Array) -> Choice:
        if allowed is None:
            action, allowed = self._ask(obs, proposals), True
        else:
            action = proposals[0].copy()
            patterns, group = np.unique(allowed.T, axis=0, return_inverse=True)
            for index in np.flatnonzero(patterns.any(1)):
                rows = group.ravel() == index
                action[rows] = self._ask(obs[rows], proposals[patterns[index]][:, rows])
        proposed = (proposals == action).all(-1) & allowed
        return Choice(action, np.where(proposed.any(0), proposed.argmax(0), -1))

    def _ask(self, obs: Array, proposals: Array) -> Array:
        answer = self.function(obs.copy(), proposals.copy())
        if getattr(answer, "shape", None) != proposals.shape[1:]:
            raise SurefootError(
                f"The vote gave {getattr(answer, 'shape', type(answer).__name__)} for proposals of "
                f"shape {proposals.shape}. It must return an array of shape {proposals.shape[1:]}."
            )
        action = np.asarray(answer, np.float32)
        if self.categories:
            valid, units = np.isin(action, range(self.categories)), "an action's index, from 0"
        else:
            valid, units = np.abs(action) <= 1 + 1e-5, "between -1 and 1"
        if not valid.all():
            raise SurefootError(
                f"The vote gave the action {action[~valid][0]:g}. "
                f"Like a proposal, it must be {units}."
            )
        return action
