#pragma once

#include <span>
#include <string_view>

#include "api/hexcast.h"
#include "base/json.h"
#include "graph/signature.h"
#include "runtime/decoder/conversation.h"
#include "server/service.h"

// What a caller gives, checked and in the runtime's terms. Whatever is wrong with it is a UsageError.
namespace hexcast::api {

std::string_view text_from(const char* text, size_t size, std::string_view name);

struct OpenSettings {
  OpenSettings(const char* folder, const hexcast_open_options* given);

  hexcast_open_options options;
  fs::path bundle;
  server::ServiceOptions service;
};

struct GenerateSettings {
  explicit GenerateSettings(const hexcast_generate_options* given);
  GenerateSettings(const GenerateSettings&) = delete;
  GenerateSettings& operator=(const GenerateSettings&) = delete;

  OrderedJson variables;
  ReplyOptions reply;  // points to those
};

hexcast_type type_for(DType dtype);

struct FittedInputs {
  size_t size = 0;
  std::vector<Tensor> tensors;  // in the model's order
};
FittedInputs fit_inputs(std::span<const hexcast_tensor> given, const std::vector<Signature>& sizes);

}  // namespace hexcast::api
