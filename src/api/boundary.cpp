#include "api/boundary.h"

#include <fmt/format.h>

#include <new>

#include "base/platform.h"
#include "runtime/decoder/conversation.h"

namespace hexcast::api {
namespace {

constexpr hexcast_error kOutOfMemory{HEXCAST_NO_MEMORY, "out of memory", "free some, or use a smaller model or context",
                                     ""};

struct LastError {
  hexcast_error view{HEXCAST_OK, "", "", ""};
  std::string cause;
  std::string remedy;
  std::string json;
};
thread_local LastError latest_failure;

void keep_failure(hexcast_status status, const Error& error, const std::string& json = "") {
  latest_failure.json = json;
  latest_failure.cause = error.cause();
  latest_failure.remedy = error.remedy();
  latest_failure.view = {status, latest_failure.cause.c_str(), latest_failure.remedy.c_str(),
                         latest_failure.json.c_str()};
}

void keep_current_failure() {
  try {
    throw;
  } catch (const RequestFailure& error) {
    keep_failure(error.status, error, error.json);
  } catch (const Busy& error) {
    keep_failure(HEXCAST_BUSY, error);
  } catch (const PromptTooLong& error) {
    keep_failure(HEXCAST_TOO_LONG, error);
  } catch (const UsageError& error) {
    keep_failure(HEXCAST_BAD_ARGUMENT, error);
  } catch (const Error& error) {
    keep_failure(HEXCAST_FAILED, error);
  } catch (const fs::filesystem_error& error) {
    keep_failure(HEXCAST_FAILED, {fmt::format("{}: {}", utf8_of(error.path1()), error.code().message()),
                                  "check the path, its permissions and the space on its disk"});
  } catch (const std::bad_alloc&) {
    latest_failure.view = kOutOfMemory;
  } catch (const std::exception& error) {
    keep_failure(HEXCAST_FAILED, internal_error(error.what()));
  } catch (...) {
    keep_failure(HEXCAST_FAILED, internal_error("an exception of an unknown type"));
  }
}

}  // namespace

hexcast_status record_failure() noexcept {
  try {
    keep_current_failure();
  } catch (...) {
    latest_failure.view = kOutOfMemory;
  }
  return latest_failure.view.status;
}

const hexcast_error& last_error() noexcept { return latest_failure.view; }

void require_pointer(const void* pointer, std::string_view name) {
  if (pointer == nullptr) throw UsageError(fmt::format("{} is NULL", name), "hexcast.h says which arguments may be");
}

}  // namespace hexcast::api
