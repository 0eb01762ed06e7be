#include "models/gguf/gguf_layout.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "models/gguf/gguf_families.h"

namespace hexcast {
namespace {

// Negative for a tensor outside the layers.
int64_t layer_of(std::string_view name) {
  constexpr std::string_view kStart = "blk.";
  int64_t layer = -1;
  if (name.starts_with(kStart)) std::from_chars(name.data() + kStart.size(), name.data() + name.size(), layer);
  return layer;
}

// One layer's tensors. In the file its value heads take the key heads in turn; in the model, neighbours share one.
class DeltaLayer {
 public:
  DeltaLayer(TensorMap& tensors, int64_t layer, const DeltaConfig& sizes)
      : tensors_(tensors), prefix_(fmt::format("blk.{}.", layer)), sizes_(sizes) {}

  void restore() {
    const int64_t keys = 2 * sizes_.key_heads * sizes_.key_size, size = sizes_.value_size;
    split("attn_qkv_gate.weight", keys + sizes_.value_heads * size, "attn_qkv.weight", "attn_gate.weight");
    split("ssm_beta_alpha.weight", sizes_.value_heads, "ssm_beta.weight", "ssm_alpha.weight");
    for (const char* part : {"attn_qkv.weight", "ssm_conv1d.weight"}) reorder_rows(part, keys, size);
    reorder_rows("attn_gate.weight", 0, size);
    for (const char* part : {"ssm_beta.weight", "ssm_alpha.weight"}) reorder_rows(part, 0, 1);
    reorder_columns("ssm_out.weight", size);
    for (const char* part : {"ssm_dt.bias", "ssm_a"}) reorder_columns(part, 1);
    take_log_of_rates();
  }

 private:
  Tensor* find(const char* part) {
    const auto found = tensors_.find(prefix_ + part);
    return found != tensors_.end() && is_float(found->second.dtype()) ? &found->second : nullptr;
  }

  // Where the file has the model's place `index`, if the value heads begin at `first` and have `size` places each.
  [[nodiscard]] auto saved_place(int64_t first, int64_t size) const {
    return [=, key_heads = sizes_.key_heads, sharing = sizes_.value_heads / sizes_.key_heads](int64_t index) {
      if (index < first) return index;
      const int64_t head = (index - first) / size;
      return first + (head % sharing * key_heads + head / sharing) * size + (index - first) % size;
    };
  }

  void split(const char* both, int64_t upper_rows, const char* upper, const char* lower) {
    const Tensor* whole = find(both);
    if (whole == nullptr || whole->rows() <= upper_rows) return;
    const auto rows = [&](int64_t first, int64_t count) {
      return Tensor::derived({count, whole->columns()}, *whole, [first](const Tensor& source, int64_t row, float* out) {
        source.read_row(first + row, out);
      });
    };
    tensors_[prefix_ + upper] = rows(0, upper_rows);
    tensors_[prefix_ + lower] = rows(upper_rows, whole->rows() - upper_rows);
    tensors_.erase(prefix_ + both);
  }

  void reorder_rows(const char* part, int64_t first, int64_t size) {
    Tensor* tensor = find(part);
    if (tensor == nullptr || tensor->rows() != first + sizes_.value_heads * size) return;
    *tensor = Tensor::derived(tensor->shape(), *tensor,
                              [place = saved_place(first, size)](const Tensor& source, int64_t row, float* out) {
                                source.read_row(place(row), out);
                              });
  }

  void reorder_columns(const char* part, int64_t size) {
    Tensor* tensor = find(part);
    if (tensor == nullptr || tensor->columns() != sizes_.value_heads * size) return;
    const auto read = [size, place = saved_place(0, size)](const Tensor& source, int64_t row, float* out) {
      std::vector<float> saved(source.columns());
      source.read_row(row, saved.data());
      for (int64_t first = 0; first < source.columns(); first += size)
        std::copy_n(&saved[place(first)], size, out + first);
    };
    *tensor = Tensor::derived(tensor->shape(), *tensor, read);
    if (tensor->shape().size() == 1) *tensor = Tensor(DType::F32, tensor->shape(), tensor->to_floats());
  }

  // The file has -exp(A_log). A positive one becomes a NaN, which is refused as any other is.
  void take_log_of_rates() {
    Tensor* tensor = find("ssm_a");
    if (tensor == nullptr) return;
    std::vector<float> rates = tensor->to_floats();
    for (float& rate : rates) rate = std::log(rate == 0 ? std::numeric_limits<float>::min() : -rate);
    *tensor = Tensor(DType::F32, tensor->shape(), std::move(rates));
  }

  TensorMap& tensors_;
  std::string prefix_;
  const DeltaConfig& sizes_;
};

}  // namespace

void restore_gguf_layout(const Settings& metadata, TensorMap& tensors) {
  const std::string architecture = metadata.text(gguf::kArchitectureKey);
  const gguf::Keys keys{metadata, architecture};
  std::erase_if(tensors, [layers = keys.layers(), all = keys.count("block_count")](const auto& each) {
    return layer_of(each.first) >= layers && layer_of(each.first) < all;
  });
  if (architecture != "qwen35") return;
  const DeltaConfig sizes = gguf::delta_sizes(keys);
  for (int64_t layer = 0; tensors.contains(fmt::format("blk.{}.attn_norm.weight", layer)); ++layer) {
    if (tensors.contains(fmt::format("blk.{}.ssm_a", layer))) DeltaLayer(tensors, layer, sizes).restore();
  }
}

}  // namespace hexcast
