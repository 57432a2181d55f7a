#include "state_decoder.hpp"

#include <nanobind/ndarray.h>

#include "checkpoint/format/dtype.hpp"
#include "checkpoint/given.hpp"

namespace oarlock::python {
namespace {

constexpr const char* malformed = "the checkpoint's structure is malformed";

nb::object fill(nb::object dict, nb::handle contents) {
  if (!nb::isinstance<nb::list>(contents) || nb::len(contents) % 2 != 0) {
    throw CheckpointError(malformed);
  }
  const auto entries = nb::borrow<nb::list>(contents);
  for (size_t at = 0; at < entries.size(); at += 2) dict[entries[at]] = entries[at + 1];
  return dict;
}

std::string_view name_in(nb::handle name) {
  std::string_view text;
  if (!nb::try_cast(name, text)) throw CheckpointError(malformed);
  return text;
}

nb::object memory_of(const Tensor& tensor) {
  using Owner = std::shared_ptr<std::byte>;
  const nb::capsule owner(new Owner(tensor.data),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  return nb::ndarray<nb::memview, uint8_t, nb::ndim<1>>(tensor.data.get(), {tensor.size_in_bytes},
                                                        owner)
      .cast();
}

}  // namespace

std::pair<std::string_view, std::vector<int64_t>> StateDecoder::Unread::describe() const {
  if (node.contains("pieces")) {
    const auto& whole = decoder->reader_.sharded(std::string(name_in(node["pieces"])));
    return {checkpoint::dtype_name(whole.dtype), whole.shape};
  }
  const Tensor& whole = decoder->reader_.part(rank).describe(name_in(node["tensor"]));
  return {checkpoint::dtype_name(whole.dtype), whole.shape};
}

StateDecoder::StateDecoder(std::unique_ptr<worker::OpenCheckpoint> opened, bool trust)
    : opened_(std::move(opened)), reader_(opened_->reader), trusted_(trust || opened_->trusted) {}

checkpoint::Part& StateDecoder::part(int rank) {
  return *without_gil([&] { return &reader_.part(rank); });
}

const Tensor& StateDecoder::load(int rank, nb::handle name, const checkpoint::AxisOrder& order) {
  const std::string_view text = name_in(name);
  // Taking the GIL back may take 5 ms, which is too long for each of thousands of small tensors.
  if (reader_.part(rank).describe(text).size_in_bytes < checkpoint::piece_size) {
    return reader_.load(rank, text, order);
  }
  return *without_gil([&] { return &reader_.load(rank, text, order); });
}

nb::object StateDecoder::decode_part(int rank) {
  const checkpoint::Part& holder = part(rank);
  if (!holder.documents().structure.empty())
    return decode(rank, holder.documents().structure, false);
  // A C++ program saved it.
  nb::dict arrays;
  for (const auto& stored : holder.tensors()) {
    nb::dict node;
    node["as"] = "numpy";
    node["tensor"] = stored.tensor.name;
    arrays[nb::cast(stored.tensor.name)] = tensor(rank, node);
  }
  return arrays;
}

nb::object StateDecoder::decode_state(std::optional<int> own_rank, nb::handle into) {
  own_rank_ = own_rank;
  nb::list states;
  for (const int rank : without_gil([&] { return reader_.ranks_with_structure(); })) {
    const std::string& structure = part(rank).documents().structure;
    states.append(into.is_none() || structure.empty() ? decode_part(rank)
                                                      : decode(rank, structure, true));
  }
  if (states.empty()) throw CheckpointError(malformed);
  nb::object state = states[0];
  if (states.size() > 1)
    state = nb::module_::import_("oarlock._tensors.stages").attr("merge")(states);
  if (into.is_none()) return state;
  return nb::module_::import_("oarlock._tensors.into")
      .attr("fill")(state, into,
                    nb::cpp_function([self = shared_from_this()](const nb::list& blocks) {
                      self->read_blocks(blocks);
                    }));
}

void StateDecoder::read_blocks(const nb::list& blocks) {
  std::vector<checkpoint::Reader::Request> requests;
  for (const nb::handle block : blocks) {
    const auto& unread = nb::cast<const Unread&>(block[0]);
    const bool is_sharded = unread.node.contains("pieces");
    requests.push_back(
        {is_sharded ? std::nullopt : std::optional(unread.rank),
         std::string(name_in(unread.node[is_sharded ? "pieces" : "tensor"])),
         {nb::cast<std::vector<int64_t>>(block[1]), nb::cast<std::vector<int64_t>>(block[2])},
         reinterpret_cast<std::byte*>(nb::cast<uintptr_t>(block[3]))});
  }
  without_gil([&] { reader_.read(requests); });
}

nb::object StateDecoder::decode(int rank, const std::string& json, bool is_lazy) {
  using namespace nb::literals;
  Document document{rank, is_lazy};
  // Python's own parser makes the objects as it goes, where another would first build a tree.
  const auto parser = nb::module_::import_("json");
  const auto hook =
      nb::cpp_function([&](const nb::dict& node) { return value_of(document, node); });
  try {
    return parser.attr("loads")(json, "object_hook"_a = hook);
  } catch (const nb::python_error& error) {
    if (error.matches(parser.attr("JSONDecodeError"))) throw CheckpointError(malformed);
    throw;
  }
}

nb::object StateDecoder::value_of(Document& document, const nb::dict& node) {
  if (node.contains("as")) {
    return document.is_lazy ? nb::cast(Unread{shared_from_this(), document.rank, node})
                            : tensor(document.rank, node);
  }
  if (node.contains("ordered_dict")) {
    nb::object dict = fill(helpers_.attr("OrderedDict")(), node["ordered_dict"]);
    if (node.contains("attributes")) fill(dict.attr("__dict__"), node["attributes"]);
    return dict;
  }
  if (node.contains("object")) return unpickle(document, node["object"], node["tensors"]);
  if (node.size() != 1) throw CheckpointError(malformed);
  const auto [tag, contents] = *node.begin();
  return tagged(document, nb::cast<std::string>(tag), contents);
}

nb::object StateDecoder::tagged(Document& document, const std::string& tag, nb::handle contents) {
  if (tag == "dict") return fill(nb::dict(), contents);
  if (tag == "tuple" || tag == "set" || tag == "frozenset" || tag == "float") {
    return builtins_.attr(tag.c_str())(contents);
  }
  if (tag == "int") return builtins_.attr("int")(contents, 16);
  if (tag == "bytes") return builtins_.attr("bytes")(memory_of(load(document.rank, contents)));
  if (tag == "list") {
    const Tensor& numbers = load(document.rank, contents);
    const char* format = numbers.dtype == DType::f64 ? "d" : "q";
    return memory_of(numbers).attr("cast")(format).attr("tolist")();
  }
  if (tag == "shared") {
    if (nb::len(contents) == 2) document.shared[contents[0]] = contents[1];
    if (!document.shared.contains(contents[0])) throw CheckpointError(malformed);
    return document.shared[contents[0]];
  }
  if (tag == "per_rank") {
    if (own_rank_) return per_rank_value(*own_rank_, contents);
    nb::list values;
    for (int rank = 0; rank < reader_.checkpoint().info.world_size; ++rank) {
      values.append(per_rank_value(rank, contents));
    }
    return values;
  }
  if (tag != "pickle")
    throw CheckpointError("its structure holds an unknown kind of value: " + tag);
  // In format 1 each pickle stands alone.
  document.unpickler.reset();
  return unpickle(document, contents, nb::list());
}

nb::object StateDecoder::unpickle(Document& document, nb::handle name, nb::handle tensors) {
  if (!trusted_) {
    throw CheckpointError(
        checkpoint::untrusted(fmt::format("the checkpoint, under '{}',", name_in(name))));
  }
  if (!document.unpickler.is_valid()) {
    document.unpickler = nb::module_::import_("oarlock._tensors.objects").attr("ObjectUnpickler")();
  }
  nb::list loaded;
  for (const nb::handle one : tensors) {
    loaded.append(nb::isinstance<Unread>(one) ? nb::cast<const Unread&>(one).load()
                                              : nb::borrow(one));
  }
  return document.unpickler.attr("load_object")(memory_of(load(document.rank, name)), loaded);
}

nb::object StateDecoder::per_rank_value(int rank, nb::handle path) {
  if (rank >= reader_.checkpoint().info.world_size) return nb::none();
  const auto [entry, is_new] = per_rank_values_.try_emplace(rank, nb::dict());
  if (is_new) {
    const std::string& json = part(rank).documents().per_rank;
    if (!json.empty()) entry->second = decode(rank, json, false);
  }
  return entry->second.attr("get")(path);
}

nb::object StateDecoder::tensor(int rank, const nb::dict& node) {
  const Tensor* stored = nullptr;
  if (node.contains("pieces")) {
    const std::string name(name_in(node["pieces"]));
    if (!joined_.contains(name)) {
      joined_.emplace(name, without_gil([&] { return reader_.load_sharded(name); }));
    }
    stored = &joined_.at(name);
  } else {
    stored = &load(rank, node["tensor"],
                   node.contains("order") ? nb::cast<checkpoint::AxisOrder>(node["order"])
                                          : checkpoint::AxisOrder());
  }
  auto& made = restored_[stored];
  for (const auto& [earlier, object] : made) {
    if (earlier.equal(node)) return object;
  }
  return made
      .emplace_back(node, restore_(memory_of(*stored), checkpoint::dtype_name(stored->dtype),
                                   stored->shape, node))
      .second;
}

}  // namespace oarlock::python
