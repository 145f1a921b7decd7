#include "loggers/event_file.h"

#include <algorithm>
#include <bit>
#include <fstream>
#include <unistd.h>
#include <utility>

#include <boost/crc.hpp>

#include "base/checksum.h"
#include "base/clock.h"
#include "base/input.h"
#include "base/messages.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

// Field numbers, by message.
namespace event {
constexpr int wall_time = 1, step = 2, file_version = 3, summary = 5, session_log = 7;
}
namespace session_log {
constexpr int status = 1;
}

constexpr int status_start = 1;
constexpr std::string_view stem = "events.out.tfevents.";
constexpr std::string_view own_ending = ".fulgur";

/// A record is a length, its checksum, the content, and its checksum.
constexpr std::uint64_t framing_bytes = 16;

std::uint32_t masked_checksum(const void* bytes, std::size_t size) {
  constexpr std::uint32_t castagnoli = 0x1EDC6F41;
  return std::rotr<std::uint32_t>(boost::crc<32, castagnoli, ~0U, ~0U, true, true>(bytes, size), 15) + 0xA282EAD8U;
}

/// The name has the time, but sorts last also after a start within the same second, or on a clock that is behind.
std::string next_name(const fs::path& folder) {
  auto seconds = static_cast<std::int64_t>(wall_time());
  for (const fs::path& file : event_files(folder)) {
    const std::string name = file.filename();
    if (!name.starts_with(stem)) continue;
    const auto earlier = parse_number<std::uint32_t>(split(std::string_view(name).substr(stem.size()), '.').front());
    seconds = std::max(seconds, std::int64_t{earlier.value_or(0)} + 1);
  }
  return text("{}{:010}.{}{}", stem, seconds, ::getpid(), own_ending);
}

bool starts_with(const fs::path& file, const EventFile::Mark& mark) {
  std::ifstream in(file, std::ios::binary);
  std::uint32_t checksum = 0;
  std::string block;
  for (std::int64_t left = mark.bytes; left > 0; left -= std::ssize(block)) {
    block.resize(std::min<std::int64_t>(left, 1 << 16));
    if (!in.read(block.data(), std::ssize(block))) return false;
    checksum = crc32_of(block, checksum);
  }
  return mark.bytes > 0 && std::cmp_equal(checksum, mark.checksum);
}

fs::path superseded_name(const fs::path& folder) {
  return first_free([&](int number) { return folder / text("events.superseded_{}", number); });
}

}  // namespace

EventFile::EventFile(const fs::path& folder)
    : written_{.file = next_name(folder)}, file_(folder / written_.file, OutputFile::Start::Empty) {
  write(Message().string(event::file_version, "brain.Event:2"));
}

void EventFile::append(const Message& summary, std::int64_t step) {
  write(Message().integer(event::step, step).message(event::summary, summary));
  written_.highest_step = std::max(written_.highest_step, step);
}

EventFile::Mark EventFile::mark() {
  file_.put_back();
  file_.sync();
  return written_;
}

bool EventFile::reaches(const fs::path& folder, const Mark& mark) {
  return std::ranges::count(event_files(folder), folder / mark.file) > 0 && starts_with(folder / mark.file, mark);
}

std::unique_ptr<EventFile> EventFile::resume(const fs::path& origin, const Mark& mark, const fs::path& folder) {
  const fs::path marked = origin / mark.file;
  if (origin != folder) {
    for (const fs::path& file : event_files(origin)) {
      if (file <= marked) fs::copy_file(file, folder / file.filename());
    }
    fs::resize_file(folder / mark.file, mark.bytes);
  } else {
    if (std::cmp_greater(fs::file_size(marked), mark.bytes)) {
      fs::copy_file(marked, superseded_name(folder));
      fs::resize_file(marked, mark.bytes);
    }
    for (const fs::path& file : event_files(folder)) {
      if (file > marked && file.extension() == own_ending) fs::rename(file, superseded_name(folder));
    }
  }
  auto events = std::make_unique<EventFile>(folder);
  events->written_.highest_step = mark.highest_step;
  if (mark.highest_step == INT64_MAX) return events;
  // A TensorBoard that is already running is to forget the later steps. It takes the first start that it reads for that
  // of the run, and only later ones for restarts.
  Message start;
  start.integer(event::step, mark.highest_step + 1);
  start.message(event::session_log, Message().integer(session_log::status, status_start));
  events->write(start);
  events->write(start);
  return events;
}

void EventFile::write(Message event) {
  const std::string& content = event.float64(event::wall_time, wall_time()).bytes();
  const std::uint64_t size = content.size();
  std::string record;
  append_bytes(record, size, masked_checksum(&size, sizeof size));
  record += content;
  append_bytes(record, masked_checksum(content.data(), size));
  file_.put_back();
  file_.write(record);
  written_.bytes += std::ssize(record);
  written_.checksum = crc32_of(record, static_cast<std::uint32_t>(written_.checksum));
}

std::vector<fs::path> event_files(const fs::path& folder) {
  std::vector<fs::path> files;
  if (!fs::is_directory(folder)) return files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const bool is_named_so = entry.path().filename().string().find("tfevents") != std::string::npos;
    if (is_named_so && entry.is_regular_file()) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

bool read_summaries(const fs::path& file, const std::function<void(std::string_view, std::int64_t)>& visit,
                    std::uint64_t* position) {
  std::ifstream stream(file, std::ios::binary);
  require(stream.is_open(), "Could not read {:?}. Check its permissions.", file.string());
  Input in(stream);
  if (position) in.seek(*position);
  while (in.size() - in.position() >= framing_bytes) {
    const std::uint64_t room = in.size() - in.position() - framing_bytes;
    const auto size = in.read<std::uint64_t>();
    if (in.read<std::uint32_t>() != masked_checksum(&size, sizeof size)) return false;
    if (size > room) break;
    const std::string content = in.read(size);
    if (in.read<std::uint32_t>() != masked_checksum(content.data(), size)) return false;

    std::int64_t step = 0;
    std::string_view summary;
    for (std::string_view rest = content; const auto field = take_field(rest);) {
      if (field->number == event::step) step = static_cast<std::int64_t>(field->integer);
      if (field->number == event::summary) summary = field->bytes;
    }
    if (!summary.empty()) visit(summary, step);
    if (position) *position = in.position();
  }
  return true;
}

}  // namespace fulgur::detail
