"""What a run's verdict says of episodes whose outcome is known, and that its commands work."""

import shlex
from dataclasses import replace

import numpy as np
import pytest
import tyro
from msgspec import structs
from written_runs import balancer, constant, rows, write_run

import surefoot
from surefoot.cli import commands
from surefoot.cli.output import show_summary
from surefoot.cli.terminal import console
from surefoot.core.errors import BadFile
from surefoot.core.records import Episodes
from surefoot.core.results import ALONE
from surefoot.core.sequential import SequentialTest
from surefoot.core.statistics import rival, summarise
from surefoot.report.sections import making, run_section
from surefoot.runs.verdict.judging import judge


@pytest.fixture
def run(tmp_path):
    """A checkpoint that balances, then two that fall."""
    checkpoints = {10: balancer(), 20: constant(0), 30: constant(1)}
    return write_run(tmp_path / "my runs" / "a", rows(np.zeros((30, 4))), checkpoints)


def episodes(mean, failures=0, length=100, count=20, spread=1):
    order = np.arange(count)
    returns = mean + spread * (-1.0) ** order
    return Episodes(returns, np.full(count, length), order < failures, returns)


RANDOM = episodes(20, failures=20, length=20, spread=5)


def close(run, own, perturb=(), **others):
    """Give the run these closing episodes."""
    has_rule = run.manifest.task.failure != "none"
    against = [rival(n, own, each, has_rule) for n, each in ({"random": RANDOM} | others).items()]
    summary = summarise(own, has_rule)
    run.manifest.settings["perturb"] = perturb
    run.manifest.results["closing"] = {
        "compiled": False,
        "delivered": summary,
        "last": summary,
        "comparison": None,
        "against": against,
        "perturb": list(perturb),
    }
    return run


def train(run, returns, failure_rates=0.5, length=50.0):
    """Give the run these means of its training episodes."""
    names, first = ("episode_return", "failure_rate"), run.manifest.checkpoints[0]
    usual = {"episodes": 10.0, "episode_length": length}
    run.manifest.checkpoints = [
        structs.replace(first, metrics=usual | dict(zip(names, each, strict=True)))
        for each in np.broadcast(returns, failure_rates)
    ]
    run.manifest.settings |= {"steps": 1000, "caution": 1.0}
    run.manifest.resume = first.file


def retask(run, **changes):
    run.manifest.task = replace(run.manifest.task, **changes)


def stress(run, test=None, **points):
    usual = {"status": "found", "cause": "failures", "tried": (0.01, 8), "episodes": 64}
    failure = {"seed": 4_000_000_007, "step": 33, "perturb": ["delay:2"], "state": None}
    run.manifest.results["stress"] = {
        "policy": "delivered",
        "test": test,
        "nominal": None,
        "against": [],
        "others": {},
        "perturb": [],
        "noise_units": "spread",
        "steps": 500,
        "breaking_points": {kind: usual | point for kind, point in points.items()},
        "skipped": {"push": "It needs a state space."},
        "failures": [failure],
    }


def verdict(run):
    """The verdict, whose command the real parser must accept."""
    result = judge(run, "my runs/a")
    if result.command.startswith("surefoot "):
        _, name, *words = shlex.split(result.command)
        tyro.cli(getattr(commands, name.title()), args=words)
    return result


def test_twenty_clean_episodes_bound_the_rate_at_16_percent(run):
    said = verdict(close(run, episodes(100)))
    assert (said.grade, said.command) == ("good", "surefoot stress 'my runs/a'")
    assert list(said.findings) == ["Failures", "Return", "Weakest", "Next"]
    assert "may still be up to 16%" in said.findings["Failures"]
    assert "20 for random actions: clearly better" in said.findings["Return"]
    assert "has not been run" in said.findings["Weakest"]


def test_identical_episodes_give_no_bound(run):
    said = verdict(close(run, episodes(100, spread=0)))
    assert "one distinct episode" in said.headline
    assert "no bound" in said.findings["Failures"]
    assert "%" not in said.findings["Failures"]


def test_what_was_not_measured_is_unknown(run):
    said = verdict(run)
    assert (said.grade, said.command) == (
        "unknown",
        "surefoot evaluate 'my runs/a' --against random",
    )
    del close(run, episodes(100)).manifest.results["closing"]["against"]  # as older runs are
    assert verdict(run).grade == "unknown"
    retask(run, failure="none")
    assert verdict(close(run, episodes(100))).findings["Failures"].startswith("Unknown")


@pytest.mark.parametrize(
    ("own", "others", "headline"),
    [
        (episodes(90, 1), {}, "Not reliable: the policy failed in 1 of 20 fresh episodes."),
        (
            episodes(9, 20, 9),
            {},
            "20 of 20 fresh episodes, and does no better than random actions.",
        ),
        (episodes(20.5), {}, "Not good: the policy does not clearly beat random actions."),
        (episodes(90), {"teacher": episodes(99)}, "earns clearly less than its teacher."),
    ],
)
def test_a_poor_policy_is_called_so(run, own, others, headline):
    said = verdict(close(run, own, **others))
    assert said.grade == "poor"
    assert said.headline.endswith(headline)


FLAT = [50, 52, 51, 49, 52, 50, 51, 49]


@pytest.mark.parametrize(
    ("own", "returns", "failure_rates", "cause", "command"),
    [
        (episodes(1, 20, 1), FLAT, 1, "fails at once, after 1 step", "check CartPole-v1"),
        (episodes(60, 9), np.arange(8) * 10, 0.5, "rising late in training, from 45 to 65", "3000"),
        (episodes(60, 9), FLAT, np.linspace(0.9, 0.2, 8), "falling", "--resume"),
        (episodes(0, 20), [0] * 8, 0.5, "no reward", "--resume"),
        (episodes(60, 9), FLAT, 0, "No training episode failed", "--perturb actuator"),
        (episodes(50), FLAT, 0.5, "standing still", "--seed 1"),
        (episodes(60, 9), FLAT, 0.5, "no single cause", "--resume"),
    ],
)
def test_the_cause_follows_the_records(run, own, returns, failure_rates, cause, command):
    train(run, returns, failure_rates)
    said = verdict(close(run, own))
    assert said.grade == "poor"
    assert cause in said.findings["Likely cause"]
    assert command in said.command


@pytest.mark.parametrize(("failure_rates", "anew"), [(0, True), (0.5, False)])
def test_a_new_run_needs_the_teacher_again(run, failure_rates, anew):
    train(close(run, episodes(60, 9)), FLAT, failure_rates)
    run.manifest.ledger["teacher"] = 100
    assert ("`teacher` again" in verdict(run).findings["Next"]) == anew


def test_failing_may_pay_only_where_training_ignored_it(run):
    train(close(run, episodes(-30, 20, 30)), FLAT)
    assert "may pay" not in str(verdict(run))
    run.manifest.settings["caution"] = 0
    assert "failing may pay" in str(verdict(run))


def test_random_actions_do_not_win_by_failing_early(run):
    said = verdict(close(run, episodes(-300), random=episodes(-3, 20, 2)))
    assert said.grade == "good"
    assert "by failing early" in said.findings["Return"]
    assert verdict(close(run, episodes(-300), random=episodes(-3))).grade == "poor"


def test_a_better_last_checkpoint_is_offered(run):
    closing = close(run, episodes(50, 9)).manifest.results["closing"]
    closing["comparison"] = {"difference": -9, "interval": (-12, -6), "verdict": "worse"}
    assert verdict(run).command == "surefoot ensemble 'my runs/a' --method none"


def test_a_policy_that_quits_with_no_failure_rule_is_not_called_good(run):
    retask(run, failure="none", name="plant:motor", registered=False)
    said = verdict(close(run, episodes(-1, length=1, spread=0.1), random=episodes(-50)))
    again = ["train", "plant:motor", "--failure", "terminated"]
    assert said.headline.startswith("Doubtful: the policy's episodes end after 1 step of 100")
    assert said.command.split()[1:3] + said.command.split()[-2:] == again
    retask(run, name="Acrobot-v1", registered=True)  # where ending is success
    assert verdict(run).grade == "good"


def test_beating_random_actions_is_not_enough_far_from_solved(run):
    retask(run, episode_cap=500)
    assert verdict(close(run, episodes(100))).headline.startswith("Weak")
    assert verdict(close(run, episodes(400))).grade == "good"


def test_perturbed_episodes_are_named(run):
    said = verdict(close(run, episodes(90, 3), perturb=("physics:0.2",)))
    assert said.headline.endswith("3 of 20 fresh episodes under physics:0.2.")
    assert "evaluate" in said.command


def test_the_weakest_perturbation_and_the_failures_are_shown(run):
    delay = {"level": 1, "interval": (1, 2), "margin": 1}
    never = {"status": "never", "level": None, "interval": (8, None), "margin": None, "cause": None}
    stress(close(run, episodes(100)), delay=delay, bias=never, l2=never | {"interval": (3, None)})
    said = verdict(run)
    assert said.findings["Weakest"].startswith("delay, at 1 (1 to 2)")
    assert said.headline.endswith("But it is easily broken.")
    assert "--perturb delay:1" in said.command
    points, failures, _ = run_section(run, "a").tables
    assert [row[1] for row in points.rows] == ["1 (1 to 2)", "over 8", "over 8 (3 or more)"]
    assert "Skipped push: It needs a state space." in points.note
    assert failures.rows == [["0", "4000000007", 33, "delay:2"]]
    assert failures.command == "surefoot replay a --failure 0 --source stress"


@pytest.mark.parametrize(
    ("tested", "word", "command"),
    [
        (episodes(90, 1, count=200), "Good", "export"),
        (episodes(90, count=10), "Not reliable", "train"),
        (episodes(90, 100, count=200), "Not reliable", "train"),
    ],
)
def test_only_a_passed_test_excuses_a_rare_failure(run, tested, word, command):
    stress(close(run, episodes(90, 1)), SequentialTest(0.1, None, 0).judge(tested))
    said = verdict(run)
    assert (said.headline.partition(":")[0], said.command.split()[1]) == (word, command)
    assert verdict(close(run, episodes(90, 15))).grade == "poor"


@pytest.mark.parametrize(
    ("count", "grade", "says"),
    [(400, "good", "Passed at step 2,000"), (50, "unknown", "more episodes")],
)
def test_training_until_shown_says_how_far_it_got(run, count, grade, says):
    test = SequentialTest(0.01, None, 0).judge(episodes(100, count=count))
    close(run, episodes(100)).manifest.results["shown"] = {
        **{key: test[key] for key in ("verdict", "max_failure_rate", "min_return")},
        "test": test | {"step": 2000},
    }
    said = verdict(run)
    assert said.grade == grade
    assert says in said.findings["In training"]
    assert ("16%" in said.findings["Failures"]) == (grade != "good")


def test_an_environment_with_no_name_gets_a_python_call(run):
    retask(run, name="Motor", registered=False)
    assert verdict(close(run, episodes(100))).command == "surefoot.stress('my runs/a', env=env)"


def test_results_of_the_wrong_form_are_refused(run):
    run.manifest.results["closing"] = {"delivered": 3}
    with pytest.raises(BadFile, match="wrong form"):
        verdict(run)


def test_failures_in_any_stored_episodes_lead_the_terminal(run, capsys):
    for policy, count, seed in (("last", 3, 0), ("delivered", 4, 0), (-1, 2, 1), (0, 5, 2)):
        surefoot.evaluate(run, policy=policy, episodes=count, seed=seed)
    show_summary(surefoot.Run(run).summary, console())
    assert capsys.readouterr().out.startswith(
        "Not good: the policy failed in 6 of 6 fresh episodes"
    )


def test_failures_under_noise_are_listed_but_do_not_lead(run):
    surefoot.evaluate(run, policy=0, episodes=5, noise="gaussian:0,100")
    said = verdict(deliver(surefoot.Run(run), favourite=0, margin=ALONE))
    assert "0 of 5" in said.headline
    assert said.findings["Failures"].endswith("Also 5 of 5 fresh episodes under gaussian:100.")


def test_the_page_lists_the_failures_that_stress_found(run, tmp_path):
    found = surefoot.stress(run, kinds=["delay"], max_failure_rate=0.1, n_envs=1)
    stored = surefoot.Run(run)
    assert stored.verdict.findings["Test"].startswith("Failed")
    surefoot.write_report(stored, tmp_path / "page.html", steps=0)
    page, first = (tmp_path / "page.html").read_text(), found["failures"][0]
    assert f"<td>{first['seed']}</td><td>{first['step']}</td>" in page
    assert "surefoot replay a --failure 0 --source stress" in page


def test_a_later_stress_keeps_what_it_did_not_measure_again(tmp_path):
    run = write_run(tmp_path / "run", rows(np.zeros((30, 4))), {30: balancer()})
    surefoot.stress(run, kinds="none", max_failure_rate=0.1, perturb="delay:8")
    failed = verdict(surefoot.Run(run))
    assert failed.headline.startswith("Not good enough")
    assert failed.command.endswith("--perturb delay:8")
    found = surefoot.stress(run, kinds="delay", steps=5000, n_envs=1)
    assert verdict(surefoot.Run(run)).headline == failed.headline
    surefoot.stress(run, kinds="none", max_failure_rate=0.2)
    said = verdict(surefoot.Run(run))
    assert (said.headline[:5], said.findings["Weakest"][:5]) == ("Good:", "delay")
    again = surefoot.replay(run, out=tmp_path / "fall.html", video=False)
    assert (again["failure"], again["exact"]) == (found["failures"][0], True)


@pytest.mark.parametrize(("high", "says"), [(None, "too few"), (0.9, "bias, at 0.05")])
def test_a_wide_interval_does_not_make_a_policy_easily_broken(run, high, says):
    stress(close(run, episodes(100)), bias={"level": 0.05, "interval": (0, high), "margin": 0.5})
    said = verdict(run)
    assert says in said.findings["Weakest"]
    assert "easily" not in said.headline


def test_the_limit_is_to_be_tested_under_the_perturbations_of_training(run):
    stress(close(run, episodes(100), perturb=("l2:0.1",)))
    run.manifest.settings["noise_units"] = run.manifest.results["closing"]["noise_units"] = "spread"
    assert "--max-failure-rate 0.01 --perturb l2:0.1 --noise-units spread" in verdict(run).command


def test_a_passed_limit_settles_whether_early_endings_are_good(run):
    retask(run, failure="none", name="plant:dock", registered=False)
    docked = episodes(90, length=10, count=99)
    stress(close(run, docked), SequentialTest(None, 50, 0).judge(docked))
    assert verdict(run).grade == "good"


def test_copies_of_one_episode_count_once_however_often_they_ran(run):
    closing = close(run, episodes(9, 20, spread=0)).manifest.results["closing"]
    stress(run)
    run.manifest.results["stress"]["nominal"] = closing["delivered"]
    assert "failed in 1 of 1 fresh episode" in verdict(run).headline


def test_a_race_against_the_teachers_copy_is_called_so(run):
    run.manifest.settings["teacher_steps"] = 100
    race = {"pairs": 4, "horizon": 10, "difference": 2.0, "interval": [1, 3]}
    said = making(deliver(run, favourite=2, margin=ALONE, race=race))["Delivered"]
    assert "over the teacher's copy was 2" in said


def deliver(run, **facts):
    usual = {"delivered": "ensemble", "members": [0, 1, 2], "reason": "Because."}
    run.manifest.results["ensemble"] = usual | facts
    return run


@pytest.mark.parametrize(
    ("facts", "name"),
    [
        ({"favourite": 1, "margin": 0.5}, "An ensemble of 3 checkpoints"),
        ({"favourite": 2, "margin": ALONE}, "The last checkpoint"),
        ({"members": [1]}, "Checkpoint 1 alone"),
    ],
)
def test_what_acts_is_named(run, facts, name):
    assert making(deliver(run, **facts))["Delivered"] == f"{name}. Because."


@pytest.mark.parametrize(("pairs", "says"), [(8, "the race compared nothing."), (0, "Because.")])
def test_a_race_against_itself_is_no_evidence(run, pairs, says):
    race = {"pairs": pairs, "horizon": 10, "difference": 0.0, "interval": pairs and [0, 0]}
    assert making(deliver(run, favourite=2, margin=ALONE, race=race))["Delivered"].endswith(says)
