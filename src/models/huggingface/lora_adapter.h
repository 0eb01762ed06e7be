#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "formats/safetensors.h"
#include "hub/model_files.h"

namespace hexcast {

inline constexpr const char* kAdapterConfig = "adapter_config.json";
inline constexpr const char* kAdapterBase = "base_model_name_or_path";

// Whether there is any file that PEFT saves.
bool has_adapter(const ModelFiles& files);

// The files of an adapter's base model, together with the adapter's own, under the adapter's name. Its tokenizer wins,
// if it has one.
std::unique_ptr<ModelFiles> with_base_model(std::unique_ptr<ModelFiles> adapter, Reporter& reporter);

// A LoRA adapter as PEFT saves it.
class LoraAdapter {
 public:
  // Another kind of adapter, or an option that we cannot follow, is an Error that names it.
  explicit LoraAdapter(ModelFiles& files);

  // The sums are worked out a row at a time. A tensor that has no place in the base is an Error.
  void merge_into(TensorMap& base) const;

  // The base's matrix would gain b a.
  struct Factors {
    Tensor a, b;
  };
  // By the matrices' names in `base`. An adapter that changes anything else is an Error.
  [[nodiscard]] std::map<std::string, Factors> factors_for(const TensorMap& base) const;

 private:
  [[nodiscard]] double scale_of(const std::string& module, int64_t rank) const;
  [[nodiscard]] std::string name_in(const TensorMap& base, const std::string& name) const;
  void check_fit(const Tensor& weight, const std::string& module, const Tensor& a, const Tensor& b) const;
  [[nodiscard]] Tensor merged(const Tensor& weight, const std::string& module, TensorMap& unused) const;
  [[nodiscard]] Error of_another_base(const std::string& why) const;

  Settings config_;
  std::vector<std::string> alpha_patterns_;  // in the order of the file
  TensorMap tensors_;                        // by their names in the base model
};

}  // namespace hexcast
