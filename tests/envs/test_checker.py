"""The checker, on a cart that is sound and on copies of it with one fault each."""

import json
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import surefoot
from surefoot.cli.main import main
from surefoot.envs.checker import quick_check
from surefoot.envs.task import open_simulator


class Cart(gym.Env):
    """Pushed along a line; it falls off at either end. It counts its own use."""

    observation_space = gym.spaces.Box(-9, 9, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, spread=0.1, sensor_noise=0.0):
        self.spread, self.sensor_noise, self.steps, self.resets = spread, sensor_noise, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        self.x, self.v = self.np_random.uniform(-self.spread, self.spread, 2)
        return self.read(), {}

    def step(self, action):
        self.steps += 1
        self.v += 0.1 * (action - 0.5) + self.gust()
        self.x += 0.1 * self.v
        return self.read(), 1.0, abs(self.x) > 1, False, {}

    def gust(self):
        return self.np_random.normal(0, 0.01)

    def read(self):
        return np.float32(self.np_random.normal([self.x, self.v], self.sensor_noise))


class UnseededCart(Cart):
    def gust(self):
        return np.random.default_rng().normal()


class MirroredCart(Cart):
    """Keeps a copy of its state for display, which the dynamics never read."""

    def read(self):
        self.state = self.x, self.v
        return super().read()


def put(env, state):
    env.x, env.v = state
    return env.read()


def put_position(env, state):
    env.x = state[0]
    return env.read()


def put_late(env, state):
    obs = env.read()
    put(env, state)
    return obs


def put_mirror(env, state):
    env.state = state
    return np.float32(state)


SOUND = surefoot.StateSpace(
    lambda env: [env.x, env.v], put, [-0.9, -0.5], [0.9, 0.5], observe=lambda states: states
)
NO_BOX = replace(SOUND, low=None, high=None, observe=None)
DEAF = replace(SOUND, set=lambda env, state: env.read())


def deaf_task():
    return surefoot.Task(Cart, "terminated", DEAF)


def messages(result, status):
    return " ".join(f["message"] for f in result["findings"] if f["status"] == status)


def check(env=Cart, space=SOUND, failure="terminated"):
    return surefoot.check(env, failure=failure, state_space=space, steps=1000)


@pytest.mark.parametrize("space", [SOUND, NO_BOX])
@pytest.mark.parametrize("options", [{}, {"spread": 0}, {"sensor_noise": 0.05}])
def test_a_sound_declaration_passes_and_its_cost_is_stated(space, options):
    cart = Cart(**options)
    result = check(cart, space)
    assert [f["status"] for f in result["findings"]] == ["ok"] * 6
    assert result["ok"]
    assert (result["steps"], result["resets"]) == (cart.steps, cart.resets)
    assert cart.steps <= 1000


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"set": DEAF.set}, "`set` has no effect:"),
        ({"set": DEAF.set, "low": None, "high": None}, "`set` has no effect:"),
        ({"set": put_position}, r"no effect on coordinates \[1\]"),
        ({"set": put_late}, "observation of the reset before"),
        ({"set": lambda env, state: None}, "returned nothing"),
        ({"set": lambda state: None}, "`set` raised TypeError"),
        ({"get": lambda env: env.position}, "`get` raised AttributeError"),
        ({"get": lambda env: []}, "nonzero length"),
        ({"low": [0], "high": [1]}, "bounds have 1 coordinates"),
        ({"observe": lambda states: states * [1, 2]}, "disagrees .* at coordinate 1"),
        ({"observe": lambda states: states[0]}, "gave 1 rows"),
        ({"observe": lambda states: states[:, :1]}, "`observe` does not fit"),
        ({"valid": lambda state: abs(state[0]) < 1}, "takes a batch"),
    ],
)
def test_train_refuses_a_broken_state_space_before_any_step(changes, message, tmp_path):
    cart = Cart()
    with pytest.raises(surefoot.SurefootError, match=message):
        surefoot.train(cart, 1000, state_space=replace(SOUND, **changes), out=tmp_path / "run")
    assert cart.steps == 0
    assert not (tmp_path / "run").exists()


def test_a_deaf_setter_is_found_where_every_reset_is_the_same():
    result = check(Cart(spread=0), replace(NO_BOX, set=DEAF.set))
    assert "`set` has no effect" in messages(result, "error")


def test_sensor_noise_does_not_excuse_a_wrong_observe():
    space = replace(SOUND, observe=lambda states: states + 1)
    assert "disagrees" in messages(check(Cart(sensor_noise=0.02), space), "error")


def test_a_setter_of_a_variable_that_the_dynamics_ignore_is_an_error():
    result = check(MirroredCart, replace(SOUND, get=lambda env: env.state, set=put_mirror))
    assert "no effect on the next step" in messages(result, "error")
    assert not result["ok"]


def test_unseeded_randomness_is_located():
    assert "first differ at step 1." in messages(check(UnseededCart), "error")


def test_a_state_that_leaves_out_a_variable_is_doubted():
    result = check(space=surefoot.StateSpace(lambda env: [env.x], put_position, [-0.9], [0.9]))
    assert result["ok"]
    assert "32 of 32 restored states went on differently" in messages(result, "warning")


def test_terminal_starts_are_counted_and_valid_removes_them():
    wide = replace(SOUND, low=[-4, 0], high=[4, 0])
    ended, _, count, *_ = messages(check(space=wide), "warning").split()
    assert int(ended) / int(count) == pytest.approx(0.75, abs=0.15)
    narrowed = replace(wide, valid=lambda states: abs(states[:, 0]) < 0.9)
    assert "0 of 80 wide starts terminate" in messages(check(space=narrowed), "ok")


@pytest.mark.parametrize(
    ("rule", "status", "message"),
    [
        (None, "warning", "no failure rule"),
        (lambda *step: False, "warning", "none failed"),
        (lambda *step: True, "error", "held at every step"),
        (lambda obs: True, "error", "must take (obs, action"),
        (lambda *step: step[-1]["crashed"], "error", "KeyError: 'crashed'"),
    ],
)
def test_doubtful_failure_rules(rule, status, message):
    assert message in messages(check(failure=rule), status)


@pytest.mark.parametrize(
    "name",
    [
        *(f"surefoot/{name}-v0" for name in ("Reactor", "Crosswind", "Minefield", "Crane")),
        *("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "FrozenLake-v1"),
        *("CliffWalking-v1", "InvertedPendulum-v5", "Swimmer-v5", "Hopper-v5", "Ant-v5"),
    ],
)
def test_built_in_declarations_pass(name):
    result = surefoot.check(name, steps=500)
    assert result["ok"], messages(result, "error")
    assert result["findings"][0]["status"] == "ok"


def test_the_quick_check_leaves_a_compiled_port_alone():
    simulator = open_simulator(surefoot.Task("CartPole-v1"))
    assert quick_check(simulator).state_size == 4
    assert simulator.resets == 0


def test_the_ledger_holds_what_the_quick_check_took(tmp_path):
    cart = Cart(spread=0)
    options = {"ensemble": "none", "eval_episodes": 0, "starts": "env", "checkpoints": 2}
    run = surefoot.train(cart, 300, state_space=NO_BOX, out=tmp_path, **options)
    assert run.ledger["check"] > 0
    assert sum(run.ledger.values()) == cart.steps
    assert run.manifest.resets == cart.resets


def test_the_exit_status_follows_the_verdict(capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    assert main(["check", "surefoot/Crane-v0", "--steps", "500"]) == 0
    assert "is ready to train" in capsys.readouterr().out
    assert main(["check", "test_checker:deaf_task", "--json"]) == 1
    assert "no effect" in messages(json.loads(capsys.readouterr().out), "error")
