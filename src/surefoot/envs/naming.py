"""Making a registered environment, or saying why it cannot be made."""

import re

import gymnasium as gym
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id

from surefoot.core.errors import SurefootError, install_hint, suggestion
from surefoot.core.imports import find_locally


def make_registered(env_id: str) -> gym.Env:
    """A registered environment with no time limit of its own, which Surefoot then applies."""
    if ":" in env_id:  # Gymnasium's own `module:Name-v0`
        find_locally(env_id)
    try:
        return gym.make(env_id, max_episode_steps=-1, disable_env_checker=True)
    except (gym.error.Error, ImportError) as error:
        raise SurefootError(_why_not(env_id, error)) from error


def _why_not(env_id: str, error: Exception) -> str:
    if isinstance(error, gym.error.DependencyNotInstalled):
        fix = install_hint("mujoco") if "mujoco" in str(error).lower() else str(error)
        return f"{env_id} needs a package that is not installed. {fix}"
    if re.fullmatch(r"[\w/.-]+-v\d+", env_id):
        namespace, name, version = parse_env_id(env_id)
        newest = find_highest_version(namespace, name)
        if newest is not None and version is not None and newest > version:
            return f"{env_id} is retired. Use its successor, {get_env_id(namespace, name, newest)}."
    if env_id in gym.registry:
        return f"{env_id} could not be made: {error}"
    return (
        f"No environment {env_id!r} is registered.{suggestion(env_id, gym.registry)} "
        "For your own simulator, name a function that makes it, as module:factory."
    )
