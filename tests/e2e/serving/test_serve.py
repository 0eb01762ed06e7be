"""What `serve` answers, through the official OpenAI client."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import openai
import pydantic
import pytest
import schemas
import tiny_models
from servers import serving

# The random model then never stops by itself.
ENDLESS = {"logit_bias": {"0": -100, "1": -100, "2": -100}}
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "The weather in a city",
        "strict": True,
        "parameters": {
            "$defs": {"unit": {"enum": ["C", "F"]}},
            "type": "object",
            "properties": {"city": {"type": "string", "maxLength": 12}, "unit": {"$ref": "#/$defs/unit"}},
            "required": ["city", "unit"],
            "additionalProperties": False,
        },
    },
}
CLOCK = {"type": "function", "function": {"name": "clock"}}


@pytest.fixture(scope="module")
def bundle(tiny_bundle):
    return tiny_bundle("qwen3", "--context", "1024")


@pytest.fixture(scope="module")
def server(hexcast, bundle):
    with serving(hexcast.path, bundle) as started:
        yield started
        assert started.stderr() == ""


def text_of(response):
    return response.choices[0].message.content


def test_models_are_listed(server):
    assert [model.id for model in server.client.models.list()] == [server.model]
    assert server.client.models.retrieve(server.model).context == 1024
    assert server.chat(model="a name built into the client").model == server.model
    with pytest.raises(openai.NotFoundError):
        server.client.models.retrieve("other")


def test_answers_are_those_of_run(hexcast, server, bundle):
    ask = ("run", bundle, "-p", "Hello ⛴", "-n", 12)
    expected = hexcast.json(*ask, "--temperature", 0, "--system", "Be brief")
    parts = [{"type": "text", "text": "Hello"}, {"type": "text", "text": " ⛴"}]
    answer = server.chat([{"role": "developer", "content": "Be brief"}, {"role": "user", "content": parts}])
    assert (text_of(answer), answer.choices[0].finish_reason) == (expected["text"], expected["ending"])
    assert (answer.usage.prompt_tokens, answer.usage.total_tokens) == (
        expected["prompt_tokens"],
        expected["prompt_tokens"] + 12,
    )
    seeded = hexcast.json(*ask, "--raw", "--seed", 5, "--temperature", 1.5)["text"]
    assert server.complete("Hello ⛴", max_tokens=12, seed=5, temperature=1.5).choices[0].text == seeded


def test_a_stream_adds_up_to_the_same(server):
    options = {"n": 3, "seed": 1, "temperature": 1, "logprobs": True, "top_logprobs": 2, "max_tokens": 30}
    whole = server.chat(**options)
    assert len({choice.message.content for choice in whole.choices}) == 3
    *chunks, last = server.chat(**options, stream=True, stream_options={"include_usage": True})
    assert last.choices == [] and last.usage.total_tokens == whole.usage.total_tokens
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(part.delta.content or "" for part in own) == choice.message.content
        assert [token for part in own for token in part.logprobs.content] == choice.logprobs.content
        assert own[0].delta.role == "assistant" and own[-1].finish_reason == choice.finish_reason
    whole = server.complete(["One", "Two"], echo=True)
    pieces = [chunk.choices[0] for chunk in server.complete(["One", "Two"], echo=True, stream=True)]
    assert [c.text for c in whole.choices] == ["".join(p.text for p in pieces if p.index == i) for i in (0, 1)]
    assert whole.choices[1].text == "Two" + server.complete("Two").choices[0].text


def test_stop_strings_cut_the_text_even_across_tokens(server):
    text = text_of(server.chat(max_tokens=40, **ENDLESS))
    for start in range(3, 30, 4):
        stops = ["never", text[start : start + 5]]
        answer = server.chat(max_tokens=40, stop=stops, **ENDLESS)
        assert (text_of(answer), answer.choices[0].finish_reason) == (text[: text.index(stops[1])], "stop")
        chunks = server.chat(max_tokens=40, stop=stops[1], stream=True, **ENDLESS)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text_of(answer)
    assert text_of(server.chat(max_tokens=40, stop=text[-3:] + "never", **ENDLESS)) == text


def test_logprobs_follow_transformers(server, tiny_model):
    import torch

    ids = tiny_models.token_ids(tiny_model("qwen3"))[:40]
    expected = torch.tensor(tiny_models.reference_logits(tiny_model("qwen3"), ids)[-1]).log_softmax(0).topk(5).values
    logprobs = server.complete(ids, max_tokens=1, logprobs=5).choices[0].logprobs
    np.testing.assert_allclose(sorted(logprobs.top_logprobs[0].values(), reverse=True), expected, atol=0.1)
    assert logprobs.token_logprobs == [logprobs.top_logprobs[0][logprobs.tokens[0]]]


def test_penalties_and_biases(server):
    def tokens(**options):
        answer = server.chat(max_tokens=80, logprobs=True, **{**ENDLESS, **options})
        return [tuple(token.bytes) for token in answer.choices[0].logprobs.content]

    assert len(set(tokens(logit_bias={"100": 100}))) == 1
    plain = len(set(tokens()))
    for penalty in ("frequency_penalty", "presence_penalty"):
        assert len(set(tokens(**{penalty: -2}))) < plain < len(set(tokens(**{penalty: 2})))
    spelled = [token for token in tokens(extra_body={"repetition_penalty": 10}) if token]
    assert len(set(spelled)) == len(spelled) > plain


@pytest.mark.parametrize("options", [(), ("--context", 128, "--parallel", 6)], ids=["roomy", "tight"])
def test_sixteen_requests_from_eight_clients_get_what_they_get_alone(hexcast, bundle, options):
    prompts = [tiny_models.SAMPLE_TEXT[index % 3 * 50 :][: 30 + 7 * index] for index in range(16)]
    alone = [hexcast.json("run", bundle, "-p", text, "-n", 40, "--temperature", 0)["text"] for text in prompts]
    with serving(hexcast.path, bundle, *options) as server, ThreadPoolExecutor(8) as clients:
        assert list(clients.map(lambda text: text_of(server.chat(text, max_tokens=40)), prompts)) == alone


def test_answers_share_the_npus_calls_and_cells(hexcast, sharded_bundle, chip):
    prompts = [tiny_models.SAMPLE_TEXT[:90] + ending for ending in "abcd"]
    options = {"max_tokens": 3, "logprobs": 0, **ENDLESS}
    with serving(
        hexcast.path, sharded_bundle, "--device", "htp", "--no-guess", "--qnn", chip.qnn, env=chip.env
    ) as server:
        together = server.complete(prompts, **options)
        calls = len(chip.seen("call", "execute"))
        alone = [server.complete(prompt, **options).choices[0] for prompt in prompts]
        # Unshared, they would not all fit.
        assert together.usage.prompt_tokens > 128 and together.usage.prompt_tokens_details.cached_tokens >= 3 * 32
        assert calls < len(chip.seen("call", "execute")) - calls
    for ours, theirs in zip(together.choices, alone, strict=True):
        assert ours.text == theirs.text
        np.testing.assert_allclose(ours.logprobs.token_logprobs, theirs.logprobs.token_logprobs, atol=0.1)


def test_a_failing_npu_is_a_500(hexcast, sharded_bundle, chip):
    env = {**chip.env, "FAULT_REJECT": "execute"}
    with serving(hexcast.path, sharded_bundle, "--device", "htp", "--qnn", chip.qnn, env=env) as server:
        with pytest.raises(openai.APIError, match="1007"):
            list(server.chat(stream=True))
        server.wait_for(status="failing")
        with pytest.raises(openai.InternalServerError, match="1007"):
            server.chat()


def test_a_second_turn_runs_only_what_is_new(server):
    messages = [{"role": "user", "content": tiny_models.SAMPLE_TEXT[200:]}]
    first = server.chat(messages)
    server.chat("Another client comes between")
    second = server.chat([*messages, first.choices[0].message, {"role": "user", "content": "Why?"}])
    assert first.usage.prompt_tokens_details.cached_tokens == 0 and first.usage.prompt_tokens > 100
    assert second.usage.prompt_tokens_details.cached_tokens > first.usage.prompt_tokens - 16


def test_an_answer_ends_with_the_context(server):
    answer = server.complete([5] * 1020, max_tokens=100, **ENDLESS)
    assert (answer.usage.completion_tokens, answer.choices[0].finish_reason) == (5, "length")


def test_every_finished_answer_under_a_schema_validates(server):
    finished = 0
    for schema in schemas.SCHEMAS:
        wanted = {"type": "json_schema", "json_schema": {"name": "case", "schema": schema}}
        for choice in server.chat(response_format=wanted, n=6, seed=0, temperature=1.5, max_tokens=900).choices:
            if choice.finish_reason == "stop":
                jsonschema.validate(
                    json.loads(choice.message.content),
                    schema,
                    format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER,
                )
                finished += 1
    assert finished > 5 * len(schemas.SCHEMAS)


def test_the_clients_own_parser_gets_its_class(server):
    class Trip(pydantic.BaseModel):
        passengers: int = pydantic.Field(ge=1, le=40)
        late: bool | None

    messages = [{"role": "user", "content": "Hello"}]
    answer = server.client.chat.completions.parse(model=server.model, messages=messages, response_format=Trip, seed=1)
    assert isinstance(answer.choices[0].message.parsed, Trip)
    assert text_of(server.chat(response_format={"type": "json_object"})).lstrip().startswith("{")


def test_a_tool_is_called_and_its_result_taken(server):
    asked = {"tools": [CLOCK, WEATHER], "max_tokens": 200}
    choice = server.chat(**asked, tool_choice={"type": "function", "function": {"name": "weather"}}).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content, call.function.name) == ("tool_calls", None, "weather")
    jsonschema.validate(json.loads(call.function.arguments), WEATHER["function"]["parameters"])

    question = [{"role": "user", "content": "Hello"}]
    with server.client.chat.completions.stream(
        model="m", messages=question, tools=[WEATHER], tool_choice="required"
    ) as stream:
        assert stream.get_final_completion().choices[0].message.tool_calls[0].function.parsed_arguments["unit"] in "CF"

    result = {"role": "tool", "tool_call_id": call.id, "content": "Rain"}
    sizes = [
        server.chat(messages, tools=[WEATHER]).usage.prompt_tokens
        for messages in (question, [*question, choice.message, result])
    ]
    assert server.chat(tools=[WEATHER], tool_choice="none").usage.prompt_tokens < sizes[0] - 50 < sizes[1] - 100


def test_a_call_is_not_cut_by_a_stop_and_its_schema_may_have_an_id(server):
    tool = json.loads(json.dumps(WEATHER))
    tool["function"]["parameters"]["$id"] = "https://example.com/weather"
    choice = server.chat(tools=[tool], tool_choice="required", stop=['"', "}"], max_tokens=200).choices[0]
    jsonschema.validate(json.loads(choice.message.tool_calls[0].function.arguments), WEATHER["function"]["parameters"])


def test_with_tools_and_a_schema_each_answer_is_a_call_or_valid(server):
    schema = {"$defs": {"n": {"enum": [1, 2]}}, "properties": {"n": {"$ref": "#/$defs/n"}}, "required": ["n"]}
    wanted = {"type": "json_schema", "json_schema": {"name": "case", "schema": schema}}
    answer = server.chat(tools=[CLOCK], response_format=wanted, n=40, seed=0, temperature=2, max_tokens=200)
    assert {choice.finish_reason for choice in answer.choices} == {"stop", "tool_calls"}
    for message in (choice.message for choice in answer.choices):
        assert (
            message.tool_calls[0].function.name == "clock"
            if message.tool_calls
            else json.loads(message.content)["n"] < 3
        )


def test_the_clients_own_sum_of_a_stream_has_each_logprob_once(server):
    asked = {"model": "m", "messages": [{"role": "user", "content": "Hello"}], "n": 2, "logprobs": True, "seed": 1}
    tool = {"tools": [WEATHER], "tool_choice": "required"}
    with server.client.chat.completions.stream(**asked, **tool) as stream:
        summed = stream.get_final_completion()
    whole = server.client.chat.completions.create(**asked, **tool)
    assert [len(c.logprobs.content) for c in summed.choices] == [len(c.logprobs.content) for c in whole.choices]


def test_other_servers_ways_to_say_nothing_are_taken(server):
    quiet = {"stop": "", "top_logprobs": 0, "modalities": ["text"], "extra_body": {"top_k": -1}}
    assert text_of(server.chat(**quiet)) == text_of(server.chat())
    assert server.complete([5] * 1000, max_tokens=-1, **ENDLESS).usage.completion_tokens == 25


def test_a_template_that_knows_tools_gets_them_as_transformers_gives_them(hexcast, tiny_model, tmp_path):
    import llama_cpp
    from transformers import AutoTokenizer

    folder = shutil.copytree(tiny_model("qwen3"), tmp_path / "model")
    shutil.copy(llama_cpp.source() / "models/templates/Qwen-Qwen3-0.6B.jinja", folder / "chat_template.jinja")
    hexcast("compile", folder, "--context", 1024, "-o", tmp_path / "b")

    def messages(arguments):
        call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": arguments}}
        return [
            {"role": "user", "content": "Rain?"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "Yes"},
        ]

    options = {"tools": [WEATHER], "add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
    ids = AutoTokenizer.from_pretrained(folder).apply_chat_template(messages({"city": "Oslo"}), **options)
    with serving(hexcast.path, tmp_path / "b") as server:
        answer = server.chat(messages('{"city":"Oslo"}'), tools=[WEATHER], reasoning_effort="none")
        assert (answer.usage.prompt_tokens, text_of(answer)) == (
            len(ids),
            server.complete(ids, max_tokens=12).choices[0].text,
        )
