#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>

#include "bindings.hpp"
#include "checkpoint/format/checksum.hpp"
#include "data/files.hpp"
#include "data/pass.hpp"
#include "data/table.hpp"
#include "os/machine.hpp"
#include "store/job_folder.hpp"
#include "worker/datasets.hpp"
#include "worker/session.hpp"

namespace oarlock::python {
namespace {

/// For less, giving the GIL up could cost more than the copy.
constexpr size_t least_bytes_without_gil = size_t{256} << 10;

using Fields = std::vector<std::tuple<uint64_t, std::string, uint64_t>>;

struct Outputs {
  std::vector<data::Output> arrays;
};

/// The caller keeps the object, and lets nobody resize it.
std::span<std::byte> bytes_of(nb::handle object, int flags = PyBUF_SIMPLE) {
  Py_buffer view;
  if (PyObject_GetBuffer(object.ptr(), &view, flags) != 0) throw nb::python_error();
  const std::span bytes(static_cast<std::byte*>(view.buf), view.len);
  PyBuffer_Release(&view);
  return bytes;
}

void gather_into(const data::Table& table, const data::Pass& pass, const Outputs& outputs,
                 const nb::list& arrays) {
  std::vector<std::span<std::byte>> targets;
  targets.reserve(arrays.size());
  size_t bytes = 0;
  for (const nb::handle array : arrays) {
    bytes += targets.emplace_back(bytes_of(array, PyBUF_WRITABLE)).size();
  }
  std::optional<nb::gil_scoped_release> released;
  if (bytes >= least_bytes_without_gil) released.emplace();
  table.gather(pass.rows(), outputs.arrays, targets);
}

nb::list gather_strings(const data::Table& table, const data::Pass& pass, uint64_t offset,
                        bool as_text) {
  nb::list strings;
  for (const std::string_view bytes : table.strings_at(pass.rows(), offset)) {
    strings.append(as_text ? nb::object(nb::str(bytes.data(), bytes.size()))
                           : nb::object(nb::bytes(bytes.data(), bytes.size())));
  }
  return strings;
}

void interleave_into(const nb::list& columns, size_t rows, nb::handle records) {
  std::vector<std::span<const std::byte>> sources;
  for (const nb::handle column : columns) sources.emplace_back(bytes_of(column));
  const auto target = bytes_of(records, PyBUF_WRITABLE);
  const nb::gil_scoped_release released;
  data::interleave(sources, rows, target);
}

/// As text, since making a `Path` takes longer than reading a small file.
nb::list names_of_files(const std::string& pattern) {
  nb::list names;
  for (const auto& file : without_gil([&] { return data::list_files(pattern); })) {
    names.append(nb::steal(PyUnicode_DecodeFSDefault(file.c_str())));
  }
  return names;
}

void bind_checksums(nb::module_& module) {
  using checkpoint::RunningChecksum;
  module.def("checksum", checkpoint::checksum);
  module.def("digest_of_files", checkpoint::digest_of_files, WithoutGil());
  nb::class_<RunningChecksum>(module, "RunningChecksum")
      .def(nb::init<>())
      .def("add",
           [](RunningChecksum& self, nb::handle contents) {
             const auto bytes = bytes_of(contents);
             const nb::gil_scoped_release released;
             self.add({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
           })
      .def("result", &RunningChecksum::result);
}

void bind_table(nb::module_& module) {
  using data::Element;
  nb::class_<Outputs>(module, "Outputs")
      .def(nb::init<>())
      .def("add", [](Outputs& self, std::string_view element, const Fields& described) {
        std::vector<data::Field> fields;
        for (const auto& [offset, name, count] : described) {
          fields.push_back({offset, parse_enum<Element>(name), count});
        }
        self.arrays.emplace_back(parse_enum<Element>(element), fields);
      });
  module.def("converts", [](std::string_view from, std::string_view to) {
    return data::converts(parse_enum<Element>(from), parse_enum<Element>(to));
  });
  module.def("interleave", interleave_into);
  nb::class_<data::Table>(module, "Table")
      .def(nb::init<int, uint64_t, uint64_t>())
      .def("gather", gather_into)
      .def("gather_strings", gather_strings);
}

}  // namespace

void init_data(nb::module_& module) {
  bind_table(module);
  bind_checksums(module);
  module.def("datasets", [] { return worker::Session::current().identity().datasets; });
  module.def("fetch_dataset", worker::fetch_dataset, WithoutGil());
  module.def("list_files", names_of_files);
  module.def("name_in_order", data::name_in_order);
  module.def("boot_id", os::boot_id);
  module.def("usable_cores", os::usable_cores);
  module.def("home", store::home);
  module.def("check_name", check_name);
  module.def("parse_bytes", parse_bytes);
  module.def("format_bytes", format_bytes);
}

}  // namespace oarlock::python
