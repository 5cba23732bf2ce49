import pytest

DRAW = """
import multiprocessing, random, numpy

def draw(*_):
    generators = random, random.Random(), numpy.random.default_rng(), numpy.random.RandomState()
    print(" ".join(str(generator.random()) for generator in generators))

def start(method):
    for _ in range(2):
        worker = multiprocessing.get_context(method).Process(target=draw)
        worker.start()
        worker.join()
"""


def test_unseeded_generators_repeat_in_every_run_and_follow_the_seed(probed):
    probed.write("draw.py", DRAW)
    script = "import draw, numpy; draw.draw(); print(numpy.random.rand(), hash('text'))"
    first = probed.output_of(script)
    assert probed.output_of() == first
    assert probed.output_of(command="python -O train.py") == first
    other = probed.output_of(command="python -O train.py", seed=1)
    assert set(" ".join(other).split()).isdisjoint(" ".join(first).split())


def test_torch_repeats_unless_the_program_seeds_it(probed):
    script = """
        import random, torch
        print(torch.rand(1).item(), torch.seed())
        torch.manual_seed(7), random.seed(7)
        print(torch.initial_seed(), random.random())
    """
    first = probed.output_of(script)
    assert probed.output_of() == first
    assert first[1] == "7 0.32383276483316237"


def test_an_unseeded_environment_repeats(probed):
    script = """
        import gymnasium
        environment = gymnasium.make("CartPole-v1")
        print(environment.reset()[0], [environment.action_space.sample() for _ in range(20)])
    """
    assert probed.output_of(script) == probed.output_of()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_repeat_without_being_equal(probed, method):
    probed.write("draw.py", DRAW)
    first = probed.output_of(f"import draw\nif __name__ == '__main__': draw.start({method!r}); draw.draw()")
    assert len(set(" ".join(first).split())) == 12
    assert probed.output_of() == first
