"""The search's logic: on engines that a GPU built, and on made-up ones for what did not happen there."""

import json
import re
from functools import cache
from types import SimpleNamespace

import msgspec
import pytest

from kernelscope.graph.net.index import Net
from kernelscope.graph.placement import planning
from kernelscope.graph.placement.choices import QUESTIONS
from kernelscope.model.evaluation import Score
from kernelscope.model.runfolder import EngineRecord
from kernelscope.model.workload import Workload
from kernelscope.quantize.bound import Assessment
from kernelscope.quantize.scheme import Scheme
from kernelscope.readers import saved
from kernelscope.readers.text.source import Source
from kernelscope.search import choosing, loop, moves
from kernelscope.search.backends import measured
from kernelscope.search.budget import Budget
from kernelscope.search.history import History
from kernelscope.search.problem import Limits, Problem
from kernelscope.search.trial import BASELINES, Failure, Offer, Seen, Timed, Trial
from kernelscope.toolchain import versions
from kernelscope.workflows.fixing import describing
from tests.conftest import DATA, analyze


def accuracy(excess):
    unknown = dict.fromkeys(("error", "expected_drop"))
    return Assessment(
        excess=excess, doubt=0, worst="", samples_needed=0, is_complete=True, loss=0, score=Score(name=""),
        unchecked=[], **unknown,
    )  # fmt: skip


class Recorded:
    """A backend with only the engines that the search asked for on the GPU. Its arguments override the record."""

    def __init__(self, family, times=None, failures=(), excesses=None):
        self.folder, self.times, self.failures = DATA / "searches" / family, times or {}, failures
        self.excesses, self.is_as_recorded = excesses or {}, not (times or failures or excesses)
        (graph,) = self.folder.glob("*/graph.json.xz")
        self.net = Net(saved.read_structure(Source(graph, graph.name)))
        self.whats = {trial["name"]: trial["what"] for trial in json.loads((self.folder / "trials.json").read_text())}

    def problem(self, builds, rebuilds):
        @cache
        def plan(scheme):
            ranges = dict.fromkeys(self.net.structure.values, 4.0)
            return planning.plan(self.net, None, scheme.choices, ranges, quantize=not self.net.quantized_types)

        problem = SimpleNamespace(
            estimate=lambda _: None, kept_float={}, miscompiled=None,
            workload=Workload.of_one({}, {}, {}),
            limits=Limits(builds=builds, rebuilds=rebuilds), release=versions.chosen("8.6"), start=Scheme(), samples=1,
            plan=plan, net=lambda _: self.net, evaluator=None, has_data=False,
            plain_fp16=(plain := Scheme(precision="fp16")),
            fp16_form=Scheme(precision="fp16", floats="fp16") if "fp16-copy" in self.whats else plain,
            has_pairs_that_build="original" in self.whats,
        )  # fmt: skip
        problem.baselines = Problem.baselines.fget(problem)
        return problem

    def time(self, name):
        record = self.folder / name / "engine.json"
        return self.times.get(name) or measured.timed(msgspec.json.decode(record.read_bytes(), type=EngineRecord))

    def spent(self, name):
        engine = analyze(self.folder / name)
        origins = {node: re.sub(r"_part\d$", "", node) for layer in engine.layers for node in layer.onnx_nodes}
        return moves.spent_in(engine, origins, {op.name for op in self.net.ops})

    def run(self, offer: Offer):
        name = offer.name
        if offer.stage == "judge":
            return Trial(offer=offer, accuracy=accuracy(self.excesses.get(f"judged {offer.parent}", 0)))
        if offer.stage == "excerpt":
            return Trial(offer=offer)
        if offer.stage == "race":
            return Trial(
                offer=offer, times={one if one in BASELINES else "fixed": self.time(one) for one in offer.beside}
            )
        if offer.moves and name in self.whats and self.is_as_recorded:
            words = {QUESTIONS[kind].answers[answer] for kind, _, answer in offer.scheme.answers}
            assert words >= set(self.whats[name].split("; ")), "the recorded engine had other choices"
        if name in self.failures or name not in {*self.whats, *self.times}:
            nodes = (self.net.multiplies[0].name,)
            return Trial(offer=offer, failure=Failure("Could not find any implementation", "no-kernel", nodes))
        return Trial(
            offer=offer,
            accuracy=accuracy(self.excesses.get(name, 0.5)),
            int8_multiplies=1,
            times={one: self.time(one) for one in ("fp16", *offer.beside, name)},
            spent=self.spent(name) if name in self.whats else [],
        )


def searched(backend, builds=12, rebuilds=False):
    problem, history = backend.problem(builds, rebuilds), History()
    loop.run(problem, history, backend, Budget(problem, history))
    choice = choosing.choose(problem, history)
    built = history.at("build")
    names = [trial.name for trial in built]
    return SimpleNamespace(
        history=history, choice=choice, built=built, best=choosing.best(problem, history),
        whats={trial.name: trial.offer.what for trial in built if built.index(trial) == names.index(trial.name)},
        finalists={role: trial.name for role, trial in choosing.finalists(problem, history).items()},
    )  # fmt: skip


def test_on_a_transformer_it_asks_for_what_was_built_and_keeps_the_skip_pairs():
    found = searched(recorded := Recorded("bert"), builds=9, rebuilds=True)
    assert found.whats == recorded.whats
    assert found.choice.winner.name == "final" and set(found.best.scheme.choices.values()) == {"skip"}
    assert [trial.name for trial in found.built if trial.offer.is_thorough] == ["final", "fp16"]
    listed = describing.engines(found.history, found.choice)
    assert [trial.name for trial in listed if trial.kept] == ["repair", "trial-2", "final"]


def test_on_a_pretrained_float_model_the_engine_to_beat_is_the_fp16_copy():
    found = searched(recorded := Recorded("distilbert"), builds=6, rebuilds=True)
    assert (
        found.whats["trial-1"] == recorded.whats["trial-1"]
        and found.choice.status == "fixed"
        and not found.best.scheme.choices
    )
    assert found.finalists == {"fp16": "fp16", "fp16-copy": "fp16-copy", "fixed": "final"}


def test_on_a_detector_the_copies_before_its_concats_come_first():
    found = searched(recorded := Recorded("yolo"), builds=5)
    assert list(found.whats.values()) == list(recorded.whats.values())[:5]
    repeats = [key for key, answer in found.history.named("trial-2").scheme.choices.items() if answer == "two"]
    assert len(repeats) == 3 and recorded.time(found.best.name).latency_ms <= recorded.time("repair").latency_ms


@pytest.mark.parametrize("most", [3, 4, 6])
def test_the_builds_are_bounded(most):
    assert len(searched(Recorded("bert"), most).built) <= most


def test_a_failed_trial_loses_nothing():
    found = searched(Recorded("bert", failures=["trial-1"]), builds=5)
    assert found.built[3].failure and found.best.name == "trial-2"


def test_a_trial_that_is_fast_but_wrong_is_not_kept():
    found = searched(Recorded("bert", {"trial-1": Timed(0.1)}, excesses={"trial-1": 25}), builds=5)
    assert found.best.name == "trial-2" and "fp16" not in found.best.scheme.choices.values()


def test_a_winner_that_fails_on_the_samples_kept_back_gives_way_only_to_a_safer_engine():
    failing = {"judged trial-2": 1.5}
    assert searched(Recorded("bert", excesses=failing), builds=5).best is None
    assert searched(Recorded("bert", excesses=failing | {"repair": 0.1}), builds=5).best.name == "repair"


def test_the_gpu_slowing_down_does_not_make_an_earlier_engine_look_faster_than_the_winner():
    class Slowing(Recorded):
        factor = 1.0

        def run(self, offer):
            self.factor = 1.3 if offer.name == "final" else self.factor
            return super().run(offer)

        def time(self, name):
            return Timed(super().time(name).latency_ms * self.factor)

    assert searched(Slowing("bert", {"final": Timed(9)}), builds=7, rebuilds=True).best.name == "trial-2"


def test_a_repair_that_does_not_build_leaves_the_named_layers_in_float():
    found = searched(Recorded("bert", {"repair-2": Timed(0.45)}, failures=["repair"]))
    assert found.best.name == "repair-2" and set(found.best.scheme.choices.values()) == {"float"}


def test_a_slow_baseline_does_not_keep_the_first_placement_from_being_begun():
    problem, history = Recorded("bert").problem(12, False), History()
    problem.limits = Limits(builds=12, time_s=100)
    budget, first, second = Budget(problem, history), *(Offer(stage="build", name=name) for name in ("repair", "next"))
    history.add(Trial(offer=Offer(stage="build", name="fp16"), build_s=250))
    assert budget.has_time_for(first)
    history.add(Trial(offer=first, build_s=200))
    assert not budget.has_time_for(second)


def test_a_race_that_shared_the_gpu_does_not_unseat_the_leader():
    history = History()
    for times in (  # of Whisper's encoder, on an H200
        {"fp16": 1.663},
        {"fp16": 1.666, "fp16-copy": 1.376},
        {"fp16": 1.667, "fp16-copy": 1.382, "fp16-copy-2": 1.408},
        {"fp16": 4.137, "fp16-copy": 3.855, "fp16-copy-3": 3.898},
    ):
        offer, raced = Offer(stage="build", name=[*times][-1]), {name: Timed(ms) for name, ms in times.items()}
        scheme = Scheme(precision="fp16", spared=(offer.name,))
        history.add(Trial(offer=msgspec.structs.replace(offer, scheme=scheme), times=raced, accuracy=accuracy(0.5)))
    assert choosing.fastest_fp16(history).name == "fp16-copy"


def test_a_rewrite_that_measures_slower_is_taken_back():
    recorded = Recorded("bert", {"plainer": Timed(0.1), "plainer-2": Timed(9)})
    (problem := recorded.problem(12, False)).start = Scheme(rewrites=("gelu-to-tanh", "pick-early"))
    loop.run(problem, history := History(), recorded, Budget(problem, history))
    assert choosing.choose(problem, history).winner.scheme.rewrites == ("gelu-to-tanh",)


def test_a_stopped_search_keeps_its_remedies_for_the_same_problem_only(tmp_path):
    history = History.kept_in(file := tmp_path / "history.jsonl", "one")
    history.add(remedy := Trial(offer=Offer(stage="compare", scheme=Scheme(rounding=True)), accuracy=accuracy(0.5)))
    for trial in searched(Recorded("bert"), builds=5).history.trials:
        history.add(trial)
    file.write_bytes(file.read_bytes()[:-9])
    assert History.kept_in(file, "one").trials == [remedy] and History.kept_in(file, "other").trials == []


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
    raced = {"original": original, "fixed": candidate, "fp16": (fp16, 0)}
    accurate = [name for name, (_, error) in raced.items() if error <= 0.1]
    assert choosing.decide({name: Timed(time) for name, (time, _) in raced.items()}, accurate)[0] == status


def test_fp16_that_is_past_the_bound_is_never_delivered():
    times = {"fp16": Timed(1.0), "fixed": Timed(1.2)}
    assert choosing.decide(times, []) == ("not-written", None) and choosing.decide(times, ["fixed"])[0] == "fixed"


def test_a_finding_in_the_best_engines_trace_becomes_the_next_build():
    class Seeing(Recorded):
        def run(self, offer):
            trial = super().run(offer)
            trial.findings = [Seen("unfused-attention", "", 0.2)] * (offer.name == "repair")
            return trial

    found = searched(Seeing("bert", {"cure": Timed(0.3)}), builds=4)
    assert found.choice.winner.name == "cure" and {kind for kind, _, _ in found.best.scheme.answers} == {"attention"}
