"""A tiny random Whisper with windows of four seconds, made by transformers, and its logits."""

import numpy as np
import tiny_models
import tiny_vision
import tokenizers
import torch
import transformers

RATE = 16000
SECONDS = 4
TRANSCRIPT = tiny_models.SAMPLE_TEXT[:60]
SPECIAL = "endoftext startoftranscript en translate transcribe startoflm startofprev nospeech notimestamps"
SIZES = {"d_model": 64, "encoder_layers": 2, "decoder_layers": 3, "max_target_positions": 48, "num_mel_bins": 128}
SIZES |= {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in [("attention_heads", 2), ("ffn_dim", 96)]}


def build(folder):
    """Its special tokens follow those of text, and the timestamps follow them."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    vocabulary = {letter: index for index, letter in enumerate(sorted(byte_level.alphabet()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = byte_level(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in SPECIAL.split()])
    end, positions = len(vocabulary), 50 * SECONDS
    tokens = {"pad_token_id": end, "bos_token_id": end, "eos_token_id": end, "decoder_start_token_id": end + 1}
    model = transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig(
            vocab_size=tokenizer.get_vocab_size() + positions + 1, max_source_positions=positions, **SIZES, **tokens
        )
    )
    model.generation_config.begin_suppress_tokens = [end]
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.copy_(tiny_vision.random_values(name, parameter.shape, generator))
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    transformers.WhisperFeatureExtractor(SIZES["num_mel_bins"], chunk_length=SECONDS).save_pretrained(folder)


def chirps(seconds, seed=0):
    """A tone that wanders and swells, over a little noise."""
    random, time = np.random.default_rng(seed), np.arange(int(seconds * RATE)) / RATE
    knots = np.arange(0, seconds + 1, 0.2)
    pitch, loudness = (np.interp(time, knots, random.uniform(*ends, len(knots))) for ends in [(200, 3000), (-0.2, 0.5)])
    tone = np.sin(2 * np.pi * np.cumsum(pitch) / RATE) * loudness.clip(0)
    return (tone + random.normal(0, 0.003, len(time))).astype(np.float32)


def reference_logits(folder, samples, transcript):
    """For an English transcript without timestamps, as `hexcast eval --audio --text` saves them."""
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    opening = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    ids = tokenizer.encode(opening + transcript, add_special_tokens=False).ids[: model.config.max_target_positions]
    features = transformers.WhisperFeatureExtractor.from_pretrained(folder)(samples, sampling_rate=RATE)
    with torch.no_grad():
        inputs = torch.tensor(np.array(features.input_features))
        return model(inputs, decoder_input_ids=torch.tensor([ids])).logits[0].numpy()
