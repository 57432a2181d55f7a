#pragma once

#include <nanobind/ndarray.h>

#include <unordered_map>
#include <unordered_set>

#include "dlpack_exchange.hpp"
#include "worker/saves.hpp"

// A Python state as tensors and a JSON structure; docs/formats.md describes the structure.
namespace oarlock::python {

/// One walk over a state. It keeps what it describes alive, and must be destroyed under the GIL.
class StateEncoder {
 public:
  /// What a walk finds out too late, and the next must know from its start.
  struct Plan {
    /// Whether this rank keeps the values that are neither sharded nor per_rank().
    bool keeps_common = true;
    /// Whether something can be pickled only by cloudpickle.
    bool by_value = false;
    /// Lists, dicts and sets that appear twice, and those that must go into the pickle because an
    /// object refers to them or they contain themselves.
    std::unordered_set<PyObject*> shared;
    std::unordered_set<PyObject*> pickled;
  };

  StateEncoder(SaveForm form, int rank, Plan& plan);

  /// False if it has changed the plan, and the state must be walked again.
  bool walk(nb::handle state);
  /// Whether it has met a sharded tensor or a per_rank() value.
  bool needs_every_rank() const { return !pieces_.empty() || !per_rank_values_.empty(); }
  /// Whether this rank is the first of any tensor's mesh, and so may hold what rank 0 does not.
  bool leads_a_mesh() const { return leads_a_mesh_; }
  worker::Contents contents(nb::handle state);

 private:
  struct Handlers {
    nb::object whole;
    nb::object pieces;
  };
  struct Visit {
    size_t number;
    bool is_over = false;
  };

  // state_encoder.cpp: each `write` appends JSON.
  void write(nb::handle value);
  void write_string(std::string_view text);
  void write_container(nb::handle value);
  void write_contents(nb::handle container);
  void write_child(nb::handle value, std::string_view key);
  void write_list(nb::handle list);
  void write_items(nb::handle iterable);
  void write_entries(nb::handle dict);
  void write_bytes(nb::handle bytes);
  void write_object(nb::handle value);
  /// Leaves the object open.
  void begin_tagged(std::string_view tag);
  void end_list();
  void count_nodes(size_t count);
  /// Ends the structure or the per-rank values, between which no object is shared.
  std::string end_document();

  // tensor_encoder.cpp
  /// False if it is no tensor and no per_rank() value.
  bool write_special(nb::handle value);
  void write_tensor(nb::handle exported);
  void write_pieces(nb::handle value, nb::handle exported);
  Buffer buffer_of(nb::handle source);
  /// For memory that its own library must copy.
  Buffer deferred_buffer(nb::handle source);
  void write_details(nb::handle exported, std::optional<DType>& stored);
  /// The place of the buffer that is the same view of the same memory, which is added if need be.
  size_t place_of(Buffer buffer, nb::handle source);
  /// Returns the name under which it is stored.
  const std::string& add_buffer(Buffer buffer);
  void add_gpu_steps(worker::Contents& contents);
  /// Whether what is being walked goes into this rank's part, even if it is not sharded.
  bool is_kept() const { return plan_.keeps_common || in_per_rank_; }

  SaveForm form_;
  int rank_;
  Plan& plan_;
  bool must_repeat_ = false;
  nb::module_ helpers_;
  nb::object ordered_dict_;
  nb::object per_rank_type_;
  std::unordered_map<PyTypeObject*, Handlers> handlers_;
  std::unordered_map<PyTypeObject*, const DlpackExchange*> exchanges_;

  std::string json_;
  std::string path_;
  int depth_ = 0;
  size_t nodes_ = 0;
  std::unordered_map<PyObject*, Visit> containers_;
  nb::object pickler_;
  bool in_per_rank_ = false;
  std::vector<std::pair<std::string, nb::object>> per_rank_values_;

  checkpoint::Documents documents_;
  std::string pieces_;
  bool pickled_ = false;
  bool leads_a_mesh_ = false;
  std::vector<Buffer> buffers_;
  std::vector<nb::ndarray<nb::ro>> arrays_;
  std::vector<nb::object> objects_;
  nb::set gpus_;
  /// Hashes stand for names. If two should collide, a name only gets a suffix that it did not need.
  std::unordered_set<size_t> names_;
  std::unordered_set<size_t> sharded_names_;
  /// Places in `buffers_`, by their addresses or by the identities of deferred ones.
  std::unordered_multimap<const void*, size_t> by_address_;
  std::unordered_map<std::string, size_t> by_identity_;
  /// The JSON of each sharded tensor. Their memory would not be tied alike on every rank.
  std::unordered_map<PyObject*, std::pair<size_t, size_t>> sharded_nodes_;
};

struct EncodedState {
  StateEncoder::Plan plan;
  std::optional<StateEncoder> encoder;

  /// Nothing if this rank has no part in the save. What it returns refers to this.
  std::optional<worker::Contents> encode(nb::handle state, SaveForm form, int rank);
};

}  // namespace oarlock::python
