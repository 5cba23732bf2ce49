"""Where advice offers patches, one of them is what the author meant, and each is a program of its own."""

import shutil

import pytest
from support.cases import FIXTURES, Case
from support.editing import engine_with_run

from rlfix.analysis.code.project import Project
from rlfix.repair.loop import passes

# For each fixture, words from the reading that gives its right program.
MEANT = {
    "graph/minimum-of-a-list-of-critics": "for each element",
    "graph/ensemble-averaged-without-an-axis": "for each element",
    "graph/mixture-terms-reduced-over-the-last-axis": "axis -1",
    "graph/steps-as-many-as-environments": "axis 1",
    "graph/heads-viewed-as-rows-of-the-batch": "axis 1",
    "graph/two-lists-added-as-if-they-were-tensors": "arithmetic",
    "graph/one-cut-serves-prediction-and-td-target": "stay a constant",
    "graph/student-and-teacher-both-detached": "nets[0]",
    "graph/masked-logits-cloned-and-detached": "Train through",
    "graph/balance-losses-of-expert-layers": "Keep its graph",
    "graph/slash-after-a-product": "whole product",
    "graph/numpy-returns-less-a-live-baseline": "Detach the result",
    "scalar/mean-binds-to-the-importance-weights": "whole product",
    "scalar/log-probability-of-every-action": "`action`",
    "scalar/values-of-every-action-against-one-target": "`action`",
    "scalar/soft-labels-never-summed": "Sum the outputs",
    "scalar/masked-loss-over-a-clamped-count": "sum",
    "scalar/auxiliary-term-left-per-token": "sum",
    "scalar/weights-that-sum-to-one": "sum",
    "scalar/errors-beside-a-summed-divergence": "sum",
    "scalar/padding-masked-and-never-counted": "unmasked",
    "scalar/log-cosh-of-a-column-and-a-vector": "Match the shapes",
    "backward/sum-and-its-count-never-reset": "`n_steps`",
    "backward/sum-and-weight-kept-on-a-learner": "`self.seen`",
    "backward/votes-summed-across-batches": "Reset it",
    "backward/position-integrated-across-updates": "keep its value",
    "backward/temperature-computed-once-in-the-constructor": "follow the parameters",
    "backward/features-encoded-once-while-the-encoder-learns": "follow the parameters",
    "backward/edge-and-paint-generators-share-a-graph": "its own network",
    "backward/saved-actions-never-cleared": "Empty it",
    "backward/channel-norm-divides-in-place": "new tensor",
    "backward/critic-chases-its-own-target": "a constant",
    "device/branches-in-a-comprehension": "nn.ModuleList",
    "device/stacked-gru-layers-in-plain-lists": "nn.ModuleList",
    "device/priors-hidden-in-a-plain-list-on-purpose": "move each",
    "device/fixed-projection-hidden-in-a-list": "move each",
}
# For these, the words of a reading that is not meant, and has to run all the same.
OFFERED = {
    "backward/start-state-mixed-in-before-the-step": "Detach it all",
    "backward/actor-loss-through-the-critics-own-pass": "every network",
    "backward/sum-and-its-count-never-reset": "only the sum",
    "backward/temperature-computed-once-in-the-constructor": "first value",
    "graph/student-and-teacher-both-detached": "all of them",
    "graph/one-cut-serves-prediction-and-td-target": "every use",
    "scalar/mean-binds-to-the-importance-weights": "all elements",
    "device/priors-hidden-in-a-plain-list-on-purpose": "nn.ModuleList",
    "device/priorities-written-through-numpy": "a copy will do",
}


@pytest.fixture
def picking(tmp_path, monkeypatch, warm_torch, observer):
    """What a fixture learns once the reading with these words is applied."""

    def pick(case, words):
        folder = shutil.copytree(case.before, tmp_path / "project").resolve()
        monkeypatch.chdir(folder)
        result = engine_with_run(folder, warm_torch, case.entry, device="simulated").repair()
        (reading,) = (x for finding in result.findings for x in finding.readings if words in x.meaning)
        project, made = passes.apply(Project(folder), [reading])
        assert made == [reading]
        for draft in project.changed():
            draft.path.write_bytes(draft.data)
        return observer.observe(folder, case.entry, case.device)

    return pick


@pytest.mark.parametrize(("name", "words"), MEANT.items())
def test_the_meant_reading_learns_like_the_right_program(name, words, picking, observer):
    case = Case.load(FIXTURES / name)
    learned = picking(case, words)
    assert learned.error is None
    assert any(learned.same_as(observer.observe(right, case.entry, case.device)) for right in case.rights)


@pytest.mark.parametrize(("name", "words"), OFFERED.items())
def test_another_reading_runs_and_learns_something_else(name, words, picking, observer):
    case = Case.load(FIXTURES / name)
    learned = picking(case, words)
    assert learned.error is None
    assert not any(learned.same_as(observer.observe(right, case.entry, case.device)) for right in case.rights)
