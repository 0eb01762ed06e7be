# NumPy is imported where it is used, so that the `hexcast` command starts without it.
from __future__ import annotations

import base64
import ctypes as c
import io
import json
import os
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, overload

from hexcast import _library as lib
from hexcast._errors import BadArgument
from hexcast._program import PathLike, run_program

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

Json = dict[str, Any]
Messages = str | Sequence[Mapping[str, Any]]


def in_base64(file: PathLike | bytes) -> str:
    return base64.b64encode(file if isinstance(file, bytes) else Path(file).read_bytes()).decode()


def picture(file: PathLike | bytes) -> Json:
    """A part of a user's message, from a file or its bytes."""
    return {"type": "image_url", "image_url": {"url": "data:;base64," + in_base64(file)}}


def as_messages(messages: Messages) -> list[Mapping[str, Any]]:
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)


def plain_value(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise BadArgument(f"JSON has no {type(value).__name__}", "use dicts, lists, strings and numbers")


def print_notice(line: str) -> None:
    print(line, file=sys.stderr)


def close_model(handle: c.c_void_p, _callbacks: object) -> None:
    lib.check(lib.library().hexcast_close(handle))


class Model:
    """A bundle on a device, or a hub model or checkpoint that is compiled on first use.

    Each option is the flag of its name. Any thread may use it, and the requests of several run together.
    """

    def __init__(
        self,
        model: PathLike,
        *,
        device: Literal["auto", "htp", "hybrid", "cpu", "sim"] = "auto",
        soc: str | None = None,
        context: int | None = None,
        threads: int | None = None,
        parallel: int | None = None,
        prompt_cache: PathLike | None = None,
        qnn: PathLike | None = None,
        power: Literal["burst", "balanced", "saver"] = "burst",
        op_packages: Sequence[str] = (),
        on_notice: Callable[[str], None] | None = print_notice,
        on_log: Callable[[str], None] | None = None,
    ) -> None:
        if not (Path(model) / "manifest.json").is_file():
            model = run_program("pull", model, {"device": device, "soc": soc, "context": context, "qnn": qnn})["bundle"]
        texts = {"device": device, "soc": soc, "qnn": qnn, "power": power, "prompt_cache": prompt_cache}
        callbacks = {
            name: lib.Line(lambda _, line, tell=tell: tell(line.decode(errors="replace")))
            for name, tell in {"on_notice": on_notice, "on_log": on_log}.items()
            if tell
        }
        options = lib.OpenOptions(
            struct_size=c.sizeof(lib.OpenOptions),
            op_packages=(c.c_char_p * len(op_packages))(*map(lib.c_string, op_packages)),
            op_package_count=len(op_packages),
            threads=threads or 0,
            context=context or 0,
            parallel=parallel or 0,
            **{name: lib.c_string(os.fspath(text)) for name, text in texts.items() if text is not None},
            **callbacks,
        )
        self._handle = c.c_void_p()
        self._close = weakref.finalize(self, close_model, self._handle, callbacks)
        lib.check(lib.library().hexcast_open(lib.c_string(os.fspath(model)), c.byref(options), c.byref(self._handle)))

    def close(self) -> None:
        """Cancels what other threads have asked, and frees the model."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def cancel(self) -> None:
        """Makes every request in progress raise Cancelled."""
        lib.check(lib.library().hexcast_cancel(self._handle))

    def describe(self) -> Json:
        """Its name, the device that it is on now, whether that is the emulator, and its context."""
        found = c.POINTER(lib.Description)()
        lib.check(lib.library().hexcast_describe(self._handle, c.byref(found)))
        own = found.contents
        facts = {
            "name": own.name.decode(),
            "device": own.device.decode(),
            "emulated": bool(own.emulated),
            "context": own.context,
        }
        lib.library().hexcast_free(found)
        return facts

    def request(self, route: str, body: Mapping[str, Any] | None = None) -> Any:
        """Any route of the server. It gives the response, or a Stream if the route would send one."""
        text = None if body is None else json.dumps(body, default=plain_value).encode()
        stream = lib.Stream(self, self._handle, route, text)
        asked = body.get("stream") if body else None
        if route in ("/api/chat", "/api/generate") if asked is None else asked in (True, "true"):
            return stream
        with stream:
            return next(stream)

    @overload
    def chat(self, messages: Messages, *, stream: Literal[True], **fields: Any) -> lib.Stream: ...
    @overload
    def chat(self, messages: Messages, *, stream: Literal[False] = False, **fields: Any) -> Json: ...
    def chat(self, messages: Messages, *, stream: bool = False, **fields: Any) -> Any:
        """/v1/chat/completions. A string is one message of the user's."""
        return self.request("/v1/chat/completions", {"messages": as_messages(messages), "stream": stream, **fields})

    def embed(self, texts: str | Sequence[str], **fields: Any) -> NDArray[np.float32]:
        """A unit vector for a text, or a row for each of several."""
        import numpy as np

        body = {"input": texts if isinstance(texts, str) else list(texts), **fields, "encoding_format": "base64"}
        rows = [
            np.frombuffer(base64.b64decode(item["embedding"]), np.float32)
            for item in self.request("/v1/embeddings", body)["data"]
        ]
        return rows[0].copy() if isinstance(texts, str) else np.stack(rows)

    def rerank(self, query: str, documents: Sequence[str], **fields: Any) -> list[Json]:
        """The `index` and `relevance_score` of each, the best first."""
        return list(self.request("/v1/rerank", {"query": query, "documents": list(documents), **fields})["results"])

    def transcribe(self, audio: PathLike | bytes | NDArray[np.floating[Any]], **fields: Any) -> Any:
        """Of a file, its bytes, or float samples of one channel at 16 kHz. It has `text`, `language` and `segments`."""
        if not isinstance(audio, str | bytes | os.PathLike):
            import numpy as np

            if not np.issubdtype(audio.dtype, np.floating):
                raise BadArgument(f"the samples are {audio.dtype}", "give floats from -1 to 1")
            np.save(saved := io.BytesIO(), audio.astype(np.float32))
            audio = saved.getvalue()
        return self.request(
            "/v1/audio/transcriptions", {"file": in_base64(audio), "response_format": "verbose_json", **fields}
        )

    def tokenize(self, prompt: Messages, **fields: Any) -> list[int]:
        """Of a text, or of the prompt that `chat` would make of these messages and fields."""
        given = {"prompt": prompt} if isinstance(prompt, str) else {"messages": list(prompt)}
        return list(self.request("/tokenize", {**given, **fields})["tokens"])

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        """For a model that takes tensors: its outputs by name. Types and shapes must be those of one of its sizes."""
        import numpy as np

        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        arrays = {
            name: array.astype(array.dtype.newbyteorder("="), order="C", copy=False) for name, array in arrays.items()
        }
        given = (lib.Tensor * len(arrays))()
        for index, (name, array) in enumerate(arrays.items()):
            if array.dtype.name not in lib.TYPES or array.ndim > lib.MAX_RANK:
                raise BadArgument(f"{name} is {array.dtype} {array.shape}", "give numbers, in at most 8 dimensions")
            kind = lib.TYPES.index(array.dtype.name)
            given[index] = lib.Tensor(
                lib.c_string(name), kind, array.ndim, array.shape, array.ctypes.data, array.nbytes
            )
        outputs = c.POINTER(lib.Tensors)()
        try:
            lib.check(lib.library().hexcast_run(self._handle, given, c.c_size_t(len(arrays)), c.byref(outputs)))
            return {each.name.decode(): array_of(each) for each in outputs.contents.items[: outputs.contents.count]}
        finally:
            lib.library().hexcast_free(outputs)


def array_of(tensor: Any) -> NDArray[Any]:
    import numpy as np

    is_bfloat = lib.TYPES[tensor.type] == "bfloat16"
    array = np.empty(tensor.shape[: tensor.rank], "uint16" if is_bfloat else lib.TYPES[tensor.type])
    c.memmove(array.ctypes.data, tensor.data, tensor.bytes)
    return (array.astype(np.uint32) << 16).view(np.float32) if is_bfloat else array
