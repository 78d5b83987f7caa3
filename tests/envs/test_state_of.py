"""State spaces that are made from attributes, built in for MuJoCo, or found by `check`."""

from collections import deque, namedtuple
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.envs.mujoco.ant_v5 import AntEnv
from gymnasium.envs.mujoco.humanoidstandup_v5 import HumanoidStandupEnv

import surefoot
from surefoot import StateSpace, SurefootError, Task
from surefoot.envs.checker import check_or_drop
from surefoot.envs.task import open_simulator

Pair = namedtuple("Pair", "left right")


class Tank(gym.Env):
    """Its `reset` writes whole numbers, and both methods make the observation in place."""

    observation_space = gym.spaces.Box(-9, 9, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self):
        self.pump, self.uses = SimpleNamespace(lag=0.3), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.pump.flow, self.shown = 0, 0, 0
        return np.float32([self.level / 2, np.sin(self.pump.flow)]), {}

    def step(self, action):
        self.uses += 1
        self.pump.flow += self.pump.lag * (float(action[0]) - self.pump.flow)
        self.shown = self.level = self.level + 0.1 * self.pump.flow
        return self.gauges(), 1.0, abs(self.level) > 1, False, {}

    def gauges(self):
        return np.float32([self.level / 2, np.sin(self.pump.flow)])


class Cached(Tank):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.gauges()
        return self.obs, {}


class Usual(Tank):
    _get_obs = Tank.gauges

    def reset(self, *, seed=None, options=None):
        obs, info = super().reset(seed=seed)
        return obs, info


class Opaque(Tank):
    """Its observation is as long as its state, and is not its state."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        zero = 0.0
        return np.float32([zero, zero]), {}


class Constant(Tank):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}


def checked(env, space=None):
    simulator = open_simulator(Task(env, state_space=space))
    return simulator, check_or_drop(simulator)


def pasted(result):
    (message,) = (f["message"] for f in result["findings"] if f["check"] == "state")
    line = message.splitlines()[-1]
    return line, eval(f"dict({line})", {"surefoot": surefoot})


def test_attributes_keep_their_types_and_shapes():
    def holder():
        return SimpleNamespace(
            x=1.0, n=2, on=True, small=np.float32(1), grid=np.ones((2, 2), np.float32),
            items=[1.0, [2, 3.0]], pair=Pair(1.0, 2.0), past=deque([0.0], 3),
            table={"key": 1.0}, cars=(SimpleNamespace(speed=np.ones(1)),),
        )  # fmt: skip

    env, before = holder(), holder()
    paths = [*list(vars(env))[:-2], "table.key", "cars.0.speed"]
    space = StateSpace.of(*paths, observation=lambda env: env.x)
    state = np.array([5.5, 7, 0, *range(13)], float)
    assert space.set(env, state) == 5.5
    np.testing.assert_array_equal(space.get(env), state)
    for name, old in vars(before).items():
        assert type(getattr(env, name)) is type(old)
    assert (env.grid.shape, env.grid.dtype, env.past.maxlen) == ((2, 2), np.float32, 3)
    assert repr(env.items) == "[5.0, [6, 7.0]]"


def test_an_array_that_a_reset_shares_is_not_overwritten():
    env = SimpleNamespace(home=np.zeros(2))
    env.x = env.home
    StateSpace.of("x", observation="x").set(env, np.ones(2))
    assert (env.home.tolist(), env.x.tolist()) == ([0, 0], [1, 1])


@pytest.mark.parametrize("kind", [Tank, Cached, Usual])
def test_the_observation_is_made_as_the_reset_makes_it(kind):
    simulator, found = checked(kind, StateSpace.of("level", "pump.flow"))
    assert not found.doubts
    np.testing.assert_allclose(simulator.reset(0, [0.5, 0.3]), [0.25, np.sin(0.3)], rtol=1e-6)


@pytest.mark.parametrize("kind", [Opaque, Constant])
def test_a_wrong_guess_at_the_observation_is_refused(kind):
    with pytest.raises(SurefootError, match="Pass `observation=`"):
        checked(kind, StateSpace.of("level", "pump.flow"))
    simulator, _ = checked(kind, StateSpace.of("level", "pump.flow", observation="gauges"))
    assert simulator.reset(0, [0.5, 0.0]).tolist() == [0.25, 0]


@pytest.mark.parametrize(
    ("paths", "words"),
    [
        ((), "cannot take"),
        ((["level"],), "cannot take"),
        (("pump.flw",), "flw"),
        (("pump",), "pump"),
    ],
)
def test_a_bad_path_is_named(paths, words):
    with pytest.raises(SurefootError, match=words):
        checked(Tank, StateSpace.of(*paths))


def test_check_finds_the_state_and_its_line_can_be_pasted():
    env = Tank()
    result = surefoot.check(env, steps=500)
    line, declaration = pasted(result)
    assert line == 'state_space=surefoot.StateSpace.of("level", "pump.flow")'
    assert env.uses == result["steps"] <= 500
    again = surefoot.check(Tank, steps=200, **declaration)
    assert {f["check"]: f["status"] for f in again["findings"]}["restore"] == "ok"


def test_check_says_where_the_observation_must_be_given():
    assert pasted(surefoot.check(Opaque, steps=500))[0].endswith('"pump.flow", observation=...)')


def test_check_never_writes_into_a_table_that_the_simulator_points_at():
    class Geared(Tank):
        def __init__(self):
            super().__init__()
            self.gears = [SimpleNamespace(ratio=ratio) for ratio in (1.0, 2.0)]

        def reset(self, *, seed=None, options=None):
            self.gear = self.gears[0]
            return super().reset(seed=seed)

        def step(self, action):
            self.gear = self.gears[int(action[0] > 0)]
            return super().step(action / self.gear.ratio)

    env = Geared()
    assert '("level", "pump.flow"' in pasted(surefoot.check(env, steps=500))[0]
    assert [gear.ratio for gear in env.gears] == [1, 2]


def test_check_offers_no_line_for_a_state_that_is_out_of_reach():
    class Hidden(Tank):
        def reset(self, *, seed=None, options=None):
            total = [0.0]
            self.add = lambda value: total.__setitem__(0, total[0] + value) or total[0]
            return super().reset(seed=seed)

        def step(self, action):
            return super().step([np.tanh(self.add(float(action[0])))])

    last = surefoot.check(Hidden, steps=500)["findings"][-1]
    assert (last["check"], last["status"]) == ("state", "warning")
    assert "StateSpace.of" not in last["message"]


ARM = """<mujoco><worldbody><body mocap="true" pos="0 1 0"><geom size=".01" contype="0"/></body>
<body><joint name="j" type="slide" axis="1 0 0" damping="1"/><geom size=".1"/></body></worldbody>
<actuator><general joint="j" dyntype="filter" dynprm=".05" gainprm="20" ctrlrange="-1 1"/>
</actuator></mujoco>"""


class Arm(MujocoEnv):
    """A motor with an activation, and a goal that is a mocap body."""

    def __init__(self, path):
        super().__init__(str(path), 5, gym.spaces.Box(-np.inf, np.inf, (2,), np.float64))

    def reset_model(self):
        self.data.mocap_pos[0, 0] = self.np_random.uniform(-1, 1)
        return self.sense()

    def step(self, action):
        self.do_simulation(action, self.frame_skip)
        return self.sense(), -abs(self.sense()[0]), abs(self.data.qpos[0]) > 0.3, False, {}

    def sense(self):
        return np.array([self.data.qpos[0] - self.data.mocap_pos[0, 0], self.data.qvel[0]])


class ArmWithGoal(Arm):
    """Only its reward shows the goal, which MuJoCo does not hold."""

    def reset_model(self):
        self.goal = self.np_random.uniform(-1, 1)
        return self.sense()

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, -abs(obs[0] - self.goal), *rest


@pytest.fixture
def xml(tmp_path):
    (tmp_path / "arm.xml").write_text(ARM)
    return tmp_path / "arm.xml"


def test_a_mujoco_subclass_needs_no_declaration(xml):
    simulator, found = checked(Arm(xml))
    assert (found.state_size, found.doubts, simulator.state_space.velocities) == (10, (), (1,))
    assert simulator.failure is None
    assert simulator.parameters is not None


def test_a_mujoco_subclass_whose_observation_is_unknown_gets_no_state_space(xml):
    class Inline(Arm):
        def reset_model(self):
            obs, _ = np.zeros(2), None
            return obs

    assert open_simulator(Task(Inline(xml))).state_space is None


@pytest.mark.parametrize("kind", [AntEnv, HumanoidStandupEnv])
def test_contacts_do_not_cost_a_robot_its_state_space(kind):
    simulator, found = checked(type("Mine", (kind,), {})())
    assert not found.doubts
    assert simulator.record.state_space == "built-in"


def test_a_goal_outside_mujoco_is_noticed_and_then_found(xml):
    simulator, found = checked(ArmWithGoal(xml))
    assert simulator.state_space is None
    assert "did not restore" in found.doubts[0]
    line, declaration = pasted(surefoot.check(ArmWithGoal(xml), steps=1000))
    assert line.endswith('"data.mocap_quat", "goal", velocities=range(1, 2))')
    assert not checked(ArmWithGoal(xml), declaration["state_space"])[1].doubts


def test_a_run_without_a_state_space_goes_on_without_one(xml, tmp_path):
    brief = {"out": tmp_path / "run", "eval_episodes": 0, "episode_cap": 20, "ensemble": "none"}
    surefoot.train(Arm(xml), 60, state_space="none", gradient_steps=1, **brief)
    run = surefoot.train(Arm(xml), 80, resume=True, **brief)
    assert (run.manifest.task.state_space, run.steps) == ("none", 80)
    assert not surefoot.evaluate(run, env=Arm(xml), episodes=1)["env_differs"]


def test_dm_control_needs_no_declaration():
    simulator, found = checked("dm_control/cartpole-balance-v0")
    assert (found.state_size, found.doubts, simulator.state_space.velocities) == (4, (), (2, 3))
    assert (simulator.failure, simulator.cap_assumed) == (None, False)
    obs = simulator.reset(0, [0.5, np.pi / 2, 1, 2])
    np.testing.assert_allclose(obs, [0.5, 0, 1, 1, 2], atol=1e-6)

    def pushed(level):
        simulator.reset(0)
        if level:
            simulator.vary(level, 1)
        return simulator.step(np.ones(1)).next_obs.tolist()

    assert pushed(0) != pushed(0.3) != pushed(0) == pushed(0)


def test_dm_controls_own_step_limit_is_the_cap_unless_one_is_given():
    short = gym.make("shimmy:dm_control/pendulum-swingup-v0", task_kwargs={"time_limit": 1})
    assert open_simulator(Task(short)).record.episode_cap == 50
    simulator = open_simulator(Task("dm_control/pendulum-swingup-v0", episode_cap=1002))
    simulator.reset(0)
    assert [simulator.step(np.zeros(1)).truncated for _ in range(1002)].index(True) == 1001


def test_a_target_that_dm_control_keeps_in_its_model_is_found():
    result = surefoot.check("dm_control/reacher-easy-v0", steps=1000)
    assert result["state_space"] == "none"
    assert '"physics.model.geom_pos"' in pasted(result)[0]
