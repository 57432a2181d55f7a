#include "state_encoder.hpp"

#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "checkpoint/format/image.hpp"
#include "checkpoint/format/tensor_file.hpp"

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
    bytes.append(reinterpret_cast<const char*>(&bits), sizeof bits);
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

std::optional<worker::Contents> EncodedState::encode(nb::handle state, SaveForm form, int rank) {
  // What the last save found. The next is nearly always alike, and then needs only one walk.
  static bool led_a_mesh = false;
  static bool had_a_part = false;
  const bool is_optional = form == SaveForm::state && rank != 0;
  if (is_optional &&
      !nb::cast<bool>(nb::module_::import_("oarlock._tensors").attr("may_shard")())) {
    return std::nullopt;
  }
  plan.keeps_common = !is_optional || led_a_mesh;
  try {
    while (true) {
      if (!encoder.emplace(form, rank, plan).walk(state)) continue;
      if (!is_optional) return encoder->contents(state);
      led_a_mesh = encoder->leads_a_mesh();
      if (std::exchange(plan.keeps_common, led_a_mesh) == led_a_mesh) break;
    }
  } catch (const nb::python_error& error) {
    // What a rank passes does not matter unless it has a part.
    if (!is_optional || had_a_part || encoder->needs_every_rank() ||
        !error.matches(PyExc_Exception)) {
      throw;
    }
  } catch (const std::invalid_argument&) {
    if (!is_optional || had_a_part || encoder->needs_every_rank()) throw;
  }
  had_a_part = encoder->needs_every_rank();
  return had_a_part ? std::optional(encoder->contents(state)) : std::nullopt;
}

StateEncoder::StateEncoder(SaveForm form, int rank, Plan& plan)
    : form_(form),
      rank_(rank),
      plan_(plan),
      helpers_(nb::module_::import_("oarlock._tensors")),
      ordered_dict_(helpers_.attr("OrderedDict")),
      per_rank_type_(helpers_.attr("PerRank")),
      names_{std::hash<std::string_view>{}(checkpoint::metadata_key)} {}

bool StateEncoder::walk(nb::handle state) {
  // Growing these a step at a time would copy and rehash them a dozen times.
  static size_t last_count = 0;
  buffers_.reserve(last_count);
  names_.reserve(last_count);
  by_address_.reserve(last_count);
  write(state);
  last_count = buffers_.size();
  documents_.structure = end_document();
  if (!plan_.keeps_common) documents_.structure.clear();
  if (per_rank_values_.empty()) return !must_repeat_;
  in_per_rank_ = true;
  depth_ = 1;
  json_.assign(1, '[');
  for (const auto& [path, value] : per_rank_values_) {
    write_string(path);
    json_ += ',';
    // PyTorch's reader would take tensors of one name in several files for pieces of one.
    path_ = fmt::format("{}@{}", path, rank_);
    write(value);
    json_ += ',';
  }
  end_list();
  documents_.per_rank = fmt::format(R"({{"dict":{}}})", end_document());
  return !must_repeat_;
}

std::string StateEncoder::end_document() {
  if (pickler_.is_valid()) {
    const nb::dict seen = nb::cast<nb::dict>(pickler_.attr("seen")());
    for (const auto& [container, visit] : containers_) {
      if (seen.contains(nb::int_(reinterpret_cast<uintptr_t>(container)))) {
        must_repeat_ |= plan_.pickled.insert(container).second;
      }
    }
  }
  pickler_.reset();
  containers_.clear();
  return std::exchange(json_, {});
}

worker::Contents StateEncoder::contents(nb::handle state) {
  if (needs_every_rank()) {
    if (!pieces_.empty()) pieces_.pop_back();
    documents_.pieces = fmt::format("[{}]", pieces_);
  }
  worker::Contents contents{buffers_, std::move(documents_),
                            rank_ == 0 ? scores_of(state, helpers_.attr("score")) : Scores(),
                            pickled_};
  add_gpu_steps(contents);
  return contents;
}

void StateEncoder::begin_tagged(std::string_view tag) {
  json_.append("{\"").append(tag).append("\":");
}

// Every item is followed by a comma, and the last one's makes way for the bracket.
void StateEncoder::end_list() {
  if (json_.back() == ',') json_.pop_back();
  json_ += ']';
}

void StateEncoder::count_nodes(size_t count) {
  nodes_ += count;
  if (nodes_ > most_nodes) {
    refuse("cannot save '{}': the state has over 20 million values; keep long lists in arrays",
           path_);
  }
}

void StateEncoder::write_string(std::string_view text) {
  // Before the copy, or a state far over the limit would exhaust the memory first.
  checkpoint::check_header_size(json_.size() + text.size());
  checkpoint::append_quoted(json_, text);
}

void StateEncoder::write(nb::handle value) {
  const auto plain = [&](std::string_view json) { json_ += json; };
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
    if (const auto text = utf8_of(value)) return write_string(*text);
  }
  if (is_exactly(value, PyList_Type) || is_exactly(value, PyDict_Type) ||
      is_exactly(value, PySet_Type) || value.type().is(ordered_dict_)) {
    return write_container(value);
  }
  if (is_exactly(value, PyTuple_Type) || is_exactly(value, PyFrozenSet_Type) ||
      is_exactly(value, PyBytes_Type)) {
    return write_contents(value);
  }
  if (!write_special(value)) write_object(value);
}

// A container that can change must come back as one, however many things refer to it.
void StateEncoder::write_container(nb::handle value) {
  if (plan_.pickled.contains(value.ptr())) return write_object(value);
  const auto [entry, is_new] = containers_.try_emplace(value.ptr(), Visit{containers_.size()});
  Visit& visit = entry->second;
  if (!is_new) {
    must_repeat_ |= (visit.is_over ? plan_.shared : plan_.pickled).insert(value.ptr()).second;
    json_ += fmt::format(R"({{"shared":[{}]}})", visit.number);
    return;
  }
  const bool is_shared = plan_.shared.contains(value.ptr());
  if (is_shared) json_ += fmt::format(R"({{"shared":[{},)", visit.number);
  write_contents(value);
  if (is_shared) json_ += "]}";
  visit.is_over = true;
}

void StateEncoder::write_contents(nb::handle container) {
  const auto tagged = [&](std::string_view tag, void (StateEncoder::*write_inside)(nb::handle)) {
    begin_tagged(tag);
    (this->*write_inside)(container);
    json_ += '}';
  };
  if (is_exactly(container, PyList_Type)) return write_list(container);
  if (is_exactly(container, PyTuple_Type)) return tagged("tuple", &StateEncoder::write_items);
  if (is_exactly(container, PySet_Type)) return tagged("set", &StateEncoder::write_items);
  if (is_exactly(container, PyFrozenSet_Type))
    return tagged("frozenset", &StateEncoder::write_items);
  if (is_exactly(container, PyBytes_Type)) return tagged("bytes", &StateEncoder::write_bytes);
  if (is_exactly(container, PyDict_Type)) return tagged("dict", &StateEncoder::write_entries);
  begin_tagged("ordered_dict");
  write_entries(container);
  // A module's state_dict carries the versions of its layers as an attribute.
  if (const nb::object attributes = container.attr("__dict__"); nb::len(attributes) > 0) {
    json_ += R"(,"attributes":)";
    write_entries(attributes);
  }
  json_ += '}';
}

void StateEncoder::write_child(nb::handle value, std::string_view key) {
  const size_t length = path_.size();
  path_.append(depth_ > 0 ? "." : "").append(key);
  if (++depth_ > deepest_state) {
    refuse("cannot save '{:.80}...': it is nested more than {} deep", path_, deepest_state);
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
  if (!is_kept()) return write(nb::none());
  const auto& held = objects_.emplace_back(nb::bytes(bytes.data(), bytes.size()));
  begin_tagged("list");
  write_string(add_buffer(
      {.dtype = dtype, .shape = {PyList_Size(list.ptr())}, .data = PyBytes_AsString(held.ptr())}));
  json_ += '}';
}

void StateEncoder::write_items(nb::handle iterable) {
  json_ += '[';
  size_t index = 0;
  for (const nb::handle item : iterable) {
    write_child(item, std::to_string(index++));
    json_ += ',';
  }
  end_list();
}

// Keys and values alternate, since JSON's own keys can only be strings.
void StateEncoder::write_entries(nb::handle dict) {
  json_ += '[';
  size_t index = 0;
  // An OrderedDict's order is not that of the dict beneath it.
  for (const nb::handle entry : dict.attr("items")()) {
    const nb::handle key = PyTuple_GetItem(entry.ptr(), 0);
    const size_t start = json_.size();
    write_child(key, "(key)");
    const std::string name = name_of_key(key, std::string_view(json_).substr(start), index++);
    json_ += ',';
    write_child(PyTuple_GetItem(entry.ptr(), 1), name);
    json_ += ',';
  }
  end_list();
}

void StateEncoder::write_bytes(nb::handle bytes) {
  if (!is_kept()) return write(nb::none());
  const auto& held = objects_.emplace_back(nb::borrow(bytes));
  write_string(
      add_buffer({.shape = {PyBytes_Size(held.ptr())}, .data = PyBytes_AsString(held.ptr())}));
}

// One pickler takes all the objects in turn, so a later one can refer to parts of an earlier one.
void StateEncoder::write_object(nb::handle value) {
  if (!pickler_.is_valid()) {
    pickler_ =
        nb::module_::import_("oarlock._tensors.objects")
            .attr("ObjectPickler")(plan_.by_value, form_ == SaveForm::shards || in_per_rank_);
  }
  pickled_ |= is_kept();
  const std::string key = path_;
  size_t count = 0;
  const auto take_tensor = nb::cpp_function([&](nb::handle inner, std::string_view name) {
    path_ = name.empty() ? fmt::format("{}.({})", key, count) : fmt::format("{}.{}", key, name);
    if (!write_special(inner)) return false;
    json_ += ',';
    ++count;
    return true;
  });
  json_ += R"({"tensors":[)";
  const nb::object bytes = pickler_.attr("dump")(value, key, take_tensor);
  end_list();
  path_ = key;
  if (bytes.is_none()) {
    must_repeat_ = plan_.by_value = true;
    pickler_.reset();
    return;
  }
  json_ += R"(,"object":)";
  write_bytes(bytes);
  json_ += '}';
}

}  // namespace oarlock::python
