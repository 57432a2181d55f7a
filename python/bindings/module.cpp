#include "bindings.hpp"
#include "spec/job_spec.hpp"

NB_MODULE(_core, module) {
  // A daemon thread may still hold a job when the interpreter exits.
  nanobind::set_leak_warnings(false);
  module.attr("__version__") = oarlock::version();
  oarlock::python::init_reports(module);
  oarlock::python::init_checkpoints(module);
  oarlock::python::init_collectives(module);
  oarlock::python::init_cursors(module);
  oarlock::python::init_data(module);
  oarlock::python::init_job(module);
}
