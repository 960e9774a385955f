"""One call of `kernelscope.fix` on an embedder that serves many shapes, checked by code that shares nothing with it.

    python -m benchmarks.gpu.workload_table TASK RESULTS [--module FOLDER] [--only STAGE...]

TASK holds model.onnx, and calibration.npz and test.npz with padded `input_ids` and `attention_mask`. With --module,
`fix` gets the PyTorch model of that Hugging Face folder in place of the file. Sentences are joined into passages, in
batches whose rows and lengths are drawn evenly from 1 to 32 and from 8 to 256. The stages are:

    search    `fix` on the calibration batches, while the plain FP16 engine is built with one wide profile
    printed   the printed command's profiles are built, and run at their ends
    race      both engines serve other batches, of the test sentences. It wants the GPU to itself.
    sample    `profile` of a small network at three shapes, into RESULTS/shapes, compressed for sample_traces/

Each call ends by writing RESULTS/row.json from the stages that have run so far.
"""

import argparse
import json
import lzma
import os
import shutil
import subprocess
import sys
import time
import traceback
from pathlib import Path

import numpy as np

from benchmarks.gpu.task_table import FIGURES, TRIAL_FIGURES, float_session

INPUTS = ("input_ids", "attention_mask")
LEAST, USUAL, MOST = (1, 8), (16, 128), (32, 256)
NEIGHBOURS, MAX_DROP = 10, 0.08
SAMPLE_SHAPES = ("x:1x64x56x56@0.5", "x:4x64x56x56@0.3", "x:32x64x56x56@0.2")


def sentences(file):
    with np.load(file) as data:
        return [ids[mask > 0] for ids, mask in zip(data[INPUTS[0]], data[INPUTS[1]], strict=True)]


def padded(texts):
    ids = np.zeros((len(texts), max(LEAST[1], *map(len, texts))), "i8")
    for row, text in zip(ids, texts, strict=True):
        row[: len(text)] = text
    mask = np.arange(ids.shape[1]) < np.array([[len(text)] for text in texts])
    return dict(zip(INPUTS, (ids, mask.astype("i8")), strict=True))


def passage(texts, length, random):
    """Whole sentences, between one pair of the tokens that open and close a text."""
    inner = np.concatenate([texts[at][1:-1] for at in random.integers(len(texts), size=length)])
    return np.concatenate([texts[0][:1], inner[: length - 2], texts[0][-1:]])


def batches(texts, number, seed):
    """The first passage of each sets its length, and the others are from half as long."""
    random = np.random.default_rng(seed)
    for rows, length in random.integers(LEAST, np.add(MOST, 1), (number, 2)):
        lengths = [length, *random.integers(length // 2, length + 1, rows - 1)]
        yield padded([passage(texts, own, random) for own in lengths])


def _save(folder, several):
    folder.mkdir(exist_ok=True)
    for number, batch in enumerate(several):
        np.savez(folder / f"{number:04}.npz", **batch)


def prepare(options):
    texts, random = sentences(options.task / "test.npz"), np.random.default_rng(2)
    starts = np.cumsum(random.integers(LEAST[0], MOST[0] + 1, len(texts)))
    groups = np.split(np.arange(len(texts)), starts[starts < len(texts)])
    _save(options.results / "sentences", (padded([texts[at] for at in group]) for group in groups))
    _save(options.results / "passages", batches(texts, 2 * options.batches, 1))
    np.savez(options.results / "largest.npz", **padded([passage(texts, MOST[1], random) for _ in range(MOST[0])]))
    ends = {end: dict.fromkeys(INPUTS, shape) for end, shape in (("min", LEAST), ("opt", USUAL), ("max", MOST))}
    (options.results / "wide-profile.json").write_text(json.dumps([ends]))


def _serve(options, stage, *more):
    command = [options.python, Path(__file__).with_name("serve_shapes.py"), stage, options.results, *more]
    return subprocess.Popen([*command, "--tactic-sources", options.tactic_sources or ""])


def _wait(process):
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, process.args)


def _module(folder):
    import torch
    from transformers import AutoModel

    class Embedder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = AutoModel.from_pretrained(folder).half().float()  # as the task's file was exported

        def forward(self, input_ids, attention_mask):
            tokens = self.model(input_ids, attention_mask)[0] * attention_mask[..., None]
            return tokens.sum(1) / attention_mask.sum(1, keepdim=True)

    return Embedder().eval()


def search(options):
    import kernelscope

    shutil.rmtree(options.results / "run", ignore_errors=True)
    model = _module(options.module) if options.module else options.task / "model.onnx"
    with _serve(options, "wide", options.task / "model.onnx"):
        began = time.monotonic()
        result = kernelscope.fix(
            model,
            options.results / "fixed.onnx",
            calib=list(batches(sentences(options.task / "calibration.npz"), options.batches, 0)),
            min_shapes=dict.fromkeys(INPUTS, LEAST),
            max_shapes=dict.fromkeys(INPUTS, MOST),
            metric="neighbours",
            max_drop=MAX_DROP,
            time_limit=options.time_limit,
            cuda_graph=options.cuda_graph,
            duration=0.5,
            tactic_sources=options.tactic_sources,
            run=options.results / "run",
            max_builds=options.max_builds,
            max_profiles=options.max_profiles,
        )
        minutes = (time.monotonic() - began) / 60
        document = result.to_dict() | {"minutes_of_the_call": round(minutes, 2)}
        (options.results / "fix.json").write_text(json.dumps(document))
        print(result)


def printed(options):
    _wait(_serve(options, "printed"))


def race(options):
    _wait(_serve(options, "race"))


def _small_network(path):
    from onnx import TensorProto, helper, numpy_helper, save

    random, nodes, weights, last = np.random.default_rng(0), [], [], "x"
    for at in range(6):
        weights.append(numpy_helper.from_array(random.standard_normal((64, 64, 3, 3), "f4") / 17, f"weight{at}"))
        nodes.append(helper.make_node("Conv", [last, f"weight{at}"], [f"conv{at}"], f"/{at}/Conv", pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"conv{at}"], [last := f"relu{at}"], f"/{at}/Relu"))
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 64, 56, 56]) for name in ("x", last))
    graph = helper.make_graph(nodes, "small", [x], [y], weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def sample(options):
    shutil.rmtree(folder := options.results / "shapes", ignore_errors=True)
    _small_network(model := options.results / "small.onnx")
    command = [sys.executable, "-m", "kernelscope", "profile", model, "-o", folder, "--duration", "0.3"]
    command += [word for shape in SAMPLE_SHAPES for word in ("--shapes", shape)]
    command += ["--tactic-sources", options.tactic_sources] if options.tactic_sources else []
    subprocess.run([*command, "--inferences", "5"], check=True)
    (folder / "report.html").unlink()
    for file in [file for name in ("trace.sqlite", "layers.json", "graph.json") for file in folder.glob(f"*/{name}")]:
        file.with_name(f"{file.name}.xz").write_bytes(lzma.compress(file.read_bytes()))
        file.unlink()


def _unit(embeddings):
    values = np.asarray(embeddings, "f8")
    return values / np.linalg.norm(values, axis=1, keepdims=True)


def neighbours_kept(found, expected):
    def nearest(embeddings):
        likeness = _unit(embeddings) @ _unit(embeddings).T
        np.fill_diagonal(likeness, -np.inf)
        return np.argsort(-likeness, 1)[:, :NEIGHBOURS]

    pairs = zip(nearest(found), nearest(expected), strict=True)
    return float(np.mean([len(set(mine) & set(theirs)) for mine, theirs in pairs])) / NEIGHBOURS


def _float_model(options):
    session = float_session(options.task / "model.onnx")
    return lambda file: session.run(None, {name: np.load(file)[name] for name in INPUTS})[0]


def _read(file):
    return json.loads(file.read_text()) if file.exists() else {}


def row(options):
    folder, embed = options.results, _float_model(options)
    result, raced = _read(folder / "fix.json"), _read(folder / "race.json")
    more = ("minutes_of_the_call", "profiles", "padding", "memory_bytes", "fp16_memory_bytes")
    found = {key: result.get(key) for key in (*FIGURES, *more)} | {
        key: raced.get(key) for key in ("gpu", "tensorrt", "engine")
    }
    found["from_a_module"] = bool(options.module)
    found["trials"] = [{key: trial[key] for key in (*TRIAL_FIGURES, "failure")} for trial in result.get("trials", ())]
    found["printed_profiles_are_the_results"] = _read(folder / "printed.json").get("are_the_results")
    found["printed_by_polygraphy"] = _read(folder / "printed.json").get("by_polygraphy")
    found["least_cosine_at_each_end"] = {
        file.stem: round(float((_unit(np.load(file)["output"]) * _unit(embed(file))).sum(1).min()), 5)
        for file in sorted(folder.glob("ends/*.npz"))
    }
    for way in ("graph", "enqueue") if raced else ():
        mean = {name: float(np.mean([one[way][name] for one in raced["batches"]])) for name in ("fp16", "fixed")}
        found[way] = {f"{name}_ms": round(value, 4) for name, value in mean.items()}
        found[way]["speedup"] = round(mean["fp16"] / mean["fixed"], 3)
    for part in ("sentences", "passages") if raced else ():
        expected = np.concatenate(list(map(embed, sorted((folder / part).glob("*.npz")))))
        kept = {name: neighbours_kept(np.load(folder / f"{name}-{part}.npy"), expected) for name in ("fp16", "fixed")}
        found[f"neighbours_of_{part}"] = {name: round(share, 4) for name, share in kept.items()}
    return found


STAGES = {stage.__name__: stage for stage in (search, printed, race, sample)}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", type=lambda text: Path(text).absolute())
    parser.add_argument("results", type=lambda text: Path(text).absolute())
    parser.add_argument("--module", type=lambda text: Path(text).absolute(), help="a Hugging Face model's folder")
    parser.add_argument("--only", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--python", default=os.environ.get("KERNELSCOPE_PYTHON", sys.executable), help="with TensorRT")
    parser.add_argument("--tactic-sources")
    parser.add_argument("--time-limit", default="10m")
    parser.add_argument("--no-cuda-graph", dest="cuda_graph", action="store_false", help="in the search")
    parser.add_argument("--max-builds", type=int)
    parser.add_argument("--max-profiles", type=int)
    parser.add_argument("--batches", type=int, default=32, help="for calibration; the race has twice as many")
    options, failed = parser.parse_args(arguments), False
    options.results.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("KERNELSCOPE_PYTHON", options.python)
    os.chdir(options.results)  # the printed commands are run there
    prepare(options)
    for name in options.only:
        try:
            STAGES[name](options)
        except Exception:  # the other stages are still worth having
            traceback.print_exc()
            failed = True
    print(text := json.dumps(row(options)))
    (options.results / "row.json").write_text(text + "\n")
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
