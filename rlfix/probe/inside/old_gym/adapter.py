"""The interface that `gym` had from 2017 to 2021, on top of gymnasium.

Save this file as `gym.py` beside the script that imports gym. It needs Python 3.8, NumPy and gymnasium 1.0 or later.
With SDL_VIDEODRIVER=dummy, `env.render()` draws nothing and costs no time.
"""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
import re
import sys
import warnings
from types import ModuleType
from typing import Any

import numpy as np

gymnasium: Any = importlib.import_module("gymnasium")
error = gymnasium.error
__version__ = "0.17.3"
__path__: list[str] = []  # makes this file a package, so that `import gym.spaces` works

# Environments whose observations were float64. Empty this for a program that expects float32, as in gym 0.21.
FLOAT64_OBSERVATIONS = ("CartPole", "MountainCar", "Acrobot", "Pendulum-v0", "BipedalWalker")


def announce_replacement(old: str, new: str) -> None:
    warnings.warn(f"{old} is retired, so {new} stands in for it; returns may differ", stacklevel=4)


def _create_seed(a: int | None = None) -> int:
    return int(np.random.SeedSequence().generate_state(1)[0] if a is None else a)


def _np_random(seed: int | None = None) -> tuple[np.random.RandomState, int]:
    seed = _create_seed(seed)
    return np.random.RandomState(np.random.MT19937(seed)), seed


# Spaces


class _OldSpace:
    """Samples from a RandomState: its own, or the one that all spaces share once `prng.seed` has been called."""

    _shared: Any = None
    _own: Any = None

    @property
    def np_random(self) -> Any:
        if self._own is None and self._shared is None:
            self.seed()
        return self._own or self._shared

    def seed(self, seed: int | None = None) -> list[int]:
        self._own, seed = _np_random(seed)
        return [seed]


def _seed_spaces(seed: int | None = None) -> None:
    _OldSpace._shared = _np_random(seed)[0]


class Discrete(_OldSpace, gymnasium.spaces.Discrete):  # type: ignore[misc]
    def __init__(self, n: int, start: int = 0) -> None:
        super().__init__(int(n), start=start)
        self.n = int(n)

    def sample(self, *_masks: Any, **_options: Any) -> int:
        return int(self.start + self.np_random.randint(self.n))


class Box(_OldSpace, gymnasium.spaces.Box):  # type: ignore[misc]
    def __init__(self, low: Any, high: Any, shape: Any = None, dtype: Any = None) -> None:
        dtype = np.dtype(dtype or np.float32)
        shape = np.broadcast(low, high).shape if shape is None else tuple(int(size) for size in np.ravel(shape))
        bounds = [np.broadcast_to(bound, shape) for bound in (low, high)]
        with np.errstate(over="ignore"):
            # gymnasium warns when it narrows a bound itself.
            super().__init__(*(bound.astype(dtype) if dtype.kind == "f" else bound for bound in bounds), shape, dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @shape.setter
    def shape(self, shape: tuple[int, ...]) -> None:
        self._shape = shape

    def contains(self, x: Any) -> bool:
        return bool(np.shape(x) == self.shape and np.all(x >= self.low) and np.all(x <= self.high))


def _old_space(space: Any) -> Any:
    modern = gymnasium.spaces
    if isinstance(space, modern.Discrete):
        return Discrete(space.n, space.start)
    if isinstance(space, modern.Box):
        return Box(space.low, space.high, space.shape, space.dtype)
    if isinstance(space, modern.Tuple):
        return modern.Tuple([_old_space(part) for part in space.spaces])
    if isinstance(space, modern.Dict):
        return modern.Dict({key: _old_space(part) for key, part in space.spaces.items()})
    return space


# Base classes. A subclass overrides either `step` and its kin, or the underscored hooks. Hooks are looked up on the
# class, since later programs keep counters and seeds in attributes such as `self._step`.


class Env:
    metadata: dict[str, Any] = {"render.modes": []}  # noqa: RUF012
    reward_range = (-float("inf"), float("inf"))
    spec: Any = None
    action_space: Any = None
    observation_space: Any = None

    def step(self, action: Any) -> Any:
        return type(self)._step(self, action)

    def reset(self, **options: Any) -> Any:
        return type(self)._reset(self, **options)

    def render(self, mode: str = "human", close: bool = False, **options: Any) -> Any:
        return type(self)._render(self, mode=mode, close=close, **options)

    def seed(self, seed: int | None = None) -> Any:
        return type(self)._seed(self, seed)

    def close(self) -> None:
        type(self)._close(self)

    def _step(self, action: Any) -> Any:
        raise NotImplementedError

    def _reset(self) -> Any:
        raise NotImplementedError

    def _render(self, mode: str = "human", close: bool = False) -> Any:
        return None

    def _seed(self, seed: int | None = None) -> Any:
        return []

    def _close(self) -> None:
        return None

    @property
    def unwrapped(self) -> Any:
        return self

    def __enter__(self) -> Env:
        return self

    def __exit__(self, *_details: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}<{self.spec.id}>>" if self.spec else f"<{type(self).__name__} instance>"


class Wrapper(Env):
    env: Any = None

    def __init__(self, env: Any) -> None:
        self.env = env
        for name in ("action_space", "observation_space", "reward_range", "metadata", "spec"):
            with contextlib.suppress(AttributeError):  # the subclass has it as a property, or `env` lacks it
                setattr(self, name, getattr(env, name))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # or copying and pickling would act on the inner environment
            raise AttributeError(name)
        return getattr(self.env, name)

    def _step(self, action: Any) -> Any:
        return self.env.step(action)

    def _reset(self, **options: Any) -> Any:
        return self.env.reset(**options)

    def _render(self, mode: str = "human", close: bool = False, **options: Any) -> Any:
        return None if close else self.env.render(mode, **options)

    def _seed(self, seed: int | None = None) -> Any:
        return self.env.seed(seed)

    def _close(self) -> None:
        self.env.close()

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def __repr__(self) -> str:
        return f"<{type(self).__name__}{self.env}>"


class ObservationWrapper(Wrapper):
    def _reset(self, **options: Any) -> Any:
        return self.observation(self.env.reset(**options))

    def _step(self, action: Any) -> Any:
        observation, reward, done, info = self.env.step(action)
        return self.observation(observation), reward, done, info

    def observation(self, observation: Any) -> Any:
        return self._observation(observation)

    def _observation(self, observation: Any) -> Any:
        raise NotImplementedError


class RewardWrapper(Wrapper):
    def _step(self, action: Any) -> Any:
        observation, reward, done, info = self.env.step(action)
        return observation, self.reward(reward), done, info

    def reward(self, reward: Any) -> Any:
        return self._reward(reward)

    def _reward(self, reward: Any) -> Any:
        raise NotImplementedError


class ActionWrapper(Wrapper):
    def _step(self, action: Any) -> Any:
        return self.env.step(self.action(action))

    def action(self, action: Any) -> Any:
        return self._action(action)

    def reverse_action(self, action: Any) -> Any:
        return self._reverse_action(action)

    def _action(self, action: Any) -> Any:
        raise NotImplementedError

    def _reverse_action(self, action: Any) -> Any:
        raise NotImplementedError


class TimeLimit(Wrapper):
    def __init__(self, env: Any, max_episode_steps: int | None = None) -> None:
        super().__init__(env)
        self._max_episode_steps = max_episode_steps or getattr(self.spec, "max_episode_steps", None)
        self._elapsed_steps = 0

    def _reset(self, **options: Any) -> Any:
        self._elapsed_steps = 0
        return self.env.reset(**options)

    def _step(self, action: Any) -> Any:
        observation, reward, done, info = self.env.step(action)
        self._elapsed_steps += 1
        if self._max_episode_steps is not None and self._elapsed_steps >= self._max_episode_steps:
            return observation, reward, True, {**(info or {}), "TimeLimit.truncated": not done}
        return observation, reward, done, info


class Monitor(Wrapper):
    """Keeps the statistics of episodes in memory. It records no video, and writes and deletes no file."""

    def __init__(self, env: Any, directory: str, *_arguments: Any, **_options: Any) -> None:
        super().__init__(env)
        self.directory = directory
        os.makedirs(directory, exist_ok=True)
        self._episodes: list[tuple[float, int]] = []
        self._total_steps = self._length = 0
        self._return = 0.0

    def _reset(self, **options: Any) -> Any:
        self._return, self._length = 0.0, 0
        return self.env.reset(**options)

    def _step(self, action: Any) -> Any:
        observation, reward, done, info = self.env.step(action)
        self._return += reward
        self._length += 1
        self._total_steps += 1
        if done:
            self._episodes.append((self._return, self._length))
        return observation, reward, done, info

    def get_total_steps(self) -> int:
        return self._total_steps

    def get_episode_rewards(self) -> list[float]:
        return [total for total, _ in self._episodes]

    def get_episode_lengths(self) -> list[int]:
        return [length for _, length in self._episodes]


class GymnasiumEnv(Env):
    """One of gymnasium's environments. Its attributes, such as `state`, are read and written through this one."""

    _modern: Any = None

    def __init__(self, modern: Any, is_float64: bool) -> None:
        modes = ["human", *(mode for mode in modern.metadata.get("render_modes", ()) if mode != "human")]
        vars(self).update(
            _modern=modern,
            _is_float64=is_float64,
            _is_atari=hasattr(modern, "ale"),
            _next_seed=None,
            spec=None,
            action_space=_old_space(modern.action_space),
            observation_space=_old_space(modern.observation_space),
            metadata={"render.modes": modes, "video.frames_per_second": modern.metadata.get("render_fps")},
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._modern, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "np_random" and isinstance(value, np.random.RandomState):
            value = np.random.Generator(value._bit_generator)
        is_own = name in vars(self) or hasattr(Env, name)
        object.__setattr__(self if is_own else self._modern, name, value)

    @property
    def np_random(self) -> np.random.RandomState:
        return np.random.RandomState(self._modern.np_random.bit_generator)

    def _seed(self, seed: int | None = None) -> list[int]:
        # Also at the next reset, which is the only way to reach an emulator's own generator.
        self._next_seed: int | None = _create_seed(seed)
        self._modern.np_random = np.random.default_rng(self._next_seed)
        return [self._next_seed]

    def _reset(self) -> Any:
        seed, self._next_seed = self._next_seed, None
        return self._old_observation(self._modern.reset(seed=seed)[0])

    def _step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self._modern.step(self._modern_action(action))
        if self._is_atari:
            info["ale.lives"] = info["lives"]
        return self._old_observation(observation), reward, bool(terminated or truncated), info

    def _old_observation(self, observation: Any) -> Any:
        return observation.astype(np.float64) if self._is_float64 else observation

    def _modern_action(self, action: Any) -> Any:
        """Drops a batch dimension where gym tolerated one. A tensor is passed on as it is: that fault must show."""
        if isinstance(action, (np.ndarray, list)):
            shape = self._modern.action_space.shape
            if self._is_atari and np.size(action) == 1:
                return np.asarray(action).item()
            # Pendulum answers a batched action with a column, then as now, and programs rely on it.
            if shape and np.shape(action) == (1, *shape) and type(self._modern).__name__ != "PendulumEnv":
                return np.asarray(action)[0]
        return action

    def _render(self, mode: str = "human", close: bool = False) -> Any:
        if close or (mode == "human" and os.environ.get("SDL_VIDEODRIVER") == "dummy"):
            return None
        if mode not in self.metadata["render.modes"]:
            raise error.UnsupportedMode(f"{self} cannot render in mode {mode!r}")
        if mode != "human":
            return self._draw(mode)
        if "ansi" in self.metadata["render.modes"]:
            print(self._draw("ansi"))
        else:
            _show(self._draw("rgb_array"))
        return None

    def _draw(self, mode: str) -> Any:
        self._modern.render_mode = mode
        try:
            return self._modern.render()
        finally:
            self._modern.render_mode = None

    def _close(self) -> None:
        self._modern.close()


def _show(frame: Any) -> None:
    pygame = importlib.import_module("pygame")
    picture = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
    pygame.display.init()
    window = pygame.display.get_surface()
    if window is None or window.get_size() != picture.get_size():
        window = pygame.display.set_mode(picture.get_size())
    window.blit(picture, (0, 0))
    pygame.event.pump()
    pygame.display.flip()


# Ids

_STEP_LIMIT_TAG = "wrapper_config.TimeLimit.max_episode_steps"
_ATARI_ID = re.compile(r"([A-Za-z0-9]+?)(-ram)?(Deterministic|NoFrameskip)?-v([034])")


class EnvSpec:
    def __init__(self, id: str, entry_point: Any = None, kwargs: Any = None, **details: Any) -> None:
        self.id = id
        self.entry_point = self._entry_point = entry_point
        self.kwargs = self._kwargs = dict(kwargs or {})
        self.reward_threshold = details.get("reward_threshold")
        self.nondeterministic = details.get("nondeterministic", False)
        self.trials = details.get("trials", 100)
        self.replacement = details.get("replacement")
        self.tags = dict(details.get("tags") or {})
        limit = details.get("max_episode_steps") or details.get("timestep_limit") or self.tags.get(_STEP_LIMIT_TAG)
        self.max_episode_steps = self.timestep_limit = self.tags[_STEP_LIMIT_TAG] = limit

    def make(self, **options: Any) -> Any:
        create = self.entry_point
        if isinstance(create, str):
            module, _, name = re.sub(r"^gym\.envs\.", "gymnasium.envs.", create).partition(":")
            create = getattr(importlib.import_module(module), name)
        env = create(**{**self.kwargs, **options})
        if isinstance(env, gymnasium.Env):
            env = GymnasiumEnv(env, self.id.startswith(FLOAT64_OBSERVATIONS))
        env.unwrapped.spec = env.spec = self
        if self.replacement:
            announce_replacement(self.id, self.replacement)
        return env if self.max_episode_steps is None else TimeLimit(env, self.max_episode_steps)


class EnvRegistry:
    def __init__(self) -> None:
        self.env_specs: dict[str, EnvSpec] = {}

    def register(self, id: str, **details: Any) -> None:
        self.env_specs[id] = EnvSpec(id, **details)

    def spec(self, id: str) -> EnvSpec:
        module, _, id = id.rpartition(":")
        if module:
            importlib.import_module(module)
        if id not in self.env_specs:
            self.env_specs[id] = _atari_spec(id) or _gymnasium_spec(id)
        return self.env_specs[id]

    def all(self) -> list[EnvSpec]:
        return [self.spec(id) for id in {**gymnasium.registry, **self.env_specs}]


def _gymnasium_spec(id: str) -> EnvSpec:
    """The environment of this id, or else the nearest later version that still runs."""
    _, name, version = gymnasium.envs.registration.parse_env_id(id)
    usable = [found for found in gymnasium.registry.values() if not _needs_old_mujoco(found)]
    later = [found for found in usable if found.namespace is None and found.name == name and found.version]
    later = [found for found in later if version is not None and found.version > version]
    modern = next((found for found in usable if found.id == id), None)
    modern = modern or min(later, key=lambda found: found.version, default=None) or gymnasium.spec(id)
    details = {key: getattr(modern, key) for key in ("reward_threshold", "nondeterministic", "max_episode_steps")}
    return EnvSpec(id, modern.entry_point, modern.kwargs, replacement=modern.id != id and modern.id, **details)


def _needs_old_mujoco(modern: Any) -> bool:
    # Pusher-v4 refuses MuJoCo 3.
    return "mujoco" in str(modern.entry_point) and ((modern.version or 0) < 4 or modern.id == "Pusher-v4")


def _atari_spec(id: str) -> EnvSpec | None:
    """An Atari game with the settings that its id stood for. ale-py has dropped most of these ids."""
    parts = _ATARI_ID.fullmatch(id)
    if parts is None:
        return None
    game, ram, variant, version = parts.groups()
    if f"ALE/{game}-v5" not in gymnasium.registry and all(game != known.name for known in gymnasium.registry.values()):
        try:
            importlib.import_module("ale_py")
        except ImportError:
            raise error.NameNotFound(f"gymnasium has no {id}; if that is an Atari game, install ale-py") from None
    modern = gymnasium.registry.get(f"ALE/{game}-v5")
    if modern is None:
        return None
    skip = 3 if game == "SpaceInvaders" else 4
    frameskip = {"Deterministic": skip, "NoFrameskip": 1}.get(variant, (2, 5))
    sticky = 0.25 if version == "0" else 0.0
    settings = {"frameskip": frameskip, "repeat_action_probability": sticky, "obs_type": "ram" if ram else "rgb"}
    limit = skip * 100_000 if variant == "NoFrameskip" else 100_000 if variant or version != "0" else 10_000
    described = ", ".join(f"{key}={value}" for key, value in settings.items())
    replacement = id not in gymnasium.registry and f"{modern.id} ({described})"
    options = {"game": modern.kwargs["game"], **settings}
    return EnvSpec(id, modern.entry_point, options, max_episode_steps=limit, replacement=replacement)


_registry = EnvRegistry()
register, spec = _registry.register, _registry.spec


def make(id: str, **options: Any) -> Any:
    return spec(id).make(**options)


def undo_logger_setup() -> None:
    """gym once took over the root logger on import. This file does not, so there is nothing to undo."""


# The modules that gym was made of


def _module(path: str, *definitions: Any, **values: Any) -> ModuleType:
    module = sys.modules[f"{__name__}.{path}"] = ModuleType(f"{__name__}.{path}")
    vars(module).update({definition.__name__: definition for definition in definitions}, __path__=[], **values)
    parent, _, name = module.__name__.rpartition(".")
    setattr(sys.modules[parent], name, module)
    return module


Space = gymnasium.Space
sys.modules[f"{__name__}.error"] = error
_module("core", Env, Wrapper, ObservationWrapper, RewardWrapper, ActionWrapper, Space)

_spaces = {"box": Box, "discrete": Discrete, "space": Space, "dict": gymnasium.spaces.Dict}
_spaces.update(dict_space=gymnasium.spaces.Dict, tuple=gymnasium.spaces.Tuple, tuple_space=gymnasium.spaces.Tuple)
_spaces.update(multi_binary=gymnasium.spaces.MultiBinary, multi_discrete=gymnasium.spaces.MultiDiscrete)
_flattening = {name: getattr(gymnasium.spaces, name) for name in ("flatdim", "flatten", "flatten_space", "unflatten")}
_module("spaces", *_spaces.values(), seed=_seed_spaces, **_flattening)
for _name, _space in _spaces.items():
    _module(f"spaces.{_name}", _space)
_module("spaces.utils", **_flattening)
_module("spaces.prng", seed=_seed_spaces)

_module("wrappers", Monitor, TimeLimit)
_module("wrappers.monitor", Monitor)
_module("wrappers.time_limit", TimeLimit)
_module("utils", gymnasium.utils.EzPickle, gymnasium.utils.colorize)
_module("utils.seeding", np_random=_np_random, create_seed=_create_seed)
_module("envs", make, register, spec, registry=_registry)
_module("envs.registration", make, register, spec, EnvSpec, EnvRegistry, registry=_registry)

_log = logging.getLogger("gym")
_levels = {"DEBUG": 10, "INFO": 20, "WARN": 30, "ERROR": 40, "DISABLED": 50}
_module("logger", _log.debug, _log.info, _log.warning, _log.error, _log.setLevel, **_levels)
vars(sys.modules[f"{__name__}.logger"]).update(warn=_log.warning, set_level=_log.setLevel)
