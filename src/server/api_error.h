#pragma once

#include <exception>
#include <string>

#include "base/error.h"
#include "base/json_fwd.h"

namespace hexcast::server {

// Whose API a route follows.
enum class Dialect : uint8_t { OpenAi, Responses, Anthropic, Ollama };
Dialect dialect_of(std::string_view path);

// An Error with what clients expect of one.
class ApiError : public Error {
 public:
  enum Status : uint16_t {
    kBadRequest = 400,
    kUnauthorized = 401,
    kForbidden = 403,
    kNotFound = 404,
    kWrongMethod = 405,
    kTimeout = 408,
    kTooLarge = 413,
    kPathTooLong = 414,
    kWrongEncoding = 415,
    kTooMany = 429,
    kHeadTooLarge = 431,
    kInternal = 500,
    kUnavailable = 503
  };

  ApiError(int status, const std::string& cause, std::string remedy, std::string code = {}, std::string param = {})
      : Error(cause, std::move(remedy)), status_(status), code_(std::move(code)), param_(std::move(param)) {}
  // Whatever is no ApiError already is the server's fault.
  static ApiError from(const std::exception_ptr& error);

  [[nodiscard]] int status() const { return status_; }
  [[nodiscard]] bool is_too_long() const { return code_ == "context_length_exceeded"; }
  [[nodiscard]] std::string body(Dialect dialect) const;
  // For a stream that has begun.
  [[nodiscard]] std::string as_event(Dialect dialect) const;

 private:
  int status_;
  std::string code_;
  std::string param_;
};

// On one line. Bytes that are not UTF-8 become U+FFFD.
std::string to_text(const OrderedJson& value);
// The same without its closing bracket, for more to follow.
std::string left_open(const OrderedJson& value);
// As a server-sent event.
std::string event(std::string_view data);
// The same, named by its "type".
std::string named_event(const OrderedJson& data);
// Of letters and digits, and not to be guessed.
std::string random_id(size_t length);

}  // namespace hexcast::server
