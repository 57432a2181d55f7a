#include "engines/kept_agent.hpp"

#include <unistd.h>

#include "checkpoint/format/checksum.hpp"
#include "os/process.hpp"
#include "wire/warm_messages.hpp"

namespace oarlock::engines {
namespace {

// One that has been stopped must not hold the job up.
constexpr int kept_agent_patience_ms = 2000;

/// One program has one agent, so that agents do not pile up as the conditions change.
std::string kept_agent_name(const JobSpec& spec) {
  return "oarlock-warm-" +
         checkpoint::checksum(fmt::format("{}\n{}\n{}\n{}", geteuid(), os::own_program().string(),
                                          spec.working_folder, spec.run.program.target));
}

}  // namespace

bool KeptAgent::suits(const JobSpec& spec) {
  const Program& program = spec.run.program;
  // Each copy of the code lies in another folder, and an interpreter can run only its own. Nor
  // would a kept agent have this command's descriptors.
  return spec.keep_warm && spec.cluster.engine == EngineKind::local && !spec.cold_start &&
         !spec.code.copied && program.kind != ProgramKind::executable &&
         !names_a_descriptor(program);
}

KeptAgent::KeptAgent(const JobSpec& spec, const os::Fd& link) {
  os::Environment environment = os::current_environment();
  // A shell changes the first two by itself between one command and the next.
  for (const char* name : {"_", "OLDPWD", "OARLOCK_KEEP_WARM"}) environment.erase(name);
  const auto variables = os::assignments(environment);
  const std::string conditions =
      join(variables, std::string_view("\0", 1)) + os::inherited_conditions();
  const std::string message = wire::encode<wire::KeptAgentMessage>(
      wire::OfferJob{checkpoint::checksum(conditions), spec.keep_warm.value()});
  const std::string name = kept_agent_name(spec);
  try {
    os::Fd socket = os::connect_to(name);
    if (os::is_own_user(socket.get()) && offer(std::move(socket), message, link)) return;
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // There is none.
  }
  auto [ours, theirs] = os::make_socket_pair();
  os::spawn({.arguments = {os::own_program(), "kept-agent", std::to_string(theirs.get()), name},
             .environment = variables,
             .passed = theirs.get(),
             .dies_with_parent = false});
  theirs.reset();
  if (!offer(std::move(ours), message, link)) {
    throw std::system_error(std::make_error_code(std::errc::timed_out), "cannot start an agent");
  }
}

bool KeptAgent::offer(os::Fd socket, const std::string& message, const os::Fd& link) {
  const std::array passed{os::Fd::duplicate(link.get()), os::Fd::duplicate(STDIN_FILENO),
                          os::Fd::duplicate(STDERR_FILENO)};
  const std::string frame = wire::pack(message, {});
  pollfd answer{.fd = socket.get(), .events = POLLIN};
  if (os::send_some(socket.get(), frame, passed) != frame.size() ||
      os::retry([&] { return poll(&answer, 1, kept_agent_patience_ms); }) != 1) {
    return false;
  }
  const auto reply = connection_.emplace(std::move(socket)).receive();
  if (reply)
    pid_ = std::get<wire::JobTaken>(wire::decode<wire::KeptAgentMessage>(reply->header)).pid;
  return reply.has_value();
}

void KeptAgent::wait_until_done() { connection_.value().receive(); }

}  // namespace oarlock::engines
