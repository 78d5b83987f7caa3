"""Loading a stored policy and acting with it."""

import copy
import math
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from surefoot.core.arrays import Array, PerRow
from surefoot.core.errors import SurefootError
from surefoot.core.options import parse
from surefoot.core.records import Choice
from surefoot.core.settings import AlarmSettings
from surefoot.core.spaces import Spaces
from surefoot.ensemble.delivery import stored_policy
from surefoot.ensemble.voting import Ensemble, OwnVote, VoteFunction, highest
from surefoot.runs.run import Run, RunLike
from surefoot.safety.guardrails import (
    Constraint,
    Fallback,
    HandOver,
    checked_action,
    readable,
    reset_controller,
    split_batch,
    threshold_of,
)
from surefoot.safety.risk import CalibratedRisk, read_risk_model, why_no_risk

_NO_ALARM = AlarmSettings()


class Decision(NamedTuple):
    """What a policy did with one observation, or with a batch as arrays."""

    action: Array
    member: Array  # the index of the checkpoint that acted; -1 for a blend or the fallback
    risk: Array  # the probability of failing soon; 1 outside the data; None with no risk model
    escalated: Array


class Policy:
    """A deterministic policy in the environment's own units. `surefoot.load` makes one.

    Attributes:
        no_risk_reason: Why `decide` states no risk. None where it states one.
        threshold: The risk from which a decision is escalated, or None.
        handovers: The latest escalated decisions, oldest first.
        escalations: How many there have been in all.
        run: The run that it was loaded from, which tells `evaluate` the environment.
    """

    run: Run | None = None

    def __init__(
        self,
        ensemble: Ensemble,
        spaces: Spaces,
        risk_model: CalibratedRisk | None = None,
        no_risk_reason: str = "It has no risk model.",
        alarm: AlarmSettings = _NO_ALARM,
        fallback: Fallback | None = None,
        constraint: Constraint | None = None,
    ) -> None:
        self.ensemble, self.spaces, self.guard = ensemble, spaces, risk_model
        self.no_risk_reason = None if risk_model else no_risk_reason
        self.threshold = threshold_of(alarm, risk_model, self.no_risk_reason)
        for name, function in (("fallback", fallback), ("constraint", constraint)):
            if function is not None and not callable(function):
                raise SurefootError(f"`{name}` must be a function, not {type(function).__name__}.")
        if fallback is not None and constraint is None and self.threshold is None:
            raise SurefootError(
                "Nothing would ever call the fallback before a foreseen failure. Give a "
                "`threshold`, a `miss_rate` or a `constraint` with it."
            )
        self._fallback, self._constraint = fallback, constraint
        self.handovers: deque[HandOver] = deque(maxlen=alarm.log_size)
        self.escalations = self._steps = 0
        self._checkpoints = np.array([*ensemble.checkpoints, -1])
        self._recent: Array = None

    def reset(self) -> None:
        """Begin an episode: forget the recent actions, and reset a fallback that can be."""
        self._recent = None
        reset_controller(self._fallback)

    @property
    def intervenes(self) -> bool:
        """Whether a fallback or a constraint may change what the ensemble would do."""
        return self._fallback is not None or self._constraint is not None

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Array, Any]:
        """SB3's signature: the action for one observation or a batch, and the next `state`.

        It obeys the guardrails. Having no way to flag an action that is vetoed, or that follows
        from NaN, it refuses to return one.

        A policy that was trained under a delay has its recent actions as its state. Without
        `state` it remembers them itself, until `episode_start`, `reset` or another batch size.

        One that was trained with masks needs `action_masks`, as MaskablePPO takes them, unless
        they are part of the observation.
        """
        remembers = self.spaces.recent_actions
        if remembers and state is not None:
            self._recent = self._checked_state(state, observation)
        if self.threshold is None and self._constraint is None:
            obs, batched = self._read(observation, True, episode_start, action_masks)
            actions = self.spaces.to_env(self.ensemble(obs).action)
            self._check_mask(obs, actions)
            if remembers:
                state = self._remember(obs, actions)
            return (actions if batched else actions[0]), state
        strict = self._fallback is None
        decision, vetoed = self._decide(observation, strict, episode_start, action_masks)
        if self._fallback is None and vetoed is not None and vetoed.any():
            raise SurefootError(
                "The constraint vetoed every proposed action. Give `load` a `fallback`, or call "
                "`decide` and read `escalated`."
            )
        return decision.action, self._recent if remembers else state

    def decide(
        self, observation: Any, episode_start: Any = None, action_masks: Any = None
    ) -> Decision:
        """The action, who chose it, the risk of the policy's own choice, and any escalation."""
        strict = self._fallback is None and not self.guard
        return self._decide(observation, strict, episode_start, action_masks)[0]

    def _decide(
        self, observation: Any, strict: bool, starts: Any, masks: Any
    ) -> tuple[Decision, Array]:
        given, batched = self._read(observation, strict, starts, masks)
        obs = given
        escalated: PerRow = np.zeros(len(given), bool)
        if not math.isfinite(given.sum()):
            obs, escalated = readable(given), ~np.isfinite(given).all(axis=1)

        def singles() -> list[Any]:
            return split_batch(observation, self.spaces, len(obs)) if batched else [observation]

        if self._constraint is None:
            choice, vetoed = self.ensemble(obs), None
        else:
            choice, vetoed = constrained_choice(
                self.ensemble, self.spaces, self._constraint, obs, singles()
            )
            escalated |= vetoed
        risk: Array = self.guard(given, choice.action) if self.guard else None
        if risk is not None:
            escalated |= risk >= (1.0 if self.threshold is None else self.threshold)
        actions, members = self.spaces.to_env(choice.action), self._checkpoints[choice.member]
        decision = Decision(actions, members, risk, escalated)
        first, self._steps = self._steps, self._steps + len(obs)
        if np.count_nonzero(escalated):
            self._hand_over(decision, vetoed, singles(), first)
        self._check_mask(obs, actions)
        if self.spaces.recent_actions:
            self._remember(given, actions)
        if not batched:
            stated = None if risk is None else float(risk[0])
            decision = Decision(actions[0], int(members[0]), stated, bool(escalated[0]))
        return decision, vetoed

    def _hand_over(self, batch: Decision, vetoed: Array, raw: list[Any], first: int) -> None:
        """Log the escalated rows, and put the fallback's actions into `batch`."""
        for row in np.flatnonzero(batch.escalated).tolist():
            seen, proposed = copy.deepcopy(raw[row]), batch.action[row].copy()
            if self._fallback is not None:
                batch.action[row] = checked_action(self._fallback(raw[row]), self.spaces)
                batch.member[row] = -1
            self.escalations += 1
            self.handovers.append(
                HandOver(
                    step=first + row,
                    reason="veto" if vetoed is not None and vetoed[row] else "risk",
                    risk=None if batch.risk is None else float(batch.risk[row]),
                    observation=seen,
                    proposed=proposed,
                    action=batch.action[row].copy(),
                )
            )

    def _checked_state(self, state: Any, observation: Any) -> Array:
        shape = len(self.spaces.flatten(observation, strict=False)[0]), self.spaces.recent_size
        if getattr(state, "shape", None) != shape:
            raise SurefootError(
                f"`state` must be an array of shape {shape}, with a row for each observation. "
                "Pass what `predict` returned."
            )
        return state.astype(np.float32)

    def _remember(self, obs: Array, actions: Array) -> Array:
        """Keep the actions that were returned, which may be the fallback's."""
        recent = self.spaces.recent_in(obs)
        self._recent = self.spaces.recent_after(recent, self.spaces.from_env(actions))
        return self._recent

    def _check_mask(self, obs: Array, actions: Array) -> None:
        """Members obey the mask, and a user's own function must too."""
        if self.spaces.masked and (self._fallback or isinstance(self.ensemble.vote, OwnVote)):
            taken = self.spaces.from_env(actions)
            if (wrong := taken != self.spaces.permitted(taken, obs)).any():
                raise SurefootError(
                    f"Your fallback or vote gave the action {actions[wrong.argmax()]}, which the "
                    "mask forbids. Have it choose among the allowed actions."
                )

    def _mask(self, obs: Array, given: Any) -> Array:
        spaces = self.spaces
        if not spaces.masked:
            raise SurefootError(
                "This policy was trained without action masks, so it cannot obey `action_masks`. "
                "Train on an environment that gives them, or veto actions with a `constraint`."
            )
        if given is None and not spaces.mask_part:
            raise SurefootError(
                "This policy was trained with action masks, and needs the present one. Pass "
                "action_masks=env.action_masks(), or info['action_mask']."
            )
        if spaces.mask_part and given is None:
            given = spaces.block(obs, spaces.mask_part)
        mask = spaces.read_mask(given, len(obs))
        if not (free := spaces.leaves_a_choice(mask)).all():
            raise SurefootError(f"The mask in row {free.argmin()} allows no action. Allow one.")
        return mask

    def _read(self, observation: Any, strict: bool, starts: Any, masks: Any) -> tuple[Array, bool]:
        obs, batched = self.spaces.flatten(observation, strict=strict)
        if self.spaces.masked or masks is not None:
            obs[:, -self.spaces.mask_size :] = self._mask(obs, masks)
        if self._recent is not None and len(self._recent) == len(obs):
            fresh = np.reshape(False if starts is None else starts, (-1, 1))
            obs = self.spaces.with_recent(obs, np.where(fresh, 0, self._recent))
        if strict and not math.isfinite(obs.sum()) and not np.isfinite(obs).all():
            row, column = np.argwhere(~np.isfinite(obs))[0]
            raise SurefootError(
                f"The observation holds {obs[row, column]} at coordinate {column}"
                f"{f' of row {row}' if batched else ''}, and no action follows from NaN or "
                "infinity. Check the sensor or the simulator."
            )
        return obs, batched


def load(
    run: RunLike,
    policy: str | int = "delivered",
    *,
    threshold: float | None = None,
    miss_rate: float | None = None,
    notice: int | None = None,
    fallback: Fallback | None = None,
    constraint: Constraint | None = None,
    log_size: int | None = None,
    vote: VoteFunction | str | None = None,
) -> Policy:
    """Open a stored policy. This runs no code from the files and needs no environment.

    Args:
        run: The run's folder.
        policy: `"delivered"`, `"ensemble"`, `"last"`, or a checkpoint's index. Only the
            delivered policy states a risk.
        threshold: Escalate decisions whose risk is at least this. Those outside the data, whose
            risk is 1, are escalated in any case.
        miss_rate: Choose the threshold so that at most this share of failures goes unannounced.
        notice: How many steps ahead an announcement must come, for `miss_rate`. By default 1.
        fallback: `(obs) -> action` acts in escalated decisions.
        constraint: `(obs, action) -> bool` returns False to veto a proposal. A decision in which
            it vetoes all is escalated.
        log_size: How many of the latest hand-overs `Policy.handovers` keeps. By default 1,000.
        vote: Your own vote, where the ensemble was built with one.
    """
    given = {"threshold": threshold, "miss_rate": miss_rate, "notice": notice, "log_size": log_size}
    alarm, stored = parse(AlarmSettings, given), Run(run)
    ensemble = stored_policy(stored, policy, vote, everyone=constraint is not None)
    if stored.manifest.guard and policy not in ("delivered", stored.summary.get("delivered")):
        risk_model, reason = None, "The risk describes the delivered policy alone. Load that one."
    else:
        risk_model, reason = read_risk_model(stored), why_no_risk(stored)
    spaces = stored.manifest.spaces
    loaded = Policy(ensemble, spaces, risk_model, reason, alarm, fallback, constraint)
    loaded.run = stored
    return loaded


def constrained_choice(
    ensemble: Ensemble, spaces: Spaces, constraint: Constraint, obs: Array, raw: Sequence[Any]
) -> tuple[Choice, Array]:
    """The vote among the allowed proposals, and the rows in which none was allowed.

    In those rows the vote is among all members.
    """

    def allows(row: int, actions: Array) -> Array:
        distinct, back = np.unique(actions, axis=0, return_inverse=True)
        answers = [_verdict(constraint(raw[row], a)) for a in spaces.to_env(distinct)]
        return np.array(answers)[back.ravel()]

    proposals = ensemble.pool.propose(obs)
    allowed = np.empty(proposals.shape[:2], bool)
    for row in range(len(obs)):
        allowed[:, row] = allows(row, proposals[:, row])
    vetoed = ~allowed.any(0)
    action, member = map(np.array, ensemble.vote(obs, proposals, allowed | vetoed))
    # A blend of allowed actions may itself be forbidden. The nearest allowed proposal replaces it.
    for row in np.flatnonzero((member < 0) & ~vetoed).tolist():
        if not allows(row, action[[row]])[0]:
            distance = np.linalg.norm(proposals[:, [row]] - action[row], axis=-1)
            action[[row]], member[[row]] = highest(
                -distance, proposals[:, [row]], allowed[:, [row]]
            )
    return Choice(action, member), vetoed


def _verdict(answer: Any) -> bool:
    flag = np.asarray(answer)
    if flag.dtype != bool or flag.size != 1:
        raise SurefootError(
            f"The constraint returned {answer!r}. It takes one observation and one action, and "
            "must return True to allow the action or False to veto it."
        )
    return flag.item()
