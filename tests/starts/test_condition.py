from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy.stats import norm

from surefoot.core.networks import Agent, identity_normaliser, init_mlp
from surefoot.starts.condition import condition_numbers

OUTPUTS = {"q": 3, "value": 1, "deterministic": 2, "gaussian": 4}


def make_agent(kind, layer_norm=False):
    rng = np.random.default_rng(0)
    critics = tuple(init_mlp(rng, (7, 16, 1)) for _ in range(2))
    net = init_mlp(rng, (5, 16, 8, OUTPUTS[kind]), layer_norm)
    return Agent(identity_normaliser(5), net, critics, kind)


def value_as_published(net, agent, obs, noise):
    """V of one state, written from the paper without the library's shortcuts."""

    def q(action):
        joined = jnp.concatenate([obs, jnp.tanh(action)])[None]
        return jnp.min(jnp.array([critic(joined)[0, 0] for critic in agent.critics]))

    out = net(obs[None])[0]
    if agent.kind in ("q", "value"):
        return out.max()
    if agent.kind == "deterministic":
        return q(out)
    mean, deviation = out[:2], jnp.exp(out[2:])
    actions = jax.lax.stop_gradient(mean + deviation * noise)
    return sum(q(action) * norm.pdf(action, mean, deviation).prod() for action in actions)


@pytest.mark.parametrize(("kind", "layer_norm"), [*((k, False) for k in OUTPUTS), ("q", True)])
def test_one_backward_pass_equals_autodiff_for_each_state(kind, layer_norm):
    agent, rng = make_agent(kind, layer_norm), np.random.default_rng(1)
    obs, noise = rng.standard_normal((12, 5), np.float32), rng.standard_normal((4, 2), np.float32)

    def one_state(obs):
        value, gradient = jax.value_and_grad(value_as_published)(agent.net, agent, obs, noise)
        return optax.tree.norm(gradient) / jnp.abs(value)

    expected = jax.jit(jax.vmap(one_state))(obs)
    np.testing.assert_allclose(condition_numbers(agent, obs, noise), expected, rtol=2e-3)


def test_a_value_of_zero_gives_a_finite_score():
    agent = make_agent("value")
    silent = replace(agent, net=jax.tree.map(np.zeros_like, agent.net))
    assert np.isfinite(condition_numbers(silent, np.ones((3, 5), "f"), np.ones((4, 0), "f"))).all()
