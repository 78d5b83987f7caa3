"""Starting from a teacher, and from logged data."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest

import surefoot
from surefoot import SurefootError, Task
from surefoot.cli.main import main
from surefoot.core.records import Choice
from surefoot.ensemble.race import outright_race
from surefoot.envs.task import open_simulator
from surefoot.training import priors

QUICK = {"checkpoints": 3, "critic_updates": 100, "gradient_steps": 1, "eval_episodes": 0}


class Aim(gym.Env):
    """The best action is half the observation. One that is off by 0.5 fails."""

    observation_space = gym.spaces.Box(-2, 2, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))
    failure_rule = "terminated"

    def __init__(self):
        self.errors = []

    def _show(self):
        self.obs = self.np_random.uniform(-1, 1, 1).astype("f")
        return self.obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        self.errors.append(error := float(action[0] - self.obs[0] / 2))
        return self._show(), 1 - 4 * error**2, abs(error) > 0.5, False, {}


def crude(obs):
    return obs / 2 + 0.2


def train(env, steps, out, **settings):
    return surefoot.train(Task(env, episode_cap=10), steps, out=out, **QUICK | settings)


def error_of(policy):
    obs = np.linspace(-1, 1, 21, dtype="f")[:, None]
    return policy.predict(obs)[0] - obs / 2


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    env = Aim()
    return train(env, 2000, tmp_path_factory.mktemp("taught"), teacher=crude, eval_episodes=5), env


def test_the_teacher_drives_first_and_the_learner_improves_on_it_without_failing(taught):
    run, env = taught
    errors = np.array(env.errors[run.ledger.get("check", 0) :][: run.steps])
    assert len(errors) == run.steps <= 2000
    assert run.ledger["teacher"] == 400
    assert errors[:400].mean() == pytest.approx(0.2, abs=0.01)
    assert errors[400:450].mean() == pytest.approx(0.2, abs=0.05)
    assert abs(errors).max() < 0.5
    np.testing.assert_allclose(error_of(surefoot.load(run, 0)), 0.2, atol=0.01)
    assert abs(error_of(surefoot.load(run))).mean() < 0.1
    rivals = {rival["name"]: rival for rival in run.summary["evaluation"]["against"]}
    assert rivals["teacher"]["comparison"]["verdict"] == "better"
    assert "teacher" in str(run.verdict)


def test_the_commands_take_a_teacher_and_a_run_with_its_teachers_steps(taught, tmp_path, capsys):
    flags = f"--steps 1000 --episode-cap 10 --teacher {taught[0].path} --data {taught[0].path}"
    flags += "".join(f" --{name.replace('_', '-')} {value}" for name, value in QUICK.items())
    assert main(["train", f"{__name__}:Aim", *flags.split(), "--out", str(tmp_path)]) == 0
    ledger = surefoot.Run(tmp_path).ledger
    assert (ledger["teacher"], ledger["data"]) == (200, 400 + taught[0].rows)
    assert "200 for teacher" in " ".join(capsys.readouterr().out.split())


def test_a_learner_that_is_worse_gives_way_to_the_copy_which_exports(tmp_path):
    run = train(Aim, 1000, tmp_path / "run", teacher=lambda obs: obs / 2, gamma=0.5, imitation=1e-6)
    assert surefoot.load(run).ensemble.checkpoints == (0,)
    surefoot.export(run, onnx=tmp_path / "p.onnx")
    obs = np.float32([[-0.8], [0.4]])
    (action,) = onnxruntime.InferenceSession(tmp_path / "p.onnx").run(["action"], {"obs": obs})
    np.testing.assert_allclose(action, obs / 2, atol=0.01)


def test_a_rebuild_blends_only_the_learners_weights_and_needs_a_race_to_deliver(taught, tmp_path):
    run, task = taught[0], Task(Aim, episode_cap=10)
    blend = surefoot.build_ensemble(run, out=tmp_path / "blend", env=task, vote="weights")
    assert blend.summary["race"]["verdict"] == "better"
    assert abs(error_of(surefoot.load(blend))).mean() < 0.15
    blind = surefoot.build_ensemble(run, out=tmp_path / "blind", critic_updates=100)
    assert surefoot.load(blind).ensemble.checkpoints == (0,)


def test_short_episodes_pay_for_more_pairs_against_the_copy():
    def wild(obs, allowed=None):
        return Choice(-np.sign(obs), None)

    with closing(open_simulator(Task(Aim))) as simulator:  # whose cap is 1,000 steps
        result = outright_race(simulator, wild, wild, 100, np.random.default_rng(0))
    assert (result["pairs"], result["steps"], simulator.steps) == (50, 100, 100)


def test_a_run_that_is_stopped_while_the_teacher_drives_goes_on(taught, tmp_path, monkeypatch):
    def tiring(obs):
        if len(env.errors) == 135:
            raise KeyboardInterrupt
        return crude(obs)

    monkeypatch.setattr(priors, "COMMIT_SECONDS", 0.0)
    env, job = Aim(), {"data": taught[0], "resume": True, "ensemble": "none"}
    with pytest.raises(KeyboardInterrupt, match="keeps 130 steps"):
        train(env, 1000, tmp_path, teacher=tiring, **job)
    kept = surefoot.Run(tmp_path).logged().log()
    assert "Unfinished" in str(surefoot.Run(tmp_path).verdict)
    with pytest.raises(SurefootError, match="Pass the `teacher` again"):
        train(env, 1000, tmp_path, **job)
    run = train(env, 1000, tmp_path, teacher=crude, **job)
    assert (run.ledger["teacher"], run.ledger["repeated"]) == (200, 5)
    assert run.logged().rows == run.ledger["data"] + 200
    np.testing.assert_equal(run.logged().log(0, len(kept.obs)), kept)
    np.testing.assert_allclose(error_of(surefoot.load(run, 0)), 0.2, atol=0.02)


def test_a_teacher_with_a_memory_is_reset_and_its_discrete_actions_are_copied(tmp_path):
    class Balancer:
        resets = 0

        def reset(self):
            self.resets, self.before = self.resets + 1, None

        def __call__(self, obs):
            before, self.before = obs[2] if self.before is None else self.before, obs[2]
            return int(obs[2] + 25 * (obs[2] - before) + 0.1 * obs[1] > 0)

    teacher = Balancer()
    run = surefoot.train("CartPole-v1", 2000, out=tmp_path, teacher=teacher, **QUICK)
    assert teacher.resets == (run.logged().log().origin > 0).sum()
    assert surefoot.evaluate(run, episodes=3)["mean_return"] > 300


def test_data_alone_teaches_and_stands_apart(taught, tmp_path):
    rng = np.random.default_rng(0)
    obs, action = rng.uniform(-1, 1, (2, 1500))
    error = action - obs / 2
    table = [obs, action, 1 - 4 * error**2, rng.uniform(-1, 1, 1500), abs(error) > 0.5, 0 * obs + 1]
    header = "obs_0,action,reward,next_obs_0,terminated,truncated"
    file, out = tmp_path / "log.csv", tmp_path / "run"
    np.savetxt(file, np.transpose(table), delimiter=",", header=header, comments="")
    settings = {"gradient_steps": 8, "ensemble": "none", "calibration_steps": 100}
    run = train(Aim, 200, out, data=file, **settings)
    assert (run.ledger["data"], run.steps, run.rows) == (1500, 200, 100)
    assert abs(error_of(surefoot.load(run))).mean() < 0.15
    guard, seen = surefoot.load(run).guard, np.float32([[0.9], [-0.9]])
    assert (guard(seen, seen / 2) + 0.3 < guard(seen, -seen)).all()  # where the run never acted

    with pytest.raises(SurefootError, match="begun with other `data`"):
        train(Aim, 400, out, data=taught[0], resume=True, **settings)
    train(Aim, 350, out, data=file, resume=True, **settings)
    file.unlink()
    assert train(Aim, 500, out, resume=True, **settings).logged().rows == 1500
    copy = surefoot.export(out, copy=tmp_path / "copy")["copy"]
    assert not surefoot.Run(copy).logged().rows


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teacher": 3}, "is no controller"),
        ({"teacher": lambda obs: [0, 0]}, "must return an action"),
        ({"teacher": crude, "teacher_steps": 0}, "would take no step"),
        ({"teacher_steps": 50}, "needs a `teacher`"),
        ({"imitation": 1}, "needs a `teacher` or `data`"),
        ({"data": "nowhere.csv"}, "no file or folder"),
    ],
)
def test_a_mistake_leaves_no_run(settings, message, tmp_path):
    with pytest.raises(SurefootError, match=message):
        train(Aim, 1000, tmp_path, **settings)
    assert not (tmp_path / "manifest.json").exists()
