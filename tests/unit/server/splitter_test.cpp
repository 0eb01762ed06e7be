#include <gmock/gmock.h>

#include <random>

#include "base/json.h"
#include "server/answer/answer_splitter.h"

namespace hexcast::server {
namespace {

std::vector<schema::Tool> some_tools() {
  const auto parameters = std::make_shared<OrderedJson>(OrderedJson::parse(R"({
    "$defs": {"text": {"type": "string"}, "loop": {"$ref": "#/$defs/loop"}},
    "properties": {"s": {"$ref": "#/$defs/text"}, "n": {"type": "integer", "not": {}}, "loop": {"$ref": "#/$defs/loop"},
                   "small": {"anyOf": [{"type": "string"}, {"type": "integer", "maximum": 5}, {"type": "null"}]}}})"));
  const auto either = std::make_shared<OrderedJson>(OrderedJson::parse(R"({"anyOf": [
    {"properties": {"by": {"const": "zip"}, "id": {"type": "string"}}, "required": ["by"]},
    {"properties": {"by": {"enum": ["row"]}, "id": {"type": "integer"}}, "required": ["by"]},
    {"properties": {"code": {"type": "string"}, "id": {"type": "string"}}, "required": ["code"]}]})"));
  return {{"f", parameters}, {"g", parameters}, {"union", either}};
}

// As "thoughts|content|name arguments|...".
std::string split(const std::vector<std::string_view>& pieces, const ChatFormat& format) {
  AnswerSplitter splitter(AnswerSplitter::State::Start, some_tools(), format);
  AnswerParts parts;
  for (const std::string_view piece : pieces) splitter.push(piece, parts);
  splitter.finish(parts);
  std::string all = parts.reasoning + "|" + parts.content;
  for (const ToolCall& call : parts.calls) all += "|" + call.name + call.arguments;
  return all;
}

using Cases = std::vector<std::pair<std::string_view, std::string_view>>;

// Cuts each text in two at every place, and then at all of them.
void expect_splits(const ChatFormat& format, const Cases& cases) {
  for (const auto& [text, expected] : cases) {
    std::vector<std::string_view> bytes;
    for (size_t cut = 0; cut < text.size(); ++cut) {
      ASSERT_EQ(split({text.substr(0, cut), text.substr(cut)}, format), expected);
      bytes.push_back(text.substr(cut, 1));
    }
    EXPECT_EQ(split(bytes, format), expected);
  }
}

// By the words that give their templates away.
const ChatFormat kQwen = chat_format_of("tools tool_calls <tool_call> <function= <parameter=");
const ChatFormat kMiniCpm = chat_format_of(R"(tools tool_calls <function name=" <param name=")");
const ChatFormat kGemma = chat_format_of("tools tool_calls <|tool_call>call: <channel|>");
const ChatFormat kLfm = chat_format_of("List of tools: ");

TEST(AnswerSplitter, SortsAnAnswerHoweverItIsCut) {
  const Cases cases{
      {" Hi <tool", "| Hi <tool"},
      {"<thin", "|<thin"},
      {"<think>\nHm</think>\n\nYes", "Hm|Yes"},
      {"<think>Hm</thi", "Hm</thi|"},
      {"So <think>", "|So <think>"},
      {R"(Wait<tool_call>{"name":"f","arguments":{"a":"\"}"}}</tool_call> <tool_call>{"name":"g"}</tool_call>)",
       R"(|Wait|f{"a":"\"}"}|g{})"},
      {R"(<think>a</think> {"name": "f", "parameters": {"b": 1}})", R"(a||f{"b":1})"},
      {R"([TOOL_CALLS] [{"name":"f","arguments":{}},{"name":"g","arguments":{}}])", "||f{}|g{}"},
      {R"(<|python_tag|>{"name":"f"}; {"name":"f"})", "||f{}|f{}"},
      {R"(<tool_call>{"name":"f"}</tool_call> Done. <tool_call>{"name":"g"})", "|Done. |f{}|g{}"},
      {R"(<tool_call><tool_call>{"name":"f"}<tool_call>{"name":"g")", R"(|<tool_call>{"name":"g"|f{})"},
      {R"([{"name":"f"},1] {"name":"g"})", R"(|[{"name":"f"},1] {"name":"g"})"},
      {R"({"name":"other"})", R"(|{"name":"other"})"},
      {R"(a<tool_call>{"name":"f")", R"(|a<tool_call>{"name":"f")"}};
  expect_splits({}, cases);
}

TEST(AnswerSplitter, TakesTheTypesOfBareArgumentsFromTheSchema) {
  expect_splits(kQwen, {{"<tool_call>\n<function=f>\n<parameter=s>\n12\n</parameter>\n<parameter=n>\n12\n</"
                         "parameter>\n</function>\n</tool_call>\n<function=g></function>",
                         R"(||f{"s":"12","n":12}|g{})"},
                        {"<function=f><parameter=s>\n\n a<b \n\n</parameter></function>", R"(||f{"s":"\n a<b \n"})"},
                        {"<function=f><parameter=small>5</parameter></function>", R"(||f{"small":5})"},
                        {"<function=f><parameter=small>6</parameter></function>", R"(||f{"small":"6"})"},
                        {"<function=f><parameter=small>None</parameter></function>", R"(||f{"small":null})"},
                        {"<function=f><parameter=n>many</parameter></function>", R"(||f{"n":"many"})"},
                        {"<function=f><parameter=loop>True</parameter><parameter=x>[1]</parameter></function>",
                         R"(||f{"loop":true,"x":[1]})"}});
  expect_splits(
      kMiniCpm,
      {{R"(So <function name="f"><param name="x"><![CDATA[1]]></param><param name="y">{'a': None}</param></function>)",
        R"(|So |f{"x":"1","y":{"a":null}})"},
       {"<functional>", "|<functional>"}});
}

TEST(AnswerSplitter, TakesTheTypeOfABareArgumentFromTheBranchThatTheOthersChoose) {
  const auto id_with = [](const std::string& other) {
    return split({"<function=union><parameter=id>12</parameter><parameter=" + other + "</parameter></function>"},
                 kQwen);
  };
  EXPECT_EQ(id_with("by>zip"), R"(||union{"id":"12","by":"zip"})");
  EXPECT_EQ(id_with("by>row"), R"(||union{"id":12,"by":"row"})");
  EXPECT_EQ(id_with("code>7"), R"(||union{"id":"12","code":"7"})");
}

TEST(AnswerSplitter, ReadsGemmasThoughtsAndCalls) {
  expect_splits(
      kGemma, {{"<|channel>thought\nHm<channel|>Yes", "Hm|Yes"},
               {R"(<|tool_call>call:f{a:<|"|>"\},<|"|>,b:{c:[1.5,None]}}<tool_call|><|tool_call>call:g{}<tool_call|>)",
                R"(||f{"a":"\"\\},","b":{"c":[1.5,null]}}|g{})"},
               {"<|tool_call>call:h{}<tool_call|><|tool_call>call:g{}", "|<|tool_call>call:h{}<tool_call|>|g{}"},
               {R"({"name":"f"})", R"(|{"name":"f"})"}});
}

TEST(AnswerSplitter, ReadsPythonsCalls) {
  expect_splits(kLfm, {{R"x(<|tool_call_start|>[f(a='it's', b = (1, True,)), g()]<|tool_call_end|>Wait)x",
                        R"(|Wait|f{"a":"it's","b":[1,true]}|g{})"},
                       {R"x(<|tool_call_start|>[f(a="\d\x41\ud83d\ude00\n")])x", R"(||f{"a":"\\dA😀\n"})"},
                       {"<|tool_call_start|>[f(1), g(a=2)]", "|<|tool_call_start|>[f(1), g(a=2)]"},
                       {"<|tool_call_start|>[]", "|<|tool_call_start|>[]"}});
  const std::string deep = "<|tool_call_start|>[f(a=" + std::string(100'000, '[');
  EXPECT_EQ(split({deep}, kLfm), "|" + deep);
}

TEST(AnswerSplitter, ReadsGranitesThoughts) {
  expect_splits(chat_format_of("<|start_of_role|> <|tool_call|> <response>"),
                {{"<think>Hm</think><response>a<b</response>", "Hm|a<b"},
                 {"<think>Hm</think><resp", "Hm|<resp"},
                 {"<think>Hm</think><response>a</re", "Hm|a</re"}});
  expect_splits(
      chat_format_of("<|start_of_role|> <|tool_call|> Here is my thought process:"),
      {{"Here is my thought process:\nHm.Here is my response:\nYes", "Hm.|Yes"}, {"Here it is", "|Here it is"}});
}

TEST(AnswerSplitter, KeepsACutOffCallAsContent) {
  const std::vector<std::pair<ChatFormat, std::string>> calls{
      {kQwen, "<tool_call>\n<function=f>\n<parameter=s>\na\n</parameter>\n</function>"},
      {kMiniCpm, R"(<function name="f"><param name="s"><![CDATA[a]]></param></function>)"},
      {kGemma, R"(<|tool_call>call:f{s:<|"|>a<|"|>})"},
      {kLfm, R"x(<|tool_call_start|>[f(s='\u0061')])x"}};
  for (const auto& [format, call] : calls) {
    EXPECT_EQ(split({call}, format), R"(||f{"s":"a"})");
    for (size_t size = 0; size < call.size(); ++size)
      EXPECT_EQ(split({call.substr(0, size)}, format), "|" + call.substr(0, size));
  }
}

TEST(AnswerSplitter, GivesEachCallOnceItHasAnOpenerOrAName) {
  const auto begun = [](const std::vector<std::string_view>& pieces) {
    AnswerSplitter splitter(AnswerSplitter::State::Start, some_tools(), {});
    AnswerParts parts;
    std::string seen;
    for (const std::string_view piece : pieces) {
      splitter.push(piece, parts);
      seen += splitter.take_begun_call().value_or("-") + "|";
    }
    return seen;
  };
  EXPECT_EQ(begun({"Hi <tool", "_call>{", "\"name\":\"f\"}", "<tool_call>"}), "-|{|-||");
  EXPECT_EQ(begun({"[TOOL_CALLS]", " "}), "|-|");
  EXPECT_EQ(begun({"{\"name\": \"", "f\",", " \"a\""}), "-|{\"name\": \"f\",|-|");
  EXPECT_EQ(begun({"So {\"name\": \"f\""}), "-|");
}

TEST(StopFilter, PassesExactlyWhatLiesBeforeTheStop) {
  std::mt19937 random(2);
  const auto letters = [&](size_t count) {
    std::string text;
    while (text.size() < count) text += random() % 2 == 0 ? 'a' : 'b';
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const std::string stop = letters(1 + random() % 6);
    StopFilter filter({stop, "c"});
    std::string text, passed;
    for (int pieces = 0; pieces < 6; ++pieces) {
      const std::string piece = letters(random() % 4);
      text += piece;
      passed += filter.push(piece);
    }
    ASSERT_EQ(filter.has_stopped(), text.find(stop) != std::string::npos);
    ASSERT_EQ(passed + filter.rest(), text);
    ASSERT_TRUE(filter.has_stopped() ? passed.size() == text.find(stop) : passed.size() + stop.size() > text.size());
  }
}

}  // namespace
}  // namespace hexcast::server
