#pragma once

#include "server/dialects/chat_builder.h"

namespace hexcast::server {

// Anthropic's /v1/messages.
Translation translate_messages(const RequestField& body);

}  // namespace hexcast::server
