"""What a tick reports. The numbers are part of the C interface and of recordings: add, but never renumber."""

from enum import IntEnum


class Code(IntEnum):
    """The status of a tick. Any but OK is a fault that stays until reset, except WRONG_LENGTH."""

    OK = 0
    BAD_READING = 1
    STALE_READING = 2
    BAD_REFERENCE = 3
    FOLLOWING_ERROR = 4
    BAD_FEEDFORWARD = 5
    BAD_DT = 6
    WRONG_LENGTH = 7
    COLLISION = 8


class Pause(IntEnum):
    """Why the present tick is not learned from."""

    NONE = 0
    FROZEN = 1
    FAULT = 2
    SAVING = 3
    SETTLING = 4
    BAD_READING = 5
    REFERENCE_JUMP = 6
    SATURATED = 7
    AT_A_JOINT_LIMIT = 8
    OSCILLATING = 9
    STANDING_STILL = 10
    BLOCKED = 11
    NEW_LOAD = 12  # only in version-1 recordings
    CONTACT = 13
    HAND_GUIDING = 14
