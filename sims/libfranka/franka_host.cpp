// A Franka under libfranka, with no Python. It moves every joint by 0.2 rad and back, five times, and learns.
// Clear the space around the arm first, and hold the user stop. It has not been run on hardware.
//
//   cmacrt export --config fr3.yaml --out lib
//   cmake -S sims/libfranka -B build -DCMAKE_PREFIX_PATH="$PWD/lib" && cmake --build build
//   build/franka_host ROBOT_ADDRESS lib/state.bin
#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <memory>
#include <vector>

#include <cmacrt.h>
#include <franka/exception.h>
#include <franka/lowpass_filter.h>
#include <franka/robot.h>

static_assert(CMACRT_JOINTS == 7 && CMACRT_RATE_HZ == 1000, "export the library from a Franka's config");

namespace {

using Joints = std::array<double, CMACRT_JOINTS>;

constexpr int kCycleCount = 5;
constexpr double kDistance = 0.2;      // rad
constexpr double kMoveTime = 2.0;      // s, each way
constexpr double kRestVelocity = 0.02; // rad/s
constexpr double kStopTimeout = 2.0;   // s

volatile std::sig_atomic_t is_interrupted = 0;

class Session {
 public:
  explicit Session(cmacrt *controller) : controller_(controller), errors_(kCycleCount) {}

  // libfranka's 1 kHz callback. It must not allocate, print or wait.
  franka::Torques operator()(const franka::RobotState &state, franka::Duration period) {
    const double dt = period.toSec();  // 0 in the first call, which cmacrt takes for one period
    if (dt == 0) {
      start_ = state.q;
      cmacrt_reset(controller_, state.tau_J_d.data());
    }
    time_ += dt;
    if (!is_stopping_) send_next_move();

    // tau_J_d is the last command that the robot took, without gravity.
    Joints tau{};
    const int status = cmacrt_step_with(controller_, state.q.data(), state.dq.data(), nullptr, nullptr, nullptr,
                                        tau.data(), nullptr, state.tau_J_d.data(), dt);
    if (status != CMACRT_OK) status_ = status;
    if (!is_stopping_) {
      add_error(state.q);
      return tau;
    }

    // Ending the motion while the arm moves triggers a reflex, so keep stepping while cmacrt brakes it.
    stop_time_ += dt;
    const auto is_slow = [](double velocity) { return std::abs(velocity) < kRestVelocity; };
    const bool is_at_rest = std::all_of(state.dq.begin(), state.dq.end(), is_slow);
    return is_at_rest || stop_time_ > kStopTimeout ? franka::MotionFinished(franka::Torques(tau)) : tau;
  }

  int get_status() const { return status_; }

  void print_errors() const {
    for (int cycle = 0; cycle < kCycleCount && errors_[cycle].count > 0; cycle++)
      std::printf("cycle %d: %.3f mrad\n", cycle + 1, 1e3 * std::sqrt(errors_[cycle].sum / errors_[cycle].count));
  }

 private:
  struct SquaredErrors {
    double sum = 0;
    int count = 0;
  };

  void send_next_move() {
    const bool is_due = time_ >= move_count_ * kMoveTime;
    if (is_interrupted || status_ != CMACRT_OK || (is_due && move_count_ == 2 * kCycleCount)) {
      is_stopping_ = true;
      cmacrt_stop_reference(controller_);
    } else if (is_due) {
      Joints target = start_;
      for (double &position : target) position += move_count_ % 2 == 0 ? kDistance : 0;
      status_ = cmacrt_set_trajectory(controller_, 1, &kMoveTime, target.data());
      move_count_++;
    }
  }

  void add_error(const Joints &q) {
    const cmacrt_reference reference = cmacrt_get_reference(controller_);
    SquaredErrors &errors = errors_[(move_count_ - 1) / 2];
    for (int joint = 0; joint < CMACRT_JOINTS; joint++) errors.sum += std::pow(reference.q[joint] - q[joint], 2);
    errors.count += CMACRT_JOINTS;
  }

  cmacrt *controller_;
  std::vector<SquaredErrors> errors_;  // for each cycle
  Joints start_{};
  double time_ = 0, stop_time_ = 0;  // s
  int move_count_ = 0, status_ = CMACRT_OK;
  bool is_stopping_ = false;
};

}  // namespace

int main(int argc, char **argv) {
  if (argc != 3) return std::fprintf(stderr, "usage: franka_host ROBOT_ADDRESS STATE_FILE\n"), 2;
  const std::unique_ptr<cmacrt, decltype(&cmacrt_close)> controller(cmacrt_open(argv[2]), cmacrt_close);
  if (!controller) return std::fprintf(stderr, "%s\n", cmacrt_error()), 1;
  for (int signal_number : {SIGINT, SIGTERM}) std::signal(signal_number, [](int) { is_interrupted = 1; });

  Session session(controller.get());
  bool has_failed = false;
  try {
    franka::Robot robot(argv[1]);  // It requires a real-time kernel.
    // The default 100 Hz filter on commands would double the final error. cmacrt limits the torque rate itself.
    robot.control([&](const franka::RobotState &state, franka::Duration period) { return session(state, period); },
                  /*limit_rate=*/false, franka::kMaxCutoffFrequency);
  } catch (const franka::Exception &error) {  // a reflex or a lost connection: the robot has stopped itself
    std::fprintf(stderr, "%s\n", error.what());
    has_failed = true;
  }
  session.print_errors();
  if (session.get_status() != CMACRT_OK) {
    std::fprintf(stderr, "stopped: %s\n", cmacrt_status_text(session.get_status()));
    has_failed = true;
  }
  if (cmacrt_save(controller.get(), argv[2])) return std::fprintf(stderr, "%s\n", cmacrt_error()), 1;
  return has_failed ? 1 : 0;
}
