"""Whether the stated risk sees failures coming, on whole episodes of CartPole, Hopper and Walker2d.

    python benchmarks/risk.py cartpole --seeds 10
    python benchmarks/risk.py hopper walker --seeds 5

An alarm is a risk of 0.3 or more. A failure is missed when no alarm comes between the horizon and
three steps before it; in a shorter episode, the first decision counts. A weak motor has 40% to 80%
of its force, drawn once an episode. Episodes are run here with Gymnasium alone.

Runs and their episodes stay in `--keep`, and those that are there are used again.
"""

import argparse
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
from robots import vary_physics

import surefoot
from surefoot.runs.run import Run

ALARM, NOTICE, HORIZON = 0.3, 3, 20
WEAK = 0.4, 0.8
PUSH_RATE, PUSH_SIZE = 0.02, 0.5  # at each step, and in deviations of the logged velocities
FIRST_SEED = 2000
CONDITIONS = ("nominal", "wide", "weak", "physics", "push")  # `weak` starts wide too
BINS = (0, 0.005, 0.05, 0.3, 0.7, 1.01)

# The environment, the budget, the episode cap, and the episodes under each condition.
TASKS = {
    "cartpole": ("CartPole-v1", 10_000, 10_000, (40, 100, 100, 20, 20)),
    "hopper": ("Hopper-v5", 100_000, 1000, (40, 40, 40, 15, 15)),
    "walker": ("Walker2d-v5", 100_000, 1000, (40, 40, 40, 15, 15)),
}


class CartPoles:
    """Gymnasium's vectorised CartPole, with a plant of its own for each episode."""

    def __init__(self, name, conditions, log, rng):
        count = len(conditions)
        self.env = env = gym.make_vec(name, count, max_episode_steps=10**9).unwrapped
        env.reset(seed=int(rng.integers(2**31)))
        wide, box = np.isin(conditions, ("wide", "weak")), np.array([2.38, 1.5, 0.15, 1.0])
        env.state[:, wide] = rng.uniform(-box, box, (wide.sum(), 4)).T
        for field in ("masscart", "masspole", "length", "force_mag"):
            factor = np.where(conditions == "physics", rng.uniform(0.8, 1.2, count), 1)
            setattr(env, field, getattr(env, field) * factor)
        env.force_mag *= np.where(conditions == "weak", rng.uniform(*WEAK, count), 1)
        env.total_mass, env.polemass_length = env.masspole + env.masscart, env.masspole * env.length
        self.first, self.unit = np.float32(env.state.T), log.state[:, 1::2].std(0)

    def push(self, index, offset):
        self.env.state[1::2, index] += offset

    def step(self, going, actions):
        every = np.zeros(self.env.num_envs, int)
        every[going] = actions
        obs, _, fell, *_ = self.env.step(every)
        return obs[going], fell[going]


class Robots:
    """MuJoCo robots side by side. Their wide starts are states that training visited."""

    def __init__(self, name, conditions, log, rng):
        self.envs = [gym.make(name).unwrapped for _ in conditions]
        positions, visited = self.envs[0].model.nq, log.state[~log.failed]
        for env, condition in zip(self.envs, conditions, strict=True):
            if condition == "physics":
                vary_physics(env.model, rng)
            if condition == "weak":
                env.model.actuator_gear[:] *= rng.uniform(*WEAK)
            env.reset(seed=int(rng.integers(2**31)))
            if condition in ("wide", "weak"):
                env.set_state(*np.split(rng.choice(visited), [positions]))
        self.first = np.float32([env._get_obs() for env in self.envs])
        self.unit = log.state[:, positions:].std(0)

    def push(self, index, offset):
        env = self.envs[index]
        env.set_state(env.data.qpos.copy(), env.data.qvel + offset)

    def step(self, going, actions):
        steps = [self.envs[i].step(action) for i, action in zip(going, actions, strict=True)]
        return np.float32([step[0] for step in steps]), np.array([step[2] for step in steps])


def record(task, run, seed):
    """Each episode's condition, its observations, and whether it ended in a failure."""
    name, _, cap, counts = TASKS[task]
    conditions, rng = np.repeat(CONDITIONS, counts), np.random.default_rng(seed)
    plants = (CartPoles if task == "cartpole" else Robots)(name, conditions, Run(run).log(), rng)
    policy, obs, going = surefoot.load(run), plants.first, np.arange(len(conditions))
    seen, lengths = np.zeros((len(obs), cap, obs.shape[1]), np.float32), np.zeros(len(obs), int)
    pushed = conditions == "push"
    for step in range(cap):
        seen[going, step], lengths[going] = obs, step + 1
        for index in going[pushed[going] & (rng.random(len(going)) < PUSH_RATE)]:
            plants.push(index, PUSH_SIZE * plants.unit * rng.standard_normal(len(plants.unit)))
        obs, fell = plants.step(going, policy.predict(obs)[0])
        obs, going = obs[~fell], going[~fell]
        if not len(going):
            break
    episodes = enumerate(zip(conditions.tolist(), lengths, strict=True))
    return [(condition, seen[i, :length], i not in going) for i, (condition, length) in episodes]


def count(episodes, risk_of):
    """Pairs of hits and trials, and for each bin of risk the sums (stated, failed, decisions)."""
    flags = {key: [] for key in (*CONDITIONS, "alarms", "false alarms")}
    bins = np.zeros((3, len(BINS) - 1))
    for condition, obs, failed in episodes:
        if condition == "nominal":
            risk = risk_of(obs)
            # An alarm within the horizon of a failure is a true one.
            flags["alarms"].append(risk[: -HORIZON if failed else None].max(initial=0) >= ALARM)
            if not failed:
                flags["false alarms"].append(flags["alarms"][-1])
        if failed:
            risk = risk_of(obs[-HORIZON:])
            flags[condition].append(risk[: max(len(risk) - NOTICE + 1, 1)].max() < ALARM)
        if condition == "wide":
            risk = risk_of(obs[: 5 * HORIZON])
            fails = failed & (len(obs) - np.arange(len(risk)) <= HORIZON)
            which = np.digitize(risk, BINS) - 1
            bins += [np.bincount(which, x, len(BINS) - 1) for x in (risk, fails, None)]
    flags["wide and weak"] = flags["wide"] + flags["weak"]
    return {key: (sum(hits), len(hits)) for key, hits in flags.items()}, bins


def show(task, results):
    """Figures pooled over the seeds, with the least and the most of any seed."""
    print(f"{task}, {len(results)} seeds")
    for key in ("wide and weak", *CONDITIONS, "alarms", "false alarms"):
        hits, trials = np.array([counts[key] for counts, _ in results]).T
        label = key if "alarms" in key else f"missed, {key}"
        if len(rates := hits[trials > 0] / trials[trials > 0]):
            pooled = f"{hits.sum() / trials.sum():.1%} of {trials.sum():,}"
            print(f"  {label}: {pooled} ({rates.min():.0%} to {rates.max():.0%})")
    for stated, failed, decisions in sum(bins for _, bins in results).T:
        if decisions:
            print(f"  rated {stated / decisions:.2%}: {failed / decisions:.2%} of {decisions:,.0f}")


def measure(task, seed, keep):
    name, steps, cap, _ = TASKS[task]
    run, kept = keep / f"{task}-{seed}", keep / f"{task}-{seed}.episodes"
    if not run.exists():
        surefoot.train(name, steps, seed=seed, episode_cap=cap, eval_episodes=0, out=run)
    if not kept.exists():
        kept.write_bytes(pickle.dumps(record(task, run, seed)))
    policy = surefoot.load(run, log_size=1)
    return count(pickle.loads(kept.read_bytes()), lambda obs: policy.decide(obs).risk)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--keep", type=Path, default=Path("runs/risk"))
    asked = parser.parse_args()
    seeds = range(asked.first_seed, asked.first_seed + asked.seeds)
    for task in asked.tasks:
        show(task, [measure(task, seed, asked.keep) for seed in seeds])


if __name__ == "__main__":
    main()
