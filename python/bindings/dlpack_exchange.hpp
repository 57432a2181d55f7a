#pragma once

#include <nanobind/ndarray.h>

#include "bindings.hpp"

namespace oarlock::python {

/// The table of C functions that a tensor type may offer since DLPack 1.3. Unlike a capsule, it
/// describes a tensor without allocating, which matters for a state of thousands of small ones.
struct DlpackExchange {
  uint32_t major_version;
  uint32_t minor_version;
  const DlpackExchange* older;
  void* unused[3];
  /// May be null. What it fills in is valid until Python code next runs.
  int (*describe)(void* tensor, nb::dlpack::dltensor* description);

  /// Null if the type offers none that can be used.
  static const DlpackExchange* of(nb::handle type) {
    constexpr const char* name = "dlpack_exchange_api";
    const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
    if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
    const auto* table =
        static_cast<const DlpackExchange*>(PyCapsule_GetPointer(capsule.ptr(), name));
    while (table != nullptr && table->major_version != 1) table = table->older;
    return table != nullptr && table->describe != nullptr ? table : nullptr;
  }
};

}  // namespace oarlock::python
