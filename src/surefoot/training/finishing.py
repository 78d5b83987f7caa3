"""What follows training: the ensemble, then the closing episodes. Each ends in a commit."""

from surefoot.core.progress import Tell
from surefoot.core.settings import Settings
from surefoot.deploy.evaluate import closing_comparison
from surefoot.ensemble.build import Reserve, deliver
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
        reserved = within(reserved, settings.steps - writer.run.steps)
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
