import numpy as np
import pytest

from kernelscope.quantize.metrics.metric import _cosine


@pytest.mark.parametrize(("mine", "theirs", "expected"), [(3, 3, 1), (0, 0, 1), (1, 3, 0.6), (0, 3, 0), (-3, 3, -1)])
def test_the_cosine_of_a_single_score_sees_more_than_its_sign(mine, theirs, expected):
    assert _cosine(np.array([mine], "f4"), np.array([theirs], "f4")) == pytest.approx(expected)
