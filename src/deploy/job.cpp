#include "deploy/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "base/shell.h"
#include "deploy/survey.h"

namespace hexcast::deploy {
namespace {

// Thousands of samples go as one file, since each call to a device takes a while.
void run_tar(std::vector<std::string> arguments) {
  std::string words;
  arguments.insert(arguments.begin(), "tar");
  const auto keep = [&](std::string_view bytes) { words += bytes; };
  if (run_tool(arguments, {keep, keep}, "tar").exit_code == 0) return;
  throw Error("tar failed on this machine: " + last_words(words), "check the space in the temporary folder");
}

void replace_all(std::string& text, const std::string& from, const std::function<std::string()>& replacement) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at)) {
    const std::string to = replacement();
    text.replace(at, from.size(), to);
    at += to.size();
  }
}

}  // namespace

Job::Job(Link& link) : link_(link), remote_(".jobs/" + unique_word()), local_(link.scratch() / "job") {
  fs::create_directories(local_ / "in");
}

std::string Job::add_input(const fs::path& file) {
  if (const auto known = inputs_.find(file); known != inputs_.end()) return known->second;
  std::error_code fault;
  if (!is_standard_input(file) && !fs::is_regular_file(file, fault)) {
    throw Error(fmt::format("cannot send {}: {}", file.string(), fault ? fault.message() : "it is not a file"),
                "check the path; inputs are read on this machine");
  }
  // Of its name only the ending matters, which tells its format.
  std::string ending = file.extension().string();
  std::erase_if(ending, [](unsigned char c) { return c != '.' && std::isalnum(c) == 0; });
  const std::string name = fmt::format("in/{:07}{}", inputs_.size(), ending);
  if (is_standard_input(file)) write_file(local_ / name, read_file(file));
  // tar would store a second link to one file as a link, which Android refuses to make.
  if (!fs::exists(local_ / name) && fs::hard_link_count(file) == 1)
    fs::create_hard_link(fs::canonical(file), local_ / name, fault);
  if (!fs::exists(local_ / name)) fs::copy_file(file, local_ / name);
  return inputs_[file] = remote_ + "/" + name;
}

std::string Job::add_input_list(const fs::path& file) {
  const InputList list = read_input_list(file);
  std::string text;
  size_t line = 1;
  for (const SampleFiles& sample : list.samples) {
    // Each sample keeps its line, which errors name.
    for (const size_t own = std::stoul(sample.place.substr(sample.place.find(' '))); line < own; ++line) text += '\n';
    for (const GivenFile& given : sample.files) {
      try {
        text += fmt::format("\"{}{}{}\" ", given.input, given.input.empty() ? "" : ":=", add_input(given.path));
      } catch (const Error& error) {
        throw located(error, sample.place);
      }
    }
  }
  write_file(local_ / "in/list", text + (list.names_tensors ? "\n#\n" : "\n"));
  return inputs_[file] = remote_ + "/in/list";
}

std::string Job::add_output_folder(std::unique_ptr<ResultWriter> writer) {
  outputs_ = std::move(writer);
  return remote_ + "/out";
}

void Job::set_standard_input(std::string_view text) {
  write_file(local_ / "in/stdin", text);
  has_standard_input_ = true;
}

void Job::run_while_connected(const std::string& variable, const std::string& value) {
  setup_ = value.empty() ? "unset " + variable : fmt::format("export {}={}", variable, shell_word(value));
}

std::string Job::with_local_paths(std::string text, const std::function<std::string(std::string)>& spell) const {
  if (outputs_) replace_all(text, remote_ + "/out/", [&] { return spell((outputs_->folder() / "").string()); });
  if (text.find(remote_) == std::string::npos) return text;
  for (const auto& input : inputs_) replace_all(text, input.second, [&] { return spell(input.first.string()); });
  return text;
}

void Job::send_inputs() {
  run_tar({"-cf", (local_ / "in.tar").string(), "-C", local_.string(), "in"});
  // A job whose connection was cut could not clear up. To toybox, "-mtime +0" is anything older than a second.
  link_.run(
      fmt::format("mkdir -p {}/out\nfind .jobs -mindepth 1 -maxdepth 1 -mmin +1440 -exec rm -rf {{}} \\;", remote_),
      "make a folder");
  link_.push(local_ / "in.tar", remote_ + "/in.tar");
  link_.run(fmt::format("cd {}\ntar -xof in.tar\nrm in.tar", remote_), "unpack the inputs");
}

void Job::fetch_outputs() {
  link_.run(fmt::format("cd {}\nrm -rf in\ntar -cf out.tar out", remote_), "pack the outputs");
  link_.pull(remote_ + "/out.tar", local_ / "out.tar");
  run_tar({"-xf", (local_ / "out.tar").string(), "-C", local_.string()});
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(local_ / "out")) {
    if (!fs::is_regular_file(entry.symlink_status())) continue;
    fs::copy_file(entry.path(), outputs_->stage(entry.path().lexically_relative(local_ / "out")),
                  fs::copy_options::overwrite_existing);
  }
  outputs_->commit();
}

int Job::run(const std::vector<std::string>& arguments, const Link::Sink& on_output) {
  // An SDK that the device's own profile names must not win over the QNN that was sent.
  std::string script = fmt::format("env QNN_SDK_ROOT= ./{}", kRunner);
  for (const std::string& argument : arguments) script += " " + shell_word(argument);
  if (has_standard_input_) script += fmt::format(" <{}/in/stdin", remote_);
  // ssh sends no signal when it ends, but a write then fails.
  if (setup_) {
    script = fmt::format(
        "{}\ntrap '' HUP PIPE\n{} &\npid=$!\n(while sleep 1 >/dev/null && echo; do :; done; kill $pid) 2>/dev/null &\n"
        "watch=$!\nwait $pid\nstatus=$?\nkill $watch\nexit $status",
        *setup_, script);
  }
  const auto execute = [&] {
    return link_.stream(script, on_output, [&](std::string_view line) {
      link_.reporter().notice(with_local_paths(std::string(line), std::identity()));
    });
  };
  if (!has_files()) return execute();
  const auto clear_up = [&] { link_.run("rm -rf " + remote_, "clear up"); };
  int status = 0;
  try {
    send_inputs();
    status = execute();
    if (status == 0 && outputs_) fetch_outputs();
  } catch (const Error& error) {
    try {
      clear_up();
    } catch (const Error&) {
      throw error;
    }
    throw;
  }
  clear_up();
  return status;
}

}  // namespace hexcast::deploy
