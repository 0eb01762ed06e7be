"""Tiny random vision-language models with their processors, made by transformers, and its logits for them."""

from copy import deepcopy

import numpy as np
import tiny_models
import torch
import transformers
from PIL import Image, ImageDraw

QUESTION = "Describe this image."
ANSWER = tiny_models.SAMPLE_TEXT[:120]
ROW_TOKENS = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
TILE_TOKENS = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", *ROW_TOKENS]
TEXT = {**tiny_models.COMMON, **tiny_models.SMALL, "vocab_size": tiny_models.TOKEN_IDS + 48, "num_hidden_layers": 3}
SIGLIP = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
FAMILIES = ("idefics3", "smolvlm", "gemma3", "qwen3_vl", "gemma4", "qwen3_5")


def template(picture):
    """As SmolVLM's first one, it writes nothing for a message that is a string."""
    return (
        "{% for message in messages %}<|im_start|>{{ message.role }}\n{% for part in message.content %}"
        f"{{% if part.type == 'image' %}}{picture}{{% elif part.type == 'text' %}}{{{{ part.text }}}}{{% endif %}}"
        "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def tokenizer_with(tokens, **named):
    tokenizer = tiny_models.train_tokenizer(adds_bos=False)
    tokenizer.add_tokens([*tokens, *named.values()], special_tokens=True)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer, eos_token="<|im_end|>", extra_special_tokens=named
    )


def tiled(family):
    tokenizer = tokenizer_with(TILE_TOKENS)
    images = transformers.Idefics3ImageProcessorPil(size={"longest_edge": 96}, max_image_size={"longest_edge": 32})
    processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=template("<image>"))
    vision = {**SIGLIP, "image_size": 32, "patch_size": 8}
    settings = {"text_config": {**TEXT, "model_type": "llama"}, "vision_config": vision, "pad_token_id": 0}
    return transformers.AutoConfig.for_model(family, image_token_id=processor.image_token_id, **settings), processor


def gemma3(family):
    named = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    tokenizer = tokenizer_with([], **named)
    images = transformers.Gemma3ImageProcessorPil(size={"height": 80, "width": 80})
    processor = transformers.Gemma3Processor(images, tokenizer, template("<start_of_image>"), image_seq_length=25)
    settings = {
        "text_config": {**TEXT, **tiny_models.CONFIGS["gemma3_text"], "vocab_size": TEXT["vocab_size"]},
        "vision_config": {**SIGLIP, "image_size": 80, "patch_size": 8, "vision_use_head": False},
        "image_token_index": tokenizer.image_token_id,
    }
    return transformers.AutoConfig.for_model(family, mm_tokens_per_image=25, **settings), processor


def newer_text(family, **changes):
    return deepcopy({**TEXT, **tiny_models.CONFIGS[f"{family}_text"], "vocab_size": TEXT["vocab_size"], **changes})


def gemma4(family):
    named = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    tokenizer = tokenizer_with([], **named, boa_token="<|audio>", eoa_token="<audio|>", audio_token="<|audio|>")
    tokenizer.pad_token = "<|endoftext|>"
    processor = transformers.Gemma4Processor(
        transformers.Gemma4AudioFeatureExtractor(),
        transformers.Gemma4ImageProcessorPil(patch_size=4, max_soft_tokens=70),
        tokenizer,
        transformers.Gemma4VideoProcessor(),
        template("<|image|>"),
    )
    vision = {**SIGLIP, "num_key_value_heads": 2, "head_dim": 32, "patch_size": 4, "position_embedding_size": 512}
    settings = {
        "text_config": newer_text(family, vocab_size_per_layer_input=TEXT["vocab_size"], pad_token_id=7),
        "vision_config": {**vision, "use_clipped_linears": True, "standardize": True},
        "image_token_id": tokenizer.image_token_id,
    }
    return transformers.AutoConfig.for_model(family, **settings), processor


def qwen(family):
    tokenizer = tokenizer_with(["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"])
    size = {"shortest_edge": 4 * 8 * 8, "longest_edge": 128 * 8 * 8}
    processor = transformers.Qwen3VLProcessor(
        transformers.Qwen2VLImageProcessorPil(size=size, patch_size=4),
        tokenizer,
        transformers.Qwen3VLVideoProcessor(),
        chat_template=template("<|vision_start|><|image_pad|><|vision_end|>"),
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
    vision = {"depth": 3, "hidden_size": 64, "intermediate_size": 128, "num_heads": 2, "patch_size": 4}
    if family == "qwen3_5":
        text = newer_text(family, rope_parameters={**rope, "mrope_section": [3, 3, 2], "partial_rotary_factor": 0.5})
    else:
        text = {**TEXT, "head_dim": 32, "rope_parameters": rope}
        vision["deepstack_visual_indexes"] = [0, 1]
    settings = {
        "text_config": text,
        "vision_config": {**vision, "out_hidden_size": TEXT["hidden_size"], "num_position_embeddings": 36},
        "image_token_id": processor.image_token_id,
    }
    return transformers.AutoConfig.for_model(family, **settings), processor


def random_values(name, shape, generator):
    """A picture's rows come out about as large as the tokens' embeddings."""
    is_connector = any(part in name for part in ("modality_projection", "merger")) and "fc1" not in name
    if "mm_input_projection" in name:
        return torch.randn(shape, generator=generator) / shape[0] ** 0.5
    if "position_embedding_table" in name:
        return 0.3 * torch.randn(shape, generator=generator)
    if name.endswith(("_min", "_max")):
        limit = torch.inf if "v_proj.output" in name else 1.5 + torch.rand(shape, generator=generator)
        return torch.as_tensor(-limit if name.endswith("_min") else limit)
    if name.endswith(("std_bias", "std_scale")):
        return 1 + 3 * torch.rand(shape, generator=generator)
    if "norm" in name or len(shape) < 3:
        return tiny_models.random_values(name, shape, generator) * (0.15 if is_connector and "norm" not in name else 1)
    return torch.randn(shape, generator=generator) / np.prod(shape[1:]) ** 0.5


def build(folder, family):
    config, processor = {"gemma3": gemma3, "gemma4": gemma4, "qwen3_vl": qwen, "qwen3_5": qwen}.get(family, tiled)(
        family
    )
    model = transformers.AutoModelForImageTextToText.from_config(config)
    generator = torch.Generator().manual_seed(FAMILIES.index(family))
    with torch.no_grad():
        saved_buffers = [(name, each) for name, each in model.named_buffers() if name in model.state_dict()]
        for name, parameter in [*model.named_parameters(), *saved_buffers]:
            values = random_values(name, parameter.shape, generator)
            has_plain_gains = family != "gemma4" and ("vision_tower" in name or "visual" in name)
            parameter.copy_(values if has_plain_gains else tiny_models.as_saved(f"{family}_text", name, values))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def picture(path, width, height, seed=0):
    random = np.random.default_rng(seed)
    image = Image.fromarray(random.integers(0, 256, (5, 7, 3), dtype=np.uint8)).resize((width, height))
    ImageDraw.Draw(image).text((2, 2), f"Pier {seed}", fill="black")
    image.save(path)
    return path


def reference_logits(folder, pictures, answer=ANSWER, messages=None):
    """From the token after the last picture's last row on, as `hexcast eval --image` saves them."""
    kind = transformers.AutoConfig.from_pretrained(folder).model_type
    processor_class = transformers.Idefics3Processor if kind == "smolvlm" else transformers.AutoProcessor
    processor = processor_class.from_pretrained(folder)
    # With torchvision, the default one would stand bicubic in for Lanczos.
    processor.image_processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    parts = [*({"type": "image"} for _ in pictures), {"type": "text", "text": QUESTION}]
    prompt = processor.apply_chat_template(messages or [{"role": "user", "content": parts}], add_generation_prompt=True)
    inputs = processor(text=[prompt], images=[[Image.open(path) for path in pictures]], add_special_tokens=False)
    inputs = {name: torch.as_tensor(np.array(value)) for name, value in inputs.items()}
    more = torch.tensor([processor.tokenizer.encode(answer, add_special_tokens=False)], dtype=torch.long)
    for name, ending in [("input_ids", more), ("attention_mask", torch.ones_like(more))]:
        inputs[name] = torch.cat([inputs[name], ending], 1)
    for name in {"token_type_ids", "mm_token_type_ids"} & inputs.keys():
        inputs[name] = torch.cat([inputs[name], torch.zeros_like(more)], 1)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        logits = model(**inputs).logits[0].numpy()
    return logits[torch.nonzero(inputs["input_ids"][0] == model.config.image_token_id).max() + 1 :]
