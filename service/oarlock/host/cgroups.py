"""Where Linux states the limits on this process."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def cgroup_folders(controller: str, root: Path) -> Iterator[tuple[Path, bool]]:
    """The folders of our cgroup and of each one above it, each with whether it is of cgroup v1."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = PurePosixPath(path.lstrip("/"))
            yield from ((mount / folder, bool(controllers)) for folder in [group, *group.parents])
