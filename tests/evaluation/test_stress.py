import json
import shlex

import msgspec
import numpy as np
import pytest
from scipy import optimize, stats
from stress_probes import Gauge, echo, gauge

import surefoot
from surefoot import SurefootError, stress
from surefoot.cli.main import main
from surefoot.core.breaking import Baseline, Scale, Search
from surefoot.core.records import Episodes
from surefoot.core.sequential import SequentialTest

CURVES = {  # the share of episodes that fail, none of them logistic
    "noise past a margin": lambda level: 2 * stats.norm.sf(0.6 / level),
    "one side of a range": lambda level: np.maximum(1 - 0.2 / level, 0) / 2,
    "rare shocks": lambda level: 1 - np.exp(-level),
}


def outcomes(failed):
    return Episodes(1.0 - failed, np.ones(len(failed), int), failed, np.arange(len(failed)))


@pytest.mark.parametrize("has_rule", [True, False])
def test_intervals_cover_known_breaking_points(has_rule):
    covered = []
    for seed, curve in enumerate([*CURVES.values()] * 12):
        rng, share = np.random.default_rng(seed), 0.05 if has_rule else 0.2
        truth = optimize.brentq(lambda x, f=curve, y=share: f(x) - y, 0.01, 9)
        search = Search(Scale(0.001, 0.1, 10), rng)
        for count in (8, 8, 16, 32):
            levels = search.propose(count)
            search.add(levels, outcomes(rng.random(count) < curve(levels)))
            search.fit(Baseline(outcomes(np.zeros(64, bool)), 1.0, has_rule))
        low, high = search.result()["interval"]
        covered.append(low <= truth <= (high or np.inf))
    assert np.mean(covered) > 0.85


@pytest.fixture(scope="module")
def stressed():
    return stress(echo, env=gauge, against={"offset": lambda obs: obs + 0.2})


@pytest.mark.parametrize(
    ("kind", "truth"),
    [("gaussian", 0.3 / 1.96), ("bias", 0.3 / 1.96), ("linf", 0.3 / 0.95), ("physics", 0.3 / 0.95)],
)
def test_stress_finds_what_can_be_worked_out_by_hand(stressed, kind, truth):
    point = stressed["breaking_points"][kind]
    low, high = point["interval"]
    assert (point["status"], point["cause"]) == ("found", "failures")
    assert truth / 4 < low <= truth <= high < 2 * truth
    assert stressed["others"]["offset"]["breaking_points"][kind]["level"] < 0.7 * point["level"]


def test_it_says_what_it_skipped_and_what_never_broke(stressed):
    *_, (kind, last) = stressed["breaking_points"].items()
    assert (kind, last["status"], last["level"], last["tried"][1]) == ("delay", "never", None, 32)
    assert list(stressed["skipped"]) == ["push"]
    assert "state_space" in stressed["skipped"]["push"]
    assert (stressed["verdict"], stressed["test"]) == ("undecided", None)
    assert msgspec.json.encode(stressed)  # which takes no number of NumPy's


def test_a_level_means_the_same_to_evaluate(stressed):
    for kind in ("bias", "l2"):
        spec = f"{kind}:{stressed['breaking_points'][kind]['level']}"
        rate = surefoot.evaluate(echo, env=gauge, perturb=spec, episodes=500)["failure_rate"]
        assert rate < 0.15
        assert kind == "l2" or rate > 0.01


def test_a_controller_that_always_fails_is_broken_already():
    result = stress(lambda obs: -obs, env=gauge, max_failure_rate=0.1)
    assert {point["status"] for point in result["breaking_points"].values()} == {"already"}
    assert (result["verdict"], result["failures"][0]["step"]) == ("failed", 1)


def test_a_kind_that_upsets_the_controller_is_skipped_and_the_rest_go_on():
    table = {-1.0: -1.0, 1.0: 1.0}
    result = stress(lambda obs: table[obs[0]], env=gauge, kinds=["bias", "physics"])
    assert "KeyError" in result["skipped"]["bias"]
    assert list(result["breaking_points"]) == ["physics"]


@pytest.mark.parametrize(
    ("flaw", "limits", "verdict"),
    [
        (0, {"max_failure_rate": 0.02}, "passed"),
        (0.2, {"max_failure_rate": 0.02}, "failed"),
        (0, {"max_failure_rate": 0.02, "perturb": "gaussian:0.3"}, "failed"),
        (0, {"max_failure_rate": 0.02, "steps": 100}, "undecided"),
        (0.05, {"min_return": 0.8}, "passed"),
        (0.3, {"min_return": 0.8, "max_failure_rate": 0.5}, "failed"),
    ],
)
def test_limits(flaw, limits, verdict):
    result = stress(echo, env=gauge(flaw), kinds="none", **limits)
    assert result["verdict"] == verdict
    if not flaw and verdict == "passed":
        assert result["test"]["episodes"] == SequentialTest(0.02, None, 0).fewest


def test_episodes_that_are_all_the_same_pass_nothing():
    result = stress(
        lambda obs: 0, env="CliffWalking-v1", episode_cap=5, max_failure_rate=0.2, kinds=()
    )
    assert (result["verdict"], result["test"]["identical"]) == ("undecided", True)


def test_a_parameter_that_nothing_reads_is_not_said_to_hold():
    task = gauge()
    task.env.unread = 1.0
    result = stress(echo, env=task, parameters="unread", kinds="physics")
    assert "changed nothing" in result["skipped"]["physics"]
    assert not result["breaking_points"]


class Toll(Gauge):
    """A miss ends the episode. A step costs 1, or in one episode of ten, 10."""

    def reset(self, seed=None, options=None):
        first = super().reset(seed)
        self.cost = (10 if self.np_random.random() < 0.1 else 1) + self.np_random.random() / 100
        return first

    def step(self, action):
        obs, _, missed, *_ = super().step(action)
        return obs, -13.0 if missed else -self.cost, missed, False, {}


def test_random_actions_that_end_early_set_no_floor_under_the_costs():
    limit = {"min_return": -12, "episode_cap": 10, "kinds": "none"}  # the mean is -19
    results = [stress(echo, env=Toll, seed=seed, **limit) for seed in range(10)]
    assert sum(result["verdict"] == "passed" for result in results) <= 1


def test_the_command_that_it_offers_repeats_the_failure(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = "stress stress_probes:echo --env stress_probes:Gauge --episode-cap 1 --kinds physics"
    words = [*command.split(), "--parameters", "load", "--failure", "stress_probes:unpaid"]
    main([*words, "--json"])
    (tmp_path / "result.json").write_text(capsys.readouterr().out)
    main(words)
    offered = capsys.readouterr().out.partition("and then: surefoot ")[2].splitlines()[0]
    assert main(shlex.split(offered)) == 0


@pytest.mark.parametrize("steps", [4, 30, 300])
def test_steps_cap_what_the_simulator_is_asked_for(steps):
    task = gauge()
    result = stress(echo, env=task, steps=steps, against=echo)
    assert task.env.steps == result["steps"] <= steps
    assert len(result["breaking_points"] | result["skipped"]) == 9


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"steps": 3}, "at least 4"),
        ({"perturb": "delay:1"}, "max_failure_rate"),
        ({"kinds": "dely"}, "Did you mean 'delay'"),
        ({"kinds": "push"}, "state_space"),
        ({"kinds": "physics", "parameters": "lode"}, "'lode' cannot be scaled"),
        ({"max_failure_rate": 0.1, "failure": "none"}, "no failure rule"),
    ],
)
def test_mistakes_are_explained(settings, cause):
    with pytest.raises(SurefootError, match=cause):
        stress(echo, env=surefoot.Task(Gauge, episode_cap=1), **settings)


@pytest.mark.parametrize(
    ("flags", "status", "first"),
    [
        ("", 0, "0 of "),
        ("--max-failure-rate 0.05", 0, "Passed: at most 5% failures."),
        (
            "--max-failure-rate 0.05 --perturb bias:1",
            3,
            "Failed: at most 5% failures under bias:1.",
        ),
        ("--max-failure-rate 0.05 --steps 40", 4, "Undecided"),
    ],
)
def test_the_exit_status_suits_a_ci_job(flags, status, first, capsys):
    command = "stress stress_probes:echo --env stress_probes:gauge --kinds linf"
    assert main(f"{command} {flags}".split()) == status
    assert capsys.readouterr().out.startswith(first)


def test_a_run_keeps_its_result_and_counts_the_steps_apart(pole_copy, capsys):
    flags = "--episode-cap 12 --kinds delay l2 --min-return 5 --json"
    assert main(["stress", str(pole_copy.path), *flags.split()]) == 0
    result, after = json.loads(capsys.readouterr().out), surefoot.Run(pole_copy)
    assert after.manifest.results["stress"]["breaking_points"] == result["breaking_points"]
    assert after.ledger["evaluation"] == pole_copy.ledger["evaluation"] + result["steps"]
    assert after.steps == pole_copy.steps
    assert str(pole_copy.path) not in (pole_copy.path / "manifest.json").read_text()
    assert "has not been run" not in (pole_copy.path / "report.html").read_text()
