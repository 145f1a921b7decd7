#include <algorithm>
#include <ranges>
#include <sstream>
#include <unordered_map>

#include "base/messages.h"
#include "formats/zip.h"
#include "state/dtypes.h"
#include "state/formats.h"
#include "state/other_formats.h"
#include "state/tree.h"
#include "state/unpickle.h"

namespace fulgur::detail {
namespace {

constexpr std::uint64_t max_source_bytes = 16U << 20U;

void require_little_endian(bool is_little) {
  require(is_little, "it was saved on a big-endian machine. Load and save it once in Python.");
}

/// After the pickle come a list of keys, and for each key a count of elements and the elements.
std::unordered_map<std::string, at::Tensor> read_legacy_storages(Input& input, const Pickle& pickle) {
  std::unordered_map<std::string, StorageId> declared;
  for (const PickleNode& node : pickle.nodes) {
    if (const auto id = storage_id(pickle, node)) declared.emplace(id->key, *id);
  }
  std::unordered_map<std::string, at::Tensor> storages;
  for (const std::string& key : unpickle(read_pickle(input), {}).as<std::vector<std::string>>()) {
    const auto id = declared.find(key);
    require(id != declared.end(), "it is damaged: no tensor has the storage {:?}.", key);
    const std::uint64_t bytes = id->second.bytes;
    require(input.read<std::uint64_t>() == bytes / c10::elementSize(id->second.dtype),
            "it is damaged: the storage {:?} has another size than its tensor says.", key);
    require(bytes <= input.size() - input.position(), "it is truncated, within the storage {:?}.", key);
    storages[key] = take_bytes(input, bytes);
  }
  return storages;
}

/// An archive of another kind may have records of one name in several folders.
ZipReader open_torch_zip(Input& input) try {
  ZipReader zip(input);
  require(zip.find("data.pkl") != nullptr, "it is damaged: the record data.pkl is missing.");
  return zip;
} catch (const Unreadable&) {
  throw;
} catch (const Error&) {
  refuse_other_archive(input);
  throw;
}

State read_pickled_record(ZipReader& zip, Input& input, Contents contents) {
  const ZipReader::Record* record = zip.find("data.pkl");
  require(record->size <= Pickle::max_bytes, "its pickle is larger than the limit of {} MiB.",
          Pickle::max_bytes >> 20U);
  if (const auto* order = zip.find("byteorder"))
    require_little_endian(order->size == 6 && zip.read(*order) == "little");

  std::istringstream stream(zip.read(*record));
  Input bytes(stream);
  const Pickle pickle = read_pickle(bytes, zip.record_count());
  if (contents == Contents::WithoutTensors) return unpickle(pickle, {});

  std::unordered_map<std::string, at::Tensor> storages;
  return unpickle(pickle, [&](const StorageId& id) {
    at::Tensor& storage = storages[id.key];
    if (storage.defined()) return storage;
    const ZipReader::Record* data = zip.find("data/" + id.key);
    require(data != nullptr && data->size == id.bytes,
            R"(it is damaged: the record "data/{}" is missing or has the wrong size.)", id.key);
    zip.seek_to(*data);
    storage = take_bytes(input, data->size);
    zip.verify(*data, bytes_of(storage));
    return storage;
  });
}

/// What C++'s torch::save writes is a TorchScript archive whose classes have attributes and no methods. It has both
/// constants and code. No checksum covers a record's name, so either is enough.
bool is_libtorch_archive(const ZipReader& zip) {
  return std::ranges::any_of(std::views::keys(zip.records()), [](const std::string& name) {
    return name == "constants.pkl" || name.starts_with("code/");
  });
}

/// Whether a TorchScript archive defines a function, and so is a program. Its code is only searched.
bool defines_functions(ZipReader& zip) {
  std::uint64_t total = 0;
  for (const auto& [name, record] : zip.records()) {
    if (!name.starts_with("code/") || !name.ends_with(".py")) continue;
    total += record.size;
    require(
        record.size <= max_source_bytes && total <= Pickle::max_bytes,
        "it has more TorchScript code than the limit of {} MiB a record and {} MiB in all. If it is a program, load "
        "it as a model with fulgur::load_model(path).",
        max_source_bytes >> 20U, Pickle::max_bytes >> 20U);
    std::string source = record.compressed ? std::string(record.size, '\0') : zip.read(record);
    if (record.compressed) zip.inflate(record, source.data());
    if (source.starts_with("def ") || source.find("\ndef ") != std::string::npos ||
        source.find("\n  def ") != std::string::npos)
      return true;
  }
  return false;
}

void add_attributes(const State& object, const std::string& prefix, State::Dict& flat, std::uint64_t& key_bytes) {
  for (const auto& [key, value] : object.entries()) {
    const std::string name = key_text(key);
    key_bytes += prefix.size() + name.size();
    require(key_bytes <= Pickle::max_bytes, "its keys expand beyond the limit of {} MiB.", Pickle::max_bytes >> 20U);
    // A module that Python scripted has these two as well.
    const bool is_flag =
        (name == "training" || name == "_is_full_backward_hook") && value.get_if<at::Tensor>() == nullptr;
    if (value.get_if<State::Dict>()) {
      add_attributes(value, prefix + name + '.', flat, key_bytes);
    } else if (!is_flag) {
      flat.emplace_back(prefix + name, value);
    }
  }
}

/// The attributes of nested objects as one dict, under the keys of a `state_dict`.
State flatten_attributes(const State& object) {
  require(object.get_if<State::Dict>() != nullptr, "it is damaged: it holds {} in the place of a module.",
          kind_of(object));
  State::Dict flat;
  std::uint64_t key_bytes = 0;
  add_attributes(object, "", flat, key_bytes);
  return flat;
}

}  // namespace

State read_torch_zip(Input& input, Contents contents) {
  ZipReader zip = open_torch_zip(input);
  if (!is_libtorch_archive(zip)) return read_pickled_record(zip, input, contents);
  require(!defines_functions(zip),
          "it is a TorchScript program. Load it as a model with fulgur::load_model(path), or save its state_dict().");
  return flatten_attributes(read_pickled_record(zip, input, contents));
}

State read_torch_legacy(Input& input, Contents contents) {
  read_pickle(input);  // The magic number, which told the format.
  require(unpickle(read_pickle(input), {}).as<Value>() == 1001,
          "it has an unknown version of torch.save's older format.");
  require_little_endian(unpickle(read_pickle(input), {}).at("little_endian").as<bool>());
  const Pickle pickle = read_pickle(input);
  if (contents == Contents::WithoutTensors) return unpickle(pickle, {});

  const auto storages = read_legacy_storages(input, pickle);
  return unpickle(pickle, [&](const StorageId& id) {
    const auto found = storages.find(id.key);
    require(found != storages.end(), "it is damaged: the storage {:?} is missing.", id.key);
    return found->second;
  });
}

}  // namespace fulgur::detail
