import numpy as np
import pytest
from probes import Slider

import surefoot
from surefoot.core.records import Origin

QUICK = {"net_arch": [8], "train_freq": 16, "ensemble": "none", "eval_episodes": 0}


def log_of(env, out, **settings):
    return surefoot.train(env, 3000, out=out, **QUICK | settings).log()


def test_a_push_changes_velocities_alone_and_follows_a_truncation(tmp_path):
    log = log_of(Slider(), tmp_path, push_rate=0.1, push_size=0.5)
    pushes = np.flatnonzero(log.origin == Origin.CHOSEN)
    assert len(pushes) == pytest.approx(0.1 * 3000, rel=0.3)
    assert log.truncated[pushes - 1].all()
    change = log.state[pushes] - log.state[pushes - 1]
    assert not change[:, 0].any()
    assert not change[pushes < 0.3 * 3000, 1].any()
    late = change[pushes > 0.6 * 3000, 1]
    assert late.std() == pytest.approx(0.5 * log.state[:, 1].std(), rel=0.3)
    assert (log.origin == Origin.OWN).sum() > 10


def test_the_condition_number_can_choose_when_to_push(tmp_path):
    log = log_of(Slider(), tmp_path, push_at="condition")
    pushes = np.flatnonzero(log.origin == Origin.CHOSEN)
    assert (log.score[pushes] > 0).all()
    assert all(log.state[row, 0] in log.state[max(row - 32, 0) : row, 0] for row in pushes)
    assert (log.state[pushes, 0] != log.state[pushes - 1, 0]).any()


def test_no_push_leads_to_an_invalid_state(tmp_path):
    log = log_of(Slider(valid=lambda states: abs(states[:, 1]) < 1.5), tmp_path, push_size=10)
    assert (abs(log.state[log.origin == Origin.CHOSEN, 1]) < 1.5).all()


def test_in_a_box_some_starts_are_pushes(tmp_path):
    log = log_of(Slider(low=[-5, -1], high=[5, 1]), tmp_path)
    rows = np.flatnonzero(log.origin == Origin.CHOSEN)
    assert 0 < np.mean([log.state[row, 0] in log.state[:row, 0] for row in rows]) < 0.3


@pytest.mark.parametrize(
    ("settings", "held"),
    [
        ({"state_space": "none"}, True),
        ({}, False),
        ({"state_space": "none", "starts": "env"}, False),
    ],
)
def test_without_velocities_a_random_action_is_held(settings, held, tmp_path):
    action = log_of(Slider(), tmp_path, **settings).action[:, 0]
    thrice = (action[2:] == action[1:-1]) & (action[2:] == action[:-2])
    assert thrice[1800:].sum() == (pytest.approx(0.02 * 1200, rel=0.6) if held else 0)


@pytest.mark.parametrize("velocities", [[0.5], [True, False], [2], "v"])
def test_bad_velocities_are_named(velocities, tmp_path):
    with pytest.raises(surefoot.SurefootError, match="`velocities`"):
        log_of(Slider(velocities=velocities), tmp_path)


class Timed(Slider):
    """Its position is a clock, and it truncates at `limit` itself."""

    limit = np.inf

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.put([0.0, 0.0]), {}

    def step(self, action):
        obs = self.put([self.state[0] + 1, float(action[0])])
        return obs, 0.0, False, bool(obs[0] >= self.limit), {}


def test_a_chain_stops_at_the_episode_cap(tmp_path):
    log = log_of(Timed(), tmp_path, episode_cap=10, push_rate=0.3)
    assert log.next_obs[:, 0].max() == 10
    assert (log.origin == Origin.CHOSEN).sum() > 300


def test_a_chain_does_not_stall_at_the_simulators_own_time_limit(tmp_path):
    env = Timed()
    env.limit = 50
    assert np.mean(log_of(env, tmp_path).obs[:, 0] == 49) < 0.12


def test_a_share_of_own_resets_leaves_room_for_pushes(tmp_path):
    log = log_of(Slider(), tmp_path, own_share=0.1, episode_cap=5000)
    assert (log.origin == Origin.CHOSEN).sum() > 20
