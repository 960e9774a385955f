"""The table in docs/performance.md: what `fix` delivers, beside other placements built and timed in the same run.

    python -m benchmarks.gpu.fix_table MODELS RESULTS resnet-inputs senet-fp32 vit ...

MODELS holds FAMILY-PLACEMENT.onnx, and the float models of export_models.py. Each row is added to RESULTS/table.jsonl.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelscope.capture import engines, machine, model, plan
from kernelscope.capture.runner import EngineRunner
from kernelscope.model.options import parse
from kernelscope.model.requests import FixRequest
from kernelscope.model.variant import Variant
from kernelscope.search.backends.measured import timed
from kernelscope.workflows.fixing import running

RIVALS = {
    "resnet": ["modelopt", "linked"],
    "senet": ["modelopt"],
    "yolo": ["modelopt"],
    "bert": ["modelopt", "kernelscope"],
}
"""Model Optimizer's placement, and the fastest known one where that is another."""


def noise(path, target):
    """These models have random weights, and their own scales were calibrated on such noise."""
    random = np.random.default_rng(1)
    np.savez(target, **{spec.name: random.standard_normal(spec.shape, "f4") for spec in model.read(path).inputs})
    return target


def race(asked, files, folder):
    """The engines that `fix` built come from its cache, so the one that is timed is the one that it delivered."""
    found = machine.require(asked)
    asked = replace(asked, timing_cache=engines.shared_timing_cache(found))
    planned, built = [], {}
    for name, path in files.items():
        read = model.read(path)
        precision = "int8" if read.quantized and name != "fp16" else "fp16"
        recipe = plan.recipe_for(asked, read, precision, found.gpu, found.tensorrt)
        shapes, _ = model.shapes_for(read, asked, None)
        built[name] = engines.obtain(asked, read, recipe, shapes, found, name, folder / name / "build.log")
        variant = Variant(precision=precision, cuda_graph=True)
        planned.append(plan.Planned(name, variant, recipe, shapes, () if name == "fp16" else ("fp16",)))
    found.worker.close()
    return {
        record.name: timed(record)._asdict() for record in EngineRunner(asked, found, folder).measure(planned, built)
    }


def row(name, options):
    path, folder = options.models / f"{name}.onnx", options.results / name
    folder.mkdir(parents=True)
    family = name.partition("-")[0]
    given = {
        "calib": noise(path, options.models / f"{name}.npz"),
        "cuda_graph": True,
        "duration": 1.0,
        "tactic_sources": options.tactic_sources,
        "optimization_level": options.optimization_level,
        "max_builds": options.max_builds,
    }
    asked = parse(FixRequest, given, model=path, output=folder / "fixed.onnx", run_folder=folder / "run")
    result, _ = running.fix(asked)
    print(result.verdict, flush=True)
    rivals = {rival: options.models / f"{family}-{rival}.onnx" for rival in RIVALS.get(family, ())}
    figures = ("status", "fp16_ms", "original_ms", "fixed_ms", "fixed_error", "minutes", "gpu", "tensorrt")
    return {
        "model": name,
        "optimization_level": options.optimization_level,
        "builds": len(result.trials),
        "reused": len(result.trials) - result.builds,
        "build_minutes": round(sum(trial.build_s or 0 for trial in result.trials) / 60, 1),
        **{figure: getattr(result, figure) for figure in figures},
        "race": race(asked.engines, {"fp16": path, "fixed": folder / "fixed.onnx", **rivals}, folder / "race")
        if rivals
        else {},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--tactic-sources")
    parser.add_argument("--optimization-level", type=int)
    parser.add_argument("--max-builds", type=int, default=12)
    options = parser.parse_args()
    for name in options.names:
        line = json.dumps(row(name, options))
        with (options.results / "table.jsonl").open("a") as table:
            print(line, file=table)
        print(line, flush=True)


if __name__ == "__main__":
    main()
