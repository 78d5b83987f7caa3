import csv
import re
import tracemalloc
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from logged_probes import Tank, assert_same, cells, centred_tank, column, play, save, simulator_of

from surefoot.core.errors import SurefootError
from surefoot.core.records import Origin, take
from surefoot.training.logged import read_logged, sheets
from surefoot.training.logged import rows as limits

CAP = 20
STEPS = play(gym.make("CartPole-v1", max_episode_steps=CAP), 8)
POLE = simulator_of("CartPole-v1", episode_cap=CAP)
PENDULUM = simulator_of("Pendulum-v1")


@pytest.fixture
def read(tmp_path):
    def read(rows, simulator=POLE, **how):
        if isinstance(rows, str):
            rows = [line.split(",") for line in rows.split()]
        return read_logged(save(tmp_path / "log.csv", rows, **how), simulator)

    return read


def edited(change, rows=None):
    return [[*map(change, row)] for row in rows or cells(STEPS)]


def with_cell(row, name, text, rows=None):
    """`row` is as a spreadsheet shows it."""
    rows = rows or cells(STEPS)
    rows[row - 1][rows[0].index(name)] = text
    return rows


def test_a_clean_file_gives_the_steps_that_gymnasium_took(read):
    rows, terminated = read(cells(STEPS)), column(STEPS, "terminated")
    for name in ("obs", "next_obs", "reward", "terminated"):
        np.testing.assert_array_equal(getattr(rows, name), column(STEPS, name))
    assert rows.action[:, 0].tolist() == column(STEPS, "action").tolist()
    assert (rows.truncated == column(STEPS, "truncated") & ~terminated).all()
    assert rows.truncated.any()
    assert rows.failed.any()
    assert (rows.failed == terminated).all()
    assert (rows.origin == np.where(column(STEPS, "step") == 0, Origin.OWN, 0)).all()
    assert (rows.reward.dtype, rows.state.shape, POLE.steps) == (np.float32, (len(STEPS), 0), 0)


def commas(cell):
    return cell.replace(".", ",")


SAVED = {
    "semicolons and decimal commas": (edited(commas), {"delimiter": ";"}),
    "quoted decimal commas": (edited(commas), {}),
    "UTF-16 with tabs": (cells(STEPS), {"delimiter": "\t", "encoding": "utf-16"}),
    "byte-order mark": (cells(STEPS), {"encoding": "utf-8-sig", "quoting": csv.QUOTE_ALL}),
    "Windows-1252": ([[*row, "°C"] for row in cells(STEPS)], {"encoding": "cp1252"}),
    "old Mac": (cells(STEPS), {"lineterminator": "\r"}),
    "title": ([["sep=|"], ["Reward", "shaped"], [], *cells(STEPS)], {"delimiter": "|"}),
    "empty rows": ([new for row in cells(STEPS) for new in (row, [], [" ", ""])], {}),
    "padded capitals": (edited(lambda cell: f" {cell.upper()} "), {}),
    "trailing separators": ([[*row, "", ""] for row in cells(STEPS)], {}),
    "reversed": ([row[::-1] for row in cells(STEPS)], {}),
    "obs0": (edited(lambda cell: cell.replace("_", "")), {}),
    "brackets": (edited(lambda cell: re.sub(r"obs_(\d)", r"Observation[\1] (m/s)", cell)), {}),
    "from 1": (edited(lambda c: re.sub(r"obs_(\d)", lambda m: f"obs {int(m[1]) + 1}", c)), {}),
    "suffix": (edited(lambda cell: re.sub(r"next_(obs_\d)", r"\1_next", cell)), {}),
    "action_0": (with_cell(1, "action", "action_0"), {}),
    "no episode or step": (cells(STEPS, ("episode", "step")), {}),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_spreadsheets_save_it_reads_like_a_clean_one(read, form):
    assert_same(read(SAVED[form][0], **SAVED[form][1]), read(cells(STEPS)))


REFUSED = {
    "row 5, column `obs_1`: the value is empty": with_cell(5, "obs_1", ""),
    "row 6, column `reward`: the value is empty or NaN": with_cell(6, "reward", "NaN"),
    "row 7, column `next_obs_0`: the value is 1e+39": with_cell(7, "next_obs_0", "1e39"),
    "row 5, column `obs_2`: '#DIV/0!' is no number": with_cell(5, "obs_2", "#DIV/0!"),
    "row 4, column `action`: 2 is out of range": with_cell(4, "action", "2"),
    "row 4, column `action`: 0.5 is out of range": with_cell(4, "action", "0.5"),
    "row 3, column `terminated`: 'maybe' is neither": with_cell(3, "terminated", "maybe"),
    "row 3, column `truncated`: the value is empty": with_cell(3, "truncated", ""),
    "row 3, column `episode`: the value is empty": with_cell(3, "episode", ""),
    "row 7, column `obs_0`: 'x'": [["sep=,"], ["a\ntitle"], [], *with_cell(5, "obs_0", "x")],
    "row 4, column `step`: there is a gap": cells(STEPS[:2] + STEPS[3:]),
    "row 4, column `step`: the step does not advance": cells(STEPS[:2] + STEPS[1:]),
    "an episode goes on after": cells(sorted(STEPS, key=lambda step: step["step"])),
    "'1,234.5' has thousands separators": with_cell(2, "obs_0", "1,234.5"),
    "both points and commas": with_cell(2, "obs_0", "1,234"),
    "row 3: it has 15 cells": [r + ["5"] * (i == 2) for i, r in enumerate(cells(STEPS))],
    "lacks `obs_2` of the task's 4": with_cell(1, "obs_2", "angle"),
    "lacks `next_obs_3`": with_cell(1, "next_obs_3", "other"),
    "does not fit the task: it has `obs_4`": with_cell(1, "step", "obs_4"),
    "are both named `obs_0`": with_cell(1, "step", "obs_0"),
    "no column named `reward`": cells(STEPS)[1:],
    "does not say where episodes terminate": cells(STEPS, ("terminated",)),
    "holds no transitions": cells(STEPS)[:1],
    "is empty": [],
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_files_are_refused_with_the_place_and_the_cause(read, message):
    with pytest.raises(SurefootError, match=re.escape(message)):
        read(REFUSED[message])


def test_a_mark_that_may_group_thousands_is_not_guessed(read):
    rows = [["obs_0", "obs_1", "obs_2", "action", "reward"], *[["0", "1", "1,250", "0", "1"]] * 2]
    with pytest.raises(SurefootError, match="'1,250' in row 2, column `obs_2` may hold"):
        read(rows, PENDULUM, delimiter=";")
    assert read([*rows, ["0,5", "1", "1", "0", "1"]], PENDULUM, delimiter=";").obs[0, 2] == 1.25


def test_a_workbook_and_an_open_quote_are_named(tmp_path):
    (book := tmp_path / "log.xlsx").write_bytes(b"PK\x03\x04\x14\x00\x06\x00")
    with pytest.raises(SurefootError, match=r"such as an \.xlsx"):
        read_logged(book, POLE)
    lines = [",".join(row) + ',"note' * (i == 2) for i, row in enumerate(cells(STEPS))]
    (log := tmp_path / "log.csv").write_text(",note\n".join(lines))
    with pytest.raises(SurefootError, match=r"row 3: .* Close the quote"):
        read_logged(log, POLE)


def test_without_next_observations_the_next_row_serves_and_failures_stay(read):
    whole, rows = read(cells(STEPS)), read(cells(STEPS, ("next_obs",)))
    expected = whole._replace(
        next_obs=np.where(whole.terminated[:, None], whole.obs, whole.next_obs),
        truncated=np.roll(whole.truncated, -1),
    )
    assert_same(rows, take(expected, ~whole.truncated))


@pytest.mark.parametrize("without", [(), ("episode", "step")])
def test_a_closing_row_gives_the_last_observation(read, without):
    blank, steps = dict.fromkeys(("action", "reward", "terminated", "truncated"), ""), []
    for step in STEPS:
        last = step | blank | {"obs": step["next_obs"], "step": step["step"] + 1}
        steps += [step, last] if step["terminated"] or step["truncated"] else [step]
    assert_same(read(cells(steps, ("next_obs", *without))), read(cells(STEPS)))
    with pytest.raises(SurefootError, match=r"row 3, column `reward`: .* no episode ends there"):
        read(cells([steps[0], steps[1] | blank, *steps[2:]], ("next_obs", *without)))


def test_a_jump_in_the_observations_is_a_break(read):
    rows = read(cells(STEPS[:2] + STEPS[3:], ("step",)))
    assert rows.origin[:4].tolist() == [Origin.OWN, 0, Origin.RESUMES, 0]


def test_a_lone_done_is_a_timeout_only_at_the_tasks_limit(read):
    steps = [step | {"done": step["terminated"] or step["truncated"]} for step in STEPS]
    lone, whole = cells(steps, ("terminated", "truncated")), read(cells(STEPS))
    assert_same(read(lone), whole)
    for other in ("terminated", "truncated"):
        assert_same(read(cells(steps, (other,)), simulator_of("CartPole-v1")), whole)
    for cap, doubt in (500, "no episode outlasts this one's 20 steps"), (15, "longer than"):
        with pytest.raises(SurefootError, match=doubt):
            read(lone, simulator_of("CartPole-v1", episode_cap=cap))
    with pytest.raises(SurefootError, match="earlier rows are missing"):
        read(lone[:1] + lone[3:])


@pytest.mark.parametrize("clock", ["0.{}0", "2026-01-31T14:05:0{}", "14:05:0{}.5"])
def test_a_gap_in_time_is_named(read, clock):
    def log(*ticks):
        return "time,obs0,obs1,obs2,act,reward " + " ".join(
            f"{clock.format(tick)},1,0,{tick},0,-1" for tick in ticks
        )

    assert read(log(0, 1, 2, 0, 1), PENDULUM).next_obs[:, 2].tolist() == [1, 2, 1]
    with pytest.raises(SurefootError, match="row 5, column `time`: there is a gap"):
        read(log(0, 1, 2, 4, 5), PENDULUM)


def test_a_known_tasks_names_are_columns_too(read):
    header = "Torque,angular_velocity,Cos_Angle,sin_angle,reward"
    rows = read(f"{header} 1,3,0.6,0.8,-1 0,4,0.8,0.6,-2", PENDULUM)
    np.testing.assert_allclose([*rows.obs, *rows.next_obs], [[0.6, 0.8, 3], [0.8, 0.6, 4]])
    assert rows.action.tolist() == [[0.5]]


def test_the_users_names_and_own_failures_count(read):
    named = simulator_of("Pendulum-v1", observation_names=["T", "v", "V"], action_names=["Torque"])
    rows = read("V,t,torque,T,reward,v,failed 3,0,1,1,0,2,0 6,1,-2.00001,4,0,5,TRUE", named)
    assert rows.obs.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert (rows.action.tolist(), rows.failed.tolist()) == ([[0.5], [-1]], [False, True])
    with pytest.raises(SurefootError, match=r"row 2, column `torque`: the action 2\.1 is out"):
        read("V,torque,T,reward,v 3,2.1,1,0,2", named)


@pytest.mark.parametrize("names", ["level_0,level_1,valve", "obs.level[0],obs.level[1],obs.valve"])
def test_a_dicts_keys_name_columns_and_a_fine_sensor_keeps_its_digits(read, names):
    rows = read(f"{names},action,reward 1000000.001,1,3,5,0 1000000.002,1,1,2,0", centred_tank())
    np.testing.assert_allclose(rows.obs, [[0.001, 1, 0, 0, 1]], rtol=1e-6)
    np.testing.assert_allclose(rows.next_obs, [[0.002, 1, 1, 0, 0]], rtol=1e-6)
    with pytest.raises(SurefootError, match=r"row 2, column `.*valve`: 0 is out of range"):
        read(f"{names},action,reward 1,1,0,5,0", centred_tank())


def test_a_rule_that_needs_an_unlogged_last_observation_is_refused(read):
    tank = Tank()
    with pytest.raises(SurefootError, match="observation after an episode's last step"):
        read(
            "obs_0,obs_1,obs_2,action,reward,terminated 1,1,1,2,0,1",
            centred_tank(tank, failure=tank.above_brim),
        )


def test_recent_actions_are_those_of_the_same_episode(read):
    delayed = replace(POLE, spaces=replace(POLE.spaces, recent_actions=2))
    rows = read(cells(STEPS), delayed)
    for row, step in enumerate(STEPS):
        sent = [np.eye(2)[STEPS[row - ago]["action"]] * (ago <= step["step"]) for ago in range(3)]
        assert rows.obs[row].tolist() == [*step["obs"], *sent[1], *sent[2]]
        assert rows.next_obs[row].tolist() == [*step["next_obs"], *sent[0], *sent[1]]


@pytest.mark.parametrize("limit", [(limits, "MAX_ROWS"), (sheets, "MAX_BYTES")])
def test_a_file_past_a_limit_is_refused_before_its_cells_are_read(read, monkeypatch, limit):
    monkeypatch.setattr(*limit, 50)
    with pytest.raises(SurefootError, match="past the limit"):
        read(with_cell(2, "obs_0", "text"))


def test_memory_stays_within_a_few_times_the_result(tmp_path):
    header, *rows = cells(STEPS)
    path = save(tmp_path / "long.csv", [header, *rows * 300])
    tracemalloc.start()
    result = read_logged(path, POLE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * sum(values.nbytes for values in result) + (6 << 20)


def test_a_mask_inside_the_observation_is_obeyed_unless_it_allows_nothing(read):
    env = gym.Wrapper(gym.make("CartPole-v1").unwrapped)
    env.observation_space = gym.spaces.Dict(action_mask=gym.spaces.MultiBinary(2))
    simulator = simulator_of(env)
    simulator.spaces = replace(simulator.spaces, masked=True)
    rows = read("action_mask_0,action_mask_1,action,reward,terminated 0,1,1,0,1 0,0,,,", simulator)
    assert (rows.obs.tolist(), rows.next_obs.tolist()) == ([[0, 1, 0, 1]], [[0, 0, 1, 1]])
