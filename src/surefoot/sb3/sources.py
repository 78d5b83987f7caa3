"""Where the recorder's rows come from: `ChooseStarts` in each environment, or the vector itself."""

from contextlib import suppress
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from surefoot.core.errors import SurefootError
from surefoot.core.records import Transitions
from surefoot.core.spaces import Spaces
from surefoot.envs.task import Task
from surefoot.sb3.overhearing import VectorSource
from surefoot.sb3.rows import unpack
from surefoot.sb3.tasks import MONITORS, Description, layers
from surefoot.sb3.wrapper import ROW, Briefing

_VEC_WRAPPERS = ("VecNormalize", "VecMonitor", "VecCheckNan", "VecVideoRecorder")


class WrapperSource:
    """Rows that `ChooseStarts` logged, with the simulator's states and the starts' scores."""

    def __init__(self, vector: VecEnv) -> None:
        self._vector = vector
        each: list[Description] = vector.env_method("surefoot_attach")
        steps, resets = np.sum([(d.checked.steps, d.checked.resets) for d in each], axis=0)
        self.task = each[0]._replace(checked=each[0].checked._replace(steps=steps, resets=resets))
        self._steps: list[list[bytes]] = []
        vars(vector)["step_wait"] = self._step

    def read_like(self, run: Spaces, settled: bool) -> None:
        """Give rows in the run's spaces. The wrappers have already found a centre."""
        self.spaces = run
        self._vector.env_method("surefoot_read_like", run)

    def brief(self, briefing: Briefing) -> None:
        """Hand the model to every environment."""
        self._vector.env_method("surefoot_brief", briefing)

    def drain(self) -> list[Transitions]:
        """Each environment's rows since the last call."""
        steps, self._steps = self._steps, []
        return [unpack(packed, self.spaces) for packed in zip(*steps, strict=True)]

    def close(self) -> None:
        """Stop logging."""
        vars(self._vector).pop("step_wait", None)
        with suppress(EOFError, OSError):  # Ctrl-C has ended the workers too
            self._vector.env_method("surefoot_detach")

    def _step(self) -> Any:
        result = type(self._vector).step_wait(self._vector)
        self._steps.append([info.pop(ROW) for info in result[3]])
        return result


def open_source(env: VecEnv, task: Task, obs: Any, fresh: bool) -> WrapperSource | VectorSource:
    """The source for a model's environment. `obs` is its raw observation now."""
    seen = []
    while isinstance(env, VecEnvWrapper):
        seen.append(name := type(env).__name__)
        if name not in _VEC_WRAPPERS or seen.count("VecNormalize") > 1:
            raise SurefootError(
                f"{name} may change what the policy sees, in a way that a run cannot repeat. Use "
                "a Gymnasium wrapper on each environment instead, such as FrameStackObservation."
            )
        env = env.venv
    stacks = [layers(printed) for printed in env.env_method("__str__")]
    if not any("ChooseStarts" in names for names in stacks):
        return VectorSource(env, task, obs, fresh)
    for names in stacks:
        outermost = next((name for name in names if name not in MONITORS), "another environment")
        if outermost != "ChooseStarts":
            raise SurefootError(
                f"ChooseStarts must see what the policy sees, but {outermost} lies outside it. "
                "Apply it last, to every environment: it sets the state beneath inner wrappers."
            )
    if task.env is not None or task.failure is not None:
        raise SurefootError(
            "With ChooseStarts, declare the task there: ChooseStarts(env, failure=...). "
            "The recorder takes it over."
        )
    return WrapperSource(env)
