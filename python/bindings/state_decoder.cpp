#include "checkpoint/catalog.hpp"
#include "checkpoint/copy.hpp"
#include "checkpoint/tensor_file.hpp"
#include "state.hpp"

namespace oarlock::python {
namespace {

constexpr const char* malformed = "the checkpoint's structure is malformed";

class StateDecoder {
 public:
  StateDecoder(const Checkpoint& checkpoint, bool trusted) : trusted_(trusted) {
    for (const auto& tensor : checkpoint.tensors) tensors_.emplace(tensor.name, &tensor);
  }

  /// What a JSON object stands for. All that it holds has been decoded already.
  nb::object value_of(const nb::dict& node) {
    if (node.contains("tensor")) return tensor(node);
    if (node.contains("ordered_dict")) {
      nb::object dict = fill(helpers_.attr("OrderedDict")(), node["ordered_dict"]);
      if (node.contains("attributes")) fill(dict.attr("__dict__"), node["attributes"]);
      return dict;
    }
    if (node.size() != 1) throw CheckpointError(malformed);
    const auto [tag, contents] = *node.begin();
    return tagged(nb::cast<std::string>(tag), contents);
  }

 private:
  nb::object tagged(const std::string& tag, nb::handle contents) {
    if (tag == "dict") return fill(nb::dict(), contents);
    if (tag == "tuple" || tag == "set" || tag == "frozenset" || tag == "float") {
      return builtins_.attr(tag.c_str())(contents);
    }
    if (tag == "int") return builtins_.attr("int")(contents, 16);
    if (tag == "bytes") return builtins_.attr("bytes")(memory_of(find(contents)));
    if (tag == "list") {
      const Tensor& numbers = find(contents);
      const char* format = numbers.dtype == DType::f64 ? "d" : "q";
      return memory_of(numbers).attr("cast")(format).attr("tolist")();
    }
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

  static nb::object fill(nb::object dict, nb::handle contents) {
    if (!nb::isinstance<nb::list>(contents) || nb::len(contents) % 2 != 0) {
      throw CheckpointError(malformed);
    }
    const auto entries = nb::borrow<nb::list>(contents);
    for (size_t at = 0; at < entries.size(); at += 2) dict[entries[at]] = entries[at + 1];
    return dict;
  }

  const Tensor& find(nb::handle name) const {
    std::string_view text;
    const auto found = nb::try_cast(name, text) ? tensors_.find(text) : tensors_.end();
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

  nb::object tensor(const nb::dict& node) {
    const Tensor& stored = find(node["tensor"]);
    // What was tied comes back as one object.
    auto& made = restored_[&stored];
    for (const auto& [earlier, object] : made) {
      if (earlier.equal(node)) return object;
    }
    if (made.empty() && node.contains("order")) {
      checkpoint::reorder(stored, nb::cast<std::vector<size_t>>(node["order"]), scratch_);
    }
    return made
        .emplace_back(node, restore_(memory_of(stored), checkpoint::dtype_name(stored.dtype),
                                     stored.shape, node))
        .second;
  }

  bool trusted_;
  std::vector<std::byte> scratch_;
  nb::module_ builtins_ = nb::module_::import_("builtins");
  nb::module_ helpers_ = nb::module_::import_("oarlock._tensors");
  nb::object restore_ = helpers_.attr("restore");
  std::unordered_map<std::string_view, const Tensor*> tensors_;
  std::unordered_map<const Tensor*, std::vector<std::pair<nb::dict, nb::object>>> restored_;
};

}  // namespace

nb::object decode_state(const Checkpoint& checkpoint, bool trust) {
  using namespace nb::literals;
  StateDecoder decoder(checkpoint, trust || checkpoint.trusted);
  if (checkpoint.structure.empty()) {
    // A C++ program saved it.
    nb::dict arrays;
    for (const auto& tensor : checkpoint.tensors) {
      nb::dict node;
      node["as"] = "numpy";
      node["tensor"] = tensor.name;
      arrays[nb::cast(tensor.name)] = decoder.value_of(node);
    }
    return arrays;
  }
  // Python's own parser makes the objects as it goes, where another would first build a tree.
  const auto json = nb::module_::import_("json");
  const auto hook = nb::cpp_function([&](const nb::dict& node) { return decoder.value_of(node); });
  try {
    return json.attr("loads")(checkpoint.structure, "object_hook"_a = hook);
  } catch (const nb::python_error& error) {
    if (error.matches(json.attr("JSONDecodeError"))) throw CheckpointError(malformed);
    throw;
  }
}

}  // namespace oarlock::python
