"""Surefoot on a simulator of one's own: the level in a header tank fed through a long pipe.

From this folder:

    surefoot check header_tank:task
    surefoot train header_tank:task --steps 10000 --out runs/header_tank
    surefoot evaluate runs/header_tank --env header_tank:task --starts uniform
    surefoot report runs/header_tank --env header_tank:task --out header_tank.html

`python header_tank.py` does the same from Python.
"""

import sys

import gymnasium as gym
import numpy as np

import surefoot

AREA, SETPOINT = 2.0, 1.5  # m², m
EMPTY, FULL = 0.2, 2.0  # m: below, the outlet draws air; above, the tank overflows
PUMP, PIPE_LAG = 0.2, 5.0  # m³/s at full speed; the water in the pipe needs seconds to follow


class HeaderTank(gym.Env):
    """Hold the level near the top while demand wanders. It knows nothing of Surefoot."""

    observation_space = gym.spaces.Box(0, np.float32([3, PUMP, PUMP]))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(1.3, 1.7)
        self.inflow = self.demand = self.np_random.uniform(0.06, 0.14)
        return self.gauges(), {}

    def step(self, action):
        self.inflow += (PUMP * (float(action[0]) + 1) / 2 - self.inflow) / PIPE_LAG
        self.demand = min(max(self.demand + self.np_random.normal(0, 0.005), 0.04), 0.16)
        self.level += (self.inflow - self.demand) / AREA
        tripped = not EMPTY < self.level < FULL
        reward = 0.0 if tripped else 1 - abs(self.level - SETPOINT) / SETPOINT
        return self.gauges(), reward, tripped, False, {"tripped": tripped}

    def gauges(self):
        return np.float32([self.level, self.inflow, self.demand])


def set_state(env, state):
    env.level, env.inflow, env.demand = state
    return env.gauges()


def task():
    """The one declaration that serves every command."""
    return surefoot.Task(
        HeaderTank,
        failure=lambda obs, action, reward, next_obs, terminated, info: info["tripped"],
        state_space=surefoot.StateSpace(
            get=lambda env: [env.level, env.inflow, env.demand],
            set=set_state,
            low=[0.3, 0.0, 0.04],
            high=[1.9, PUMP, 0.16],
            observe=lambda states: states,
        ),
        episode_cap=200,
    )


if __name__ == "__main__":
    steps = int(sys.argv[1]) if sys.argv[1:] else 10_000
    for finding in surefoot.check(task)["findings"]:
        print(f"{finding['status']}: {finding['message']}")
    run = surefoot.train(task, steps)
    wide = surefoot.evaluate(run, env=task, starts="uniform")
    print(f"From wide starts, {wide['failure_rate']:.0%} of episodes fail.")
    report = surefoot.write_report(run, run.path / "report.html", env=task, steps=10 * steps)
    print(f"The report is {report['out']}")
