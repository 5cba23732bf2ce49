"""The adapter on its own, saved as `gym.py` the way a user does it."""

import copy
import importlib
import pickle
import sys

import gymnasium
import numpy as np
import pytest
import torch

from rlfix.probe import adapter

pytestmark = pytest.mark.filterwarnings("error", "ignore:.* is retired", "ignore::DeprecationWarning")


@pytest.fixture
def gym(tmp_path, monkeypatch):
    (tmp_path / "gym.py").write_text(adapter.source())
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("gym")
    for name in [name for name in sys.modules if name.partition(".")[0] == "gym"]:
        del sys.modules[name]


def episode(env, action):
    steps = [(env.reset(), 0.0, False, {})]
    while not steps[-1][2]:
        steps.append(env.step(action))
    return steps


def test_a_seed_fixes_every_later_episode_without_repeating_the_first(gym):
    def starts(seed):
        env = gym.make("CartPole-v0")
        assert env.seed(seed) == [seed]
        return [env.reset().tolist() for _ in range(2)]

    assert starts(1) == starts(1) != starts(2)
    assert starts(1)[0] != starts(1)[1]


def test_the_time_limit_ends_an_episode_and_can_be_changed_or_taken_off(gym):
    env = gym.make("MountainCar-v0")
    assert env.spec.max_episode_steps == env.spec.timestep_limit == env._max_episode_steps == 200
    env._max_episode_steps = 5
    steps = episode(env, 1)
    assert len(steps) == 6
    assert steps[-1][3] == {"TimeLimit.truncated": True}
    assert env.env is env.unwrapped
    assert [env.unwrapped.step(1)[2] for _ in range(300)] == [False] * 300


def test_attributes_reach_the_simulation_in_both_directions(gym):
    env = gym.Wrapper(gym.make("CartPole-v0"))
    env.reset()
    assert (env.x_threshold, env.spec.reward_threshold) == (2.4, 195)
    assert env.unwrapped.np_random.randint(1, 2) == 1
    env.unwrapped.state = np.array([3.0, 0, 0, 0])
    assert env.step(0)[2] is True
    assert not hasattr(env, "nothing")


def test_observations_and_spaces_have_their_old_types(gym):
    env = gym.make("CartPole-v0")
    assert env.reset().dtype == env.step(0)[0].dtype == np.float64
    assert env.reset() in env.observation_space
    assert type(env.action_space.n) is type(env.action_space.sample()) is int
    assert isinstance(env.action_space, gym.spaces.Discrete)
    assert gym.make("Pendulum-v1").reset().dtype == np.float32
    assert type(gym.make("Blackjack-v0").observation_space.spaces[0].n) is int


def test_old_calls_of_box(gym):
    from gym.spaces.box import Box

    assert Box(0.0, 1.0, [1, 42, 42]).shape == (1, 42, 42)
    assert Box([0, 0], [1, 2]).high.tolist() == [1, 2]
    assert Box(-np.inf, np.inf, 3).sample().shape == (3,)
    assert Box(np.zeros(2), np.full(2, np.finfo(float).max)).dtype == np.float32
    assert Box(low=0.0, high=1.0, shape=(2, 2), dtype=np.uint8).sample().dtype == np.uint8


def test_spaces_are_seeded_alone_or_all_together(gym):
    def draws(seed):
        space = gym.spaces.Discrete(1000)
        seed(space)
        return [space.sample() for _ in range(4)]

    for seed in (lambda space: space.seed(3), lambda s: s.np_random.seed(3), lambda _: gym.spaces.prng.seed(3)):
        assert draws(seed) == draws(seed)


@pytest.mark.parametrize("prefix", ["", "_"])
def test_environments_and_wrappers_with_either_kind_of_hook(gym, prefix):
    def subclass(base, **hooks):
        return type("Own", (base,), {prefix + name: hook for name, hook in hooks.items()})

    echo = subclass(gym.core.Env, reset=lambda _: 0, step=lambda _, a: (a, a, False, {}), seed=lambda _, s: [s])
    gym.envs.registration.register(id="Echo-v0", entry_point=echo, timestep_limit=2)
    env = gym.make("Echo-v0")
    env = subclass(gym.ActionWrapper, action=lambda _, action: action + 1)(env)
    env = subclass(gym.ObservationWrapper, observation=lambda _, observation: observation + 10)(env)
    env = subclass(gym.RewardWrapper, reward=lambda _, reward: -reward)(env)
    env = subclass(gym.Wrapper, step=lambda self, action: self.env.step(2 * action))(env)
    env._seed = env._reset = 0
    assert env.seed(5) == [5]
    assert [step[:3] for step in episode(env, 1)] == [(10, 0, False), (13, -3, False), (13, -3, True)]


def test_a_tensor_is_still_no_action(gym):
    for name, refusal in (("CartPole-v0", AssertionError), ("FrozenLake-v0", KeyError)):
        env = gym.make(name)
        env.reset()
        with pytest.raises(refusal):
            env.step(torch.tensor(1))


def test_batched_continuous_actions(gym):
    car, pendulum = gym.make("MountainCarContinuous-v0"), gym.make("Pendulum-v0")
    car.reset(), pendulum.reset()
    assert car.step(np.ones((1, 1)))[0].shape == (2,)
    assert pendulum.step([0.5])[0].shape == (3,)
    assert pendulum.step(np.ones((1, 1)))[0].shape == (3, 1)


def test_a_retired_id_is_replaced_with_a_warning_at_the_call(gym):
    with pytest.warns(UserWarning, match="Pendulum-v0 is retired, so Pendulum-v1 stands in") as caught:
        assert gym.make("Pendulum-v0").spec.id == "Pendulum-v0"
    assert caught[0].filename == __file__
    assert gym.spec("Hopper-v1").replacement == gym.spec("Hopper-v2").replacement == "Hopper-v4"
    assert not gym.spec("CartPole-v0").replacement
    for unknown in ("CartPole-v9", "Nothing-v0"):
        with pytest.raises(gymnasium.error.Error):
            gym.make(unknown)


def test_registering_a_variant_of_a_built_in_environment(gym, capsys, monkeypatch):
    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    gym.envs.register("Firm-v0", entry_point="gym.envs.toy_text:FrozenLakeEnv", kwargs={"is_slippery": False})
    env = gym.make("Firm-v0")
    assert (env.reset(), env.step(2)[0]) == (0, 1)
    env.render()
    assert "FHFH" in capsys.readouterr().out


def test_monitor_keeps_statistics(gym, tmp_path):
    env = gym.wrappers.Monitor(gym.make("CartPole-v0"), tmp_path / "log", force=True, video_callable=False)
    lengths = [len(episode(env, 0)) - 1 for _ in range(2)]
    assert env.get_episode_lengths() == env.get_episode_rewards() == lengths
    assert env.get_total_steps() == sum(lengths)


def test_copies_go_on_as_the_original_does(gym):
    env = gym.make("CartPole-v1")
    env.reset()
    copies = copy.deepcopy(env), pickle.loads(pickle.dumps(env))
    expected = env.step(1)[0].tolist()
    assert [other.step(1)[0].tolist() for other in copies] == [expected] * 2


def test_logger_and_seeding(gym, caplog):
    from gym.utils import seeding

    gym.undo_logger_setup()
    gym.logger.set_level(gym.logger.ERROR)
    gym.logger.warn("hidden"), gym.logger.error("shown")
    assert caplog.messages == ["shown"]
    assert seeding.np_random(4)[0].randn() == seeding.np_random(4)[0].randn()


def test_pictures(gym, monkeypatch):
    pytest.importorskip("pygame")
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")
    env = gym.make("CartPole-v0")
    env.reset()
    assert env.render() is env.render(close=True) is None
    assert env.render(mode="rgb_array").shape == (400, 600, 3)
    assert sys.modules["pygame"].display.get_surface().get_size() == (600, 400)
    env.close()


def test_atari_ids_keep_their_settings(gym):
    pytest.importorskip("ale_py")
    env = gym.make("PongDeterministic-v4")
    env.seed(1), env.reset()
    observation, _, _, info = env.step(np.array([[2]]))
    assert (observation.dtype, info["episode_frame_number"], info["ale.lives"]) == (np.uint8, 4, 0)
    assert env.unwrapped.ale.getFloat("repeat_action_probability") == 0
    assert gym.spec("Breakout-ram-v0").kwargs["obs_type"] == "ram"
