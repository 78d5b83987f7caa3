"""What the public functions return: plain dictionaries, whose keys editors can complete."""

from typing import Literal, TypedDict

Interval = tuple[float, float]  # of 95%
Verdict = Literal["better", "worse", "undecided"]
Decided = Literal["passed", "failed", "undecided"]

ALONE = 1e6
"""The `margin` that a summary states where the favourite acts unless it is vetoed."""


class Performance(TypedDict):
    """How some episodes went. With no failure rule the failure rate is unknown, not zero."""

    episodes: int
    identical: bool  # they were copies of one episode, which gives no interval
    mean_return: float
    return_interval: Interval | None
    failure_rate: float | None
    failure_interval: Interval | None
    steps: int
    returns: list[float]


class NoisyPerformance(Performance):
    """How the episodes under one level of noise went."""

    kind: str
    level: float


class Comparison(TypedDict):
    """The mean difference between two policies, from shared starts: the first less the second."""

    difference: float | None
    interval: Interval | None
    verdict: Verdict  # of the first: a higher return, or fewer failures, is better


class Rival(Performance):
    """Another controller on the same episodes, and how the one under test compares with it."""

    name: str  # "random" for random actions
    comparison: Comparison  # of returns
    failure_comparison: Comparison | None


class Failure(TypedDict):
    """One failing episode."""

    seed: int  # of its reset and of its disturbances
    step: int  # the first that failed, counted from 1
    perturb: list[str]  # its own level of each kind
    state: list[float] | None  # where it began, unless the reset decided
    checksum: float  # of the observation that the step led to


class Setup(TypedDict):
    """What `replay` needs beside a failure."""

    run: str | None  # the folder of the run under test; None inside that run
    policy: int | str | None  # None for a controller that is not a run's own policy
    env: str
    registered: bool
    failure: str  # the kind of failure rule
    episode_cap: int
    compiled: bool
    deviations: dict[str, list[float]] | None
    tapes: list[str]  # what such a controller did in the first failures, compressed


class Tested(TypedDict):
    """What `train`, `evaluate` and `stress` all say of their test episodes."""

    perturb: list[str]
    noise_units: str
    compiled: bool
    against: list[Rival]
    failures: list[Failure]  # a run stores the first 500
    setup: Setup


class Subject(TypedDict):
    """Which controller `evaluate` or `stress` tested, and where."""

    policy: int | str  # for a controller that is not a run, its name
    env: str
    env_differs: str | None
    episode_cap: int
    compiled: bool


class Evaluation(Performance, Tested, Subject):
    """The result of `evaluate`, with the settings that it ran under."""

    starts: str
    seed: int
    noise: list[NoisyPerformance]


class LimitTest(TypedDict):
    """A sequential test so far. Each bound is one-sided, and holds whenever the test stops."""

    verdict: Decided
    max_failure_rate: float | None
    min_return: float | None
    alpha: float
    episodes: int  # copies of one episode count as one
    identical: bool
    failures: int
    mean_return: float | None
    failure_bounds: Interval | None  # each comes with its limit
    return_bounds: Interval | None
    return_range: Interval | None  # in which all returns are assumed to lie
    needed: int | None  # further episodes for a pass, if all go as well as the best so far


class BreakingPoint(TypedDict):
    """The level at which 5% more episodes fail, or a fifth of the return over random is lost."""

    status: Literal["found", "never", "below", "already"]
    """It held at all levels `tried`, broke at them all, or is no good even with none."""
    level: float | None  # None if it never broke, and 0 if it was broken already
    interval: tuple[float, float | None]  # None where the end lies beyond all that was tried
    cause: Literal["failures", "return"] | None
    margin: float | None  # `level` over an ordinary level of its kind, which ranks the kinds
    tried: Interval
    episodes: int


class Stressed(TypedDict):
    """How one controller does with no perturbation, and where it breaks."""

    nominal: Performance | None  # None if the steps ran out first
    breaking_points: dict[str, BreakingPoint]  # by kind, the weakest first
    skipped: dict[str, str]  # why, for each other kind


class Stress(Stressed, Tested, Subject):
    """The result of `stress`. `against` holds nominal episodes, and begins with random actions."""

    verdict: Decided  # undecided where no limit was given
    test: LimitTest | None  # under `perturb`
    others: dict[str, Stressed]  # the controllers in `against`, in the same units
    seed: int
    steps: int


class Replayed(TypedDict):
    """The result of `replay`."""

    out: str
    failure: Failure
    exact: bool  # it failed at the same step, in the same way
    video: bool
    no_video_reason: str | None
    steps: int


class Race(Comparison):
    """A challenger against the last checkpoint."""

    pairs: int
    horizon: int
    wide: bool
    steps: int
    failures: list[int]  # the challenger's, then the holder's


class Closing(Tested):
    """The test episodes that end `train`. `against` begins with random actions.

    Those may stop at fewer episodes. Older runs have only `compiled` of the keys of `Tested`.
    """

    delivered: Performance
    last: Performance
    comparison: Comparison | None


class ReliabilityBin(TypedDict):
    """The mean stated risk and the observed failure rate, among decisions of similar risk."""

    predicted: float
    observed: float
    count: int


class Calibration(TypedDict, total=False):
    """What calibrating the risk took and saw, or else why it was `refused`."""

    refused: str
    horizon: int
    episodes: int
    failures: int
    steps: int
    conformal_failures: int
    reliability: list[ReliabilityBin]


class Alarms(TypedDict, total=False):
    """How a threshold on the risk did."""

    threshold: float
    notice: int
    failing_episodes: int
    missed: float | None
    missed_interval: Interval | None
    safe_episodes: int
    false_alarms: float | None
    false_alarms_interval: Interval | None


class RiskQuality(Alarms, total=False):
    """The result of `risk_quality`. It has the keys of `Alarms` only with a `miss_rate`."""

    auroc: float | None
    calibration_error: float
    brier: float
    base_brier: float
    failures: int
    episodes: int
    reliability: list[ReliabilityBin]
    horizon: int
    steps: int
    miss_rate: float | None
    whole_episodes: Alarms


Validated = TypedDict(
    "Validated", {"members": list[int], "diversity": float | None, "return": float, "episodes": int}
)


class Built(TypedDict, total=False):
    """How an ensemble was built, and whether it is delivered."""

    method: str
    selection: str
    vote: str
    seed: int
    subsets_ranked: int
    subsets_validated: int
    subsets: list[Validated]
    validation_steps: int
    members: list[int]
    favourite: int | None
    margin: float
    rehearsed: bool  # model-based evaluation chose the favourite
    race: Race
    delivered: str | int
    reason: str


class Look(LimitTest):
    """One test of a checkpoint during training."""

    step: int  # of training
    steps: int  # that it took


class Shown(TypedDict):
    """How far training got in showing its limits. Only a pass speaks of the delivered policy."""

    verdict: Decided
    max_failure_rate: float | None
    min_return: float | None
    steps_to_pass: int
    looks: list[Look]
    test: Look | None  # the last


class Summary(Built):
    """`Run.summary`."""

    run: str
    env: str
    algo: str | None
    status: str
    steps: int
    ledger: dict[str, int]
    resets: int
    checkpoints: int
    risk: Calibration | None
    evaluation: Closing | None
    shown: Shown | None
    notes: list[str]


class Finding(TypedDict):
    """What one check found."""

    check: str
    status: Literal["ok", "warning", "error"]
    message: str


class CheckResult(TypedDict):
    """The result of `check`."""

    ok: bool
    env: str
    failure: str
    state_space: str
    findings: list[Finding]
    steps: int
    resets: int


class Exported(TypedDict, total=False):
    """The result of `export`. It has the keys of the forms that were asked for."""

    run: str
    copy: str
    copy_bytes: int
    onnx: str
    onnx_bytes: int
    inputs: list[str]
    outputs: list[str]
    no_risk_reason: str | None
