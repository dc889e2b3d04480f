"""The files that go with a graph: those that its exporter wrote, and those that model.yaml names."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath, PurePosixPath

from oarlock.backends.files import is_inner_folder, model_at, visible
from oarlock.errors import LoadError, quote
from oarlock.spec.manifest import Manifest
from oarlock.tasks.export_files import may_be_settings, tells_of_preparing

EXPORTER_FILES = frozenset(
    {
        "inference.yml",
        "infer_cfg.yml",
        "deploy.yaml",
        "metadata.yaml",
        "preprocessor_config.json",
        "processor_config.json",
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "modules.json",
        "sentence_bert_config.json",
        "config_sentence_transformers.json",
    }
)
_MODULE_FOLDER = re.compile(r"\d+_\w+")  # As sentence-transformers names them: 1_Pooling.
_DICTIONARY_NAME = re.compile(r"dict|keys|char|label|class", re.IGNORECASE)
_DICTIONARY_BYTES = 1 << 20


def is_exporter_file(name: PurePath) -> bool:
    """`name` is relative to the folder that the exporter wrote."""
    if len(name.parts) == 2:
        return name.name == "config.json" and _MODULE_FOLDER.fullmatch(name.parts[0]) is not None
    return str(name) in EXPORTER_FILES


def exporter_files(graph: Path, top: Path) -> dict[str, Path]:
    """By their names within the version, whose folder is `top`. Those nearer to the graph win."""
    beside = graph.parent
    found = {str(path.relative_to(top)): path for path in (*_written_in(beside), *_dictionaries_in(beside))}
    above = [beside.parent] if is_inner_folder(beside) else []
    for folder in [*above, top] if beside != top else above:
        for path in _written_in(folder):
            found.setdefault(str(path.relative_to(folder)), path)
    return found


def names_in(manifest: Manifest) -> Iterator[tuple[str, PurePosixPath]]:
    """Each key of model.yaml that names a file, with that name."""
    named = [
        ("labels", manifest.labels),
        ("text.tokenizer", manifest.text and manifest.text.tokenizer),
        ("hooks", manifest.hooks),
        *(("custom_ops", library) for library in manifest.custom_ops),
    ]
    return ((key, PurePosixPath(name)) for key, name in named if isinstance(name, str))


def named_files(manifest: Manifest, folders: Sequence[Path]) -> dict[str, Path]:
    """Each is taken from the first of `folders` that has it."""
    found: dict[str, Path] = {}
    for key, name in names_in(manifest):
        if name.is_absolute() or ".." in name.parts:
            raise LoadError(f"model.yaml: {key}: {quote(str(name))} must be inside the model's folder.")
        folder = next((folder for folder in folders if (folder / name).is_file()), None)
        if folder is None:
            raise LoadError(f"model.yaml: {key}: there is no file {quote(str(name))} in the model's folder.")
        paths = [folder / name]
        if key == "hooks":  # It may import the modules beside it.
            paths += [path for path in visible(paths[0].parent) if path.suffix == ".py" and path.is_file()]
        found |= {str(path.relative_to(folder)): path for path in paths}
    return found


def _written_in(folder: Path) -> list[Path]:
    paths = [
        path / "config.json" if _MODULE_FOLDER.fullmatch(path.name) else path
        for path in visible(folder)
        if path.name in EXPORTER_FILES or _MODULE_FOLDER.fullmatch(path.name) or _is_of_another_toolkit(path)
    ]
    return [path for path in paths if path.is_file()]


def _is_of_another_toolkit(path: Path) -> bool:
    """Settings of a toolkit that Oarlock cannot read. The model's task must see them, to refuse pictures."""
    try:
        return may_be_settings(path) and path.is_file() and not model_at(path) and tells_of_preparing(path)
    except OSError:
        return False


def _dictionaries_in(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.suffix == ".txt" and _is_dictionary(path)]


def _is_dictionary(path: Path) -> bool:
    """Not every text file counts, or a log that grows beside the model would reload it without end."""
    try:
        if not path.is_file() or path.stat().st_size > _DICTIONARY_BYTES:
            return False
        with path.open("rb") as file:
            lines = file.read(256).decode("utf-8-sig", "ignore").splitlines()
    except OSError:
        return False
    has_a_character_a_line = len(lines) > 1 and sum(len(line) == 1 for line in lines) > len(lines) / 2
    return has_a_character_a_line or _DICTIONARY_NAME.search(path.stem) is not None
