#include "models/huggingface/lora_adapter.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/json.h"
#include "hub/hub.h"
#include "models/huggingface/weight_files.h"
#include "text/pattern.h"
#include "text/utf8.h"

namespace hexcast {
namespace {

constexpr std::array kAdapterWeights{"adapter_model.safetensors", "adapter_model.bin"};
constexpr const char* kMergeWithPeft = "merge the adapter with PEFT's merge_and_unload, and give the saved result";

class AdaptedFiles final : public ModelFiles {
 public:
  AdaptedFiles(std::unique_ptr<ModelFiles> adapter, std::unique_ptr<ModelFiles> base)
      : ModelFiles(adapter->identity()), adapter_(std::move(adapter)), base_(std::move(base)) {}

  [[nodiscard]] bool has(const std::string& name) const override { return owner_of(name).has(name); }
  [[nodiscard]] std::vector<std::string> names() const override { return base_->names(); }
  [[nodiscard]] std::string describe(const std::string& name) const override { return owner_of(name).describe(name); }
  [[nodiscard]] std::string remedy_for_missing() const override { return base_->remedy_for_missing(); }
  void finish(Fetched what) override {
    base_->finish(what);
    adapter_->finish(what);
  }

 private:
  fs::path local_path(const std::string& name) override { return owner_of(name).fetch(name); }

  // The adapter's files win, and hide those of the base that would be read in their place.
  [[nodiscard]] ModelFiles& owner_of(const std::string& name) const {
    if (name == "config.json") return *base_;
    const bool is_vocabulary = name == "tokenizer.json" || name == "tokenizer.model" || name == "added_tokens.json";
    const bool is_chat = name.find("chat_template") != std::string::npos || name == "special_tokens_map.json";
    const bool is_hidden = (is_vocabulary && (adapter_->has("tokenizer.json") || adapter_->has("tokenizer.model"))) ||
                           (is_chat && adapter_->has("tokenizer_config.json")) ||
                           (name == "processor_config.json" && adapter_->has("preprocessor_config.json"));
    return adapter_->has(name) || name.starts_with("adapter_") || is_hidden ? *adapter_ : *base_;
  }

  std::unique_ptr<ModelFiles> adapter_, base_;
};

void check_adapter_config(const Settings& config) {
  if (config.text("peft_type") != "LORA") throw config.unsupported("peft_type", "use a LoRA adapter");
  // Those that are followed, that the tensors show, or that only steer training.
  constexpr std::string_view kKnown =
      " alpha_pattern auto_mapping base_model_name_or_path bias eva_config exclude_modules inference_mode "
      "init_lora_weights layers_pattern layers_to_transform lora_alpha lora_dropout megatron_core modules_to_save "
      "peft_type peft_version qalora_group_size r rank_pattern revision runtime_config target_modules task_type "
      "use_dora use_rslora ensure_weight_tying ";
  for (const auto& [key, value] : config.all().items()) {
    if (!value.empty() && value != false && kKnown.find(fmt::format(" {} ", key)) == std::string_view::npos)
      throw config.unsupported(key, kMergeWithPeft);
  }
  // The others, such as PiSSA, change the base's weights too.
  const Json& start = config.at("init_lora_weights");
  if (start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal")
    throw config.unsupported("init_lora_weights", kMergeWithPeft);
}

Tensor transposed(const Tensor& matrix) {
  const std::vector<float> values = matrix.to_floats();
  const int64_t rows = matrix.rows(), columns = matrix.columns();
  std::vector<float> result(values.size());
  for (int64_t i = 0; i < rows * columns; ++i) result[i % columns * rows + i / columns] = values[i];
  return {DType::F32, {columns, rows}, std::move(result)};
}

// The same product, with a's rows at length 1: on the NPU all adapters' factors share a scale.
LoraAdapter::Factors balanced(const Tensor& a, const Tensor& b, float scale) {
  std::vector<float> down = a.to_floats(), up = b.to_floats();
  for (int64_t k = 0; k < a.rows(); ++k) {
    const std::span row = std::span(down).subspan(k * a.columns(), a.columns());
    const auto length = static_cast<float>(std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0)));
    for (float& value : row) value = length == 0 ? 0 : value / length;
    for (int64_t r = 0; r < b.rows(); ++r) up[r * a.rows() + k] *= scale * length;
  }
  return {{DType::F32, a.shape(), std::move(down)}, {DType::F32, b.shape(), std::move(up)}};
}

// PEFT adapts a tied head and its embedding apart, so each needs a tensor of its own.
void untie_head(TensorMap& base) {
  const auto ends_with = [&](std::string_view end) {
    return std::ranges::find_if(base, [&](const auto& each) { return each.first.ends_with(end); });
  };
  const auto table = ends_with("embed_tokens.weight");
  if (table == base.end() || ends_with("lm_head.weight") != base.end()) return;
  const char* head = table->first.ends_with("decoder.embed_tokens.weight") ? "proj_out.weight"
                     : table->first.starts_with("language_model.")         ? "language_model.lm_head.weight"
                                                                           : "lm_head.weight";
  base.emplace(head, table->second);
}

}  // namespace

bool has_adapter(const ModelFiles& files) {
  return files.has(kAdapterConfig) ||
         std::ranges::any_of(kAdapterWeights, [&](const char* name) { return files.has(name); });
}

std::unique_ptr<ModelFiles> with_base_model(std::unique_ptr<ModelFiles> adapter, Reporter& reporter) {
  const Settings config = adapter->settings(kAdapterConfig);
  check_adapter_config(config);
  const std::string name = config.text(kAdapterBase), revision = config.text("revision", "main");
  // An adapter from the hub must not reach into this machine's folders.
  std::error_code ignored;
  const bool is_folder = adapter->identity().hub_id.empty() && fs::is_directory(name, ignored);
  if (!is_folder && !is_hub_id(name)) {
    throw Error(
        fmt::format("{} names {:.200} as its base, which is neither a folder here nor a hub id", config.source(), name),
        fmt::format("set {} to the base's folder or hub id, in a copy of the adapter", kAdapterBase));
  }
  constexpr size_t kCommitLength = 40;
  if (!is_folder && revision != "main" && revision.size() != kCommitLength)
    throw config.unsupported("revision",
                             "give the base's commit in its place, or download that revision and name its folder");
  std::unique_ptr<ModelFiles> base =
      is_folder ? open_model_files(name, reporter) : open_hub_model(name, revision == "main" ? "" : revision, reporter);
  if (has_adapter(*base) || !base->has("config.json"))
    throw config.unsupported(kAdapterBase,
                             "name a whole Hugging Face model, with a config.json and no adapter of its own");
  return std::make_unique<AdaptedFiles>(std::move(adapter), std::move(base));
}

LoraAdapter::LoraAdapter(ModelFiles& files) : config_(files.settings(kAdapterConfig)) {
  check_adapter_config(config_);
  OrderedJson in_order = parse_ordered_json(read_text(files.fetch(kAdapterConfig)), config_.source());
  for (const auto& [pattern, alpha] : in_order["alpha_pattern"].items()) alpha_patterns_.push_back(pattern);
  const std::string file = kAdapterWeights[!files.has(kAdapterWeights[0]) && files.has(kAdapterWeights[1]) ? 1 : 0];
  SavedWeights saved = read_one_weight_file(files, file);
  constexpr std::string_view kWrapper = "base_model.model.";
  for (auto& [name, tensor] : saved.tensors) {
    if (!is_float(tensor.dtype())) saved.foreign.emplace(name, name_of(tensor.dtype()));
    tensors_[name.substr(name.starts_with(kWrapper) ? kWrapper.size() : 0)] = std::move(tensor);
  }
  if (tensors_.empty() || !saved.foreign.empty())
    throw Error(fmt::format("{} is empty, or holds other values than floats", files.describe(file)),
                "save the adapter again");
}

Error LoraAdapter::of_another_base(const std::string& why) const {
  return {
      fmt::format("the adapter of {} does not fit its base, {}: {}", config_.source(), config_.text(kAdapterBase), why),
      fmt::format(
          "set {} to the model that it was trained on; or, if it adds tokens or a head or adapts convolutions, {}",
          kAdapterBase, kMergeWithPeft)};
}

// The first pattern that matches the end of a module's name gives its alpha.
double LoraAdapter::scale_of(const std::string& module, int64_t rank) const {
  const double root_or_rank = config_.flag("use_rslora") ? std::sqrt(rank) : static_cast<double>(rank);
  for (const std::string& pattern : alpha_patterns_) {
    bool matches = false;
    text::Pattern::regex(fmt::format(R"(^(?:.*\.)?(?:{})$)", pattern)).for_each_match(module, [&](size_t, size_t) {
      matches = true;
    });
    if (matches) return config_.section("alpha_pattern").positive(pattern) / root_or_rank;
  }
  return config_.positive("lora_alpha", 8) / root_or_rank;
}

// Gemma 3 is published under other names than transformers' modules have.
std::string LoraAdapter::name_in(const TensorMap& base, const std::string& name) const {
  constexpr std::string_view kModule = "model.language_model.";
  const std::string published = name.starts_with(kModule)    ? "language_model.model." + name.substr(kModule.size())
                                : name.starts_with("model.") ? name.substr(name.find('.') + 1)
                                                             : "language_model." + name;
  for (const std::string& each :
       {name, published, text::replace_all(published, "vision_tower.", "vision_tower.vision_model.")}) {
    if (base.contains(each)) return each;
  }
  throw of_another_base(fmt::format("that has no tensor {:.200}", name));
}

void LoraAdapter::check_fit(const Tensor& weight, const std::string& module, const Tensor& a, const Tensor& b) const {
  if (a.shape().size() != 2 || a.size() == 0 || b.shape() != Shape{weight.rows(), a.rows()} ||
      weight.shape() != Shape{b.rows(), a.columns()} || !is_float(weight.dtype())) {
    throw of_another_base(fmt::format("{} is {}, but its factors are {} and {}", module, to_string(weight.shape()),
                                      to_string(b.shape()), to_string(a.shape())));
  }
}

std::map<std::string, LoraAdapter::Factors> LoraAdapter::factors_for(const TensorMap& base) const {
  std::map<std::string, Factors> all;
  for (const auto& [name, tensor] : tensors_) {
    const std::string module = name.substr(0, name.rfind(".lora_")), a = module + ".lora_A.weight",
                      b = module + ".lora_B.weight";
    if ((name != a && name != b) || !tensors_.contains(a) || !tensors_.contains(b)) {
      throw Error(fmt::format("the adapter of {} has {:.200}, but only factors of matrices can be switched",
                              config_.source(), name),
                  "compile the adapter by itself, which merges it into its base");
    }
    if (name != b) continue;
    const std::string matrix = name_in(base, module + ".weight");
    check_fit(base.at(matrix), module, tensors_.at(a), tensor);
    all[matrix] = balanced(tensors_.at(a), tensor, static_cast<float>(scale_of(module, tensor.columns())));
  }
  return all;
}

// W + scale * B A. DoRA then gives each row a length of its own.
Tensor LoraAdapter::merged(const Tensor& weight, const std::string& module, TensorMap& unused) const {
  const auto take = [&](const char* part) {
    auto node = unused.extract(module + part);
    return node.empty() ? Tensor() : node.mapped();
  };
  Tensor a = take(".lora_A.weight"), b = take(".lora_B.weight");
  const bool is_embedding = !a.present();
  if (is_embedding) {
    a = transposed(unused.contains(module + ".lora_embedding_B") ? take(".lora_embedding_B")
                                                                 : Tensor(DType::F32, {0, 0}, std::vector<float>()));
    b = transposed(take(".lora_embedding_A"));
  }
  const Tensor lengths = config_.flag("use_dora") ? take(".lora_magnitude_vector") : Tensor();
  if (config_.flag("use_dora") && (is_embedding || !lengths.present() || lengths.size() != weight.rows()))
    throw config_.unsupported("use_dora", kMergeWithPeft);
  check_fit(weight, module, a, b);
  const int64_t rank = a.rows();
  const auto read = [b, lengths = lengths.present() ? lengths.to_floats() : std::vector<float>(), rank,
                     down = a.to_floats(), scale = static_cast<float>(scale_of(module, rank))](
                        const Tensor& source, int64_t row, float* out) {
    const std::span values(out, static_cast<size_t>(source.columns()));
    std::vector<float> up(rank);
    source.read_row(row, out);
    b.read_row(row, up.data());
    for (int64_t k = 0; k < rank; ++k) {
      std::transform(values.begin(), values.end(), &down[k * values.size()], out,
                     [factor = scale * up[k]](float sum, float term) { return sum + factor * term; });
    }
    if (lengths.empty()) return;
    const float factor = lengths[row] / std::sqrt(std::inner_product(values.begin(), values.end(), out, 0.0F));
    for (float& value : values) value *= factor;
  };
  return Tensor::derived(weight.shape(), weight, read);
}

void LoraAdapter::merge_into(TensorMap& base) const {
  TensorMap unused = tensors_;
  const auto touches_tie = [](const auto& each) {
    return std::ranges::any_of(std::array{"embed_tokens.", "lm_head.", "proj_out."},
                               [&](const char* part) { return each.first.find(part) != std::string::npos; });
  };
  if (std::ranges::any_of(tensors_, touches_tie)) {
    if (config_.flag("ensure_weight_tying")) throw config_.unsupported("ensure_weight_tying", kMergeWithPeft);
    untie_head(base);
  }
  // Whole tensors come first: those of modules_to_save, biases, and an embedding that was saved under its adapter.
  for (const auto& [name, tensor] : tensors_) {
    if (name.find(".lora_") != std::string::npos) continue;
    constexpr std::string_view kWrapped = ".base_layer";
    std::string plain = name;
    if (const size_t at = plain.find(kWrapped); at != std::string::npos) plain.erase(at, kWrapped.size());
    Tensor& place = base.at(name_in(base, plain));
    if (place.shape() != tensor.shape())
      throw of_another_base(
          fmt::format("{} is {}, not {}", plain, to_string(place.shape()), to_string(tensor.shape())));
    place = tensor;
    unused.erase(name);
  }
  for (const auto& [name, tensor] : tensors_) {
    if (!name.ends_with(".lora_A.weight") && !name.ends_with(".lora_embedding_A")) continue;
    const std::string module = name.substr(0, name.rfind(".lora_"));
    Tensor& place = base.at(name_in(base, module + ".weight"));
    place = merged(place, module, unused);
  }
  if (!unused.empty())
    throw Error(
        fmt::format("hexcast has no use for {:.200} in the adapter of {}", unused.begin()->first, config_.source()),
        kMergeWithPeft);
}

}  // namespace hexcast
