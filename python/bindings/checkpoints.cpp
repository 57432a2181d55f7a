#include "checkpoint/catalog.hpp"
#include "checkpoint/staging.hpp"
#include "checkpoint/tensor_file.hpp"
#include "os/memory.hpp"
#include "state.hpp"

namespace oarlock::python {
namespace {

void save_state(SaveForm form, const nb::kwargs& state) {
  StateEncoder encoder(form);
  without_gil([&] {
    worker::save(form, [&] {
      const nb::gil_scoped_acquire gil;
      return encoder.encode(state);
    });
  });
}

nb::object decode_if_any(const std::optional<Checkpoint>& checkpoint, bool trust) {
  return checkpoint ? decode_state(*checkpoint, trust) : nb::none();
}

nb::object read_any_form(const fs::path& path, std::optional<int> rank, bool trust) {
  const CheckpointRef found = without_gil([&] { return worker::find_checkpoint(path); });
  const auto read = [&](std::optional<int> shard) {
    return decode_state(without_gil([&] { return worker::read_found(found, shard); }), trust);
  };
  if (is_folder(found.info.save.form)) {
    without_gil([&] { checkpoint::verify(found.path, true); });
    return nb::cast(fs::path(found.path) / "files");
  }
  if (rank || found.info.save.form == SaveForm::state) return read(rank);
  nb::list shards;
  for (int shard = 0; shard < found.info.world_size; ++shard) shards.append(read(shard));
  return shards;
}

/// Makes a checkpoint outside a job, for a run to start from.
fs::path write_checkpoint(const fs::path& folder, const nb::dict& state) {
  StateEncoder encoder(SaveForm::state);
  const worker::Contents contents = encoder.encode(state);
  return without_gil([&] {
    const checkpoint::TensorLayout layout(contents.buffers, contents.structure);
    const auto image = os::Mapping::anonymous(layout.size());
    layout.write(image.bytes(), layout.size());
    const CheckpointInfo info{.number = 1, .world_size = 1, .pickled = contents.pickled};
    const FileEntry file = checkpoint::write_durably(
        checkpoint::staging_folder(folder, info.save),
        checkpoint::tensor_file_name(SaveForm::state, 0), image.text(), {});
    return checkpoint::commit(folder, info, {{0, {file}}}).path;
  });
}

}  // namespace

void init_checkpoints(nb::module_& module) {
  using namespace nb::literals;
  const nb::exception<CheckpointError> error(module, "CheckpointError", PyExc_RuntimeError);
  error.attr("__module__") = "oarlock";

  module.def(
      "save_checkpoint", [](const nb::kwargs& state) { save_state(SaveForm::state, state); },
      "Keeps rank 0's state. Returns once it is copied; the save then survives this process.");
  module.def(
      "save_checkpoint_shard", [](const nb::kwargs& state) { save_state(SaveForm::shards, state); },
      "Keeps a part for each rank. Every rank must call it.");
  module.def(
      "wait_for_checkpoint", wait_for_checkpoint, WithoutGil(),
      "Waits until this task's last save is on disk, and returns the newest checkpoint's folder.");
  module.def(
      "load_checkpoint",
      [](bool trust) { return decode_if_any(without_gil(load_checkpoint), trust); }, nb::kw_only(),
      "trust"_a = false, "The state to go on from, or None on a fresh start.");
  module.def(
      "load_checkpoint_shard",
      [](std::optional<int> rank, bool trust) {
        return decode_if_any(without_gil([&] { return load_checkpoint_shard(rank); }), trust);
      },
      "rank"_a = nb::none(), nb::kw_only(), "trust"_a = false,
      "This rank's part, or the named rank's.");
  module.def("load_checkpoint_dir", load_checkpoint_dir, WithoutGil(),
             "A folder of every rank's files, for reading only.");
  module.def("read_checkpoint", read_any_form, "path"_a, "rank"_a = nb::none(), nb::kw_only(),
             "trust"_a = false,
             "Reads a checkpoint, in a job or outside one: a state, a list of shards, or the path "
             "of a folder.");

  module.def(
      "begin_folder",
      [](bool all_ranks) {
        auto folder = worker::begin_folder(all_ranks);
        return std::pair(folder.slot, std::move(folder.path));
      },
      WithoutGil());
  module.def("end_folder", worker::end_folder, WithoutGil());
  module.def("write_checkpoint", write_checkpoint);
  module.def("remove_checkpoint", checkpoint::remove_checkpoint, WithoutGil());
}

}  // namespace oarlock::python
