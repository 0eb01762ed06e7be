#pragma once

#include "api/open_model.h"

// Results as C sees them. Each owns all that it points to, until it is released.
namespace hexcast::api {

const hexcast_description* publish(Description description);
const hexcast_messages* publish(std::vector<Message> messages);
const hexcast_answer* publish(Reply reply);
const hexcast_tensors* publish(std::vector<TensorSpec> specs, std::vector<Tensor> values);

const hexcast_response* publish(Event event);
void release(const void* result);

}  // namespace hexcast::api
