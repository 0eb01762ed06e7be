"""Each family's thoughts and tool calls, as its real template writes them, through the official OpenAI client.

The model's logits are nearly zero. `logit_bias` ranks an answer's pieces, and penalties retire each once used.
"""

import contextlib
import functools
import itertools
import json
import random
import re

import jsonschema
import llama_cpp
import openai
import pytest
import schemas
import tiny_models
import tokenizers
import transformers
from servers import serving

# The templates that write calls, with what ends the assistant's turn.
WRITERS = {
    "Qwen3.5-4B": "<|im_end|>",
    "Qwen3-Coder": "<|im_end|>",
    "google-gemma-4-31B-it": "<|tool_response>",
    "LFM2.5-8B-A1B": "<|im_end|>",
    "openbmb-MiniCPM5-1B": "<|im_end|>",
    "Qwen-Qwen3-0.6B": "<|im_end|>",
    "ibm-granite-granite-4.0": "<|end_of_text|>",
}
QWEN, _, GEMMA, LFM, MINICPM, *_ = WRITERS
GRANITE = "ibm-granite-granite-3.3-2B-Instruct"
PYTHONIC = '<|tool_call_start|>[note(text="Hi", flag=True)]<|tool_call_end|>'
# Those that leave calls to the content, with a call as their models write it.
OTHERS = {
    "LFM2-8B-A1B": PYTHONIC,
    "LFM2.5-Instruct": PYTHONIC,
    GRANITE: '<|tool_call|>[{"name": "note", "arguments": {"text":"Hi","flag":true}}]',
}
CLOSERS = ["</tool_call>", "<tool_call|>", "<|tool_call_end|>"]
SPECIAL = [
    *CLOSERS,
    *("<tool_call>", "<|tool_call>", "<|tool_call|>", "<|tool_call_start|>", "<|tool_response>", '<|"|>'),
    *("<think>", "</think>", "<|channel>", "<channel|>", "<end>"),
]
MINICPM_SPECIAL = ["<function", "</function>", "<param", "</param>"]
STRING_ENDS = ["\n</parameter>\n", "</param>", "]]></param>", '<|"|>', '"', "'"]
STRUCTURE = [*",)]}", "</function>", "<tool_call>", "<|tool_call>", "<|tool_call_start|>"]

PROPERTIES = {
    "text": {"type": "string"},
    "count": {"type": "integer"},
    "flag": {"type": "boolean"},
    "ratio": {"anyOf": [{"type": "number"}, {"type": "null"}]},
    "tags": {"type": "array", "items": {"type": "string"}},
    "Place": {"type": "object", "properties": {"x": {"type": "integer"}, "unit": {"enum": ["m", "it's"]}}},
}
TOOLS = [
    {"type": "function", "function": {"name": "note", "parameters": {"type": "object", "properties": PROPERTIES}}},
    {"type": "function", "function": {"name": "note-all", "description": "Takes nothing"}},
]
QUESTION = [{"role": "user", "content": "Hello"}]
WORDS = ["12", "true", "null", "[1]", "北京", "a<b", "x & y", '"q"', "\n", " ", "{k:v}", "f(x=1),", "</p>"]
THOUGHTS = {
    QWEN: "Let me see.</think>\n\nYes",
    GEMMA: "<|channel>thought\nLet me see.<channel|>Yes",
    LFM: "<think>Let me see.</think>Yes",
    MINICPM: "Let me see.</think>\n\nYes",
    GRANITE: "<think>Let me see.</think><response>Yes</response>",
}


def template(name):
    return (llama_cpp.source() / "models" / "templates" / f"{name}.jinja").read_text("utf-8")


def render(name, messages, **variables):
    (text,), _ = transformers.utils.chat_template_utils.render_jinja_template(
        [messages], chat_template=template(name), **variables
    )
    return text


def random_arguments(rng):
    values = {
        "text": "".join(rng.choices(WORDS, k=rng.choice([0, 1, 1, 4]))),
        "count": rng.randint(-99, 99),
        "flag": rng.random() < 0.5,
        "ratio": rng.choice([None, 0.25, -3e-07]),
        "tags": rng.sample(WORDS, rng.randint(0, 2)),
        "Place": {"x": rng.randint(0, 9), "unit": rng.choice(["m", "it's"])},
    }
    return {key: value for key, value in values.items() if rng.random() < 0.7}


def calling(calls, spell=lambda arguments: arguments):
    listed = [
        {"id": f"call{number}", "type": "function", "function": {"name": name, "arguments": spell(arguments)}}
        for number, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": "", "tool_calls": listed}


def as_written(name, calls):
    turn = render(name, [*QUESTION, calling(calls)], tools=TOOLS).rpartition("Hello")[2]
    return turn[re.search(r"<\|?tool_call|<function", turn).start() : turn.rindex(WRITERS[name])]


def special_tokens(name):
    return SPECIAL + (MINICPM_SPECIAL if name == MINICPM else [])


def pieces_of(name, text, rng):
    """Cut at random, and all different. A marker is its special token the first time, and then plain text."""
    special = special_tokens(name)
    closers = ["</function>"] if name == MINICPM else CLOSERS
    cuts = {match.end() for closer in closers for match in re.finditer(re.escape(closer), text)}
    cuts |= {match.end() for match in re.finditer(r"}(?=\n</tool_call>)", text)}  # where JSON's guide ends
    whole = {(text.index(token), text.index(token) + len(token)) for token in special if token in text}
    cuts |= {0, len(text), *itertools.chain(*whole)}
    for _ in range(1000):
        more = {at for at in range(len(text)) if rng.random() < 0.15 and not any(a < at < b for a, b in whole)}
        pieces = [text[start:end] for start, end in itertools.pairwise(sorted(cuts | more))]
        if len(set(pieces)) == len(pieces):
            return pieces
    return None


def spelled(piece):
    split = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return split.pre_tokenize_str(piece)[0][0]


class Scripted:
    """A model with one real template, and a token for each piece of the answers that it may be told to give."""

    def __init__(self, name, folder):
        rng = random.Random(name)
        self.name, self.answers = name, []
        while name in WRITERS and len(self.answers) < 12:
            calls = [("note", random_arguments(rng)), *rng.choice([[], [("note-all", {})], [("note", {"count": 1})]])]
            if pieces := pieces_of(name, as_written(name, calls), rng):
                self.answers.append((calls, pieces))
        if name in OTHERS:
            self.answers.append(([("note", {"text": "Hi", "flag": True})], pieces_of(name, OTHERS[name], rng)))
        self.thought = pieces_of(name, THOUGHTS.get(name, "Yes"), rng)
        pieces = {*self.thought, *STRING_ENDS, *STRUCTURE, *(piece for _, each in self.answers for piece in each)}
        plain = {*map(spelled, pieces - set(special_tokens(name))), *tokenizers.pre_tokenizers.ByteLevel.alphabet()}
        self.tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({p: i for i, p in enumerate(sorted(plain))}, []))
        self.tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        self.tokenizer.decoder = tokenizers.decoders.ByteLevel()
        self.tokenizer.add_special_tokens(special_tokens(name))
        config = transformers.LlamaConfig(
            **{**tiny_models.SMALL, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1}
            | {"num_key_value_heads": 1, "vocab_size": self.tokenizer.get_vocab_size(), "num_hidden_layers": 1},
            max_position_embeddings=4096,
            eos_token_id=self.token("<end>"),
        )
        model = transformers.LlamaForCausalLM(config)
        for key, weight in model.named_parameters():
            weight.data.fill_("embed" in key or "norm" in key)
        # Between a call and a `response_format`, the model's own likeliest token decides.
        model.lm_head.weight.data[self.token(self.answers[0][1][0])] = 1e-3
        model.save_pretrained(folder)
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=self.tokenizer, eos_token="<end>", chat_template=template(name)
        ).save_pretrained(folder)

    def token(self, piece):
        return self.tokenizer.token_to_id(piece if piece in special_tokens(self.name) else spelled(piece))

    def saying(self, pieces):
        ranked = {self.token(piece): 100 - 3 * rank / len(pieces) for rank, piece in enumerate([*pieces, "<end>"])}
        return {
            "logit_bias": ranked,
            "frequency_penalty": 2,
            "presence_penalty": 2,
            "temperature": 0,
            "max_tokens": 200,
        }

    def assert_prompt(self, messages, options, expected):
        """The KV cache tells whether the tokens are the same."""
        ids = self.tokenizer.encode(expected).ids
        assert self.server.chat(messages, max_tokens=1, **options).usage.prompt_tokens == len(ids)
        assert self.server.complete(ids, max_tokens=1).usage.prompt_tokens_details.cached_tokens >= len(ids) - 16


@pytest.fixture(scope="module")
def scripted(hexcast, tmp_path_factory):
    def make(name):
        folder = tmp_path_factory.mktemp("format")
        model = Scripted(name, folder / "model")
        hexcast("compile", folder / "model", "--context", 4096, "-o", folder / "bundle")
        model.server = servers.enter_context(serving(hexcast.path, folder / "bundle"))
        return model

    with contextlib.ExitStack() as servers:
        yield functools.cache(make)


def calls_of(choice):
    return [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or []]


@pytest.mark.parametrize("name", [*WRITERS, *OTHERS])
def test_calls_come_back_as_the_template_got_them(scripted, name):
    model = scripted(name)
    for calls, pieces in model.answers:
        asked = {"tools": TOOLS, "reasoning_effort": "none", **model.saying(pieces)}
        with model.server.client.chat.completions.stream(model="m", messages=QUESTION, **asked) as stream:
            streamed = stream.get_final_completion()
        for (choice,) in (streamed.choices, model.server.chat(**asked).choices):
            assert (calls_of(choice), choice.message.content or "") == (calls, ""), pieces
            assert choice.finish_reason == "tool_calls"


@pytest.mark.parametrize("name", [QWEN, GEMMA, LFM, MINICPM])
def test_a_call_in_a_models_own_syntax_meets_the_other_options(scripted, name):
    model = scripted(name)
    calls, pieces = next(answer for answer in model.answers if len(answer[0]) == 1)

    def choice(**options):
        asked = {"tools": TOOLS, "reasoning_effort": "none", **model.saying(pieces), **options}
        return model.server.chat(**asked).choices[0]

    assert calls_of(choice(tool_choice="required")) == calls
    assert calls_of(choice(parallel_tool_calls=False)) == calls
    assert calls_of(choice(response_format={"type": "json_object"})) == calls
    cut = choice(max_tokens=2)
    assert (cut.message.content, cut.finish_reason, calls_of(cut)) == ("".join(pieces[:2]), "length", [])
    with pytest.raises(openai.BadRequestError, match="not a JSON object"):
        model.server.chat([*QUESTION, calling([("note", "{")])])


def test_gemma_stops_where_it_asks_for_the_results(scripted):
    model = scripted(GEMMA)
    calls, pieces = model.answers[0]
    answer = model.server.chat(tools=TOOLS, **model.saying([*pieces, "<|tool_response>", "~"]))
    assert (calls_of(answer.choices[0]), answer.usage.completion_tokens) == (calls, len(pieces))


@pytest.mark.parametrize("name", [*WRITERS, *OTHERS])
def test_tools_calls_and_results_are_shown_as_transformers_shows_them(scripted, name):
    model = scripted(name)
    calls = model.answers[0][0]
    results = [{"role": "tool", "tool_call_id": f"call{number}", "content": "Done"} for number in range(len(calls))]
    theirs = calling(calls) if name in WRITERS else {"role": "assistant", "content": OTHERS[name]}
    expected = render(name, [*QUESTION, theirs, *results], tools=TOOLS, add_generation_prompt=True)
    model.assert_prompt([*QUESTION, calling(calls, json.dumps), *results], {"tools": TOOLS}, expected)


def test_gemmas_turn_stays_open_after_words_beside_a_call(scripted):
    calls, result = [("note-all", {})], {"role": "tool", "tool_call_id": "call0", "content": "Done"}
    theirs = [*QUESTION, calling(calls) | {"reasoning_content": "Wait"}, result]
    expected = render(GEMMA, theirs, tools=TOOLS, add_generation_prompt=True)
    assert expected.endswith("<tool_response|>")
    ours = [*QUESTION, calling(calls, json.dumps) | {"content": "Wait"}, result]
    scripted(GEMMA).assert_prompt(ours, {"tools": TOOLS}, expected)


@pytest.mark.parametrize("name", THOUGHTS)
def test_thoughts_are_set_apart_and_switched(scripted, name):
    model = scripted(name)
    message = model.server.chat(reasoning_effort="high", **model.saying(model.thought)).choices[0].message
    assert (message.reasoning_content, message.content) == ("Let me see.", "Yes")
    for effort, thinks in (("none", False), ("high", True)):
        expected = render(name, QUESTION, add_generation_prompt=True, enable_thinking=thinks, thinking=thinks)
        model.assert_prompt(QUESTION, {"reasoning_effort": effort}, expected)


def strict_parameters():
    yield schemas.Owner.model_json_schema()
    yield {"type": "object", "additionalProperties": {"type": "boolean"}}
    yield {"enum": [{"a": "1", "b": [None, {}]}, {}]}
    digits = {"type": "string", "pattern": "^[0-9]$"}
    for value in [
        *(schema for schema in schemas.SCHEMAS if "$ref" not in json.dumps(schema) and "format" not in schema),
        {"type": "string", "minLength": 20},
        {"anyOf": [digits, {"type": "integer", "minimum": 0, "maximum": 3}]},
        {"enum": ["null", "it's <b>", "", 1, True]},
    ]:
        yield {"type": "object", "properties": {"x:y z": value, "b": digits}, "required": ["x:y z"]}


@pytest.mark.parametrize("name", [QWEN, GEMMA, LFM, MINICPM])
def test_a_demanded_call_suits_its_schema_whatever_the_model_draws(scripted, name):
    model = scripted(name)
    bias = {model.token(piece): 4 for piece in STRING_ENDS + STRUCTURE}
    for parameters in strict_parameters():
        tool = {"type": "function", "function": {"name": "f", "strict": True, "parameters": parameters}}
        named = {"type": "function", "function": {"name": "f"}}
        asked = {"n": 6, "seed": 0, "temperature": 1, "max_tokens": 400, "logit_bias": bias}
        choices = model.server.chat(tools=[tool], tool_choice=named, **asked).choices
        finished = [choice for choice in choices if choice.finish_reason != "length"]
        assert finished, parameters
        for choice in finished:
            assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
            jsonschema.validate(calls_of(choice)[0][1], parameters)
