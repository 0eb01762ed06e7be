"""`serve` and bad requests, other sites, crowds, hang-ups and signals; and its page."""

import contextlib
import gzip
import json
import signal
import socket

import openai
import pytest
from servers import serving

CHAT = "/v1/chat/completions"
HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}
# Far more work than any test waits for.
LONG = {**HELLO, "max_tokens": 1000, "n": 128, "logit_bias": {"2": -100}, "temperature": 2}


@pytest.fixture(scope="module")
def bundle(tiny_bundle):
    return tiny_bundle("qwen3", "--context", "1024")


@pytest.fixture(scope="module")
def server(hexcast, bundle):
    with serving(
        hexcast.path, bundle, "--parallel", 2, "--queue", 1, "--allow-origin", "https://friend.example"
    ) as started:
        yield started


def error_of(response, status):
    assert response[0] == status, response
    error = json.loads(response[2])["error"]
    assert set(error) == {"message", "type", "param", "code"} and "; " in error["message"]
    return error


def under(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": ["Hello"]}, "messages[0]"),
        ({"messages": [{"role": "king", "content": ""}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": 1}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "content": [{"type": "file"}]}]}, "messages[0].content[0].type"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages[0].content[0]"),
        ({"messages": [{"role": "user", "content": "~" * 2000}]}, "messages"),
        ({"messages": [{"role": "user", "content": "~" * 9_000_000}]}, "messages"),
        ({"chat_template_kwargs": {"a": "~" * 9_000_000}}, "chat_template_kwargs"),
        ({"modalities": ["audio"]}, "modalities[0]"),
        ({"model": 1}, "model"),
        ({"temperature": "1"}, "temperature"),
        ({"temperature": 3}, "temperature"),
        ({"max_tokens": 1.5}, "max_tokens"),
        ({"max_tokens": 2**64 - 1}, "max_tokens"),
        ({"stream": "yes"}, "stream"),
        ({"stop": [""]}, "stop[0]"),
        ({"logit_bias": {"99999": 1}}, "logit_bias.99999"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"audio": {}}, "audio"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [{"type": "function"}]}, "tools[0].function.name"),
        (under({"type": "array", "uniqueItems": True, "minItems": 2}), "response_format.json_schema.schema"),
        (under({"anyOf": [{"uniqueItems": True}, {"type": "array"}]}), "response_format.json_schema.schema"),
        (under(None), "response_format.json_schema.schema"),
    ],
)
def test_a_wrong_field_is_named(server, change, param):
    assert error_of(server.send("POST", CHAT, {**HELLO, **change}), 400)["param"] == param


def test_a_broken_or_oversized_body_is_refused_and_the_server_carries_on(server):
    crowded = json.dumps({str(key): 0 for key in range(500_000)})
    for body in (None, "{", "[]", b'{"a": "\xff"}', "[" * 100_000, crowded, f'{{"a": {crowded}, "a": 1}}'):
        error_of(server.send("POST", CHAT, body), 400)
    error_of(server.send("POST", CHAT, "--a--", Content_Type="multipart/form-data; boundary=a"), 400)
    assert "values" in error_of(server.send("POST", CHAT, {"metadata": [0] * 2_000_000}), 413)["message"]
    huge = b" " * (17 << 20)
    error_of(server.send("POST", CHAT, huge), 413)
    error_of(server.send("POST", CHAT, iter([huge])), 413)
    error_of(server.send("POST", CHAT, gzip.compress(huge), Content_Encoding="gzip"), 413)
    assert server.send("POST", CHAT, gzip.compress(json.dumps(HELLO).encode()), Content_Encoding="gzip")[0] == 200
    error_of(server.send("POST", CHAT, HELLO, Content_Encoding="gzip"), 400)
    error_of(server.send("POST", CHAT, HELLO, Content_Encoding="zstd"), 415)
    error_of(server.send("POST", CHAT, Content_Length=str(1 << 40)), 413)
    error_of(server.send("POST", "/v1/assistants", HELLO), 404)
    error_of(server.send("GET", "/" + "a" * 9000), 414)
    error_of(server.send("GET", CHAT), 405)
    error_of(server.send("PUT", "/health"), 405)
    assert server.send("POST", CHAT, b"\xef\xbb\xbf" + json.dumps(HELLO).encode(), Range="bytes=900-999")[0] == 200


def test_the_client_raises_its_own_errors(server):
    with pytest.raises(openai.BadRequestError) as caught:
        server.complete([5] * 1025, stream=True)
    assert caught.value.code == "context_length_exceeded"
    # LangChain looks for the first, and litellm for the second.
    assert "context_length_exceeded" in caught.value.body["message"]
    assert "this model's maximum context length is" in caught.value.message.lower()
    with pytest.raises(openai.NotFoundError, match="no embedding model"):
        server.client.embeddings.create(model="any", input="Hello")


def test_other_sites_are_refused(server):
    for origin in ("https://foe.example", "null", "http://127.0.0.1:1", "https://friend.example.foe.example"):
        assert error_of(server.send("POST", CHAT, HELLO, Origin=origin), 403)["code"] == "origin_not_allowed"
    error_of(server.send("POST", CHAT, HELLO, Origin="http://foe.example", Host="foe.example"), 403)
    error_of(server.send("GET", "/v1/models", Host="foe.example"), 403)
    assert server.send("POST", CHAT, HELLO, Origin=server.url)[0] == 200
    for method in ("OPTIONS", "POST"):
        status, headers, _ = server.send(
            method, CHAT, HELLO if method == "POST" else None, Origin="https://friend.example"
        )
        assert status < 300 and headers["Access-Control-Allow-Origin"] == "https://friend.example"


def test_a_key_guards_the_api(hexcast, bundle):
    with serving(hexcast.path, bundle, "--api-key", "sesame\r", key="sesame") as server:
        assert server.chat().choices and server.send("GET", "/health")[0] == 200
        error_of(server.send("GET", "/v1/models"), 401)
        for key in ("sesam", "sesamesesame"):
            with pytest.raises(openai.AuthenticationError):
                server.client.with_options(api_key=key).completions.create(model="m", prompt="Hello")


@pytest.mark.parametrize("stream", [False, True])
def test_past_the_queue_comes_429_and_a_client_that_leaves_frees_its_place(server, stream):
    server.wait_for(requests=0)
    with contextlib.ExitStack() as clients:
        for _ in range(3):
            clients.enter_context(server.open_request(CHAT, {**LONG, "stream": stream}))
        server.wait_for(requests=3, answering=2)
        with pytest.raises(openai.RateLimitError) as caught:
            server.chat()
        assert caught.value.response.headers["Retry-After"] == "1"
    server.wait_for(requests=0, answering=0)


def test_silent_connections_stall_nobody(server):
    with contextlib.ExitStack() as silent:
        for _ in range(40):
            last = silent.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        assert server.chat().choices
        last.setblocking(False)
        with pytest.raises(BlockingIOError):  # it was not the server's closing them that let the answer through
            last.recv(1)


def test_it_listens_on_loopback_and_names_a_port_in_use(hexcast, server, bundle):
    assert server.url == f"http://127.0.0.1:{server.port}"
    assert f"port {server.port} of 127.0.0.1 is in use" in hexcast.error(
        "serve", bundle, "--port", server.port, timeout=20
    )


def test_sigterm_finishes_the_answers_in_progress(hexcast, bundle):
    with serving(hexcast.path, bundle, "--parallel", 1) as server:
        chunks = server.chat(n=16, max_tokens=1000, logit_bias={"2": -100}, stream=True)
        next(chunks)
        server.process.terminate()
        server.wait_for(status="stopping")
        error_of(server.send("POST", CHAT, HELLO), 503)
        assert sum(chunk.choices[0].finish_reason == "length" for chunk in chunks) == 16
        assert server.process.wait(30) == 0


def test_a_second_signal_of_another_kind_ends_it_at_once(hexcast, bundle):
    with (
        serving(hexcast.path, bundle, "--parallel", 1, status=-signal.SIGINT) as server,
        server.open_request(CHAT, LONG),
    ):
        server.wait_for(answering=1)
        server.process.terminate()
        server.wait_for(status="stopping")
        server.process.send_signal(signal.SIGINT)
        server.process.wait(30)


def test_the_page_leaves_room_for_the_answer(hexcast, bundle, browser):
    with serving(hexcast.path, bundle) as server, browser.new_page() as page:
        sent = []

        def shorten(route):
            sent.append({**route.request.post_data_json, "max_tokens": 5, "logit_bias": {"2": -100}})
            route.continue_(post_data=json.dumps(sent[-1]))

        page.route(f"**{CHAT}", shorten)
        page.goto(server.url)
        for turn in range(1, 13):
            page.fill("#prompt", "~" * 100)
            page.click("#send")
            page.wait_for_function(
                "n => [...log.children].filter(e => /^5 tokens/.test(e.textContent)).length == n", arg=turn
            )
        assert len(sent[-1]["messages"]) == 23 and "were dropped" in page.text_content("#log")


def test_the_page_renders_markdown_and_loads_nothing(server, browser):
    text = (
        "# A *title*\n1. **one** `<b>`\n   - in_side_it\n2. [two](https://example.com/a)\n\n```html\n<img src=x>\n```\n"
        "| a | b |\n|---|---|\n| 1 | <i>2 |\n\n> [bad](javascript:hit=1) ![picture](http://example.com/b.png)\n\n"
    )
    chunk = json.dumps({"choices": [{"delta": {"content": text + ">" * 5000 + "*a " * 5000}}]})
    with browser.new_page() as page:
        page.route(f"**{CHAT}", lambda route: route.fulfill(body=f"data: {chunk}\n\ndata: [DONE]\n\n"))
        page.goto(server.url)
        page.fill("#prompt", "Hello")
        page.click("#send")
        page.wait_for_selector(".assistant table")
        shown = {
            "h2 em": "title",
            "ol strong": "one",
            "ol code": "<b>",
            "ol ul li": "in_side_it",
            "pre": "<img src=x>",
            "td + td": "<i>2",
        }
        assert {place: page.text_content(f".assistant {place}") for place in shown} == shown
        assert page.eval_on_selector_all(".assistant a", "all => all.map(a => a.href)") == [
            "https://example.com/a",
            "http://example.com/b.png",
        ]
        assert page.locator(".assistant :is(img, b, i)").count() == 0


def test_the_page_chats_and_shows_markup_as_text(hexcast, bundle, browser):
    markup = "<script>window.hit = 1</script><img src=x onerror='window.hit = 1'>"
    with serving(hexcast.path, bundle, "--api-key", "sesame", key="sesame") as server, browser.new_page() as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(server.url)
        page.fill("#key", "sesame")
        page.fill("#temperature", "0")
        page.fill("#prompt", markup)
        page.press("#prompt", "Enter")
        page.wait_for_selector(".note:has-text(' tokens')")
        assert page.text_content(".user") == markup and server.model in page.text_content("#model")
        assert page.text_content(".assistant") == page.evaluate(
            "text => markdown(text).map(node => node.textContent).join('')",
            server.chat(markup, max_tokens=None).choices[0].message.content,
        )

        # The random model writes no markup, so this answer is made up.
        chunk = json.dumps({"choices": [{"delta": {"content": markup, "reasoning_content": markup}}]})
        page.route(f"**{CHAT}", lambda route: route.fulfill(body=f"data: {chunk}\n\ndata: [DONE]\n\n"))
        page.click("#clear")
        page.fill("#prompt", "Hello")
        page.click("#send")
        assert page.text_content(".assistant:not(:empty)") == page.text_content(".thought") == markup
        assert page.evaluate("window.hit") is None and faults == []
