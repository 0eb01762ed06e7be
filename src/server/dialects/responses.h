#pragma once

#include "server/dialects/chat_builder.h"
#include "server/dialects/response_store.h"

namespace hexcast::server {

// OpenAI's /v1/responses. `store` must outlive the answer.
Translation translate_responses(const RequestField& body, ResponseStore& store);

}  // namespace hexcast::server
