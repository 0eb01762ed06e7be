#pragma once

#include "server/dialects/chat_builder.h"

namespace hexcast::server {

// Ollama's /api/chat and /api/generate. A request for /v1/completions has "prompt" in the place of "messages", and one
// that only asks to load the model is null.
Translation translate_ollama_chat(const RequestField& body);
Translation translate_ollama_generate(const RequestField& body);
OrderedJson ollama_loaded(const std::string& model);

// For /api/tags and /api/show, from an entry of /v1/models.
OrderedJson ollama_tag(const OrderedJson& model);
OrderedJson ollama_show(const OrderedJson& model);

}  // namespace hexcast::server
