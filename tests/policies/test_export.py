"""The graph and the copy decide as the stored policy does."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import surefoot
from surefoot import SurefootError
from surefoot.cli.main import main
from surefoot.core.networks import MLP, Actor, Pool, init_mlp, standardiser
from surefoot.core.spaces import Part, Spaces
from surefoot.ensemble.endure.risk import RiskNetwork, RiskTable, RiskVote
from surefoot.ensemble.voting import Alone, Among, Average, Ensemble, Majority
from surefoot.policies.graph import policy_graph

MOVES = Part(categories=3, start=-1)
FORCES = Part(shape=(2, 1), low=(-1.0, 10.0), high=(3.0, 20.0), dtype="float64")


def answers(model, feed):
    graph = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
    assert (graph.ir_version, [(o.domain, o.version) for o in graph.opset_import]) == (
        8,
        [("", 18)],
    )
    assert not {"If", "Loop", "Scan"} & {node.op_type for node in graph.graph.node}
    session = onnxruntime.InferenceSession(model)
    return dict(zip([o.name for o in session.get_outputs()], session.run(None, feed), strict=True))


def assert_same(graph, decision):
    """Rounding may break a near tie between members the other way, in very few states."""
    same = graph["member"] == decision.member
    assert same.mean() >= 0.998
    assert graph["action"].dtype == decision.action.dtype
    np.testing.assert_allclose(graph["action"][same], decision.action[same], atol=2e-5)
    if decision.risk is None:
        assert "risk" not in graph
    else:
        np.testing.assert_allclose(graph["risk"][same], decision.risk[same], atol=1e-4)


def test_the_graph_decides_as_the_policy_does(guarded_run, states, tmp_path, capsys):
    file = tmp_path / "pole.onnx"
    assert main(["export", str(guarded_run.path), "--onnx", str(file), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["outputs"] == ["action", "member", "risk"]
    for obs in (states, states[:1]):
        assert_same(answers(file, {"obs": obs}), surefoot.load(guarded_run).decide(obs))


def test_continuous_actions_are_in_the_environment_s_units(pendulum_run, states, tmp_path):
    surefoot.export(pendulum_run, onnx=tmp_path / "p.onnx")
    obs = states[:, :3]
    assert_same(answers(tmp_path / "p.onnx", {"obs": obs}), surefoot.load(pendulum_run).decide(obs))


def risk_network(rng, action):
    inputs = 5 + (action.categories or 5)
    nets = [init_mlp(rng, (inputs, 8, 1)) for _ in range(4)]
    stacked = Pool.of([Actor(scaling(rng), net, "clip") for net in nets]).stacks[0]
    return RiskVote(RiskNetwork(stacked.normaliser, stacked.net, True, action.categories))


def risk_table(rng, action):
    cells = np.float32([[x, y, *hot] for x in (0, 1) for y in (0, 1) for hot in np.eye(3)])
    return RiskVote(RiskTable(cells, np.float32(rng.normal(size=(4, len(cells), 3)))))


def scaling(rng):
    return standardiser(rng.normal(size=5), rng.uniform(0.1, 1, 5), np.zeros(5, bool))


@pytest.mark.parametrize(
    ("vote", "action", "head"),
    [
        (lambda *_: Alone(), FORCES, "clip"),
        (lambda *_: Average(), FORCES, "tanh"),
        (lambda *_: Majority(), MOVES, "argmax"),
        (lambda *_: Among(Majority(), (0, 2, 3, 5), 6), MOVES, "argmax"),
        (risk_network, FORCES, "tanh"),
        (risk_network, MOVES, "argmax"),
        (risk_table, MOVES, "argmax"),
    ],
)
def test_every_vote_head_and_kind_of_observation(vote, action, head):
    rng = np.random.default_rng(100)
    actors = []
    for activation in ("relu", "relu", "tanh", "silu"):
        net = init_mlp(rng, (5, 8, action.size))
        net = MLP(net.weights, net.biases, activation, layer_norm=activation == "silu")
        actors.append(Actor(scaling(rng), net, head, 2.0))
    parts = (Part(("at",), shape=(1, 2)), Part(("gear",), categories=3, start=1))
    ensemble = Ensemble(Pool.of(actors), vote(rng, action), (1, 4, 6, 9))
    policy = surefoot.Policy(ensemble, Spaces(parts, action))
    obs = {"at": np.float32(rng.integers(2, size=(200, 1, 2))), "gear": rng.integers(1, 4, 200)}
    feed = {f"obs.{name}": values for name, values in obs.items()}
    assert_same(answers(policy_graph(policy).SerializeToString(), feed), policy.decide(obs))


def test_the_copy_has_no_log_and_needs_no_simulator(ledge_run, tmp_path):
    surefoot.export(ledge_run, copy=tmp_path / "copy")
    assert {p.name for p in (tmp_path / "copy").glob("[!.]*")} == {
        "checkpoints",
        "manifest.json",
        "policy",
    }
    code = (
        "import sys; sys.modules['mujoco'] = sys.modules['torch'] = None; import surefoot;"
        "print(surefoot.load('copy', miss_rate=0.1).decide([0.9]))"
    )
    shown = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert shown.strip() == str(surefoot.load(ledge_run, miss_rate=0.1).decide([0.9]))


def test_export_destroys_nothing(pole_copy, pendulum_run):
    before = (pole_copy.path / "manifest.json").read_bytes()
    with pytest.raises(SurefootError, match="the run itself"):
        surefoot.export(pole_copy, copy=pole_copy.path, overwrite=True)
    with pytest.raises(SurefootError, match="already holds a run"):
        surefoot.export(pendulum_run, copy=pole_copy.path)
    with pytest.raises(SurefootError, match="no ONNX file"):
        surefoot.export(pole_copy, onnx=pole_copy.path / "manifest.json")
    with pytest.raises(SurefootError, match="Say what to write"):
        surefoot.export(pole_copy)
    assert (pole_copy.path / "manifest.json").read_bytes() == before
