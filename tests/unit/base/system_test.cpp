#include <gmock/gmock.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "base/files.h"
#include "base/json.h"
#include "base/process.h"
#include "base/refusal.h"

namespace hexcast {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Lines = std::vector<std::string>;

auto collect(Lines& lines) {
  return [&lines](std::string_view line) { lines.emplace_back(line); };
}

TEST(Files, ReadBackWhatWasWritten) {
  const TemporaryFolder folder;
  OutputFile file(folder.path() / "a");
  file.append(std::as_bytes(std::span(std::string_view("hello"))));
  file.write_at(1, std::as_bytes(std::span(std::string_view("a"))));
  file.close();
  EXPECT_EQ(read_file(folder.path() / "a"), "hallo");

  const MappedFile mapped(folder.path() / "a");
  mapped.release(mapped.bytes().subspan(2));
  EXPECT_EQ(mapped.bytes()[4], std::byte{'o'});
}

TEST(Files, FailuresNameTheFileAndTheCause) {
  const TemporaryFolder folder;
  EXPECT_THAT(refusal([&] { read_file(folder.path() / "absent"); }), HasSubstr("absent: No such file"));
  EXPECT_THAT(refusal([&] { const MappedFile file(folder.path()); }), HasSubstr("Is a directory"));
  ASSERT_EQ(::mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(refusal([&] { const MappedFile file(folder.path() / "pipe"); }), HasSubstr("cannot read"));
  write_file(folder.path() / "huge", "");
  fs::resize_file(folder.path() / "huge", kMaxTextFileBytes + 1);
  EXPECT_THAT(refusal([&] { read_file(folder.path() / "huge"); }), HasSubstr("over the limit of 256 MiB"));
}

TEST(Json, TakesABomAndRefusesDeepOrBrokenText) {
  EXPECT_EQ(parse_json("\xEF\xBB\xBF{\"a\":\r\n1}", "x").at("a"), 1);
  const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse_json(nested(kMaxJsonDepth), "x").is_array());
  EXPECT_TRUE(parse_json("\"\\\"" + nested(200) + "\"", "x").is_string());
  EXPECT_THAT(refusal([&] { parse_json(nested(kMaxJsonDepth + 1), "x"); }), HasSubstr("x is nested over 128"));
  EXPECT_THAT(refusal([] { parse_json("{\"a\":", "x"); }), HasSubstr("x is not valid JSON"));
}

TEST(Process, KnowsItsOwnFile) { EXPECT_EQ(executable_path().filename(), "test_base"); }

TEST(Process, MergesOutputsIntoLinesAndGivesNoInput) {
  Lines lines;
  const ProcessResult result =
      run_process({"sh", "-c", R"(cat; printf 'a\r\n\n'; echo b >&2; printf %9000s c; exit 3)"}, collect(lines));
  EXPECT_THAT(lines, ElementsAre("a", "", "b", std::string(8999, ' ') + "c"));
  EXPECT_EQ(result.exit_code, 3);
  EXPECT_EQ(result.signal, 0);
}

TEST(Process, ReportsASignalAndAMissingProgram) {
  Lines lines;
  const ProcessResult result = run_process({"sh", "-c", "kill -KILL $$"}, collect(lines));
  EXPECT_EQ(result.signal, SIGKILL);
  EXPECT_NE(result.exit_code, 0);
  const TemporaryFolder folder;
  EXPECT_THAT(refusal([&] { run_process({folder.path() / "absent"}, collect(lines)); }), HasSubstr("cannot start"));
}

TEST(Process, IsKilledAndReapedWhenTheListenerThrows) {
  std::string child;
  const auto give_up = [&](std::string_view line) {
    child = line;
    throw Error("enough", "stop");
  };
  EXPECT_EQ(refusal([&] { run_process({"sh", "-c", "echo $$; exec sleep 1000"}, give_up); }), "enough; stop");
  EXPECT_FALSE(fs::exists("/proc/" + child));
}

// How a helper ends whose parent exits before or after it has called die_with_parent.
int signal_of_orphan(bool parent_exits_first) {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  if (const pid_t parent = ::fork(); parent != 0) {
    int status = 0;
    ::waitpid(parent, &status, 0);
    ::wait(&status);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  }
  const pid_t parent = ::getpid();
  std::array<int, 2> ends{};
  char ready = 0;
  if (::pipe(ends.data()) != 0) ::_exit(1);
  if (::fork() != 0) ::_exit(parent_exits_first ? 0 : static_cast<int>(::read(ends[0], &ready, 1)));
  ::close(ends[0]);
  ::dup2(ends[1], STDOUT_FILENO);
  while (parent_exits_first && ::getppid() == parent) std::this_thread::yield();
  die_with_parent();
  if (::write(STDOUT_FILENO, &ready, 1) == 1) ::sleep(10);
  ::_exit(0);
}

TEST(Process, AHelperDiesWithItsParent) {
  EXPECT_EQ(signal_of_orphan(false), SIGKILL);
  EXPECT_EQ(signal_of_orphan(true), SIGKILL);
}

TEST(TemporaryFolder, GoesWithItsContents) {
  fs::path path;
  {
    const TemporaryFolder folder;
    path = folder.path();
    write_file(path / "a", "a");
  }
  EXPECT_FALSE(fs::exists(path));
}

TEST(OutputCapture, NestsAndRestoresBeforeHandingOver) {
  Lines outer;
  {
    const OutputCapture capture(collect(outer));
    std::fputs("before\n", stdout);
    {
      const OutputCapture inner([](std::string_view line) { std::printf("[%s]\n", std::string(line).c_str()); });
      std::fputs("error\n", stderr);
      std::fputs("unfinished", stdout);
    }
  }
  EXPECT_THAT(outer, ElementsAre("before", "[error]", "[unfinished]"));
}

TEST(OutputCapture, ThreadsEachGetTheirOwnLines) {
  std::array<Lines, 2> lines;
  const auto print = [&](size_t thread) {
    for (int i = 0; i < 200; ++i) {
      const OutputCapture capture(collect(lines.at(thread)));
      std::printf("%zu\n", thread);
    }
  };
  std::thread other(print, 1);
  print(0);
  other.join();
  EXPECT_THAT(lines, ElementsAre(Lines(200, "0"), Lines(200, "1")));
}

}  // namespace
}  // namespace hexcast
