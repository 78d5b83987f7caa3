"""From a simulator to the `VectorEnv` that runs its episodes fastest."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext

from surefoot.core.errors import SurefootError
from surefoot.envs.deviations import Measured
from surefoot.envs.perturbations import perturbed, why_not
from surefoot.envs.processes import ParallelEnv
from surefoot.envs.simulator import Simulator
from surefoot.envs.vector import JaxVectorEnv, Plant, VectorEnv, local_copies

_MOST_JAX_ENVS = 4096
_MOST_COPIES = 25  # in a process; more cost more to make than their shared policy call saves


def open_plant(
    simulator: Simulator, episodes: int, kinds: Collection[str] = (), reads_state: bool = False
) -> AbstractContextManager[Plant]:
    """Copies for up to so many episodes at once, to be perturbed by `kinds`.

    They are made only where they are known to be safe, or were asked for by `n_envs`.
    """
    check_kinds(kinds, simulator)
    if simulator.jax_env and "physics" not in kinds:
        return nullcontext(JaxVectorEnv(simulator, min(episodes, _MOST_JAX_ENVS)))
    size = min(episodes, simulator.n_envs * (_MOST_COPIES if simulator.remake else 1))
    if simulator.n_envs > 1 and size > 1 and simulator.reopen:
        return closing(ParallelEnv(simulator, size, reads_state))
    return local_copies(simulator, size, reads_state)


def check_kinds(kinds: Collection[str], simulator: Simulator) -> None:
    """Refuse a perturbation that the simulator cannot take."""
    for kind in kinds:
        if reason := why_not(kind, simulator):
            raise SurefootError(f"`{kind}` cannot be applied to {simulator.record.name}. {reason}")


def perturbed_as_measured(plant: Plant, simulator: Simulator, noise_units: str) -> VectorEnv:
    """For training, which learns the deviations as it goes."""
    if not simulator.perturb:
        return plant
    measured = Measured(plant, simulator, noise_units)
    return perturbed(plant, simulator.perturb, lambda: measured.deviations, env=measured)


@contextmanager
def vectorised(simulator: Simulator, episodes: int) -> Iterator[VectorEnv]:
    """Copies for so many episodes, under the perturbations that the simulator is set to."""
    with open_plant(simulator, episodes, simulator.perturb) as plant:
        yield perturbed(plant, simulator.perturb, lambda: simulator.deviations)
