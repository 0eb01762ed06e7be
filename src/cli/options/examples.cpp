#include <array>

#include "cli/options/options.h"
#include "cli/program.h"

namespace hexcast::cli {
namespace {

struct Example {
  std::string_view command;
  std::string_view arguments;
  bool needs_host_build = false;
};

constexpr auto kExamples = std::to_array<Example>({
    {"compile", R"(Qwen/Qwen3-0.6B --soc "8 Gen 3" -o qwen.hexcast)"},
    {"compile", "minilm.onnx --soc SM8650 --shape input_ids=1x128"},
    {"run", R"(Qwen/Qwen3-0.6B -p "Why is the sky blue?")", true},
    {"run", R"(qwen.hexcast -p "Why is the sky blue?" --device htp -n 50)"},
    {"run", R"(smolvlm.hexcast --image cat.jpg -p "What is this?")"},
    {"run", "resnet18.hexcast --input cat.jpg -o out"},
    {"chat", "Qwen/Qwen3-0.6B --no-think", true},
    {"chat", R"(qwen.hexcast --system "Answer in one sentence.")"},
    {"embed", R"(sentence-transformers/all-MiniLM-L6-v2 "a red ball" "a blue kite")", true},
    {"embed", "minilm.hexcast --text lines.txt -o vectors.npy"},
    {"transcribe", "openai/whisper-base talk.mp3", true},
    {"transcribe", "whisper.hexcast talk.wav --language de --format srt"},
    {"serve", "qwen.hexcast --port 8080"},
    {"serve", "qwen.hexcast -s SERIAL", true},
    {"pull", "hf.co/Qwen/Qwen3-0.6B"},
    {"list", "--json"},
    {"rm", "Qwen/Qwen3-0.6B"},
    {"completion", "bash"},
    {"eval", "qwen.hexcast --text notes.txt --device sim"},
    {"bench", "qwen.hexcast -p 512 -n 128"},
    {"tokenize", "qwen.hexcast --text notes.txt"},
    {"inspect", "qwen.hexcast --html qwen.html"},
    {"export", "resnet18.hexcast -o resnet18_ctx.onnx"},
    {"ops", "--json"},
    {"socs", "--json"},
    {"deploy", "qwen.hexcast --ssh me@board"},
    {"doctor", "--log logcat.txt"},
});

}  // namespace

void add_examples(CLI::App& command, const std::string& program) {
  std::string lines;
  for (const Example& example : kExamples) {
    if (example.command != command.get_name() || (example.needs_host_build && !is_host_build())) continue;
    lines += "\n  " + program + " " + command.get_name() + " " + std::string(example.arguments);
  }
  command.footer("For example:" + lines);
}

}  // namespace hexcast::cli
