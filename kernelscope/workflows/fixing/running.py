"""The way into `fix`. The onnx packages are imported only once the model is known to be readable."""

from pathlib import Path

from kernelscope.graph import loading
from kernelscope.model import runfolder
from kernelscope.model.fix import Fix
from kernelscope.model.structure import Structure
from kernelscope.report import documents, html
from kernelscope.support.files import shown_path, write_atomically
from kernelscope.workflows.fixing.clock import Clock
from kernelscope.workflows.fixing.request import FixRequest


def fix(asked: FixRequest) -> tuple[Fix, Structure]:
    """The structure is that of the model before its placement is edited."""
    clock = Clock(asked.time_limit_s)
    loading.require(asked.build.model)
    from kernelscope.graph.ir import files
    from kernelscope.workflows.fixing import outcome

    with files.handling(asked.build.model):
        result, structure = outcome.reach(asked, clock)
    if result.run_folder:
        folder, result.run_folder = Path(result.run_folder), shown_path(Path(result.run_folder))
        write_atomically(folder / runfolder.FIX, documents.as_json(result))
        write_atomically(folder / runfolder.REPORT, html.render_model(result, structure))
    return result, structure
