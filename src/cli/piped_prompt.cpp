#include "cli/piped_prompt.h"

#include <cstdio>

#include "base/console.h"
#include "base/error.h"
#include "base/files.h"

namespace hexcast::cli {
namespace {

using namespace std::chrono_literals;

bool gave_up_on_input = false;

std::string read_document(const fs::path& file = "-") {
  std::string text = read_text(file);
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') plain += text[i];
  }
  return plain;
}

}  // namespace

std::string with_piped_document(const std::string& prompt, Reporter& reporter) {
  if (prompt == "-") {
    std::string whole = read_document();
    if (whole.empty()) throw Error("the standard input is empty", "write the prompt there, or give it to -p");
    return whole;
  }
  const InputSource source = input_source();
  if (source == InputSource::None) return prompt;
  if (!input_is_ready(3s)) {
    // ssh, adb and many programs leave a pipe open that they never write to.
    gave_up_on_input = source == InputSource::Unknown;
    reporter.notice(gave_up_on_input ? "nothing came on the standard input in 3 s, so the prompt stands alone; "
                                       "</dev/null saves the wait, and -p - waits for a whole prompt"
                                     : "waiting for the document on the standard input");
    if (gave_up_on_input) return prompt;
  }
  return with_document("-", prompt);
}

std::string with_document(const fs::path& file, const std::string& prompt) {
  std::string document = read_document(file);
  if (document.empty() || prompt.empty()) return document + prompt;
  document.erase(document.find_last_not_of('\n') + 1);
  return document + "\n\n" + prompt;
}

void refuse_late_document() {
  if (!gave_up_on_input || !input_is_ready(0s) || std::getchar() == EOF) return;
  throw Error("the standard input came too late, so the answer has not seen it",
              "give -p -, and write the whole prompt there");
}

}  // namespace hexcast::cli
