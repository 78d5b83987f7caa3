"""Another plant never passes for a run's own, and the same one is never called another."""

import functools
import os
import subprocess
import sys
import tempfile
import traceback
import uuid
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from drift import Drift

import surefoot
from surefoot import SurefootError, Task
from surefoot.envs.identity.parameters import drawn_at_birth
from surefoot.envs.identity.reopening import reopen_simulator
from surefoot.envs.task import open_simulator
from surefoot.runs.manifest import Manifest
from surefoot.runs.writer import RunWriter
from surefoot.training.opening import watch

WORLD = {"wind": 0.0}


class Rig(Drift):
    units = "metres"

    def __init__(self, limits=(-1, 1), mode="calm", folder=None, name=None, tally=None):
        super().__init__()
        self.limits, self.mode, self.folder = np.array(limits), mode, folder
        self.tally, self.spare = tally or [0], 3
        if name is None:
            name = str(uuid.uuid4())
        self.name, self.pid, self.handle = name, os.getpid(), object()
        self.bias = 0.0

    def step(self, action):
        self.tally[0] += 1
        self.state[1] += WORLD["wind"] + self.disturbance()
        return super().step(action)

    def disturbance(self):
        return self.bias


class Drawn(Rig):
    def __init__(self):
        super().__init__()
        self.bias = np.random.default_rng().normal(0, 0.001)


class Unseeded(Rig):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def disturbance(self):
        return 0.01 * (self.rng.random() < 0.02)


class Staged(Rig):
    def disturbance(self):
        return 0.01 * (self.steps > 50)


class Delay(gym.Wrapper):
    def __init__(self, env, steps):
        super().__init__(env)
        self._steps = int(steps)


def changed(env, **attributes):
    vars(env.unwrapped).update(attributes)
    return env


def heavier():
    env = gym.make("Hopper-v5")
    env.unwrapped.model.body_mass[1] *= 1.01
    return env


def beyond(limit):
    return lambda obs, action, reward, next_obs, *_: abs(next_obs[0]) > limit


@pytest.fixture
def stored(tmp_path):
    """Gives what a run remembers after using an environment, as training does."""

    def use(env, failure=None):
        simulator = open_simulator(Task(env, failure))
        manifest = Manifest(
            source="test",
            task=simulator.record,
            variant=list(simulator.variant),
            spaces=simulator.spaces,
            settings={},
        )
        with RunWriter(tmp_path, manifest) as writer:
            watch(writer, simulator)
            for seed in range(8):
                simulator.reset(seed)
                for _ in range(15):
                    if simulator.step(simulator.env.action_space.sample()).terminated:
                        break
            writer.commit()
        return surefoot.Run(tmp_path).manifest

    return use


def differs(manifest, env, failure=None):
    return reopen_simulator(manifest, Task(env, failure), any_variant=True).differs


def make(name, **arguments):
    return functools.partial(gym.make, name, **arguments)


@pytest.mark.parametrize(
    "factory",
    [
        *map(make, ["CartPole-v1", "Acrobot-v1", "Taxi-v4", "FrozenLake-v1", "CliffWalking-v1"]),
        *map(make, ["Reacher-v5", "Ant-v5", "LunarLander-v3", "BipedalWalker-v3"]),
        *map(make, ["surefoot/Crosswind-v0", "surefoot/Crane-v0", "surefoot/Gridworld-v0"]),
        lambda: Rig(folder=tempfile.gettempdir() + f"/{uuid.uuid4()}", tally=[0]),
        lambda: gym.wrappers.FrameStackObservation(gym.make("Pendulum-v1"), 2),
        lambda: gym.wrappers.NormalizeReward(Rig()),
        Drawn,
        Unseeded,
        Staged,
    ],
)
def test_the_same_simulator_is_the_same_whether_used_or_new(factory, stored):
    manifest = stored(used := factory())
    assert differs(manifest, used) is None
    assert differs(manifest, factory) is None
    assert differs(manifest, factory()) is None


@pytest.mark.parametrize(
    ("own", "other", "named"),
    [
        (Rig, lambda: Rig(limits=[-1, 50]), "limits"),
        (Rig, lambda: Rig(mode="storm"), "mode"),
        (Rig, lambda: changed(Rig(), spare=4, units="feet"), "spare, units"),
        (lambda: Delay(Rig(), 1), lambda: Delay(Rig(), 2), "Delay._steps"),
        (lambda: Delay(Rig(), 1), Rig, "Delay then, none now"),
        ("Hopper-v5", heavier, "model.body_mass"),
        ("Hopper-v5", make("Hopper-v5", healthy_z_range=(0.2, 5)), "argument healthy_z_range"),
        ("FrozenLake-v1", make("FrozenLake-v1", reward_schedule=(1, -1, 0)), "reward_schedule"),
        (
            "Acrobot-v1",
            lambda: changed(gym.make("Acrobot-v1"), book_or_nips="nips"),
            "book_or_nips",
        ),
        (
            lambda: gym.wrappers.TransformReward(Rig(), lambda reward: 2 * reward),
            lambda: gym.wrappers.TransformReward(Rig(), lambda reward: 3 * reward),
            "goes another way",
        ),
    ],
)
def test_another_plant_is_named(own, other, named, stored):
    manifest = stored(own)
    assert named in differs(manifest, other)
    with pytest.raises(SurefootError, match=named):
        reopen_simulator(manifest, Task(other))


def test_a_default_that_is_spelled_out_changes_nothing(stored):
    assert (
        differs(stored("Pendulum-v1"), make("Pendulum-v1", g=10, render_mode="rgb_array")) is None
    )


def test_a_further_wrapper_may_only_watch(stored):
    manifest, pole = stored("CartPole-v1"), make("CartPole-v1")
    watched = reopen_simulator(manifest, Task(gym.Wrapper(pole())))
    clipped = reopen_simulator(manifest, Task(gym.wrappers.ClipReward(pole(), 0, 0.5)))
    watched.reset(0), clipped.reset(0)
    assert watched.step(0).reward == 1
    with pytest.raises(SurefootError, match="changes the task"):
        clipped.step(0)


def test_a_rule_is_told_by_what_it_does(stored):
    manifest = stored(Rig, beyond(5))
    assert differs(manifest, Rig, beyond(5.0)) is None
    for other in beyond(6), lambda *step: False, "terminated":
        assert "failure rule" in differs(manifest, Rig, other)


def test_termination_may_be_declared_where_it_is_built_in(stored):
    assert differs(stored("CartPole-v1"), "CartPole-v1", "terminated") is None


def test_a_change_that_no_attribute_shows_is_replayed_and_counted(tmp_path, monkeypatch):
    quick = {"steps": 60, "checkpoints": 1, "ensemble": "none", "eval_episodes": 0, "out": tmp_path}
    envs = [Rig() for _ in range(3)]
    surefoot.train(envs[0], episode_cap=30, **quick)
    surefoot.evaluate(tmp_path, env=envs[1], episodes=1)
    run = surefoot.train(envs[2], resume=True, **quick | {"steps": 70})
    assert run.ledger["check"] == 40
    assert sum(run.ledger.values()) == sum(env.steps for env in envs)
    monkeypatch.setitem(WORLD, "wind", 0.001)
    assert "another way" in surefoot.evaluate(run, env=Rig, episodes=1)["env_differs"]
    with pytest.raises(SurefootError, match="another way"):
        surefoot.train(Rig, resume=True, **quick | {"steps": 80})
    assert surefoot.Run(tmp_path).manifest == run.manifest


def task():
    return Task(Rig, failure=lambda *step: beyond(0.5)(*step) or step[2] in {"a", "b", "c"})


def test_a_task_is_the_same_in_another_process_and_by_its_name(stored):
    manifest = stored(task)
    named = reopen_simulator(manifest, Task(f"{__name__}:task"))
    assert named.record == manifest.task
    script = "from test_identity import *; print(open_simulator(Task(task)).variant)"
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": paths}, text=True
    )
    assert printed.splitlines()[-1] == str(named.variant)


class Configured(Drift):
    def __init__(self, config, angles=None):
        super().__init__()
        self.config, self.tilt = config, np.deg2rad((angles or {}).get("tilt", 12))


@pytest.mark.parametrize(
    "plant",
    [
        lambda limit: Configured(SimpleNamespace(limit=limit)),
        lambda limit: Configured({"limit": limit, "data": Path.cwd(), "shape": abs}),
        lambda limit: Configured({"limit": limit, "run_id": uuid.uuid4().hex}),
        lambda limit: Configured(np.append(np.ones(20_000), limit)),
        lambda limit: Configured(None, {"tilt": limit}),
    ],
)
def test_a_configuration_counts_by_its_lasting_entries(plant, stored):
    manifest = stored(plant(1))
    assert differs(manifest, plant(1)) is None
    assert "differs from the run's in" in differs(manifest, plant(2))


class Picked(Rig):
    def __init__(self):
        super().__init__()
        self.bias = np.random.choice([-0.01, 0.01])


def test_a_twin_that_happens_to_pick_alike_proves_nothing(stored, monkeypatch):
    picks = iter([-0.01, 0.01, 0.01])
    monkeypatch.setattr(np.random, "choice", lambda _: next(picks))
    assert differs(stored(Picked), Picked) is None


def test_a_generator_alone_excuses_no_difference():
    assert not drawn_at_birth(Unseeded)
    assert drawn_at_birth(Drawn) == {"normal"}


def test_an_id_and_its_instance_resume_each_other(tmp_path):
    quick = {"checkpoints": 1, "ensemble": "none", "eval_episodes": 0, "net_arch": [8]}
    pole = functools.partial(surefoot.train, resume=True, learning_starts=40, **quick)
    pole(gym.make("CartPole-v1"), 60, out=tmp_path / "instance")
    assert pole("CartPole-v1", 64, out=tmp_path / "instance").rows == 64
    pole("CartPole-v1", 60, out=tmp_path / "id", compiled=False)
    with pytest.raises(SurefootError, match="gravity"):
        pole(changed(gym.make("CartPole-v1"), gravity=3), 64, out=tmp_path / "id")
    assert pole(gym.make("CartPole-v1"), 64, out=tmp_path / "id").rows == 64


def test_an_error_in_making_quotes_no_argument(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Keyed-v0", Rig, kwargs={"api_key": "hunter2"})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with pytest.raises(TypeError, match="api_key") as caught:
        open_simulator(Task(spec.id))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_simulator_that_can_exist_once_is_never_open_twice(stored):
    class Licensed(Drawn):
        def close(self):
            licences.append("free")

    def make():
        made.append(licences.pop())
        return Licensed()

    licences, made = ["free", "free"], []
    manifest = stored(make)
    licences[:], made[:] = ["free"], []
    assert differs(manifest, make) is None
    assert len(made) == 2
