#include "api/results.h"

#include <algorithm>
#include <list>

#include "api/boundary.h"

namespace hexcast::api {
namespace {

template <class Owner>
const auto* hand_over(const std::shared_ptr<Owner>& owner) {
  Held<void>::all().add(&owner->view, owner);
  return &owner->view;
}

hexcast_tensor view_of(const std::string& name, DType dtype, const Shape& shape) {
  if (shape.size() > HEXCAST_MAX_RANK) throw internal_error(name + " has too many dimensions");
  hexcast_tensor view{.name = name.c_str(), .type = type_for(dtype), .rank = static_cast<int32_t>(shape.size())};
  std::ranges::copy(shape, view.shape);
  view.bytes = std::ranges::count(shape, kTokens) == 0 ? byte_count(dtype, shape) : 0;
  return view;
}

hexcast_ending ending_for(Reply::End end) {
  // clang-format off
  switch (end) {
    case Reply::End::StopToken: return HEXCAST_ENDED_BY_MODEL;
    case Reply::End::TokenLimit: return HEXCAST_ENDED_BY_LIMIT;
    case Reply::End::ContextFull: return HEXCAST_ENDED_BY_CONTEXT;
    case Reply::End::Stopped: return HEXCAST_ENDED_BY_CALLBACK;
    case Reply::End::Cancelled: break;
  }
  // clang-format on
  return HEXCAST_ENDED_BY_CANCEL;
}

}  // namespace

const hexcast_description* publish(Description description) {
  struct Owner {
    Description held;
    std::string device;
    std::list<std::vector<hexcast_tensor>> lists;
    std::vector<hexcast_size> sizes;
    hexcast_description view;
  };
  const auto owner = std::make_shared<Owner>();
  const Description& held = owner->held = std::move(description);
  const auto list_of = [&](const std::vector<TensorSpec>& specs) {
    std::vector<hexcast_tensor>& list = owner->lists.emplace_back();
    for (const TensorSpec& spec : specs) list.push_back(view_of(spec.name, spec.dtype, spec.shape));
    return hexcast_tensors{list.size(), list.data()};
  };
  for (const Signature& size : held.sizes) owner->sizes.push_back({list_of(size.inputs), list_of(size.outputs)});
  owner->device = name_of(held.device);
  owner->view = {.name = held.name.c_str(),
                 .device = owner->device.c_str(),
                 .emulated = held.emulated ? 1 : 0,
                 .context = held.context,
                 .size_count = owner->sizes.size(),
                 .sizes = owner->sizes.data()};
  return hand_over(owner);
}

const hexcast_messages* publish(std::vector<Message> messages) {
  struct Owner {
    std::vector<Message> held;
    std::list<hexcast_message> each;
    std::vector<const hexcast_message*> items;
    hexcast_messages view;
  };
  const auto owner = std::make_shared<Owner>();
  owner->held = std::move(messages);
  for (const Message& message : owner->held) {
    owner->each.push_back({message.role.c_str(), message.content.c_str(), message.content.size()});
    owner->items.push_back(&owner->each.back());
  }
  owner->view = {owner->items.size(), owner->items.data()};
  return hand_over(owner);
}

const hexcast_answer* publish(Reply reply) {
  struct Owner {
    Reply held;
    hexcast_answer view;
  };
  const auto owner = std::make_shared<Owner>();
  const Reply& held = owner->held = std::move(reply);
  owner->view = {.text = held.text.c_str(),
                 .size = held.text.size(),
                 .tokens = held.tokens.data(),
                 .token_count = held.tokens.size(),
                 .prompt_tokens = held.prompt_tokens,
                 .cached_tokens = held.cached_tokens,
                 .ending = ending_for(held.end)};
  return hand_over(owner);
}

const hexcast_tensors* publish(std::vector<TensorSpec> specs, std::vector<Tensor> values) {
  struct Owner {
    std::vector<TensorSpec> specs;
    std::vector<Tensor> values;
    std::vector<hexcast_tensor> items;
    hexcast_tensors view;
  };
  const auto owner = std::make_shared<Owner>();
  owner->specs = std::move(specs);
  owner->values = std::move(values);
  for (size_t i = 0; i < owner->values.size(); ++i) {
    const Tensor& value = owner->values[i];
    owner->items.push_back(view_of(owner->specs.at(i).name, value.dtype(), value.shape()));
    owner->items.back().data = value.bytes().data();
  }
  owner->view = {owner->items.size(), owner->items.data()};
  return hand_over(owner);
}

const hexcast_response* publish(Event event) {
  struct Owner {
    Event held;
    hexcast_response view;
  };
  const auto owner = std::make_shared<Owner>();
  const Event& held = owner->held = std::move(event);
  owner->view = {held.text.c_str(), held.text.size(), held.is_json ? 1 : 0};
  return hand_over(owner);
}

void release(const void* result) {
  if (result == nullptr || Held<void>::all().take(result) != nullptr) return;
  throw UsageError("this is no result of the library's, or it has been freed",
                   "free each description, list of messages, answer, response and list of outputs once");
}

}  // namespace hexcast::api
