"""A transformers, sentence-transformers or timm checkpoint as a model's folder. PyTorch runs in a child."""

import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

from oarlock.backends.cache_folders import PRIVATE
from oarlock.backends.one_shot import ChildFailed, started
from oarlock.errors import LoadError, SetupError

_PACKAGES = ("torch", "transformers", "timm", "sentence_transformers")
_SETTINGS, _WEIGHTS = (".json", ".txt", ".model"), ".safetensors"
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


def is_checkpoint(files: Iterable[PurePosixPath]) -> bool:
    names = set(files)
    has_settings = bool(names & {PurePosixPath("config.json"), PurePosixPath("modules.json")})
    return has_settings and any(name.suffix in (_WEIGHTS, *_PICKLES) for name in names)


def needed_files(source: str, files: Iterable[PurePosixPath]) -> list[PurePosixPath]:
    """Neither code nor pickles are among them, so the libraries cannot run any. Raises `SetupError`."""
    # A module has a folder such as 2_Dense. Other folders hold other formats, or a training's earlier steps.
    own = [
        name
        for name in files
        if len(name.parts) == 1 or (name.parts[0][0].isdigit() and len(name.parts) == 2)
    ]
    safe = {name.parent for name in own if name.suffix == _WEIGHTS}
    if pickle := next((name for name in own if name.suffix in _PICKLES and name.parent not in safe), None):
        raise SetupError(
            f"{source} has weights only as a pickle ({pickle}), which can run code when it is opened; "
            "save them as safetensors first."
        )
    if not all(map(find_spec, _PACKAGES)):
        raise SetupError(
            f"{source} is a PyTorch checkpoint, which must be exported first. In Oarlock's source folder, "
            f"run pip install '.[export]', and then oarlock export {shlex.quote(source)} -o FOLDER"
        )
    return [name for name in own if name.suffix in (*_SETTINGS, _WEIGHTS)]


@contextmanager
def exporting(
    source: str, files: Mapping[PurePosixPath, Path], folder: Path
) -> Iterator[Callable[[Callable[[str], None]], object]]:
    """Yields `wait(on_stage)`, which blocks until `folder` is filled, or raises `LoadError`."""
    with tempfile.TemporaryDirectory(prefix=PRIVATE, dir=folder.parent) as scratch:
        checkpoint = Path(scratch, "checkpoint")
        for name, path in files.items():
            (checkpoint / name).parent.mkdir(parents=True, exist_ok=True)
            (checkpoint / name).symlink_to(path.absolute())
        order = {"checkpoint": checkpoint, "folder": folder}
        try:
            with started(f"{__name__}.child", order, Path(scratch), variables=_OFFLINE) as wait:
                yield wait
        except ChildFailed as failure:
            last = f": {failure.printed[-1][:300]}" if failure.printed else "."
            raise LoadError(f"{source} cannot be exported, since PyTorch {failure}{last}") from None
        except LoadError as error:
            reason = str(error).replace(str(checkpoint), source)
            raise LoadError(f"{source} cannot be exported, since {reason}") from None
