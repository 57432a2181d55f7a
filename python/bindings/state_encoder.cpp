#include <algorithm>
#include <cmath>
#include <numeric>

#include "checkpoint/copy.hpp"
#include "checkpoint/tensor_file.hpp"
#include "state.hpp"
#include "wire/json.hpp"

namespace oarlock::python {
namespace {

constexpr int deepest_state = 100;
constexpr size_t most_nodes = 20'000'000;

bool is_exactly(nb::handle value, PyTypeObject& type) { return Py_TYPE(value.ptr()) == &type; }

std::optional<std::string_view> utf8_of(nb::handle string) {
  Py_ssize_t size = 0;
  if (const char* text = PyUnicode_AsUTF8AndSize(string.ptr(), &size))
    return std::string_view(text, size);
  PyErr_Clear();
  return std::nullopt;
}

DType stored_type(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  switch (static_cast<Code>(type.code)) {
    case Code::Bool:
      return DType::boolean;
    case Code::Bfloat:
      return DType::bf16;
    case Code::Float:
      return type.bits == 32 ? DType::f32 : type.bits == 64 ? DType::f64 : DType::f16;
    case Code::Int:
      return checkpoint::parse_dtype(fmt::format("I{}", type.bits));
    case Code::UInt:
      return checkpoint::parse_dtype(fmt::format("U{}", type.bits));
    default:
      throw std::logic_error("a tensor was exported with a type that cannot be stored");
  }
}

template <class Number>
void append_bytes(std::string& text, std::span<const Number> numbers) {
  text.append(reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes());
}

/// The axes from slowest to fastest; empty if that is their own order, or elements repeat.
std::vector<size_t> memory_order(const Buffer& buffer) {
  if (checkpoint::is_packed(buffer) || std::ranges::min(buffer.strides) <= 0) return {};
  std::vector<size_t> order(buffer.strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](size_t axis) { return buffer.strides[axis]; });
  return std::ranges::is_sorted(order) ? std::vector<size_t>() : order;
}

Scores scores_of(nb::handle state, nb::handle score) {
  Scores scores;
  for (const auto [key, value] : nb::borrow<nb::dict>(state)) {
    const auto name = PyUnicode_Check(key.ptr()) ? utf8_of(key) : std::nullopt;
    if (!name || PyDict_Check(value.ptr()) || scores.size() >= max_scores) continue;
    double number = NAN;
    if (nb::try_cast(score(value), number) && std::isfinite(number)) scores.emplace(*name, number);
  }
  return scores;
}

}  // namespace

worker::Contents StateEncoder::encode(nb::handle state) {
  const auto tensors = nb::module_::import_("oarlock._tensors");
  export_ = tensors.attr("export");
  ordered_dict_ = tensors.attr("OrderedDict");
  std::string structure = node_for(state).dump();
  return {buffers_, std::move(structure), scores_of(state, tensors.attr("score")), pickled_};
}

StateEncoder::Node StateEncoder::node_for(nb::handle value) {
  const auto tagged = [](const char* tag, Node contents) {
    Node node(Node::value_t::object);
    node.emplace(tag, std::move(contents));
    return node;
  };
  if (++nodes_ > most_nodes)
    refuse("cannot save '{}': the state has over 20 million values; keep long lists in arrays",
           path_);
  if (value.is_none()) return nullptr;
  if (is_exactly(value, PyBool_Type)) return value.ptr() == Py_True;
  if (is_exactly(value, PyLong_Type)) {
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    return overflow == 0
               ? Node(number)
               : tagged("int", nb::steal<nb::str>(PyNumber_ToBase(value.ptr(), 16)).c_str());
  }
  if (is_exactly(value, PyFloat_Type)) {
    const double number = PyFloat_AsDouble(value.ptr());
    return std::isfinite(number) ? Node(number) : tagged("float", fmt::format("{}", number));
  }
  if (is_exactly(value, PyUnicode_Type)) {
    if (const auto text = utf8_of(value)) return *text;
  }
  if (is_exactly(value, PyList_Type)) return items(value);
  if (is_exactly(value, PyTuple_Type)) return tagged("tuple", items(value));
  if (is_exactly(value, PySet_Type)) return tagged("set", items(value));
  if (is_exactly(value, PyFrozenSet_Type)) return tagged("frozenset", items(value));
  if (is_exactly(value, PyBytes_Type)) return tagged("bytes", add_bytes(value));
  if (is_exactly(value, PyDict_Type)) return tagged("dict", entries(value));
  if (!value.type().is(ordered_dict_)) return foreign(value);
  Node node = tagged("ordered_dict", entries(value));
  // A module's state_dict carries the versions of its layers as an attribute.
  if (const nb::object attributes = value.attr("__dict__"); nb::len(attributes) > 0)
    node["attributes"] = entries(attributes);
  return node;
}

StateEncoder::Node StateEncoder::child(nb::handle value, std::string_view key) {
  const size_t length = path_.size();
  path_.append(depth_ > 0 ? "." : "").append(key);
  if (++depth_ > deepest_state) {
    refuse("cannot save '{:.80}...': it is nested more than {} deep, or contains itself", path_,
           deepest_state);
  }
  Node node = node_for(value);
  --depth_;
  path_.resize(length);
  return node;
}

StateEncoder::Node StateEncoder::items(nb::handle iterable) {
  Node nodes = Node::array();
  for (const nb::handle item : iterable) nodes.push_back(child(item, std::to_string(nodes.size())));
  return nodes;
}

// Keys and values alternate, since JSON's own keys can only be strings.
StateEncoder::Node StateEncoder::entries(nb::handle dict) {
  Node nodes = Node::array();
  // An OrderedDict's order is not that of the dict beneath it.
  for (const nb::handle entry : dict.attr("items")()) {
    const nb::handle key = PyTuple_GetItem(entry.ptr(), 0);
    nodes.push_back(child(key, "(key)"));
    const Node& encoded = nodes.back();
    const std::string name = encoded.is_string()   ? encoded.get<std::string>()
                             : encoded.is_number() ? encoded.dump()
                                                   : fmt::format("({})", nodes.size() / 2);
    nodes.push_back(child(PyTuple_GetItem(entry.ptr(), 1), name));
  }
  return nodes;
}

StateEncoder::Node StateEncoder::foreign(nb::handle value) {
  const nb::object exported = export_(value);
  if (!exported.is_none()) return tensor(nb::borrow<nb::tuple>(exported));
  pickled_ = true;
  const nb::object bytes = nb::module_::import_("oarlock._tensors")
                               .attr("pickled")(value, path_, form_ == SaveForm::shards);
  return Node::object({{"pickle", add_bytes(bytes)}});
}

std::string StateEncoder::add_bytes(nb::handle bytes) {
  const auto& held = objects_.emplace_back(nb::borrow(bytes));
  return add_buffer({.shape = {PyBytes_Size(held.ptr())}, .data = PyBytes_AsString(held.ptr())},
                    {});
}

StateEncoder::Node StateEncoder::tensor(const nb::tuple& exported) {
  const nb::handle source = exported[0];
  Buffer buffer;
  std::string identity;
  if (PyTuple_Check(source.ptr())) {
    const auto deferred = nb::borrow<nb::tuple>(source);
    buffer.shape = nb::cast<std::vector<int64_t>>(deferred[0]);
    buffer.strides = nb::cast<std::vector<int64_t>>(deferred[1]);
    identity = nb::cast<std::string>(deferred[2]);
    buffer.copy_to =
        [copy = nb::handle(objects_.emplace_back(deferred[3]))](std::span<std::byte> bytes) {
          const nb::gil_scoped_acquire gil;
          copy(nb::steal(PyMemoryView_FromMemory(reinterpret_cast<char*>(bytes.data()),
                                                 std::ssize(bytes), PyBUF_WRITE)));
        };
  } else {
    const auto& array = arrays_.emplace_back(nb::cast<nb::ndarray<nb::ro>>(source, false));
    buffer.dtype = stored_type(array.dtype());
    buffer.data = array.data();
    buffer.shape.assign(array.shape_ptr(), array.shape_ptr() + array.ndim());
    buffer.strides.assign(array.stride_ptr(), array.stride_ptr() + array.ndim());
    if (array.size() > 0) append_bytes<const void*>(identity, {&buffer.data, 1});
  }
  Node node(Node::value_t::object);
  node.emplace("as", nb::cast<std::string_view>(exported[1]));
  if (const nb::handle details = exported[2]; !details.is_none()) {
    for (const auto [name, value] : nb::borrow<nb::dict>(details))
      node[nb::cast<std::string>(name)] = node_for(value);
    if (node.contains("stored"))
      buffer.dtype = checkpoint::parse_dtype(node["stored"].get<std::string>());
    node.erase("stored");
  }
  if (const auto order = memory_order(buffer); !order.empty()) node["order"] = order;
  if (!identity.empty()) {
    identity += static_cast<char>(buffer.dtype);
    append_bytes<int64_t>(identity, buffer.shape);
    append_bytes<int64_t>(identity, buffer.strides);
  }
  node.emplace("tensor", add_buffer(std::move(buffer), std::move(identity)));
  return node;
}

std::string StateEncoder::add_buffer(Buffer buffer, std::string identity) {
  if (!identity.empty()) {
    const auto [known, is_new] = identities_.try_emplace(std::move(identity), buffers_.size());
    if (!is_new) return buffers_[known->second].name;
  }
  buffer.name = path_;
  while (!names_.insert(buffer.name).second) buffer.name += fmt::format("#{}", buffers_.size());
  return buffers_.emplace_back(std::move(buffer)).name;
}

}  // namespace oarlock::python
