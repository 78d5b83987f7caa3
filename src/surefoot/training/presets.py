"""Learner settings that follow from the job. The user's own always come first.

Presets hold settings alone, for tasks on which the general rule does clearly worse.
"""

from collections.abc import Mapping
from typing import Any

from surefoot.core.errors import SurefootError
from surefoot.core.options import parse
from surefoot.core.settings import Settings
from surefoot.ensemble.candidates import recipe_of
from surefoot.envs.simulator import Simulator
from surefoot.starts.auto import is_chained

_LONG_RUN = 50_000
_MANY_ACTIONS = 8
_MOST_TAUGHT = 5000  # steps
_MOST_FOR_LOGS = 8  # updates for one step
_MOST_CATEGORIES = 100  # each has a distribution of its own among the outputs

_SHORT_DQN = {"n_steps": 3, "batch_size": 64, "learning_rate": 2e-3, "exploration_final_eps": 0.3}
_LONG_DQN = {"n_steps": 5, "exploration_final_eps": 0.01, "exploration_fraction": 0.2}

# A short run learns more from each step: updates in all, and the most for one step.
_SHORT_RUNS_UPDATES = {
    "dqn": (16_000, 2),
    "ddpg": (16_000, 8),
    "td3": (32_000, 8),
    "sac": (32_000, 8),
}

_BY_ALGO: dict[str, dict[str, Any]] = {
    "dqn": {"tau": 0.1},
    "ddpg": {"n_critics": 1, "policy_delay": 1, "target_policy_noise": 0.0},  # Lillicrap et al.
    "td3": {},
    "sac": {},
}

_BY_TASK: dict[str, dict[str, Any]] = {
    # One critic is enough here, and takes half the time.
    "InvertedPendulum-v5": {"algo": "ddpg", "batch_size": 64, "tau": 0.05},
    # Any swing in time with the car will do, so tolerating much noise costs almost nothing.
    "MountainCarContinuous-v0": {
        "algo": "sac",
        "batch_size": 64,
        "gradient_steps": 1,
        "sensor_noise": 0.5,
    },
    "Pendulum-v1": {
        "algo": "sac",
        "batch_size": 64,
        "gamma": 0.98,
        "learning_rate": 2e-3,
        "learning_starts": 25,
        "ent_coef": "auto",
    },
    # A stroke pays off over hundreds of steps: at a discount of 0.99 the swimmer only lunges once.
    "Swimmer-v5": {
        "algo": "sac",
        "gamma": 0.999,
        "n_steps": 10,
        "tau": 0.02,
        "train_freq": 4,
        "gradient_steps": 1,
        "net_arch": (64, 64),
        "critic_arch": (64, 64),
        # Over such a horizon, the gaps between actions are far smaller than those between atoms.
        "atoms": 1,
        "layer_norm": False,
        "weight_norm": False,
        "policy_delay": 1,
        "target_entropy": -1,
        "sensor_noise": 0,
        "final_learning_share": 1,
        "push_rate": 0,
    },
}


def resolve_settings(given: Mapping[str, Any], simulator: Simulator, logged: int = 0) -> Settings:
    """The user's settings, over the task's preset, over the algorithm's, over the general rule.

    `logged` counts the rows of the user's data.
    """
    given = {name: value for name, value in given.items() if value is not None}
    asked = parse(Settings, given)
    preset = _BY_TASK.get(simulator.record.name, {}) if asked.presets else {}
    algo = (
        given.get("algo") or preset.get("algo") or ("dqn" if simulator.spaces.discrete else "sac")
    )
    if preset.get("algo", algo) != algo:
        preset = {}  # it was tuned for another learner
    implied: dict[str, Any] = {"critic_arch": given["net_arch"]} if "net_arch" in given else {}
    if "target_update_interval" in given and algo == "dqn":
        implied["tau"] = 1.0  # as in SB3, such an interval means a full copy
    if not asked.layer_norm:
        implied["weight_norm"] = False  # without it, the weights' length carries the values' size
    if not asked.normalize:
        if given.get("atoms") and asked.atoms > 1:
            raise SurefootError(
                "With `normalize` off, returns keep their own units, which the critic's `atoms` "
                "do not span. Leave one of the two out, or set atoms=1."
            )
        implied |= {"atoms": 1, "weight_norm": False}
    general = _by_job(algo, asked.steps, logged, simulator, given)
    if asked.teacher_steps:  # nothing is to be tried that the teacher would not do
        implied["learning_starts"] = 0
        if not is_chained(simulator.state_space, asked):  # but a robot's pushes are small
            implied["starts"] = "env"
        if recipe_of(asked, True).selection == "all":  # whole episodes must show who is ahead
            implied["validation_steps"] = min(asked.steps // 5, 2 * _MOST_TAUGHT)
    fixed = {"algo": algo, "episode_cap": simulator.record.episode_cap}
    fixed["n_envs"] = max(simulator.n_envs, asked.n_envs)
    return parse(Settings, general | _BY_ALGO[algo] | preset | implied | given | fixed)


def for_a_teacher(steps: int) -> dict[str, Any]:
    """The settings that having a teacher implies."""
    return {"teacher_steps": min(steps // 5, _MOST_TAUGHT), "imitation": 1.0}


def _by_job(
    algo: str, steps: int, logged: int, simulator: Simulator, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The general rule, which reads the sizes of the task and of the budget."""
    spaces, long, can_fail = (
        simulator.spaces,
        logged + steps >= _LONG_RUN,
        simulator.failure is not None,
    )
    width = 128 if long else 64
    many = spaces.action_width >= _MANY_ACTIONS
    critic_width = width * (2 if many else 1)
    # Longer sums carry a failure back sooner, but are more off-policy with each further action.
    n_steps = 3 if can_fail and not many else 1
    settings: dict[str, Any] = {
        "learning_starts": max(min(steps // 20, 2000) - logged, 0),
        "buffer_size": Settings.buffer_size + logged,
        "net_arch": (width, width),
        "critic_arch": (critic_width, critic_width),
        "average_steps": steps // 50,
        "tau": 0.03 / n_steps if long else 0.03,
        "n_steps": n_steps,
        # More actions give more ways to fall, each of which the critic has seen less often.
        "caution": can_fail * (3.0 if many else 1.0),
    }
    if algo == "dqn":
        # A short run must keep exploring to find recoveries. A long one must practise its ending.
        settings |= _LONG_DQN if long else _SHORT_DQN
        if not long:  # a slow drift towards a limit takes a long view
            settings["gamma"] = 1 - 1 / min(max(simulator.record.episode_cap // 2, 100), 250)
    if spaces.discrete and spaces.action.size > _MOST_CATEGORIES:
        settings["atoms"] = 1
    if not given.keys() & {"train_freq", "gradient_steps"}:
        updates, most = _SHORT_RUNS_UPDATES[algo]
        settings["gradient_steps"] = min(max(updates // steps, 1), most)
        # Each logged row earns an update too.
        earned = min(round((logged + steps) / steps), _MOST_FOR_LOGS)
        settings["gradient_steps"] = max(settings["gradient_steps"], earned)
    return settings
