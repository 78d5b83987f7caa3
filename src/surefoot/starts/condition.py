"""The relative condition number of a state's value. Where2Start, eq. 4 and Algorithm 1."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array, Obs
from surefoot.core.networks import Agent, lowest_q, split_gaussian
from surefoot.core.programs import jit32

SAMPLED_ACTIONS = 4  # Algorithm 1's n
_SMALLEST_VALUE = 1e-6


def state_value(agent: Agent, x: Obs, out: Array, noise: Array) -> Array:
    """V of each row, as a function of `out`, the output of the agent's network.

    For a Gaussian policy this is Algorithm 1's sum of Q(s, a) p(a). The drawn actions are held
    fixed, so the gradient flows through p.
    """
    if agent.kind == "value":
        return out[:, 0]
    if agent.kind == "q":
        return out.max(axis=-1)
    if agent.kind == "deterministic":
        return lowest_q(agent.critics, x, jnp.tanh(out))
    mean, log_deviation = split_gaussian(out)
    drawn = jax.lax.stop_gradient(mean + jnp.exp(log_deviation) * noise[:, None])
    standard = (drawn - mean) * jnp.exp(-log_deviation)
    log_p = jnp.sum(-0.5 * standard**2 - log_deviation - 0.5 * math.log(2 * math.pi), axis=-1)
    # A factor common to a state's actions cancels in eq. 4, and p itself may over- or underflow.
    p = jnp.exp(log_p - jax.lax.stop_gradient(log_p.max(axis=0)))
    q = lowest_q(agent.critics, jnp.broadcast_to(x, (len(noise), *x.shape)), jnp.tanh(drawn))
    return jnp.sum(q * p, axis=0)


@jit32
def condition_numbers(agent: Agent, obs: Obs, noise: Array) -> Array:
    """|dV/dθ| / |V| for every observation, in one backward pass.

    One state's gradient for a dense layer is an outer product, so its squared norm is
    (|input|² + 1) |δ|², where δ is the gradient at the layer's output.
    """
    net, x = agent.net, agent.normaliser(obs)

    def total_value(nudges: list[Array]) -> tuple[Array, tuple[Array, list[Array]]]:
        signal, input_norms = x, list[Array]()
        for layer, nudge in enumerate(nudges):
            signal = net.activate(signal) if layer else signal
            input_norms.append(jnp.sum(signal**2, axis=-1) + 1)
            signal = signal @ net.weights[layer] + net.biases[layer] + nudge
        value = state_value(agent, x, net.read(signal), noise)
        return value.sum(), (value, input_norms)

    nudges = [jnp.zeros((len(obs), bias.shape[-1])) for bias in net.biases]
    deltas, (value, input_norms) = jax.grad(total_value, has_aux=True)(nudges)
    layers = zip(input_norms, deltas, strict=True)
    squared = sum(norm * jnp.sum(delta**2, axis=-1) for norm, delta in layers)
    return jnp.sqrt(squared) / jnp.maximum(jnp.abs(value), _SMALLEST_VALUE)


def condition_score(agent: Agent, obs: Obs, rng: np.random.Generator) -> Array:
    """The default score: `condition_numbers`, with freshly drawn actions."""
    width = agent.net.biases[-1].shape[-1] // 2
    noise = rng.standard_normal((SAMPLED_ACTIONS, width), np.float32)
    return np.asarray(condition_numbers(agent, obs, noise))
