#include "api/open_model.h"

#include <fmt/format.h>

#include "api/boundary.h"
#include "base/machine.h"

namespace hexcast::api {
namespace {

// On any model. A call that finds one has come from a callback.
thread_local int turns_of_this_thread = 0;

UsageError takes_only_requests(const std::string& name) {
  return {name + " is a speech model, which takes recordings", "make a request to /v1/audio/transcriptions"};
}

}  // namespace

UsageError stream_is_not_open() {
  return {"the stream is not open", "use what hexcast_start gave, and only until it is ended"};
}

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
    : options(settings.service),
      threads(settings.options.threads != 0 ? settings.options.threads : available_threads()),
      open(Bundle(settings.bundle), options, threads, reporter) {
  if (!open.model && (options.model.context != 0 || !options.model.prompt_cache.empty())) {
    throw UsageError(fmt::format("a context and a prompt cache are for language models, and {} takes {}",
                                 open.bundle.manifest().name, open.speech ? "recordings" : "tensors"),
                     "leave them out");
  }
  if (open.model) open.tokenizer = conversation.emplace(*open.model, reporter).tokenizer();
}

OpenModel::OpenModel(const OpenSettings& settings) : mailbox_(settings.options) {
  try {
    engine_ = std::make_unique<Engine>(settings, mailbox_);
  } catch (...) {
    mailbox_.deliver();
    throw;
  }
  const server::OpenBundle& open = engine_->open;
  description_.name = open.bundle.manifest().name;
  description_.emulated = open.model    ? open.model->emulated()
                          : open.speech ? open.speech->encoder().emulated
                                        : open.network->emulated;
  if (open.network) description_.sizes = open.network->signatures();
  if (open.model) description_.context = static_cast<int32_t>(open.model->context());
  report(Turn::Kind::Plain);
}

// The device first, so that a callback which hears of a move to the CPU also sees it.
void OpenModel::report(Turn::Kind kind) noexcept {
  {
    const std::scoped_lock lock(mutex_);
    const server::OpenBundle& open = engine_->open;
    if (kind != Turn::Kind::Request) {
      description_.device = open.model    ? open.model->device()
                            : open.speech ? open.speech->encoder().device
                                          : open.network->device;
    } else if (engine_->service && description_.device != Device::Cpu) {
      description_.device = engine_->service->device();
    }
  }
  mailbox_.deliver();
}

Description OpenModel::describe() {
  const std::scoped_lock lock(mutex_);
  return description_;
}

void OpenModel::end_response(const void* key) {
  const std::scoped_lock lock(mutex_);
  if (const auto ended = responses_.extract(key)) ended.mapped()->cancel();
}

void OpenModel::cancel_all() {
  ++cancels_;
  if (turn_ == Turn::Kind::Cancellable) mailbox_.cancelled = true;
  for (const auto& [key, response] : responses_) response->cancel();
}

void OpenModel::cancel() {
  const std::scoped_lock lock(mutex_);
  cancel_all();
}

void OpenModel::close() {
  std::unique_lock lock(mutex_);
  if (closed_) throw model_is_not_open();
  const auto is_idle = [&] { return !turn_ && request_turns_ == 0; };
  if (!is_idle() && turns_of_this_thread > 0) {
    throw Busy("a callback cannot close a model that is in use", "cancel it there, and close it once its call returns");
  }
  closed_ = true;
  cancel_all();
  idle_.wait(lock, is_idle);
  responses_.clear();
  lock.unlock();
  mailbox_.cancelled = false;
  engine_.reset();
}

OpenModel::Turn::Turn(std::shared_ptr<OpenModel> model, Kind kind) : model_(std::move(model)), kind_(kind) {
  std::unique_lock lock(model_->mutex_);
  if (model_->closed_) throw model_is_not_open();
  const bool has_requests = model_->request_turns_ > 0 || std::ranges::any_of(model_->responses_, [](const auto& each) {
                              return each.second->is_wanted();
                            });
  if (model_->turn_ || (kind != Kind::Request && has_requests)) {
    throw Busy("the model is in the middle of another call",
               "wait until that returns, or cancel it; only requests can run at once");
  }
  model_->mailbox_.cancelled = false;
  cancels_before_ = model_->cancels_;
  ++turns_of_this_thread;
  if (kind == Kind::Request) {
    ++model_->request_turns_;
    return;
  }
  model_->turn_ = kind;
  lock.unlock();
  if (model_->engine_->service) model_->engine_->service->engine().wait_until_idle();
}

OpenModel::Turn::~Turn() {
  report();
  --turns_of_this_thread;
  const std::scoped_lock lock(model_->mutex_);
  if (kind_ == Kind::Request) --model_->request_turns_;
  if (kind_ != Kind::Request) model_->turn_.reset();
  model_->idle_.notify_all();
}

void OpenModel::Turn::start(const void* key, std::string_view route, std::optional<std::string_view> body) const {
  Engine& engine = *model_->engine_;
  if (const std::scoped_lock making(engine.making_service); !engine.service) {
    auto service =
        std::make_unique<server::Service>(std::vector{engine.open}, engine.options, engine.threads, model_->mailbox_);
    const std::scoped_lock lock(model_->mutex_);
    engine.service = std::move(service);
  }
  const auto response = std::make_shared<Response>(*engine.service, route, body);
  const std::scoped_lock lock(model_->mutex_);
  model_->responses_.emplace(key, response);
  if (model_->cancels_ != cancels_before_) response->cancel();
}

std::shared_ptr<Response> OpenModel::Turn::response(const void* key) const {
  const std::scoped_lock lock(model_->mutex_);
  const auto found = model_->responses_.find(key);
  if (found == model_->responses_.end()) throw stream_is_not_open();
  return found->second;
}

Conversation& OpenModel::Turn::conversation() const {
  Engine& engine = *model_->engine_;
  if (engine.open.speech) throw takes_only_requests(model_->description_.name);
  if (!engine.open.model)
    throw UsageError(fmt::format("{} takes tensors, not text", model_->description_.name), "run it on tensors");
  // An answer may need the whole cache.
  if (kind_ == Kind::Cancellable && engine.service) engine.open.model->session().leave_one_sequence();
  return *engine.conversation;
}

Network& OpenModel::Turn::network() const {
  const server::OpenBundle& open = model_->engine_->open;
  if (open.network) return *open.network;
  if (open.speech) throw takes_only_requests(model_->description_.name);
  throw UsageError(fmt::format("{} is a language model, which takes text, not tensors", model_->description_.name),
                   "add a message and generate");
}

}  // namespace hexcast::api
