"""Off-policy learners, as pure functions over pytrees."""

from surefoot.core.errors import SurefootError
from surefoot.core.protocols import Learner
from surefoot.core.settings import LearnerSettings
from surefoot.core.spaces import Spaces
from surefoot.learners.dqn import DQN
from surefoot.learners.sac import SAC
from surefoot.learners.td3 import TD3


def make_learner(settings: LearnerSettings, spaces: Spaces) -> Learner:
    """The named learner, or an error if it does not fit the action space."""
    if spaces.discrete != (settings.algo == "dqn"):
        kind, fitting = ("Discrete", "dqn") if spaces.discrete else ("Box", "sac, td3 or ddpg")
        raise SurefootError(
            f"{settings.algo} does not fit this environment's {kind} action space. Use {fitting}."
        )
    if settings.algo == "dqn":
        action = spaces.action
        return DQN(settings, spaces.obs_size, action.size, action.factors, spaces.masked)
    if settings.algo == "sac":
        return SAC(settings, spaces.obs_size, spaces.action_width)
    return TD3(settings, spaces.obs_size, spaces.action_width)
