"""A program that reads version 1 of the JSON of `lint` and `fix` finds what it found."""

import json
import lzma

import msgspec
import pytest

import kernelscope
from kernelscope.model.fix import Fix
from kernelscope.model.lint import Lint
from tests import networks
from tests.conftest import DATA
from tests.onnx_checks import fixed


def test_every_key_keeps_its_type_and_the_edits_are_the_same():
    saved, path = (
        json.loads(lzma.decompress((DATA / "lint-and-fix-v1.json.xz").read_bytes())),
        networks.inputs_only("model.onnx"),
    )
    now = {"lint": kernelscope.lint(path, tensorrt="10").to_dict(), "fix": fixed(path)}
    for command, kind in (("lint", Lint), ("fix", Fix)):
        assert msgspec.convert(saved[command], kind).schema_version == now[command]["schema_version"]
        saved[command].pop("left_in_float", None)  # the manual never showed it
        given = {key: type(value) for key, value in saved[command].items() if value is not None}
        assert saved[command].keys() <= now[command].keys() and given == {key: type(now[command][key]) for key in given}
    edits = zip(now["fix"]["edits"], saved["fix"]["edits"], strict=True)
    assert all(old.items() <= new.items() for new, old in edits)
    assert now["fix"]["fixed_error"] == pytest.approx(saved["fix"]["fixed_error"], 0.1)
