"""trtexec's console output, versions 7 to 11, and the log of any verbose TensorRT build."""

import re
from collections.abc import Iterator

import msgspec

from kernelscope.model.results import LayerInfo
from kernelscope.model.results import Source as SourceName
from kernelscope.model.trace import Trace
from kernelscope.readers.text import repeats
from kernelscope.readers.text.source import Source
from kernelscope.readers.trtexec import inspector
from kernelscope.readers.trtexec import options as trtexec_options
from kernelscope.readers.trtexec.devices import DeviceLists
from kernelscope.readers.trtexec.endings import Ending
from kernelscope.readers.trtexec.profile import ProfileTable
from kernelscope.readers.trtexec.summary import KINDS, Summary
from kernelscope.readers.trtexec.timed_names import TimedNames
from kernelscope.toolchain.message_rules import Matcher

_PREFIX = re.compile(
    r"(?:\[[\d/:. T-]{8,}\] ?|\[(?:[IVWEF!]|TRT|TensorRT)\]:? ?|(?:VERBOSE|INFO|WARNING|ERROR): ){0,8}"
)
_TIMED_HEADING = re.compile(rf"({'|'.join(KINDS)})(?:$|: min)")
_BUILT_LAYERS = "Engine Layer Information:"
_BUILDER_LINE = re.compile(rf"{_BUILT_LAYERS}$|Layer\(\w+\): |Starting Calibration|Calibrated batch")
_DESCRIBES_A_LAYER = re.compile(r"^\s*Name: |Layer\(\w+\): ")
_ENDS_A_LAYER = re.compile(
    r"\s*(?:\[(?:[\d/:. T-]{8,}|\w+)\] |&&&&|```|===|\.\.|Name: (?![^,]*, (?:Location|Dimensions))|.*Layer\(\w+\): "
    r"|[A-Z][A-Za-z/ ]*:\s*$|[A-Za-z]+ [A-Za-z]+[ :])"
)
_WHOLE_BUILT_LAYER = re.compile(r"-> .*(?:\)\]|\]\))\s*$")
MOST_LINES_OF_A_LAYER = 100
ERRORS = "tensorrt-errors"
"""The format of errors alone, which can be the standard error of a run whose log lies beside them."""
_TACTIC = re.compile(r"(.*?) Set Tactic Name: (\S+) Tactic: (\S+)")
_BINDING = re.compile(
    r"(?:Created )?(?i:(in|out)put) binding for (.+) (?:with dimensions (\d{1,9}(?:x\d{1,9})*)?|is dynamic)"
)
_RUNS_NOW = ("Starting inference", "Engine built in", "Engine deserialized in", "Engine loaded in")
_SIGNS = {
    "without native Int8 support": "no-native-int8",
    "Trying FP16 mode": "fell-back-to-fp16",
    "Unsupported on DLA": "unsupported-on-dla",
    "not supported on DLA": "unsupported-on-dla",
    "not permitted under CUDA graph capture": "graph-capture-failed",
    "cannot be captured to a CUDA graph": "graph-capture-failed",
    "CUDA graph capture on the stream has failed": "graph-capture-failed",
    "will be launched without using CUDA graph": "graph-capture-failed",
    "sufficient workspace": "workspace-too-small",
    "explicit precision mode": "explicit-quantization",
    "explicit quantization mode": "explicit-quantization",
}
_OF_A_CALIBRATED_BUILD = ("missing-scales", "no-calibrator")
_SIGN = re.compile("|".join(_SIGNS))
_TYPED_COMMAND = re.compile(r"(?:\S*[$#] ?)?(?:sudo )?\S*trtexec(?:\.exe)? +--")


def is_logged(line: str) -> bool:
    return line.startswith("[") and not line.startswith("[CUDA")


def _distinct(layers: list[LayerInfo]) -> list[LayerInfo]:
    """No two layers agree in their names and in all of their tensors."""
    places = [repeats.Place(msgspec.json.encode(layer) if layer.outputs else at) for at, layer in enumerate(layers)]
    return [layers[index] for index in repeats.first_copies(places, keep_twins=False)]


class _Run:
    def __init__(self, source: Source, matcher: Matcher) -> None:
        self.source, self.command = source, ""
        self.trace = Trace(sources=[SourceName(source.path.name, "trtexec-log")])
        self.options: dict[str, str] = {}
        self.summary, self.timed_names, self.devices = Summary(), TimedNames(), DeviceLists()
        self.ending = Ending(matcher)
        self.profile: ProfileTable | None = None
        self.built: list[LayerInfo] = []
        self.dumped: list[LayerInfo] = []
        self.tactics: dict[tuple[str, str], str] = {}
        self.shapes: dict[str, dict[str, list[int]]] = {"in": {}, "out": {}}
        self.signs: dict[str, None] = {}
        self.typed_command = self.section = ""
        self.is_set_up_first = False
        """Whether options stood before the times, as trtexec prints them. People also add them below."""

    @property
    def has_times(self) -> bool:
        return bool(self.profile or self.summary.holds_something)

    @property
    def holds_something(self) -> bool:
        layers = self.built or self.dumped or self.devices.layers or self.trace.layer_times
        return bool(self.command or self.has_times or layers)

    def _setting_in(self, line: str) -> bool | None:
        """Whether the run has this line's option or binding already. None for a line that gives neither."""
        key = line.partition(":")[0].strip()
        if key in trtexec_options.KEYS:
            return key in self.options
        if found := _BINDING.match(line):
            return found[2] in self.shapes[found[1].lower()]
        return bool(self.typed_command) if _TYPED_COMMAND.match(line) else None

    def is_followed_by(self, line: str) -> bool:
        """In a paste without banners, a part that comes again, or out of trtexec's order, is the next run's."""
        if self.profile and self.profile.is_followed_by(line):
            return True
        if (again := self._setting_in(line)) is not None:
            if self.has_times:
                return again or (self.is_set_up_first and not self.command)
            return again and not self.command and bool(self.built or self.dumped)
        return (
            (line.startswith("=== Profile (") and self.profile is not None)
            or (line.startswith("=== Performance summary") and "gpu" in self.summary.figures)
            or bool((heading := _TIMED_HEADING.match(line)) and KINDS[heading[1]] in self.summary.figures)
            or (line.startswith("=== Model Options") and bool(self.options))
        )

    def add_line(self, line: str, prefix: str) -> None:
        if self.section == "dump":
            # Only the heading of the list has a prefix.
            if not prefix and line not in ("Bindings:", "I/O Tensors:") and not line.startswith(("```", "&&&&")):
                self.dumped.append(inspector.from_dump_line(line))
                return
            self.section = ""
        if "[V]" not in prefix:
            self.ending.add_line(line, prefix)
        if self.devices.add_line(line, prefix):
            return
        if line.startswith("Layer("):
            if layer := inspector.from_build_line(line, self.tactics):
                self.built.append(layer)
        elif "Set Tactic Name" in line:
            if found := _TACTIC.match(line):
                self.tactics[found[1], found[3]] = found[2]
        elif line.startswith("Name: ") and ", LayerType: " in line:
            self.dumped.append(inspector.from_dump_line(line))
        elif line == _BUILT_LAYERS or line.startswith(("Starting Calibration", "Calibrated batch")):
            self.built = []  # calibration builds a throwaway engine first
            self.ending.transcript.built &= line == _BUILT_LAYERS
        elif line.strip("= :") == "Layer Information":
            self.section = "before the dump"
        elif line == "Layers:" and self.section == "before the dump":
            self.section, self.dumped = "dump", []
        elif sign := _SIGN.search(line):
            self.signs[_SIGNS[sign[0]]] = None
        elif "[V]" not in prefix:
            self._add_report_line(line)

    def _add_report_line(self, line: str) -> None:
        if self.profile and self.profile.add_line(line):
            return
        key, _, value = (part.strip() for part in line.partition(":"))
        if self.summary.add_line(key, line) or line.startswith(_RUNS_NOW):
            self.ending.go_on()
            return
        self.is_set_up_first |= self._setting_in(line) is not None and not self.has_times
        if key in trtexec_options.KEYS:
            self._add_option(key, value)
        elif found := _BINDING.match(line):
            self.shapes[found[1].lower()][found[2]] = [int(size) for size in (found[3] or "-1").split("x")]
        elif found := re.match(r"=== Profile \((\d{1,12}) iterations", line):
            self.trace.profiled_inferences = int(found[1])
        elif _TYPED_COMMAND.match(line):
            self.typed_command = line
        elif not self.profile:
            self.timed_names.add_line(line)
            self.profile = ProfileTable.from_row(line, self.source)
            if self.profile:
                self.profile.add_line(line)

    def _add_option(self, key: str, value: str) -> None:
        earlier = self.options.get(key)
        if key.endswith("shape"):
            value = f"{earlier or ''} {value}"
        elif key == "Precision" and not self.command and earlier not in (None, value):
            value = ""  # two runs' options, with no times between them to tell which is whose
        self.options[key] = value

    def finish(self) -> Trace:
        trace, command = self.trace, self.command or self.typed_command
        setup = trace.setup = trtexec_options.setup_from(self.options, command)
        inputs = {name: shape for name, shape in self.shapes["in"].items() if -1 not in shape}
        setup.shapes, setup.output_shapes = inputs or setup.shapes, self.shapes["out"] or None
        setup.log_signs, trace.dla_layers = list(self.signs) or None, self.devices.on_dla
        setup.uses_dla = setup.uses_dla or bool(trace.dla_layers) or None
        setup.cuda_graph = False if "graph-capture-failed" in self.signs else setup.cuda_graph
        if "explicit-quantization" in self.signs:
            setup.explicit_quantization, setup.timing_only = True, None
        trace.saves_engine, trace.loads_engine = trtexec_options.engine_files(command)
        described = [_distinct(layers) for layers in (self.dumped, self.built) if layers]
        repeated = len(self.dumped) + len(self.built) - sum(map(len, described))
        trace.warnings += repeats.warnings(self.source.path.name, repeated)
        trace.layer_sets = described or [layers for layers in [self.devices.layers] if layers]
        if self.profile:
            self.profile.finish(trace)
        profiled = trtexec_options.profiles_while_timing(self.options, command, setup)
        self.summary.finish(trace, with_enqueue=not profiled)
        if profiled and (trace.timing or trace.samples):
            trace.warnings.append(
                "Each layer was profiled during this timing, which slows it and makes the enqueue time meaningless. "
                "Add --separateProfileRun."
            )
        if trace.profiled_inferences and not trace.layer_times:
            trace.warnings.append(
                "A layer profile begins, but none of its rows could be read. Paste it in a code block."
            )
        self.ending.finish(trace, has_begun=bool(self.command), lacks_its_summary=self.summary.was_cut)
        if setup.explicit_quantization:  # what has no pair is meant to be float
            trace.messages = [message for message in trace.messages if message.id not in _OF_A_CALIBRATED_BUILD]
        elif setup.timing_only and self.has_times:  # the report says so already
            trace.messages = [message for message in trace.messages if message.id != "no-calibrator"]
        if any(message.id == "missing-scales" for message in trace.messages):
            setup.log_signs = [*self.signs, "missing-scales"]
        return trace


class TrtexecLog:
    """Takes a file line by line, and gives a trace for each run in it."""

    def __init__(self, source: Source, matcher: Matcher) -> None:
        self._source, self._matcher = source, matcher
        self._runs = [_Run(source, matcher)]
        self._layer: list[str] = []

    def add_line(self, raw: str) -> None:
        """A layer's description is long, and is the first thing that people break over lines by hand."""
        is_open = 0 < len(self._layer) < MOST_LINES_OF_A_LAYER and not _WHOLE_BUILT_LAYER.search("".join(self._layer))
        if is_open and not _ENDS_A_LAYER.match(raw):
            self._layer.append(" " * self._layer[-1].endswith((",", ":", ">", "{", "}")) + raw)
            return
        self._flush()
        if ("Name: " in raw or "Layer(" in raw) and _DESCRIBES_A_LAYER.search(raw, 0, 400):
            self._layer = [raw]
        else:
            self._add_whole_line(raw)

    def _flush(self) -> None:
        if self._layer:
            self._add_whole_line("".join(self._layer))
        self._layer = []

    def _add_whole_line(self, raw: str) -> None:
        stripped = raw.strip()
        prefix = _PREFIX.match(stripped)
        assert prefix is not None
        line, run = stripped[prefix.end() :].lstrip(), self._runs[-1]
        if ("Layer" in line or "Calibrat" in line) and (builder := _BUILDER_LINE.search(line, 0, 200)):
            line = line[builder.start() :]  # each framework's logger has a prefix of its own
        if line.startswith("&&&& "):
            status = line[5:].partition(" ")[0]
            if status == "RUNNING" or run.ending.status:
                run = self._start()
            run.command = run.command or line
            run.ending.status = status if status in ("PASSED", "FAILED") else ""
            return
        table = ProfileTable.from_header(line, self._source) if "(ms)" in line else None
        has_ended = bool(run.ending.status) and bool(table or line.startswith(("=== ", "GPU Compute")))
        if table and run.profile and run.profile.is_guessed and not run.profile.holds_together:
            run.profile = None
        if has_ended or (table and run.profile) or ("[V]" not in prefix[0] and run.is_followed_by(line)):
            run = self._start()
        elif not run.command and {_BUILT_LAYERS: run.built, "Layers:": run.dumped}.get(line):
            tactics, run = run.tactics, self._start()
            run.tactics, run.section = tactics, self._runs[-2].section  # both are logged before the list
        if table:
            run.profile = table
        elif not run.ending.status:
            run.add_line(line, prefix[0])

    def _start(self) -> _Run:
        self._runs.append(_Run(self._source, self._matcher))
        return self._runs[-1]

    def _joined(self, *, guessing: bool) -> list[_Run]:
        """The runs, less the guesses that did not hold, and with the excerpts of one table put together."""
        runs: list[_Run] = []
        for run in self._runs:
            earlier = runs[-1] if runs else None
            if earlier and earlier.profile and run.profile and not run.command and earlier.profile.absorb(run.profile):
                run.profile, run.trace.profiled_inferences = None, None
            if run.profile and run.profile.is_guessed and not (guessing and run.profile.holds_together):
                run.profile = None
            if earlier and not run.holds_something and run is self._runs[-1] and not earlier.ending.status:
                earlier.options = run.options | earlier.options
            runs.append(run)
        return runs

    def _traces(self, run: _Run, *, guessing: bool) -> Iterator[Trace]:
        first, *others = (list(run.timed_names.engines()) if guessing and not run.profile else None) or [[]]
        run.trace.layer_times = first
        if run.holds_something:
            yield run.finish()
        elif run.ending.is_tensorrts and len(self._runs) == 1:
            run.trace.sources = [SourceName(self._source.path.name, ERRORS)]
            yield run.finish()
        yield from (Trace(sources=list(run.trace.sources), layer_times=times) for times in others)

    def finish(self, *, guessing: bool) -> list[Trace]:
        """Rows without a header are `guessing`, which a file of other tables must not invite."""
        self._flush()
        return [trace for run in self._joined(guessing=guessing) for trace in self._traces(run, guessing=guessing)]

    def remarks(self) -> Trace | None:
        """What the rules make of a log that holds neither layers, times nor a failure."""
        run = self._runs[-1]
        if not (run.ending.overcome or run.ending.transcript.messages(failed=False)):
            return None
        run.trace.sources = [SourceName(self._source.path.name, ERRORS)]
        return run.finish()
