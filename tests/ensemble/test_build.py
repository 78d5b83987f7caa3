"""`build_ensemble`, its command, and the paper's method inside `train`."""

import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
from written_runs import balancer, constant, rows, write_run

import surefoot
from surefoot import SurefootError, build_ensemble
from surefoot.cli.main import main
from surefoot.core.networks import Actor, init_mlp
from surefoot.core.records import Origin
from surefoot.ensemble.delivery import stored_policy
from surefoot.ensemble.diversity import diversity_matrix
from surefoot.runs.writer import RunWriter

OBS = np.random.default_rng(0).normal(0, 0.1, (400, 4)).astype(np.float32)
PLAIN = {"vote": "majority", "calibration_steps": 0}


class Counted(gym.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)


@pytest.fixture
def needle(tmp_path):
    """Of five checkpoints, the third alone balances the pole."""
    actors = [constant(0), constant(1), balancer(), constant(0), constant(1)]
    checkpoints = dict(zip(range(80, 401, 80), actors, strict=True))
    return write_run(tmp_path / "needle", rows(OBS), checkpoints)


def test_the_best_checkpoint_is_found_and_dropping_saves_steps(needle):
    options = {"selection": "best", "ensemble_size": 1, "race": False, **PLAIN}
    early = build_ensemble(needle, **options).summary
    full = build_ensemble(needle, exhaustive=True, **options).summary
    assert early["members"] == full["members"] == [2]
    assert early["validation_steps"] < full["validation_steps"]
    assert {row["episodes"] for row in full["subsets"]} == {5}
    returns = {row["members"][0]: row["return"] for row in full["subsets"]}
    assert returns[2] == 100
    assert returns[0] == returns[3]  # equal policies, from shared starts
    assert full["validation_steps"] == pytest.approx(5 * sum(returns.values()))


@pytest.mark.parametrize("budget", [0, 130, 400, 3000])
@pytest.mark.parametrize("exhaustive", [False, True])
def test_every_step_is_counted_and_the_budget_holds(needle, budget, exhaustive):
    env = Counted(gym.make("CartPole-v1"))
    options = {"validation_steps": budget, "exhaustive": exhaustive, "ensemble_size": 3, **PLAIN}
    run = build_ensemble(needle, method="paper", env=env, **options)
    assert run.summary["validation_steps"] == run.ledger["validation"] == env.steps <= budget
    assert env.steps > budget / 10 or budget == 0
    assert run.steps == 400 + env.steps


def test_an_ensemble_that_loses_the_race_is_not_delivered(tmp_path):
    run = write_run(tmp_path, rows(OBS), {100: constant(0), 200: constant(0), 400: balancer()})
    assert build_ensemble(run, validation_steps=2000, **PLAIN).summary["delivered"] == "last"
    unraced = build_ensemble(run, race=False, **PLAIN).summary
    assert (unraced["delivered"], unraced["validation_steps"]) == ("ensemble", 0)


def test_the_command_reports_the_published_method(pole_copy, capsys):
    flags = "--method paper --ensemble-size 3 --validated-subsets 4 --risk-updates 200 --json"
    assert main(["ensemble", str(pole_copy.path), *flags.split()]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["subsets_ranked"], summary["subsets_validated"]) == (10, 4)
    diversities = [row["diversity"] for row in summary["subsets"]]
    assert diversities == sorted(diversities, reverse=True)
    winner = max(summary["subsets"], key=lambda row: (row["episodes"], row["return"]))
    assert summary["members"] == winner["members"]
    assert stored_policy(surefoot.Run(pole_copy), "ensemble").checkpoints == (*winner["members"],)
    added = summary["ledger"]["validation"] - pole_copy.ledger["validation"]
    assert added == summary["validation_steps"]


def test_results_and_notes_of_the_old_policy_go(pole_copy, capsys):
    surefoot.evaluate(pole_copy, episodes=2)
    capped = build_ensemble(pole_copy, selection="random", ensemble_size=9, **PLAIN)
    assert capped.summary["evaluation"] is None
    assert "evaluations" not in capped.manifest.results
    assert not (capped.path / "report.html").exists()
    assert "capped" in " ".join(capped.summary["notes"])
    assert main(["ensemble", str(pole_copy.path), "--method", "none"]) == 0
    assert "capped" not in capsys.readouterr().out
    assert surefoot.Run(pole_copy).manifest.policy is None


def test_the_paper_method_trains_inside_its_budget(tmp_path, tiny):
    options = tiny | {"steps": 1000, "risk_updates": 200}
    run = surefoot.train("CartPole-v1", ensemble="paper", out=tmp_path / "a", **options)
    assert run.steps <= 1000
    assert len(run.summary["members"]) == 4
    assert run.summary["subsets_validated"] > 1
    for bad, message in [
        ({"validation_steps": 990}, "too small"),
        ({"vote": "average"}, "majority"),
    ]:
        with pytest.raises(SurefootError, match=message):
            surefoot.train("CartPole-v1", ensemble="paper", out=tmp_path / "b", **options | bad)
    assert not (tmp_path / "b").exists()


def test_without_a_failure_rule_risk_votes_are_refused(pendulum_run, tmp_path):
    with pytest.raises(SurefootError, match="no failure rule"):
        build_ensemble(pendulum_run, vote="state-risk", out=tmp_path)
    run = build_ensemble(pendulum_run, vote="average", race=False, out=tmp_path)
    expected = np.mean([surefoot.load(run, i).predict(OBS[:, :3])[0] for i in range(5)], axis=0)
    np.testing.assert_allclose(surefoot.load(run).predict(OBS[:, :3])[0], expected, atol=1e-5)


def test_a_users_vote_and_selection_are_used_but_not_stored(tmp_path, tiny):
    def newest(obs, proposals):
        return proposals[-1]

    def ends(run, checkpoints, size):
        return [[checkpoints[0], checkpoints[-2]]]

    run = surefoot.train(
        "CartPole-v1", out=tmp_path, vote=newest, selection=ends, race=False, **tiny
    )
    assert run.summary["members"] == [0, 3]
    with pytest.raises(SurefootError, match="stores no code"):
        stored_policy(run)
    np.testing.assert_array_equal(stored_policy(run, vote=newest)(OBS).action, run.actor(3)(OBS))


def test_as_of_cannot_see_what_came_later(tmp_path):
    failed = (OBS[:, 0] > 0.1) & (np.arange(400) % 2 == 0)
    log, built = rows(OBS, failed=failed, terminated=failed), []
    other = rows(np.vstack([OBS[:250], -OBS[250:]]), failed=failed, terminated=failed)
    for name, history, late in [("a", log, constant(0)), ("b", other, balancer())]:
        source = write_run(
            tmp_path / name, history, {100: constant(0), 200: constant(1), 300: late}
        )
        build_ensemble(source, validation_steps=300, **PLAIN)
        options = {"risk_updates": 200, "race": False, "calibration_steps": 0}
        out = tmp_path / f"{name}-then"
        built.append(build_ensemble(source, method="paper", as_of=250, out=out, **options))
        shutil.rmtree(source.path)
    first, second = built
    assert first.manifest.policy == second.manifest.policy  # the same bytes
    assert (first.rows, first.steps, first.summary["members"]) == (250, 250, [0, 1])
    np.testing.assert_array_equal(first.log().obs, OBS[:250])


def test_as_of_counts_training_steps_where_the_log_was_collected_later(needle, tmp_path):
    with RunWriter(needle) as writer:
        writer.manifest.ledger = {"training": 5000, "collection": 400}
        for number, entry in enumerate(writer.manifest.checkpoints, 1):
            entry.metrics["num_timesteps"] = 1000 * number
        writer.commit()
    run = build_ensemble(needle, as_of=2500, out=tmp_path / "then", race=False, **PLAIN)
    assert (run.summary["members"], run.ledger) == ([0, 1], {"training": 2500, "collection": 160})


def test_an_interrupted_build_keeps_the_old_policy_and_counts_its_steps(needle):
    class Interrupted(Counted):
        def step(self, action):
            if self.steps == 25:
                raise KeyboardInterrupt
            return super().step(action)

    with pytest.raises(KeyboardInterrupt):
        build_ensemble(needle, env=Interrupted(gym.make("CartPole-v1")), selection="best", **PLAIN)
    run = surefoot.Run(needle)
    assert run.manifest.policy is None
    assert run.ledger["repeated"] in (25, 26)  # the step that was interrupted may count


def test_joined_runs_keep_their_windows_and_may_mix_architectures(needle, tmp_path):
    deep = Actor(balancer().normaliser, init_mlp(np.random.default_rng(0), (4, 8, 2)), "argmax")
    foreign = write_run(tmp_path / "sb3", rows(OBS[:90] + 1), {30: deep, 60: deep}, source="sb3")
    run = build_ensemble([foreign, needle], out=tmp_path / "both", race=False, **PLAIN)
    assert (run.rows, run.steps, run.summary["members"]) == (490, 490, list(range(7)))
    pairs = diversity_matrix(run)
    np.testing.assert_allclose(pairs[:2, :2], diversity_matrix(foreign))
    np.testing.assert_allclose(pairs[2:, 2:], diversity_matrix(needle))
    assert run.log().origin[460] == Origin.RESUMES  # the first run's rows after its checkpoints
    with pytest.raises(SurefootError, match="architecture"):
        build_ensemble(run, vote="weights")
    assert surefoot.Run(run).manifest.policy == run.manifest.policy


@pytest.mark.parametrize("copied", [False, True])
def test_a_broken_checkpoint_gets_no_vote(needle, tmp_path, copied):
    for index in (1, 4):
        (needle.path / needle.manifest.checkpoints[index].file.path).write_bytes(b"damaged")
    run = build_ensemble(
        needle, out=tmp_path / "copy" if copied else None, race=not copied, **PLAIN
    )
    assert run.summary["members"] == ([0, 1, 2] if copied else [0, 2, 3])
    assert sum("broken" in note for note in run.summary["notes"]) == 2
    sound = np.ix_([0, 2, 3], [0, 2, 3])
    members = np.ix_(run.summary["members"], run.summary["members"])
    np.testing.assert_allclose(diversity_matrix(run)[members], diversity_matrix(needle)[sound])


def test_with_no_simulator_it_works_from_the_log_and_says_so(tmp_path):
    log = rows(OBS, reward=np.float32(np.arange(400) // 100 == 1))
    checkpoints = {100: constant(0), 200: constant(1), 400: balancer()}
    run = write_run(tmp_path, log, checkpoints, registered=False)
    summary = build_ensemble(run, selection="best", ensemble_size=1).summary
    assert (summary["members"], summary["steps"]) == ([1], 400)
    assert "from the log alone" in " ".join(summary["notes"])


def test_a_failure_rule_can_be_declared_afterwards(tmp_path):
    log = rows(OBS, terminated=OBS[:, 0] > 0.1)
    run = write_run(tmp_path / "a", log, {400: balancer()}, failure="none")
    with pytest.raises(SurefootError, match="--out"):
        build_ensemble(run, failure="terminated")
    labelled = build_ensemble(run, failure="terminated", out=tmp_path / "b", **PLAIN)
    np.testing.assert_array_equal(labelled.log().failed, log.terminated)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"as_of": 100}, "--out"),
        ({"method": "papers"}, "critic, paper or none"),
        ({"vote": "loudest"}, "Choose one of"),
        ({"vote": "custom"}, "Pass the function"),
        ({"method": "none", "vote": "majority"}, "builds no ensemble"),
        ({"method": "paper", "risk_model": "table"}, "Discrete"),
        ({"selection": lambda run, checkpoints, size: [[0, 9]]}, "indices"),
        ({"selection": lambda run, checkpoints, size: []}, "no subset"),
        ({"failure": lambda *step: False}, "another failure rule"),
        ({"env": "Acrobot-v1"}, "spaces"),
    ],
)
def test_mistakes_are_named_and_change_nothing(needle, options, message):
    with pytest.raises(SurefootError, match=message):
        build_ensemble(needle, **options)
    assert surefoot.Run(needle).manifest == needle.manifest


def test_runs_that_cannot_be_joined_are_refused(needle, pendulum_run, tmp_path):
    for runs, out, message in [
        ([needle, pendulum_run], tmp_path / "new", "different spaces"),
        ([needle, needle], tmp_path / "new", "only once"),
        ([needle], needle.path, "built from"),
    ]:
        with pytest.raises(SurefootError, match=message):
            build_ensemble(runs, out=out, overwrite=True)
