#include <nanobind/stl/map.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>

#include "bindings.hpp"
#include "checkpoint/format/checksum.hpp"
#include "data/files.hpp"
#include "data/table.hpp"
#include "os/machine.hpp"
#include "store/job_folder.hpp"
#include "worker/datasets.hpp"
#include "worker/session.hpp"

namespace oarlock::python {
namespace {

/// For less, giving the GIL up could cost more than the copy.
constexpr size_t least_bytes_without_gil = size_t{256} << 10;

using Selections = std::vector<std::tuple<uint64_t, uint64_t, std::optional<uint64_t>>>;
using Fields = std::vector<std::tuple<uint64_t, std::string, uint64_t>>;

/// One pass over an epoch, and the rows of its current batch.
struct Pass {
  std::shared_ptr<data::Cursor> cursor;
  int64_t epoch;
  data::Batching batching;
  std::vector<uint64_t> rows;
};

struct Bookmark {
  DataPositions positions = worker::data_positions();
};

struct Outputs {
  std::vector<data::Output> arrays;
};

data::RowOrder order_from(const Selections& selections, std::optional<uint64_t> epoch_seed) {
  data::RowOrder order{.epoch_seed = epoch_seed};
  for (const auto& [first, count, seed] : selections) {
    order.selections.push_back({first, count, seed});
  }
  return order;
}

/// The caller keeps the object, and lets nobody resize it.
std::span<std::byte> bytes_of(nb::handle object, int flags = PyBUF_SIMPLE) {
  Py_buffer view;
  if (PyObject_GetBuffer(object.ptr(), &view, flags) != 0) throw nb::python_error();
  const std::span bytes(static_cast<std::byte*>(view.buf), view.len);
  PyBuffer_Release(&view);
  return bytes;
}

void gather_into(const data::Table& table, const Pass& pass, const Outputs& outputs,
                 const nb::list& arrays) {
  std::vector<std::span<std::byte>> targets;
  targets.reserve(arrays.size());
  size_t bytes = 0;
  for (const nb::handle array : arrays) {
    bytes += targets.emplace_back(bytes_of(array, PyBUF_WRITABLE)).size();
  }
  std::optional<nb::gil_scoped_release> released;
  if (bytes >= least_bytes_without_gil) released.emplace();
  table.gather(pass.rows, outputs.arrays, targets);
}

nb::list gather_strings(const data::Table& table, const Pass& pass, uint64_t offset, bool as_text) {
  nb::list strings;
  for (const std::string_view bytes : table.strings_at(pass.rows, offset)) {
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

void bind_cursor(nb::module_& module) {
  using data::Cursor;
  nb::class_<Cursor>(module, "Cursor")
      .def("__init__",
           [](Cursor* self, const std::string& contents, const Selections& selections,
              std::optional<uint64_t> epoch_seed, uint64_t rank, uint64_t ranks, bool even) {
             new (self) Cursor(contents, order_from(selections, epoch_seed), {rank, ranks, even});
           })
      .def_prop_ro("epoch", [](const Cursor& self) { return self.position().epoch; })
      .def_prop_ro("jumps", &Cursor::jumps)
      .def("move_to", [](Cursor& self, const Cursor& other) { self.restore(other.position()); })
      .def("go_to_epoch", &Cursor::go_to_epoch)
      .def("end_epoch_if_used_up", &Cursor::end_epoch_if_used_up)
      .def("begin_fit", &Cursor::begin_fit)
      .def("branch", &Cursor::branch)
      .def("rewound", &Cursor::rewound)
      .def("count_batches", [](const Cursor& self, int64_t epoch, uint64_t size, bool drop_last) {
        return self.count_batches(epoch, {size, drop_last});
      });
  module.def("open_cursor", [](const std::string& name, const std::string& contents,
                               const Selections& selections, std::optional<uint64_t> epoch_seed,
                               bool split, bool even) {
    return worker::open_cursor(name, contents, order_from(selections, epoch_seed), split, even);
  });
  module.def("end_used_up_epochs", worker::end_used_up_epochs);
  nb::class_<Bookmark>(module, "Bookmark")
      .def(nb::init<>())
      .def("go_back", [](const Bookmark& self) { worker::restore_positions(self.positions); });
  nb::class_<Pass>(module, "Pass")
      .def("__init__",
           [](Pass* self, std::shared_ptr<Cursor> cursor, int64_t epoch, uint64_t size,
              bool drop_last) { new (self) Pass{std::move(cursor), epoch, {size, drop_last}}; })
      .def_ro("rows", &Pass::rows)
      .def("advance", [](Pass& self) {
        self.cursor->take(self.epoch, self.batching, self.rows);
        return self.rows.size();
      });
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
  bind_cursor(module);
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
