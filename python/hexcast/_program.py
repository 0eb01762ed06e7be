"""The program in the wheel: the `hexcast` command, and the compiler."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hexcast._errors import BadArgument, Error

PathLike = str | os.PathLike[str]
PACKAGE = Path(__file__).parent
PROGRAM = PACKAGE / "bin" / ("hexcast.exe" if sys.platform == "win32" else "hexcast")
WRONG_USAGE = 2


def point_to_qnn() -> None:
    """Only Python knows where Qualcomm's package is: it may lie in another site folder. It is not imported."""
    qnn = find_spec("onnxruntime_qnn")
    if qnn and qnn.origin:
        os.environ["HEXCAST_PIP_QNN"] = os.path.dirname(qnn.origin)


def main() -> None:
    """Becomes the program."""
    point_to_qnn()
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the program's to handle
        sys.exit(subprocess.call([PROGRAM, *sys.argv[1:]]))
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(PROGRAM, sys.argv)


def flags_of(options: Mapping[str, object]) -> list[str]:
    flags = []
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(given, Mapping):
            given = [f"{key}={'x'.join(map(str, v)) if isinstance(v, list | tuple) else v}" for key, v in given.items()]
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is not None and value is not False:
                flags += [flag] if value is True else [flag, str(value)]
    return flags


def run_program(command: str, model: PathLike, options: Mapping[str, object]) -> dict[str, Any]:
    """Its progress goes to sys.stderr, and its error is raised."""
    point_to_qnn()
    name = os.fspath(model)
    words = [str(PROGRAM), command, "./" + name if name.startswith("-") else name, "--json", *flags_of(options)]
    failure = ""
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, encoding="utf-8", errors="replace"
        ) as process,
    ):
        try:
            for line in process.stderr or ():
                if failure or line.startswith("error: "):
                    failure += line
                elif sys.stderr:
                    sys.stderr.write(line)
        except BaseException:
            process.terminate()
            raise
        if process.wait() == 0:
            output.seek(0)
            result: dict[str, Any] = json.load(output)
            return result
    cause, _, remedy = failure.removeprefix("error: ").strip().partition("\n  remedy: ")
    kind = BadArgument if process.returncode == WRONG_USAGE else Error
    raise kind(
        cause or f"hexcast {command} ended with status {process.returncode}",
        remedy or "free some memory, and try again",
    )


def compile(
    model: PathLike, output: PathLike | None = None, *, soc: str | list[str] | None = None, **options: object
) -> Path:
    """Runs `hexcast compile`, and returns the bundle's folder.

    Each option is the flag of its name. True gives a bare flag, a list repeats it, and a dict gives NAME=VALUE pairs.
    """
    return Path(
        run_program("compile", model, {"output": output and os.fspath(output), "soc": soc, **options})["bundle"]
    )
