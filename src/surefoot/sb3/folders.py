"""Which files belong together in what `CheckpointCallback`, RL Zoo or a script left behind."""

import re
from pathlib import Path

from surefoot.core.errors import BadFile, SurefootError
from surefoot.sb3.archives import MAX_DATA_BYTES, check_size
from surefoot.sb3.pickles import reading

MAX_MODELS = 10_000
_NUMBERED = re.compile(r"(.*)_(\d+)_steps")
_ZOO_CHANGES = r"^\W*(env_wrapper|vec_env_wrapper|frame_stack|env_kwargs)\W+(?!null)\w"


def model_zips(path: Path) -> list[Path]:
    """The model at `path`, with or without its suffix, or every model in that folder."""
    if not path.is_dir():
        return [path if path.exists() or path.suffix == ".zip" else Path(f"{path}.zip")]
    zips = sorted(path.glob("*.zip"))
    if not zips:
        raise SurefootError(
            f"{path} holds no .zip file. Name a saved model, the `save_path` of a "
            "CheckpointCallback, or one RL Zoo run such as logs/ppo/CartPole-v1_1."
        )
    if len(zips) > MAX_MODELS:
        raise BadFile(f"{path} is past the limit of {MAX_MODELS:,} zips. Copy some elsewhere.")
    return zips


def is_numbered(model: Path) -> bool:
    """Whether `CheckpointCallback` wrote this model, in the middle of a step."""
    return _NUMBERED.fullmatch(model.stem) is not None


def companion(model: Path, kind: str) -> Path | None:
    """The `vecnormalize` or `replay_buffer` pickle that was saved together with a model.

    A file without a step in its name was saved with the final model, and fits no other.
    """
    folder = model.parent
    if numbered := _NUMBERED.fullmatch(model.stem):
        places = [folder / f"{numbered[1]}_{kind}_{numbered[2]}_steps.pkl"]
    else:
        places = [folder / model.stem / f"{kind}.pkl", folder / f"{model.stem}_{kind}.pkl"]
        finals = (p for p in folder.glob("*.zip") if not is_numbered(p) and p.stem != "best_model")
        if [next(finals, None), next(finals, None)] == [model, None]:
            spellings = kind, kind.replace("vec", "vec_")
            places += [folder / f"{name}.pkl" for name in spellings]
    return next((place for place in places if place.is_file()), None)


def zoo_changes(folder: Path) -> list[str]:
    """The settings by which an RL Zoo run changed its environment.

    Zoo's YAML names Python objects, so it is searched as text and never loaded.
    """
    found = []
    for path in (*folder.glob("*/config.yml"), *folder.glob("*/args.yml")):
        with reading(path):
            check_size(path, MAX_DATA_BYTES)
            entries = re.split(r"\n(?=[- ] - - |\w)", path.read_text("utf-8"))
        found += [match[1] for entry in entries if (match := re.match(_ZOO_CHANGES, entry))]
    return found
