#include "checkpoint/reader.hpp"

#include <sstream>

#include "checkpoint/folder_store.hpp"
#include "checkpoint/format/checksum.hpp"
#include "checkpoint/format/dtype.hpp"
#include "checkpoint/listing.hpp"
#include "os/memory.hpp"

namespace oarlock::checkpoint {
namespace {

void require_inside(const Reader::Request& request, const std::vector<int64_t>& whole) {
  const Box& box = request.box;
  bool fits = box.at.size() == whole.size() && box.shape.size() == whole.size();
  for (size_t axis = 0; fits && axis < whole.size(); ++axis) {
    fits =
        box.at[axis] >= 0 && box.shape[axis] >= 0 && box.shape[axis] <= whole[axis] - box.at[axis];
  }
  if (!fits) refuse("the block that is asked for lies outside '{}'", request.name);
}

}  // namespace

void Reader::guard(const std::function<void()>& read) const {
  read_from(checkpoint_.path, {}, read);
}

FileEntry Reader::listed(const fs::path& folder, const std::string& name) {
  FolderStore store(folder);
  if (!manifest_) manifest_ = read_manifest(store, "");
  const auto file = std::ranges::find(manifest_->files, name, &FileEntry::name);
  if (file == manifest_->files.end()) throw Damage("it does not list " + name);
  return *file;
}

std::string Reader::read_text(const fs::path& folder, const char* name) {
  const FileEntry file = listed(folder, name);
  std::string text = os::read_to_end(open_listed(folder, file).get());
  if (checksum(text) != file.xxh3)
    throw Damage(fmt::format("the checksum of {} does not match", name));
  return text;
}

std::vector<std::string> Reader::rank_states(const fs::path& folder) {
  std::vector<std::string> states;
  guard([&] {
    states.clear();
    std::istringstream lines(read_text(folder, rank_states_name));
    for (std::string line; std::getline(lines, line);) states.push_back(line);
  });
  return states;
}

const PieceIndex& Reader::index() {
  if (index_) return *index_;
  const fs::path folder = locate_(std::nullopt).folder;
  guard([&] {
    auto parsed = parse_index(read_text(folder, index_name));
    if (std::ssize(parsed.parts) != checkpoint_.info.world_size) {
      throw Damage("its index lacks a rank");
    }
    index_ = std::move(parsed);
  });
  return *index_;
}

Part& Reader::part(int rank) {
  if (const auto known = parts_.find(rank); known != parts_.end()) return known->second;
  const SaveForm form = checkpoint_.info.save.form;
  const PartIndex* entry = form == SaveForm::pieces ? &index().parts.at(rank) : nullptr;
  const PartPlace place = locate_(rank);
  guard([&] {
    if (place.memory) {
      parts_.emplace(rank, Part::map_image(place.memory.get(), place.size_in_memory));
      return;
    }
    const FileEntry file = listed(place.folder, tensor_file_name(form, rank));
    os::Fd opened = open_listed(place.folder, file);
    try {
      parts_.emplace(rank, entry != nullptr ? Part::open_file(std::move(opened), file.size, *entry)
                                            : Part::read_file(opened.get(), file.size, file.xxh3));
    } catch (const Damage& error) {
      throw Damage(fmt::format("{}: {}", file.name, error.what()));
    }
  });
  return parts_.at(rank);
}

const Tensor& Reader::load(int rank, std::string_view name, const AxisOrder& order) {
  Part& holder = part(rank);
  const Tensor* tensor = nullptr;
  guard([&] { tensor = &holder.load(name, order); });
  return *tensor;
}

std::vector<int> Reader::ranks_with_structure() {
  if (checkpoint_.info.save.form != SaveForm::pieces) return {0};
  std::vector<int> ranks;
  std::set<std::string> seen{""};
  for (int rank = 0; rank < checkpoint_.info.world_size; ++rank) {
    if (seen.insert(index().parts[rank].structure_xxh3).second) ranks.push_back(rank);
  }
  return ranks;
}

std::set<std::string> Reader::sharded_names() {
  std::set<std::string> names;
  for (const auto& [name, tensor] : index().tensors) names.insert(name);
  return names;
}

const ShardedTensor& Reader::sharded(const std::string& name) {
  const auto found = index().tensors.find(name);
  if (found == index().tensors.end()) throw Damage("its structure names a tensor that it lacks");
  return found->second;
}

void Reader::read(std::span<const Request> requests) {
  struct Copy {
    const Part* part;
    const std::string* name;
    Box held;
    const Request* request;
  };
  std::vector<Copy> copies;
  for (const auto& request : requests) {
    if (request.rank) {
      const Part& holder = part(*request.rank);
      const auto& shape = holder.describe(request.name).shape;
      require_inside(request, shape);
      copies.push_back(
          {&holder, &request.name, {std::vector<int64_t>(shape.size()), shape}, &request});
      continue;
    }
    const ShardedTensor& tensor = sharded(request.name);
    require_inside(request, tensor.shape);
    for (const auto& [box, holders] : tensor.tiles) {
      if (!overlap(box, request.box)) continue;
      auto source = std::ranges::find(holders, own_rank_, &ShardedTensor::Source::rank);
      if (source == holders.end()) source = holders.begin();
      const Part& holder = part(source->rank);
      if (holder.describe(source->name).dtype != tensor.dtype) {
        throw Damage("a piece has another type than its index says");
      }
      copies.push_back({&holder, &source->name, box, &request});
    }
  }
  size_t bytes = 0;
  for (const auto& copy : copies) bytes += copy.part->describe(*copy.name).size_in_bytes;
  os::in_parallel(copies.size(), bytes, [&](size_t place) {
    const Copy& copy = copies[place];
    guard([&] {
      copy.part->copy_overlap(*copy.name, copy.held, copy.request->box, copy.request->destination);
    });
  });
}

Tensor Reader::load_sharded(const std::string& name) {
  const ShardedTensor& stored = sharded(name);
  Tensor whole{name, stored.dtype, stored.shape, {}, byte_size(name, stored.dtype, stored.shape)};
  allocate(whole);
  const Request request{std::nullopt,
                        name,
                        {std::vector<int64_t>(whole.shape.size()), whole.shape},
                        whole.data.get()};
  read({&request, 1});
  return whole;
}

}  // namespace oarlock::checkpoint
