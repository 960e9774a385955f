"""The way into `fix`. The onnx packages are imported only once the model is known to be readable."""

from pathlib import Path

from kernelscope.graph import loading
from kernelscope.model import runfolder
from kernelscope.model.fix import Fix
from kernelscope.model.structure import Structure
from kernelscope.report import documents, html
from kernelscope.support.files import shown_path, write_atomically
from kernelscope.workflows.fixing.request import FixRequest


def fix(asked: FixRequest) -> tuple[Fix, Structure]:
    """The structure is that of the model before its placement is edited."""
    loading.require(asked.build.model)
    from kernelscope.workflows.fixing import measured, static

    result, job = (measured if asked.measure else static).fix(asked)
    structure = job.normalized.net.structure
    if result.run_folder:
        folder, result.run_folder = Path(result.run_folder), shown_path(Path(result.run_folder))
        write_atomically(folder / runfolder.FIX, documents.as_json(result))
        write_atomically(folder / runfolder.REPORT, html.render_model(result, structure))
    return result, structure
