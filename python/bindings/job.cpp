#include "client/job.hpp"

#include <nanobind/stl/map.h>

#include "bindings.hpp"
#include "wire/reports.hpp"

namespace oarlock::python {
namespace {

using Pairs = std::vector<std::pair<std::string, std::string>>;

std::vector<Setting> to_settings(const Pairs& pairs) {
  std::vector<Setting> settings;
  settings.reserve(pairs.size());
  for (const auto& [option, value] : pairs) settings.push_back({option, value});
  return settings;
}

void run_signal_handlers() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

nb::object next_event(client::Job& job) {
  const client::JobEvent event = [&] {
    const nb::gil_scoped_release released;
    return job.next_event(run_signal_handlers);
  }();
  if (const auto* round = std::get_if<wire::RoundDue>(&event.message)) {
    nb::list reports;
    wire::for_each_report(
        event.payload, [&](const Report& report) { reports.append(from_metrics(report.values)); });
    return nb::make_tuple("round", nb::make_tuple(round->ranks, reports));
  }
  if (const auto* printed = std::get_if<wire::Printed>(&event.message)) {
    return nb::make_tuple(name_of(printed->stream),
                          nb::bytes(event.payload.data(), event.payload.size()));
  }
  // As text: parsing it here would run Python code, in which an interrupt could lose the event.
  const auto name = std::visit([]<class Message>(const Message&) { return Message::message_name; },
                               event.message);
  return nb::make_tuple(name, wire::encode(event.message));
}

void bind_run(nb::module_& module) {
  nb::class_<RunSpec>(module, "Run")
      .def_ro("number", &RunSpec::number)
      .def_prop_ro("folder", [](const RunSpec& run) { return fs::path(run.folder); })
      .def_prop_ro("call_folder", [](const RunSpec& run) { return fs::path(run.call_folder); })
      .def_rw("max_retries", &RunSpec::max_retries)
      .def_rw("retry_exceptions", &RunSpec::retry_exceptions)
      .def_rw("from_checkpoint", &RunSpec::from_checkpoint)
      .def_rw("datasets", &RunSpec::datasets)
      .def_rw("trust", &RunSpec::trust)
      .def_rw("detailed_metrics", &RunSpec::detailed_metrics)
      .def("describe_function",
           [](RunSpec& run, std::string name, std::vector<std::string> sources,
              std::vector<std::string> arguments) {
             run.program.function = std::move(name);
             run.program.sources = std::move(sources);
             run.program.arguments = std::move(arguments);
           })
      .def_prop_rw(
          "delivery", [](const RunSpec& run) { return name_of(run.delivery); },
          [](RunSpec& run, std::string_view name) { run.delivery = parse_enum<Delivery>(name); });
}

}  // namespace

void init_job(nb::module_& module) {
  using client::Job;
  bind_run(module);
  module.def("job_options", [] {
    std::vector<std::pair<std::string_view, bool>> options;
    for (const auto& option : job_options()) {
      if (!option.group.empty()) options.emplace_back(option.name, !option.value.empty());
    }
    return options;
  });
  module.def("check_settings",
             [](const Pairs& settings) { client::spec_from(to_settings(settings)); });
  nb::class_<Job>(module, "Job")
      .def("__init__",
           [](Job* self, const fs::path& program, const Pairs& settings, const std::string& title,
              const std::string& logdir) {
             new (self) Job(program, {to_settings(settings), title, logdir});
           })
      .def_prop_ro("name", [](const Job& job) { return job.spec().name; })
      .def_prop_ro("folder", [](const Job& job) { return fs::path(job.folder()); })
      .def_prop_ro("logdir", &Job::logdir)
      .def("plan_run",
           [](Job& job, const Pairs& settings) { return job.plan_run(to_settings(settings)); })
      .def("start_run", &Job::start_run)
      .def("cancel_run", &Job::cancel_run)
      .def("preempt", &Job::preempt)
      .def("close", &Job::close)
      .def("next_event", next_event);
}

}  // namespace oarlock::python
