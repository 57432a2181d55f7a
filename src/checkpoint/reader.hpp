#pragma once

#include "checkpoint/format/manifest.hpp"
#include "checkpoint/format/part.hpp"

namespace oarlock::checkpoint {

/// Where a part or the index can be read on this machine.
struct PartPlace {
  /// A folder that holds its file and the manifest.
  fs::path folder;
  /// If there is one, it holds the part's image, and no file is read.
  os::Fd memory;
  uint64_t size_in_memory = 0;
};

/// Reads the tensors of one checkpoint, and opens only the parts that it needs. Calls throw
/// CheckpointError.
class Reader {
 public:
  /// Takes a rank, or nothing for the index.
  using Locate = std::function<PartPlace(std::optional<int>)>;

  /// Of a piece that several ranks hold, `own_rank`'s copy is read.
  Reader(CheckpointRef checkpoint, int own_rank, Locate locate)
      : checkpoint_(std::move(checkpoint)), own_rank_(own_rank), locate_(std::move(locate)) {}

  const CheckpointRef& checkpoint() const { return checkpoint_; }
  Part& part(int rank);
  /// A tensor of one rank's part, with its axes in `order`.
  const Tensor& load(int rank, std::string_view name, const AxisOrder& order);

  /// The lowest rank that holds each different structure.
  std::vector<int> ranks_with_structure();
  std::set<std::string> sharded_names();
  const ShardedTensor& sharded(const std::string& name);

  /// A block of a tensor, and the row-major memory that is to hold it.
  struct Request {
    /// Nothing for a sharded tensor.
    std::optional<int> rank;
    std::string name;
    Box box;
    std::byte* destination;
  };
  void read(std::span<const Request> requests);
  Tensor load_sharded(const std::string& name);
  /// What each rank kept of its generators and loaders, from a folder that has that file.
  std::vector<std::string> rank_states(const fs::path& folder);

 private:
  std::string read_text(const fs::path& folder, const char* name);
  const PieceIndex& index();
  FileEntry listed(const fs::path& folder, const std::string& name);
  void guard(const std::function<void()>& read) const;

  CheckpointRef checkpoint_;
  int own_rank_;
  Locate locate_;
  std::optional<Manifest> manifest_;
  std::optional<PieceIndex> index_;
  std::map<int, Part> parts_;
};

}  // namespace oarlock::checkpoint
