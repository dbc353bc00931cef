"""Logs of ROS messages: bags, and the CSV that the echo commands print."""
