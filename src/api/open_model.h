#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>

#include "api/arguments.h"
#include "api/response.h"
#include "runtime/tensor/network.h"

namespace hexcast::api {

// Keeps lines until the caller's thread can hand them over. The runtime reports from QNN's threads too, under its own
// locks, and while it has taken over the standard streams: no place to run an app's code.
class Mailbox : public Reporter {
 public:
  explicit Mailbox(const hexcast_open_options& options)
      : on_notice_(options.on_notice), on_log_(options.on_log), user_(options.user) {}

  void notice(std::string_view text) override { post(on_notice_, text); }
  void detail(std::string_view text) override { post(on_log_, text); }
  [[nodiscard]] bool wants_detail() const override { return on_log_ != nullptr; }
  void stop_if_asked() const override;

  void deliver() noexcept;
  std::atomic<bool> cancelled = false;

 private:
  void post(hexcast_line_callback callback, std::string_view text);

  hexcast_line_callback on_notice_;
  hexcast_line_callback on_log_;
  void* user_;
  std::mutex mutex_;
  std::vector<std::pair<hexcast_line_callback, std::string>> lines_;
};

struct Description {
  std::string name;
  Device device = Device::Cpu;
  bool emulated = false;
  int32_t context = 0;
  std::vector<Signature> sizes;
};

UsageError model_is_not_open();
UsageError stream_is_not_open();

// What a hexcast_model stands for. Any thread may call any method.
class OpenModel {
 public:
  explicit OpenModel(const OpenSettings& settings);

  // One call, from construction to destruction. Only those for requests can overlap.
  class Turn {
   public:
    enum class Kind : uint8_t { Plain, Cancellable, Request };
    explicit Turn(std::shared_ptr<OpenModel> model, Kind kind = Kind::Plain);
    ~Turn();
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

    // The wrong one for this kind of model is a UsageError.
    [[nodiscard]] Conversation& conversation() const;
    [[nodiscard]] Network& network() const;
    [[nodiscard]] const std::vector<Signature>& sizes() const { return model_->description_.sizes; }
    // A response is known by its key until it is ended.
    void start(const void* key, std::string_view route, std::optional<std::string_view> body) const;
    // It must not outlive the turn.
    [[nodiscard]] std::shared_ptr<Response> response(const void* key) const;
    // Tells the caller what has happened so far.
    void report() const noexcept { model_->report(kind_); }

   private:
    std::shared_ptr<OpenModel> model_;
    Kind kind_;
    uint64_t cancels_before_ = 0;
  };

  [[nodiscard]] Description describe();
  void end_response(const void* key);
  void cancel();
  void close();

 private:
  struct Engine {
    Engine(const OpenSettings& settings, Reporter& reporter);

    server::ServiceOptions options;
    ThreadPool threads;
    server::OpenBundle open;
    std::optional<Conversation> conversation;
    std::mutex making_service;
    std::unique_ptr<server::Service> service;  // from the first request on
  };

  void report(Turn::Kind kind) noexcept;
  // With the mutex held.
  void cancel_all();

  Mailbox mailbox_;
  std::unique_ptr<Engine> engine_;  // belongs to whoever has the turn
  std::mutex mutex_;                // guards all below
  std::condition_variable idle_;
  std::optional<Turn::Kind> turn_;
  int request_turns_ = 0;
  std::map<const void*, std::shared_ptr<Response>> responses_;
  uint64_t cancels_ = 0;
  bool closed_ = false;
  Description description_;
};

}  // namespace hexcast::api
