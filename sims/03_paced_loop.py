"""The paced loop: `cmacrt.run` keeps time, and on any exit stops the robot and saves. Try Ctrl-C."""

import numpy as np

import cmacrt

controller = cmacrt.Controller.from_config("two_link.yaml")
dt = 1 / controller.config.controller.rate_hz
errors = []


class Pendulums:
    """A stand-in for your robot's driver."""

    lockstep = True  # Time advances only in `write`. A real robot's driver omits this.
    q, qd = np.zeros(2), np.zeros(2)

    def read(self):
        return self.q, self.qd

    def write(self, tau):
        self.qd = self.qd + dt * (tau - [3, 1] * np.cos(self.q)) / [0.2, 0.05]
        self.q = self.q + dt * self.qd

    def stop(self):
        self.qd = np.zeros(2)


def get_reference(time_s):
    amplitude, omega = np.array([0.2, -0.1]), 2 * np.pi
    q_ref = amplitude * (1 - np.cos(omega * time_s))
    errors.append(q_ref - robot.q)
    return q_ref, amplitude * omega * np.sin(omega * time_s), amplitude * omega**2 * np.cos(omega * time_s)


robot = Pendulums()
pacing = cmacrt.run(robot, controller, get_reference, duration_s=3, save="paced.cmac")

for cycle, cycle_errors in enumerate(np.array_split(errors, 3)):
    print(f"cycle {cycle + 1}: {1e3 * np.sqrt(np.mean(np.square(cycle_errors))):.3f} mrad")
print(f"{pacing.missed} deadlines missed; 99% of wake-ups were within {pacing.lateness_us.p99:.1f} µs")
