// A test double for the part of libfranka that the example uses: seven decoupled joints under a constant load.
// The "address" names what happens after 1 s: "push", "interrupt", "disconnect", or nothing.
#pragma once
#include <array>
#include <cmath>
#include <csignal>
#include <functional>
#include <string>

#include "exception.h"
#include "lowpass_filter.h"

namespace franka {

struct RobotState {
  std::array<double, 7> q{}, dq{}, tau_J_d{};
};

struct Duration {
  double seconds;
  double toSec() const { return seconds; }
};

struct Torques {
  Torques(const std::array<double, 7> &torques) : tau(torques) {}
  std::array<double, 7> tau;
  bool is_last = false;
};

inline Torques MotionFinished(Torques command) { return command.is_last = true, command; }

struct Robot {
  explicit Robot(const std::string &address) : event(address) {}

  void control(std::function<Torques(const RobotState &, Duration)> callback, bool, double cutoff_hz) {
    if (cutoff_hz < kMaxCutoffFrequency) throw Exception("the command filter is on");
    RobotState state;
    for (int tick = 0; tick < 30000; tick++) {
      if (tick == 1000 && event == "interrupt") std::raise(SIGINT);
      if (tick == 1000 && event == "disconnect") throw Exception("the connection is lost");
      const double push = event == "push" && tick > 1000 && tick < 1300 ? 20 : 0;
      const Torques command = callback(state, Duration{tick ? 1e-3 : 0});
      for (int joint = 0; joint < 7; joint++) {
        if (command.is_last && std::abs(state.dq[joint]) > 0.05) throw Exception("reflex: still moving");
        if (!(std::abs(command.tau[joint] - state.tau_J_d[joint]) < 1)) throw Exception("reflex: torque rate");
        state.dq[joint] += 1e-3 * (command.tau[joint] + push - 1 - 0.3 * state.dq[joint]) / 0.5;
        state.q[joint] += 1e-3 * state.dq[joint];
      }
      if (command.is_last) return;
      state.tau_J_d = command.tau;
    }
    throw Exception("the motion never ended");
  }

  std::string event;
};

}  // namespace franka
