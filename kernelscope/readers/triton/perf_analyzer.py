"""perf_analyzer's account of a request. Of its parts, only "compute infer" is the engine's."""

import re

from kernelscope.model.results import Served, Timing
from kernelscope.model.results import Source as SourceName
from kernelscope.model.trace import Trace
from kernelscope.readers.excerpts import Excerpt
from kernelscope.readers.text.source import Source

FORMAT = "perf-analyzer"
_MARK = re.compile(r"Avg request latency\W+\d+ usec|Inferences/Second vs\. Client|Concurrency: \d+, throughput: ")
_LOAD = re.compile(r"Request (concurrency|[Rr]ate): (\d{1,9})")
_COMPOSING = re.compile(r"\s*([\w.-]+), version: ?\d*\s*$")
_REQUEST = re.compile(r"Avg request latency\W+(\d{1,12}) usec")
_PART = re.compile(r"(queue|compute input|compute infer|compute output) (\d{1,12}) usec")
NOT_GPU_TIME = (
    "The time is Triton's mean for compute infer. It includes the launches, and covers a whole batch where the server "
    "joins requests. trtexec gives the engine's own."
)


def sniff(head: str) -> bool:
    return bool(_MARK.search(head))


def read(source: Source) -> list[Trace]:
    """One trace for each load, and for each model of an ensemble."""
    traces, load, model = [], "", ""
    for line in source.lines():
        if found := _LOAD.search(line):
            load, model = f"{found[1].lower()} {found[2]}", ""
        elif found := _COMPOSING.match(line):
            model = found[1]
        elif found := _REQUEST.search(line):
            parts = {name: int(figure) / 1000 for name, figure in _PART.findall(line)}
            if (infer_ms := parts.get("compute infer")) and (request_ms := int(found[1]) / 1000) >= infer_ms:
                moved = parts.get("compute input", 0), parts.get("compute output", 0)
                traces.append(
                    Trace(
                        name=", ".join(filter(None, (model, load))),
                        sources=[SourceName(source.path.name, FORMAT)],
                        timing=Timing(mean_ms=infer_ms, median_ms=infer_ms),
                        served=Served(request_ms=request_ms, queue_ms=parts.get("queue", 0), copies_ms=sum(moved)),
                        host_latency_ms=request_ms,
                        warnings=[NOT_GPU_TIME],
                    )
                )
    if not traces:
        raise Excerpt(
            source,
            "is the output of Triton's perf_analyzer, without the server's time for compute infer",
            "Only that part is the engine's. Give the server's figures too, or time the engine with trtexec.",
        )
    if len(traces) == 1:
        traces[0].name = ""
    return traces
