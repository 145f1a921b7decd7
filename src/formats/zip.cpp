// The field layouts are those of PKWARE's APPNOTE.TXT, section 4.3.

#include "formats/zip.h"

#include <algorithm>
#include <cerrno>
#include <zlib.h>

#include "base/checksum.h"
#include "base/messages.h"
#include "base/scope.h"
#include "storage/mapped_file.h"

namespace fulgur::detail {
namespace {

using U16 = std::uint16_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;

constexpr U32 local_header = 0x04034B50;
constexpr U32 directory_entry = 0x02014B50;
constexpr U32 directory_end = 0x06054B50;
constexpr U32 directory_end64 = 0x06064B50;
constexpr U32 end64_locator = 0x07064B50;
constexpr U16 zip64_field = 1;
/// In a 32-bit field: the number is in the Zip64 field.
constexpr U32 see_zip64 = 0xFFFFFFFF;
constexpr U64 end_size = 22;
constexpr U64 locator_size = 20;

void expect_signature(Input& input, U32 signature) {
  const U64 place = input.position();
  require(input.read<U32>() == signature, "its zip structure is damaged at byte {}.", place);
}

void skip(Input& input, U64 count) { input.seek(input.position() + count); }

/// Leaves `input` at the first entry of the directory, and returns how many there are.
U64 seek_directory(Input& input) {
  const U64 tail = input.size() - std::min<U64>(input.size(), end_size + 0xFFFF);
  input.seek(tail);
  const std::size_t found = input.read(input.size() - tail).rfind("PK\5\6");
  require(found != std::string::npos && tail + found + end_size <= input.size(),
          "it is truncated: the directory at the end of the zip archive is missing.");
  const U64 end = tail + found;

  input.seek(end - std::min(end, locator_size));
  if (input.read<U32>() == end64_locator) {
    skip(input, 4);
    input.seek(input.read<U64>());
    expect_signature(input, directory_end64);
    skip(input, 28);
    const auto count = input.read<U64>();
    skip(input, 8);
    input.seek(input.read<U64>());
    return count;
  }
  input.seek(end + 10);
  const auto count = input.read<U16>();
  skip(input, 4);
  const auto start = input.read<U32>();
  skip(input, 2);
  input.seek(start);
  return count;
}

}  // namespace

ZipReader::ZipReader(Input& input, Names names) : input_(input) {
  const U64 count = seek_directory(input);
  require(count <= max_zip_records, "it lists {} records, and the limit is {}.", count, max_zip_records);
  U64 unclaimed = input.size();
  for (U64 i = 0; i < count; ++i) {
    Record record = read_entry();
    if (names == Names::WithinFolder) record.name.erase(0, record.name.find('/') + 1);
    const U64 claimed = record.compressed ? record.stored_size : record.size;
    require(claimed <= unclaimed, "it is damaged: with {:?}, its records are larger than the file.", record.name);
    unclaimed -= claimed;
    has_checksums_ = has_checksums_ || record.crc != 0;
    const std::string name = record.name;
    require(records_.emplace(name, std::move(record)).second, "it is damaged: it has two records {:?}.", name);
  }
}

ZipReader::Record ZipReader::read_entry() {
  Record record{};
  expect_signature(input_, directory_entry);
  input_.read<std::array<char, 6>>();
  record.compressed = input_.read<U16>() != 0;
  input_.read<U32>();
  record.crc = input_.read<U32>();
  record.stored_size = input_.read<U32>();
  record.size = input_.read<U32>();
  const auto [name_size, extra_size, comment_size] = input_.read<std::array<U16, 3>>();
  input_.read<U64>();
  record.header = input_.read<U32>();
  record.name = input_.read(name_size);

  const U64 extra_end = input_.position() + extra_size;
  while (input_.position() + 4 <= extra_end) {
    const auto [kind, size] = input_.read<std::array<U16, 2>>();
    const U64 next = input_.position() + size;
    for (U64* field : {&record.size, &record.stored_size, &record.header}) {
      if (kind == zip64_field && *field == see_zip64) *field = input_.read<U64>();
    }
    input_.seek(next);
  }
  if (input_.position() != extra_end + comment_size) input_.seek(extra_end + comment_size);
  return record;
}

const ZipReader::Record* ZipReader::find(const std::string& name) const {
  const auto found = records_.find(name);
  if (found == records_.end()) return nullptr;
  require(!found->second.compressed,
          "its record {:?} is compressed, which torch.save never does. Load and save it once in Python.", name);
  return &found->second;
}

void ZipReader::seek_to(const Record& record) {
  input_.seek(record.header);
  expect_signature(input_, local_header);
  input_.read<std::array<char, 22>>();
  const auto [name_size, extra_size] = input_.read<std::array<U16, 2>>();
  skip(input_, U64{name_size} + extra_size);
}

void ZipReader::verify(const Record& record, std::string_view content) const {
  if (!has_checksums_) return;
  constexpr std::size_t piece = 4U << 20U;
  U32 checksum = 0;
  for (std::size_t start = 0; start < content.size(); start += piece) {
    checksum = crc32_of(content.substr(start, piece), checksum);
    if (input_.mapping) input_.mapping->has_read(std::min(piece, content.size() - start));
  }
  require(checksum == record.crc,
          "it is damaged: the checksum of record {:?} doesn't match. Use another copy, or an earlier checkpoint.",
          record.name);
}

std::string ZipReader::read(const Record& record) {
  seek_to(record);
  std::string content = input_.read(record.size);
  verify(record, content);
  return content;
}

void ZipReader::inflate(const Record& record, char* destination) {
  constexpr U64 piece = 1U << 20U;
  seek_to(record);
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw Unreadable(ENOMEM);
  const AtExit end([&] { ::inflateEnd(&stream); });
  stream.next_out = reinterpret_cast<Bytef*>(destination);
  std::string packed;
  int status = Z_OK;
  while (status == Z_OK) {
    if (stream.avail_in == 0) {
      packed = input_.read(std::min(piece, record.stored_size - stream.total_in));
      stream.next_in = reinterpret_cast<Bytef*>(packed.data());
      stream.avail_in = static_cast<uInt>(packed.size());
    }
    stream.avail_out = static_cast<uInt>(std::min(piece, record.size - stream.total_out));
    status = ::inflate(&stream, Z_NO_FLUSH);
  }
  require(status == Z_STREAM_END && stream.total_out == record.size,
          "its record {:?} is damaged, or is encrypted or packed with another method than deflate. Save it again.",
          record.name);
  verify(record, {destination, record.size});
}

void ZipWriter::add(const std::string& name, std::string_view content) {
  add_pieces(name, [&](const Sink& sink) { sink(content); });
}

// Sizes and offsets always go into Zip64 fields, so that large archives take no path of their own.
void ZipWriter::add_pieces(const std::string& name, const std::function<void(const Sink&)>& fill) {
  constexpr U16 version = 45;
  constexpr U16 first_of_january_1980 = 0x21;
  constexpr U16 padding_field = 0x4246;
  require(count_ < max_zip_records, "it has more than {} tensors, which is the limit. Keep many small tensors in one.",
          max_zip_records);
  const std::string path = folder_ + name;
  U64 size = 0;
  U32 checksum = 0;
  fill([&](std::string_view piece) {
    size += piece.size();
    if (!piece.empty()) checksum = crc32_of(piece, checksum);
  });
  std::string shared;
  append_bytes(shared, version, U16{0}, U16{0}, U16{0}, first_of_january_1980, checksum, see_zip64, see_zip64,
               static_cast<U16>(path.size()));

  append_bytes(directory_, directory_entry, version);
  directory_ += shared;
  append_bytes(directory_, U16{28}, U16{0}, U16{0}, U16{0}, U32{0}, see_zip64);
  directory_ += path;
  append_bytes(directory_, zip64_field, U16{24}, size, size, position_);
  ++count_;

  const auto padding = static_cast<U16>(-(position_ + 30 + path.size() + 24) % 64);
  std::string header;
  append_bytes(header, local_header);
  header += shared;
  append_bytes(header, static_cast<U16>(24 + padding));
  header += path;
  append_bytes(header, zip64_field, U16{16}, size, size, padding_field, padding);
  write(header.append(padding, '\0'));
  fill([&](std::string_view piece) { write(piece); });
}

void ZipWriter::finish() {
  const U64 size = directory_.size();
  append_bytes(directory_, directory_end64, U64{44}, U16{45}, U16{45}, U32{0}, U32{0}, count_, count_, size, position_);
  append_bytes(directory_, end64_locator, U32{0}, position_ + size, U32{1});
  append_bytes(directory_, directory_end, U16{0}, U16{0}, U16{0xFFFF}, U16{0xFFFF}, see_zip64, see_zip64, U16{0});
  write(directory_);
}

void ZipWriter::write(std::string_view bytes) {
  sink_(bytes);
  position_ += bytes.size();
}

}  // namespace fulgur::detail
