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

template <class Enum>
void bind_enum(nb::module_& module, const char* name,
               std::initializer_list<std::pair<const char*, Enum>> members) {
  nb::enum_<Enum> bound(module, name);
  for (const auto& [label, member] : members) bound.value(label, member);
}

}  // namespace

void init_collectives(nb::module_& module) {
  bind_enum<Operation>(module, "Operation",
                       {{"barrier", Operation::barrier},
                        {"all_reduce", Operation::all_reduce},
                        {"broadcast", Operation::broadcast},
                        {"all_gather", Operation::all_gather},
                        {"reduce_scatter", Operation::reduce_scatter}});
  // These two go by PyTorch's names.
  bind_enum<Reduction>(module, "Reduction",
                       {{"SUM", Reduction::sum},
                        {"AVG", Reduction::average},
                        {"PRODUCT", Reduction::product},
                        {"MIN", Reduction::min},
                        {"MAX", Reduction::max},
                        {"BAND", Reduction::bit_and},
                        {"BOR", Reduction::bit_or},
                        {"BXOR", Reduction::bit_xor}});
  bind_enum<DType>(module, "Element",
                   {{"bool", DType::boolean},
                    {"uint8", DType::u8},
                    {"int8", DType::i8},
                    {"int16", DType::i16},
                    {"int32", DType::i32},
                    {"int64", DType::i64},
                    {"float16", DType::f16},
                    {"bfloat16", DType::bf16},
                    {"float32", DType::f32},
                    {"float64", DType::f64}});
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
