"""The obvious hand-written controllers, with gains set once from each task's own scales."""

import numpy as np


class Reactor:
    """A PID on the temperature, which knows nothing of the concentration."""

    def reset(self):
        self.total, self.before = 0.0, None

    def __call__(self, obs):
        error = 348.0 - obs[1]
        change = 0.0 if self.before is None else error - self.before
        self.total, self.before = self.total + error, error
        return np.clip([0.2 * error + 0.001 * self.total + 0.3 * change], -1, 1)


def crane(obs):
    """A PD on each drive, which ignores the swing, and a P on the rope."""
    drives = -0.1 * obs[[0, 4]] - 0.2 * obs[[1, 5]]
    return np.clip([*drives, 2.5 - obs[8]], -1, 1)


def crosswind(obs):
    """Steer by the sign of a PD on the offset, with a dead band."""
    return int(np.digitize(-obs[0] - 15 * obs[1] - 4 * obs[2], [-0.5, 0.5]))
