#include "bindings.hpp"
#include "oarlock/worker.hpp"
#include "store/tensorboard_events.hpp"
#include "worker/saves.hpp"
#include "worker/session.hpp"

namespace oarlock::python {
namespace {

/// Where a value lies in the report. It is spelt out only for an error.
struct Place {
  const Place* parent;
  std::string_view key;
  int depth;

  std::string text() const {
    return parent != nullptr ? fmt::format("{}/{}", parent->text(), key) : std::string(key);
  }
};

std::string text_of(nb::handle string) {
  Py_ssize_t size = 0;
  if (const char* text = PyUnicode_AsUTF8AndSize(string.ptr(), &size)) {
    return {text, static_cast<size_t>(size)};
  }
  // A file name may hold lone surrogates.
  PyErr_Clear();
  return text_of(string.attr("encode")("utf-8", "backslashreplace").attr("decode")());
}

Value to_value(nb::handle value, const Place& place);

void add_entries(Metrics& metrics, nb::handle dict, const Place* parent) {
  metrics.reserve(metrics.size() + nb::len(dict));
  for (const auto [key, value] : nb::borrow<nb::dict>(dict)) {
    std::string name = text_of(nb::str(key));
    Value converted = to_value(value, {parent, name, parent != nullptr ? parent->depth + 1 : 1});
    metrics.emplace_back(std::move(name), std::move(converted));
  }
}

Value to_value(nb::handle value, const Place& place) {
  PyObject* object = value.ptr();
  if (PyFloat_Check(object)) return PyFloat_AsDouble(object);
  if (PyBool_Check(object)) return object == Py_True;
  if (PyLong_Check(object)) {
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
    return overflow == 0 ? Value(number) : Value(text_of(nb::str(value)));
  }
  if (PyUnicode_Check(object)) return text_of(value);
  if (value.is_none()) return {};
  if (place.depth >= max_report_depth) {
    refuse("cannot report '{}': it is nested more than {} deep", place.text(), max_report_depth);
  }
  if (PyDict_Check(object)) {
    Metrics nested;
    add_entries(nested, value, &place);
    return nested;
  }
  const Place inner{place.parent, place.key, place.depth + 1};
  if (PyList_Check(object) || PyTuple_Check(object)) {
    Value::List list;
    for (const nb::handle element : value) list.push_back(to_value(element, inner));
    return list;
  }
  static const nb::handle plain =
      nb::object(nb::module_::import_("oarlock._tensors").attr("reportable")).release();
  return to_value(plain(value, place.text()), inner);
}

nb::object from_value(const Value& value) {
  return std::visit(
      Overloaded{[](std::monostate) { return nb::object(nb::none()); },
                 [](const std::string& text) {
                   return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
                 },
                 [](const Value::List& elements) {
                   nb::list list;
                   for (const auto& element : elements) list.append(from_value(element));
                   return nb::object(list);
                 },
                 [](const Value::Dict& entries) { return nb::object(from_metrics(entries)); },
                 [](auto number) { return nb::cast(number); }},
      value.data);
}

void report_from_python(const nb::args& positional, const nb::kwargs& named) {
  if (positional.empty()) return report(to_metrics(named));
  if (positional.size() > 1 || !PyDict_Check(positional[0].ptr())) {
    throw nb::type_error("report() takes keywords, such as loss=0.5, or one dict");
  }
  nb::dict merged;
  merged.update(positional[0]);
  merged.update(named);
  report(to_metrics(merged));
}

}  // namespace

Metrics to_metrics(nb::handle dict) {
  Metrics metrics;
  add_entries(metrics, dict, nullptr);
  return metrics;
}

nb::dict from_metrics(const Metrics& metrics) {
  nb::dict dict;
  for (const auto& [name, value] : metrics) dict[from_value(name)] = from_value(value);
  return dict;
}

void init_reports(nb::module_& module) {
  module.def("in_job", in_job, "Whether this process runs inside an Oarlock job.");
  module.def("world_rank", world_rank,
             "This task's rank; -1 in a parameter server or an evaluator.");
  module.def("local_rank", local_rank, "This task's rank among those on its host.");
  module.def("world_size", world_size, "The number of ranked tasks.");
  module.def("role", role, "'worker', 'chief', 'ps', 'evaluator', or a role of your own.");
  module.def("role_index", role_index, "This task's index within its role.");
  module.def("should_stop", should_stop,
             "After a preemption, turns true at the same call on every rank: save, and leave.\n\n"
             "In an evaluator it also turns true once training is over.");
  // It keeps the GIL, since giving that up can cost a thousand times as much as the report.
  module.def(
      "report", report_from_python,
      "Records numbers, strings, scalar tensors, lists and dicts. Never waits for another rank.");

  module.def("call_folder",
             [] { return fs::path(worker::Session::current().identity().call_folder); });
  module.def(
      "returned",
      [] {
        worker::await_unfinished_folders();
        worker::Session::current().ask<wire::Done>(wire::Returned{});
      },
      WithoutGil());

  nb::class_<store::EventFile>(module, "EventFile")
      .def("__init__",
           [](store::EventFile* self, const fs::path& folder) {
             new (self) store::EventFile(folder, std::chrono::system_clock::now(), 0);
           })
      .def("add", [](store::EventFile& self, int64_t step, const nb::dict& metrics) {
        self.add(std::chrono::system_clock::now(), step, to_metrics(metrics));
        self.flush();
      });
}

}  // namespace oarlock::python
