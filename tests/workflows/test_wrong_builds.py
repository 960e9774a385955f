"""What a wrong engine leaves in doubt, on the figures of T5's encoder with TensorRT 8.6."""

from math import inf

import pytest
from msgspec.structs import replace

from kernelscope.quantize.scheme import Scheme
from kernelscope.search import wrong_builds
from kernelscope.search.history import History
from kernelscope.search.trial import WRONG_AT_A_SHAPE, Failure, Offer, Trial
from tests.workflows.test_search import accuracy

PLAIN, COPY, PAIRS = Scheme(precision="fp16"), Scheme(precision="fp16", shrunk_squares=True), Scheme()


def tried(name, scheme, error, stage="build", failure=None):
    found = replace(accuracy((error / 0.1) ** 2), error=error)
    return Trial(offer=Offer(stage=stage, name=name, scheme=scheme), accuracy=found, failure=failure)


def test_a_ruined_fp16_build_excuses_no_engine_once_a_copy_has_mended_it():
    engine = tried("repair", PAIRS, 0.8)
    history = History([tried("model-1", PAIRS, 0.049, "emulate"), tried("fp16", PLAIN, 0.998), engine])
    assert not wrong_builds.parts_from_the_cpu(history, engine)
    history.add(tried("fp16-copy", COPY, 0.0005))
    assert wrong_builds.parts_from_the_cpu(history, engine)


@pytest.mark.parametrize(
    ("first", "again", "kind", "is_by_chance"),
    [
        (0.046, 1.627, None, True),
        (1.627, 0.046, None, True),
        (0.046, inf, None, True),
        (0.046, 0.046, WRONG_AT_A_SHAPE, True),
        (0.046, 0.046, "out-of-memory", False),
        (0.099, 0.101, None, False),
        (0.02, 0.05, None, False),
        (1.633, 1.627, None, False),
    ],
)
def test_a_file_is_right_by_chance_only_if_another_build_ruins_it(first, again, kind, is_by_chance):
    builds = tried("detour", PAIRS, first), tried("final", PAIRS, again, failure=kind and Failure("", kind))
    assert wrong_builds.are_by_chance(History([tried("fp16", PLAIN, 0.998), *builds])) == is_by_chance
