#pragma once

#include <nanobind/ndarray.h>

#include <nlohmann/json_fwd.hpp>
#include <unordered_map>
#include <unordered_set>

#include "bindings.hpp"
#include "worker/checkpoints.hpp"

// A Python state as tensors and a JSON structure; docs/formats.md describes the structure.
namespace oarlock::python {

/// Keeps what it describes alive, and must be destroyed under the GIL.
class StateEncoder {
 public:
  explicit StateEncoder(SaveForm form) : form_(form) {}

  worker::Contents encode(nb::handle state);

 private:
  using Node = nlohmann::json;

  Node node_for(nb::handle value);
  Node child(nb::handle value, std::string_view key);
  Node items(nb::handle iterable);
  Node entries(nb::handle dict);
  Node foreign(nb::handle value);
  Node tensor(const nb::tuple& exported);
  std::string add_bytes(nb::handle bytes);
  /// Returns the name under which it is stored. Buffers of one identity are stored once.
  std::string add_buffer(Buffer buffer, std::string identity);

  SaveForm form_;
  nb::object export_;
  nb::object ordered_dict_;
  std::string path_;
  int depth_ = 0;
  size_t nodes_ = 0;
  bool pickled_ = false;
  std::vector<Buffer> buffers_;
  std::vector<nb::ndarray<nb::ro>> arrays_;
  std::vector<nb::object> objects_;
  std::unordered_set<std::string> names_{"__metadata__"};
  std::unordered_map<std::string, size_t> identities_;
};

nb::object decode_state(const Checkpoint& checkpoint, bool trust);

}  // namespace oarlock::python
