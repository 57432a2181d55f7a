#include "cli/console.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

namespace oarlock::cli {
namespace {

bool streams_are_one_file() {
  struct stat out{};
  struct stat err{};
  return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 &&
         out.st_dev == err.st_dev && out.st_ino == err.st_ino;
}

}  // namespace

Console::Console(link::Loop& loop) : loop_(loop), one_screen_(streams_are_one_file()) {}

Console::~Console() {
  for (const Stream stream : {Stream::out, Stream::err}) write(stream, screen(stream).end_line());
}

store::LineMerger& Console::screen(Stream stream) {
  return screens_[one_screen_ || stream == Stream::out ? 0 : 1];
}

void Console::on_output(const Task& task, Stream stream, std::string_view bytes,
                        std::function<void()> shown) {
  write(stream, screen(stream).add(store::prefix_for(task.name), static_cast<int>(stream), bytes),
        std::move(shown));
}

void Console::on_notice(const std::string& message) {
  write(Stream::err, fmt::format("{}oarlock: {}\n", screen(Stream::err).end_line(), message));
}

void Console::write(Stream stream, std::string text, std::function<void()> shown) {
  writer_.add([this, stream, text = std::move(text), shown = std::move(shown)] {
    try {
      os::write_all(stream == Stream::out ? STDOUT_FILENO : STDERR_FILENO, text);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // The reader has gone, as after `| head`. The job goes on, and its logs have everything.
    }
    if (shown) loop_.post(shown);
  });
}

}  // namespace oarlock::cli
