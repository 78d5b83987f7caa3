"""What follows training: the ensemble, then the closing episodes. Each ends in a commit."""

from surefoot.core.progress import Tell
from surefoot.core.settings import Settings
from surefoot.deploy.evaluate import closing_comparison
from surefoot.ensemble.build import Reserve, deliver
from surefoot.ensemble.delivery import steps_to_keep_risk
from surefoot.envs import known
from surefoot.envs.simulator import Simulator
from surefoot.report.writing import leave_report
from surefoot.runs.run import Run
from surefoot.runs.writer import RunWriter
from surefoot.training.budget import within
from surefoot.training.journal import journaled


def finish(
    writer: RunWriter, settings: Settings, simulator: Simulator, reserved: Reserve, tell: Tell
) -> Run:
    """Take a run through the stages that it has not yet completed."""
    if writer.manifest.status == "training":
        tell("Building the ensemble", 0, 1)
        least = steps_to_keep_risk(writer.manifest, settings)
        reserved = within(reserved, settings.steps - writer.run.steps, least)
        _note_other_endings(writer, simulator)
        with journaled(simulator, writer) as kept:
            deliver(writer, settings, kept, reserved, settings.seed)
            writer.manifest.status = "trained"
            writer.commit()
        tell("Building the ensemble", 1, 1)
    with journaled(simulator, writer) as kept:
        if settings.eval_episodes:
            tell("Fresh episodes", 0, settings.eval_episodes)
            closing_comparison(writer, kept, settings.eval_episodes, settings.seed)
            tell("Fresh episodes", settings.eval_episodes, settings.eval_episodes)
        writer.manifest.status = "complete"
        writer.commit()
    leave_report(writer.run, settings.tensorboard)
    return Run(writer.path)


def _note_other_endings(writer: RunWriter, simulator: Simulator) -> None:
    if (
        not isinstance(simulator.failure, known.InnerRule)
        or simulator.failure.rule != known.terminated
    ):
        return
    if any((rows.terminated & ~rows.failed).any() for rows in writer.run.pieces()):
        writer.note(
            "A wrapper ended some episodes, and only the simulator's own terminations count as "
            "failures. If the wrapper's are failures too, pass failure='terminated'."
        )
