#pragma once

#include <string>

#include "base/files.h"
#include "base/progress.h"

namespace hexcast::cli {

// The prompt, after any document that is piped to the program and a blank line. A prompt of "-" is that document alone.
std::string with_piped_document(const std::string& prompt, Reporter& reporter);
// The same for a file's text.
std::string with_document(const fs::path& file, const std::string& prompt);
// An Error if a document has come after all, once it had been given up.
void refuse_late_document();

}  // namespace hexcast::cli
