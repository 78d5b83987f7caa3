"""Training until a sequential test shows that the policy meets the user's limits.

The newest checkpoint is tested a few times in a run. Those looks share one chance of a false
pass, and their steps come out of the budget.
"""

import math

from surefoot.core.arrays import stream
from surefoot.core.progress import Tell
from surefoot.core.records import join
from surefoot.core.results import LimitTest, Shown
from surefoot.core.sequential import NO_EPISODES, SequentialTest
from surefoot.core.settings import Settings
from surefoot.ensemble.build import perturb_as_trained
from surefoot.ensemble.delivery import stored_policy
from surefoot.envs.rollouts import draw_starts, rollout
from surefoot.envs.simulator import Simulator
from surefoot.runs.manifest import Manifest
from surefoot.training.journal import journaled
from surefoot.training.loop import run_training
from surefoot.training.train_state import TrainState

_ALPHA = 0.05
_LOOKS = (0.1, 0.25, 0.45, 0.7, 1.0)  # shares of training
_FIRST_BATCH = 2  # batches then double, so that a poor policy costs few steps
_MOST_COPIES = 8  # of one episode; with few starts, fewer are alike by chance
_MOST_OF_THE_BUDGET = 0.9


def alpha_of(look: int) -> float:
    """Nine tenths are shared by the planned looks. Those of extensions halve the rest in turn."""
    further = look + 1 - len(_LOOKS)
    return _ALPHA * (0.1 / 2**further if further > 0 else 0.9 / len(_LOOKS))


def steps_to_pass(settings: Settings) -> int:
    """What a test takes at least, if every episode runs to its cap."""
    test = SequentialTest(settings.max_failure_rate, settings.min_return, math.inf, alpha_of(0))
    return test.fewest * (settings.episode_cap or 0)


def look_reserve(settings: Settings, room: int) -> int:
    """The steps that training leaves for its last look. None, if they could not be enough."""
    if not settings.has_limits or (least := steps_to_pass(settings)) > _MOST_OF_THE_BUDGET * room:
        return 0
    # A return takes longer to show, the nearer it is to its limit.
    return least if settings.min_return is None else max(least, room // 3)


def has_passed(manifest: Manifest) -> bool:
    """Whether the latest look ended training."""
    return any(look["verdict"] == "passed" for look in manifest.results.get("looks", ())[-1:])


def shown(manifest: Manifest, settings: Settings) -> Shown:
    """How far the looks got, for the summary. Only a pass speaks of the delivered policy."""
    looks = manifest.results.get("looks", [])
    return {
        "verdict": "passed" if has_passed(manifest) else "undecided",
        "max_failure_rate": settings.max_failure_rate,
        "min_return": settings.min_return,
        "steps_to_pass": steps_to_pass(settings),
        "looks": looks,
        "test": looks[-1] if looks else None,
    }


def train_until_shown(state: TrainState, budget: int, held: int, tell: Tell) -> None:
    """Train and look in turn, in `budget` steps, of which the last look wants `held`."""
    writer, checkpoints = state.writer, state.plan.checkpoints
    planned = {checkpoints[math.ceil(share * len(checkpoints)) - 1] for share in _LOOKS[:-1]}
    looked = max((look["step"] for look in writer.manifest.results.get("looks", ())), default=0)
    while not has_passed(writer.manifest):
        rows = writer.run.rows
        furthest = rows + budget - writer.run.steps
        ahead = [step for step in checkpoints if rows <= step <= furthest]
        affordable = [step for step in ahead if looked < step <= furthest - held]
        if not affordable:
            run_training([state], tell, max(ahead, default=rows))
            return
        looked = min([*planned.intersection(affordable), affordable[-1]])
        run_training([state], tell, looked)
        perturb_as_trained(state.simulator, writer.run)
        with journaled(state.simulator, writer) as simulator:
            _look(state, simulator, budget - writer.run.steps, tell)
            writer.commit()


def _look(state: TrainState, simulator: Simulator, left: int, tell: Tell) -> None:
    """Test the newest checkpoint until it passes, falls behind a limit, or cannot pass in time."""
    writer, settings, cap = state.writer, state.plan.settings, simulator.record.episode_cap
    looks, episodes = writer.manifest.results.setdefault("looks", []), state.history.episodes
    # The worst episode of training or, where those were cut short, a whole one at its pace.
    own = [e for e in episodes if not e.chosen] or episodes
    whole = (e.total_reward * (1 if e.terminated else cap / e.length) for e in own)
    floor = min(*whole, *(e.total_reward for e in own))
    limits = settings.max_failure_rate, settings.min_return
    test = SequentialTest(*limits, floor, alpha_of(len(looks)))
    arrivals = [e.length for e in own if e.terminated and not e.failed]
    length = min(arrivals, default=cap)
    policy, rng = stored_policy(writer.run, "last"), stream(settings.seed, "look", len(looks))
    played = NO_EPISODES
    while _is_hopeful(result := test.judge(played)):
        done = len(played.returns)
        needed = _MOST_COPIES - done if result["identical"] else result["needed"] or 0
        count = min(needed, max(done, _FIRST_BATCH), left // cap)
        if count <= 0 or needed * length > left:
            break
        tell("Testing", done, done + needed)
        batch = rollout(simulator, policy, draw_starts(simulator, count, rng, wide=False))
        writer.count("sign-off", batch.lengths.sum(), resets=count)
        played, left = join([played, batch]), left - int(batch.lengths.sum())
        length = played.lengths.mean()
    if result["episodes"]:
        looks.append({"step": state.history.steps, "steps": int(played.lengths.sum()), **result})


def _is_hopeful(result: LimitTest) -> bool:
    rate, least, mean = result["max_failure_rate"], result["min_return"], result["mean_return"]
    fails = rate is not None and result["failures"] > rate * result["episodes"]
    return not (fails or (least is not None and mean is not None and mean < least))
