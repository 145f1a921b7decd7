#pragma once

#include <string>
#include <vector>

namespace fulgur::tool {

struct Tick {
  /// From 0 to 1.
  double place;
  std::string label;
};

/// Maps a range of finite numbers to places from 0 to 1.
class Axis {
 public:
  enum class Scale { Linear, Log, Whole };

  Axis(double low, double high, Scale scale);

  double place(double number) const;

  /// Round numbers within the range; about `count` of them.
  std::vector<Tick> ticks(int count) const;

  bool is_log() const { return scale_ == Scale::Log; }

 private:
  double warped(double number) const;

  double low_;
  double high_;
  Scale scale_;
};

}  // namespace fulgur::tool
