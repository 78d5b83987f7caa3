import json

import gymnasium as gym
import numpy as np
import pytest
from probes import Ledge
from scipy import stats

import surefoot
from surefoot.cli.main import main
from surefoot.core.arrays import stream
from surefoot.core.records import Choice
from surefoot.core.statistics import mean_interval, rate_interval
from surefoot.ensemble.race import race
from surefoot.envs.rollouts import draw_starts
from surefoot.envs.task import Task, open_simulator


def always(action):
    return lambda obs, allowed: Choice(np.full((len(obs), 1), action, "f"), np.zeros(len(obs), int))


def test_intervals_are_scipys():
    values = np.random.default_rng(0).normal(size=9)
    np.testing.assert_allclose(
        mean_interval(values), stats.ttest_1samp(values, 0).confidence_interval()
    )
    wilson = stats.binomtest(3, 20).proportion_ci(method="wilson")
    np.testing.assert_allclose(rate_interval(3, 20), wilson, atol=1e-6)


@pytest.mark.parametrize(
    ("challenger", "holder", "verdict"), [(0, 1, "better"), (1, 0, "worse"), (1, 1, "undecided")]
)
def test_a_race_finds_the_better_policy_within_its_budget(challenger, holder, verdict):
    simulator = open_simulator(Task(Ledge()))
    result, _ = race(simulator, always(challenger), always(holder), 1000, np.random.default_rng(0))
    assert result["verdict"] == verdict
    assert result["steps"] == simulator.steps <= 1000


def test_a_race_with_no_steps_is_undecided():
    simulator = open_simulator(Task(Ledge()))
    assert race(simulator, always(0), always(1), 5, np.random.default_rng(0))[0]["pairs"] == 0
    assert simulator.steps == 0


@pytest.mark.parametrize("compiled", [True, False])
def test_evaluate_agrees_with_a_plain_gymnasium_loop(pole_copy, compiled):
    result = surefoot.evaluate(pole_copy, episodes=30, compiled=compiled, episode_cap=40)
    policy, env = surefoot.load(pole_copy), gym.make("CartPole-v1", max_episode_steps=40)
    starts = draw_starts(open_simulator(Task("CartPole-v1")), 30, stream(0, "evaluate"), False)
    returns = []
    for seed in starts.seed:
        (obs, _), total, over = env.reset(seed=int(seed)), 0, False
        while not over:
            obs, reward, terminated, truncated, _ = env.step(policy.predict(obs)[0])
            total, over = total + reward, terminated or truncated
        returns.append(total)
    assert result["returns"] == returns
    assert result["compiled"] == compiled


def test_noise_levels_share_their_starts_and_are_counted_apart(pendulum_run, tmp_path):
    run = surefoot.build_ensemble(pendulum_run, method="none", out=tmp_path / "run")
    clean = surefoot.evaluate(run, episodes=4, starts="uniform")
    noisy = surefoot.evaluate(run, episodes=4, starts="uniform", noise=["l2:0,5", "l0:1"])
    none, some, full = (level["returns"] for level in noisy["noise"])
    np.testing.assert_allclose(none, clean["returns"], rtol=1e-3)
    assert none != some != full
    assert clean["failure_rate"] is None  # no rule, so no comforting zero
    after = surefoot.Run(run)
    assert after.steps == run.steps
    assert after.ledger["evaluation"] == run.ledger.get("evaluation", 0) + 16 * 200


def test_the_command_prints_a_table_or_json(pole_copy, capsys):
    command = ["evaluate", str(pole_copy.path), "--policy", "2", "--noise", "gaussian:0.1,0.2"]
    assert main(command) == 0
    assert "gaussian:0.2" in capsys.readouterr().out
    assert main([*command, "--json"]) == 0
    assert [row["level"] for row in json.loads(capsys.readouterr().out)["noise"]] == [0.1, 0.2]
