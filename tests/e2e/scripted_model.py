"""A model whose next token depends only on the last, so that it says the same to any client with any sampling."""

import tiny_models
import tokenizers
import transformers

GREETING, THOUGHT, AFTER_TOOL = "Hello there", "Hmm", "It is sunny"
CALL = '\n{"name": "weather", "arguments": {"city": "Paris"}}'
SCRIPTS = [
    ["<plain>", "Hello", " there", "<end>"],
    ["<ponder>", "<think>", THOUGHT, "</think>", "Hello"],
    ["<tools>", "<tool_call>", CALL, "\n</tool_call>", "<end>"],
    ["<after>", "It is", " sunny", "<end>"],
]
TEMPLATE = (
    "{% if tools %}<tool_call>{{ tools | tojson }}{% endif %}"
    "{% for message in messages %}{{ message.role }}: {{ message.reasoning_content }}{{ message.content }}"
    "{% for call in message.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}<end>{% endfor %}"
    "{% if messages[-1].role == 'tool' %}<after>{% elif tools %}<tools>"
    "{% elif enable_thinking %}<ponder>{% else %}<plain>{% endif %}"
)


def build(folder):
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: i for i, c in enumerate(sorted(byte_level.alphabet()))}, [])
    )
    tokenizer.pre_tokenizer, tokenizer.decoder = byte_level(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    pieces = sorted({piece for script in SCRIPTS for piece in script})
    tokenizer.add_special_tokens(["<end>", *(script[0] for script in SCRIPTS)])
    tokenizer.add_tokens(pieces)
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "num_hidden_layers": 1,
    }
    config = transformers.LlamaConfig(
        **tiny_models.SMALL | sizes | {"vocab_size": tokenizer.get_vocab_size(), "tie_word_embeddings": False},
        max_position_embeddings=4096,
        eos_token_id=tokenizer.token_to_id("<end>"),
    )
    model = transformers.LlamaForCausalLM(config)
    for name, weight in model.named_parameters():
        weight.data.fill_("norm" in name)
    embedding, head = model.model.embed_tokens.weight.data, model.lm_head.weight.data
    embedding[:256, -1] = head[config.eos_token_id, -1] = 8
    for script in SCRIPTS:
        for piece, following in zip(script, script[1:], strict=False):
            embedding[tokenizer.token_to_id(piece), pieces.index(piece)] = 8
            head[tokenizer.token_to_id(following), pieces.index(piece)] = 8
    embedding[config.eos_token_id, -1] = 8
    model.save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<end>", chat_template=TEMPLATE
    ).save_pretrained(folder)
