import base64
import io
import json
import re

import numpy as np
import pytest
from PIL import Image
from stress_probes import Gauge, Integrator, echo, gauge

import surefoot
from surefoot import SurefootError, Task, evaluate, replay
from surefoot.cli.main import main
from surefoot.envs.names import names_of
from surefoot.envs.task import open_simulator
from surefoot.report import page, video
from surefoot.training.logged.columns import find_columns

ROUGH = ["physics:0.3", "push:0.5", "actuator:0.2", "delay:1,2", "bias:0.1", "l2:0.1"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "fall.html"


@pytest.fixture
def drawn(monkeypatch):
    """The latest page's charts by title. Drawing them would take most of a test's time."""
    figures = {}
    monkeypatch.setattr(page, "_draw", lambda figure: figures.update({figure.title: figure}))
    return figures


def test_a_failure_of_the_closing_episodes_is_drawn_with_names_and_a_video(pole_copy, out):
    result = replay(pole_copy, failure=0, out=out)
    text = out.read_text()
    assert result["exact"]
    assert result["failure"] == pole_copy.summary["evaluation"]["failures"][0]
    assert all(f'aria-label="{name}"' in text for name in ("pole angle", "Acting member"))
    film = Image.open(io.BytesIO(base64.b64decode(re.search('webp;base64,([^"]+)', text)[1])))
    assert film.n_frames > 2


def test_a_continuous_policy_repeats_alone_what_it_did_in_a_batch(pendulum_run, out, drawn):
    def spins(obs, action, reward, next_obs, terminated, info):
        return abs(next_obs[2]) > 6

    result = evaluate(pendulum_run, failure=spins, perturb=ROUGH, starts="uniform", episodes=12)
    late = sorted(range(len(result["failures"])), key=lambda i: result["failures"][i]["step"])[-2:]
    with pytest.raises(SurefootError, match="failure_rule"):
        replay(result, out=out)
    for index in late:
        assert replay(result, index, out, failure_rule=spins, video=False)["exact"]
    assert [series.name for series in drawn["torque"].series] == ["asked for", "applied"]
    assert len(drawn["torque"].series[0].y) == result["failures"][late[1]]["step"] > 10


def test_an_outside_controller_is_repeated_from_its_saved_result(out, drawn, tmp_path):
    result = evaluate(Integrator(), env="CartPole-v1", perturb=ROUGH, episodes=4)
    (saved := tmp_path / "result.json").write_text(json.dumps(result))
    assert main(["replay", str(saved), "--failure", "3", "--out", str(out), "--no-video"]) == 0
    angle = drawn["pole angle"].series[1].y
    assert abs(angle[-1]) > np.radians(12) >= abs(angle[-2])


def test_the_fallbacks_steps_are_shown(pole_copy, out, drawn):
    guarded = surefoot.load(
        pole_copy, fallback=lambda obs: 1, constraint=lambda obs, _: obs[2] > -0.06
    )
    assert replay(evaluate(guarded, episodes=8), out=out, video=False)["exact"]
    members = drawn["Acting member"].series[0].y
    assert members[0] >= 0 > members[-1]


def test_a_run_replays_its_latest_list_or_the_one_named(pole_copy, out, drawn):
    first = evaluate(pole_copy, perturb="delay:9", episodes=2)["failures"][0]
    evaluate(pole_copy, episode_cap=2)  # which sees none
    assert replay(pole_copy, out=out, video=False)["failure"] == first
    assert replay(pole_copy, out=out, video=False, source="train")["failure"]["perturb"] == []
    with pytest.raises(SurefootError, match="no failure from stress"):
        replay(pole_copy, out=out, source="stress")
    with pytest.raises(SurefootError, match="from 0 to 1"):
        replay(pole_copy, 2, out)


def test_a_failure_that_does_not_repeat_is_called_so_and_names_stay_text(out, drawn):
    result = evaluate(echo, env=gauge(flaw=1))
    mended = Task(Gauge, observation_names=["<b>level"], action_names=["valve"])
    replayed = replay(result, out=out, env=mended)
    assert (replayed["exact"], replayed["video"]) == (False, False)
    assert all(
        words in out.read_text() for words in ("did not repeat", "&lt;b&gt;level", "rgb_array")
    )
    with pytest.raises(SurefootError, match="has 2 names"):
        replay(result, out=out, env=Task(Gauge, action_names=["a", "b"]))


def test_no_stored_name_is_imported_and_no_other_file_is_replaced(out):
    result = evaluate(echo, env=gauge(flaw=1))
    result["setup"] |= {"env": "stress_probes:gauge", "registered": True}
    with pytest.raises(SurefootError, match="no code is stored"):
        replay(result, out=out)
    out.write_text("mine")
    with pytest.raises(SurefootError, match="cannot take the page"):
        replay(result, out=out, env=gauge)
    assert out.read_text() == "mine"


def test_mujoco_without_opengl_still_gives_a_page(out, drawn, monkeypatch):
    monkeypatch.setattr(video, "_working_gl", video._working_gl.__wrapped__)
    result = evaluate("random", env="Hopper-v5", perturb=["physics:0.2", "delay:1"], episodes=3)
    monkeypatch.setenv("MUJOCO_GL", "absent")
    assert replay(result, 2, out)["exact"]
    assert "no OpenGL" in out.read_text()


@pytest.mark.parametrize(
    ("env", "index", "name", "motor"),
    [
        ("Hopper-v5", 8, "thigh velocity", "thigh motor"),
        ("Ant-v5", 5, "hip 1", "hip 4 motor"),
        ("Reacher-v5", 0, "observation[0]", "joint0 motor"),
    ],
)
def test_mujocos_names_follow_gymnasiums_tables(env, index, name, motor):
    observations, actions = names_of(open_simulator(Task(env)))
    assert (observations[index], actions[0]) == (name, motor)


def test_a_table_may_use_a_known_tasks_names():
    header = ["push", "reward", "Pole angle (rad)", "pole angular velocity", "cart velocity"]
    columns = find_columns([*header, "cart position"], open_simulator(Task("CartPole-v1")), "")
    assert (columns.obs, columns.action) == ([5, 4, 2, 3], [0])
