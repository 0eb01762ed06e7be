#include "server/request/generation.h"

#include <fmt/format.h>

#include <charconv>

#include "base/json.h"
#include "runtime/decoder/scheduler.h"
#include "schema/automaton.h"
#include "schema/sets.h"

namespace hexcast::server {
namespace {

constexpr size_t kMostAnswers = 128, kMostStops = 16, kLongestStop = 256;

std::vector<std::string> read_stops(const RequestField& field) {
  std::vector<std::string> stops;
  if (!field || (field.is_text() && field.text().empty())) return stops;
  for (const RequestField& stop : field.is_text() ? std::vector{field} : field.some_items(0, kMostStops)) {
    if (stop.text().empty() || stop.text().size() > kLongestStop) {
      throw stop.refusal(fmt::format("has {} bytes", stop.text().size()), fmt::format("give 1 to {}", kLongestStop));
    }
    stops.push_back(stop.text());
  }
  return stops;
}

Penalties read_penalties(const RequestField& body, size_t vocabulary) {
  Penalties penalties;
  penalties.frequency = body["frequency_penalty"].number_or(-2, 2, 0);
  penalties.presence = body["presence_penalty"].number_or(-2, 2, 0);
  const RequestField biases = body["logit_bias"];
  if (!biases) return penalties;
  for (const auto& [key, value] : biases.object().items()) {
    uint32_t token = 0;
    const auto [end, fault] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (fault != std::errc() || end != key.data() + key.size() || token >= vocabulary) {
      throw biases[key].refusal("is no token's id", fmt::format("give ids from 0 to {}", vocabulary - 1));
    }
    penalties.bias[static_cast<int32_t>(token)] = biases[key].number_or(-100, 100, 0);
  }
  return penalties;
}

void read_response_format(const RequestField& format, const Language& language, Generation& generation) {
  if (!format) return;
  format.allow_only({"type", "json_schema"});
  const std::string type = format["type"].one_of({"text", "json_object", "json_schema"});
  if (type == "text") return;
  if (!generation.stops.empty()) throw format.refusal("cannot hold if 'stop' may cut the text", "leave out 'stop'");
  format["json_schema"].allow_only({"name", "description", "schema", "strict"});
  generation.answer_guide =
      format["json_schema"]["schema"].blame([&] { return language.guide(answer_schema(format)); });
  if (schema::has_sets(answer_schema(format)))
    generation.schema_with_sets = std::make_shared<OrderedJson>(answer_schema(format));
}

}  // namespace

OrderedJson answer_schema(const RequestField& format) {
  return format["type"].text() == "json_schema" ? format["json_schema"]["schema"].json()
                                                : OrderedJson{{"type", "object"}};
}

size_t Generation::most_bytes(size_t context) const {
  // Tokens are held twice: as the prompt, and as the text that grows from it.
  constexpr size_t kPerAnswer = 1024, kPerToken = 2 * sizeof(int32_t), kPerSpelling = 16;
  const size_t per_written = streams ? 0 : kPerSpelling + (top_logprobs ? (*top_logprobs + 1) * sizeof(Chance) : 0);
  size_t bytes = 0;
  for (const Tokens& prompt : prompts) {
    const size_t written = std::min(max_tokens, context + 1 - prompt.size());
    bytes += answers_each * (kPerAnswer + (prompt.size() + written) * kPerToken + written * per_written);
  }
  for (const Image& image : images) bytes += image.bytes->size();
  for (const std::string& echo : echoes) bytes += (answers_each + 1) * echo.size();
  // An answer has states from its first token to its last, and one that is put back goes on before any other begins.
  // The first answer's are free, so that large requests cannot keep out a plain one with a schema.
  const size_t states =
      (std::min(prompts.size() * answers_each, Scheduler::kMostParallel) - 1) * schema::Automaton::kMostCachedBytes;
  for (const auto* guide : {&answer_guide, &call_guide}) bytes += *guide ? (*guide)->grammar_bytes() : 0;
  if (answer_guide || call_guide) bytes += states;
  return bytes;
}

size_t read_max_tokens(const RequestField& field, size_t otherwise) {
  // Clients of llama.cpp's server ask so for no limit.
  if (field && !field.json().is_number_unsigned() && field.json() == -1) return INT32_MAX;
  return field.integer(1, INT32_MAX, otherwise);
}

Generation read_common_options(const RequestField& body, const Language& language, std::vector<std::string_view> own) {
  own.insert(own.end(), {"model", "max_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "n", "stop", "stream",
                         "stream_options", "frequency_penalty", "presence_penalty", "repetition_penalty", "logit_bias",
                         "logprobs", "response_format"});
  // Only hints.
  own.insert(own.end(), {"user", "verbosity", "prediction", "keep_alive", "cache_prompt", "prompt_cache_key",
                         "prompt_cache_retention"});
  body.allow_only(own);
  Generation generation;
  Sampling& sampling = generation.sampling = resolve_sampling({}, language.assets.sampling, std::nullopt);
  sampling.temperature = body["temperature"].number_or(0, 2, sampling.temperature);
  sampling.top_p = body["top_p"].number_or(0, 1, sampling.top_p);
  sampling.top_k = std::max(static_cast<int32_t>(body["top_k"].integer(-1, INT32_MAX, sampling.top_k)), 0);
  sampling.min_p = body["min_p"].number_or(0, 1, sampling.min_p);
  sampling.repetition_penalty =
      body["repetition_penalty"].number_or(0.1, kMostRepetitionPenalty, sampling.repetition_penalty);
  if (body["seed"]) sampling.seed = static_cast<uint64_t>(body["seed"].integer(INT64_MIN, INT64_MAX));
  generation.penalties = read_penalties(body, language.vocabulary);
  generation.answers_each = body["n"].integer(1, kMostAnswers, 1);
  generation.stops = read_stops(body["stop"]);
  generation.streams = body["stream"].flag(false);
  body["stream_options"].allow_only({"include_usage", "include_obfuscation"});
  generation.streams_usage = body["stream_options"]["include_usage"].flag(false);
  read_response_format(body["response_format"], language, generation);
  return generation;
}

Generation read_completion_request(const RequestField& body, const Language& language) {
  constexpr int64_t kUsualTokens = 16;  // as OpenAI's
  Generation generation = read_common_options(body, language, {"prompt", "echo", "best_of"});
  generation.max_tokens = read_max_tokens(body["max_tokens"], kUsualTokens);
  if (body["logprobs"]) generation.top_logprobs = body["logprobs"].integer(0, kMostTopLogprobs);
  const auto answers = static_cast<int64_t>(generation.answers_each);
  if (body["best_of"].integer(1, INT32_MAX, answers) != answers) {
    throw body["best_of"].refusal("is supported only where it equals 'n'", "leave it out", "unsupported_value");
  }
  const bool echoes = body["echo"].flag(false);
  if (echoes && generation.top_logprobs) {
    throw body["echo"].refusal("is not supported with 'logprobs'", "leave out one of them", "unsupported_value");
  }
  for (auto& [field, tokens] : texts_or_tokens(body["prompt"], kMostAnswers / answers, language.vocabulary)) {
    if (field.is_text()) {
      language.check_bytes(field, field.text().size());
      tokens = language.tokenizer.encode(field.text());
    }
    language.check_tokens(field, tokens.size());
    if (echoes) generation.echoes.push_back(field.is_text() ? field.text() : language.text_of(tokens));
    generation.prompts.push_back(std::move(tokens));
  }
  return generation;
}

}  // namespace hexcast::server
