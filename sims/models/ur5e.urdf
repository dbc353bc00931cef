<?xml version="1.0"?>
<!--
  The Universal Robots UR5e, with its own joint angles. Kinematics, limits and link parameters are the values that
  Universal Robots publishes in Universal_Robots_ROS2_Description (config/ur5e, December 2026), with its frames and
  names. base_link is rotated by 180 degrees about z from the base frame of UR's controller.
-->
<robot name="ur5e">
  <link name="base_link" />
  <joint name="shoulder_pan_joint" type="revolute">
    <parent link="base_link" />
    <child link="shoulder_link" />
    <origin xyz="0 0 0.1625" rpy="0 0 3.14159265359" />
    <axis xyz="0 0 1" />
    <limit lower="-6.2832" upper="6.2832" effort="150" velocity="3.1416" />
  </joint>
  <link name="shoulder_link">
    <inertial>
      <origin xyz="0 -0.00193 -0.02561" />
      <mass value="3.761" />
      <inertia ixx="0.0070021" ixy="0.00001053" ixz="0.00000073" iyy="0.00657286" iyz="-0.00049994" izz="0.00648091" />
    </inertial>
  </link>
  <joint name="shoulder_lift_joint" type="revolute">
    <parent link="shoulder_link" />
    <child link="upper_arm_link" />
    <origin xyz="0 0 0" rpy="1.570796326795 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="-6.2832" upper="6.2832" effort="150" velocity="3.1416" />
  </joint>
  <link name="upper_arm_link">
    <inertial>
      <origin xyz="-0.2125 0 0.11336" />
      <mass value="8.058" />
      <inertia ixx="0.01505885" ixy="-0.000054" ixz="0.00000563" iyy="0.33388086" iyz="-0.00000181" izz="0.33247207" />
    </inertial>
  </link>
  <joint name="elbow_joint" type="revolute">
    <parent link="upper_arm_link" />
    <child link="forearm_link" />
    <origin xyz="-0.425 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="-3.1416" upper="3.1416" effort="150" velocity="3.1416" />
  </joint>
  <link name="forearm_link">
    <inertial>
      <origin xyz="-0.2422 0 0.0265" />
      <mass value="2.846" />
      <inertia ixx="0.00399632" ixy="-0.00001365" ixz="0.00137272" iyy="0.07879254" iyz="-0.0000066" izz="0.0784851" />
    </inertial>
  </link>
  <joint name="wrist_1_joint" type="revolute">
    <parent link="forearm_link" />
    <child link="wrist_1_link" />
    <origin xyz="-0.3922 0 0.1333" />
    <axis xyz="0 0 1" />
    <limit lower="-6.2832" upper="6.2832" effort="28" velocity="3.1416" />
  </joint>
  <link name="wrist_1_link">
    <inertial>
      <origin xyz="0 -0.01634 -0.0018" />
      <mass value="1.37" />
      <inertia ixx="0.00165491" ixy="0.00000438" ixz="-0.00000282" iyy="0.00126279" iyz="-0.00010157" izz="0.00135962" />
    </inertial>
  </link>
  <joint name="wrist_2_joint" type="revolute">
    <parent link="wrist_1_link" />
    <child link="wrist_2_link" />
    <origin xyz="0 -0.0997 0" rpy="1.570796326795 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="-6.2832" upper="6.2832" effort="28" velocity="3.1416" />
  </joint>
  <link name="wrist_2_link">
    <inertial>
      <origin xyz="0 0.01634 -0.0018" />
      <mass value="1.3" />
      <inertia ixx="0.00135617" ixy="0.00000444" ixz="0.00000274" iyy="0.00096614" iyz="0.00005048" izz="0.00127827" />
    </inertial>
  </link>
  <joint name="wrist_3_joint" type="revolute">
    <parent link="wrist_2_link" />
    <child link="wrist_3_link" />
    <origin xyz="0 0.0996 0" rpy="-1.570796326795 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="-6.2832" upper="6.2832" effort="28" velocity="3.1416" />
  </joint>
  <link name="wrist_3_link">
    <inertial>
      <origin xyz="0 0 -0.001159" />
      <mass value="0.365" />
      <inertia ixx="0.00018694" ixy="0.00000006" ixz="-0.00000017" iyy="0.00018908" iyz="-0.00000092" izz="0.00025756" />
    </inertial>
  </link>
  <joint name="tool0_joint" type="fixed">
    <parent link="wrist_3_link" />
    <child link="tool0" />
    <origin xyz="0 0 0" />
  </joint>
  <link name="tool0" />
</robot>
