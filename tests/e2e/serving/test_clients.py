"""The clients that people have, with nothing set but the address and the model."""

import base64
import datetime
import enum
import json
import os
import pathlib
import uuid
from typing import Literal

import anthropic
import jsonschema
import ollama
import openai
import pydantic
import pytest
import tiny_vision
from scripted_model import AFTER_TOOL, GREETING, THOUGHT
from servers import serving

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or it would fetch its price list
QUESTION = [{"role": "user", "content": "Hi"}]
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "weather", "description": "Tells the weather", "parameters": PARAMETERS}
PARIS = {"city": "Paris"}


class Forecast(pydantic.BaseModel):
    sky: Literal["clear", "cloudy"]
    is_windy: bool


def weather(city: str) -> str:
    """Tells the weather."""
    return f"sunny in {city}"


@pytest.fixture(scope="module")
def server(hexcast, bundle_of):
    with serving(hexcast.path, *map(bundle_of, ("scripted", "seeing", "embedding"))) as running:
        yield running


@pytest.fixture(autouse=True)
def any_key(monkeypatch):
    """The clients do not start without one."""
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "none")


def test_openais_chat(server):
    chat = server.client.chat.completions
    hints = {
        "verbosity": "low",
        "prediction": {"type": "content", "content": "x"},
        "extra_body": {"keep_alive": 1, "cache_prompt": True},
    }
    assert chat.create(model="scripted", messages=QUESTION, **hints).choices[0].message.content == GREETING
    with chat.stream(
        model="scripted", messages=QUESTION, tools=[{"type": "function", "function": FUNCTION | {"strict": True}}]
    ) as stream:
        assert stream.get_final_completion().choices[0].message.tool_calls[0].function.parsed_arguments == PARIS
    assert isinstance(
        chat.parse(model="scripted", messages=QUESTION, response_format=Forecast).choices[0].message.parsed, Forecast
    )


def test_openais_responses(server):
    responses = server.client.responses
    first = responses.create(model="scripted", input="Hi", instructions="Be brief")
    assert (first.output_text, first.status, first.usage.output_tokens) == (GREETING, "completed", 2)
    with responses.stream(model="scripted", input="Hi", reasoning={"effort": "low"}) as stream:
        events = list(stream)
        thought, _ = stream.get_final_response().output
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == GREETING
    assert thought.summary[0].text == THOUGHT and [event.sequence_number for event in events] == list(
        range(len(events))
    )
    assert isinstance(responses.parse(model="scripted", input="Hi", text_format=Forecast).output_parsed, Forecast)
    assert (
        responses.create(model="scripted", input="Hi", max_output_tokens=1).incomplete_details.reason
        == "max_output_tokens"
    )

    asked = {"model": "scripted", "tools": [{"type": "function", **FUNCTION}]}
    with responses.stream(input=QUESTION, **asked) as stream:
        calling = stream.get_final_response()
    (call,) = calling.output
    assert (call.name, json.loads(call.arguments)) == ("weather", PARIS)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "sunny"}
    spelled = {"type": "function_call", "call_id": call.call_id, "name": call.name, "arguments": call.arguments}
    answers = [
        responses.create(input=[*QUESTION, spelled, result], **asked),
        responses.create(input=[result], previous_response_id=calling.id, **asked),
        # As the Vercel AI SDK sends it.
        responses.create(input=[*QUESTION, {"type": "item_reference", "id": call.id}, result], **asked),
    ]
    assert {(each.output_text, each.usage.input_tokens) for each in answers} == {
        (AFTER_TOOL, responses.input_tokens.count(input=[*QUESTION, spelled, result], **asked).input_tokens)
    }
    unkept = responses.create(model="scripted", input="Hi", store=False)
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        responses.create(model="scripted", input="Hi", previous_response_id=unkept.id)


def test_anthropics_messages(server):
    messages = anthropic.Anthropic(base_url=server.url).messages
    asked = {"model": "scripted", "max_tokens": 2000}
    answer = messages.create(messages=QUESTION, system="Be brief", **asked)
    assert (answer.content[0].text, answer.stop_reason) == (GREETING, "end_turn")
    counted = messages.count_tokens(model="scripted", messages=QUESTION, system="Be brief").input_tokens
    assert counted == answer.usage.input_tokens + answer.usage.cache_read_input_tokens
    with messages.stream(messages=QUESTION, thinking={"type": "enabled", "budget_tokens": 1024}, **asked) as stream:
        assert "".join(stream.text_stream) == GREETING and stream.get_final_message().content[0].thinking == THOUGHT
    stopped = messages.create(messages=QUESTION, stop_sequences=["x", "th"], **asked)
    assert (stopped.content[0].text, stopped.stop_reason, stopped.stop_sequence) == ("Hello ", "stop_sequence", "th")
    assert (
        messages.create(messages=[*QUESTION, {"role": "assistant", "content": "It is"}], **asked).content[0].text
        == " sunny"
    )
    assert isinstance(messages.parse(messages=QUESTION, output_format=Forecast, **asked).parsed_output, Forecast)

    asked["tools"] = [{"name": "weather", "input_schema": PARAMETERS}]
    with messages.stream(messages=QUESTION, **asked) as stream:
        calling = stream.get_final_message()
    assert (calling.content[0].input, calling.stop_reason) == (PARIS, "tool_use")
    result = {"type": "tool_result", "tool_use_id": calling.content[0].id, "content": "sunny"}
    turns = [*QUESTION, {"role": "assistant", "content": calling.content}, {"role": "user", "content": [result]}]
    assert messages.create(messages=turns, **asked).content[0].text == AFTER_TOOL


def test_ollama(server):
    client = ollama.Client(server.url)
    assert (
        client.chat("scripted:latest", QUESTION, keep_alive="5m", options={"num_ctx": 8192}).message.content == GREETING
    )
    chunks = list(client.chat("scripted", QUESTION, stream=True, think=True))
    assert [
        "".join(chunk.message[key] or "" for chunk in chunks if key in chunk.message) for key in ("thinking", "content")
    ] == [THOUGHT, GREETING]
    assert [chunk.done for chunk in chunks[-2:]] == [False, True] and chunks[-1].eval_duration > 0
    calling = client.chat("scripted", QUESTION, tools=[weather]).message
    assert calling.tool_calls[0].function.arguments == PARIS
    result = {"role": "tool", "tool_name": "weather", "content": "sunny"}
    assert client.chat("scripted", [*QUESTION, calling, result], tools=[weather]).message.content == AFTER_TOOL
    Forecast.model_validate_json(client.chat("scripted", QUESTION, format=Forecast.model_json_schema()).message.content)
    assert client.generate("scripted", "Hi").response == GREETING
    assert client.generate("scripted", "It is", raw=True).response == " sunny"
    assert client.generate("scripted").done_reason == "load"
    vectors = server.client.embeddings.create(model="embedding", input=["a", "b c"], encoding_format="float").data
    assert client.embed("embedding", ["a", "b c"]).embeddings == [each.embedding for each in vectors]
    assert client.embeddings("embedding", "a").embedding == pytest.approx(vectors[0].embedding, abs=1e-4)
    assert (
        [each.model for each in client.list().models]
        == [each.model for each in client.ps().models]
        == ["scripted", "seeing", "embedding"]
    )
    assert "vision" in client.show("seeing").capabilities and "tools" in client.show("scripted").capabilities


def test_every_api_shows_the_model_the_same_picture(server, tmp_path):
    answers = []
    for seed in (0, 1):
        path = tiny_vision.picture(tmp_path / "picture.png", 40, 30, seed)
        data = base64.b64encode(path.read_bytes()).decode()
        url, text = f"data:image/png;base64,{data}", {"type": "text", "text": "What?"}
        asked = {"model": "seeing", "temperature": 0}

        def user(*content):
            return [{"role": "user", "content": list(content)}]

        block = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
        (answer,) = {
            server.chat(user({"type": "image_url", "image_url": {"url": url}}, text), **asked)
            .choices[0]
            .message.content,
            server.client.responses.create(
                input=user({"type": "input_image", "image_url": url}, text | {"type": "input_text"}),
                max_output_tokens=12,
                **asked,
            ).output_text,
            anthropic.Anthropic(base_url=server.url)
            .messages.create(model="seeing", messages=user(block, text), max_tokens=12, extra_body={"temperature": 0})
            .content[0]
            .text,
            ollama.Client(server.url)
            .generate("seeing", "What?", images=[path], options={"temperature": 0, "num_predict": 12})
            .response,
        }
        answers.append(answer)
    assert answers[0] != answers[1]


def test_each_api_has_its_own_errors_and_takes_the_key(hexcast, bundle_of):
    with serving(hexcast.path, bundle_of("scripted"), "--api-key", "sesame", key="sesame") as guarded:
        asked = {"model": "any", "max_tokens": 9, "messages": QUESTION}
        with pytest.raises(anthropic.AuthenticationError) as refusal:
            anthropic.Anthropic(base_url=guarded.url).messages.create(**asked)
        assert refusal.value.body["error"]["type"] == "authentication_error"
        messages = anthropic.Anthropic(base_url=guarded.url, api_key="sesame").messages
        assert messages.create(**asked).content[0].text == GREETING
        fetching = [{"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": "cat.png"}}]}]
        with pytest.raises(anthropic.BadRequestError, match=r"messages\[0\].content\[0\].source.type"):
            messages.create(**asked | {"messages": fetching})
        with pytest.raises(ollama.ResponseError, match="^'options.flavour' is not supported"):
            ollama.Client(guarded.url, headers={"Authorization": "Bearer sesame"}).chat(
                "any", QUESTION, options={"flavour": 1}
            )
        with pytest.raises(openai.BadRequestError) as refusal:
            guarded.client.responses.create(model="any", input="Hi", tools=[{"type": "web_search"}])
        assert refusal.value.param == "tools[0].type"


def test_langchain(server):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(base_url=f"{server.url}/v1", model="scripted")
    assert model.invoke("Hi").content == "".join(chunk.content for chunk in model.stream("Hi")) == GREETING
    assert model.bind_tools([weather]).invoke("Hi").tool_calls[0]["args"] == PARIS
    assert isinstance(model.with_structured_output(Forecast).invoke("Hi"), Forecast)


def test_llama_index(server):
    from llama_index.core.llms import ChatMessage
    from llama_index.core.tools import FunctionTool
    from llama_index.llms.openai_like import OpenAILike

    # It cannot ask what a model can do, and must be told.
    model = OpenAILike(
        api_base=f"{server.url}/v1", model="scripted", is_chat_model=True, is_function_calling_model=True
    )
    question = [ChatMessage("Hi")]
    assert model.chat(question).message.content == list(model.stream_chat(question))[-1].message.content == GREETING
    assert model.predict_and_call([FunctionTool.from_defaults(weather)], "Hi").response == "sunny in Paris"
    assert isinstance(model.as_structured_llm(Forecast).chat(question).raw, Forecast)


@pytest.mark.parametrize(("provider", "path"), [("openai", "/v1"), ("ollama_chat", ""), ("anthropic", "")])
def test_litellm(server, provider, path):
    import litellm

    asked = {"model": f"{provider}/scripted", "api_base": server.url + path, "messages": QUESTION}
    assert litellm.completion(**asked).choices[0].message.content == GREETING
    assert (
        "".join(chunk.choices[0].delta.content or "" for chunk in litellm.completion(stream=True, **asked)) == GREETING
    )
    calling = litellm.completion(tools=[{"type": "function", "function": FUNCTION}], **asked).choices[0].message
    assert json.loads(calling.tool_calls[0].function.arguments) == PARIS
    Forecast.model_validate_json(litellm.completion(response_format=Forecast, **asked).choices[0].message.content)


def test_pydantic_ai(server, monkeypatch):
    from concurrent.futures import ThreadPoolExecutor

    from pydantic_ai import Agent

    def ask():
        assert Agent("openai:scripted").run_sync("Hi").output == GREETING
        assert list(Agent("openai:scripted").run_stream_sync("Hi").stream_text())[-1] == GREETING
        assert Agent("openai:scripted", tools=[weather]).run_sync("Hi").output == AFTER_TOOL
        assert isinstance(Agent("openai:scripted", output_type=Forecast).run_sync("Hi").output, Forecast)

    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    # Playwright may hold this thread's event loop.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ask).result()


class Colour(enum.StrEnum):
    RED, BLUE = "red", "blue"


class Ordinary(pydantic.BaseModel):
    colours: set[Colour] = pydantic.Field(min_length=1, max_length=6)
    digits: frozenset[pydantic.conint(ge=0, le=2)] | None = pydantic.Field(max_length=5)
    rolls: list[Literal[1]] = pydantic.Field(min_length=3, max_length=3)
    place: pathlib.Path
    any_id: uuid.UUID
    random_id: pydantic.UUID4
    day: datetime.date
    by_colour: dict[Colour, bool]
    by_word: dict[Literal["a", "b"], bool]
    by_id: dict[uuid.UUID, bool]


def test_ordinary_pydantic_types_are_schemas(server):
    schema = Ordinary.model_json_schema()
    asked = {"model": "scripted", "temperature": 1, "max_tokens": 3000, "n": 12, "seed": 1}
    format = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    tools = [{"type": "function", "function": {"name": "note", "parameters": schema, "strict": True}}]
    texts = [each.message.content for each in server.chat(response_format=format, **asked).choices]
    texts += [
        each.message.tool_calls[0].function.arguments
        for each in server.chat(tools=tools, tool_choice="required", **asked).choices
    ]
    for text in texts:
        jsonschema.validate(json.loads(text), schema)
        Ordinary.model_validate_json(text)
    assert any(len(json.loads(text)["colours"]) == 2 and json.loads(text)["by_colour"] for text in texts)
