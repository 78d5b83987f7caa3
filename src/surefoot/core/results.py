"""What the public functions return: plain dictionaries, whose keys editors can complete."""

from typing import Literal, TypedDict

Interval = tuple[float, float]  # of 95%
Verdict = Literal["better", "worse", "undecided"]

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


class Evaluation(Performance):
    """The result of `evaluate`, with the settings that it ran under."""

    policy: int | str
    starts: str
    noise_units: str
    seed: int
    env: str
    env_differs: str | None
    episode_cap: int
    compiled: bool
    noise: list[NoisyPerformance]


class Comparison(TypedDict):
    """The mean difference in return between two policies, from shared starts."""

    difference: float | None
    interval: Interval | None
    verdict: Verdict


class Race(Comparison):
    """A challenger against the last checkpoint."""

    pairs: int
    horizon: int
    wide: bool
    steps: int
    failures: list[int]  # the challenger's, then the holder's


class Closing(TypedDict):
    """The test episodes that end `train`."""

    compiled: bool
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


class RiskQuality(TypedDict, total=False):
    """The result of `risk_quality`. The keys from `miss_rate` on come only with one."""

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
    threshold: float
    failing_episodes: int
    missed: float | None
    missed_interval: Interval | None
    false_alarms: float | None
    false_alarms_interval: Interval | None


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
