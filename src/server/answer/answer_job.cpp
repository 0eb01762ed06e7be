#include "server/answer/answer_job.h"

#include <algorithm>

#include "schema/sets.h"
#include "text/text_stream.h"

namespace hexcast::server {
namespace {

Sampling for_answer(Sampling sampling, size_t number) {
  sampling.seed += number;
  return sampling;
}

class AnswerJob : public Job {
 public:
  AnswerJob(std::shared_ptr<AnswerWriter> writer, size_t index, const Language& language)
      : writer_(std::move(writer)),
        index_(index),
        language_(language),
        asked_(writer_->generation()),
        picker_(for_answer(asked_.sampling, index % asked_.answers_each), asked_.penalties,
                asked_.prompts[index / asked_.answers_each]),
        stream_(language.tokenizer,
                asked_.is_chat && !asked_.continues ? TextStream::Start::NewText : TextStream::Start::Continuation),
        stops_(asked_.stops),
        splitter_(asked_.first_state, asked_.tools, language.format) {}

  [[nodiscard]] bool is_wanted() const override { return writer_->outbox().is_wanted(); }
  [[nodiscard]] bool is_ready() const override { return !writer_->outbox().is_full(); }
  void begin(size_t cached) override { writer_->begin(index_, cached); }
  void fail(const std::exception_ptr& error) override { writer_->outbox().post({{}, true, error}); }

  std::optional<int32_t> choose(std::span<const float> logits, bool is_last) override {
    if (count_ == 0 && asked_.answer_guide)
      guide_ = (prefers_call(logits) ? asked_.call_guide : asked_.answer_guide)->anew();
    const int32_t token = picker_.pick(logits, guide_ ? &*guide_ : nullptr, rescore);
    Delta delta;
    bool is_complete = ends_turn(token);
    if (!is_complete) {
      ++count_;
      writer_->count_token();
      if (asked_.top_logprobs) delta.chances = chances_of(logits, token, *asked_.top_logprobs);
      // A stop would cut the JSON.
      splitter_.push(guide_ ? stops_.rest() + text_of(token) : stops_.push(text_of(token)), delta.parts);
      is_complete = follow_guide(token) || stops_.has_stopped();
    }
    const bool ends = is_complete || is_last || count_ == asked_.max_tokens;
    if (ends) finish(is_complete, delta);
    drop_repeats(ends, delta.parts);
    writer_->add(index_, std::move(delta));
    return ends ? std::nullopt : std::optional(token);
  }

 private:
  [[nodiscard]] bool ends_turn(int32_t token) const {
    if (std::ranges::count(language_.assets.stop_tokens, token) != 0) return true;
    const CallSyntax* syntax = language_.format.calls;
    return syntax != nullptr && !syntax->handing_on.empty() && !asked_.tools.empty() && !guide_ &&
           language_.tokenizer.bytes_of(token) == syntax->handing_on;
  }

  // Under a schema it cannot write the opener that it is used to.
  [[nodiscard]] bool prefers_call(std::span<const float> logits) const {
    const std::string_view start = language_.tokenizer.bytes_of(likeliest(logits));
    return asked_.call_guide && std::ranges::any_of(language_.format.call_openers(), [&](std::string_view opener) {
             return opener == start || (start.starts_with('<') && opener.starts_with(start));
           });
  }

  void guide_begun_call() {
    const std::optional<std::string> begun = splitter_.take_begun_call();
    if (!begun) return;
    guide_ = asked_.call_guide->anew();
    if (!guide_->catch_up(*begun) || guide_->is_finished()) guide_.reset();
  }

  // Special tokens have no text, unless they are markup.
  std::string text_of(int32_t token) {
    const bool is_markup =
        language_.tokenizer.is_special(token) && (guide_ || splitter_.reads(language_.tokenizer.bytes_of(token)));
    return is_markup ? stream_.spell(token) : stream_.push(token);
  }

  // Returns whether the answer is over.
  bool follow_guide(int32_t token) {
    if (!guide_) {
      if (asked_.call_guide) guide_begun_call();
      return false;
    }
    guide_->accept(token);
    if (!guide_->is_finished()) return false;
    guide_.reset();
    splitter_.pass_over();
    return asked_.answer_guide || asked_.one_call;
  }

  void finish(bool is_complete, Delta& delta) {
    const std::string last = stops_.push(stream_.finish());
    delta.stop = stops_.stop();
    splitter_.push(stops_.has_stopped() ? last : last + stops_.rest(), delta.parts);
    splitter_.finish(delta.parts);
    std::vector<ToolCall>& calls = delta.parts.calls;
    if (asked_.one_call && calls.size() > 1) calls.resize(1);
    delta.finish_reason = !is_complete ? "length" : calls.empty() ? "stop" : "tool_calls";
  }

  // An answer with a set is held back until it is whole.
  void drop_repeats(bool ends, AnswerParts& parts) {
    if (asked_.schema_with_sets) {
      held_ += std::exchange(parts.content, {});
      if (ends) parts.content = schema::without_repeats(held_, *asked_.schema_with_sets);
    }
    for (ToolCall& call : parts.calls) {
      const auto tool = std::ranges::find(asked_.tools, call.name, &schema::Tool::name);
      if (tool != asked_.tools.end()) call.arguments = schema::without_repeats(call.arguments, *tool->parameters);
    }
  }

  std::shared_ptr<AnswerWriter> writer_;
  size_t index_;
  const Language& language_;
  const Generation& asked_;
  TokenPicker picker_;
  std::optional<schema::JsonGuide> guide_;
  TextStream stream_;
  StopFilter stops_;
  AnswerSplitter splitter_;
  std::string held_;
  size_t count_ = 0;
};

void submit_answers(const std::shared_ptr<AnswerWriter>& writer, const Language& language, Engine& engine) {
  std::vector<Engine::Order> orders;
  for (const Tokens& prompt : writer->generation().prompts) {
    for (size_t answer = 0; answer < writer->generation().answers_each; ++answer) {
      orders.push_back(
          {prompt, std::make_unique<AnswerJob>(writer, orders.size(), language), writer->generation().gap});
    }
  }
  engine.submit(language.number, std::move(orders));
}

}  // namespace

std::shared_ptr<Outbox> start_generation(Generation generation, const AnswerWriter::Factory& make_writer,
                                         const Language& language, Engine& engine, MemoryBudget& budget) {
  auto outbox = std::make_shared<Outbox>(generation.streams, budget, generation.most_bytes(language.context));
  if (generation.images.empty()) {
    submit_answers(make_writer(std::move(generation), outbox), language, engine);
    return outbox;
  }
  const auto looking = std::make_shared<PictureEncoder::Task>(*language.pictures, generation.prompts[0],
                                                              std::exchange(generation.images, {}));
  engine.submit(
      [looking, outbox, make_writer, waiting = std::make_shared<Generation>(std::move(generation)), &language,
       &engine] {
        try {
          if (!outbox->is_wanted()) return false;
          if (looking->step()) return true;
          waiting->prompts = {std::move(looking->text.tokens)};
          waiting->rows = std::move(looking->text.rows);
          submit_answers(make_writer(std::move(*waiting), outbox), language, engine);
        } catch (...) {
          outbox->post({{}, true, std::current_exception()});
        }
        return false;
      },
      Engine::Turn::OneAtATime);
  return outbox;
}

}  // namespace hexcast::server
