#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "backend/htp/npu_settings.h"
#include "backend/htp/run/npu_decoder.h"
#include "base/error.h"
#include "base/progress.h"
#include "bundle/bundle.h"
#include "runtime/decoder/drafter.h"
#include "runtime/decoder/prompt_cache.h"
#include "runtime/decoder/session.h"
#include "runtime/devices.h"
#include "runtime/vision/picture_encoder.h"

namespace hexcast {

// The tokens that the model will hold.
int32_t context_of(const Bundle& bundle, const ModelOptions& options);

// What a model holds in the host's memory, in bytes.
struct Footprint {
  int64_t weights;  // those that the CPU multiplies by
  int64_t cache;
};

// A bundle, open on a device.
class Model {
 public:
  // `threads` and `reporter` must outlive it.
  Model(Bundle bundle, const ModelOptions& options, ThreadPool& threads, Reporter& reporter);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model() = default;

  [[nodiscard]] const Bundle& bundle() const { return bundle_; }
  [[nodiscard]] Session& session() { return *session_; }
  // The longest text. The cache may hold several.
  [[nodiscard]] size_t context() const { return context_of(bundle_, options_); }
  // Runs all but the last step of a prompt as sequence 0, asking between steps whether to stop. Returns how many tokens
  // were cached.
  size_t read_prompt(std::span<const int32_t> prompt, Reporter& reporter);
  // Offers the start of a sequence to the prompt cache, if there is one.
  void keep_prompt(int32_t sequence, size_t prompt_tokens) {
    if (prompt_cache_) prompt_cache_->keep(sequence, prompt_tokens, origin());
  }
  // Opened on first use. An Error if the model has none.
  PictureEncoder& pictures();
  // Never Device::Auto, which becomes Device::Cpu if the NPU fails.
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] bool emulated() const { return emulated_; }
  // Null on the CPU.
  [[nodiscard]] const Target* target() const { return target_; }
  [[nodiscard]] DraftCost draft_cost() const;
  // As the compile has seeded it.
  [[nodiscard]] SuccessorTable successors() const;
  [[nodiscard]] Footprint footprint() const;
  // How many of a prompt's tokens to run at a time, between other work: on the NPU, a whole number of its calls.
  [[nodiscard]] size_t prompt_step() const;
  // Opens those of the bundle's files that it would open on first need, so that the folder may be replaced meanwhile.
  void open_all_files() {
    if (bundle_.manifest().sees()) pictures();
    if (bundle_.has_cpu_weights()) attention_sinks_.graph()();
  }
  // The NPU's calls so far.
  [[nodiscard]] const Usage& usage() const { return usage_; }
  [[nodiscard]] Usage vision_usage() const { return pictures_ ? pictures_->network().usage : Usage(); }

 private:
  [[nodiscard]] PromptCache::Origin origin() const;
  void widen_cache(int32_t contexts);
  void check_memory() const;
  std::unique_ptr<Decoder> open(const ModelOptions& options, ThreadPool& threads, Reporter& reporter);
  std::unique_ptr<Decoder> open_cpu(ThreadPool& threads);
  htp::Recompute on_overflow(ThreadPool& threads, Reporter& reporter);
  std::unique_ptr<htp::NpuDecoder> open_npu_decoder(const ModelOptions& options, ThreadPool& threads,
                                                    Reporter& reporter);

  Bundle bundle_;
  ModelOptions options_;
  ThreadPool& threads_;
  Reporter& reporter_;
  int32_t cells_;
  Device device_ = Device::Cpu;
  bool emulated_ = false;
  const Target* target_ = nullptr;
  Usage usage_;
  AttentionSinks attention_sinks_;
  std::optional<Session> session_;
  std::optional<PictureEncoder> pictures_;
  std::optional<PromptCache> prompt_cache_;
};

}  // namespace hexcast
