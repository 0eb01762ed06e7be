#pragma once

#include <string>
#include <utility>
#include <vector>

#include "server/http/access.h"
#include "server/service.h"

namespace hexcast::server {

// What matters of a request before its body. A header that is absent is empty.
struct RequestHead {
  std::string method;
  std::string path;  // unescaped, and without its query
  std::string host;
  std::string origin;
  std::string authorization;
  std::string content_type;

  [[nodiscard]] bool takes_form() const {
    return path.starts_with("/v1/audio/") && !content_type.starts_with("application/json");
  }
};

using Headers = std::vector<std::pair<std::string, std::string>>;

struct Response {
  static constexpr std::string_view kJson = "application/json; charset=utf-8";

  int status = 200;
  std::string body;
  std::string_view type = kJson;
  Headers headers;
};
Response error_response(const ApiError& error, Dialect dialect);

// What /health says of the connections.
struct Load {
  size_t requests = 0;
  bool is_stopping = false;
};

// Which caller gets what from which path, apart from sockets. A refusal is an ApiError.
class Routes {
 public:
  Routes(const Access& access, const Service& service) : access_(access), service_(service) {}

  // Refuses another site. The headers go with any response.
  [[nodiscard]] Headers admit_site(const RequestHead& head) const;
  // Before its body is read.
  void admit_post(const RequestHead& head) const;
  // For any other method.
  [[nodiscard]] Response answer(const RequestHead& head, const Load& load) const;

 private:
  [[nodiscard]] Response health(const Load& load) const;

  const Access& access_;
  const Service& service_;
};

}  // namespace hexcast::server
