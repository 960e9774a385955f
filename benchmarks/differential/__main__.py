"""How often `lint` and TensorRT agree on what is refused: `python -m benchmarks.differential FOLDER`.

By default the graphs are built here, with TensorRT-RTX, and so is what `fix` makes of them. For another release, run
this with --tensorrt to write the graphs, run build.py on them where that release is, and come back with --verdicts.
"""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path

import onnx

import kernelscope
from benchmarks.differential.build import build
from benchmarks.differential.graphs import Sketch


def write_graphs(folder: Path, seeds: Iterable[int]) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = {folder / f"{seed:04}.onnx": seed for seed in seeds}
    for path, seed in paths.items():
        onnx.save(Sketch(seed).model(), path)
    return list(paths)


def refusals(path: Path, tensorrt: str) -> list[str]:
    found = kernelscope.lint(path, tensorrt=tensorrt, parser=False).to_dict()["findings"]
    return [fault["id"] for fault in found if fault["severity"] == "refused"]


def disagreements(paths: Iterable[Path], verdicts: dict[str, str | None], tensorrt: str) -> list[str]:
    return [
        f"{path.name} ({onnx.load(path).doc_string}): lint says {said or 'builds'}, TensorRT {error or 'builds'}"
        for path in paths
        if bool(said := refusals(path, tensorrt)) != bool(error := verdicts[path.name])
    ]


def write_repairs(paths: Iterable[Path], tensorrt: str) -> list[Path]:
    """A graph that `fix` turns down gives no file."""
    written = []
    for path in paths:
        output = path.parent / "fixed" / path.name
        try:
            result = kernelscope.fix(path, output, measure=False, tensorrt=tensorrt, max_error="100000%")
            written += [output] if result.written else []
        except kernelscope.KernelscopeError as error:
            if "cannot be repaired" not in str(error):
                raise
    return written


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--graphs", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--tensorrt", default="rtx")
    parser.add_argument("--verdicts", type=Path, help="what build.py wrote")
    asked = parser.parse_args()
    paths = write_graphs(asked.folder, range(asked.first_seed, asked.first_seed + asked.graphs))
    if asked.tensorrt != "rtx" and not asked.verdicts:
        print(f"Now run `python build.py {asked.folder} verdicts.json` where TensorRT {asked.tensorrt} is.")
        return
    verdicts = json.loads(asked.verdicts.read_text()) if asked.verdicts else build(paths)
    wrong, refused = disagreements(paths, verdicts, asked.tensorrt), sum(bool(verdicts[path.name]) for path in paths)
    print(*wrong, f"TensorRT refused {refused} of {len(paths)}; lint agreed on {len(paths) - len(wrong)}.", sep="\n")
    if not asked.verdicts:
        repaired = build(write_repairs(paths, asked.tensorrt))
        failed = [f"fixed/{name}: {error}" for name, error in repaired.items() if error]
        print(*failed, f"fix wrote {len(repaired)}, and {len(repaired) - len(failed)} of them were built.", sep="\n")


if __name__ == "__main__":
    main()
