"""`import_sb3`, on files that real SB3 wrote."""

import io
import json
import subprocess
import sys
import zipfile

import gymnasium as gym
import jax
import numpy as np
import pytest
import sb3_probes as probes
import torch
from sb3_probes import small
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize

import surefoot
from surefoot import SurefootError, import_sb3
from surefoot.core.networks import ACTIVATIONS
from surefoot.core.records import Origin
from surefoot.sb3.convert import ACTIVATION_NAMES

OBS = np.random.default_rng(0).normal(0, 2, (500, 4)).astype(np.float32)
SDE = {"use_sde": True}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("algo", "env", "settings"),
    [
        ("DQN", "CartPole-v1", {}),
        ("PPO", "CartPole-v1", {"policy_kwargs": {"net_arch": {"pi": [8] * 7, "vf": [4]}}}),
        ("A2C", "CartPole-v1", {"policy_kwargs": {"net_arch": []}}),
        ("PPO", probes.Counter, {}),
        ("PPO", probes.Counter, SDE),
        ("A2C", probes.Counter, SDE | {"policy_kwargs": {"squash_output": True}}),
        ("DDPG", probes.Counter, {"policy_kwargs": {"activation_fn": torch.nn.GELU}}),
        ("TD3", "Pendulum-v1", {}),
        ("SAC", probes.Counter, {"policy_kwargs": {"activation_fn": torch.nn.ELU}}),
        ("SAC", "Pendulum-v1", SDE),
        ("SAC", "Pendulum-v1", SDE | {"policy_kwargs": {"clip_mean": 0.7}}),
        ("SAC", "Pendulum-v1", SDE | {"policy_kwargs": {"clip_mean": 0.0}}),
    ],
)
def test_imported_and_recorded_actions_match_sb3(algo, env, settings):
    normalize = VecNormalize(make_vec_env(env, 2, seed=0), clip_obs=2.0)
    model = probes.shake(small(algo, normalize, gamma=0.9, **settings))
    if algo == "PPO" and env is probes.Counter:
        model.policy.action_net.bias.data += 3  # into the action box, which is 1 to 5
    model.learn(32, callback=surefoot.sb3.Recorder("recorded"))
    model.save("model")
    normalize.save("vec_normalize.pkl")
    imported = import_sb3("model", env, "imported", steps=0)
    obs = OBS[:, : normalize.observation_space.shape[0]]
    for run in (imported, surefoot.Run("recorded")):
        probes.assert_acts_alike(surefoot.load(run), model, obs, normalize)
        assert (run.summary["algo"], run.manifest.settings["gamma"]) == (algo.lower(), 0.9)
        assert run.ledger == {"training": 32}


@pytest.mark.parametrize("name", ACTIVATION_NAMES)
def test_activations_match_pytorch(name):
    x = np.float32([*np.linspace(-9, 9, 1000), -200, 200])
    ours, theirs = ACTIVATIONS[ACTIVATION_NAMES[name]], torch.tensor(x, requires_grad=True)
    expected = getattr(torch.nn, name)()(theirs)
    expected.sum().backward()
    np.testing.assert_allclose(ours(x), expected.detach(), atol=2e-6)
    np.testing.assert_allclose(
        jax.jit(jax.grad(lambda x: ours(x).sum()))(x), theirs.grad, atol=1e-4
    )


def test_dict_observations_with_only_some_keys_normalised():
    normalize = VecNormalize(make_vec_env(probes.Parts, 2, seed=0), norm_obs_keys=["at"])
    model = small("SAC", normalize, "MultiInputPolicy")
    model.learn(32, callback=surefoot.sb3.Recorder("recorded"))
    model.save("model")
    model.save_replay_buffer("replay_buffer")
    normalize.save("vecnormalize.pkl")
    imported = import_sb3(".", probes.Parts, "imported")
    obs = {"speed": 10 * OBS[:, :1], "side": (OBS[:, 1] > 0).astype(int), "at": OBS[:, 2:]}
    for run in (imported, "recorded"):
        probes.assert_acts_alike(surefoot.load(run), model, obs, normalize)
    logs = imported.log().obs, surefoot.Run("recorded").log().obs
    np.testing.assert_array_equal(*(np.unique(log, axis=0) for log in logs))


def test_discrete_observations_and_a_rule_that_reads_them():
    model = probes.shake(small("DQN", "FrozenLake-v1").learn(80))
    model.save("model")
    model.save_replay_buffer("replay_buffer")
    run = import_sb3("model.zip", "FrozenLake-v1", "run")
    probes.assert_acts_alike(surefoot.load(run), model, np.arange(16))
    holes = np.isin(run.log().next_obs.argmax(axis=1), [5, 7, 11, 12])
    assert holes.any()
    np.testing.assert_array_equal(run.log().failed, holes)


def test_checkpoint_folder_with_a_wrapped_buffer():
    def rule(obs, action, reward, next_obs, terminated, info):
        return terminated and obs[1] == 4

    normalize = VecNormalize(make_vec_env(probes.Counter, 2, seed=0))
    callback = CheckpointCallback(20, "logs", save_replay_buffer=True, save_vecnormalize=True)
    model = probes.shake(small("SAC", normalize, buffer_size=90)).learn(120, callback=callback)
    run = import_sb3("logs", probes.Counter, "run", failure=rule)
    entries = run.manifest.checkpoints
    assert [entry.metrics["num_timesteps"] for entry in entries] == [40, 80, 120]  # not as text
    assert [entry.step for entry in entries] == [12, 52, 90]  # steps 28 to 118 are in the buffer
    assert run.ledger == {"training": 120}
    probes.assert_is_counter_log(run.log(), exact_last=False)
    for index, steps in enumerate((40, 80, 120)):
        own = VecNormalize.load(f"logs/rl_model_vecnormalize_{steps}_steps.pkl", normalize.venv)
        model.set_parameters(f"logs/rl_model_{steps}_steps.zip")
        probes.assert_acts_alike(surefoot.load(run, index), model, OBS[:, :3], own)
    fewer = import_sb3("logs", probes.Counter, "fewer", checkpoints=1)
    assert fewer.manifest.checkpoints[0].file.sha256 == entries[-1].file.sha256


@pytest.mark.parametrize(
    ("timeouts", "reason"), [(True, "reads `info`"), (False, "time limits from terminations")]
)
def test_buffers_that_cannot_show_failures_give_way_to_collection(timeouts, reason):
    keywords = {"handle_timeout_termination": timeouts}
    model = small("TD3", probes.Counter(), replay_buffer_kwargs=keywords).learn(16)
    model.save("model")
    model.save_replay_buffer("buffer")
    given = {"replay_buffer": "buffer.pkl", "failure": probes.broke, "normalized": False}
    run = import_sb3("model", probes.Counter, "run", steps=100, **given)
    assert any(reason in note for note in run.manifest.notes)
    assert run.ledger == {"training": 16, "collection": 100}
    assert run.log().failed.any()


def test_collection_spends_exactly_its_budget():
    class Counted(gym.Wrapper):
        steps = 0

        def step(self, action):
            Counted.steps += 1
            return self.env.step(action)

    small("PPO", "CartPole-v1").learn(48, callback=CheckpointCallback(16, "logs"))
    run = import_sb3(
        "logs", Counted(gym.make("CartPole-v1", disable_env_checker=True)), "run", steps=700
    )
    assert Counted.steps == run.rows == run.ledger["collection"] == 700
    assert run.steps == 748
    assert [entry.step for entry in run.manifest.checkpoints] == [233, 466, 700]
    probes.assert_episodes_are_consecutive(run.log())
    assert set(run.log().origin) == {Origin.FOLLOWS, Origin.OWN, Origin.CHOSEN}


@pytest.mark.parametrize(
    ("algo", "env"),
    [
        ("PPO", "CartPole-v1"),
        ("DQN", "CartPole-v1"),
        ("SAC", "Pendulum-v1"),
        ("TD3", "MountainCarContinuous-v0"),
        ("SAC", "Hopper-v5"),
    ],
)
def test_a_normalised_model_without_its_statistics_is_refused(algo, env):
    small(algo, VecNormalize(make_vec_env(env, seed=0))).learn(96).save("scaled")
    small(algo, env).learn(96).save("plain")
    with pytest.raises(SurefootError, match="statistics are missing"):
        import_sb3("scaled", env, "run")
    assert import_sb3("plain", env, "run", steps=0).steps == 96
    assert import_sb3("scaled", env, "told", steps=0, normalized=False).steps == 96


def test_rl_zoo_folder(tmp_path):
    normalize = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
    model = small("PPO", normalize).learn(32, callback=CheckpointCallback(16, "zoo"))
    for name in ("best_model", "Pendulum-v1"):
        model.save(f"zoo/{name}")
    (inner := tmp_path / "zoo/Pendulum-v1").mkdir()
    normalize.save(inner / "vecnormalize.pkl")
    head = "!!python/object/apply:collections.OrderedDict\n- - - algo\n    - ppo\n"
    (inner / "args.yml").write_text(f"{head}  - - env_kwargs\n    - null\n")
    run = import_sb3("zoo", "Pendulum-v1", "run", steps=0)
    probes.assert_acts_alike(surefoot.load(run), model, OBS[:, :3], normalize)
    assert len(run.manifest.checkpoints) == 1  # the others were saved without statistics
    assert "3 of 4 models" in run.manifest.notes[0]
    (inner / "config.yml").write_text(f"{head}  - - env_wrapper\n    - wrappers.Smooth\n")
    with pytest.raises(SurefootError, match="through env_wrapper"):
        import_sb3("zoo", "Pendulum-v1", "other")
    (inner / "config.yml").write_text(head.replace("algo\n    - ppo", "frame_stack\n    - 4"))
    with pytest.raises(SurefootError, match="through frame_stack"):  # as its first key
        import_sb3("zoo", gym.make("Pendulum-v1"), "other")


def test_shared_layers_of_sb3_1():
    """SB3 1.x kept shared layers under `shared_net`."""
    model = probes.shake(small("PPO", "Pendulum-v1"))
    model.save("new")
    weights = {
        name.replace("policy_net.0", "shared_net.0").replace("policy_net.2", "policy_net.0"): tensor
        for name, tensor in model.policy.state_dict().items()
    }
    torch.save(weights, content := io.BytesIO())
    with zipfile.ZipFile("new.zip") as new, zipfile.ZipFile("old.zip", "w") as old:
        old.writestr("data", new.read("data"))
        old.writestr("policy.pth", content.getvalue())
        old.writestr("_stable_baselines3_version", "1.6.2")
    run = import_sb3("old", "Pendulum-v1", "run", steps=0)
    probes.assert_acts_alike(surefoot.load(run), model, OBS[:, :3])


class Doubling(FlattenExtractor):
    def forward(self, obs):
        return 2 * obs


class Mine(ActorCriticPolicy):
    pass


@pytest.mark.parametrize(
    ("settings", "env", "message"),
    [
        ({"policy_kwargs": {"features_extractor_class": Doubling}}, "Pendulum-v1", "Doubling"),
        ({"policy_kwargs": {"activation_fn": torch.nn.Softsign}}, "Pendulum-v1", "Softsign"),
        ({"policy": Mine}, "Pendulum-v1", "test_import"),
        ({}, "CartPole-v1", "actions differ"),
        ({}, probes.Counter, "action bounds differ"),
        ({}, lambda: gym.wrappers.TimeAwareObservation(gym.make("Pendulum-v1")), "maps 3 numbers"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(tmp_path, settings, env, message):
    small("PPO", "Pendulum-v1", **settings).save("model")
    with pytest.raises(SurefootError, match=message):
        import_sb3("model", env, "run")
    assert not (tmp_path / "run").exists()


def test_the_command_needs_neither_pytorch_nor_sb3():
    small("DQN", "CartPole-v1").learn(16).save("model")
    script = """
import sys
class Absent:
    def find_spec(name, *_):
        if name in ("torch", "stable_baselines3"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
import surefoot.sb3
from surefoot.cli.main import main
try:
    surefoot.sb3.Recorder
except surefoot.SurefootError as error:
    print(error, file=sys.stderr)
flags = "--env CartPole-v1 --steps 50 --no-normalized --replay-buffer none --json"
sys.exit(main(["import-sb3", "model.zip", "--out", "run", *flags.split()]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "pip install '.[sb3]'" in done.stderr
    assert json.loads(done.stdout)["ledger"] == {"training": 16, "collection": 50}


def test_saving_a_normalised_model_again_does_not_hide_it():
    def env():
        return VecNormalize(make_vec_env("CartPole-v1", seed=0))

    model = small("PPO", env()).learn(32)
    model.save("first")
    type(model).load("first", env()).save("second")
    with pytest.raises(SurefootError, match="statistics are missing"):
        import_sb3("second", "CartPole-v1", "run")


@pytest.mark.parametrize("algo", ["PPO", "DQN"])
def test_statistics_left_by_another_training_are_not_applied(algo):
    normalize = VecNormalize(make_vec_env("CartPole-v1", seed=0))
    small(algo, normalize).learn(64)
    normalize.save("vecnormalize.pkl")
    model = probes.shake(small(algo, "CartPole-v1").learn(64))
    model.save("model")
    with pytest.raises(SurefootError, match="another training"):
        import_sb3("model", "CartPole-v1", "run")
    with pytest.raises(SurefootError, match="contradict"):
        import_sb3("model", "CartPole-v1", "run", vecnormalize="vecnormalize.pkl", normalized=False)
    run = import_sb3("model", "CartPole-v1", "run", normalized=False, steps=0)
    probes.assert_acts_alike(surefoot.load(run), model, OBS)
