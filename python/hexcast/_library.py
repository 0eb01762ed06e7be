"""hexcast.h through ctypes, which releases the GIL for every call."""

import ctypes as c
import functools
import json
import sys
import weakref
from collections.abc import Iterator
from typing import Any, Self

from hexcast._errors import BadArgument, Busy, Cancelled, Error, TooLong
from hexcast._program import PACKAGE, point_to_qnn

NO_MEMORY, PENDING = 4, 7
ERRORS: dict[int, type[Error]] = {2: BadArgument, 3: Busy, 5: TooLong, 6: Cancelled}
# By hexcast_type. NumPy has no bfloat16 of its own.
TYPES = [
    "", "float32", "float16", "bfloat16", "float64", "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64", "bool",
]  # fmt: skip
MAX_RANK = 8
# Python sees Ctrl-C only between calls.
PATIENCE_MS = 100

Line = c.CFUNCTYPE(None, c.c_void_p, c.c_char_p)


def struct(**fields: Any) -> Any:
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


OpenOptions = struct(
    struct_size=c.c_size_t, qnn=c.c_char_p, device=c.c_char_p, soc=c.c_char_p, power=c.c_char_p,
    op_packages=c.POINTER(c.c_char_p), op_package_count=c.c_size_t, threads=c.c_int32, context=c.c_int32,
    on_notice=Line, on_log=Line, user=c.c_void_p, prompt_cache=c.c_char_p, parallel=c.c_size_t,
)  # fmt: skip
Failure = struct(status=c.c_int32, cause=c.c_char_p, remedy=c.c_char_p, json=c.c_char_p)
Response = struct(text=c.c_void_p, size=c.c_size_t, is_json=c.c_int32)
Tensor = struct(
    name=c.c_char_p, type=c.c_int32, rank=c.c_int32, shape=c.c_int64 * MAX_RANK, data=c.c_void_p, bytes=c.c_size_t
)
Tensors = struct(count=c.c_size_t, items=c.POINTER(Tensor))
Description = struct(name=c.c_char_p, device=c.c_char_p, emulated=c.c_int32, context=c.c_int32)


@functools.cache
def library() -> c.CDLL:
    point_to_qnn()
    loaded = c.CDLL(str(PACKAGE / "lib" / ("libhexcast.dll" if sys.platform == "win32" else "libhexcast.so.1")))
    loaded.hexcast_last_error.restype = c.POINTER(Failure)
    return loaded


def check(status: int) -> None:
    if status == 0:
        return
    error = library().hexcast_last_error().contents
    cause, remedy = error.cause.decode(errors="replace"), error.remedy.decode(errors="replace")
    if status == NO_MEMORY:
        raise MemoryError(f"{cause}; {remedy}")
    raise ERRORS.get(status, Error)(cause, remedy, json.loads(error.json) if error.json else None)


def c_string(text: str) -> bytes:
    if "\0" in text:
        raise BadArgument("a name or path holds a NUL", "leave it out")
    return text.encode(errors="surrogateescape")


class Stream(Iterator[Any]):
    """A request's events, as they come. Closing or dropping it stops the request."""

    def __init__(self, owner: object, model: c.c_void_p, route: str, body: bytes | None) -> None:
        self._owner = owner  # whose end would close the model
        self._handle = c.c_void_p()
        self._end = weakref.finalize(self, library().hexcast_end, self._handle)
        check(
            library().hexcast_start(model, c_string(route), body, c.c_size_t(len(body or b"")), c.byref(self._handle))
        )

    def __next__(self) -> Any:
        response = c.POINTER(Response)()
        try:
            status = PENDING
            while status == PENDING and self._end.alive:
                status = library().hexcast_next(self._handle, PATIENCE_MS, c.byref(response))
            if self._end.alive:
                check(status)
            if not response:
                raise StopIteration
            text = c.string_at(response.contents.text, response.contents.size)
            return json.loads(text) if response.contents.is_json else text.decode()
        except BaseException:
            self.close()
            raise
        finally:
            library().hexcast_free(response)

    def close(self) -> None:
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
