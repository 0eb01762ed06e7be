#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "backend/htp/qnn/qnn_abi.h"
#include "base/files.h"
#include "base/process.h"
#include "base/progress.h"

namespace hexcast::htp {

// Owns one of QNN's objects, and keeps alive the one that it was made from.
using Owned = std::shared_ptr<void>;

// A null-ended list of back end options, as QNN's create calls take it.
class Options {
 public:
  explicit Options(std::vector<abi::Option> options);
  Options(const Options&) = delete;
  Options& operator=(const Options&) = delete;
  ~Options() = default;

  [[nodiscard]] abi::Configs list() const { return options_.empty() ? nullptr : list_.data(); }

 private:
  std::vector<abi::Option> options_;
  std::vector<abi::Config> configs_;
  std::vector<const abi::Config*> list_;
};

// The loaded HTP library.
class Qnn {
 public:
  // The first candidate of find_qnn that is new enough. `reporter` gets QNN's log, and must outlive all uses.
  static Qnn open(const fs::path& flag, Reporter& reporter);

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  [[nodiscard]] const std::string& build() const { return build_; }
  // Whether `build` is a later release than this one, by its first two numbers.
  [[nodiscard]] bool is_older_than(std::string_view build) const;
  [[nodiscard]] Reporter& reporter() const { return *reporter_; }
  [[nodiscard]] const abi::SystemProvider& system() const;
  // QNN prints past its own log. While the result lives, that goes to the reporter's details instead.
  // Null in a library, whose process's output is not ours to take.
  [[nodiscard]] std::unique_ptr<OutputCapture> quiet() const;

  template <class... Arguments>
  abi::Status call(abi::Call<Arguments...> function, std::type_identity_t<Arguments>... arguments) const {
    void* const address = provider_->calls[function.slot];
    if (address == nullptr) return abi::kNotSupported;
    return reinterpret_cast<abi::Status (*)(Arguments...)>(address)(arguments...);
  }

  // Turns a failure into an NpuError with QNN's code and the first reason that it logged.
  void check(abi::Status status, std::string_view doing) const;
  // For what can be done without: only a restart of the NPU is an error.
  [[nodiscard]] bool granted(abi::Status status, std::string_view doing) const;

  // While it lives, the reporter gets QNN's log.
  [[nodiscard]] Owned create_log() const;
  [[nodiscard]] Owned adopt(abi::Handle handle, abi::Call<abi::Handle> release, Owned parent) const;

 private:
  Qnn(fs::path folder, Reporter& reporter);

  fs::path folder_;
  Reporter* reporter_;
  const abi::Provider* provider_ = nullptr;
  std::string build_;
};

}  // namespace hexcast::htp
