#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "checkpoint/copy.hpp"
#include "checkpoint/tensor_file.hpp"
#include "state.hpp"

namespace oarlock::python {
namespace {

constexpr int deepest_state = 100;
constexpr size_t most_nodes = 20'000'000;
constexpr size_t shortest_list_as_tensor = 1000;

bool is_exactly(nb::handle value, PyTypeObject& type) { return Py_TYPE(value.ptr()) == &type; }

std::optional<std::string_view> utf8_of(nb::handle string) {
  Py_ssize_t size = 0;
  if (const char* text = PyUnicode_AsUTF8AndSize(string.ptr(), &size)) {
    return std::string_view(text, size);
  }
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

/// A long list of floats alone, or of 64-bit integers alone, as the elements of a tensor.
std::optional<std::pair<DType, std::string>> packed_numbers(nb::handle value) {
  const auto list = nb::borrow<nb::list>(value);
  if (list.size() < shortest_list_as_tensor) return std::nullopt;
  const bool are_floats = is_exactly(list[0], PyFloat_Type);
  std::string bytes;
  for (const nb::handle item : list) {
    if (!is_exactly(item, are_floats ? PyFloat_Type : PyLong_Type)) return std::nullopt;
    int overflow = 0;
    const int64_t bits = are_floats ? std::bit_cast<int64_t>(PyFloat_AsDouble(item.ptr()))
                                    : PyLong_AsLongLongAndOverflow(item.ptr(), &overflow);
    if (overflow != 0) return std::nullopt;
    append_bytes<int64_t>(bytes, {&bits, 1});
  }
  return std::pair(are_floats ? DType::f64 : DType::i64, std::move(bytes));
}

/// What a dict's key adds to the names of the tensors under it.
std::string name_of_key(nb::handle key, std::string_view encoded, size_t index) {
  if (encoded.starts_with('"')) return std::string(utf8_of(key).value_or(""));
  const bool is_number = std::isdigit(encoded.back()) != 0;
  return is_number ? std::string(encoded) : fmt::format("({})", index);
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
  write(state);
  return {buffers_, std::move(structure_), scores_of(state, tensors.attr("score")), pickled_};
}

void StateEncoder::begin_tagged(std::string_view tag) {
  structure_.append("{\"").append(tag).append("\":");
}

// Every item is followed by a comma, and the last one's makes way for the bracket.
void StateEncoder::end_list() {
  if (structure_.back() == ',') structure_.pop_back();
  structure_ += ']';
}

void StateEncoder::count_nodes(size_t count) {
  nodes_ += count;
  if (nodes_ > most_nodes) {
    refuse("cannot save '{}': the state has over 20 million values; keep long lists in arrays",
           path_);
  }
}

void StateEncoder::write(nb::handle value) {
  const auto plain = [&](std::string_view json) { structure_ += json; };
  const auto tagged = [&](std::string_view tag, void (StateEncoder::*write_contents)(nb::handle)) {
    begin_tagged(tag);
    (this->*write_contents)(value);
    structure_ += '}';
  };
  count_nodes(1);
  if (value.is_none()) return plain("null");
  if (is_exactly(value, PyBool_Type)) return plain(value.ptr() == Py_True ? "true" : "false");
  if (is_exactly(value, PyLong_Type)) {
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    if (overflow == 0) return plain(std::to_string(number));
    return plain(fmt::format(R"({{"int":"{}"}})",
                             nb::steal<nb::str>(PyNumber_ToBase(value.ptr(), 16)).c_str()));
  }
  if (is_exactly(value, PyFloat_Type)) {
    const double number = PyFloat_AsDouble(value.ptr());
    const std::string text = fmt::format("{}", number);
    if (!std::isfinite(number)) return plain(fmt::format(R"({{"float":"{}"}})", text));
    return plain(text.find_first_of(".e") == text.npos ? text + ".0" : text);
  }
  if (is_exactly(value, PyUnicode_Type)) {
    if (const auto text = utf8_of(value)) return checkpoint::append_quoted(structure_, *text);
  }
  if (is_exactly(value, PyList_Type)) return write_list(value);
  if (is_exactly(value, PyTuple_Type)) return tagged("tuple", &StateEncoder::write_items);
  if (is_exactly(value, PySet_Type)) return tagged("set", &StateEncoder::write_items);
  if (is_exactly(value, PyFrozenSet_Type)) return tagged("frozenset", &StateEncoder::write_items);
  if (is_exactly(value, PyBytes_Type)) return tagged("bytes", &StateEncoder::write_bytes);
  if (is_exactly(value, PyDict_Type)) return tagged("dict", &StateEncoder::write_entries);
  if (!value.type().is(ordered_dict_)) return write_foreign(value);
  begin_tagged("ordered_dict");
  write_entries(value);
  // A module's state_dict carries the versions of its layers as an attribute.
  if (const nb::object attributes = value.attr("__dict__"); nb::len(attributes) > 0) {
    structure_ += R"(,"attributes":)";
    write_entries(attributes);
  }
  structure_ += '}';
}

void StateEncoder::write_child(nb::handle value, std::string_view key) {
  const size_t length = path_.size();
  path_.append(depth_ > 0 ? "." : "").append(key);
  if (++depth_ > deepest_state) {
    refuse("cannot save '{:.80}...': it is nested more than {} deep, or contains itself", path_,
           deepest_state);
  }
  write(value);
  --depth_;
  path_.resize(length);
}

// Numbers as text would take several times as long to write and to read.
void StateEncoder::write_list(nb::handle list) {
  const auto packed = packed_numbers(list);
  if (!packed) return write_items(list);
  const auto& [dtype, bytes] = *packed;
  count_nodes(nb::len(list));
  const auto& held = objects_.emplace_back(nb::bytes(bytes.data(), bytes.size()));
  begin_tagged("list");
  write_buffer(
      {.dtype = dtype, .shape = {PyList_Size(list.ptr())}, .data = PyBytes_AsString(held.ptr())},
      {});
  structure_ += '}';
}

void StateEncoder::write_items(nb::handle iterable) {
  structure_ += '[';
  size_t index = 0;
  for (const nb::handle item : iterable) {
    write_child(item, std::to_string(index++));
    structure_ += ',';
  }
  end_list();
}

// Keys and values alternate, since JSON's own keys can only be strings.
void StateEncoder::write_entries(nb::handle dict) {
  structure_ += '[';
  size_t index = 0;
  // An OrderedDict's order is not that of the dict beneath it.
  for (const nb::handle entry : dict.attr("items")()) {
    const nb::handle key = PyTuple_GetItem(entry.ptr(), 0);
    const size_t start = structure_.size();
    write_child(key, "(key)");
    const std::string name = name_of_key(key, std::string_view(structure_).substr(start), index++);
    structure_ += ',';
    write_child(PyTuple_GetItem(entry.ptr(), 1), name);
    structure_ += ',';
  }
  end_list();
}

void StateEncoder::write_foreign(nb::handle value) {
  const nb::object exported = export_(value);
  if (!exported.is_none()) return write_tensor(nb::borrow<nb::tuple>(exported));
  pickled_ = true;
  begin_tagged("pickle");
  write_bytes(nb::module_::import_("oarlock._tensors")
                  .attr("pickled")(value, path_, form_ == SaveForm::shards));
  structure_ += '}';
}

void StateEncoder::write_bytes(nb::handle bytes) {
  const auto& held = objects_.emplace_back(nb::borrow(bytes));
  write_buffer({.shape = {PyBytes_Size(held.ptr())}, .data = PyBytes_AsString(held.ptr())}, {});
}

void StateEncoder::write_tensor(const nb::tuple& exported) {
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
  begin_tagged("as");
  checkpoint::append_quoted(structure_, nb::cast<std::string_view>(exported[1]));
  if (const nb::handle details = exported[2]; !details.is_none()) {
    for (const auto [key, value] : nb::borrow<nb::dict>(details)) {
      if (const auto name = nb::cast<std::string_view>(key); name == "stored") {
        buffer.dtype = checkpoint::parse_dtype(nb::cast<std::string_view>(value));
      } else {
        structure_.append(",\"").append(name).append("\":");
        write(value);
      }
    }
  }
  if (const auto order = memory_order(buffer); !order.empty()) {
    structure_ += fmt::format(R"(,"order":[{}])", fmt::join(order, ","));
  }
  if (!identity.empty()) {
    identity += static_cast<char>(buffer.dtype);
    append_bytes<int64_t>(identity, buffer.shape);
    append_bytes<int64_t>(identity, buffer.strides);
  }
  structure_ += R"(,"tensor":)";
  write_buffer(std::move(buffer), std::move(identity));
  structure_ += '}';
}

void StateEncoder::write_buffer(Buffer buffer, std::string identity) {
  if (!identity.empty()) {
    const auto [known, is_new] = identities_.try_emplace(std::move(identity), buffers_.size());
    if (!is_new) return checkpoint::append_quoted(structure_, buffers_[known->second].name);
  }
  buffer.name = path_;
  while (!names_.insert(buffer.name).second) buffer.name += fmt::format("#{}", buffers_.size());
  checkpoint::append_quoted(structure_, buffers_.emplace_back(std::move(buffer)).name);
}

}  // namespace oarlock::python
