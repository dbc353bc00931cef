<?xml version="1.0"?>
<!--
  A UR5e that points straight up with every joint at 0, when all link frames are parallel to the base frame.
  Subtract 90 degrees from joints 2 and 4 for UR's angles, which ur5e.urdf uses. Kinematics, limits and link
  parameters are the values that Universal Robots publishes in Universal_Robots_ROS2_Description (config/ur5e,
  December 2026).
-->
<robot name="six_joint">
  <link name="link0" />
  <joint name="joint1" type="revolute">
    <parent link="link0" />
    <child link="link1" />
    <origin xyz="0 0 0.1625" />
    <axis xyz="0 0 1" />
    <limit lower="-6.2832" upper="6.2832" effort="150" velocity="3.1416" />
  </joint>
  <link name="link1">
    <inertial>
      <origin xyz="0 0.00193 -0.02561" />
      <mass value="3.761" />
      <inertia ixx="0.0070021" ixy="0.00001053" ixz="-0.00000073" iyy="0.00657286" iyz="0.00049994" izz="0.00648091" />
    </inertial>
  </link>
  <joint name="joint2" type="revolute">
    <parent link="link1" />
    <child link="link2" />
    <origin xyz="0 0.135 0" />
    <axis xyz="0 1 0" />
    <limit lower="-6.2832" upper="6.2832" effort="150" velocity="3.1416" />
  </joint>
  <link name="link2">
    <inertial>
      <origin xyz="0 -0.02164 0.2125" />
      <mass value="8.058" />
      <inertia ixx="0.33388086" ixy="0.00000181" ixz="-0.000054" iyy="0.33247207" iyz="-0.00000563" izz="0.01505885" />
    </inertial>
  </link>
  <joint name="joint3" type="revolute">
    <parent link="link2" />
    <child link="link3" />
    <origin xyz="0 -0.125 0.425" />
    <axis xyz="0 1 0" />
    <limit lower="-3.1416" upper="3.1416" effort="150" velocity="3.1416" />
  </joint>
  <link name="link3">
    <inertial>
      <origin xyz="0 0.0165 0.2422" />
      <mass value="2.846" />
      <inertia ixx="0.07879254" ixy="0.0000066" ixz="-0.00001365" iyy="0.0784851" iyz="-0.00137272" izz="0.00399632" />
    </inertial>
  </link>
  <joint name="joint4" type="revolute">
    <parent link="link3" />
    <child link="link4" />
    <origin xyz="0 0 0.3922" />
    <axis xyz="0 1 0" />
    <limit lower="-6.2832" upper="6.2832" effort="28" velocity="3.1416" />
  </joint>
  <link name="link4">
    <inertial>
      <origin xyz="0 0.1215 0.01634" />
      <mass value="1.37" />
      <inertia ixx="0.00165491" ixy="-0.00000282" ixz="-0.00000438" iyy="0.00135962" iyz="0.00010157" izz="0.00126279" />
    </inertial>
  </link>
  <joint name="joint5" type="revolute">
    <parent link="link4" />
    <child link="link5" />
    <origin xyz="0 0.1233 0" />
    <axis xyz="0 0 1" />
    <limit lower="-6.2832" upper="6.2832" effort="28" velocity="3.1416" />
  </joint>
  <link name="link5">
    <inertial>
      <origin xyz="0 0.01634 0.0979" />
      <mass value="1.3" />
      <inertia ixx="0.00135617" ixy="0.00000444" ixz="0.00000274" iyy="0.00096614" iyz="0.00005048" izz="0.00127827" />
    </inertial>
  </link>
  <joint name="joint6" type="revolute">
    <parent link="link5" />
    <child link="link6" />
    <origin xyz="0 0 0.0997" />
    <axis xyz="0 1 0" />
    <limit lower="-6.2832" upper="6.2832" effort="28" velocity="3.1416" />
  </joint>
  <link name="link6">
    <inertial>
      <origin xyz="0 0.098441 0" />
      <mass value="0.365" />
      <inertia ixx="0.00018694" ixy="-0.00000017" ixz="-0.00000006" iyy="0.00025756" iyz="0.00000092" izz="0.00018908" />
    </inertial>
  </link>
  <joint name="flange_joint" type="fixed">
    <parent link="link6" />
    <child link="flange" />
    <origin xyz="0 0.0996 0" rpy="-1.570796326795 0 0" />
  </joint>
  <link name="flange" />
</robot>
