"""`surefoot.export`: the delivered policy, in forms that can be shipped."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from surefoot.core.errors import SurefootError, import_extra
from surefoot.deploy.policy import load
from surefoot.ensemble.delivery import read_delivery
from surefoot.ensemble.own import OwnVote
from surefoot.runs.files import read_tensors, write_atomically
from surefoot.runs.run import Run, RunLike
from surefoot.runs.writer import RunWriter, check_free


def export(
    run: RunLike,
    *,
    onnx: RunLike | None = None,
    copy: RunLike | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the delivered policy as one ONNX graph, as a run without its log, or as both.

    Args:
        run: The run's folder.
        onnx: The file for the graph. It needs the `onnx` extra.
        copy: The folder for a copy that `load` opens with no environment installed.
        overwrite: Replace a run in `copy`, or a file whose name does not end in `.onnx`.
    """
    if onnx is None and copy is None:
        raise SurefootError("Say what to write: `onnx` (--onnx FILE) or `copy` (--copy FOLDER).")
    stored = Run(run)
    file, folder = (None if path is None else Path(path).expanduser() for path in (onnx, copy))
    if file and file.exists() and (file.is_dir() or not (overwrite or file.suffix == ".onnx")):
        raise SurefootError(f"{file} exists and is no ONNX file. Name a file that ends in .onnx.")
    if folder and folder.resolve() == stored.path.resolve():
        raise SurefootError(f"{folder} is the run itself. Name another folder for the copy.")
    if folder:
        check_free(folder, overwrite)
    result: dict[str, Any] = {"run": str(stored.path)}
    model, facts = _graph(stored) if file else (b"", {})
    if folder:
        result |= {"copy": str(folder), "copy_bytes": _write_copy(stored, folder, overwrite)}
    if file:
        write_atomically(file, model)
        result |= {"onnx": str(file), "onnx_bytes": len(model)} | facts
    return result


def _graph(run: Run) -> tuple[bytes, dict[str, Any]]:
    delivery = read_delivery(run)
    if delivery and delivery.delivered and isinstance(delivery.ensemble.vote, OwnVote):
        raise SurefootError(
            "This ensemble has a vote of your own, which a graph cannot hold. "
            "Export a `copy`, or build the ensemble with a built-in vote."
        )
    policy = load(run)
    model = import_extra("surefoot.deploy.graph", "onnx").policy_graph(policy)
    return model.SerializeToString(), {
        "inputs": [value.name for value in model.graph.input],
        "outputs": [value.name for value in model.graph.output],
        "no_risk_reason": policy.no_risk_reason,
    }


def _write_copy(run: Run, folder: Path, overwrite: bool) -> int:
    note = "This is a copy for deployment. It has no log, so it cannot be trained on or rebuilt."
    manifest = replace(run.manifest, log=[], resume=None, notes=list(run.manifest.notes))
    if manifest.status == "training":
        fix = "train --resume" if run.manifest.resume else f"ensemble {run.path}"
        raise SurefootError(f"{run.path} is unfinished. Finish it first, with: surefoot {fix}")
    for file in manifest.files():
        read_tensors(run.path, file)  # a damaged run is refused before anything is written
    with RunWriter(folder, manifest, overwrite) as writer:
        for file in manifest.files():
            write_atomically(folder / file.path, (run.path / file.path).read_bytes())
        writer.note(note)
        writer.commit()
    return sum(file.size for file in manifest.files())
