"""`fix` and `evaluate` pass no ruined model, misread no data and lose no file. The judge comes with the cases."""

import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.conftest import SHARED

CASES = SHARED / "faults/trust"
MAKE = runpy.run_path(str(CASES / "make.py")) if CASES.is_dir() else {"CASES": []}


@pytest.mark.slow
@pytest.mark.parametrize("made", MAKE["CASES"], ids=lambda made: made[1].__name__)
def test_the_case_holds(shared, run, monkeypatch, made):
    case = json.loads(json.dumps(MAKE["write"](Path.cwd(), *made)))
    check = runpy.run_path(str(CASES / "check.py"))

    class InThisProcess(check["Run"]):
        def _call(self, arguments, *, terminate=False):
            if terminate:
                return super()._call(arguments, terminate=True)
            monkeypatch.chdir(self.start)
            monkeypatch.setattr(tempfile, "tempdir", str(self.temporary))
            monkeypatch.setenv("NOTES", str(self.notes))
            monkeypatch.setattr(sys, "dont_write_bytecode", True)
            ran = run(*arguments)
            assert "a fault in kernelscope" not in ran.err
            return subprocess.CompletedProcess(arguments, ran.status, ran.out, ran.err)

    (scratch := Path("scratch").absolute()).mkdir()
    program = os.fspath(Path(sys.executable).with_name("kernelscope"))
    InThisProcess(program, case, Path(case["name"]).absolute(), scratch).judge()
