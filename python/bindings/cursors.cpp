#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>

#include "bindings.hpp"
#include "data/pass.hpp"
#include "worker/datasets.hpp"

namespace oarlock::python {
namespace {

using Selections = std::vector<std::tuple<uint64_t, uint64_t, std::optional<uint64_t>>>;

data::RowOrder order_from(const Selections& selections, std::optional<uint64_t> epoch_seed) {
  data::RowOrder order{.epoch_seed = epoch_seed};
  for (const auto& [first, count, seed] : selections) {
    order.selections.push_back({first, count, seed});
  }
  return order;
}

void bind_cursor(nb::module_& module) {
  using data::Cursor;
  nb::class_<Cursor>(module, "Cursor")
      .def("__init__",
           [](Cursor* self, const std::string& contents, const Selections& selections,
              std::optional<uint64_t> epoch_seed, uint64_t rank, uint64_t ranks, bool even) {
             new (self) Cursor(contents, order_from(selections, epoch_seed), {rank, ranks, even});
           })
      .def_prop_ro("epoch", &Cursor::epoch)
      .def_prop_ro("jumps", &Cursor::jumps)
      .def_prop_ro("name", worker::name_of_cursor)
      .def_prop_ro("position", [](const Cursor& self) { return self.positions().front(); })
      .def_prop_ro("rank", [](const Cursor& self) { return self.share().rank; })
      .def_prop_ro("ranks", [](const Cursor& self) { return self.share().ranks; })
      .def("move_to", [](Cursor& self, const Cursor& other) { self.restore(other.positions()); })
      .def("go_to_epoch", &Cursor::go_to_epoch)
      .def("compare_with_other_ranks", worker::compare_with_other_ranks)
      .def("count_batches",
           [](const Cursor& self, int64_t epoch, uint64_t size, bool drop_last) {
             return self.count_batches(epoch, {size, drop_last});
           })
      .def("count_batches_left", [](const Cursor& self, uint64_t size, bool drop_last) {
        return self.count_batches_left({size, drop_last});
      });
  module.def("open_cursor",
             [](const std::string& name, const std::string& contents, const Selections& selections,
                std::optional<uint64_t> epoch_seed, bool split, bool even,
                std::optional<std::pair<uint64_t, uint64_t>> group) {
               return worker::open_cursor(name, contents, order_from(selections, epoch_seed),
                                          {split, even, group});
             });
}

void bind_pass(nb::module_& module) {
  using data::Pass;
  nb::class_<DataPosition>(module, "Position")
      .def_ro("epoch", &DataPosition::epoch)
      .def_ro("rows", &DataPosition::rows)
      .def_ro("batches", &DataPosition::batches);
  nb::class_<Pass>(module, "Pass")
      .def("__init__",
           [](Pass* self, std::shared_ptr<data::Cursor> cursor, uint64_t size, bool drop_last,
              std::optional<int64_t> epoch) {
             new (self) Pass(std::move(cursor), {size, drop_last}, epoch);
           })
      .def_prop_ro("ahead", &Pass::ahead)
      .def_prop_ro("variant", &Pass::variant)
      .def_prop_ro("slot", &Pass::slot)
      .def_prop_ro("may_be_peek", &Pass::may_be_peek)
      .def_prop_ro("rows", &Pass::rows)
      .def_prop_ro("place", &Pass::place)
      .def("take",
           [](Pass& self) {
             self.take();
             return self.rows().size();
           })
      .def("count_batch", &Pass::count_batch)
      .def("count_end", &Pass::count_end)
      .def("deliver", &Pass::deliver)
      .def("deliver_rest", &Pass::deliver_rest)
      .def("close", &Pass::close);
}

}  // namespace

void init_cursors(nb::module_& module) {
  bind_cursor(module);
  bind_pass(module);
  module.def("next_step",
             [](uint64_t rows_left, uint64_t rank, uint64_t ranks, uint64_t size, bool drop_last) {
               const data::Step step = data::next_step(rows_left, {rank, ranks}, {size, drop_last});
               return std::tuple(step.total, step.first, step.count);
             });
  module.def("count_batches", [](uint64_t rows, uint64_t ranks, uint64_t size, bool drop_last) {
    return data::count_batches(rows, {0, ranks}, {size, drop_last});
  });
}

}  // namespace oarlock::python
