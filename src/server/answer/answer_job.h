#pragma once

#include "server/answer/answer_writer.h"
#include "server/engine.h"

namespace hexcast::server {

// Gives the engine a job for each answer, which together write the response into the result.
std::shared_ptr<Outbox> start_generation(Generation generation, const AnswerWriter::Factory& make_writer,
                                         const Language& language, Engine& engine, MemoryBudget& budget);

}  // namespace hexcast::server
