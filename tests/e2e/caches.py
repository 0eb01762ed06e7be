"""What outlives a test: downloads, which stay between runs, and the folders that one run's workers share."""

import fcntl
import hashlib
import os
import shutil
from pathlib import Path

# Noted before a run moves XDG_CACHE_HOME, and in the environment, so that child processes agree.
USER_CACHE = Path(
    os.environ.setdefault("HEXCAST_TESTS_USER_CACHE", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
)
DOWNLOADS = USER_CACHE / "hexcast"


def fill_cache_home(folder):
    """An XDG_CACHE_HOME where hexcast has nothing yet, and the other tools have all that they had."""
    for tool in ("huggingface", "pip", "ccache"):
        (USER_CACHE / tool).mkdir(parents=True, exist_ok=True)
        (folder / tool).symlink_to(USER_CACHE / tool)


def made_once(root, name, make, *arguments):
    """The folder that make(folder, *arguments) has filled, in this process or another. Arguments count as text."""
    key = hashlib.sha256(repr([str(argument) for argument in arguments]).encode()).hexdigest()[:8]
    folder = root / f"{name}-{key}"
    done = root / f"{folder.name}.done"
    with open(root / f"{folder.name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)  # what a failed attempt left
            folder.mkdir()
            make(folder, *arguments)
            done.touch()
    return folder
