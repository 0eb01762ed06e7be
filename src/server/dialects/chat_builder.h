#pragma once

#include "server/answer/answer_writer.h"

// Another API's request is put into the form of /v1/chat/completions, and answered as that would be.
namespace hexcast::server {

struct Translation {
  OrderedJson request;
  AnswerWriter::Factory make_writer;
};

class ChatBuilder {
 public:
  // Copies those members that are given, and have the same name in both APIs.
  void copy(const RequestField& from, std::initializer_list<const char*> keys);

  static OrderedJson text_part(const std::string& text);
  static OrderedJson image_part(const std::string& url);
  void add_message(std::string_view role, OrderedJson content);
  // The assistant's thoughts, words and calls join its latest message, unless another's has come since.
  void add_words(const char* key, const std::string& text);
  void add_call(const std::string& id, const std::string& name, const std::string& arguments);
  // Templates show pictures only in a user's message, so those among the parts are returned.
  OrderedJson add_result(const std::string& id, const OrderedJson& parts);

  // `tool` has the name and the description.
  void add_tool(const RequestField& tool, const RequestField& parameters);
  void demand_tool(const RequestField& name);
  void demand_schema(const RequestField& schema);
  void set_thinking(bool thinks) { request["chat_template_kwargs"]["enable_thinking"] = thinks; }

  OrderedJson request{{"messages", OrderedJson::array()}};

 private:
  OrderedJson& assistant();
};

// For the APIs that have a call's arguments as an object.
OrderedJson arguments_object(const std::string& arguments);

}  // namespace hexcast::server
