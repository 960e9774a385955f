"""Serves batches of many shapes from an engine with several profiles. It shares no code with kernelscope.

    python serve_shapes.py wide FOLDER model.onnx       builds plain FP16 with one profile over all the batches
    python serve_shapes.py printed FOLDER               builds the profiles of fix.json's command, and runs their ends
    python serve_shapes.py race FOLDER                  times both engines on every batch, and saves their outputs

workload_table.py fills FOLDER, and reads the JSON that each stage leaves there. It needs tensorrt, pycuda and numpy.
"""

import argparse
import json
import shlex
import shutil
import statistics
import subprocess
from pathlib import Path

import numpy as np
import pycuda.driver as cuda
import tensorrt as trt
from time_and_run import LAUNCHES, LOGGER, TYPES, Engine

ENDS, ROUNDS = ("min", "opt", "max"), 3


def load(folder):
    return [dict(np.load(file)) for file in sorted(folder.glob("*.npz"))]


def build(path, profiles, sources, *, int8=False, level=None, timings=None):
    builder = trt.Builder(LOGGER)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
    parser, config = trt.OnnxParser(network, LOGGER), builder.create_builder_config()
    if not parser.parse_from_file(str(path)):
        raise SystemExit(f"{path} could not be parsed")
    for flag in [trt.BuilderFlag.FP16] + [trt.BuilderFlag.INT8] * int8:
        config.set_flag(flag)
    if sources:
        config.set_tactic_sources(sum(1 << int(getattr(trt.TacticSource, name)) for name in sources.split(",")))
    if level is not None:
        config.builder_optimization_level = int(level)
    if timings and Path(timings).is_file():
        config.set_timing_cache(cache := config.create_timing_cache(Path(timings).read_bytes()), True)  # noqa: F841
    for ends in profiles:
        profile = builder.create_optimization_profile()
        for name in ends["opt"]:
            profile.set_shape(name, *(ends[end][name] for end in ENDS))
        config.add_optimization_profile(profile)
    if (plan := builder.build_serialized_network(network, config)) is None:
        raise SystemExit(f"{path} did not build")
    return bytes(plan)


class Server(Engine):
    """It follows `fix`'s account: the first profile with room, and padding up to that profile's least shapes."""

    def __init__(self, plan, profiles, padding=None):
        self.runtime, self.profiles, self.padding = trt.Runtime(LOGGER), profiles, padding or {}
        self.engine = engine = self.runtime.deserialize_cuda_engine(plan)
        self.context, self.stream, self.profile = engine.create_execution_context(), cuda.Stream(), 0
        self.context.nvtx_verbosity = trt.ProfilingVerbosity.NONE
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self.inputs = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self.outputs = [name for name in names if name not in self.inputs]
        self.host, self.device = {}, {}

    def _allocate(self, name, shape):
        self.host[name] = cuda.pagelocked_zeros(shape, np.dtype(TYPES[self.engine.get_tensor_dtype(name).name]))
        self.device[name] = cuda.mem_alloc(self.host[name].nbytes)
        self.context.set_tensor_address(name, int(self.device[name]))

    def run_in(self, index, batch):
        if index != self.profile and self.context.set_optimization_profile_async(index, self.stream.handle) is False:
            raise RuntimeError(f"profile {index} was refused")
        self.profile = index
        self.stream.synchronize()
        for name in self.inputs:
            if not self.context.set_input_shape(name, batch[name].shape):
                raise RuntimeError(f"profile {index} refused {batch[name].shape}")
            self._allocate(name, batch[name].shape)
        for name in self.outputs:
            self._allocate(name, tuple(self.context.get_tensor_shape(name)))
        return self.infer(batch)[self.outputs[0]]

    def serve(self, batch):
        name = self.inputs[0]
        rows, length = batch[name].shape
        index = next(
            at for at, ends in enumerate(self.profiles) if np.all(np.less_equal((rows, length), ends["max"][name]))
        )
        more_rows, more = np.maximum(np.subtract(self.profiles[index]["min"][name], (rows, length)), 0)
        if more:
            fill = self.padding["values"]
            batch = {key: np.pad(one, [(0, 0), (0, more)], constant_values=fill[key]) for key, one in batch.items()}
        if more_rows:
            assert self.padding["rows"]
            batch = {key: np.concatenate([one, one[:1].repeat(more_rows, 0)]) for key, one in batch.items()}
        return self.run_in(index, batch)[:rows]

    def enqueued_milliseconds(self):
        start, end = cuda.Event(), cuda.Event()
        self.enqueue()
        start.record(self.stream)
        for _ in range(LAUNCHES):
            self.enqueue()
        end.record(self.stream)
        end.synchronize()
        return end.time_since(start) / LAUNCHES


def wide(options):
    profiles = json.loads((options.folder / "wide-profile.json").read_text())
    (options.folder / "wide.engine").write_bytes(build(options.model, profiles, options.tactic_sources))
    return profiles


def parse(command):
    """The options of trtexec's command, and its profiles, whether it has --profile or is several commands."""
    flags, profiles = {}, []
    for flag, _, value in (word.partition("=") for word in shlex.split(command)):
        flags[flag] = value
        if flag.endswith("Shapes"):
            profiles += [{}] * (flag == "--minShapes")
            entries = (entry.rpartition(":") for entry in value.split(","))
            profiles[-1][flag[2:5]] = {name: list(map(int, sizes.split("x"))) for name, _, sizes in entries}
    return flags, profiles


def by_polygraphy(command, folder):
    """The very command that `fix` printed. None where it is trtexec's, or Polygraphy is not installed."""
    if not (command and shutil.which("polygraphy")):
        return None
    subprocess.run(words := shlex.split(command), check=True, cwd=folder)
    return (folder / words[-1].removeprefix("--output=")).read_bytes()


def printed(options):
    """The inputs and outputs at each end are saved, to be held against the float model's."""
    result = json.loads((options.folder / "fix.json").read_text())
    flags, profiles = parse(result["build_command"])
    as_printed = by_polygraphy(result["one_engine_command"], options.folder)
    plan = as_printed or build(
        options.folder / Path(flags["--onnx"]).name,
        profiles,
        options.tactic_sources,
        int8="--int8" in flags,
        level=flags.get("--builderOptimizationLevel"),
        timings=options.folder / "run/fixed.timing.cache" if "--timingCacheFile" in flags else None,
    )
    (options.folder / "printed.engine").write_bytes(plan)
    server, whole = Server(plan, profiles), dict(np.load(options.folder / "largest.npz"))
    (options.folder / "ends").mkdir(exist_ok=True)
    for index, ends in enumerate(profiles):
        for end in ("min", "max"):
            batch = {name: whole[name][:rows, :length] for name, (rows, length) in ends[end].items()}
            np.savez(options.folder / f"ends/{index}-{end}.npz", output=server.run_in(index, batch), **batch)
    return {"profiles": profiles, "are_the_results": profiles == result["profiles"], "by_polygraphy": bool(as_printed)}


def race(options):
    """Where `fix` had no time to build its model, the printed command's engine stands in."""
    folder, result = options.folder, json.loads((options.folder / "fix.json").read_text())
    fixed = next(file for file in (folder / "run/fixed.engine", folder / "printed.engine") if file.exists())
    servers = {
        "fp16": Server((folder / "wide.engine").read_bytes(), json.loads((folder / "wide-profile.json").read_text())),
        "fixed": Server(fixed.read_bytes(), result["profiles"], result["padding"]),
    }
    for name, server in servers.items():
        for part in ("passages", "sentences"):
            np.save(folder / f"{name}-{part}.npy", np.concatenate(list(map(server.serve, load(folder / part)))))
    rows = []
    for batch in load(folder / "passages"):
        rows.append(row := {"shape": list(next(iter(batch.values())).shape)})
        for server in servers.values():
            server.serve(batch)
            server.capture()
        for way, timer in (("graph", Server.milliseconds), ("enqueue", Server.enqueued_milliseconds)):
            rounds = [{name: timer(server) for name, server in servers.items()} for _ in range(ROUNDS)]
            row[way] = {name: round(statistics.median(times[name] for times in rounds), 4) for name in servers}
    return {"gpu": cuda.Device(0).name(), "tensorrt": trt.__version__, "engine": fixed.name, "batches": rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    stages = {stage.__name__: stage for stage in (wide, printed, race)}
    parser.add_argument("stage", choices=stages)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("--tactic-sources", default="")
    options = parser.parse_args()
    cuda.init()
    context = cuda.Device(0).retain_primary_context()
    context.push()
    try:
        (options.folder / f"{options.stage}.json").write_text(json.dumps(stages[options.stage](options)))
    finally:
        context.pop()


if __name__ == "__main__":
    main()
