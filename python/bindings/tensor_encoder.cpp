#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <bit>

#include "checkpoint/format/dtype.hpp"
#include "checkpoint/format/tensor_file.hpp"
#include "state_encoder.hpp"

// The tensors of a state. oarlock._tensors says what its exporters return.
namespace oarlock::python {
namespace {

DType stored_type(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  const size_t width = std::countr_zero(type.bits / 8U);
  switch (static_cast<Code>(type.code)) {
    case Code::Bool:
      return DType::boolean;
    case Code::Bfloat:
      return DType::bf16;
    case Code::Float:
      return type.bits == 32 ? DType::f32 : type.bits == 64 ? DType::f64 : DType::f16;
    case Code::Int:
      return std::array{DType::i8, DType::i16, DType::i32, DType::i64}.at(width);
    case Code::UInt:
      return std::array{DType::u8, DType::u16, DType::u32, DType::u64}.at(width);
    default:
      throw std::logic_error("a tensor was exported with a type that cannot be stored");
  }
}

nb::handle item_of(nb::handle tuple, Py_ssize_t index) {
  return PyTuple_GetItem(tuple.ptr(), index);
}

/// Adds a suffix if the name is taken.
std::string unused_name(std::string name, std::unordered_set<size_t>& taken) {
  while (!taken.insert(std::hash<std::string_view>{}(name)).second) {
    name += fmt::format("#{}", taken.size());
  }
  return name;
}

}  // namespace

bool StateEncoder::write_special(nb::handle value) {
  const bool is_own = form_ == SaveForm::shards || in_per_rank_;
  if (value.type().is(per_rank_type_)) {
    const nb::object inner = value.attr("value");
    if (is_own) {
      write(inner);
      return true;
    }
    begin_tagged("per_rank");
    write_string(per_rank_values_.emplace_back(unused_name(path_, sharded_names_), inner).first);
    json_ += '}';
    return true;
  }
  const auto [entry, is_new] = handlers_.try_emplace(Py_TYPE(value.ptr()));
  Handlers& handlers = entry->second;
  if (is_new) {
    const nb::object found = helpers_.attr("exporters")(value.type());
    handlers = {found[0], found[1]};
  }
  if (!handlers.pieces.is_none() && !is_own) {
    if (const auto known = sharded_nodes_.find(value.ptr()); known != sharded_nodes_.end()) {
      json_.append(json_, known->second.first, known->second.second);
      return true;
    }
    if (const nb::object exported = handlers.pieces(value); !exported.is_none()) {
      write_pieces(value, exported);
      return true;
    }
  }
  if (handlers.whole.is_none()) return false;
  if (!is_kept()) {
    // Reading it could wait for a device, or for other ranks.
    write(nb::none());
    return true;
  }
  const nb::object exported = handlers.whole(value);
  if (!exported.is_none()) write_tensor(exported);
  return !exported.is_none();
}

Buffer StateEncoder::buffer_of(nb::handle source) {
  if (PyTuple_Check(source.ptr())) return deferred_buffer(source);
  const auto [entry, is_new] = exchanges_.try_emplace(Py_TYPE(source.ptr()));
  if (is_new) entry->second = DlpackExchange::of(source.type());
  if (entry->second == nullptr) {
    const auto& array = arrays_.emplace_back(nb::cast<nb::ndarray<nb::ro>>(source, false));
    return {.dtype = stored_type(array.dtype()),
            .shape = {array.shape_ptr(), array.shape_ptr() + array.ndim()},
            .data = array.data(),
            .strides = {array.stride_ptr(), array.stride_ptr() + array.ndim()}};
  }
  nb::dlpack::dltensor view;
  if (entry->second->describe(source.ptr(), &view) != 0) throw nb::python_error();
  objects_.push_back(nb::borrow(source));
  return {.dtype = stored_type(view.dtype),
          .shape = {view.shape, view.shape + view.ndim},
          .data = static_cast<const std::byte*>(view.data) + view.byte_offset,
          .strides = {view.strides, view.strides + (view.strides != nullptr ? view.ndim : 0)}};
}

Buffer StateEncoder::deferred_buffer(nb::handle source) {
  objects_.push_back(nb::borrow(source));
  Buffer buffer{.shape = nb::cast<std::vector<int64_t>>(item_of(source, 0)),
                .strides = nb::cast<std::vector<int64_t>>(item_of(source, 1))};
  buffer.copy_to = [copy = item_of(source, 3)](std::span<std::byte> bytes) {
    const nb::gil_scoped_acquire gil;
    copy(nb::steal(PyMemoryView_FromMemory(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes),
                                           PyBUF_WRITE)));
  };
  if (const nb::handle gpu = item_of(source, 4); !gpu.is_none()) gpus_.add(gpu);
  return buffer;
}

void StateEncoder::write_details(nb::handle exported, std::optional<DType>& stored) {
  begin_tagged("as");
  json_.append("\"").append(nb::cast<std::string_view>(item_of(exported, 1))).append("\"");
  const nb::handle details = item_of(exported, 2);
  if (details.is_none()) return;
  for (const auto [key, value] : nb::borrow<nb::dict>(details)) {
    if (const auto name = nb::cast<std::string_view>(key); name == "stored") {
      stored = checkpoint::parse_dtype(nb::cast<std::string_view>(value));
    } else {
      json_.append(",\"").append(name).append("\":");
      write(value);
    }
  }
}

void StateEncoder::write_tensor(nb::handle exported) {
  const nb::handle source = item_of(exported, 0);
  Buffer buffer = buffer_of(source);
  std::optional<DType> stored;
  write_details(exported, stored);
  buffer.dtype = stored.value_or(buffer.dtype);
  if (const auto order = checkpoint::memory_order(buffer); !order.empty()) {
    json_ += fmt::format(R"(,"order":[{}])", fmt::join(order, ","));
  }
  json_ += R"(,"tensor":)";
  const size_t place = place_of(std::move(buffer), source);
  write_string(buffers_[place].name);
  json_ += '}';
}

size_t StateEncoder::place_of(Buffer buffer, nb::handle source) {
  const size_t next = buffers_.size();
  if (buffer.copy_to) {
    const auto identity = nb::cast<std::string>(item_of(source, 2));
    const size_t place =
        identity.empty() ? next : by_identity_.try_emplace(identity, next).first->second;
    if (place != next) return place;
  } else if (checkpoint::element_count(buffer.shape) > 0) {
    for (auto [known, end] = by_address_.equal_range(buffer.data); known != end; ++known) {
      const Buffer& other = buffers_[known->second];
      if (other.dtype == buffer.dtype && other.shape == buffer.shape &&
          other.strides == buffer.strides) {
        return known->second;
      }
    }
    by_address_.emplace(buffer.data, next);
  }
  add_buffer(std::move(buffer));
  return next;
}

void StateEncoder::write_pieces(nb::handle value, nb::handle exported) {
  if (PyUnicode_Check(exported.ptr())) {
    // From here on the rank is known to have a part, so that the error is not passed over.
    pieces_ += ',';
    throw nb::type_error(
        fmt::format("cannot save '{}': {}", path_, nb::cast<std::string_view>(exported)).c_str());
  }
  const size_t start = json_.size();
  std::optional<DType> stored;
  write_details(exported, stored);
  json_ += R"(,"pieces":)";
  const size_t name_start = json_.size();
  write_string(unused_name(path_, sharded_names_));
  leads_a_mesh_ |= item_of(exported, 3).ptr() == Py_True;
  for (const nb::handle piece : nb::borrow<nb::list>(item_of(exported, 0))) {
    Buffer buffer = buffer_of(item_of(piece, 0));
    buffer.dtype = stored.value_or(buffer.dtype);
    pieces_.append(R"({"of":)").append(json_, name_start).append(R"(,"dtype":")");
    pieces_.append(checkpoint::dtype_name(buffer.dtype)).append("\",");
    pieces_.append(nb::cast<std::string_view>(item_of(piece, 1)));
    if (item_of(piece, 2).ptr() == Py_True) {
      checkpoint::append_quoted(pieces_.append(R"(,"name":)"), add_buffer(std::move(buffer)));
    }
    pieces_ += "},";
  }
  json_ += '}';
  sharded_nodes_.emplace(objects_.emplace_back(nb::borrow(value)).ptr(),
                         std::pair(start, json_.size() - start));
}

const std::string& StateEncoder::add_buffer(Buffer buffer) {
  buffer.name = unused_name(path_, names_);
  return buffers_.emplace_back(std::move(buffer)).name;
}

void StateEncoder::add_gpu_steps(worker::Contents& contents) {
  if (gpus_.empty()) return;
  const nb::handle steps = objects_.emplace_back(nb::module_::import_("oarlock._tensors._gpu"));
  contents.before_copies = [this, steps](int slot, std::shared_ptr<os::Mapping> memory,
                                         size_t size) {
    using Owner = std::shared_ptr<os::Mapping>;
    const nb::gil_scoped_acquire gil;
    const auto address = reinterpret_cast<uintptr_t>(memory->bytes().data());
    const nb::capsule owner(new Owner(std::move(memory)),
                            [](void* held) noexcept { delete static_cast<Owner*>(held); });
    steps.attr("pin")(slot, address, size, owner, gpus_);
  };
  contents.after_copies = [this, steps] {
    const nb::gil_scoped_acquire gil;
    steps.attr("wait")(gpus_);
  };
}

}  // namespace oarlock::python
