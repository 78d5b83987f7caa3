import json

import gymnasium as gym
import numpy as np
import pytest
import stress_probes
from stress_probes import Integrator, balance, echo, gauge

import surefoot
from surefoot import SurefootError, evaluate
from surefoot.cli.main import main
from surefoot.core.arrays import stream
from surefoot.core.records import own_starts

POLE = {"env": "CartPole-v1", "episode_cap": 60}


def by_hand(act, count, begin=lambda: None):
    env, returns = gym.make("CartPole-v1", max_episode_steps=60), []
    for seed in own_starts(count, 0, stream(0, "evaluate")).seed:
        (obs, _), total, over = env.reset(seed=int(seed)), 0, False
        begin()
        while not over:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, over = total + reward, terminated or truncated
        returns.append(total)
    return returns


def test_a_controller_with_a_memory_does_as_in_a_plain_loop():
    pid = Integrator()
    expected = by_hand(pid, 8, pid.reset)
    assert len(set(expected)) > 3
    for given in (pid, pid.__call__):
        assert evaluate(given, episodes=8, **POLE)["returns"] == expected


def test_a_simulator_whose_method_is_the_controller_is_not_reset_again():
    class Guided(gym.Wrapper):
        def expert(self, obs):
            return int(obs[2] > 0)

    env = Guided(gym.make("CartPole-v1", max_episode_steps=60))
    assert evaluate(env.expert, env=env, episodes=4)["returns"] == by_hand(env.expert, 4)


def test_predict_is_given_its_state_and_told_of_each_start():
    class Recurrent:
        def predict(self, obs, state=None, episode_start=None, deterministic=False):
            assert deterministic
            assert episode_start[0] == (state is None)
            total = (state or 0.0) + obs[2]
            return int(obs[2] + 0.05 * total > 0), total

    pid = Integrator()
    assert evaluate(Recurrent(), episodes=8, **POLE)["returns"] == by_hand(pid, 8, pid.reset)


def test_an_sb3_model_acts_through_its_vecnormalize_and_so_does_its_zip(tmp_path, capsys):
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    scaling = VecNormalize(make_vec_env("CartPole-v1", seed=0))
    model = PPO("MlpPolicy", scaling, n_steps=128, n_epochs=2, seed=0).learn(128)
    expected = by_hand(
        lambda obs: model.predict(scaling.normalize_obs(obs), None, None, True)[0], 6
    )
    assert expected != by_hand(lambda obs: model.predict(obs, deterministic=True)[0], 6)
    assert evaluate(model, episodes=6, **POLE)["returns"] == expected
    model.save(tmp_path / "rl_model_128_steps.zip")
    scaling.save(tmp_path / "rl_model_vecnormalize_128_steps.pkl")
    with pytest.raises(SurefootError, match="VecNormalize"):
        evaluate(PPO.load(tmp_path / "rl_model_128_steps.zip"), **POLE)
    flags = ["--env", "CartPole-v1", "--episode-cap", "60", "--episodes", "6", "--json"]
    assert main(["evaluate", str(tmp_path / "rl_model_128_steps.zip"), *flags]) == 0
    assert json.loads(capsys.readouterr().out)["returns"] == expected


def test_a_loaded_policy_needs_no_env_and_its_fallback_acts(pole_copy):
    short = {"episodes": 4, "episode_cap": 60}
    plain = evaluate(pole_copy, **short)["returns"]
    assert evaluate(surefoot.load(pole_copy).predict, **short)["returns"] == plain
    pid, before = Integrator(), len(surefoot.Run(pole_copy).manifest.results["evaluations"])
    guarded = surefoot.load(pole_copy, fallback=pid, constraint=lambda obs, action: False)
    result = evaluate(guarded, **short)
    assert guarded.escalations == result["steps"]
    assert result["returns"] == by_hand(pid, 4, pid.reset)
    assert len(surefoot.Run(pole_copy).manifest.results["evaluations"]) == before


def test_rivals_meet_the_same_starts_and_disturbances(pole_copy):
    rough = {"perturb": ["gaussian:0.05", "actuator:0.1", "push:0.3"], "episodes": 10}
    rivals = [pole_copy, surefoot.load(pole_copy).predict, balance, "random", "random"]
    rivals[1] = lambda obs, predict=rivals[1]: predict(obs)[0]
    result = evaluate(pole_copy, against=rivals, episode_cap=60, **rough)
    itself, as_function, better, random, again = result["against"]
    assert itself["returns"] == as_function["returns"] == result["returns"]
    assert (random["returns"], again["name"]) == (again["returns"], "random 2")
    gaps = np.subtract(result["returns"], better["returns"])
    assert better["comparison"]["difference"] == pytest.approx(gaps.mean())
    stored = surefoot.Run(pole_copy).manifest.results["evaluations"][-1]
    assert (stored["perturb"], len(stored["against"])) == (result["perturb"], 5)
    assert len(result["failures"]) == round(10 * result["failure_rate"])


def test_runs_that_read_the_task_differently_act_alike_as_subject_and_rival(
    pole_copy, tiny, tmp_path
):
    late = surefoot.train("CartPole-v1", out=tmp_path / "late", perturb="delay:1", **tiny)
    assert late.manifest.spaces != pole_copy.manifest.spaces
    same = {"perturb": "delay:4", "episodes": 8, "episode_cap": 200}
    assert surefoot.replay(late, out=tmp_path / "fall.html", video=False)["exact"]
    one, other = (
        evaluate(late, against=pole_copy, **same),
        evaluate(pole_copy, against=late, **same),
    )
    assert one["returns"] == other["against"][0]["returns"]
    assert other["returns"] == one["against"][0]["returns"] != one["returns"]


def test_other_processes_change_nothing_even_where_a_copy_would_differ(monkeypatch):
    flags = {"episodes": 400, "env": gauge, "perturb": "gaussian:0.1"}
    monkeypatch.setattr(stress_probes, "GAIN", 0.8)
    alone, shared = (
        evaluate(stress_probes.scaled, against=echo, n_envs=n, **flags) for n in (1, 2)
    )
    assert alone["failures"] == shared["failures"] != []
    assert alone["against"] == shared["against"]


@pytest.mark.parametrize("answer", [None, 2, 0.5, [0, 1], np.nan, "left"])
def test_a_bad_action_is_explained(answer):
    with pytest.raises(SurefootError, match="a whole number from 0 to 1"):
        evaluate(lambda obs: answer, **POLE)


def test_an_action_beyond_the_box_saturates():
    runs = (evaluate(lambda obs, a=a: a, env="Pendulum-v1", episodes=1) for a in (2, [50.0]))
    assert len({run["mean_return"] for run in runs}) == 1


@pytest.mark.parametrize(
    ("given", "more", "cause"),
    [
        (balance, {}, "Name the environment"),
        (3, POLE, "is no controller"),
        (balance, POLE | {"policy": "last"}, "within a run"),
        (balance, POLE | {"perturb": "l2:1", "noise": "l2:2"}, "both hold l2"),
        (echo, {"env": stress_probes.Gauge, "perturb": "physics:0.1"}, "parameters="),
    ],
)
def test_mistakes_are_explained(given, more, cause):
    with pytest.raises(SurefootError, match=cause):
        evaluate(given, **more)


def test_closing_episodes_compare_with_random_actions(pole_run):
    closing = pole_run.summary["evaluation"]
    (random,) = closing["against"]
    gaps = np.subtract(closing["delivered"]["returns"], random["returns"])
    assert (random["name"], random["comparison"]["difference"]) == ("random", gaps.mean())


@pytest.mark.parametrize(
    "flags",
    [
        "--perturb delay:1 bias:0.1 stress_probes:balance --against random stress_probes:balance",
        "stress_probes:balance --perturb=delay:1 --against random --perturb bias:0.1 "
        "--against stress_probes:balance",
    ],
)
def test_flags_take_several_values_or_are_repeated(flags, capsys):
    assert main(f"evaluate {flags} --env CartPole-v1 --episodes 2 --episode-cap 9".split()) == 0
    first, *rest = capsys.readouterr().out.splitlines()
    assert "of 2 episodes under bias:0.1 and delay:1 failed" in first
    assert sum(line.startswith("Against") for line in rest) == 2
