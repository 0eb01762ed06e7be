#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/progress.h"
#include "bundle/bundle.h"
#include "runtime/guesser.h"
#include "runtime/npu_devices.h"
#include "runtime/session.h"

namespace hexcast {

enum class Device : uint8_t { Auto, Htp, Cpu, Sim };

// As --device spells it.
std::string_view name_of(Device device);

struct ModelOptions {
  Device device = Device::Auto;
  std::string soc;  // which of the bundle's chips; empty for this machine's, or else the first
  fs::path qnn;
  // With Device::Htp and no Hexagon: compute nothing, and only add up QNN's estimates.
  bool estimate_only = false;
};

// The one of the bundle's chips that the options mean; an Error if it has none that will do.
const Target& choose_target(const Bundle& bundle, const ModelOptions& options);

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
  // Never Device::Auto.
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] bool emulated() const { return emulated_; }
  // Null on the CPU.
  [[nodiscard]] const Target* target() const { return target_; }
  [[nodiscard]] GuessCost guess_cost() const;
  // The NPU's calls so far.
  [[nodiscard]] const Usage& usage() const { return usage_; }

 private:
  std::unique_ptr<Decoder> open_npu(const ModelOptions& options, ThreadPool& threads, Reporter& reporter);

  Bundle bundle_;
  Device device_;
  bool emulated_ = false;
  const Target* target_ = nullptr;
  Usage usage_;
  std::optional<Session> session_;
};

}  // namespace hexcast
