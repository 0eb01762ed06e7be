#pragma once

#include "runtime/tensor/text_encoder.h"
#include "server/engine.h"
#include "server/outbox.h"
#include "server/request/field.h"

namespace hexcast::server {

// Each checks a request to its route, and has the engine write the response into the result.
std::shared_ptr<Outbox> start_embeddings(const RequestField& body, TextEncoder& encoder, const std::string& name,
                                         Engine& engine, MemoryBudget& budget);
// Ollama's /api/embed, or for one "prompt" its /api/embeddings.
std::shared_ptr<Outbox> start_ollama_embeddings(const RequestField& body, TextEncoder& encoder, const std::string& name,
                                                Engine& engine, MemoryBudget& budget);
std::shared_ptr<Outbox> start_reranking(const RequestField& body, TextEncoder& encoder, const std::string& name,
                                        Engine& engine, MemoryBudget& budget);

}  // namespace hexcast::server
