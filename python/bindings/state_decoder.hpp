#pragma once

#include <unordered_map>

#include "bindings.hpp"
#include "worker/loads.hpp"

namespace oarlock::python {

/// Makes Python values of a checkpoint's documents; docs/formats.md describes them.
class StateDecoder : public std::enable_shared_from_this<StateDecoder> {
 public:
  /// Stands for a tensor that has not been read.
  struct Unread {
    std::shared_ptr<StateDecoder> decoder;
    int rank;
    nb::dict node;

    nb::object load() const { return decoder->tensor(rank, node); }
    /// Its type as it is stored, and its shape.
    std::pair<std::string_view, std::vector<int64_t>> describe() const;
  };

  StateDecoder(std::unique_ptr<worker::OpenCheckpoint> opened, bool trust);

  /// The state or shard in a rank's part.
  nb::object decode_part(int rank);
  /// The state of a checkpoint in the form `state` or `pieces`. Each per_rank() value is that of
  /// `own_rank`, or a list of all if there is none. The values that `into` names are filled.
  nb::object decode_state(std::optional<int> own_rank, nb::handle into);

  /// Takes a list of (unread tensor, offsets, shape, address), and reads each block to its address.
  void read_blocks(const nb::list& blocks);

 private:
  /// What the values of one document have in common.
  struct Document {
    int rank;
    bool is_lazy;
    nb::dict shared;
    nb::object unpickler;
  };

  nb::object decode(int rank, const std::string& json, bool is_lazy);
  /// What a JSON object stands for. All that it holds has been decoded already.
  nb::object value_of(Document& document, const nb::dict& node);
  nb::object tagged(Document& document, const std::string& tag, nb::handle contents);
  nb::object unpickle(Document& document, nb::handle name, nb::handle tensors);
  nb::object per_rank_value(int rank, nb::handle path);
  nb::object tensor(int rank, const nb::dict& node);
  const Tensor& load(int rank, nb::handle name, const checkpoint::AxisOrder& order = {});
  checkpoint::Part& part(int rank);

  std::unique_ptr<worker::OpenCheckpoint> opened_;
  checkpoint::Reader& reader_;
  bool trusted_;
  std::optional<int> own_rank_;
  nb::module_ builtins_ = nb::module_::import_("builtins");
  nb::module_ helpers_ = nb::module_::import_("oarlock._tensors");
  nb::object restore_ = helpers_.attr("restore");
  std::map<int, nb::object> per_rank_values_;
  std::unordered_map<std::string, Tensor> joined_;
  /// What was tied comes back as one object.
  std::unordered_map<const Tensor*, std::vector<std::pair<nb::dict, nb::object>>> restored_;
};

}  // namespace oarlock::python
