#pragma once

#include <span>

#include "bundle/bundle.h"
#include "runtime/vision/image_processor.h"
#include "text/chat/chat_prompt.h"

// A chat prompt with pictures, before any of them is decoded.
namespace hexcast {

inline constexpr size_t kMostPictures = 64;
// Stands in a prompt for a picture's row that has no key yet.
inline constexpr int32_t kPendingRow = INT32_MIN;

// The Error for a model that has no vision encoder.
Error takes_no_pictures(std::string_view model);
std::unique_ptr<ImageProcessor> open_image_processor(const Bundle& bundle);

// As encode_chat, for messages with a part of the type "image" for each picture. With none, `processor` may be null.
ChatPrompt encode_chat(const ChatTemplate& chat, const Tokenizer& tokenizer, const OrderedJson& messages,
                       const OrderedJson& variables, const ImageProcessor* processor, std::span<const Image> images);

}  // namespace hexcast
