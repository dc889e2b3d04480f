"""Folders of empty files, and what a scan makes of them."""

from oarlock.repository.scan import Scanner


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("")


def scanned(path):
    return {name: found.sources for name, found in Scanner(path).scan().items()}
