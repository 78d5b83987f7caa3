"""A run that ends on a policy that falls, where no model of the log is at hand."""

import numpy as np
import pytest
from probes import Ledge
from written_runs import balancer, constant, rows, write_run

import surefoot
from surefoot.core.records import Choice, Episodes
from surefoot.ensemble.race import judge, race
from surefoot.envs.task import open_simulator

OBS = np.random.default_rng(0).normal(0, 0.02, (400, 4)).astype(np.float32)
FAVOURS_THE_LAST = {"switch_margin": 1e6, "critic_updates": 10, "calibration_steps": 0}


def built(path, actors, failing_rows, **columns):
    log = rows(OBS, failed=np.isin(np.arange(400), failing_rows), **columns)
    run = write_run(path, log, dict(zip(range(100, 401, 100), actors, strict=True)))
    return surefoot.build_ensemble(run, validation_steps=1000, **FAVOURS_THE_LAST)


def test_a_sound_earlier_checkpoint_takes_over(tmp_path):
    run = built(tmp_path, [constant(1), balancer(), constant(1), constant(0)], [399])
    summary = run.summary
    assert (summary["favourite"], summary["race"]["verdict"]) == (1, "better")
    assert summary["race"]["failures"] == [0, 3]
    assert 300 < run.ledger["validation"] == summary["race"]["steps"] < 400
    assert surefoot.evaluate(run)["failure_rate"] == 0
    assert surefoot.evaluate(run, policy="last")["failure_rate"] == 1


def test_a_checkpoint_that_earned_little_is_no_rescue(tmp_path):
    reward = np.where(np.arange(400) < 200, 0.3, 1).astype(np.float32)
    actors = [constant(1), balancer(), constant(1), constant(0)]
    assert built(tmp_path, actors, [399], reward=reward).summary["favourite"] == 3


@pytest.mark.parametrize(("failing_rows", "steps"), [([399], 400), ([50], 0)])
def test_a_sound_last_checkpoint_stays_and_races_nobody(failing_rows, steps, tmp_path):
    summary = built(tmp_path, [balancer()] * 4, failing_rows).summary
    assert (summary["favourite"], summary["race"]["pairs"]) == (3, 0)
    assert summary["validation_steps"] == steps


def test_clearly_fewer_failures_beat_a_higher_return():
    def episodes(returns, failures):
        return Episodes(returns + np.arange(8.0), np.ones(8), np.arange(8) < failures, np.ones(8))

    assert judge(episodes(0, 0), episodes(9, 6))["verdict"] == "better"
    assert judge(episodes(0, 0), episodes(9, 2))["verdict"] == "worse"


@pytest.mark.parametrize(("lag", "verdict"), [(2, "undecided"), (8, "worse")])
def test_an_ensemble_that_may_well_be_behind_is_not_delivered(lag, verdict):
    def episodes(returns):
        return Episodes(returns, np.ones(4), np.zeros(4, bool), np.ones(4))

    result = judge(episodes(np.array([60, 140, 70, 130]) - lag), episodes(np.full(4, 100)))
    assert result["interval"][1] > 0
    assert result["verdict"] == verdict


def test_a_fall_too_slow_for_short_episodes_loses_the_race():
    simulator = open_simulator(surefoot.Task(Ledge(), state_space="none", episode_cap=100))

    def always(action):
        return lambda obs, allowed=None: Choice(np.full((len(obs), 1), action), np.zeros(len(obs)))

    # Drifting right falls after about 40 steps, and this budget's short episodes last 18.
    result, episodes = race(simulator, always(1.0), always(0.0), 300, np.random.default_rng(0))
    assert (result["verdict"], result["failures"], episodes) == ("worse", [1, 0], 2)
    assert result["steps"] == simulator.steps
