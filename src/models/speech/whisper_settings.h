#pragma once

#include "hub/model_files.h"

namespace hexcast {

// config.json over transformers' defaults. Another design is an Error.
Settings whisper_config(ModelFiles& files);
// A bundle's processor.json: the spectrogram's size, and the special tokens.
std::string whisper_processor(ModelFiles& files, const Settings& config, const std::string& tokenizer_json);

}  // namespace hexcast
