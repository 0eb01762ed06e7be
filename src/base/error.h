#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace hexcast {

// Every failure that a user can meet: what went wrong, and what to do about it.
class Error : public std::runtime_error {
 public:
  Error(const std::string& cause, std::string remedy) : std::runtime_error(cause), remedy_(std::move(remedy)) {}

  [[nodiscard]] std::string cause() const { return what(); }
  [[nodiscard]] const std::string& remedy() const { return remedy_; }

 private:
  std::string remedy_;
};

// The command line itself is wrong.
class UsageError : public Error {
 public:
  using Error::Error;
};

// A broken assumption of ours, which no input should be able to cause.
inline Error internal_error(const std::string& cause) { return {"internal error: " + cause, "please report this"}; }

}  // namespace hexcast
