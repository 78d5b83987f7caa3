"""From an SB3 policy's tensors to Surefoot's networks: exactly, or not at all."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import SurefootError
from surefoot.core.networks import MLP, Actor, Agent, Normaliser, identity_normaliser
from surefoot.core.spaces import Spaces

DEFAULT_GAMMA = 0.99  # for ARS, which discounts nothing
Family = Literal["dqn", "td3", "sac", "on-policy", "ars"]
Layer = tuple[Array, Array]  # (inputs, outputs) and (1, outputs)

_FAMILIES: dict[str, Family] = {
    "stable_baselines3.dqn.policies": "dqn",
    "stable_baselines3.td3.policies": "td3",
    "stable_baselines3.sac.policies": "sac",
    "stable_baselines3.common.policies": "on-policy",
    "sb3_contrib.qrdqn.policies": "dqn",
    "sb3_contrib.tqc.policies": "sac",
    "sb3_contrib.ars.policies": "ars",
}
ACTIVATION_NAMES = {
    "ReLU": "relu",
    "Tanh": "tanh",
    "SiLU": "silu",
    "ELU": "elu",
    "LeakyReLU": "leaky_relu",
    "GELU": "gelu",
    "Mish": "mish",
    "Sigmoid": "sigmoid",
    "Softplus": "softplus",
}
_STOCK_EXTRACTOR = r"<class 'stable_baselines3\.common\.torch_layers\.(Flatten|Combined)Extractor'>"
_STOCK_TENSOR = re.compile(
    r"(q_net(_target)?\.q_net|actor(_target)?\.(mu|latent_pi|log_std)|critic(_target)?\.qf\d+"
    r"|mlp_extractor\.(shared|policy|value)_net|action_net|value_net|log_std"
    r"|quantile_net(_target)?\.quantile_net|(actor\.)?sde_features_extractor)"
    r"(\.\d*[02468])?(\.weight|\.bias)?"
)
_NO_LIMIT = identity_normaliser(1).limit
_UNCLIPPED = 2.0**40  # a power of two, so dividing and multiplying by it loses nothing


@dataclass(frozen=True)
class Design:
    """What a policy's tensors do not reveal."""

    family: Family
    activation: str
    squashes: bool
    mean_limit: float | None
    quantiles: int  # outputs for each discrete action, whose mean is its value
    keys: tuple[str, ...]  # of a Dict observation, in the order in which the policy joins them

    @property
    def off_policy(self) -> bool:
        """Whether its algorithm has a replay buffer."""
        return self.family not in ("on-policy", "ars")

    def spaces(self, spaces: Spaces) -> Spaces:
        """An environment's spaces, with policy units that hold this policy's actions exactly."""
        return spaces if self.squashes else spaces.for_unsquashed_actions()


@dataclass(frozen=True)
class Statistics:
    """`VecNormalize`'s view of observations, by Dict key, or under None for a plain Box."""

    mean_and_variance: Mapping[str | None, tuple[Array, Array]]  # mean and variance
    epsilon: float
    limit: float


def read_design(
    policy_class: Mapping[str, Any],
    policy_kwargs: Mapping[str, Any],
    use_sde: bool,
    keys: Iterable[str],
) -> Design:
    """The design of a policy, from its class's attributes. Classes may be given as printed."""
    module = str(policy_class["__module__"])
    if module not in _FAMILIES:
        raise _refusal(f"its class comes from {module!r}")
    family = _FAMILIES[module]
    extractor = policy_kwargs.get("features_extractor_class")
    if extractor and not re.fullmatch(_STOCK_EXTRACTOR, str(extractor)):
        raise _refusal(f"it has the features extractor {extractor}")
    activation = "tanh" if family == "on-policy" else "relu"
    if given := policy_kwargs.get("activation_fn"):
        match = re.fullmatch(r"<class 'torch\.nn\.modules\.activation\.(\w+)'>", str(given))
        if not match or match[1] not in ACTIVATION_NAMES:
            raise _refusal(f"its activation {given} is none of {', '.join(ACTIVATION_NAMES)}")
        activation = ACTIVATION_NAMES[match[1]]
    clips = family == "on-policy" or "ARSLinearPolicy" in str(policy_class.get("__init__"))
    squashes = bool(policy_kwargs.get("squash_output", not clips))
    if squashes and family == "on-policy" and not use_sde:
        raise _refusal("it has `squash_output` without gSDE")
    limit = float(policy_kwargs.get("clip_mean", 2.0)) if family == "sac" and use_sde else 0.0
    quantiles = int(policy_kwargs.get("n_quantiles", 200)) if ".qrdqn." in module else 1
    return Design(family, activation, squashes, limit if limit > 0 else None, quantiles, (*keys,))


@dataclass(frozen=True)
class Snapshot:
    """An SB3 policy at one moment, with the statistics that it then saw observations through."""

    design: Design
    tensors: Mapping[str, Array]
    statistics: Statistics | None
    spaces: Spaces

    def __post_init__(self) -> None:
        if strangers := [name for name in self.tensors if not _STOCK_TENSOR.fullmatch(name)]:
            raise _refusal(f"it has the layer {strangers[0]!r}")
        if any(
            part.start or any(part.starts)
            for part in (*self.spaces.observation, self.spaces.action)
        ):
            raise _refusal("SB3 ignores the `start` of a Discrete or MultiDiscrete space")
        family = self.design.family
        if self.design.off_policy and self.spaces.discrete != (family == "dqn"):
            raise _mismatch(f"{family.upper()} does not act in its kind of action space")
        if {*self.design.keys} != {key for part in self.spaces.observation for key in part.path}:
            raise _mismatch(f"its observations have the keys {list(self.design.keys)}")

    def actor(self) -> Actor:
        """The policy of SB3's `predict(deterministic=True)`."""
        design, spaces = self.design, self.spaces
        layers, (normaliser, scaled) = self._acting_layers(), self.normaliser()
        if layers and spaces.action.factors == (2,) * layers[-1][1].size:
            # A MultiBinary has one logit for each entry, against 0 for leaving it off.
            weight, bias = (np.kron(x, [0, 1]) for x in layers[-1])
            layers[-1] = weight, bias
        self._check(layers, spaces.obs_size, spaces.action.size)
        (weight, bias), (mean, scale, _) = layers[0], self._moments()
        weight = weight[self._order()]
        # The bias makes up for the rounding of the means, which counts where a deviation is tiny.
        bias = bias + ((normaliser.mean - mean) / scale) @ weight
        shrink = np.where(scaled, 1, _UNCLIPPED).astype(np.float32)  # for a Dict's unclipped keys
        normaliser = replace(normaliser, scale=normaliser.scale * shrink)
        layers[0] = weight * shrink[:, None], bias
        if spaces.discrete:
            return Actor(normaliser, self._mlp(layers), "argmax", factors=spaces.action.factors)
        if design.squashes:
            return Actor(normaliser, self._mlp(layers), "tanh", design.mean_limit)
        # These policies give actions in the environment's units.
        layers[-1] = layers[-1][0] / spaces.action_unit, spaces.from_env(layers[-1][1])
        actor = Actor(normaliser, self._mlp(layers), "clip")
        return replace(actor, bounds=spaces.action_bounds) if spaces.action.anchored else actor

    def agent(self) -> Agent | None:
        """The model as start selectors see it. ARS has no value to show them."""
        (normaliser, _), order = self.normaliser(), self._order()

        def net(layers: list[Layer]) -> MLP:
            (weight, bias), *later = layers
            return self._mlp([(np.vstack([weight[order], weight[len(order) :]]), bias), *later])

        if self.design.family == "ars":
            return None
        if self.design.family == "on-policy":
            layers = self._layers(
                "mlp_extractor.shared_net", "mlp_extractor.value_net", "value_net"
            )
            return Agent(normaliser, net(layers), (), "value")
        layers = self._acting_layers()
        if self.design.family == "dqn":
            return Agent(normaliser, net(layers), (), "q")
        names = sorted({name.split(".")[1] for name in self.tensors if name.startswith("critic.")})
        critics = tuple(net(_averaged(self._layers(f"critic.{name}"), 1)) for name in names)
        # gSDE has no layer for the deviation, so its mean action is scored.
        if not (deviation := self._layers("actor.log_std")):
            return Agent(normaliser, net(layers), critics, "deterministic")
        weight, bias = map(np.hstack, zip(layers.pop(), *deviation, strict=True))
        return Agent(normaliser, net([*layers, (weight, bias)]), critics, "gaussian")

    def _order(self) -> Array:
        """Where each coordinate of our flat observation lies in the policy's."""
        keys, parts = self.design.keys, self.spaces.observation
        ranks = [keys.index(str(part.path[0])) if keys else 0 for part in parts]
        return np.repeat(ranks, [part.size for part in parts]).argsort(kind="stable").argsort()

    def _acting_layers(self) -> list[Layer]:
        if not self.design.off_policy:  # SB3 1.x could share the first layers
            return self._layers(
                "mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net"
            )
        if layers := self._layers("quantile_net.quantile_net"):
            return _averaged(layers, layers[-1][1].size // self.design.quantiles)
        return self._layers("q_net.q_net", "actor.latent_pi", "actor.mu")

    def _layers(self, *prefixes: str) -> list[Layer]:
        """The dense layers of the named modules. In a `Sequential`, activations lie between."""
        layers = []
        for prefix in prefixes:
            count = sum(
                name.startswith(f"{prefix}.") and name.endswith(".weight") for name in self.tensors
            )
            lone = f"{prefix}.weight" in self.tensors
            for name in [prefix] if lone else [f"{prefix}.{2 * i}" for i in range(count)]:
                weight, bias = (
                    self.tensors.get(f"{name}.{part}", 0) for part in ("weight", "bias")
                )
                if self.design.family == "ars" and f"{name}.bias" not in self.tensors:
                    bias = np.zeros(np.shape(weight)[:1])
                if np.ndim(weight) != 2 or np.shape(bias) != np.shape(weight)[:1]:
                    raise _refusal(f"{name!r} is no dense layer with a bias")
                layers.append((np.transpose(weight), np.reshape(bias, (1, -1))))
        return layers

    def _mlp(self, layers: list[Layer]) -> MLP:
        # Copies, because a live model's arrays change under us.
        weights, biases = (
            tuple(np.array(array, np.float32, order="C") for array in arrays)
            for arrays in zip(*layers, strict=True)
        )
        return MLP(weights, biases, self.design.activation)

    def normaliser(self) -> tuple[Normaliser, Array]:
        """The normaliser, and which coordinates SB3 treats as it does."""
        mean, scale, scaled = self._moments().astype(np.float32)
        limit = min(self.statistics.limit if self.statistics else np.inf, _NO_LIMIT)
        return Normaliser(mean[None], scale[None], limit), (scaled > 0) | (not self.statistics)

    def _moments(self) -> Array:
        """Each coordinate's mean, from the run's centre; its scale; and 1 if it has statistics."""
        statistics = self.statistics or Statistics({}, 0.0, np.inf)
        unused, blocks = dict(statistics.mean_and_variance), []
        for part in self.spaces.observation:
            mean_and_variance = unused.pop(str(part.path[0]) if part.path else None, None)
            if mean_and_variance is None:
                blocks.append(np.tile([[0.0], [1.0], [0.0]], part.size))
                continue
            mean, variance = map(np.ravel, mean_and_variance)
            if not len(mean) == len(variance) == part.size:
                raise _mismatch(f"its statistics are for {len(mean)} numbers, not {part.size}")
            scale = np.sqrt(variance + statistics.epsilon)
            blocks.append(np.stack([mean, scale, np.ones(part.size)]))
        if unused:
            raise _mismatch("its statistics are for another kind of observation")
        table = np.hstack(blocks)
        table[0] -= self.spaces.centre
        return table

    @staticmethod
    def _check(layers: list[Layer], inputs: int, outputs: int) -> None:
        takes, gives = ([weight.shape[axis] for weight, _ in layers] for axis in (0, 1))
        if not layers or takes[1:] != gives[:-1]:
            raise _refusal("its layers do not form one chain")
        if (takes[0], gives[-1]) != (inputs, outputs):
            raise _mismatch(
                f"its network maps {takes[0]} numbers to {gives[-1]}, not {inputs} to {outputs}"
            )


def _averaged(layers: list[Layer], outputs: int) -> list[Layer]:
    """The network that gives the mean over quantiles, which is linear in the last layer."""
    weight, bias = (x.reshape(len(x), -1, outputs).mean(1, np.float64) for x in layers[-1])
    return [*layers[:-1], (weight, bias)]


def _refusal(cause: str) -> SurefootError:
    return SurefootError(
        f"This policy cannot be converted exactly: {cause}. Surefoot takes the MlpPolicy and "
        "MultiInputPolicy of DQN, DDPG, TD3, SAC, PPO, A2C, TRPO, TQC, QR-DQN and ARS, with dense "
        "layers alone."
    )


def _mismatch(cause: str) -> SurefootError:
    return SurefootError(
        f"The model does not fit this environment: {cause}. "
        "Name the environment with the wrappers that the model trained with."
    )
