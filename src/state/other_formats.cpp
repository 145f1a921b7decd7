#include "state/other_formats.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <ranges>

#include "base/messages.h"
#include "formats/zip.h"

namespace fulgur::detail {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view unpack_it = "Unpack it first.";
constexpr std::string_view load_as_arrays = "Read it with fulgur::load_arrays(path).";
constexpr std::string_view convert_it = "Load it in Python, and save its tensors as safetensors or with torch.save.";
constexpr std::string_view use_its_source =
    "Use the PyTorch model that it was made from: its state_dict(), or a .pt2 file for fulgur::load_model(path).";
constexpr std::string_view download_it =
    "The download got a page rather than the file. Fetch it by its direct link, and sign in if that takes it.";

struct FileSignature {
  std::string_view bytes;
  std::string_view format;
  std::string_view remedy;
  std::size_t offset = 0;
};

constexpr auto file_signatures = std::to_array<FileSignature>({
    {"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull` to get the file."},
    {"/annex/objects/", "a git-annex pointer", "Run `git annex get` to get the file."},
    {"\x93NUMPY", "a NumPy array (.npy)", load_as_arrays},
    {"\x89HDF\r\n\x1A\n", "an HDF5 file, such as Keras saves", convert_it},
    {"GGUF", "a GGUF model", use_its_source},
    {"TFL3", "a TensorFlow Lite model", convert_it, 4},
    {"ET12", "an ExecuTorch program", use_its_source, 4},
    {"MATLAB ", "a MATLAB file", convert_it},
    {"PAR1", "a Parquet table", convert_it},
    {"ARROW1", "an Arrow table", convert_it},
    {"ustar", "a tar archive", "Unpack it first. If PyTorch 0.1 wrote it, load and save it once in Python.", 257},
    {"\x1F\x8B", "compressed with gzip", unpack_it},
    {"BZh", "compressed with bzip2", unpack_it},
    {"\xFD\x37zXZ\0"sv, "compressed with xz", unpack_it},
    {"\x28\xB5\x2F\xFD", "compressed with zstd", unpack_it},
    {"7z\xBC\xAF", "a 7-Zip archive", unpack_it},
    // A protocol buffer has no signature. This one begins with its schema_version, which is 1.
    {"\x08\x01\x12", "a TensorFlow SavedModel", convert_it},
});

/// The end of a record's name that gives an archive away.
constexpr auto record_signatures = std::to_array<FileSignature>({
    {"/archive_format", "a program of torch.export (.pt2)", "Load it as a model with fulgur::load_model(path)."},
    {"serialized_exported_program.json", "a program of an early torch.export (.pt2)",
     "Export it again with today's PyTorch, and load that as a model with fulgur::load_model(path)."},
    {"/.data/extern_modules", "an archive of torch.package", convert_it},
    {"model.weights.h5", "a Keras model", convert_it},
    {"[Content_Types].xml", "an office document", "Save a spreadsheet as CSV, and read that as a table."},
});

std::string_view text_in(std::string_view start) {
  if (start.starts_with("\xEF\xBB\xBF")) start.remove_prefix(3);
  return start.substr(std::min(start.find_first_not_of(" \t\r\n"), start.size()));
}

bool is_markup(std::string_view start, std::string_view tag) {
  return lowercase(text_in(start).substr(0, tag.size())) == tag;
}

/// A `ModelProto` begins with its small `ir_version`, which one of the fields 2 to 8 follows.
bool is_onnx(std::string_view start) {
  return start.size() > 2 && start[0] == '\x08' && start[1] >= 2 && start[1] < 64 &&
         "\x12\x1A\x22\x28\x32\x3A\x42"sv.find(start[2]) != std::string_view::npos;
}

/// A map of up to 15 entries, whose first key is a short word.
bool is_message_pack(std::string_view start) {
  const auto byte = [&](std::size_t index) { return static_cast<unsigned char>(start[index]); };
  return start.size() > 2 && byte(0) > 0x80 && byte(0) < 0x90 && byte(1) > 0xA0 && byte(1) < 0xC0 &&
         std::isalpha(byte(2)) != 0;
}

[[noreturn]] void refuse_as(std::string_view format, std::string_view remedy) { fail("it is {}. {}", format, remedy); }

}  // namespace

std::string start_of(Input& input) {
  std::string start = input.read(std::min<std::uint64_t>(input.size(), 264));
  input.seek(0);
  return start;
}

// A safetensors file may begin with the same byte, as part of a length that has zeros.
bool is_json_object(std::string_view start) {
  return text_in(start).starts_with('{') && start.find('\0') == std::string_view::npos;
}

void refuse_other_format(std::string_view start) {
  for (const auto& [bytes, format, remedy, offset] : file_signatures) {
    if (start.substr(std::min(offset, start.size())).starts_with(bytes)) refuse_as(format, remedy);
  }
  if (is_markup(start, "<!doctype html") || is_markup(start, "<html")) refuse_as("an HTML page", download_it);
  if (is_markup(start, "<?xml")) refuse_as("XML, such as a server's error message", download_it);
  if (is_json_object(start)) refuse_as("JSON", "Name a file of tensors.");
  if (is_onnx(start)) refuse_as("an ONNX model", use_its_source);
  if (is_message_pack(start)) refuse_as("MessagePack, such as Flax saves", convert_it);
  if (start.size() > 14 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)
    refuse_as("a plain pickle, as pickle.dump and joblib write", convert_it);
  fail("it starts with {:?}, and so is not a file of torch.save or safetensors. Check the path, or fetch it again.",
       start.substr(0, 40));
}

void refuse_other_archive(Input& input) {
  const ZipReader zip(input, ZipReader::Names::Whole);
  const auto names = std::views::keys(zip.records());
  const auto ending_in = [](std::string_view end) {
    return [end](const std::string& name) { return name.ends_with(end); };
  };
  for (const FileSignature& known : record_signatures) {
    if (std::ranges::any_of(names, ending_in(known.bytes))) refuse_as(known.format, known.remedy);
  }
  if (!names.empty() && std::ranges::all_of(names, ending_in(".npy")))
    refuse_as("an archive of NumPy arrays (.npz)", load_as_arrays);
  for (const std::string_view own : {"/data.pkl", "/byteorder", "/data/0"}) {
    if (std::ranges::any_of(names, ending_in(own))) return;
  }
  refuse_as("a zip archive that torch.save didn't write", unpack_it);
}

}  // namespace fulgur::detail
