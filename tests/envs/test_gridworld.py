"""The gridworlds' rules, their exact maps, and the paper's statement about the vote."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import surefoot
from surefoot.ensemble.voting import highest
from surefoot.envs.gridworld_maps import exact_risks, exact_vote_map, failure_map

PLAIN, MIRRORED = "surefoot/Gridworld-v0", "surefoot/MirroredGridworld-v0"
MOVES = {"U": 0, "L": 1, "D": 2, "R": 3}


class Wanderer:
    """Heads for the goal, but takes a fixed wrong turn in some cells."""

    def __init__(self, seed):
        rng, (x, y) = np.random.default_rng(seed), np.divmod(np.arange(98), 7)
        across = np.where(x < 7, MOVES["R"], MOVES["L"])
        climbs = np.isin(x, (6, 7)) | ((y < 6) & (rng.random(98) < 0.5))
        self.table = np.where(rng.random(98) < 0.2, rng.integers(4, size=98), across * ~climbs)

    def predict(self, obs, deterministic=True):
        return self.table[obs["agent"]], None


def walk(env, path):
    env.reset(seed=0)
    steps = [env.step(MOVES[move]) for move in path]
    assert not any(step[2] for step in steps[:-1])
    return sum(step[1] for step in steps), steps[-1][2]


def fails_from(world, cell, act):
    obs, ended = world.set_state(world.start_states([cell])[0]), False
    while not ended:
        obs, reward, ended, _, _ = world.step(act(obs))
    return reward < 0


@pytest.mark.parametrize("name", [PLAIN, MIRRORED])
def test_gymnasiums_checker_passes(name):
    check_env(gym.make(name).unwrapped)


@pytest.mark.parametrize(
    ("path", "outcome"),
    [
        ("UUURRURRRRUU", (89, True)),  # around the lair and the forest
        ("RR", (-101, True)),  # a trap
        ("UUUU", (-8, False)),  # the forest
        ("URRR", (-103, True)),  # beside the monster
        ("UUURRRR", (-106, True)),  # it gives chase inside its lair
        ("UUURRRU", (-7, False)),  # and no further
        ("D" * 200, (-299, True)),  # out of time
    ],
)
def test_rules_hold_on_both_sides_of_the_mirror(path, outcome):
    assert walk(gym.make(PLAIN), path) == outcome
    assert walk(gym.make(MIRRORED, start="left"), path) == outcome
    flipped = path.translate(str.maketrans("LR", "RL"))
    assert walk(gym.make(MIRRORED, start="right"), flipped) == outcome


def test_the_map_agrees_with_playing_from_every_cell():
    world, policy = gym.make(PLAIN).unwrapped, Wanderer(0)
    found = failure_map(PLAIN, policy)
    cells = np.argwhere(found.playable)
    played = [fails_from(world, cell, lambda obs: policy.predict(obs)[0]) for cell in cells]
    assert found.fails[found.playable].tolist() == played
    assert 0 < str(found).count("x") == sum(played) < len(cells)


@pytest.mark.parametrize("name", [PLAIN, MIRRORED])
@pytest.mark.parametrize("seed", [0, 3, 6])
def test_the_exact_vote_fails_only_where_every_member_fails(name, seed):
    members = [Wanderer(seed + index) for index in range(3)]
    each = np.array([failure_map(name, member).fails for member in members])
    together = exact_vote_map(name, members).fails
    assert not (together & ~each.all(0)).any()
    assert together.sum() < each.sum((1, 2)).min()


def test_the_exact_vote_is_the_vote_played_step_by_step():
    world, members = gym.make(PLAIN).unwrapped, [Wanderer(seed) for seed in range(3)]
    risks = np.array([exact_risks(PLAIN, member) for member in members], np.float32)

    def act(obs):
        proposals = np.float32([member.predict(obs)[0] for member in members]).reshape(3, 1, 1)
        risk = risks[:, world.state[-1], world.numbers(world.state[None])]
        return int(highest(-risk, proposals, None).action[0, 0])

    found = exact_vote_map(PLAIN, members)
    played = [fails_from(world, cell, act) for cell in np.argwhere(found.playable)]
    assert found.fails[found.playable].tolist() == played


def test_agents_from_both_corners_join_under_a_tabular_vote(tmp_path):
    options = {"ensemble": "none", "starts": "env", "checkpoints": 1, "eval_episodes": 0}
    runs = [
        surefoot.train(gym.make(MIRRORED, start=side), 400, out=tmp_path / side, **options)
        for side in ("left", "right")
    ]
    assert [run.log().state[0, 0] for run in runs] == [0, 13]
    assert all(run.log().failed.any() for run in runs)
    vote = {"vote": "state-risk", "risk_model": "table", "race": False, "calibration_steps": 0}
    both = surefoot.build_ensemble(runs, out=tmp_path / "both", env=MIRRORED, **vote)
    policy = surefoot.load(both)
    assert both.summary["members"] == [0, 1]
    assert failure_map(MIRRORED, policy).fails.shape == (14, 7)


def test_a_wrong_corner_or_world_is_refused():
    with pytest.raises(surefoot.SurefootError, match="Use left"):
        gym.make(PLAIN, start="right")
    with pytest.raises(surefoot.SurefootError, match="no gridworld"):
        failure_map("CartPole-v1", Wanderer(0))
