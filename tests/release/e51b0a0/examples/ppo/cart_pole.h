#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

/// A pole on a cart, after Barto, Sutton and Anderson (1983). Each step that it stays up is worth 1.
struct CartPole {
  static constexpr std::int64_t most_steps = 500;
  static constexpr double gravity = 9.8, total_mass = 1.1, pole_mass = 0.1, half_length = 0.5, force = 10,
                          seconds = 0.02;

  void push(bool right) {
    const double sine = std::sin(angle);
    const double cosine = std::cos(angle);
    const double thrust = ((right ? force : -force) + pole_mass * half_length * spin * spin * sine) / total_mass;
    const double torque =
        (gravity * sine - cosine * thrust) / (half_length * (4.0 / 3 - pole_mass * cosine * cosine / total_mass));
    position += seconds * speed;
    speed += seconds * (thrust - pole_mass * half_length * torque * cosine / total_mass);
    angle += seconds * spin;
    spin += seconds * torque;
    ++steps;
  }

  bool has_fallen() const { return std::abs(position) > 2.4 || std::abs(angle) > 12 * std::numbers::pi / 180; }
  bool is_over() const { return has_fallen() || steps == most_steps; }

  double position = 0;
  double speed = 0;
  double angle = 0;
  double spin = 0;
  std::int64_t steps = 0;
};
