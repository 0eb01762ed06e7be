#pragma once

#include "runtime/speech/speech_model.h"
#include "server/engine.h"
#include "server/outbox.h"
#include "server/request/field.h"

namespace hexcast::server {

// /v1/audio/transcriptions, or with `translates` /v1/audio/translations.
std::shared_ptr<Outbox> start_transcription(const RequestField& form, bool translates, SpeechModel& model,
                                            Engine& engine, MemoryBudget& budget);

}  // namespace hexcast::server
