#include "runtime/decoder/conversation.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/json.h"
#include "graph/adapters.h"
#include "runtime/decoder/generate.h"
#include "text/chat/chat_prompt.h"
#include "text/chat/tool_prompt.h"
#include "text/utf8.h"

namespace hexcast {
namespace {

struct ListenerIsDone : std::exception {};

void check_given_text(std::string_view given, std::string_view what) {
  if (given.size() > kMaxMessageBytes) {
    throw UsageError(fmt::format("{} is over {} MiB", what, kMaxMessageBytes >> 20), "shorten it");
  }
  try {
    text::require_utf8(given, what);
  } catch (const Error& error) {
    throw UsageError(error.cause(), "convert it to UTF-8");
  }
}

Reply::End end_of_reply(Ending ending) {
  if (ending == Ending::StopToken) return Reply::End::StopToken;
  return ending == Ending::TokenLimit ? Reply::End::TokenLimit : Reply::End::ContextFull;
}

}  // namespace

Conversation::Conversation(Model& model, Reporter& reporter)
    : model_(model),
      reporter_(reporter),
      assets_(model.bundle().text()),
      tokenizer_(std::exchange(assets_.tokenizer_json, {}), "the bundle's tokenizer"),
      drafter_(recycling_drafter(model.draft_cost(), model.successors())) {}

void Conversation::add(std::string_view role, std::string_view text, const std::vector<Image>& images) {
  constexpr std::array<std::string_view, 5> kRoles{"system", "developer", "user", "assistant", "tool"};
  if (std::ranges::count(kRoles, role) == 0) {
    throw UsageError(fmt::format("there is no role called \"{}\"", role),
                     fmt::format("use one of: {}", fmt::join(kRoles, ", ")));
  }
  check_given_text(text, "the message");
  if (!images.empty() && !processor_) processor_ = open_image_processor(model_.bundle());
  messages_.push_back({std::string(role), std::string(text), images.size()});
  images_.insert(images_.end(), images.begin(), images.end());
}

void Conversation::remove(size_t first, size_t count) {
  if (first > messages_.size() || count > messages_.size() - first) {
    throw UsageError(
        fmt::format("cannot remove {} messages from number {} on: there are {}", count, first, messages_.size()),
        "count the messages from 0");
  }
  const auto start = messages_.begin() + static_cast<ptrdiff_t>(first);
  const auto end = start + static_cast<ptrdiff_t>(count);
  const auto images_from = [&](auto message) {
    auto image = images_.begin();
    for (auto each = messages_.begin(); each != message; ++each) image += static_cast<ptrdiff_t>(each->pictures);
    return image;
  };
  images_.erase(images_from(start), images_from(end));
  messages_.erase(start, end);
}

void Conversation::reset() {
  remove(0, messages_.size());
  model_.session().clear();
}

void Conversation::use_adapter(std::string_view name) { adapter_ = Adapters(model_.bundle().graph()).number_of(name); }

Tokens Conversation::encode_messages(const OrderedJson* variables) {
  if (messages_.empty()) throw UsageError("the conversation has no message to answer", "add one first");
  if (assets_.chat_template.empty() && messages_.size() == 1 && messages_[0].role == "user" && images_.empty()) {
    return tokenizer_.encode(messages_[0].content);
  }
  if (!template_) template_.emplace(assets_);
  OrderedJson messages = to_json(messages_), given = variables != nullptr ? *variables : OrderedJson();
  describe_tools_if_unknown(assets_.chat_template, messages, given);
  return encode_chat(*template_, tokenizer_, messages, given, processor_.get(), images_).tokens;
}

void Conversation::shift_cache(const Tokens& earlier_prompt, const OrderedJson* variables) {
  const Gap gap = Gap::between(earlier_prompt, encode_messages(variables));
  if (gap.tokens.empty()) return;
  Session& session = model_.session();
  Tokens earlier = earlier_prompt;
  earlier.front() = FirstToken{earlier.front(), adapter_}.key(static_cast<int64_t>(session.vocabulary()));
  session.truncate(std::ranges::mismatch(earlier, session.tokens()).in1 - earlier.begin());
  session.close_gap(gap);
}

Reply Conversation::reply(const ReplyOptions& options) {
  const auto start = assets_.chat_template.empty() ? TextStream::Start::Continuation : TextStream::Start::NewText;
  Reply reply = respond(encode_messages(options.variables), images_, start, options);
  if (!reply.tokens.empty() || reply.end == Reply::End::StopToken) messages_.push_back({"assistant", reply.text});
  return reply;
}

Reply Conversation::complete(std::string_view text, const ReplyOptions& options) {
  check_given_text(text, "the prompt");
  return respond(tokenizer_.encode(text), {}, TextStream::Start::Continuation, options);
}

Reply Conversation::respond(Tokens prompt, const std::vector<Image>& images, TextStream::Start start,
                            const ReplyOptions& options) {
  Session& session = model_.session();
  if (prompt.empty()) throw UsageError("the prompt is empty", "give some text to continue");
  if (prompt.size() > model_.context()) {
    throw PromptTooLong(
        fmt::format("the prompt has {} tokens, but the context holds {}", prompt.size(), model_.context()),
        "shorten it or remove earlier messages; for more than the bundle's own context, compile the model again");
  }
  prompt.front() = FirstToken{prompt.front(), adapter_}.key(static_cast<int64_t>(session.vocabulary()));
  Reply reply;
  reply.prompt_tokens = prompt.size();

  Request request;
  request.context = model_.context();
  request.max_tokens = options.max_tokens;
  request.sampling = resolve_sampling(options.sampling, assets_.sampling, options.seed);
  request.stop_tokens = assets_.stop_tokens;
  request.drafter = drafter_;

  TextStream stream(tokenizer_, start);
  const auto goes_on_after = [&](const std::string& piece) {
    reply.text += piece;
    return piece.empty() || !options.on_text || options.on_text(piece);
  };
  const auto on_token = [&](int32_t token) {
    reply.tokens.push_back(token);
    if (!goes_on_after(stream.push(token))) throw ListenerIsDone();
    reporter_.stop_if_asked();
  };
  try {
    const PicturedText pictured =
        images.empty() ? PicturedText{std::move(prompt)} : model_.pictures().fill(std::move(prompt), images, reporter_);
    request.prompt = pictured.tokens;
    reply.cached_tokens = model_.read_prompt(request.prompt, reporter_);
    if (options.max_tokens == 0) session.catch_up(request.prompt, 0);
    reply.end = end_of_reply(generate(session, request, on_token).ending);
    goes_on_after(stream.finish());
  } catch (const ListenerIsDone&) {
    reply.end = Reply::End::Stopped;
  } catch (const Cancellation&) {
    reply.end = Reply::End::Cancelled;
  }
  if (!request.prompt.empty()) model_.keep_prompt(0, reply.prompt_tokens);
  return reply;
}

}  // namespace hexcast
