"""Draw the arm, in a window or into an image."""

import time
from contextlib import closing

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from cmacrt.config import Config
from cmacrt.errors import CmacrtError
from cmacrt.sim.body import make_body_urdf
from cmacrt.sim.bullet import World, pb, suppress_native_output
from cmacrt.sim.curves import Array, get_home_pose
from cmacrt.sim.models import load_nominal_model, read_arm_urdf
from cmacrt.sim.visuals import add_visuals

_FRAME_PERIOD_S = 1 / 60
_YAW_DEGREES, _PITCH_DEGREES = 35, -18
_WALL_HALF_EXTENTS = [0.3, 0.3, 0.002]  # m


class Viewer:
    """A pybullet world that only displays the arm. It starts at the home pose."""

    def __init__(self, config: Config, *, gui: bool = False) -> None:
        urdf = read_arm_urdf(config)
        self._model = model = load_nominal_model(config, urdf)
        robot = make_body_urdf(model)
        add_visuals(robot, model, urdf)
        self._world = world = World(gui)
        world.load_body(robot, model.gravity)
        self._wall_body: int | None = None
        self._start_time: float | None = None
        self._next_frame_s = 0.0
        self._set_pose(get_home_pose(config))
        links = pb.getLinkStates(world.body, range(model.body_count), 0, 1, world.client)
        _, _, _, _, tool_origin, tool_quaternion = links[world.body_indices.index(model.tool_body)]
        tool = Rotation.from_quat(tool_quaternion).as_matrix() @ model.tool_position + tool_origin
        points = np.array([(0, 0, 0), tool, *(link[4] for link in links)])
        self._center = ((points.min(0) + points.max(0)) / 2).tolist()
        self._distance = 2.3 * float(np.linalg.norm(np.ptp(points, axis=0))) + 0.3  # m, for a 30° field of view
        if gui:
            pb.configureDebugVisualizer(pb.COV_ENABLE_GUI, 0, physicsClientId=world.client)
            pb.resetDebugVisualizerCamera(self._distance / 2, _YAW_DEGREES, _PITCH_DEGREES, self._center, world.client)

    def show_in_real_time(self, q: Array, time_s: float) -> None:
        """If a frame is due at the simulated `time_s`, wait for the clock to reach it, and show the pose `q`."""
        if time_s < self._next_frame_s:
            return
        self._next_frame_s = time_s + _FRAME_PERIOD_S
        self._start_time = self._start_time or time.monotonic() - time_s
        time.sleep(max(self._start_time + time_s - time.monotonic(), 0))
        try:
            self._set_pose(q)
        except pb.error:
            raise CmacrtError("the simulator's window was closed") from None

    def show_wall(self, point: Array, normal: Array) -> None:
        self.hide_wall()
        client = self._world.client
        self._wall_body = pb.createMultiBody(
            baseVisualShapeIndex=pb.createVisualShape(
                pb.GEOM_BOX, halfExtents=_WALL_HALF_EXTENTS, rgbaColor=[0.7, 0.6, 0.45, 0.7], physicsClientId=client
            ),
            basePosition=point.tolist(),
            baseOrientation=Rotation.align_vectors([normal], [[0, 0, 1]])[0].as_quat().tolist(),
            physicsClientId=client,
        )

    def hide_wall(self) -> None:
        if self._wall_body is not None:
            pb.removeBody(self._wall_body, self._world.client)
        self._wall_body = None

    def render(self, width: int, height: int) -> NDArray[np.uint8]:
        """Return an antialiased RGB image on white, (height, width, 3)."""
        view = pb.computeViewMatrixFromYawPitchRoll(self._center, self._distance, _YAW_DEGREES, _PITCH_DEGREES, 0, 2)
        projection = pb.computeProjectionMatrixFOV(30, width / height, self._distance / 10, self._distance * 10)
        with suppress_native_output():
            pixels = pb.getCameraImage(
                2 * width, 2 * height, view, projection, lightDirection=[2, -3, 4], physicsClientId=self._world.client
            )[2]
        return np.reshape(pixels, (height, 2, width, 2, 4))[..., :3].mean(axis=(1, 3)).astype(np.uint8)

    def close(self) -> None:
        self._world.close()

    def _set_pose(self, q: Array) -> None:
        model, world = self._model, self._world
        positions = model.multipliers * q[model.driver_indices] + model.offsets
        for joint_index, body in enumerate(world.body_indices):
            pb.resetJointState(world.body, joint_index, positions[body], 0, world.client)


def render_arm(config: Config, width: int = 480, height: int = 400) -> NDArray[np.uint8]:
    """Return an image of the arm at its home pose, drawn without a display."""
    with closing(Viewer(config)) as viewer:
        return viewer.render(width, height)
