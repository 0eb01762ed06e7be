"""Starts `hexcast serve` on a free port of loopback."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import tempfile
import time

import openai


class Server:
    def __init__(self, process, errors, key):
        self.process, self.errors = process, errors
        line = process.stdout.readline()
        assert line, self.stderr()
        self.facts = json.loads(line)
        self.url, self.port, self.model = self.facts["url"], self.facts["port"], self.facts["models"][0]["id"]
        self.key = self.facts.get("api_key", key)
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=self.key, max_retries=0)

    def stderr(self):
        self.errors.seek(0)
        return self.errors.read().decode()

    def chat(self, text="Hello", **options):
        """Greedy and short, unless told."""
        messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
        options = {"model": self.model, "temperature": 0, "max_tokens": 12, **options}
        return self.client.chat.completions.create(messages=messages, **options)

    def complete(self, prompt, **options):
        return self.client.completions.create(prompt=prompt, **{"model": self.model, "temperature": 0, **options})

    def send(self, method, path, body=None, **headers):
        """The status, the headers and the body."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, data, {name.replace("_", "-"): text for name, text in headers.items()})
            response = connection.getresponse()
            return response.status, response.headers, response.read()

    def connect(self, sent):
        """A socket on which these bytes have been sent."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(sent)
        return connection

    def open_request(self, path, body):
        data = json.dumps(body).encode()
        return self.connect(
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data
        )

    def wait_for(self, **health):
        deadline = time.monotonic() + 30
        while not health.items() <= (seen := json.loads(self.send("GET", "/health")[2])).items():
            assert time.monotonic() < deadline, seen
            time.sleep(0.01)


@contextlib.contextmanager
def serving(program, *arguments, key="none", env=None, status=0):
    """It must end well on SIGTERM."""
    command = [str(word) for word in (program, "serve", *arguments, "--port", 0, "--json")]
    merged = {name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None}
    with (
        tempfile.TemporaryFile("a+b") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=merged) as process,
    ):
        try:
            server = Server(process, errors, key)
            yield server
            process.terminate()
            assert process.wait(60) == status, server.stderr()
        finally:
            process.kill()
