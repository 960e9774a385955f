import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from kernelscope import cli
from kernelscope.support.errors import MissingRequirement
from kernelscope.toolchain import nsys
from kernelscope.workflows import analyzing

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
FAKES = ROOT / "tests" / "fakes"
RUNS = DATA / "runs"
SAMPLES = ROOT / "sample_traces"
SHARED = Path(os.environ.get("KERNELSCOPE_SHARED", ROOT.parent / "shared"))
SLOW_FIXTURES = {"browser", "fake_gpu", "real_nsys", "shared"}
SLOW_TESTS = (
    "tests/reference/",
    "tests/graph/test_differential.py",
    "tests/graph/test_files.py::test_weights_over_2_gib",
    "tests/graph/test_placement.py::test_tensorrt_rtx_builds",
    "tests/graph/test_pretrained.py",
    "tests/graph/test_random_graphs.py",
    "tests/readers/test_bad_input.py::test_fuzzed",
    "tests/readers/test_pastes.py::test_each_change_alone",
    "tests/readers/test_pastes.py::test_no_mixture",
    "tests/report/test_commands.py::test_each_suggested_command_runs",
    "tests/test_docs.py::test_examples_run",
    "tests/workflows/test_fleet.py::test_on_a_dask_cluster",
    "tests/workflows/test_never_wrong.py::test_the_reported_error_is_the_true_one",
)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def skip_or_fail(reason):
    """CI installs every optional tool, so a skip there would hide a fault."""
    (pytest.fail if os.environ.get("KERNELSCOPE_ALL_TESTS") else pytest.skip)(reason)


def analyze(*paths, **options):
    return analyzing.analyze([Path(path) for path in paths], analyzing.Options(**options))


def compare(baseline, candidate):
    return analyzing.compare(analyze(baseline), analyze(candidate))


def ids(result):
    return [finding.id for finding in result.findings]


def finding(result, wanted):
    assert wanted in ids(result)
    return next(found for found in result.findings if found.id == wanted)


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("KERNELSCOPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture
def run(capfd, monkeypatch):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["kernelscope", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return Ran(ended.value.code or 0, *capfd.readouterr())

    return command


@pytest.fixture
def real_nsys():
    try:
        return nsys.find()
    except MissingRequirement:
        return skip_or_fail("nsys is not installed")


def pytest_collection_modifyitems(items):
    """A test that waits for another program, or reads other people's large files, is slow whatever it checks."""
    for item in items:
        if item.nodeid.startswith(SLOW_TESTS) or not SLOW_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_addoption(parser):
    parser.addoption("--fuzz-rounds", type=int, default=25, help="mutations for each reader")


@pytest.fixture
def fuzz_rounds(request):
    return request.config.getoption("--fuzz-rounds")


@pytest.fixture
def shared():
    if not (SHARED / "public").is_dir():
        skip_or_fail("other people's captures are not distributed; set KERNELSCOPE_SHARED")


@pytest.fixture
def fake_gpu(monkeypatch):
    """The stand-ins in tests/fakes take the place of the GPU, TensorRT and nsys."""
    program = Path("nsys").absolute()
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{FAKES / "nsys.py"}" "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PYTHONPATH", str(FAKES))
    monkeypatch.setenv("KERNELSCOPE_NSYS", str(program))
    monkeypatch.setenv("NSYS_FAKE_TRACE", str(SAMPLES / "resnet18/int8/trace.sqlite"))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        skip_or_fail("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(browser, run):
    """Opens a command's page. It must raise no error, ask the network for nothing, and fit its window."""
    troubles, pages = [], []

    def report(*command, option="-o", **options):
        assert run(*command, option, "report.html").status in (0, 1)
        pages.append(page := browser.new_page(**options))
        page.set_default_timeout(60_000)
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda trouble: troubles.append(trouble))
        page.on("request", lambda request: request.url.startswith("file:") or troubles.append(request.url))
        page.goto(Path("report.html").absolute().as_uri())
        return page

    yield report
    assert troubles == []
    for page in pages:
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.close()
