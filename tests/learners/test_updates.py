"""Each learner on one fixed batch, where the answers can be worked out by hand."""

import jax
import numpy as np
import pytest

from surefoot.core.arrays import sigmoid
from surefoot.core.networks import identity_normaliser, lowest_q
from surefoot.core.protocols import Batch
from surefoot.core.settings import LearnerSettings
from surefoot.learners.critics import estimate
from surefoot.learners.dqn import DQN
from surefoot.learners.sac import SAC, squashed_sample
from surefoot.learners.td3 import TD3

ROWS = 64
ZEROS = np.zeros((ROWS, 1), np.float32)
CONTINUOUS = np.linspace(-1, 1, ROWS // 4, dtype=np.float32).repeat(4)[:, None]
DISCRETE = np.float32(CONTINUOUS > 0)
ALGOS = ["dqn", "td3", "sac"]


def learner_of(algo, **settings):
    base = {"net_arch": (32,), "critic_arch": (32, 32), "learning_rate": 3e-3, "ent_coef": 0.0}
    settings = LearnerSettings(algo=algo, **base | settings)
    return DQN(settings, 1, 2) if algo == "dqn" else {"td3": TD3, "sac": SAC}[algo](settings, 1, 1)


def batch_of(algo, reward=1.0, discount=0.0, failed=0.0, risk_discount=0.0, caution=1.0):
    """One state, which leads to itself."""
    reward, discount, failed, risk_discount = (
        np.full(ROWS, x, np.float32) for x in (reward, discount, failed, risk_discount)
    )
    action, one = DISCRETE if algo == "dqn" else CONTINUOUS, np.float32(1)
    return Batch(
        ZEROS, action, reward, ZEROS, discount, failed, risk_discount, ZEROS, one * caution, 0, one
    )


def trained(learner, batch, updates=1200, watch=lambda state: None):
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((updates, ROWS, learner.noise_width), np.float32)

    def update(state, noise):
        state, _ = learner.update(state, batch, noise, np.float32(1))
        return state, watch(state)

    state, seen = jax.lax.scan(update, learner.init(rng), noise)
    return state if seen is None else seen


def critic_of(state):
    return state.critics.nets[0] if hasattr(state, "critics") else state.net


def action_of(learner, state):
    return float(learner.actor(state.net, identity_normaliser(1))(jax.numpy.zeros((1, 1)))[0, 0])


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize("atoms", [1, 51])
def test_values_and_risks_reach_their_fixed_points(algo, atoms):
    learner = learner_of(algo, atoms=atoms)
    failed = np.arange(ROWS) % 4 == 0
    batch = batch_of(algo, discount=0.5, failed=failed, risk_discount=0.5 * ~failed)
    state = trained(learner, batch)
    agent = learner.agent(state, identity_normaliser(1))
    value = agent.net(ZEROS) if algo == "dqn" else lowest_q(agent.critics, ZEROS, batch.action)
    np.testing.assert_allclose(value, 2, atol=0.15)
    risk = sigmoid(estimate(critic_of(state), ZEROS, batch.action).risk)
    assert risk.mean() == pytest.approx(0.25 / (1 - 0.75 * 0.5), abs=0.06)


def test_the_critic_learns_the_spread_of_returns_too():
    batch = batch_of("dqn", reward=np.where(np.arange(ROWS) % 4 == 0, -2.4, 2.4))
    net = trained(learner_of("dqn"), batch).net
    mass = jax.nn.softmax(estimate(net, ZEROS, DISCRETE).logits)
    np.testing.assert_allclose(mass[:, [15, 35]], [[0.25, 0.75]] * ROWS, atol=0.03)


@pytest.mark.parametrize("algo", ALGOS)
def test_caution_gives_up_a_little_return_for_safety(algo):
    action = batch_of(algo).action[:, 0]
    chosen = []
    for caution in (0.0, 1.0):
        learner = learner_of(algo, caution=caution)
        batch = batch_of(algo, reward=3 + 0.3 * action, failed=action > 0.5, caution=caution)
        chosen.append(action_of(learner, trained(learner, batch)))
    assert chosen[1] < 0.5 < 0.9 < chosen[0]


@pytest.mark.parametrize("target", [-0.5, -1.5])
def test_the_entropy_weight_finds_its_target(target):
    learner = learner_of("sac", ent_coef="auto_0.1", target_entropy=target, policy_delay=1)
    state = trained(learner, batch_of("sac", reward=-4 * CONTINUOUS[:, 0] ** 2), 2500)
    noise = np.random.default_rng(1).standard_normal((4000, 1), np.float32)
    _, log_density = squashed_sample(state.net(ZEROS[:1]), noise)
    assert -log_density.mean() == pytest.approx(target, abs=0.15)


def test_a_fixed_entropy_weight_gives_the_boltzmann_policy():
    learner = learner_of("sac", ent_coef=0.2, atoms=1, caution=0.0)
    state = trained(learner, batch_of("sac", reward=-4 * CONTINUOUS[:, 0] ** 2), 2500)
    noise = np.random.default_rng(1).standard_normal((4000, 1), np.float32)
    action, _ = squashed_sample(state.net(ZEROS[:1]), noise)
    assert np.exp(state.log_weight) == pytest.approx(0.2)
    assert action.std() == pytest.approx((0.2 / 8) ** 0.5, rel=0.15)


@pytest.mark.parametrize(
    ("algo", "actor_moves", "target_moves"),
    [("td3", [3, 6, 9, 12], [6, 12]), ("sac", [3, 6, 9, 12], [2, 4, 6, 8, 10, 12])],
)
def test_actors_and_targets_move_when_they_are_due(algo, actor_moves, target_moves):
    learner = learner_of(algo, policy_delay=3, target_update_interval=2)
    seen = trained(
        learner,
        batch_of(algo, reward=CONTINUOUS[:, 0]),
        12,
        lambda state: (state.net.biases[-1], state.critics.targets[0].biases[-1]),
    )
    moves = [(np.flatnonzero(np.diff(x[:, 0], axis=0).any(1)) + 2).tolist() for x in seen]
    assert moves == [actor_moves, target_moves]


@pytest.mark.parametrize(
    ("noise", "limit", "variance"), [(0.0, 0.5, 0), (0.3, 9, 0.09), (9, 0.4, 0.16)]
)
def test_td3s_smoothing_lowers_the_value_of_a_peak_by_its_variance(noise, limit, variance):
    settings = {"target_policy_noise": noise, "target_noise_clip": limit}
    learner = learner_of("td3", atoms=1, caution=0.0, **settings)
    state = trained(learner, batch_of("td3", reward=-4 * CONTINUOUS[:, 0] ** 2, discount=0.5), 2000)
    peak = lowest_q(state.critics.nets, ZEROS[:1], ZEROS[:1])[0]
    assert peak == pytest.approx(-4 * variance, abs=0.1)


def test_hidden_units_keep_weights_of_length_one():
    net = critic_of(trained(learner_of("sac"), batch_of("sac"), 20))
    for weight in net.weights[:-1]:
        np.testing.assert_allclose(np.linalg.norm(weight, axis=0), 1, atol=1e-5)


def test_a_target_takes_the_best_allowed_action():
    """Action 1 pays 1 and action 0 nothing, and only action 0 is allowed in the next state."""
    learner = DQN(learner_of("dqn", atoms=1).settings, 2, 2, masked=True)
    mask = np.tile(np.float32([1, 0]), (ROWS, 1))
    batch = batch_of("dqn", reward=DISCRETE[:, 0], discount=0.5)._replace(x=mask, next_x=mask)
    state = trained(learner, batch)
    values = learner.agent(state, identity_normaliser(2)).net(mask)
    np.testing.assert_allclose(values[0], [0, 1], atol=0.05)  # unmasked, they would be 1 and 2
    assert learner.explore(state.net, mask, None)[0] == 0
