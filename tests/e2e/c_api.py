"""hexcast.h through ctypes, written as any other language's binding would be. The options are release 1's."""

import ctypes as c
import json
import types

import numpy as np

OK, FAILED, BAD_ARGUMENT, BUSY, NO_MEMORY, TOO_LONG, CANCELLED = range(7)
ENDINGS = ("stop", "length", "context", "callback", "cancel")
TYPES = {"float32": 1, "float16": 2, "float64": 4, "int8": 5, "int32": 7, "int64": 8, "uint8": 9, "bool": 13}
LINE = c.CFUNCTYPE(None, c.c_void_p, c.c_char_p)
TEXT = c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_void_p, c.c_size_t)
SIZE, INT, STRING, POINTER = c.c_size_t, c.c_int32, c.c_char_p, c.c_void_p


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


OpenOptions = struct(
    struct_size=SIZE, qnn=STRING, device=STRING, soc=STRING, power=STRING, op_packages=c.POINTER(STRING),
    op_package_count=SIZE, threads=INT, context=INT, on_notice=LINE, on_log=LINE, user=POINTER,
)  # fmt: skip
GenerateOptions = struct(
    struct_size=SIZE, max_tokens=INT, temperature=c.c_float, top_k=INT, top_p=c.c_float, seed=c.c_uint64,
    template_variables=STRING, min_p=c.c_float, repetition_penalty=c.c_float,
)  # fmt: skip
Answer = struct(
    text=POINTER, size=SIZE, tokens=c.POINTER(INT), token_count=SIZE, prompt_tokens=SIZE, cached_tokens=SIZE, ending=INT
)
Error = struct(status=INT, cause=STRING, remedy=STRING, json=STRING)
Response = struct(text=POINTER, size=SIZE, is_json=INT)
Messages = struct(count=SIZE, items=c.POINTER(c.POINTER(struct(role=STRING, text=POINTER, size=SIZE))))
Tensor = struct(name=STRING, type=INT, rank=INT, shape=c.c_int64 * 8, data=POINTER, bytes=SIZE)
Tensors = struct(count=SIZE, items=c.POINTER(Tensor))
Size = struct(inputs=Tensors, outputs=Tensors)
Description = struct(name=STRING, device=STRING, emulated=INT, context=INT, size_count=SIZE, sizes=c.POINTER(Size))


class Failure(Exception):
    def __init__(self, error):
        self.status, self.cause, self.remedy = error.status, error.cause.decode(), error.remedy.decode()
        self.json = error.json
        super().__init__(f"{self.cause}; {self.remedy}")


def encoded(fields):
    plain = (int, float, bytes, c.Array, LINE, type(None))
    return {name: value if isinstance(value, plain) else str(value).encode() for name, value in fields.items()}


def tensor(name, array):
    """It points into the array."""
    return Tensor(
        name and name.encode(), TYPES[array.dtype.name], array.ndim, array.shape, array.ctypes.data, array.nbytes
    )


def spec_of(item):
    dtype = next(name for name, number in TYPES.items() if number == item.type)
    return item.name.decode(), dtype, item.shape[: item.rank]


class Library:
    def __init__(self, path):
        self.c = c.CDLL(str(path))
        self.c.hexcast_last_error.restype = c.POINTER(Error)
        self.c.hexcast_version.restype = STRING

    def call(self, name, *arguments):
        """Every integer argument in hexcast.h is a size_t."""
        status = getattr(self.c, f"hexcast_{name}")(*(SIZE(a) if isinstance(a, int) else a for a in arguments))
        if status != OK:
            error = self.c.hexcast_last_error().contents
            assert error.status == status and error.cause and error.remedy
            raise Failure(error)

    def result(self, kind, read, name, *arguments):
        result = c.POINTER(kind)()
        self.call(name, *arguments, c.byref(result))
        try:
            return read(result.contents)
        finally:
            self.call("free", result)


class Model:
    def __init__(self, library, bundle, on_notice=None, **options):
        self.library, self.notices, self.handle = library, [], POINTER()
        self.callback = LINE(lambda _, line: (on_notice or self.notices.append)(line.decode()))
        fields = {"struct_size": c.sizeof(OpenOptions), "on_notice": self.callback, "threads": 2, **options}
        library.call("open", str(bundle).encode(), c.byref(OpenOptions(**encoded(fields))), c.byref(self.handle))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.call("close")

    def call(self, name, *arguments):
        self.library.call(name, self.handle, *arguments)

    def add(self, role, text):
        self.call("add_message", role.encode(), text.encode(), len(text.encode()))

    def messages(self):
        def read(messages):
            each = (item.contents for item in messages.items[: messages.count])
            return [(m.role.decode(), c.string_at(m.text, m.size).decode()) for m in each]

        return self.library.result(Messages, read, "get_messages", self.handle)

    def describe(self):
        def read(d):
            lists = ((size.inputs, size.outputs) for size in d.sizes[: d.size_count])
            sizes = [[[spec_of(item) for item in side.items[: side.count]] for side in pair] for pair in lists]
            return types.SimpleNamespace(device=d.device.decode(), emulated=d.emulated, context=d.context, sizes=sizes)

        return self.library.result(Description, read, "describe", self.handle)

    def generate(self, on_text=None, prompt=None, **options):
        """Greedy and short, unless told. `on_text` gets the number of pieces so far, and returns whether to stop."""
        pieces = []

        def on_piece(_, text, size):
            pieces.append(c.string_at(text, size))
            return bool(on_text and on_text(len(pieces)))

        def read(a):
            text = c.string_at(a.text, a.size).decode()
            assert all(pieces) and "".join(piece.decode() for piece in pieces) == text
            counts = {"prompt_tokens": a.prompt_tokens, "cached_tokens": a.cached_tokens, "pieces": len(pieces)}
            return types.SimpleNamespace(
                text=text, tokens=a.tokens[: a.token_count], ending=ENDINGS[a.ending], **counts
            )

        fields = {"struct_size": c.sizeof(GenerateOptions), "max_tokens": 12, "top_k": 40, "top_p": 0.95, **options}
        call = ("generate", self.handle) if prompt is None else ("complete", self.handle, prompt, len(prompt))
        return self.library.result(
            Answer, read, *call, c.byref(GenerateOptions(**encoded(fields))), TEXT(on_piece), None
        )

    def request(self, route, body, on_event=lambda: False):
        """The stream's events, or else a list of the response or the error."""
        events, text = [], None if body is None else json.dumps(body).encode()
        callback = TEXT(lambda _, event, size: bool(events.append(json.loads(c.string_at(event, size))) or on_event()))
        call = ("request", self.handle, route.encode(), text, len(text or b""), callback, None)
        try:
            last = self.library.result(Response, lambda each: json.loads(c.string_at(each.text, each.size)), *call)
        except Failure as failure:
            if not failure.json:
                raise
            return [json.loads(failure.json)]
        assert not events or events[-1] == last
        return events or [last]

    def run(self, *inputs):
        def read(outputs):
            items = ((spec_of(item), c.string_at(item.data, item.bytes)) for item in outputs.items[: outputs.count])
            return {name: np.frombuffer(data, dtype).reshape(shape) for (name, dtype, shape), data in items}

        return self.library.result(Tensors, read, "run", self.handle, (Tensor * len(inputs))(*inputs), len(inputs))
