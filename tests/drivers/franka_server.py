"""franky-sim in lockstep with one client. The tests run it in a network namespace that has only loopback.

Usage: franka_server.py SCENARIO_JSON RESULT_FILE CLIENT_COMMAND...

It starts the client, and advances the simulation only once libfranka has sent a datagram and the client has computed
its next command, so that the machine's load cannot change a result. It exits with the client's status.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
import xml.etree.ElementTree as ET

import numpy as np
from franky_sim import SimulationServer
from franky_sim.franka_robot_protocol import BaseCommand, MoveStatus, RobotCommand
from franky_sim.mujoco_simulator import MujocoSimulator

ADDRESS = "127.0.0.1"
_SYNC_TIMEOUT_S = 0.3  # below libfranka's 1 s. The client sends nothing while it stops.


def create_simulator(scenario):
    simulator = MujocoSimulator()
    simulator.init()
    simulator.add_robot(initial_q=scenario["q"])
    for parent in list(simulator.scene.iter()):  # Meshes take seconds to load, and nothing collides.
        for child in [child for child in parent if child.tag == "mesh" or "mesh" in child.attrib]:
            parent.remove(child)
    hand = simulator.scene.find(".//body[@name='robot0_hand']")
    payload = ET.SubElement(hand, "body", pos="0 0 0.1")  # The robot's gravity compensation does not know it.
    ET.SubElement(payload, "inertial", pos="0 0 0", mass=str(scenario["payload_kg"]), diaginertia="1e-3 1e-3 1e-3")
    return simulator


def trigger_event(event, robot_server, client):
    if event == "push":
        robot = robot_server.robot
        robot.data.xfrc_applied[robot.model.body("robot0_hand").id, 1] = 150  # N
    elif event == "reflex":  # franky-sim has none, so send the response with which a robot reports one.
        motion_id = robot_server.current_motion_id
        BaseCommand.send_response(robot_server._tcp_socket, RobotCommand.kMove, motion_id, MoveStatus.kReflexAborted)
        robot_server.stop_motion(send_preemption_signal=False)
        robot_server.reset_current_motion_id()
    elif event == "disconnect":
        robot_server.reset_state()
    else:
        client.send_signal(signal.Signals[event])


def serve_client(server, scenario, client, sync_fd):
    """Returns what the robot saw: the commands and positions under torque control, and whether a stop was requested."""
    (robot_server,), commands, positions = server.robot_servers, [], []
    robot, stop_requests, stop_motion = robot_server.robot, [], robot_server.stop_motion
    robot_server.stop_motion = lambda **options: (stop_requests.append(not options), stop_motion(**options))
    drop_period, drop_count = scenario.get("drop", (1, 0))
    state_sent = answering = False
    while client.poll() is None:
        if not robot_server.current_motion_id:
            state_sent = answering = False
            server.run_once(False)
            time.sleep(0.002 if robot_server.tcp_connected else 0.02)
            continue
        tick = len(commands)
        if state_sent:
            tcp_socket, udp_socket = robot_server._tcp_socket, robot_server._FrankaServer__udp_socket
            # libfranka answers none of the first states of a motion.
            answering |= bool(
                select.select([udp_socket, tcp_socket], [], [], _SYNC_TIMEOUT_S if answering else 0.01)[0]
            )
            if answering and sync_fd in select.select([sync_fd, tcp_socket], [], [], _SYNC_TIMEOUT_S)[0]:
                os.read(sync_fd, 1024)
        if tick == scenario.get("event_tick"):
            trigger_event(scenario["event"], robot_server, client)
        robot_server.process_commands()
        server.sim.step()
        if robot_server.current_motion_id:  # Otherwise the torque is that of the robot's own position hold.
            commands.append(robot._tracked_state_components["tau_J_d"].get(robot._BaseRobot__prev_t))
            positions.append(robot.inner_state.q)
        if state_sent := tick % drop_period < drop_period - drop_count:
            robot_server.send_state()
        else:  # The protocol's message number is the robot's clock.
            robot_server._FrankaServer__message_id += 1
    return {"commands": commands, "positions": positions, "stop_requested": any(stop_requests)}


def main():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("refusing to run outside a network namespace that has only loopback")
    scenario, result_file, command = json.loads(sys.argv[1]), sys.argv[2], sys.argv[3:]
    os.mkfifo("sync.fifo")
    sync_fd = os.open("sync.fifo", os.O_RDWR)
    with SimulationServer(create_simulator(scenario), [ADDRESS]) as server, subprocess.Popen(command) as client:
        try:
            np.savez(result_file, **serve_client(server, scenario, client, sync_fd))
        finally:
            client.kill()
    sys.exit(client.returncode)


if __name__ == "__main__":
    main()
