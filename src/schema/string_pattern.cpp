#include "schema/string_pattern.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "base/error.h"
#include "text/utf8.h"

namespace hexcast::schema {
namespace {

constexpr int kDeepestGroup = 32;
constexpr uint32_t kLargestRepeat = 100'000;

// A rule, and how many characters it matches.
struct Piece {
  RuleId rule;
  uint32_t shortest = 1;
  uint32_t longest = 1;
};

struct Repeated {
  Piece piece;
  uint32_t least = 1;
  uint32_t most = 1;
};

uint32_t saturated(uint64_t count) { return std::min<uint64_t>(count, kUnbounded); }

UsageError bad_pattern(std::string_view fault) {
  return {fmt::format("has {}", fault), "simplify it, or leave it out"};
}

class PatternReader {
 public:
  PatternReader(Grammar& grammar, std::string_view pattern, Quoting quoting)
      : grammar_(grammar), rest_(pattern), quoting_(quoting) {}

  RuleId read(uint32_t least, uint32_t most) {
    const Repeated anything{{any_character_rule(grammar_, quoting_)}, 0, kUnbounded};
    std::vector<RuleId> ways;
    for (bool more = true; more; more = take("|")) {
      const bool is_at_start = take("^");
      std::vector<Repeated> terms = read_terms(0);
      if (!is_at_start) terms.insert(terms.begin(), anything);
      if (!take("$")) terms.push_back(anything);
      ways.push_back(fitted(std::move(terms), least, most));
    }
    if (!rest_.empty()) throw bad_pattern("a stray ')', or an anchor that is not at its start or end");
    return grammar_.choice(std::move(ways));
  }

 private:
  bool take(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  char32_t take_character() {
    if (rest_.empty()) throw bad_pattern("an unfinished class or escape");
    const text::Character next = text::first_character(rest_);
    rest_.remove_prefix(next.size);
    return next.code;
  }

  std::optional<uint32_t> take_number(int base, size_t most_digits) {
    const std::string_view digits = rest_.substr(0, most_digits);
    uint32_t number = 0;
    const auto [end, failure] = std::from_chars(digits.begin(), digits.end(), number, base);
    if (failure != std::errc() || (base == 16 && end != digits.begin() + most_digits)) return std::nullopt;
    rest_.remove_prefix(end - digits.begin());
    return number;
  }

  Piece joined(const std::vector<Repeated>& terms) {
    Piece all{0, 0, 0};
    std::vector<RuleId> parts;
    for (const auto& [piece, least, most] : terms) {
      if (piece.longest == 0 || most == 0) continue;
      parts.push_back(grammar_.repeat(piece.rule, piece.shortest == 0 ? 0 : least, most));
      all.shortest = saturated(all.shortest + uint64_t{piece.shortest} * least);
      all.longest = saturated(all.longest + uint64_t{piece.longest} * most);
    }
    all.rule = grammar_.sequence(std::move(parts));
    return all;
  }

  // A length can be kept where the pattern keeps it anyway, or has one repeated character to stretch.
  RuleId fitted(std::vector<Repeated> terms, uint32_t least, uint32_t most) {
    const Piece whole = joined(terms);
    if (whole.shortest >= least && whole.longest <= most) return whole.rule;
    if (whole.shortest > most || whole.longest < least) return grammar_.choice({});
    const auto varies = [](const Repeated& term) {
      return term.least != term.most || term.piece.shortest != term.piece.longest;
    };
    Repeated& term = *std::ranges::find_if(terms, varies);
    if (std::ranges::count_if(terms, varies) > 1 || term.piece.shortest != 1 || term.piece.longest != 1) {
      throw UsageError("cannot be combined with this 'minLength' or 'maxLength'",
                       "leave those out, and give the lengths in a pattern, as in ^[a-z]{2,8}$");
    }
    const uint32_t fixed = whole.shortest - term.least;
    term.least = std::max(whole.shortest, least) - fixed;
    if (most != kUnbounded) term.most = std::min(term.most, most - fixed);
    return joined(terms).rule;
  }

  std::vector<Repeated> read_terms(int depth) {
    std::vector<Repeated> terms;
    while (!rest_.empty() && rest_.find_first_of("|)$^") != 0) {
      const Piece piece =
          take("(") ? read_group(depth + 1) : Piece{character_rule(grammar_, read_characters(), quoting_)};
      const auto [least, most] = read_count();
      terms.push_back({piece, least, most});
    }
    return terms;
  }

  Piece read_group(int depth) {
    if (depth > kDeepestGroup) throw bad_pattern(fmt::format("groups over {} deep", kDeepestGroup));
    if (!take("?:") && take("?")) throw bad_pattern("a look-around, a flag or a named group");
    Piece group{0, kUnbounded, 0};
    std::vector<RuleId> ways;
    for (bool more = true; more; more = take("|")) {
      const Piece way = joined(read_terms(depth));
      ways.push_back(way.rule);
      group = {0, std::min(group.shortest, way.shortest), std::max(group.longest, way.longest)};
    }
    if (!take(")")) throw bad_pattern("an unclosed '(', or an anchor inside a group");
    group.rule = grammar_.choice(std::move(ways));
    return group;
  }

  std::pair<uint32_t, uint32_t> read_count() {
    uint32_t least = 0, most = kUnbounded;
    if (take("+")) {
      least = 1;
    } else if (take("?")) {
      most = 1;
    } else if (take("{")) {
      least = take_number(10, 6).value_or(kUnbounded);
      most = take(",") ? take_number(10, 6).value_or(kUnbounded) : least;
      if (!take("}") || least > std::min(most, kLargestRepeat)) throw bad_pattern("a bad or very large {count}");
    } else if (!take("*")) {
      return {1, 1};
    }
    take("?");
    return {least, most};
  }

  Characters read_characters() {
    if (rest_.find_first_of("*+?{") == 0) throw bad_pattern("a count with nothing to repeat");
    if (take(".")) return all_but({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}});
    if (!take("[")) return read_member();
    const bool is_negated = take("^");
    Characters all;
    while (!take("]")) {
      Characters member = read_member();
      if (!rest_.starts_with("-]") && member.size() == 1 && member[0].first == member[0].second && take("-")) {
        const Characters end = read_member();
        if (end[0].first != end[0].second || end[0].first < member[0].first) throw bad_pattern("a bad range");
        member[0].second = end[0].first;
      }
      all.insert(all.end(), member.begin(), member.end());
    }
    return is_negated ? all_but(all) : all;
  }

  Characters read_member() {
    static const std::map<char32_t, Characters> kClasses{{'d', {{'0', '9'}}},
                                                         {'w', {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}},
                                                         {'s',
                                                          {{'\t', '\r'},
                                                           {' ', ' '},
                                                           {0xA0, 0xA0},
                                                           {0x1680, 0x1680},
                                                           {0x2000, 0x200A},
                                                           {0x2028, 0x2029},
                                                           {0x202F, 0x202F},
                                                           {0x205F, 0x205F},
                                                           {0x3000, 0x3000},
                                                           {0xFEFF, 0xFEFF}}}};
    static const std::map<char32_t, char32_t> kControls{
        {'t', '\t'}, {'n', '\n'}, {'v', '\v'}, {'f', '\f'}, {'r', '\r'}};
    const bool is_escaped = take("\\");
    char32_t code = take_character();
    if (!is_escaped || code > 'z' || std::isalnum(static_cast<int>(code)) == 0) return {{code, code}};
    if (const auto found = kClasses.find(code | 0x20U); found != kClasses.end()) {
      return code == found->first ? found->second : all_but(found->second);
    }
    const std::optional<uint32_t> meant = code == 'x' || code == 'u' ? take_number(16, code == 'x' ? 2 : 4)
                                          : kControls.contains(code) ? std::optional<uint32_t>(kControls.at(code))
                                                                     : std::nullopt;
    if (!meant) throw bad_pattern(fmt::format("the escape \\{}", static_cast<char>(code)));
    code = *meant;
    return {{code, code}};
  }

  Grammar& grammar_;
  std::string_view rest_;
  Quoting quoting_;
};

}  // namespace

RuleId pattern_rule(Grammar& grammar, std::string_view pattern, uint32_t least, uint32_t most, Quoting quoting) {
  return PatternReader(grammar, pattern, quoting).read(least, most);
}

std::optional<std::string> pattern_of_format(std::string_view format) {
  const std::string leap_year = R"(([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00))";
  const std::string day = R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  const std::string date = R"(([1-9]\d{3}-)" + day + "|" + leap_year + "-02-29)";
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = clock + R"(:[0-5]\d(\.\d{1,6})?(Z|[+-])" + clock + ")";
  const std::string label = "[a-zA-Z0-9]{1,20}(-[a-zA-Z0-9]{1,12}){0,2}";
  const std::string host = label + R"((\.)" + label + "){1,4}";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string hours = R"(T(\d{1,4}H(\d{1,4}M(\d{1,4}S)?)?|\d{1,4}M(\d{1,4}S)?|\d{1,4}S))";
  const std::string days = R"((\d{1,4}Y(\d{1,4}M(\d{1,4}D)?)?|\d{1,4}M(\d{1,4}D)?|\d{1,4}D))";
  const std::map<std::string_view, std::string> patterns{
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", "P(" + days + "(" + hours + ")?|" + hours + R"(|\d{1,4}W))"},
      {"hostname", host},
      {"email", R"([\w+-]{1,20}(\.[\w+-]{1,20}){0,2}@)" + host},
      {"uri", "https?://" + host + R"((:\d{1,4})?([/?][\w.~/?=&+-]{0,200})?)"},
      {"ipv4", octet + R"((\.)" + octet + "){3}"},
      {"ipv6", "[0-9a-f]{1,4}(:[0-9a-f]{1,4}){7}"},
      {"uuid", "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"}};
  // The rest are Pydantic's.
  if (format.size() == 5 && format.starts_with("uuid") && format[4] >= '1' && format[4] <= '8')
    return "^[0-9a-f]{8}-[0-9a-f]{4}-" + std::string(1, format[4]) + "[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$";
  if (format == "ipvanyaddress") format = "ipv4";
  const auto found = patterns.find(format);
  return found == patterns.end() ? std::nullopt : std::optional("^" + found->second + "$");
}

}  // namespace hexcast::schema
