"""CartPole runs written directly, whose checkpoints and logs have known behaviour."""

import gymnasium as gym
import numpy as np

from surefoot.core.networks import MLP, Actor, identity_normaliser
from surefoot.core.records import Origin, TaskRecord, Transitions
from surefoot.envs.spaces import describe
from surefoot.runs.manifest import Manifest
from surefoot.runs.run import Run
from surefoot.runs.writer import RunWriter


def linear(gains, bias=0.0):
    """Pushes right where `obs @ gains + bias` is positive."""
    weights = np.column_stack([np.zeros(4), gains]).astype(np.float32)
    return Actor(identity_normaliser(4), MLP((weights,), (np.float32([[0, bias]]),)), "argmax")


def constant(action):
    return linear(np.zeros(4), action - 0.5)


def balancer():
    return linear([0.1, 0.5, 10.0, 2.0])


def rows(obs, **columns):
    """One unfinished episode, except in the columns that are given."""
    count, obs = len(obs), np.float32(obs)
    never = np.zeros(count, bool)
    origin = np.where(np.arange(count), Origin.FOLLOWS, Origin.OWN).astype(np.int8)
    zeros, ones = np.zeros((count, 1), np.float32), np.ones(count, np.float32)
    plain = Transitions(obs, zeros, ones, obs, never, never, never, origin, ones, np.float64(obs))
    return plain._replace(**columns)


def write_run(path, log, checkpoints, registered=True, failure="built-in", source="surefoot"):
    """`checkpoints` maps steps to actors."""
    env = gym.make("CartPole-v1")
    task = TaskRecord(
        name="CartPole-v1",
        registered=registered,
        episode_cap=100,
        failure=failure,
        state_space="built-in",
    )
    spaces = describe(env.observation_space, env.action_space)
    manifest = Manifest(source=source, task=task, spaces=spaces, settings={}, status="complete")
    with RunWriter(path, manifest) as writer:
        if log is not None:
            writer.append(log)
            writer.count("training", len(log.obs))
        for step, actor in checkpoints.items():
            writer.add_checkpoint(step, actor)
        writer.commit()
    return Run(path)
