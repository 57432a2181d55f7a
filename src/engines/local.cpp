#include "engines/child_agent.hpp"
#include "engines/local_queue.hpp"
#include "os/machine.hpp"

namespace oarlock::engines {
namespace {

class LocalEngine : public Engine {
 public:
  explicit LocalEngine(const EngineContext& context) : context_(context), turn_(context.loop) {}

  void reserve(std::optional<int> /*workers*/) override {
    if (queue_ || !LocalQueue::is_needed(context_.job.spec)) {
      return turn_.after({}, [this] { start_agent(); });
    }
    EngineListener& listener = context_.listener;
    queue_.emplace(
        context_.loop, context_.job, store::home() / "queue" / os::host_name(),
        LocalQueue::Callbacks{
            .granted =
                [this](std::vector<Slot> slots) {
                  slots_ = std::move(slots);
                  start_agent();
                },
            .notice = [&listener](const std::string& text) { listener.on_notice(text); },
            .refused = [&listener](const std::string& reason) { listener.on_refused(reason); }});
  }

  std::string on_agent_lost(int /*agent*/, const std::string& /*reason*/) override {
    return agent_.value().collect();
  }

 private:
  void start_agent() {
    if (slots_.empty()) slots_ = all_slots(context_.job.spec);
    try {
      agent_.emplace(context_, agents_started_++);
    } catch (const std::system_error& error) {
      return context_.listener.on_refused(error.what());
    }
    context_.listener.on_reserved({{agent_->id(), agent_->host(), slots_}});
  }

  EngineContext context_;
  link::Timer turn_;
  std::optional<LocalQueue> queue_;
  std::vector<Slot> slots_;
  std::optional<ChildAgent> agent_;
  int agents_started_ = 0;
};

}  // namespace

std::unique_ptr<Engine> make_local_engine(const EngineContext& context) {
  return std::make_unique<LocalEngine>(context);
}

}  // namespace oarlock::engines
