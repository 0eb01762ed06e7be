#include "cli/commands/chat_command.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <random>

#include "base/console.h"
#include "base/json.h"
#include "base/machine.h"
#include "base/shell.h"
#include "cli/commands/dialogue.h"
#include "cli/commands/timing.h"
#include "cli/line_reader.h"
#include "cli/program.h"
#include "cli/terminal.h"

namespace hexcast::cli {
namespace {

constexpr std::string_view kBlockMark = R"(""")";
constexpr std::string_view kChatHelp = R"(/system TEXT     Set the system message; without TEXT, remove it
/image FILE      Show a picture with the next message
/adapter NAME    Answer with one of the bundle's LoRA adapters; without NAME, with none
/think on|off    Whether a reasoning model thinks first
/clear           Forget the turns so far, and the history of lines
/bye             Leave, as Ctrl-D does
"""              Begin and end a message of several lines
Ctrl-C stops an answer.)";

std::string trimmed(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t\n");
  return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(" \t\n") + 1 - first);
}

// Lets Ctrl-C end an answer where it is.
class AnswerReporter : public Reporter {
 public:
  explicit AnswerReporter(Reporter& terminal) : terminal_(terminal) {}

  void notice(std::string_view text) override { terminal_.notice(text); }
  void begin(std::string_view task) override { terminal_.begin(task); }
  void update(double done) override { terminal_.update(done); }
  void end() override { terminal_.end(); }
  void stop_if_asked() const override {
    if (interrupt() != 0) throw Cancellation();
  }

 private:
  Reporter& terminal_;
};

class Chat {
 public:
  Chat(const ChatOptions& options, Model& model, bool can_think, const Environment& environment)
      : options_(options.run),
        environment_(environment),
        model_(model),
        can_think_(can_think),
        reporter_(environment.reporter),
        dialogue_(model, reporter_),
        seed_(options.run.seed.value_or(std::random_device()())) {
    dialogue_.use_adapter(options_.adapter);
    dialogue_.set_system(options_.system);
    for (const Image& image : open_images(options_.images)) dialogue_.attach(image);
    if (options.thinks) set_thinking(*options.thinks);
    if (interactive_) lines_ = open_line_editor(cache_folder() / "hexcast" / "chat_history", environment.reporter);
    if (!lines_) lines_ = open_plain_lines(interactive_, kMaxMessageBytes);
  }

  void run() {
    if (interactive_) {
      reporter_.notice(fmt::format("{} on {}, with a context of {} tokens. /help lists the commands; Ctrl-D leaves.",
                                   model_.bundle().manifest().name, name_of(model_.device()),
                                   model_.session().capacity()));
    }
    while (!is_over_) {
      const InputLine line = lines_->read(">>> ");
      is_over_ = line.kind == InputLine::Kind::End;
      if (is_over_ && interactive_) reporter_.notice("");
      if (line.kind == InputLine::Kind::Text) interactive_ ? take_and_go_on(line.text) : take(line.text);
    }
  }

 private:
  // At a terminal an error costs one message, and Ctrl-C one answer.
  void take_and_go_on(const std::string& line) {
    try {
      take(line);
    } catch (const Interrupted&) {
      reporter_.notice("");
    } catch (const Error& error) {
      // Ctrl-C reaches QNN's helper process too, and its death is no fault.
      reporter_.notice(interrupt() != 0 ? "" : fmt::format("error: {}\n  remedy: {}", error.cause(), error.remedy()));
    }
    forget_ctrl_c();
    release_interrupts();
  }

  void take(const std::string& line) {
    const std::string text = trimmed(line);
    if (!text.starts_with(kBlockMark)) {
      if (!text.empty() && !obey(text)) answer(text);
    } else if (const std::string block = trimmed(read_block(text.substr(kBlockMark.size()))); !block.empty()) {
      answer(block);
    }
  }

  // Empty if it is given up.
  std::string read_block(std::string text) {
    std::string last = text;
    while (!trimmed(last).ends_with(kBlockMark)) {
      InputLine line = lines_->read("... ");
      if (line.kind == InputLine::Kind::Cancelled) return "";
      if (line.kind == InputLine::Kind::End) {
        throw Error(fmt::format("the input ends inside a message that {} began", kBlockMark),
                    fmt::format("end the message with {}", kBlockMark));
      }
      last = std::move(line.text);
      text += "\n" + last;
      if (text.size() > kMaxMessageBytes) {
        throw Error(fmt::format("the message is over {} MiB", kMaxMessageBytes >> 20), "shorten it");
      }
    }
    return text.substr(0, text.rfind(kBlockMark));
  }

  // False for a message, such as one that starts with a path.
  bool obey(const std::string& text) {
    const std::string word = text.substr(0, text.find_first_of(" \t"));
    const std::string rest = trimmed(text.substr(word.size()));
    if (word == "/system") {
      dialogue_.set_system(rest);
      confirm(rest.empty() ? "the system message is removed" : "the system message is set");
    } else if (word == "/adapter") {
      dialogue_.use_adapter(rest);
      confirm(rest.empty() ? "no adapter is used" : "the adapter is used");
    } else if (word == "/image") {
      if (rest.empty() || is_standard_input(rest)) throw Error("/image takes a file", "write /image FILE");
      // A terminal puts quotes around a file that is dropped on it.
      const bool is_quoted = rest.size() > 2 && rest.front() == rest.back() && (rest[0] == '"' || rest[0] == '\'');
      dialogue_.attach(open_images({is_quoted ? rest.substr(1, rest.size() - 2) : rest}).front());
      confirm("the picture goes with the next message");
    } else if (word == "/think") {
      if (rest != "on" && rest != "off") throw Error("/think takes on or off", "write /think on, or /think off");
      set_thinking(rest == "on");
      if (can_think_) confirm("thinking is " + rest);
    } else if (text == "/clear") {
      dialogue_.clear();
      lines_->forget();
      confirm("the turns so far, and the history of lines, are forgotten");
    } else if (text == "/bye" || text == "/exit" || text == "/quit") {
      is_over_ = true;
    } else if (text == "/help" || text == "/?") {
      reporter_.notice(kChatHelp);
    } else if (text[0] == '/' && text.find_first_not_of("abcdefghijklmnopqrstuvwxyz", 1) == std::string::npos) {
      throw Error(fmt::format("there is no command {}", text),
                  fmt::format("see /help, or send it as a message: {0}{1}{0}", kBlockMark, text));
    } else {
      return false;
    }
    return true;
  }

  void confirm(const std::string& text) {
    if (interactive_) reporter_.notice(text);
  }

  void set_thinking(bool thinks) {
    if (!can_think_) reporter_.notice("this model's chat template has no switch for thinking, so nothing changes");
    variables_ = {{"enable_thinking", thinks}};
  }

  void answer(const std::string& question) {
    ReplyOptions request{.max_tokens = options_.max_tokens, .sampling = options_.sampling, .variables = &variables_};
    request.seed = seed_ + answers_;
    AnswerClock clock;
    request.on_text = [&](const std::string& piece) {
      clock.note_token();
      if (!environment_.json) print(piece);
      return true;
    };
    if (interactive_) catch_interrupts();
    const auto [reply, dropped_turns] = dialogue_.ask(question, request);
    ++answers_;
    if (environment_.json) {
      print_json(reply_json(reply, dropped_turns));
    } else if (!reply.text.ends_with('\n') || reply.end == Reply::End::Cancelled) {
      print("\n");
    }
    if (reply.end == Reply::End::ContextFull) {
      reporter_.notice(
          fmt::format("the answer stops here: the context of {} tokens is full", model_.session().capacity()));
    }
    environment_.reporter.detail(fmt::format("{} tokens of prompt, {} of them from the cache; {} of answer",
                                             reply.prompt_tokens, reply.cached_tokens, reply.tokens.size()));
    clock.report(reply.prompt_tokens - reply.cached_tokens, reply.tokens.size(), model_.emulated(),
                 environment_.reporter);
    if (interactive_) reporter_.notice("");
  }

  [[nodiscard]] OrderedJson reply_json(const Reply& reply, size_t dropped_turns) const {
    constexpr std::array kEndings{"stop", "length", "context", "interrupt", "interrupt"};  // by Reply::End
    return {{"text", reply.text},
            {"tokens", reply.tokens},
            {"device", name_of(model_.device())},
            {"emulated", model_.emulated()},
            {"prompt_tokens", reply.prompt_tokens},
            {"cached_tokens", reply.cached_tokens},
            {"dropped_turns", dropped_turns},
            {"ending", kEndings.at(static_cast<size_t>(reply.end))}};
  }

  const RunOptions& options_;
  const Environment& environment_;
  Model& model_;
  bool can_think_;
  AnswerReporter reporter_;
  Dialogue dialogue_;
  uint64_t seed_;
  uint64_t answers_ = 0;
  bool interactive_ = input_is_terminal() && errors_go_to_terminal();
  std::unique_ptr<LineReader> lines_;
  OrderedJson variables_;
  bool is_over_ = false;
};

}  // namespace

void chat_command(const ChatOptions& options, const Environment& environment) {
  const Bundle bundle = open_language_bundle(bundle_for(options.run.bundle, options.run.model, environment));
  const std::string chat_template = bundle.text().chat_template;
  if (chat_template.empty()) {
    throw Error(fmt::format("{} has no chat template, so it can only continue a text", options.run.bundle.string()),
                fmt::format("use its instruction-tuned version, or: hexcast run {} -p TEXT",
                            shell_word(options.run.bundle.string())));
  }
  Model model(bundle, options.run.model, environment.threads, environment.reporter);
  Chat(options, model, chat_template.find("enable_thinking") != std::string::npos, environment).run();
}

}  // namespace hexcast::cli
