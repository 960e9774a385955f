"""`lint` agrees with TensorRT on small models that are easy to misread. The judge comes with them."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.conftest import SHARED


@pytest.mark.parametrize("family", ["lint", "releases"])
def test_every_case_holds(shared, run, family):
    runpy.run_path(str(SHARED / "faults" / family / "make.py"))["case"].write(folder := Path("cases"))
    judge = runpy.run_path(str(SHARED / "faults/lint/check.py"))["faults"]

    def in_this_process(_, *words):
        ran = run(*words, *(["--no-parser"] if words[0] == "lint" else []))
        return SimpleNamespace(stdout=ran.out, stderr=ran.err)

    judge.__globals__["run"] = in_this_process
    cases = json.loads((folder / "cases.json").read_text())
    assert cases and {case["name"]: found for case in cases if (found := list(judge(None, folder, case)))} == {}
