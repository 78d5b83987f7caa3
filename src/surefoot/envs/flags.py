"""Reading the truth values that a user's simulator and failure rule return."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from surefoot.core.errors import SurefootError
from surefoot.core.protocols import FailureRule

_FROM_THE_RULE = "This came from the failure rule."


def flag(value: Any) -> bool:
    """A truth value. Python would call any list or generator true."""
    if isinstance(value, bool | np.bool_ | str) or not isinstance(value, Iterable):
        return bool(value)
    array = np.asarray(value, object)
    if array.size != 1:
        raise ValueError(f"{array.size} values")
    if isinstance(array.item(), Iterable):
        raise ValueError(f"a {type(value).__name__}")
    return bool(array.item())


def fails(rule: FailureRule, *step: Any) -> bool:
    """The rule's answer for a step."""
    try:
        answer = rule(*step)
        try:
            return flag(answer)
        except ValueError as error:
            raise SurefootError(
                f"The failure rule returned {error}. It must return one True or False: "
                "combine several with `any(...)`."
            ) from None
    except Exception as error:
        error.add_note(_FROM_THE_RULE)
        raise


def came_from_the_rule(error: BaseException | None) -> bool:
    """Whether `fails` raised it, in any copy of the simulator and in any process."""
    return any(_FROM_THE_RULE in note for note in getattr(error, "__notes__", ()))
