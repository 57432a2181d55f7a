#pragma once

#include <nanobind/ndarray.h>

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
  // Each of these appends JSON to the structure.
  void write(nb::handle value);
  void write_child(nb::handle value, std::string_view key);
  void write_list(nb::handle list);
  void write_items(nb::handle iterable);
  void write_entries(nb::handle dict);
  void write_foreign(nb::handle value);
  void write_tensor(const nb::tuple& exported);
  void write_bytes(nb::handle bytes);
  /// Writes the name under which it is stored. Buffers of one identity are stored once.
  void write_buffer(Buffer buffer, std::string identity);
  /// Leaves the object open.
  void begin_tagged(std::string_view tag);
  void end_list();
  void count_nodes(size_t count);

  SaveForm form_;
  nb::object export_;
  nb::object ordered_dict_;
  std::string structure_;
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
