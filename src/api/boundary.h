#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string_view>

#include "api/hexcast.h"
#include "base/error.h"

// What crosses between C and C++: failures, and the ownership of results.
namespace hexcast::api {

class Busy : public Error {
 public:
  using Error::Error;
};

class RequestFailure : public Error {
 public:
  RequestFailure(const Error& error, hexcast_status own_status, std::string own_json)
      : Error(error), status(own_status), json(std::move(own_json)) {}

  hexcast_status status;
  std::string json;
};

// Makes the exception that is being handled this thread's last error.
hexcast_status record_failure() noexcept;
const hexcast_error& last_error() noexcept;

hexcast_status guarded(const auto& work) noexcept {
  try {
    work();
    return HEXCAST_OK;
  } catch (...) {
    return record_failure();
  }
}

void require_pointer(const void* pointer, std::string_view name);

// For a result that the caller must take: it is NULL until all has gone well.
template <class T>
void clear_result(T** result, std::string_view name) {
  require_pointer(static_cast<const void*>(result), name);
  *result = nullptr;
}

// All that callers hold of one kind. Their pointers are only looked up, so that a stale one is an error.
template <class T>
class Held {
 public:
  // Never destroyed, because other threads may still be in the library when the process exits.
  static Held& all() {
    static Held& held = *new Held;
    return held;
  }

  void add(const void* key, std::shared_ptr<T> item) {
    const std::scoped_lock lock(mutex_);
    items_.emplace(key, std::move(item));
  }
  // These two give null for an unknown key.
  std::shared_ptr<T> find(const void* key) {
    const std::scoped_lock lock(mutex_);
    const auto found = items_.find(key);
    return found == items_.end() ? nullptr : found->second;
  }
  std::shared_ptr<T> take(const void* key) {
    const std::scoped_lock lock(mutex_);
    auto node = items_.extract(key);
    return node.empty() ? nullptr : std::move(node.mapped());
  }

 private:
  std::mutex mutex_;
  std::map<const void*, std::shared_ptr<T>> items_;
};

}  // namespace hexcast::api
