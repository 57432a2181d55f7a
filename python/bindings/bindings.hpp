#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "oarlock/value.hpp"

namespace oarlock::python {

namespace nb = nanobind;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

template <class Work>
auto without_gil(Work work) {
  const nb::gil_scoped_release released;
  return work();
}

void init_reports(nb::module_& module);
void init_checkpoints(nb::module_& module);
void init_collectives(nb::module_& module);
void init_cursors(nb::module_& module);
void init_data(nb::module_& module);
void init_job(nb::module_& module);

/// Raises TypeError, naming the key, for what cannot be reported.
Metrics to_metrics(nb::handle dict);
nb::dict from_metrics(const Metrics& metrics);

inline std::string type_name(nb::handle value) { return nb::type_name(value.type()).c_str(); }

}  // namespace oarlock::python
