"""`surefoot.export`: the delivered policy, in forms that can be shipped."""

from pathlib import Path

from msgspec.structs import replace

from surefoot.core.errors import SurefootError, import_extra
from surefoot.core.results import Exported
from surefoot.ensemble.delivery import read_delivery
from surefoot.ensemble.voting import OwnVote
from surefoot.policies.policy import load
from surefoot.runs.files import read_tensors, write_atomically
from surefoot.runs.ownership import check_free
from surefoot.runs.run import Run, RunLike
from surefoot.runs.trees import to_tensors
from surefoot.runs.writer import RunWriter
from surefoot.safety.risk import read_risk_model


def export(
    run: RunLike,
    *,
    onnx: RunLike | None = None,
    copy: RunLike | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write the delivered policy as one ONNX graph, as a run without its log, or as both.

    Args:
        run: The run's folder.
        onnx: The file for the graph. It needs the `onnx` extra.
        copy: The folder for a copy that `load` opens with no environment installed.
        overwrite: Replace a run in `copy`, or a file in `onnx` that is no graph of Surefoot's.
    """
    if onnx is None and copy is None:
        raise SurefootError("Say what to write: `onnx` (--onnx FILE) or `copy` (--copy FOLDER).")
    stored = Run(run)
    file, folder = (None if path is None else Path(path).expanduser() for path in (onnx, copy))
    if file and file.exists() and (file.is_dir() or not (overwrite or _is_our_graph(file))):
        raise SurefootError(
            f"{file} exists and is no ONNX file that Surefoot wrote. Name another file."
        )
    if folder and folder.resolve() == stored.path.resolve():
        raise SurefootError(f"{folder} is the run itself. Name another folder for the copy.")
    if folder:
        check_free(folder, overwrite)
    result: Exported = {"run": str(stored.path)}
    model, facts = _graph(stored) if file else (b"", Exported())
    if folder:
        result |= {"copy": str(folder), "copy_bytes": _write_copy(stored, folder, overwrite)}
    if file:
        write_atomically(file, model)
        result |= {"onnx": str(file), "onnx_bytes": len(model), **facts}
    return result


def _is_our_graph(file: Path) -> bool:
    onnx = import_extra("onnx", "onnx")
    try:
        graph = onnx.load_from_string(file.read_bytes()).graph
    except import_extra("google.protobuf.message", "onnx").DecodeError:
        return False
    return {"action", "member"} <= {value.name for value in graph.output}


def _graph(run: Run) -> tuple[bytes, Exported]:
    delivery = read_delivery(run)
    if delivery and delivery.delivered and isinstance(delivery.ensemble.vote, OwnVote):
        raise SurefootError(
            "This ensemble has a vote of your own, which a graph cannot hold. "
            "Export a `copy`, or build the ensemble with a built-in vote."
        )
    policy = load(run)
    model = import_extra("surefoot.policies.graph", "onnx").policy_graph(policy)
    return model.SerializeToString(), {
        "inputs": [value.name for value in model.graph.input],
        "outputs": [value.name for value in model.graph.output],
        "no_risk_reason": policy.no_risk_reason,
    }


def _write_copy(run: Run, folder: Path, overwrite: bool) -> int:
    note = "This is a copy for deployment. It has no log, so it cannot be trained on or rebuilt."
    manifest = replace(
        run.manifest, log=[], data=[], resume=None, guard=None, notes=[*run.manifest.notes]
    )
    if manifest.status == "training" and not manifest.kept:
        fix = "train --resume" if run.manifest.resume else f"ensemble {run.path}"
        raise SurefootError(f"{run.path} is unfinished. Finish it first, with: surefoot {fix}")
    for file in manifest.files():
        read_tensors(run.path, file)  # a damaged run is refused before anything is written
    risk_model = read_risk_model(run)  # completed from the log, if it is of format 1
    if manifest.kept:  # the copy is of the finished run that is being extended
        manifest.status = "complete"
    with RunWriter(folder, manifest, overwrite) as writer:
        for file in manifest.files():
            writer.put(file, (run.path / file.path).read_bytes())
        if risk_model:
            manifest.guard = writer.store("policy/guard", to_tensors(risk_model))
        writer.note(note)
        writer.commit()
    return sum(file.size for file in manifest.files())
