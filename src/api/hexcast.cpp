#include "api/hexcast.h"

#include <cstring>

#include "api/boundary.h"
#include "api/results.h"

namespace hexcast::api {
namespace {

using Turn = OpenModel::Turn;

// A serial number: unlike an address, it never comes back as another model's.
void* new_handle() {
  static std::atomic<uintptr_t> serial = 0x68780000;
  return reinterpret_cast<void*>(++serial);
}

std::shared_ptr<OpenModel> model_of(const hexcast_model* handle) {
  require_pointer(handle, "the model");
  std::shared_ptr<OpenModel> model = Held<OpenModel>::all().find(handle);
  if (model == nullptr) throw model_is_not_open();
  return model;
}

// What a hexcast_stream stands for.
class Stream {
 public:
  Stream(const Turn& turn, std::shared_ptr<OpenModel> own_model, const char* route, const char* body, size_t size)
      : model(std::move(own_model)) {
    require_pointer(route, "the route");
    const std::string_view text =
        body == nullptr ? "" : std::string_view(body, size == HEXCAST_UNTIL_NUL ? std::strlen(body) : size);
    if (text.size() > kMaxTextFileBytes)
      throw UsageError(fmt::format("the request is over {} MiB", kMaxTextFileBytes >> 20), "send less");
    turn.start(key, route, body == nullptr ? std::nullopt : std::optional(text));
  }
  ~Stream() { model->end_response(key); }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  std::shared_ptr<OpenModel> model;
  void* key = new_handle();
};

// Notices are handed over while it waits. Without a limit, none means that the response is over.
std::optional<Event> next_event(const Turn& turn, Response& response, int32_t milliseconds) {
  for (int32_t left = milliseconds;;) {
    constexpr int32_t kStep = 200;
    const int32_t step = left < 0 ? kStep : std::min(left, kStep);
    std::optional<Event> event = response.next(std::chrono::milliseconds(step));
    turn.report();
    if (left > 0) left -= step;
    if (event || response.is_over() || left == 0) return event;
  }
}

bool goes_on_after(hexcast_text_callback callback, void* user, const std::string& text) {
  try {
    return callback == nullptr || callback(user, text.c_str(), text.size()) == 0;
  } catch (...) {
    throw UsageError("the callback threw an exception", "catch it there, and return 1 to stop");
  }
}

// What generating and completing share. `respond` takes the conversation and the reply's options.
hexcast_status stream_answer(hexcast_model* model, const hexcast_generate_options* options,
                             hexcast_text_callback on_text, void* user, const hexcast_answer** answer,
                             const auto& respond) {
  return guarded([&] {
    if (answer != nullptr) *answer = nullptr;
    const Turn turn(model_of(model), Turn::Kind::Cancellable);
    GenerateSettings settings(options);
    settings.reply.on_text = [&](const std::string& piece) {
      turn.report();
      return goes_on_after(on_text, user, piece);
    };
    Reply reply = respond(turn.conversation(), settings.reply);
    if (answer != nullptr) *answer = publish(std::move(reply));
  });
}

}  // namespace
}  // namespace hexcast::api

namespace api = hexcast::api;

int32_t hexcast_api_version() { return HEXCAST_API_VERSION; }

const char* hexcast_version() { return HEXCAST_VERSION; }

const hexcast_error* hexcast_last_error() { return &api::last_error(); }

hexcast_status hexcast_free(const void* result) {
  return api::guarded([&] { api::release(result); });
}

hexcast_status hexcast_open(const char* bundle, const hexcast_open_options* options, hexcast_model** model) {
  return api::guarded([&] {
    api::clear_result(model, "the place for the model");
    auto* handle = static_cast<hexcast_model*>(api::new_handle());
    api::Held<api::OpenModel>::all().add(handle, std::make_shared<api::OpenModel>(api::OpenSettings(bundle, options)));
    *model = handle;
  });
}

hexcast_status hexcast_close(hexcast_model* model) {
  return api::guarded([&] {
    if (model == nullptr) return;
    api::model_of(model)->close();
    api::Held<api::OpenModel>::all().take(model);
  });
}

hexcast_status hexcast_request(hexcast_model* model, const char* route, const char* body, size_t size,
                               hexcast_text_callback on_event, void* user, const hexcast_response** response) {
  return api::guarded([&] {
    if (response != nullptr) *response = nullptr;
    const auto open = api::model_of(model);
    const api::Turn turn(open, api::Turn::Kind::Request);
    const api::Stream stream(turn, open, route, body, size);
    const auto pending = turn.response(stream.key);
    api::Event last;
    while (std::optional<api::Event> event = api::next_event(turn, *pending, -1)) {
      last = std::move(*event);
      if (pending->streams() && !api::goes_on_after(on_event, user, last.text)) break;
    }
    if (response != nullptr) *response = api::publish(std::move(last));
  });
}

hexcast_status hexcast_start(hexcast_model* model, const char* route, const char* body, size_t size,
                             hexcast_stream** stream) {
  return api::guarded([&] {
    api::clear_result(stream, "the place for the stream");
    const auto open = api::model_of(model);
    const auto started =
        std::make_shared<api::Stream>(api::Turn(open, api::Turn::Kind::Request), open, route, body, size);
    api::Held<api::Stream>::all().add(started->key, started);
    *stream = static_cast<hexcast_stream*>(started->key);
  });
}

hexcast_status hexcast_next(hexcast_stream* stream, int32_t milliseconds, const hexcast_response** response) {
  bool is_pending = false;
  const hexcast_status status = api::guarded([&] {
    api::clear_result(response, "the place for the response");
    const auto held = api::Held<api::Stream>::all().find(stream);
    if (!held) throw api::stream_is_not_open();
    const api::Turn turn(held->model, api::Turn::Kind::Request);
    const auto pending = turn.response(stream);
    std::optional<api::Event> event = api::next_event(turn, *pending, milliseconds);
    is_pending = !event && !pending->is_over();
    if (event) *response = api::publish(std::move(*event));
  });
  return is_pending ? HEXCAST_PENDING : status;
}

hexcast_status hexcast_end(hexcast_stream* stream) {
  return api::guarded([&] {
    if (stream == nullptr) return;
    const auto held = api::Held<api::Stream>::all().take(stream);
    if (!held) throw api::stream_is_not_open();
    held->model->end_response(stream);
  });
}

hexcast_status hexcast_describe(hexcast_model* model, const hexcast_description** description) {
  return api::guarded([&] {
    api::clear_result(description, "the place for the description");
    *description = api::publish(api::model_of(model)->describe());
  });
}

hexcast_status hexcast_run(hexcast_model* model, const hexcast_tensor* inputs, size_t count,
                           const hexcast_tensors** outputs) {
  return api::guarded([&] {
    api::clear_result(outputs, "the place for the outputs");
    const api::Turn turn(api::model_of(model));
    hexcast::Network& network = turn.network();
    if (count != 0) api::require_pointer(inputs, "the list of inputs");
    const api::FittedInputs fitted = api::fit_inputs({inputs, count}, turn.sizes());
    *outputs = api::publish(turn.sizes()[fitted.size].outputs, network.run(fitted.size, fitted.tensors));
  });
}

hexcast_status hexcast_add_message(hexcast_model* model, const char* role, const char* text, size_t size) {
  return api::guarded([&] {
    const api::Turn turn(api::model_of(model));
    api::require_pointer(role, "the role");
    turn.conversation().add(role, api::text_from(text, size, "the text"));
  });
}

hexcast_status hexcast_get_messages(hexcast_model* model, const hexcast_messages** messages) {
  return api::guarded([&] {
    api::clear_result(messages, "the place for the messages");
    *messages = api::publish(api::Turn(api::model_of(model)).conversation().messages());
  });
}

hexcast_status hexcast_remove_messages(hexcast_model* model, size_t first, size_t count) {
  return api::guarded([&] { api::Turn(api::model_of(model)).conversation().remove(first, count); });
}

hexcast_status hexcast_set_adapter(hexcast_model* model, const char* name) {
  return api::guarded([&] { api::Turn(api::model_of(model)).conversation().use_adapter(name != nullptr ? name : ""); });
}

hexcast_status hexcast_reset(hexcast_model* model) {
  return api::guarded([&] { api::Turn(api::model_of(model)).conversation().reset(); });
}

hexcast_status hexcast_generate(hexcast_model* model, const hexcast_generate_options* options,
                                hexcast_text_callback on_text, void* user, const hexcast_answer** answer) {
  return api::stream_answer(model, options, on_text, user, answer,
                            [](hexcast::Conversation& conversation, const hexcast::ReplyOptions& reply) {
                              return conversation.reply(reply);
                            });
}

hexcast_status hexcast_complete(hexcast_model* model, const char* prompt, size_t size,
                                const hexcast_generate_options* options, hexcast_text_callback on_text, void* user,
                                const hexcast_answer** answer) {
  return api::stream_answer(model, options, on_text, user, answer,
                            [&](hexcast::Conversation& conversation, const hexcast::ReplyOptions& reply) {
                              return conversation.complete(api::text_from(prompt, size, "the prompt"), reply);
                            });
}

hexcast_status hexcast_cancel(hexcast_model* model) {
  return api::guarded([&] { api::model_of(model)->cancel(); });
}
