"""Every option, defined once. The Python functions, the flags and the manifest all read these.

Nothing heavy is imported here, so that `--help` answers at once.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from surefoot.core.conditions import parse_perturb, spell
from surefoot.core.ensemble_settings import EnsembleSettings, SimulatorSettings
from surefoot.core.options import Count, Natural, NonNegative, Positive, Seed, Share, Widths, option

Algo = Literal["dqn", "ddpg", "td3", "sac"]
MissRate = Annotated[float, Meta(gt=0, lt=1)]
_JOB, _ALGO = "the task and the budget", "the learner"


def caution_share(progress: float) -> float:
    """How far the margin, sensor noise and pushes have come in, from 30% of training to 60%.

    A learner that is wary from the start settles on a slow gait.
    """
    return min(max(progress / 0.3 - 1, 0.0), 1.0)


def leash(progress: float) -> float:
    """How far an imitating policy may stray from replayed actions, in half-ranges.

    It is never let go, as a critic that has seen no failure does not know where they lie.
    """
    return 0.02 * 10 ** min(progress, 3)


@dataclass(frozen=True, kw_only=True)
class LearnerSettings:
    """How the learner trains. Names are SB3's, where it has one."""

    algo: Algo = option("sac", "The learner. By default, from the preset or the action space.")
    caution: NonNegative = option(
        1.0, "Trades return for safety. 0 ignores the failure rule.", "the failure rule: 1, or 0"
    )
    sensor_noise: NonNegative = option(
        0.05, "Noise on the actor's inputs as it learns, in their deviations.", _JOB
    )
    imitation: NonNegative = option(
        0.0, "How firmly the policy is held to replayed actions.", "the teacher: 1, or 0"
    )
    learning_rate: Positive = option(1e-3, "Adam's first step size.", _JOB)
    final_learning_share: Share = option(0.1, "The share of that step size left at the end.")
    net_arch: Widths = option((64, 64), "Widths of the acting network's hidden layers.", _JOB)
    critic_arch: Widths = option((64, 64), "DDPG, TD3, SAC: the critics' widths.", _JOB)
    n_critics: Annotated[int, Meta(ge=1, le=16)] = option(2, "TD3, SAC: how many critics.", _JOB)
    atoms: Annotated[int, Meta(ge=1, le=256)] = option(
        51, "Points in the critic's distribution of returns. 1 fits the mean alone.", _JOB
    )
    average_steps: Natural = option(
        200, "Checkpoints average the weights over about so many steps.", "the budget"
    )
    batch_size: Annotated[int, Meta(ge=1, le=65536)] = option(128, "Transitions per update.", _JOB)
    buffer_size: Count = option(1_000_000, "How many recent transitions updates draw from.")
    learning_starts: Natural = option(100, "Steps of random actions before any update.", _JOB)
    gamma: Annotated[float, Meta(ge=0, le=1)] = option(0.99, "The discount.", _JOB)
    n_steps: Annotated[int, Meta(ge=1, le=100)] = option(3, "Rewards summed in a target.", _JOB)
    train_freq: Count = option(1, "Environment steps between rounds of updates.", _JOB)
    gradient_steps: Annotated[int, Meta(ge=1, le=10_000)] = option(1, "Updates per round.", _JOB)
    tau: Share = option(0.03, "How far a target network moves when it is updated.", _JOB)
    target_update_interval: Count = option(
        1, "Between target updates: DQN's environment steps, SAC's updates, TD3's actor updates."
    )
    policy_delay: Count = option(2, "TD3, SAC: critic updates per actor update.", _JOB)
    exploration_fraction: Share = option(0.5, "DQN: share of training over which epsilon falls.")
    exploration_initial_eps: Share = option(1.0, "DQN: the first chance of a random action.")
    exploration_final_eps: Share = option(0.05, "DQN: the final chance of a random action.", _JOB)
    max_grad_norm: Positive = option(10.0, "DQN: longer gradients are scaled down to this.")
    action_noise: NonNegative = option(0.1, "DDPG, TD3: exploration noise, in half-ranges.")
    target_policy_noise: NonNegative = option(0.2, "TD3: noise on the target's action.", _ALGO)
    target_noise_clip: NonNegative = option(0.5, "TD3: the limit of that noise.")
    ent_coef: NonNegative | Annotated[str, Meta(pattern=r"^auto(_(?=.*[1-9])\d*\.?\d+)?$")] = (
        option("auto_0.1", "SAC: an entropy weight, or auto, or auto_X to learn it from X.", _JOB)
    )
    target_entropy: Annotated[float, Meta(ge=-20, le=0.69)] = option(
        -0.5, "SAC: the entropy that a learned weight aims for, per action dimension."
    )
    layer_norm: bool = option(True, "Normalise the hidden layers of critics.", _JOB)
    weight_norm: bool = option(
        True, "Keep each hidden unit's weights at length 1 in critics.", _JOB
    )
    normalize: bool = option(True, "Standardise observations and scale rewards as they arrive.")


@dataclass(frozen=True, kw_only=True)
class StartSettings:
    """Where training episodes start."""

    starts: Literal["auto", "env", "uniform", "condition", "grid-gp", "random-gp", "custom"] = (
        option("auto", "auto, env, uniform, condition, grid-gp, random-gp or module:function.")
    )
    own_share: Share | None = option(
        None, "Share of episodes (for auto, of steps) from the environment's own resets."
    )
    final_own_share: Share | None = option(None, "Anneal that share linearly to this one.")
    episode_cut: Count | None = option(None, "Cut training episodes after this many steps.")
    push_rate: Annotated[float, Meta(ge=0, le=0.5)] = option(
        0.02, "auto: the chance of a push at each step; 0 gives none."
    )
    push_size: NonNegative = option(0.15, "auto: a push, in deviations of each velocity.")
    push_at: Literal["random", "condition"] = option(
        "random", "auto: push at random times, or where the condition number is high."
    )
    candidates: Annotated[int, Meta(ge=2, le=65536)] = option(256, "States scored per choice.")
    grid_points: Annotated[int, Meta(ge=2)] | None = option(
        None, "grid-gp: points per coordinate. Unset: as many as `candidates` allows."
    )
    variance_threshold: NonNegative = option(
        0.5, "grid-gp, random-gp: above this variance, start where the process is least sure."
    )


@dataclass(frozen=True, kw_only=True)
class PerturbSettings:
    """What episodes run under."""

    perturb: tuple[str, ...] = option(
        (), "KIND:LEVEL for each of physics, push, actuator, delay, bias or a sensor noise."
    )
    noise_units: Literal["raw", "spread"] = option(
        "raw", "Noise levels are in the observation's units, or in each coordinate's spread."
    )


@dataclass(frozen=True, kw_only=True)
class Settings(
    SimulatorSettings, PerturbSettings, EnsembleSettings, StartSettings, LearnerSettings
):
    """Everything that decides a training run."""

    steps: Count = option(10_000, "The whole budget of environment steps.")
    seed: Seed = option(0, "The same seed gives the same run on one machine.")
    episode_cap: Count | None = option(None, "Longest episode. Unset: the environment's limit.")
    checkpoints: Annotated[int, Meta(ge=1, le=1000)] = option(20, "How many checkpoints to keep.")
    checkpoint_spacing: Literal["even", "early"] = option("even", "`early` is denser at first.")
    eval_episodes: Natural = option(20, "Fresh episodes for the closing summary; 0 skips them.")

    teacher_steps: Natural = option(0, "Steps that the teacher drives first.", "the budget")
    max_failure_rate: MissRate | None = option(
        None, "Stop once a test shows that fewer episodes than this fail."
    )
    min_return: Annotated[float, Meta(ge=-1e30, le=1e30)] | None = option(
        None, "Stop once a test shows that the mean return is above this."
    )

    presets: bool = option(True, "Use the learner settings tuned for a known environment.")
    tensorboard: bool = option(False, "Leave the training metrics as TensorBoard events too.")

    def __post_init__(self) -> None:
        object.__setattr__(self, "perturb", tuple(spell(parse_perturb(self.perturb))))

    @property
    def has_limits(self) -> bool:
        """Whether training is to stop once they are shown to be met."""
        return self.max_failure_rate is not None or self.min_return is not None

    @property
    def compiles(self) -> bool:
        """Whether a JAX environment may stand in. It is one, unmodified simulator."""
        return self.compiled and not (self.perturb or self.imitation) and self.n_envs == 1


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(SimulatorSettings):
    """How a stored policy is measured."""

    policy: int | str = option("delivered", "delivered, ensemble, last or a checkpoint's index.")
    episodes: Count = option(20, "Fresh episodes, for each noise level.")
    starts: Literal["env", "uniform"] = option("env", "The environment's resets, or wide starts.")
    noise_units: Literal["raw", "spread"] = option(
        "raw", "Noise levels are in the observation's units, or in each coordinate's spread."
    )
    seed: Seed = option(0, "Decides the starts and the noise.")
    episode_cap: Count | None = option(None, "Longest episode. Unset: the run's own.")


@dataclass(frozen=True, kw_only=True)
class CheckSettings:
    """How long a simulator is tried."""

    steps: Annotated[int, Meta(ge=200, le=10**6)] = option(5000, "The most steps to take.")
    seed: Seed = option(0, "Decides the starts and the random actions.")
    episode_cap: Count | None = option(None, "Longest episode. Unset: the environment's limit.")


@dataclass(frozen=True, kw_only=True)
class AlarmSettings:
    """When a loaded policy escalates."""

    threshold: Share | None = option(None, "Escalate where the risk is at least this.")
    miss_rate: MissRate | None = option(None, "The share of failures that may go unannounced.")
    notice: Count = option(1, "With miss_rate: an announcement must come this many steps ahead.")
    log_size: Count = option(1000, "How many of the latest hand-overs are kept.")


@dataclass(frozen=True, kw_only=True)
class QualitySettings(SimulatorSettings):
    """How the stated probability is tested."""

    episodes: Annotated[int, Meta(ge=1, le=10**6)] = option(2000, "Fresh short episodes.")
    whole_episodes: Annotated[int, Meta(ge=0, le=10**6)] | None = option(
        None, "Whole episodes from each kind of start. Unset: about as many steps again."
    )
    seed: Seed = option(0, "Decides the starts, and which decision of each episode is scored.")


@dataclass(frozen=True, kw_only=True)
class TrainedWith:
    """What later stages read of a run's settings. An imported run may not state them all."""

    gamma: float = LearnerSettings.gamma
    push_rate: float = StartSettings.push_rate
    push_size: float = StartSettings.push_size
    perturb: tuple[str, ...] = ()
    noise_units: str = PerturbSettings.noise_units
    teacher_steps: int = 0
    joined: bool = False  # it was made of several runs
