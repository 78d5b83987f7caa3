import json
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from logged_probes import Tank, assert_same, cells, centred_tank, column, play, save, simulator_of

from surefoot.core.errors import SurefootError
from surefoot.core.records import Origin, join
from surefoot.runs.manifest import Manifest
from surefoot.runs.run import Run
from surefoot.runs.writer import RunWriter
from surefoot.training.logged import read_logged

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
STORED = Path(__file__).parent.parent / "runs"


@pytest.fixture
def collect(tmp_path, monkeypatch):
    """Random steps, and the dataset that Minari's own collector makes of them."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))

    def collect(env, infos=False):
        collector = minari.DataCollector(env, record_infos=infos)
        steps = play(collector, 4)
        return steps, collector.create_dataset(f"probe/infos-v{int(infos)}")

    return collect


def run_of(rows, simulator, path):
    manifest = Manifest(
        source="surefoot", task=simulator.record, spaces=simulator.spaces, settings={}
    )
    manifest.set_variant(list(simulator.variant))
    with RunWriter(path, manifest) as writer:
        writer.append(rows)
        writer.commit()
    return Run(path, writer.manifest)


@pytest.mark.parametrize("task", ["CartPole-v1", "Pendulum-v1"])
def test_a_dataset_reads_like_the_same_steps_in_a_file(collect, tmp_path, task):
    steps, dataset = collect(gym.make(task, max_episode_steps=20))
    simulator, folder = simulator_of(task), tmp_path / "minari" / dataset.id
    file = save(tmp_path / "log.csv", cells(steps))
    expected = read_logged(file, simulator)
    for source in (dataset, dataset.id, folder, str(folder / "data")):
        assert_same(read_logged(source, simulator), expected)
    taken = simulator.spaces.to_env(expected.action)
    np.testing.assert_allclose(taken, column(steps, "action"), atol=1e-6)
    assert_same(read_logged([file, dataset], simulator), join([expected, expected]))
    first = read_logged(dataset.filter_episodes(lambda episode: episode.id == 0), simulator)
    assert len(first.obs) == sum(column(steps, "episode") == 0)


def test_a_dataset_of_another_task_or_plant_is_refused(collect):
    dataset = collect(gym.make("Pendulum-v1", g=3.0, max_episode_steps=2))[1]
    causes = {
        "CartPole-v1": "logged on Pendulum",
        "Pendulum-v1": "differs in g",
        Tank: r"Box\(3,\)",
    }
    for env, cause in causes.items():
        with pytest.raises(SurefootError, match=cause):
            read_logged(dataset, simulator_of(env))


def test_a_dataset_with_nan_is_refused_by_episode_and_step(collect):
    env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: np.nan)
    with pytest.raises(SurefootError, match="episode 0, step 0, reward"):
        read_logged(collect(env)[1], simulator_of("CartPole-v1"))


def test_a_damaged_dataset_is_named_and_none_makes_an_environment(collect):
    folder, pole = (
        collect(gym.make("CartPole-v1"))[1].storage.data_path,
        simulator_of("CartPole-v1"),
    )
    (folder / "main_data.hdf5").write_bytes(b"cut")
    with pytest.raises(SurefootError, match="Minari could not read"):
        read_logged(folder, pole)
    stored = json.loads((folder / "metadata.json").read_text())
    del stored["action_space"]
    (folder / "metadata.json").write_text(json.dumps(stored))
    with pytest.raises(SurefootError, match="would run code"):
        read_logged(folder, pole)


def test_what_is_no_source_is_refused(collect, tmp_path):
    causes = {"probe/absent-v0": "Nothing is downloaded", tmp_path: "neither a run", 3: "got a int"}
    for source, cause in (causes | {(): "empty list"}).items():
        with pytest.raises(SurefootError, match=cause):
            read_logged(source, simulator_of("CartPole-v1"))
    assert not list(tmp_path.iterdir())


def test_a_rule_gets_logged_infos_and_is_refused_without_them(collect):
    simulator = centred_tank(failure=lambda *step: step[-1].get("spilt", False))
    steps, dataset = collect(Tank(), infos=True)
    assert (read_logged(dataset, simulator).failed == column(steps, "terminated")).all()
    with pytest.raises(SurefootError, match="reads `info`"):
        read_logged(collect(Tank())[1], simulator)


def test_a_rule_may_read_the_simulators_constants_but_not_its_state(collect):
    (steps, dataset), tank = collect(Tank()), Tank()
    rows = read_logged(dataset, centred_tank(tank, failure=tank.above_brim))
    assert (rows.failed == column(steps, "terminated")).all()
    for rule in (tank.is_spilling, lambda *_: tank.unwrapped.level > 3, lambda *_: bool(tank)):
        with pytest.raises(SurefootError, match="reads the live simulator"):
            read_logged(dataset, centred_tank(tank, failure=rule))


def test_a_known_rule_holds_beneath_wrappers_that_cannot_end_episodes(collect):
    class Succeeds(gym.Wrapper):
        def step(self, action):
            obs, reward, terminated, *rest = super().step(action)
            return obs, reward, terminated or obs[0] > 0, *rest

    steps, dataset = collect(gym.make("CartPole-v1"))
    clipped = simulator_of(gym.wrappers.ClipReward(gym.make("CartPole-v1"), 0, 1))
    assert (read_logged(dataset, clipped).failed == column(steps, "terminated")).all()
    with pytest.raises(SurefootError, match="beneath its wrappers"):
        read_logged(dataset, simulator_of(Succeeds(gym.make("CartPole-v1"))))


@pytest.mark.parametrize("folder", ["format-1/run", "format-1/learners/sac", "format-2/run"])
def test_a_stored_run_gives_its_own_log(folder):
    run = Run(STORED / folder)
    log, simulator = run.log(), simulator_of(run.manifest.task.name)
    expected = log._replace(score=log.score * np.nan, state=log.state[:, :0])
    for source in (run, str(run.path)):
        assert_same(read_logged(source, simulator), expected)


def test_a_run_is_labelled_anew_by_another_rule_and_refused_for_another_plant(pole_run):
    leaning = simulator_of("CartPole-v1", failure=lambda *step: step[3][2] > 0.1)
    assert (read_logged(pole_run, leaning).failed == (pole_run.log().next_obs[:, 2] > 0.1)).all()
    assert not read_logged(pole_run, simulator_of("CartPole-v1", failure="none")).failed.any()
    heavy = gym.make("CartPole-v1")
    heavy.unwrapped.gravity = 20.0
    for env, cause in (heavy, "differs from the run's in gravity"), ("Acrobot-v1", "on CartPole"):
        with pytest.raises(SurefootError, match=cause):
            read_logged(pole_run, simulator_of(env))


def test_a_run_with_another_centre_units_and_recent_actions_is_converted(collect, tmp_path):
    def spills(*step):
        return step[-1]["spilt"]

    dataset, now, then = (
        collect(Tank(), infos=True)[1],
        centred_tank(failure=spills),
        centred_tank(failure=spills),
    )
    spaces = then.spaces.centred_at(np.array([1e6 + 0.125, 0, 0, 0, 0]))
    anchored = replace(spaces.action, anchored=True)
    then.spaces = replace(
        spaces, observation=spaces.observation[::-1], action=anchored, recent_actions=3
    )
    run_of(read_logged(dataset, then), then, tmp_path / "run")
    rows, expected = read_logged(tmp_path / "run", now), read_logged(dataset, now)
    for found, wanted in zip(rows, expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)
    assert rows.failed.sum() == (rows.origin == Origin.OWN).sum() == 4


class Dials(gym.Env):
    """Two dials that show their last setting. The first may not stay where it is."""

    observation_space = action_space = gym.spaces.MultiDiscrete([2, 3], start=[1, 0])

    def reset(self, seed=None, options=None):
        self.age = 0
        return self.step(np.array([1, 0]))[::4]

    def step(self, action):
        self.age += 1
        mask = np.int8([action[0] != 1, action[0] != 2, 1, 1, 1])
        return action.copy(), 1.0, self.age > 4, False, {"action_mask": mask}


def test_multidiscrete_actions_and_masks_are_read_from_every_source(collect, tmp_path):
    simulator = simulator_of(Dials)
    simulator.spaces = spaces = replace(simulator.spaces, masked=True, recent_actions=1)
    steps, dataset = collect(Dials(), infos=True)
    rows = read_logged(dataset, simulator)
    assert (spaces.to_env(rows.action) == column(steps, "action")).all()
    first_dial = spaces.to_env(np.arange(6.0)[:, None])[:, 0]
    for name in ("obs", "next_obs"):
        assert (getattr(rows, name)[:, -6:] == (first_dial != column(steps, name)[:, :1])).all()
    assert (spaces.recent_in(rows.next_obs).argmax(axis=1) == rows.action[:, 0]).all()
    assert_same(read_logged(run_of(rows, simulator, tmp_path / "run"), simulator), rows)

    assert read_logged(save(tmp_path / "bare.csv", cells(steps)), simulator).obs[:, -6:].all()
    masked = [step | {"mask": [*(step["obs"][0] != [1, 2]), 1, 1, 1]} for step in steps]
    rows.next_obs[rows.terminated, -6:] = 1  # a file has no row for these
    assert_same(read_logged(save(tmp_path / "log.csv", cells(masked)), simulator), rows)
    with pytest.raises(SurefootError, match=r"row 2, column `action_1`: 3 is .* from 0 to 2"):
        read_logged(save(tmp_path / "bad.csv", cells([steps[0] | {"action": [1, 3]}])), simulator)
