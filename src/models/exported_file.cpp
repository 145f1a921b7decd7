#include "models/exported_file.h"

#include <optional>

#include "base/messages.h"
#include "config/json.h"
#include "storage/storage.h"

namespace fulgur::detail {
namespace {

constexpr int max_metadata_depth = 32;

void read_part(const ModelFile& file, const std::function<void(Pt2Archive&)>& use) try {
  storage_of(file.path).read(file.path, [&](Input& input) {
    ZipReader zip(input);
    Pt2Archive archive(input, zip, file.part);
    use(archive);
  });
} catch (const Error& error) {
  fail("Can't load the model {:?}: {}", file.path.string(), error.what());
}

}  // namespace

ExportedFile ExportedFile::read(const std::filesystem::path& path) {
  ExportedFile file;
  bool is_open = false;
  try {
    storage_of(path).read(path, [&](Input& input) {
      ZipReader zip(input);
      is_open = true;
      const auto json = [&](const std::string& name) {
        return zip.find(name) != nullptr ? parse_json(zip.read(*zip.find(name)), max_metadata_depth) : Value();
      };
      file = {json(text("extra/{}", metadata_file)), json(options_record),
              zip.find(records_of(Pt2Part::Training).program) != nullptr,
              zip.find(records_of(Pt2Part::Evaluation).program) != nullptr};
      const Value* format = file.metadata.find("format");
      require(format == nullptr || *format == metadata_format,
              "its {} has another format than {}, the one that this Fulgur knows. Upgrade Fulgur.", metadata_file,
              metadata_format);
    });
  } catch (const Error& error) {
    // `load_model` tells more about a file that is no archive.
    if (is_open) fail("Can't load the model {:?}: {}", path.string(), error.what());
  }
  return file;
}

Pt2Program ModelFile::program(const State& weights) const {
  std::optional<Pt2Program> program;
  read_part(*this, [&](Pt2Archive& archive) { program.emplace(archive, weights); });
  return *std::move(program);
}

State ModelFile::weights_other_than(const State& known) const {
  State::Dict others;
  read_part(*this, [&](Pt2Archive& archive) {
    for (const auto& [name, is_parameter] : archive.weights()) {
      if (known.find(name) == nullptr) others.emplace_back(name, archive.read(name));
    }
  });
  return others;
}

}  // namespace fulgur::detail
