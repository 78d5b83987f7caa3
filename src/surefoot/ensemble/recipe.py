"""Which selection and vote the settings ask for, and whether the task allows them."""

from typing import NamedTuple

from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.errors import SurefootError
from surefoot.core.spaces import Spaces
from surefoot.ensemble.own import own_function

RISK_VOTES = ("state-risk", "action-risk")


class Recipe(NamedTuple):
    """A selection and a vote, by name."""

    selection: str
    vote: str


def recipe_of(settings: EnsembleSettings, has_failure_rule: bool) -> Recipe:
    """`auto` follows the method. With no failure to predict, the critic ranks by value."""
    paper = settings.ensemble == "paper"
    selection = "diversity" if paper else "all"
    vote = "action-risk" if paper and has_failure_rule else "critic"
    return Recipe(
        selection if settings.selection == "auto" else settings.selection,
        vote if settings.vote == "auto" else settings.vote,
    )


def check_recipe(settings: EnsembleSettings, spaces: Spaces, has_failure_rule: bool) -> None:
    """Refuse what cannot be built, before any step is spent."""
    if settings.ensemble == "none" and {settings.selection, settings.vote} != {"auto"}:
        raise SurefootError(
            "The method 'none' builds no ensemble, so it takes no `selection` or `vote`. "
            "Leave those out, or choose 'critic' or 'paper'."
        )
    recipe = recipe_of(settings, has_failure_rule)
    for role, name in recipe._asdict().items():
        if name == "custom":
            own_function(role)
    if recipe.vote == "majority" and not spaces.discrete:
        raise SurefootError("Continuous actions have no majority. Use vote='average'.")
    if recipe.vote == "average" and spaces.discrete:
        raise SurefootError("Discrete actions have no average. Use vote='majority'.")
    if recipe.vote not in RISK_VOTES:
        return
    if not has_failure_rule:
        raise SurefootError(
            f"The {recipe.vote} vote predicts failure, and there is no failure rule. Declare one "
            "with failure='terminated' or a function (--failure), or use vote='critic'."
        )
    if settings.risk_model == "table":
        if any("float" in part.dtype for part in spaces.observation):
            raise SurefootError(
                "A risk table needs observations that are Discrete, or boxes of integers. "
                "Use risk_model='network'."
            )
        if recipe.vote == "action-risk" and not spaces.discrete:
            raise SurefootError(
                "A table cannot list continuous actions. Use vote='state-risk', or a network."
            )
