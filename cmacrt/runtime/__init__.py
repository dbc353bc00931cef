"""The robot interface, the paced loop, its scheduling, and the control process."""
