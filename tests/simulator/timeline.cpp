#include "simulator/timeline.h"

#include <algorithm>
#include <thread>

#include <c10/util/Exception.h>

#include "simulator/graph.h"
#include "simulator/pinned_memory.h"

constinit fulgur::simulator::Controls fulgur_simulator_controls;

namespace fulgur::simulator {

void Clock::join(const Clock& other) { std::ranges::transform(ticks, other.ticks, ticks.begin(), std::ranges::max); }

bool Clock::covers(const Clock& other) const { return std::ranges::equal(ticks, other.ticks, std::greater_equal()); }

void Timeline::launch(int stream) {
  before_launch(stream);
  if (!is_capturing(stream)) ++fulgur_simulator_controls.launches;
  make_wait(stream, host_);
  ++streams_.at(stream).ticks.at(stream);
}

void Timeline::access(Usage& usage, bool writes, int stream, std::string_view op) const {
  const Clock& now = of(stream);
  if (!now.covers(usage.written) || (writes && !now.covers(usage.read))) {
    fault(c10::str(op, writes ? " writes" : " reads", " memory that another stream ",
                   now.covers(usage.written) ? "reads" : "writes", ", and no event orders the two."));
  }
  (writes ? usage.written : usage.read).ticks.at(stream) = now.ticks.at(stream);
}

void Timeline::host_waits(const Clock& point, const std::string& why) {
  forbid_in_capture(why);
  ++fulgur_simulator_controls.waits;
  ++waits_[why];
  TORCH_CHECK(!fulgur_simulator_controls.forbids_waiting, "called a synchronizing operation: ", why);
  while (is_stalled(point)) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  host_learns(point);
}

bool Timeline::query(const Clock& point) {
  const bool is_past = host_.covers(point) || (queried_.covers(point) && !is_stalled(point));
  queried_.join(point);
  if (is_past) host_learns(point);
  return is_past;
}

void Timeline::stall(int stream, const std::atomic<bool>& released) { stalls_.push_back({of(stream), &released}); }

bool Timeline::is_stalled(const Clock& point) const {
  return std::ranges::any_of(stalls_, [&](const Stall& one) { return point.covers(one.point) && !*one.released; });
}

void Timeline::host_learns(const Clock& point) {
  host_.join(point);
  protect_pinned_memory();
}

// Neither is ever destroyed, since tensors may be freed until the process's very end.
std::unique_lock<std::recursive_mutex> lock() {
  static auto* const mutex = new std::recursive_mutex;
  return std::unique_lock(*mutex);
}

Timeline& timeline() {
  static auto* const one = new Timeline;
  return *one;
}

}  // namespace fulgur::simulator
