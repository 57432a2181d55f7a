#include "bindings.hpp"
#include "collective/reduce.hpp"
#include "worker/group.hpp"

namespace oarlock::python {
namespace {

using collective::Operation;
using collective::Progress;

std::byte* at_address(uintptr_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

Progress prepare_call(worker::Group& group, Operation operation, DType dtype, Reduction reduction,
                      int root, size_t bytes, uintptr_t data, const std::vector<uintptr_t>& parts,
                      int64_t timeout_ms) {
  collective::Call call{.signature = {operation, dtype, reduction, root, bytes},
                        .data = at_address(data),
                        .timeout = std::chrono::milliseconds(timeout_ms)};
  for (const uintptr_t part : parts) call.parts.push_back(at_address(part));
  collective::check(call, group.member().size());
  return {std::move(call)};
}

}  // namespace

void init_collectives(nb::module_& module) {
  nb::enum_<Operation>(module, "Operation")
      .value("barrier", Operation::barrier)
      .value("all_reduce", Operation::all_reduce)
      .value("broadcast", Operation::broadcast)
      .value("all_gather", Operation::all_gather)
      .value("reduce_scatter", Operation::reduce_scatter);
  // These two go by PyTorch's names.
  nb::enum_<Reduction>(module, "Reduction")
      .value("SUM", Reduction::sum)
      .value("AVG", Reduction::average)
      .value("PRODUCT", Reduction::product)
      .value("MIN", Reduction::min)
      .value("MAX", Reduction::max)
      .value("BAND", Reduction::bit_and)
      .value("BOR", Reduction::bit_or)
      .value("BXOR", Reduction::bit_xor);
  nb::enum_<DType>(module, "Element")
      .value("bool", DType::boolean)
      .value("uint8", DType::u8)
      .value("int8", DType::i8)
      .value("int16", DType::i16)
      .value("int32", DType::i32)
      .value("int64", DType::i64)
      .value("float16", DType::f16)
      .value("bfloat16", DType::bf16)
      .value("float32", DType::f32)
      .value("float64", DType::f64);
  module.def("can_reduce", collective::can_reduce);

  const nb::exception<CollectiveError> lost(module, "CollectiveError", PyExc_RuntimeError);
  const nb::class_<Progress> progress(module, "Progress");
  nb::class_<worker::Group>(module, "Group")
      .def(nb::init<const std::string&, int, std::vector<int>>())
      .def("prepare", prepare_call)
      .def(
          "advance",
          [](worker::Group& group, Progress& progress, int patience_ms) {
            return group.member().advance(progress, std::chrono::milliseconds(patience_ms));
          },
          WithoutGil())
      .def("leave", [](worker::Group& group) { group.member().leave(); });
}

}  // namespace oarlock::python
