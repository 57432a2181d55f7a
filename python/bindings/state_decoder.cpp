#include "checkpoint/catalog.hpp"
#include "checkpoint/copy.hpp"
#include "checkpoint/tensor_file.hpp"
#include "state.hpp"
#include "wire/json.hpp"

namespace oarlock::python {
namespace {

class StateDecoder {
 public:
  using Node = nlohmann::json;

  StateDecoder(const Checkpoint& checkpoint, bool trusted) : trusted_(trusted) {
    for (const auto& tensor : checkpoint.tensors) tensors_.emplace(tensor.name, &tensor);
  }

  nb::object value_of(const Node& node) {
    if (node.is_null()) return nb::none();
    if (node.is_boolean()) return nb::bool_(node.get<bool>());
    if (node.is_number_integer()) return nb::int_(node.get<int64_t>());
    if (node.is_number()) return nb::float_(node.get<double>());
    if (node.is_string()) return nb::cast(node.get_ref<const std::string&>());
    if (node.is_array()) {
      nb::list list;
      for (const auto& item : node) list.append(value_of(item));
      return list;
    }
    if (node.contains("tensor")) return tensor(node);
    if (node.contains("ordered_dict")) {
      nb::object dict = fill(helpers_.attr("OrderedDict")(), node["ordered_dict"]);
      if (node.contains("attributes")) fill(dict.attr("__dict__"), node["attributes"]);
      return dict;
    }
    if (node.size() != 1) throw CheckpointError("its structure is malformed");
    return tagged(node.begin().key(), node.front());
  }

 private:
  nb::object tagged(const std::string& tag, const Node& contents) {
    if (tag == "dict") return fill(nb::dict(), contents);
    if (tag == "tuple" || tag == "set" || tag == "frozenset" || tag == "float") {
      return builtins_.attr(tag.c_str())(value_of(contents));
    }
    if (tag == "int") return builtins_.attr("int")(value_of(contents), 16);
    if (tag == "bytes") return builtins_.attr("bytes")(memory_of(find(contents)));
    if (tag != "pickle") {
      throw CheckpointError("its structure holds an unknown kind of value: " + tag);
    }
    const Tensor& pickled = find(contents);
    if (!trusted_) {
      throw CheckpointError(
          checkpoint::untrusted(fmt::format("the checkpoint, under '{}',", pickled.name)));
    }
    return nb::module_::import_("pickle").attr("loads")(memory_of(pickled));
  }

  nb::object fill(nb::object dict, const Node& entries) {
    for (size_t at = 0; at < entries.size(); at += 2) {
      dict[value_of(entries.at(at))] = value_of(entries.at(at + 1));
    }
    return dict;
  }

  const Tensor& find(const Node& name) const {
    const auto found = tensors_.find(name.get_ref<const std::string&>());
    if (found == tensors_.end()) {
      throw CheckpointError("its structure names a tensor that it lacks");
    }
    return *found->second;
  }

  static nb::object memory_of(const Tensor& tensor) {
    using Owner = std::shared_ptr<std::byte>;
    const nb::capsule owner(new Owner(tensor.data),
                            [](void* held) noexcept { delete static_cast<Owner*>(held); });
    return nb::ndarray<nb::memview, uint8_t, nb::ndim<1>>(tensor.data.get(), {tensor.size_in_bytes},
                                                          owner)
        .cast();
  }

  nb::object tensor(const Node& node) {
    const Tensor& stored = find(node["tensor"]);
    // What was tied comes back as one object.
    auto& made = restored_[&stored];
    for (const auto& [earlier, object] : made) {
      if (*earlier == node) return object;
    }
    if (made.empty() && node.contains("order")) {
      checkpoint::reorder(stored, node["order"].get<std::vector<size_t>>(), scratch_);
    }
    nb::dict details;
    for (const auto& [name, value] : node.items()) {
      if (name != "tensor") details[name.c_str()] = value_of(value);
    }
    return made
        .emplace_back(&node, restore_(memory_of(stored), checkpoint::dtype_name(stored.dtype),
                                      stored.shape, details))
        .second;
  }

  bool trusted_;
  std::vector<std::byte> scratch_;
  nb::module_ builtins_ = nb::module_::import_("builtins");
  nb::module_ helpers_ = nb::module_::import_("oarlock._tensors");
  nb::object restore_ = helpers_.attr("restore");
  std::unordered_map<std::string_view, const Tensor*> tensors_;
  std::unordered_map<const Tensor*, std::vector<std::pair<const Node*, nb::object>>> restored_;
};

/// What a C++ program saved, as a dict of NumPy arrays.
nlohmann::json flat_structure(const Checkpoint& checkpoint) {
  auto entries = nlohmann::json::array();
  for (const auto& tensor : checkpoint.tensors) {
    entries.push_back(tensor.name);
    entries.push_back({{"tensor", tensor.name}, {"as", "numpy"}});
  }
  return nlohmann::json::object({{"dict", std::move(entries)}});
}

}  // namespace

nb::object decode_state(const Checkpoint& checkpoint, bool trust) {
  try {
    const auto structure = checkpoint.structure.empty()
                               ? flat_structure(checkpoint)
                               : parse_json<nlohmann::json>(checkpoint.structure);
    return StateDecoder(checkpoint, trust || checkpoint.trusted).value_of(structure);
  } catch (const nlohmann::json::exception& error) {
    throw CheckpointError(fmt::format("the checkpoint's structure is malformed: {}", error.what()));
  }
}

}  // namespace oarlock::python
