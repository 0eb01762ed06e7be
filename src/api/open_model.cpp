#include "api/open_model.h"

#include <fmt/format.h>

#include "api/boundary.h"
#include "base/machine.h"
#include "runtime/tensor/bundled_network.h"

namespace hexcast::api {
namespace {

// On any model. A call that finds one has come from a callback.
thread_local int turns_of_this_thread = 0;

}  // namespace

void Mailbox::stop_if_asked() const {
  if (cancelled) throw Cancellation();
}

void Mailbox::post(hexcast_line_callback callback, std::string_view text) {
  if (callback == nullptr) return;
  const std::scoped_lock lock(mutex_);
  lines_.emplace_back(callback, text);
}

void Mailbox::deliver() noexcept {
  std::unique_lock lock(mutex_);
  const auto lines = std::exchange(lines_, {});
  lock.unlock();
  for (const auto& [callback, line] : lines) {
    try {
      callback(user_, line.c_str());
    } catch (...) {  // NOLINT(bugprone-empty-catch): a C++ callback's failure to show a line must not undo a call
    }
  }
}

UsageError model_is_not_open() {
  return {"the model is not open", "use what hexcast_open gave, and only until it is closed"};
}

OpenModel::Engine::Engine(const OpenSettings& settings, Reporter& reporter)
    : bundle(settings.bundle), threads(settings.options.threads != 0 ? settings.options.threads : available_threads()) {
  if (bundle.manifest().hears()) {
    throw Error(fmt::format("{} is a speech model, for which the library has no call", bundle.manifest().name),
                "use it with hexcast-run transcribe");
  }
  if (bundle.component().is_decoder()) {
    conversation.emplace(model.emplace(bundle, settings.model, threads, reporter), reporter);
  } else if (settings.model.context != 0) {
    throw UsageError(fmt::format("a context is for language models, and {} takes tensors", bundle.manifest().name),
                     "leave it at 0");
  } else {
    network = open_network(bundle, settings.model, threads, reporter);
  }
}

OpenModel::OpenModel(const OpenSettings& settings) : mailbox_(settings.options) {
  try {
    engine_ = std::make_unique<Engine>(settings, mailbox_);
  } catch (...) {
    mailbox_.deliver();
    throw;
  }
  description_.name = engine_->bundle.manifest().name;
  if (engine_->network) {
    description_.sizes = engine_->network->signatures();
  } else {
    description_.context = static_cast<int32_t>(engine_->model->session().capacity());
  }
  report();
}

// The device first, so that a callback which hears of a move to the CPU also sees it.
void OpenModel::report() noexcept {
  {
    const std::scoped_lock lock(mutex_);
    description_.device = engine_->network ? engine_->network->device : engine_->model->device();
    description_.emulated = engine_->network ? engine_->network->emulated : engine_->model->emulated();
  }
  mailbox_.deliver();
}

Description OpenModel::describe() {
  const std::scoped_lock lock(mutex_);
  return description_;
}

void OpenModel::cancel() {
  const std::scoped_lock lock(mutex_);
  if (turn_ == Turn::Kind::Cancellable) mailbox_.cancelled = true;
}

void OpenModel::close() {
  std::unique_lock lock(mutex_);
  if (closed_) throw model_is_not_open();
  if (turn_ && turns_of_this_thread > 0) {
    throw Busy("a callback cannot close a model that is in use", "cancel it there, and close it once its call returns");
  }
  closed_ = true;
  if (turn_ == Turn::Kind::Cancellable) mailbox_.cancelled = true;
  idle_.wait(lock, [&] { return !turn_; });
  lock.unlock();
  mailbox_.cancelled = false;
  engine_.reset();
}

OpenModel::Turn::Turn(std::shared_ptr<OpenModel> model, Kind kind) : model_(std::move(model)) {
  const std::scoped_lock lock(model_->mutex_);
  if (model_->closed_) throw model_is_not_open();
  if (model_->turn_) {
    throw Busy("the model is in the middle of another call",
               "wait until that returns, or cancel it; to run two at once, open the bundle twice");
  }
  model_->turn_ = kind;
  model_->mailbox_.cancelled = false;
  ++turns_of_this_thread;
}

OpenModel::Turn::~Turn() {
  report();
  --turns_of_this_thread;
  const std::scoped_lock lock(model_->mutex_);
  model_->turn_.reset();
  model_->idle_.notify_all();
}

Conversation& OpenModel::Turn::conversation() const {
  if (model_->engine_->conversation) return *model_->engine_->conversation;
  throw UsageError(fmt::format("{} takes tensors, not text", model_->description_.name), "run it on tensors");
}

Network& OpenModel::Turn::network() const {
  if (model_->engine_->network) return *model_->engine_->network;
  throw UsageError(fmt::format("{} is a language model, which takes text, not tensors", model_->description_.name),
                   "add a message and generate");
}

}  // namespace hexcast::api
