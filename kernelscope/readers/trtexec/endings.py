"""How a logged run ended: whether it failed, at which step, and why."""

import re

from kernelscope.model.results import Failure
from kernelscope.model.trace import Trace
from kernelscope.support.text import without_folders
from kernelscope.toolchain import naming
from kernelscope.toolchain.message_rules import Matcher
from kernelscope.toolchain.messages import Transcript

_ERROR_LEVEL = re.compile(r"\[[EF!]\]|ERROR")
_CRASH = re.compile(
    r"Assertion .* failed|Segmentation fault|\(core dumped\)|terminate called|C(?:uda|UDA) (?:failure|error)"
    r"|(?:^|: +\d+ |\]\+? +)(?:Aborted|Killed|Terminated|Bus error|Illegal instruction|Floating point exception)\b|^\^C"
    r"|exit(?:ed with)? (?:code|status):? 1[2-4]\d\b|OOMKilled|oom[-_]kill|\*\*\* .* CANCELLED"
    r"|^(?:free|malloc|munmap_chunk)\(\): |double free or corruption|^KeyboardInterrupt|^make.*: \*\*\* .* Error \d"
)
_LOST_THE_GPU = re.compile(
    r"illegal (?:memory access|instruction) was|misaligned address|unspecified launch failure|device-side assert"
    r"|launch timed out|uncorrectable ECC|Error occurred during inference"
)
"""After one of these no kernel runs, although some versions go on to print times and PASSED."""
_OF_AN_INFERENCE = re.compile(
    r"Error Code 1: (?:Cuda|Cask|Myelin|Cudnn|Cublas)|(?i:executionContext)\S*::(?:enqueue|execute)"
)
"""An inference that fails is over quickly, so it flatters the times. trtexec does not always stop for it."""
_OF_THE_TEARDOWN = re.compile(r"::~|driver shutting down|context is destroyed|deallocate|destroy")
_OF_THE_PARSER = re.compile(
    r"While parsing node number|In node -?\d+|Failed to parse (?:onnx|ONNX)|Could not parse ONNX"
    r"|ModelImporter\.cpp.*ERROR|In function import|Parsing model failed|(?:INVALID|UNSUPPORTED)_(?:NODE|GRAPH)"
)
_OF_THE_BUILDER = re.compile(
    r"Could not find any (?:implementation|supported formats)|Engine could not be created|Building engine failed"
    r"|Engine (?:creation|set ?up) failed|Network validation failed|Invalid Engine|buildSerializedNetwork.*Error"
    r"|Failed to (?:create|build) (?:the )?engine|Build engine failed"
)
_OF_TENSORRT = re.compile(r"Error Code \d+:|Error\[\d+\]:")
_OF_A_BUILD_STEP = re.compile(r"(?i)\b(?:qdq\w*|\w*optimizer|\w*builder|network|graph\w*|\w*nodes?|calibrator)\.cpp")
_ANY = re.compile("|".join(p.pattern for p in (_CRASH, _LOST_THE_GPU, _OF_THE_PARSER, _OF_THE_BUILDER, _OF_TENSORRT)))
_LAYER = re.compile(r"(?:implementation for node|formats consistent with .*? for node) (.+?)\.?\)?$")
_NODE = re.compile(
    r'^name: "(.+)"$|In node -?\d+ with name: (.+?) and operator|Error Code \d+: [\w ]+ \((/\S+|[A-Z]\w+_\d+): '
    r"|Invalid Node - (\S+)"
)
_OUTPUT = re.compile(r'While parsing node number \d+ \[\w+ -> "(.+)"\]')
_SAYS_NOTHING = re.compile(
    r"While parsing node|--- (?:Begin|End) node|(?:input|output|name|op_type): |In function \w+:$"
)
_IN_FUNCTION = re.compile(r"In function \w+:$")
_BUILDING = ("parser", "builder", "calibration")
LONGEST_ERROR = 300


class Ending:
    """TensorRT also logs errors that it recovers from, so only those since the run last went on count against it."""

    def __init__(self, matcher: Matcher) -> None:
        self.status = ""
        self.transcript = Transcript(matcher)
        self._ruled: dict[str, str] = {}
        """The rule that each error line fits."""
        self._expects_a_reason = False
        self.overcome = ""
        """An error that no rule knows, and after which an engine was built."""
        self._first_error = self._fatal = ""
        self._errors: list[str] = []
        self._crashed = self._has_run = False
        self._nodes: list[str] = []

    def go_on(self) -> None:
        """The engine is there, and runs."""
        self._forget()
        self._has_run = True
        self.transcript.succeed()

    def _forget(self) -> None:
        self._errors, self._nodes, self._crashed = [], [], False

    def add_line(self, line: str, prefix: str) -> None:
        line = line[:2000]
        is_logged = bool(_ERROR_LEVEL.search(prefix))
        if self._errors and line.startswith("name: ") and (node := _NODE.match(line)):
            self._nodes.append(node[1])
        # The parser gives its reason on a line of its own, without a level.
        is_reason, self._expects_a_reason = self._expects_a_reason and not prefix, bool(_IN_FUNCTION.search(line))
        if rule := self.transcript.add_line(line, prefix):
            self._errors = [error for error in self._errors if self._ruled.get(error) not in rule.excuses]
            if rule.level == "success":
                unruled = (error for error in self._errors if error not in self._ruled and _ANY.search(error))
                self.overcome = self.overcome or next(unruled, "")
                self._forget()
            if rule.level != "error":
                return
            self._ruled[line] = rule.id
        elif not (is_logged or is_reason) and ("[" in prefix or not _ANY.search(line)):
            return
        spoils_the_times = self._has_run and _OF_AN_INFERENCE.search(line) and not _OF_THE_TEARDOWN.search(line)
        if spoils_the_times or _LOST_THE_GPU.search(line):
            self._fatal = self._fatal or line
        self._first_error = self._first_error or line
        self._crashed |= not (is_logged or rule or is_reason) and bool(_CRASH.search(line))
        self._errors += [line] * (len(self._errors) < 100)

    @property
    def is_tensorrts(self) -> bool:
        """Whether the errors would tell of TensorRT if they stood alone."""
        marks = _OF_THE_PARSER, _OF_THE_BUILDER, _OF_TENSORRT
        return bool(self.transcript.cause) or any(mark.search(line) for line in self._errors for mark in marks)

    def _failure(self) -> Failure:
        errors = self._errors or [self._first_error]
        text = "\n".join(errors)
        in_build = not self._has_run and any(
            p.search(text) for p in (_OF_THE_PARSER, _OF_THE_BUILDER, _OF_A_BUILD_STEP)
        )
        layers = [found[1] for line in errors if (found := _LAYER.search(line))]
        if cause := self.transcript.cause:
            layers = [cause.layer] if cause.layer else layers
            in_build = not self._has_run and (cause.rule.stage in _BUILDING or (cause.rule.is_weak and in_build))
        nodes = [name for found in _NODE.finditer(text) for name in found.groups() if name]
        nodes += map(naming.chief_node, layers)
        said = next((line for line in errors if not _SAYS_NOTHING.search(line)), errors[0])
        said = cause.line if cause and not cause.rule.is_weak else self._fatal or said
        return Failure(
            in_build=in_build,
            node=next(iter([*self._nodes, *nodes, *_OUTPUT.findall(text)]), None),
            error=without_folders(said)[:LONGEST_ERROR] or None,
        )

    def finish(self, trace: Trace, *, has_begun: bool, lacks_its_summary: bool) -> None:
        setup = trace.setup
        if self._fatal or self.status == "FAILED" or (self._errors and not self.status):
            setup.failed, setup.failure = True, self._failure()
            reason = f"Its first error: {setup.failure.error}" if setup.failure.error else "The log gives no reason."
            how = "FAILED" if self.status == "FAILED" else "crashed" if self._crashed else "failed"
            trace.warnings.append(
                f"{'trtexec' if has_begun or self.status else 'TensorRT'} {how} in this run. {reason}"
            )
        elif self.status:
            setup.failed = False
        elif has_begun or lacks_its_summary:
            setup.cut_short = True
            trace.warnings.append("The log ends before trtexec does: it was cut, or the run was stopped.")
        if self.overcome and not (setup.failed or self.status):
            quoted = without_folders(self.overcome)[:LONGEST_ERROR]
            trace.warnings.append(
                f"An engine was built after this error, so check that it is the one you meant: {quoted}"
            )
        setup.built = (self.transcript.built and not setup.failed) or None
        trace.messages = self.transcript.messages(failed=bool(setup.failed), builds_once=bool(self.status))
        if setup.failure and trace.messages and (first := trace.messages[0]).outcome == "failed":
            first.onnx_nodes = first.onnx_nodes or list(filter(None, [setup.failure.node]))
