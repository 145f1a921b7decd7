#include "models/pt2_archive.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "config/json.h"
#include "libtorch/tensors.h"

namespace fulgur::detail {
namespace {

/// A minor version only adds to the schema, and what is new in it is named where it is met.
constexpr std::int64_t schema_major = 8;
constexpr int max_program_depth = 200;

bool has_record_with(const ZipReader& zip, std::string_view part) {
  return std::ranges::any_of(zip.records(), [&](const auto& one) { return one.first.find(part) != std::string::npos; });
}

void check_schema_version(const Pt2Json& program) {
  const Pt2Json version = program["schema_version"];
  require(version["major"].integer() == schema_major,
          "it has version {}.{} of torch.export's schema, and Fulgur reads version {}. Export it with PyTorch 2.9 to "
          "2.16.",
          version["major"].integer(), version["minor"].integer(), schema_major);
}

}  // namespace

Pt2Records records_of(Pt2Part part) {
  if (part == Pt2Part::Model) {
    return {"models/model.json", "data/weights/model_weights_config.json",
            "data/constants/model_constants_config.json"};
  }
  const std::string folder = part == Pt2Part::Training ? "fulgur/training/" : "fulgur/evaluation/";
  return {folder + "program.json", folder + "weights.json", folder + "constants.json"};
}

bool Pt2Archive::matches(const ZipReader& zip) {
  return has_record_with(zip, "archive_format") || has_record_with(zip, "serialized_exported_program.json");
}

Pt2Archive::Pt2Archive(Input& input, ZipReader& zip, Pt2Part part) : input_(input), zip_(zip) {
  const auto [program_record, weights_record, constants_record] = records_of(part);
  require(zip.find(program_record) != nullptr || !has_record_with(zip, "aotinductor/"),
          "it is a package of AOTInductor, whose compiled code can't be trained. Save the program with "
          "torch.export.save instead.");
  if (zip.find(program_record) != nullptr) {
    program_ = read_json(program_record);
    check_schema_version(program());
  }
  require(!program_.is_null() && zip.find(weights_record) != nullptr,
          "it is not what torch.export.save has written since PyTorch 2.9. Export it again with a newer PyTorch.");
  weights_ = read_json(weights_record);
  constants_ = read_json(constants_record);
  for (const auto& [name, payload] : Pt2Json(weights_)["config"].entries())
    stored_.emplace(name, Stored{Pt2Records::weights_folder, payload});
  for (const auto& [name, payload] : Pt2Json(constants_)["config"].entries())
    stored_.emplace(name, Stored{Pt2Records::constants_folder, payload});
}

const ZipReader::Record& Pt2Archive::record(const std::string& name) const {
  const ZipReader::Record* found = zip_.find(name);
  require(found != nullptr, "it lacks the record {:?}. Export it again.", name);
  return *found;
}

Value Pt2Archive::read_json(const std::string& name) { return parse_json(zip_.read(record(name)), max_program_depth); }

std::vector<std::pair<std::string, bool>> Pt2Archive::weights() const {
  std::vector<std::pair<std::string, bool>> names;
  for (const auto& [name, payload] : Pt2Json(weights_)["config"].entries())
    names.emplace_back(name, payload["is_param"].flag());
  // The records are numbered as the `state_dict` first has them: "weight_9", then "weight_10".
  std::ranges::stable_sort(names, {}, [&](const auto& weight) {
    const std::string& record = stored_.at(weight.first).payload["path_name"].string();
    return std::tuple(!weight.second, record.size(), record);
  });
  return names;
}

const Pt2Archive::Stored& Pt2Archive::stored(const std::string& name) const {
  const auto found = stored_.find(name);
  require(found != stored_.end(), "it lacks the tensor {:?}. Export it again.", name);
  require(!found->second.payload["use_pickle"].flag(),
          "{:?} is a Python object, such as a quantized or distributed tensor. Export the model with plain tensors.",
          name);
  return found->second;
}

void Pt2Archive::read_into(const at::Tensor& tensor, const ZipReader::Record& from) {
  char* bytes = static_cast<char*>(tensor.mutable_data_ptr());
  zip_.seek_to(from);
  input_.read_into(bytes, from.size);
  zip_.verify(from, {bytes, from.size});
}

at::Tensor Pt2Archive::read(const std::string& name) {
  const auto& [folder, payload] = stored(name);
  const ZipReader::Record& from = record(folder + payload["path_name"].string());
  const Pt2Json meta = payload["tensor_meta"];
  const std::vector<std::int64_t> sizes = meta["sizes"].sizes();
  const std::vector<std::int64_t> strides = meta["strides"].sizes();
  const std::int64_t offset = meta["storage_offset"]["as_int"].integer();
  const at::ScalarType dtype = meta["dtype"].dtype();
  require(meta["layout"].layout() == at::kStrided, "{:?} is sparse. Export the model with dense tensors.", name);

  at::Tensor& tensor = read_[text("{} {} {} {}", from.name, offset, sizes, strides)];
  if (tensor.defined()) return tensor;
  const std::size_t needed = bytes_spanned(sizes, strides, at::elementSize(dtype), offset);
  require(needed <= from.size, "it has {} bytes for {:?}, which needs {}. Export it again, with weights that are real.",
          from.size, name, needed);
  if (needed == from.size && offset == 0) {
    tensor = at::empty_strided(sizes, strides, dtype);
    read_into(tensor, from);
  } else {
    const at::Tensor shared = at::empty({static_cast<std::int64_t>(from.size)}, at::kByte);
    read_into(shared, from);
    tensor = at::empty({0}, dtype).set_(shared.storage(), offset, sizes, strides).clone();
  }
  return tensor;
}

}  // namespace fulgur::detail
