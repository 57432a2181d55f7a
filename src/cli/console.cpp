#include "cli/console.hpp"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include "os/environment.hpp"

namespace oarlock::cli {
namespace {

constexpr Seconds status_interval{0.1};
constexpr std::string_view erase_line = "\r\033[K";

struct stat status_of(int fd) {
  struct stat status{};
  fstat(fd, &status);
  return status;
}

bool streams_are_one_file() {
  const auto out = status_of(STDOUT_FILENO);
  const auto err = status_of(STDERR_FILENO);
  return out.st_dev == err.st_dev && out.st_ino == err.st_ino;
}

// What goes down a pipe, to tee for one, may come back to this terminal at any moment.
bool terminal_is_ours() {
  return isatty(STDERR_FILENO) != 0 && os::variable("TERM") != "dumb" &&
         !S_ISFIFO(status_of(STDOUT_FILENO).st_mode);
}

size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Console::Console(link::Loop& loop)
    : loop_(loop), one_screen_(streams_are_one_file()), status_timer_(loop) {
  if (terminal_is_ours()) status_.emplace();
}

Console::~Console() {
  erase_status();
  for (const Stream stream : {Stream::out, Stream::err}) write(stream, screen(stream).end_line());
}

store::LineMerger& Console::screen(Stream stream) {
  return screens_[one_screen_ || stream == Stream::out ? 0 : 1];
}

void Console::on_output(const Task& task, Stream stream, std::string_view bytes) {
  erase_status();
  write(stream, screen(stream).add(store::prefix_for(task.name), static_cast<int>(stream), bytes));
  draw_status_soon();
}

void Console::on_notice(const std::string& message) {
  erase_status();
  write(Stream::err, fmt::format("{}oarlock: {}\n", screen(Stream::err).end_line(), message));
  draw_status_soon();
}

void Console::when_caught_up(std::function<void()> callback) {
  writer_.add([this, callback = std::move(callback)] { loop_.post(callback); });
}

void Console::on_phase(std::string_view name) {
  if (status_) status_->set_phase(name);
  draw_status_soon();
}

void Console::on_reports(const Task& task, std::span<const Report> reports) {
  if (status_) status_->add_reports(task, reports);
  draw_status_soon();
}

void Console::on_checkpoint(const CheckpointRef& checkpoint) {
  if (status_) status_->set_checkpoint(checkpoint.info);
  draw_status_soon();
}

void Console::erase_status() {
  if (std::exchange(status_is_drawn_, false)) write(Stream::err, std::string(erase_line));
}

void Console::draw_status_soon() {
  if (!status_ || std::exchange(status_is_due_, true)) return;
  const auto draw = [this] {
    status_is_due_ = false;
    // A progress bar or a prompt has the line, and a background job does not have the terminal.
    const pid_t foreground = tcgetpgrp(STDERR_FILENO);
    if (screen(Stream::err).mid_line() || (foreground > 0 && foreground != getpgrp())) return;
    write(Stream::err,
          fmt::format("{}\033[7m{}\033[0m", erase_line, status_->text(terminal_width() - 1)));
    status_is_drawn_ = true;
  };
  status_timer_.after(status_interval, [this, draw] { when_caught_up(draw); });
}

void Console::write(Stream stream, std::string text) {
  writer_.add([stream, text = std::move(text)] {
    try {
      os::write_all(stream == Stream::out ? STDOUT_FILENO : STDERR_FILENO, text);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // The reader has gone, as after `| head`. The job goes on, and its logs have everything.
    }
  });
}

}  // namespace oarlock::cli
