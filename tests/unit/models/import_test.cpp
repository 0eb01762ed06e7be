#include <fmt/format.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <numbers>
#include <random>

#include "base/json.h"
#include "hub/hub.h"
#include "models/checkpoint.h"
#include "models/huggingface/hf_config.h"

namespace hexcast {
namespace {

using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;
using testing::Pair;
using testing::ThrowsMessage;

DecoderConfig config_of(std::string_view family, std::string_view keys = "") {
  const std::string text = fmt::format(R"({{"model_type": "{}"{}{}}})", family, keys.empty() ? "" : ", ", keys);
  return read_hf_config({parse_json(text, "the test"), "config.json"});
}

TEST(HfConfig, AbsentAndNullKeysMeanWhatTheyDoInTransformers) {
  const std::string heads = R"("hidden_size": 512, "num_attention_heads": 64)";
  EXPECT_EQ(config_of("llama", heads).kv_heads, 64);
  EXPECT_EQ(config_of("qwen2", heads).kv_heads, 32);
  EXPECT_EQ(config_of("qwen2", heads + R"(, "num_key_value_heads": null)").kv_heads, 64);
  EXPECT_EQ(config_of("qwen2", heads).head_size, 8);
  EXPECT_EQ(config_of("qwen3", heads).head_size, 128);
  EXPECT_EQ(config_of("llama").max_context, 2048);
  EXPECT_EQ(config_of("llama").norm_epsilon, 1e-6);
  EXPECT_EQ(config_of("qwen3").rope.theta, 10000);
  EXPECT_FALSE(config_of("qwen3").tied_head);
}

TEST(HfConfig, FindsTheWindowedLayers) {
  const auto windowed = [](std::string_view family, std::string_view keys) {
    return std::ranges::count(config_of(family, keys).windowed, true);
  };
  EXPECT_EQ(windowed("qwen2", R"("sliding_window": 16, "use_sliding_window": false)"), 0);
  EXPECT_EQ(windowed("qwen3", R"("use_sliding_window": true, "sliding_window": null)"), 0);
  EXPECT_EQ(windowed("qwen3", R"("use_sliding_window": true)"), 4);
  EXPECT_EQ(windowed("mistral", ""), 32);
  EXPECT_EQ(windowed("phi3", ""), 0);
  EXPECT_EQ(windowed("gemma3_text", ""), 22);
}

TEST(HfConfig, GemmaWithImagesLeansOnTheTextModelsDefaults) {
  const DecoderConfig config = config_of("gemma3", R"("architectures": ["Gemma3ForConditionalGeneration"],
      "text_config": {"hidden_size": 2560, "num_hidden_layers": 34, "sliding_window": 1024,
                      "rope_scaling": {"factor": 8.0, "rope_type": "linear"}})");
  EXPECT_EQ(std::tuple(config.heads, config.kv_heads, config.head_size, config.window), std::tuple(8, 4, 256, 1024));
  EXPECT_EQ(std::pair(config.rope.theta, config.rope.slowdown), std::pair(1e6, 8.0));
  const Rope windowed = config.windowed_rope.value_or(config.rope);
  EXPECT_EQ(std::pair(windowed.theta, windowed.slowdown), std::pair(1e4, 1.0));
  EXPECT_TRUE(config.tied_head);
}

TEST(HfConfig, RefusesAFamilysOwnKeysByName) {
  const std::vector<std::array<std::string_view, 3>> cases{
      {"gemma3_text", R"("attn_logit_softcapping": 50)", "attn_logit_softcapping"},
      {"gemma3", R"("text_config": {"final_logit_softcapping": 30})", "final_logit_softcapping"},
      {"gemma3_text", R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
      {"gemma3_text", R"("layer_types": ["full_attention"])", "layer_types"},
      {"gemma3_text", R"("num_hidden_layers": 1, "layer_types": ["chunked_attention"])", "layer_types"},
      {"mistral", R"("sliding_window": 0)", "sliding_window"},
      {"phi3", R"("partial_rotary_factor": 0.99)", "partial_rotary_factor"},
      {"phi3", R"("rope_scaling": {"type": "longrope", "short_factor": [1]})", "short_factor"},
      {"smollm3", R"("no_rope_layers": [1, 0])", "no_rope_layers"},
      {"granite", R"("logits_scaling": 0)", "logits_scaling"},
  };
  for (const auto& row : cases) {
    EXPECT_THAT([&] { config_of(row[0], row[1]); }, ThrowsMessage<Error>(HasSubstr(row[2]))) << row[1];
  }
}

TEST(HfConfig, RefusesByName) {
  const std::vector<std::array<std::string_view, 2>> cases{
      {R"("layer_types": ["full_attention", "sliding_attention"])", "layer_types"},
      {R"("hidden_act": "gelu")", "hidden_act"},
      {R"("mlp_bias": true)", "mlp_bias"},
      {R"("is_causal": false)", "is_causal"},
      {R"("quantization_config": {"quant_method": "hqq"})", "quant_method in quantization_config"},
      {R"("architectures": ["Qwen2ForSequenceClassification"])", "architectures"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {R"("rope_parameters": {"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {R"("rope_parameters": {"rope_type": "dynamic", "factor": 2})", "dynamic"},
      {R"("rope_parameters": {"full_attention": {"rope_theta": 5}})", "full_attention"},
      {R"("rope_scaling": {"factor": 4})", "rope_type in rope_scaling in config.json is missing"},
      {R"("rope_scaling": {"type": "linear"})", "factor in rope_scaling in config.json is missing"},
      {R"("rope_scaling": 2)", "rope_scaling in config.json is not a JSON object"},
      {R"("num_key_value_heads": 5)", "num_key_value_heads"},
      {R"("head_dim": 7)", "head_dim"},
      {R"("hidden_size": 8)", "hidden_size"},
      {R"("num_attention_heads": 0)", "num_attention_heads"},
      {R"("vocab_size": "many")", "vocab_size in config.json is \"many\""},
  };
  for (const auto& row : cases) {
    EXPECT_THAT([&] { config_of("qwen2", row[0]); }, ThrowsMessage<Error>(HasSubstr(row[1]))) << row[0];
  }
}

TEST(HfConfig, AnyValuesGiveASoundConfigOrAnError) {
  const std::array keys{"hidden_size",
                        "num_attention_heads",
                        "num_key_value_heads",
                        "head_dim",
                        "rope_theta",
                        "rope_scaling",
                        "rope_parameters",
                        "rms_norm_eps",
                        "layer_types",
                        "architectures",
                        "use_sliding_window",
                        "max_window_layers",
                        "max_position_embeddings",
                        "hidden_act",
                        "sliding_window",
                        "no_rope_layers",
                        "text_config"};
  const std::array values{"null",
                          "true",
                          "0",
                          "-1",
                          "2",
                          "64",
                          "1.5",
                          "1e300",
                          "1e-300",
                          "18446744073709551615",
                          "\"silu\"",
                          "[]",
                          "[1]",
                          "{}",
                          R"({"type": 1})",
                          R"({"type": "linear", "factor": 2})"};
  const std::array families{"llama", "qwen3", "mistral", "phi3", "smollm3", "granite", "gemma3_text", "gemma3"};
  std::mt19937 random(1);
  const auto pick = [&](const auto& list) { return list[random() % list.size()]; };
  int accepted = 0;
  for (int round = 0; round < 2000; ++round) {
    std::vector<std::string> pairs(2);
    for (std::string& pair : pairs) {
      pair = fmt::format("\"{}\": ", pick(keys));
      pair += pick(values);
    }
    try {
      const DecoderConfig config = config_of(pick(families), fmt::to_string(fmt::join(pairs, ",")));
      ASSERT_TRUE(config.head_size > 0 && config.head_size % 2 == 0 && config.heads % config.kv_heads == 0);
      ASSERT_TRUE(config.max_context > 0 && static_cast<float>(config.norm_epsilon) > 0);
      for (const float frequency : config.rope.frequencies(config.head_size)) ASSERT_TRUE(std::isnormal(frequency));
      ++accepted;
    } catch (const Error& error) {
      ASSERT_THAT(error.cause(), HasSubstr("config.json"));
    }
  }
  EXPECT_GT(accepted, 50);
}

TEST(Rope, SlowsAllPairsOrOnlyTheLongWaves) {
  Rope rope{.theta = 1000, .slowdown = 4};
  EXPECT_THAT(rope.frequencies(6), ElementsAre(FloatEq(0.25F), FloatEq(0.025F), FloatEq(0.0025F)));
  rope.ramp = {.original_context = 40 * std::numbers::pi, .low_turns = 1, .high_turns = 4};  // 20, 2 and 0.2 turns
  EXPECT_THAT(rope.frequencies(6), ElementsAre(FloatEq(1), FloatEq(0.05F), FloatEq(0.0025F)));
}

TEST(WeightSet, FindsAnInfinityInEachTypeButPassesTheLargestNumber) {
  const auto check = [](DType dtype, auto largest) {
    for (const bool finite : {true, false}) {
      std::vector values(6, largest);
      if (!finite) ++values[5];
      WeightSet weights("the model", {{"w", Tensor(dtype, {2, 3}, values)}});
      weights.take("w", {2, 3});
      Reporter silent;
      if (finite) {
        EXPECT_NO_THROW(weights.check_finite(silent));
      } else {
        EXPECT_THAT([&] { weights.check_finite(silent); }, ThrowsMessage<Error>(HasSubstr("row 1, column 2")));
      }
    }
  };
  check(DType::F32, uint32_t{0x7F7FFFFF});
  check(DType::F16, uint16_t{0xFBFF});
  check(DType::BF16, uint16_t{0x7F7F});
}

TEST(DecoderBuilder, NamesItsNodesAndSharesATiedTable) {
  TensorMap tensors;
  const auto add = [&](const std::string& part, const Shape& shape) {
    tensors[part + ".weight"] =
        Tensor(DType::F32, shape, std::vector<float>(static_cast<size_t>(element_count(shape))));
  };
  add("model.embed_tokens", {5, 2});
  for (const char* part : {"norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"}) {
    add(fmt::format("model.{}", part), {2});
  }
  for (const char* part :
       {"self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"}) {
    add(fmt::format("model.layers.0.{}_proj", part), {2, 2});
  }
  WeightSet weights("the model", tensors);
  const Graph graph = build_decoder(config_of("llama", R"("vocab_size": 5, "hidden_size": 2, "intermediate_size": 2,
      "num_hidden_layers": 1, "num_attention_heads": 1, "tie_word_embeddings": true)"),
                                    kHuggingFaceNames, weights);

  std::vector<std::string> names;
  for (const Node& node : graph.nodes()) names.push_back(node.name);
  EXPECT_THAT(names, ElementsAre("embedding", "angles", "layers.0.attention_norm", "layers.0.attention",
                                 "layers.0.attention_add", "layers.0.mlp_norm", "layers.0.mlp", "layers.0.mlp_add",
                                 "norm", "head"));
  EXPECT_EQ(graph.nodes().back().inputs[1], graph.nodes().front().inputs[1]);
  EXPECT_EQ(weights.parameters_taken(), 10 + 3 * 2 + 7 * 4);
}

TEST(HubId, IsAnOwnerAndAName) {
  for (const char* name : {"a/b@v1.0:Q8_0", "HF.co/a/b:Q8_0@v1.0",
                           "https://huggingface.co/a/b/resolve/v1.0/Q8_0-00001-of-00002.gguf?download=true"})
    EXPECT_EQ(HubName::parse(name).value_or(HubName()).text(), "a/b@v1.0:Q8_0") << name;
  for (const char* name :
       {"https://example.com/a/b", "hf.co/a", "hf.co/datasets/a/b", "hf.co/a/b/tree/main/other", "a/b@", "a/b/"})
    EXPECT_FALSE(HubName::parse(name)) << name;
  for (const char* id : {"Qwen/Qwen3-0.6B", "a_b/c.d"}) EXPECT_TRUE(is_hub_id(id)) << id;
  for (const char* path : {"", "model", "./model", "../model", "/model", "a/b/c", "a/", "~/model", "a/b c", "a--b/c"}) {
    EXPECT_FALSE(is_hub_id(path)) << path;
  }
}

class TextImport : public testing::Test, public Reporter {
 protected:
  void SetUp() override {
    fs::create_directory(folder);
    write_file(folder / "tokenizer.json", R"({"added_tokens": [],
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"},
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "c": 2, "d": 3}, "merges": []}})");
  }
  void TearDown() override { fs::remove_all(folder); }
  void notice(std::string_view text) override { notices.emplace_back(text); }

  TextAssets with(const char* name, std::string_view content) {
    write_file(folder / name, content);
    return import_text_assets(folder.string(), *this);
  }

  fs::path folder = fs::temp_directory_path() / fmt::format("hexcast-test-text-{}", ::getpid());
  std::vector<std::string> notices;
};

TEST_F(TextImport, FindsTheTemplateInEachPlace) {
  EXPECT_EQ(with("tokenizer_config.json", R"({"chat_template": null})").chat_template, "");
  EXPECT_EQ(with("chat_template.json", R"({"chat_template": "A"})").chat_template, "A");
  EXPECT_EQ(with("tokenizer_config.json", R"({"chat_template": "B"})").chat_template, "B");
  EXPECT_EQ(with("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": "X"},
                                                                {"name": "default", "template": "C"}]})")
                .chat_template,
            "C");
  EXPECT_EQ(with("chat_template.jinja", "\xEF\xBB\xBF{{ d }}").chat_template, "{{ d }}");
}

TEST_F(TextImport, ReadsSpecialTokensInBothSpellings) {
  with("special_tokens_map.json", R"({"bos_token": {"content": "a"}})");
  EXPECT_THAT(
      with("tokenizer_config.json", R"({"bos_token": "c", "eos_token": "b", "pad_token": null})").special_tokens,
      ElementsAre(Pair("bos_token", "a"), Pair("eos_token", "b")));
  EXPECT_THAT(with("tokenizer_config.json", R"({"added_tokens_decoder": {}, "bos_token": "c"})").special_tokens,
              ElementsAre(Pair("bos_token", "c")));
}

TEST_F(TextImport, JoinsTheStopTokensOfAllFiles) {
  with("config.json", R"({"eos_token_id": 0})");
  with("tokenizer_config.json", R"({"eos_token": "d"})");
  EXPECT_THAT(with("generation_config.json", R"({"eos_token_id": [2, 0, 99]})").stop_tokens, ElementsAre(0, 2, 3));
  EXPECT_THAT(notices, ElementsAre(HasSubstr("99")));
  EXPECT_THAT([&] { with("config.json", R"({"eos_token_id": "a"})"); },
              ThrowsMessage<Error>(HasSubstr("eos_token_id")));
}

}  // namespace
}  // namespace hexcast
