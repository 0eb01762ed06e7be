#pragma once

#include <array>
#include <string_view>

// The names of a bundle's files. Context binaries go under htp/SOC/.
namespace hexcast::bundle_file {

inline constexpr std::string_view kManifest = "manifest.json";
inline constexpr std::string_view kGraph = "graph.json";
inline constexpr std::string_view kRanges = "ranges.safetensors";
inline constexpr std::string_view kWeights = "weights.safetensors";
inline constexpr std::string_view kAttentionSinks = "first_tokens.safetensors";
inline constexpr std::string_view kSinkWeights = "first_token_weights.safetensors";
inline constexpr std::string_view kReferenceOutputs = "yardstick.safetensors";
inline constexpr std::string_view kSuccessors = "successors.safetensors";
inline constexpr std::string_view kTokenizer = "tokenizer.json";
// How pictures or sounds become the inputs of a component, in its folder.
inline constexpr std::string_view kProcessor = "processor.json";
inline constexpr std::string_view kChatTemplate = "chat_template.jinja";

// What every manifest lists; an ONNX model's has the last only if it embeds text.
inline constexpr std::array kRequired{kGraph, kRanges, kWeights, kTokenizer};
// What a bundle may hold at its top: by these, one that has lost its manifest is told from a user's files.
inline constexpr std::array kKnown{kManifest,       kGraph,        kRanges,           kWeights,
                                   kAttentionSinks, kSinkWeights,  kReferenceOutputs, kSuccessors,
                                   kTokenizer,      kChatTemplate, kProcessor};

// The "type" with which manifest.json and graph.json open.
inline constexpr std::string_view kManifestType = "hexcast-bundle";
inline constexpr std::string_view kGraphType = "hexcast-graph";

}  // namespace hexcast::bundle_file
