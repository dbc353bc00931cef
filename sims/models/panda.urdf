<?xml version="1.0"?>
<!--
  The Franka Emika Panda. link7 includes the Franka Hand with Franka's default parameters (0.73 kg), and tcp is its
  fingertip frame. Kinematics and limits are those of franka_description 2.9.0 (robots/fer). Link parameters are
  those of Gaz, Cognetti, Oliva, Robuffo Giordano and De Luca, "Dynamic identification of the Franka Emika Panda
  robot with retrieval of feasible parameters using penalty-based optimization", IEEE Robotics and Automation
  Letters 4(4), 2019. Joint angles are Franka's. The link frames are not: with every joint at 0, they are parallel
  to the base frame.
-->
<robot name="panda">
  <link name="link0" />
  <joint name="joint1" type="revolute">
    <parent link="link0" />
    <child link="link1" />
    <origin xyz="0 0 0.14" />
    <axis xyz="0 0 1" />
    <limit lower="-2.8973" upper="2.8973" effort="87" velocity="2.175" />
  </joint>
  <link name="link1">
    <inertial>
      <origin xyz="0.003875 0.002081 0.14538" />
      <mass value="4.97068" />
      <inertia ixx="0.70337" ixy="-0.000139" ixz="0.006772" iyy="0.70661" iyz="0.019169" izz="0.009117" />
    </inertial>
  </link>
  <joint name="joint2" type="revolute">
    <parent link="link1" />
    <child link="link2" />
    <origin xyz="0 0 0.193" />
    <axis xyz="0 1 0" />
    <limit lower="-1.7628" upper="1.7628" effort="87" velocity="2.175" />
  </joint>
  <link name="link2">
    <inertial>
      <origin xyz="-0.003141 0.003495 0.02872" />
      <mass value="0.64693" />
      <inertia ixx="0.007962" ixy="0.010254" ixz="0.003925" iyy="0.025995" iyz="-0.000704" izz="0.02811" />
    </inertial>
  </link>
  <joint name="joint3" type="revolute">
    <parent link="link2" />
    <child link="link3" />
    <origin xyz="0 0 0.19" />
    <axis xyz="0 0 1" />
    <limit lower="-2.8973" upper="2.8973" effort="87" velocity="2.175" />
  </joint>
  <link name="link3">
    <inertial>
      <origin xyz="0.027518 0.039252 0.059498" />
      <mass value="3.2286" />
      <inertia ixx="0.037242" ixy="-0.004761" ixz="-0.011396" iyy="0.036155" iyz="-0.012805" izz="0.01083" />
    </inertial>
  </link>
  <joint name="joint4" type="revolute">
    <parent link="link3" />
    <child link="link4" />
    <origin xyz="0.0825 0 0.126" />
    <axis xyz="0 -1 0" />
    <limit lower="-3.0718" upper="-0.0698" effort="87" velocity="2.175" />
  </joint>
  <link name="link4">
    <inertial>
      <origin xyz="-0.05317 -0.027454 0.104419" />
      <mass value="3.5879" />
      <inertia ixx="0.025853" ixy="0.001332" ixz="0.007796" iyy="0.028323" iyz="-0.008641" izz="0.019552" />
    </inertial>
  </link>
  <joint name="joint5" type="revolute">
    <parent link="link4" />
    <child link="link5" />
    <origin xyz="-0.0825 0 0.125" />
    <axis xyz="0 0 1" />
    <limit lower="-2.8973" upper="2.8973" effort="12" velocity="2.61" />
  </joint>
  <link name="link5">
    <inertial>
      <origin xyz="-0.011953 0.041065 0.220563" />
      <mass value="1.22595" />
      <inertia ixx="0.035549" ixy="-0.002117" ixz="-0.004037" iyy="0.029474" iyz="0.000229" izz="0.008627" />
    </inertial>
  </link>
  <joint name="joint6" type="revolute">
    <parent link="link5" />
    <child link="link6" />
    <origin xyz="0 0 0.259" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.0175" upper="3.7525" effort="12" velocity="2.61" />
  </joint>
  <link name="link6">
    <inertial>
      <origin xyz="0.060149 0.010517 -0.014117" />
      <mass value="1.66656" />
      <inertia ixx="0.001964" ixy="0.001158" ixz="0.000109" iyy="0.005433" iyz="-0.000341" izz="0.004354" />
    </inertial>
  </link>
  <joint name="joint7" type="revolute">
    <parent link="link6" />
    <child link="link7" />
    <origin xyz="0.088 0 0" />
    <axis xyz="0 0 -1" />
    <limit lower="-2.8973" upper="2.8973" effort="12" velocity="2.61" />
  </joint>
  <link name="link7">
    <inertial>
      <origin xyz="0.001756 -0.001388 -0.099156" />
      <mass value="1.46552" />
      <inertia ixx="0.01639604" ixy="-0.00039496" ixz="0.00071012" iyy="0.0139734" iyz="-0.00105381" izz="0.00667531" />
    </inertial>
  </link>
  <joint name="tcp_joint" type="fixed">
    <parent link="link7" />
    <child link="tcp" />
    <origin xyz="0 0 -0.2104" rpy="3.14159265359 0 0.785398163397" />
  </joint>
  <link name="tcp" />
</robot>
