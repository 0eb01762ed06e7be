"""A Hugging Face hub on loopback, with a second server as the store that large files are redirected to."""

import hashlib
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

MODEL = "acme/tiny"


@dataclass
class Request:
    server: str  # "hub" or "store"
    method: str
    name: str  # the path's last part
    authorization: str | None
    first_byte: int
    time: float = field(default_factory=time.monotonic)


class MockHub:
    def __init__(self, folder, tls=None):
        self.tls = tls  # an SSLContext, for HTTPS
        self.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.requests = []
        self.access = "public"  # or "gated" or "private", which need `token`
        self.token = "hf_right"
        self.outage = None  # a status with which the hub answers everything
        self.busy = {}  # by a method and a path's last part: the headers of each 429 that comes before the answer
        self.refuses_wrong_tokens = False
        self.garbles = None  # the name of a small file
        self.earlier = {}  # the files of each earlier commit
        self.claimed_size = None
        # How the store misbehaves.
        self.hang_up_after = None  # bytes of each answer
        self.stall_at = None  # a place in the file
        self.honours_ranges = True
        self.corrupts = False
        self.closing = threading.Event()
        self.servers = []
        self.url = self.start("hub", self.answer_as_hub)
        self.store_url = self.start("store", self.answer_as_store)

    def start(self, name, answer):
        requests = self.requests

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                path = unquote(urlsplit(self.path).path)
                first_byte = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")[0])
                request = Request(name, self.command, path.split("/")[-1], self.headers["Authorization"], first_byte)
                requests.append(request)
                answer(self, path, request)

            do_HEAD = do_GET

            def reply(self, status, headers=None, body=b""):
                self.send_response(status)
                for key, value in {"Content-Length": len(body), **(headers or {})}.items():
                    self.send_header(key, str(value))
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if self.tls:
            server.socket = self.tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.servers.append(server)
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{server.server_port}"

    def close(self):
        self.closing.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    @property
    def commit(self):
        return hashlib.sha1(b"".join(self.files.values())).hexdigest()

    def etag(self, name):
        content = self.files[name]
        if name.endswith(".safetensors"):
            return hashlib.sha256(content).hexdigest()
        return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()

    def downloads(self):
        """The names of the files asked for with GET."""
        return {request.name for request in self.requests if request.method == "GET"} & set(self.files)

    def answer_as_hub(self, http, path, request):
        allowed = self.access == "public" or request.authorization == f"Bearer {self.token}"
        if self.outage:
            return http.reply(self.outage)
        if self.busy.get((request.method, request.name)):
            return http.reply(429, self.busy[request.method, request.name].pop(0))
        if self.refuses_wrong_tokens and request.authorization not in (None, f"Bearer {self.token}"):
            return http.reply(401)
        if f"/{MODEL}/" not in f"{path}/" or (self.access == "private" and not allowed):
            return http.reply(401, {"X-Error-Code": "RepoNotFound"})
        if request.name in self.earlier:
            names = [{"rfilename": name} for name in self.earlier[request.name]]
            return http.reply(200, body=json.dumps({"sha": request.name, "siblings": names}).encode())
        if files := self.earlier.get(path.split("/")[-2]):
            return http.reply(200, {"ETag": hashlib.sha256(files[request.name]).hexdigest()}, files[request.name])
        if path.startswith(f"/api/models/{MODEL}/tree/"):
            tree = [{"type": "file", "path": name, "size": len(self.files[name])} for name in self.files]
            return http.reply(
                200, body=json.dumps([{**file, "oid": self.etag(file["path"])} for file in tree]).encode()
            )
        if path.startswith("/api/models/"):
            info = {"id": MODEL, "sha": self.commit, "siblings": [{"rfilename": name} for name in self.files]}
            return http.reply(200, body=json.dumps(info).encode())
        if not allowed:
            return http.reply(403 if request.authorization else 401, {"X-Error-Code": "GatedRepo"})
        if request.name not in self.files or path.split("/")[-2] not in ("main", self.commit):
            return http.reply(404, {"X-Error-Code": "EntryNotFound"})

        content, etag = self.files[request.name], f'"{self.etag(request.name)}"'
        described = {"X-Repo-Commit": self.commit}
        if not request.name.endswith(".safetensors"):
            return http.reply(
                200, {**described, "ETag": f"W/{etag}"}, content.swapcase() if request.name == self.garbles else content
            )
        linked = {"X-Linked-Etag": etag, "X-Linked-Size": self.claimed_size or len(content)}
        return http.reply(302, {**described, **linked, "Location": f"{self.store_url}/{request.name}"}, b"Found")

    def answer_as_store(self, http, path, request):
        content = self.files[request.name]
        if self.corrupts:
            content = content[:-1] + bytes([content[-1] ^ 1])
        first = request.first_byte if self.honours_ranges else 0
        headers = {"ETag": '"the-stores-own"', "Content-Length": len(content) - first}
        if first:
            headers["Content-Range"] = f"bytes {first}-{len(content) - 1}/{len(content)}"
        http.reply(206 if first else 200, headers, content[first : self.stall_at][: self.hang_up_after])
        if self.stall_at and request.method == "GET":
            self.closing.wait()
