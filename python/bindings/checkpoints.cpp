#include <nanobind/stl/map.h>

#include "checkpoint/catalog.hpp"
#include "checkpoint/folder_store.hpp"
#include "checkpoint/format/image.hpp"
#include "state_decoder.hpp"
#include "state_encoder.hpp"
#include "worker/stages.hpp"

namespace oarlock::python {
namespace {

nb::module_ rank_state_module() { return nb::module_::import_("oarlock._rank_state"); }

/// Opens the checkpoint, has `read` take what the program asked for, and only then restores the
/// generators, since unpickling may draw from them.
template <class Read>
nb::object load(SaveForm form, bool newest, Read read) {
  auto opened = without_gil([&] { return worker::open_for_task(form, newest); });
  if (!opened) return nb::none();
  if (world_rank() < 0) return read(std::move(opened));
  const auto states = without_gil([&] { return worker::read_rank_states(*opened); });
  const bool own = opened->reader.checkpoint().own;
  const int64_t number = opened->reader.checkpoint().info.number;
  const bool trusted = opened->trusted;
  nb::object loaded = read(std::move(opened));
  rank_state_module().attr("restore")(states, number, own, trusted);
  return loaded;
}

void save_state(SaveForm form, const nb::kwargs& state) {
  EncodedState encoded;
  without_gil([&] {
    worker::save(
        form,
        [&](int rank) {
          const nb::gil_scoped_acquire gil;
          return encoded.encode(state, form, rank);
        },
        [] {
          const nb::gil_scoped_acquire gil;
          return worker::Notes{nb::cast<std::string>(rank_state_module().attr("capture")())};
        });
  });
}

nb::object load_state(nb::handle into, bool trust, bool newest) {
  if (!into.is_none()) nb::module_::import_("oarlock._tensors.into").attr("check")(into);
  return load(SaveForm::state, newest, [&](auto opened) -> nb::object {
    return std::make_shared<StateDecoder>(std::move(opened), trust)
        ->decode_state(world_rank() >= 0 ? std::optional(world_rank()) : std::nullopt, into);
  });
}

nb::object load_shard(std::optional<int> rank, bool trust, bool newest) {
  return load(SaveForm::shards, newest, [&](auto opened) -> nb::object {
    const int shard = worker::shard_to_read(opened->reader.checkpoint(), rank, true);
    return std::make_shared<StateDecoder>(std::move(opened), trust)->decode_part(shard);
  });
}

nb::object load_folder(bool newest) {
  return load(SaveForm::folder, newest, [](auto opened) {
    return nb::cast(without_gil([&] { return worker::fetch_files(*opened); }));
  });
}

nb::object read_any_form(const fs::path& path, std::optional<int> rank, nb::handle into,
                         bool trust) {
  if (is_url(path.string())) refuse("{} is in remote storage; download it first", path.string());
  auto opened = without_gil([&] { return worker::open_at(path); });
  const CheckpointRef found = opened->reader.checkpoint();
  const SaveForm form = found.info.save.form;
  if (rank && (form == SaveForm::shards || form == SaveForm::pieces)) {
    worker::require_part(found, *rank);
  }
  const auto decoder = std::make_shared<StateDecoder>(std::move(opened), trust);
  if (!into.is_none()) {
    nb::module_::import_("oarlock._tensors.into").attr("check")(into);
    if (family_of(form) != SaveForm::state) {
      refuse("into= needs a checkpoint from save_checkpoint(), and {} is not one", found.path);
    }
  }
  if (family_of(form) == SaveForm::state) return decoder->decode_state(rank, into);
  if (is_folder(form)) {
    without_gil([&] { checkpoint::verify(found.path, true); });
    return nb::cast(fs::path(found.path) / "files");
  }
  if (rank) return decoder->decode_part(*rank);
  nb::list shards;
  for (int shard = 0; shard < found.info.world_size; ++shard) {
    shards.append(decoder->decode_part(shard));
  }
  return shards;
}

/// Makes a checkpoint outside a job, for a run to start from.
fs::path write_checkpoint(const fs::path& folder, const nb::dict& state) {
  EncodedState encoded;
  const worker::Contents contents = encoded.encode(state, SaveForm::state, 0).value();
  return without_gil([&] {
    const checkpoint::ImageLayout layout(contents.buffers, contents.documents);
    const auto image = os::Mapping::anonymous(layout.size());
    layout.write(image.bytes(), layout.size());
    if (contents.after_copies) contents.after_copies();
    const SaveId save{
        .form = contents.documents.pieces.empty() ? SaveForm::state : SaveForm::pieces,
        .controller = os::random_hex(16)};
    checkpoint::FolderStore store(folder);
    const WrittenPart part = checkpoint::write_part(store, save, 0, image.text());
    return checkpoint::Catalog(store, {})
        .commit({.number = 1, .save = save, .world_size = 1, .pickled = contents.pickled},
                {{0, part}})
        .path;
  });
}

nb::object wait_for_save() {
  const auto path = without_gil(wait_for_checkpoint);
  // A Path would turn the two slashes of a URL into one.
  return path && is_url(path->string()) ? nb::cast(path->string()) : nb::cast(path);
}

}  // namespace

void init_checkpoints(nb::module_& module) {
  using namespace nb::literals;
  const nb::exception<CheckpointError> error(module, "CheckpointError", PyExc_RuntimeError);
  error.attr("__module__") = "oarlock";

  module.def(
      "save_checkpoint", [](const nb::kwargs& state) { save_state(SaveForm::state, state); },
      "Keeps rank 0's state, with every rank's pieces of sharded tensors and per_rank() values. "
      "Returns once it is copied; the save then survives this process.");
  module.def(
      "save_checkpoint_shard", [](const nb::kwargs& state) { save_state(SaveForm::shards, state); },
      "Keeps a part for each rank. Every rank must call it.");
  module.def(
      "wait_for_checkpoint", wait_for_save,
      "Waits until this task's last save is on disk, and returns the newest checkpoint's folder.");
  module.def("load_checkpoint", load_state, nb::kw_only(), "into"_a = nb::none(), "trust"_a = false,
             "newest"_a = false,
             "The state to go on from, or None on a fresh start. The modules, optimizers and "
             "tensors in `into` are filled in place from the values of the same keys.");
  module.def("load_checkpoint_shard", load_shard, "rank"_a = nb::none(), nb::kw_only(),
             "trust"_a = false, "newest"_a = false, "This rank's part, or the named rank's.");
  module.def("load_checkpoint_dir", load_folder, nb::kw_only(), "newest"_a = false,
             "A folder of every rank's files, for reading only.");
  module.def("read_checkpoint", read_any_form, "path"_a, "rank"_a = nb::none(), nb::kw_only(),
             "into"_a = nb::none(), "trust"_a = false,
             "Reads a checkpoint, in a job or outside one: a state, a list of shards, or the path "
             "of a folder.");

  nb::class_<StateDecoder::Unread>(module, "UnreadTensor")
      .def("load", &StateDecoder::Unread::load)
      .def("describe", &StateDecoder::Unread::describe)
      .def_ro("details", &StateDecoder::Unread::node);
  nb::class_<worker::FolderSave>(module, "FolderSave")
      .def(nb::init<bool>(), WithoutGil())
      .def_prop_ro("path", &worker::FolderSave::path)
      .def(
          "end",
          [](const worker::FolderSave& self, std::string rank_state, std::optional<Scores> scores) {
            self.end({std::move(rank_state), std::move(scores)});
          },
          WithoutGil())
      .def("abandon", &worker::FolderSave::abandon, WithoutGil())
      .def(
          "end_unfinished",
          [](const worker::FolderSave& self, std::string rank_state, std::optional<Scores> scores) {
            self.end_unfinished({std::move(rank_state), std::move(scores)});
          },
          WithoutGil())
      .def("finish", &worker::FolderSave::finish, "failure"_a.none(), WithoutGil());
  module.def("enter_stage", worker::enter_stage);
  module.def("leave_stage", worker::leave_stage);
  module.def("current_stage", worker::current_stage);
  module.def("limit_checkpoints", worker::limit_checkpoints);
  module.def("keep_number_of_ranks", worker::keep_number_of_ranks);
  module.def("write_checkpoint", write_checkpoint);
  module.def(
      "remove_checkpoint",
      [](const fs::path& path) {
        checkpoint::FolderStore(path.parent_path()).withdraw(path.filename());
      },
      WithoutGil());
}

}  // namespace oarlock::python
