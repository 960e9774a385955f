"""The search's logic: on engines that a GPU built, and on made-up ones for what did not happen there."""

import json
import re

import msgspec
import pytest

from kernelscope.capture.failures import BuildError
from kernelscope.graph.net.index import Net
from kernelscope.graph.placement import planning
from kernelscope.graph.placement.choices import QUESTIONS
from kernelscope.model.runfolder import EngineRecord
from kernelscope.quantize.scheme import Scheme
from kernelscope.readers import saved
from kernelscope.readers.text.source import Source
from kernelscope.toolchain import versions
from kernelscope.workflows.fixing import lab, moves
from kernelscope.workflows.fixing.racing import BASELINES, Racing, Timed, decide
from tests.conftest import DATA, analyze


class RecordedLab:
    """It has only the engines that the search asked for on the GPU. `times` and `failures` override the record."""

    release = versions.chosen("8.6")

    def __init__(self, family, times=None, failures=()):
        self.folder, self.times, self.failures = DATA / "searches" / family, times or {}, failures
        (graph,) = self.folder.glob("*/graph.json.xz")
        self.net = Net(saved.read_structure(Source(graph, graph.name)))
        self.recorded = {
            trial["name"]: trial["what"] for trial in json.loads((self.folder / "trials.json").read_text())
        }
        self.schemes, self.efforts = {}, {}

    def sites(self, scheme):
        ranges = dict.fromkeys(self.net.structure.values, 4.0)
        return planning.plan(self.net, None, scheme.choices, ranges, quantize=not self.net.quantized_types).sites

    def build(self, trial, scheme, *, thoroughly):
        self.efforts[trial.name], self.schemes[trial.name] = thoroughly, scheme
        if trial.name.startswith("trial") and trial.name in self.recorded and not self.times and not self.failures:
            words = {QUESTIONS[kind].answers[answer] for kind, _, answer in scheme.answers}
            assert words >= set(self.recorded[trial.name].split("; ")), "the recorded engine had other choices"
        if trial.name in self.failures or trial.name not in {*self.recorded, *self.times}:
            raise BuildError("Could not find any implementation", "no-kernel")

    def race(self, names):
        return {name: self.times.get(name) or self._timed(name) for name in names}

    def _timed(self, name):
        return lab.timed(msgspec.json.decode((self.folder / name / "engine.json").read_bytes(), type=EngineRecord))

    def spent(self, name):
        if name not in self.recorded:
            return []
        engine = analyze(self.folder / name)
        origins = {node: re.sub(r"_part\d$", "", node) for layer in engine.layers for node in layer.onnx_nodes}
        return moves.spent_in(engine, origins, {op.name for op in self.net.ops})

    def accurate(self, name):
        yield "float", self.buildable(self.schemes[name], None)

    def buildable(self, scheme, failure):
        return scheme.choosing({next(s.key for s in self.sites(scheme) if s.key not in scheme.choices): "float"})


def searched(recorded, max_builds=12, rebuilds=False):
    found = Racing(recorded, max_builds, rebuilds_the_winner=rebuilds)
    for name in filter(recorded.recorded.__contains__, BASELINES):
        found.build(name, BASELINES[name], None, thoroughly=True)
    found.run(Scheme())
    return found


def test_on_a_transformer_it_asks_for_what_was_built_and_keeps_the_skip_pairs():
    found = searched(recorded := RecordedLab("bert"), max_builds=8, rebuilds=True)
    assert {trial.name: trial.what for trial in found.trials} == recorded.recorded
    assert found.best == "final" and set(found.scheme("final").choices.values()) == {"skip"}
    assert [name for name, thorough in recorded.efforts.items() if thorough] == ["fp16", "original", "final"]
    found.mark_kept("fixed")
    assert [trial.name for trial in found.trials if trial.kept] == ["repair", "trial-2", "final"]


def test_on_a_pretrained_float_model_the_engine_to_beat_is_the_fp16_copy():
    found = searched(recorded := RecordedLab("distilbert"), max_builds=5, rebuilds=True)
    assert {trial.name: trial.what for trial in found.trials} == recorded.recorded
    assert found.finalists == {"fp16": "fp16-copy", "fixed": "final"} and not found.scheme("final").choices
    assert decide({name: found.times[trial] for name, trial in found.finalists.items()}, "fixed") == "fixed"


def test_on_a_detector_the_copies_before_its_concats_come_first():
    found = searched(recorded := RecordedLab("yolo"), max_builds=5)
    assert [trial.what for trial in found.trials] == list(recorded.recorded.values())[:5]
    repeats = [key for key, answer in found.scheme("trial-2").choices.items() if answer == "two"]
    assert len(repeats) == 3 and found.times[found.best].latency_ms <= found.times["repair"].latency_ms


@pytest.mark.parametrize("most", [3, 4, 6])
def test_the_builds_are_bounded(most):
    assert len(searched(RecordedLab("bert"), most).trials) <= most


def test_a_failed_trial_loses_nothing():
    found = searched(RecordedLab("bert", failures=["trial-1"]), max_builds=5)
    assert found.trials[3].failure and found.best == "trial-2"


def test_a_trial_that_is_fast_but_wrong_is_not_kept():
    found = searched(RecordedLab("bert", {"trial-1": Timed(0.1, 0, 0.5, 25)}), max_builds=5)
    assert found.best == "trial-2" and "fp16" not in found.scheme("trial-2").choices.values()


def test_the_gpu_slowing_down_does_not_make_an_earlier_engine_look_faster_than_the_winner():
    class Slowing(RecordedLab):
        factor = 1.0

        def race(self, names):
            self.factor *= 1.3 if "final" in names and self.factor == 1 else 1
            return {name: Timed(one.latency_ms * self.factor, 0) for name, one in super().race(names).items()}

    found = searched(Slowing("bert", {"final": Timed(9, 0)}), max_builds=6, rebuilds=True)
    assert found.best == "trial-2" == min(found.times, key=lambda name: found.times[name].latency_ms)


@pytest.mark.parametrize("trouble", [{"failures": ["repair"]}, {"times": {"repair": Timed(0.4, 0, 0.3, 9)}}])
def test_a_repair_that_fails_or_breaks_the_bound_leaves_layers_in_float(trouble):
    recorded = RecordedLab("bert", **trouble)
    recorded.times["repair-2"] = Timed(0.45, 0, 0.05)
    found = searched(recorded)
    assert found.best == "repair-2" and list(found.scheme("repair-2").choices.values()) == ["float"]


@pytest.mark.parametrize(
    ("fp16", "original", "candidate", "status"),
    [
        (1.0, (0.9, 0), (0.5, 0), "fixed"),
        (1.0, (0.5, 0), (0.498, 0), "unchanged"),
        (1.0, (0.5, 0), (0.6, 0), "unchanged"),
        (1.0, (1.2, 0), (0.995, 0), "keep-fp16"),
        (1.0, (1.2, 0), (0.5, 0.2), "keep-fp16"),
        (1.0, (0.5, 0.2), (0.5, 0), "fixed"),
        (1.0, (0.5, 0.2), (0.7, 0), "not-written"),
    ],
)
def test_nothing_slower_nothing_wrong_and_no_gain_within_noise(fp16, original, candidate, status):
    times = {"original": original, "best": candidate, "fp16": (fp16, 0)}
    assert decide({name: Timed(time, 0, error, error / 0.1) for name, (time, error) in times.items()}, "best") == status
