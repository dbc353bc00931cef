<?xml version="1.0"?>
<!--
  The Franka Research 3, without a hand. fr3_link8 is the flange. Kinematics, limits, link parameters and joint
  friction are the values that Franka Robotics publishes in franka_description 2.9.0 (robots/fr3), with its frames
  and names. The robot also lowers its velocity limits near the position limits, which a URDF cannot express.
-->
<robot name="fr3">
  <link name="fr3_link0" />
  <joint name="fr3_joint1" type="revolute">
    <parent link="fr3_link0" />
    <child link="fr3_link1" />
    <origin xyz="0 0 0.333" />
    <axis xyz="0 0 1" />
    <limit lower="-2.9007" upper="2.9007" effort="87" velocity="2.62" />
    <dynamics friction="0.2" damping="0.003" />
  </joint>
  <link name="fr3_link1">
    <inertial>
      <origin xyz="0 -0.018125 -0.038604" />
      <mass value="2.92747" />
      <inertia ixx="0.02392732" ixy="0.00001332" ixz="-0.00011405" iyy="0.02248216" iyz="-0.00199503" izz="0.0063501" />
    </inertial>
  </link>
  <joint name="fr3_joint2" type="revolute">
    <parent link="fr3_link1" />
    <child link="fr3_link2" />
    <origin xyz="0 0 0" rpy="-1.570796326795 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="-1.8361" upper="1.8361" effort="87" velocity="2.62" />
    <dynamics friction="0.2" damping="0.003" />
  </joint>
  <link name="fr3_link2">
    <inertial>
      <origin xyz="0.003183 -0.074322 0.008815" />
      <mass value="2.93554" />
      <inertia ixx="0.04193895" ixy="0.00020257" ixz="0.00407778" iyy="0.02514515" iyz="-0.00422522" izz="0.06170214" />
    </inertial>
  </link>
  <joint name="fr3_joint3" type="revolute">
    <parent link="fr3_link2" />
    <child link="fr3_link3" />
    <origin xyz="0 -0.316 0" rpy="1.570796326795 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="-2.9007" upper="2.9007" effort="87" velocity="2.62" />
    <dynamics friction="0.2" damping="0.003" />
  </joint>
  <link name="fr3_link3">
    <inertial>
      <origin xyz="0.040702 -0.00482 -0.028973" />
      <mass value="2.2449" />
      <inertia ixx="0.02410143" ixy="0.00240469" ixz="-0.00285627" iyy="0.01974053" iyz="-0.00210421" izz="0.01904449" />
    </inertial>
  </link>
  <joint name="fr3_joint4" type="revolute">
    <parent link="fr3_link3" />
    <child link="fr3_link4" />
    <origin xyz="0.0825 0 0" rpy="1.570796326795 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="-3.077" upper="-0.1169" effort="87" velocity="2.62" />
    <dynamics friction="0.2" damping="0.003" />
  </joint>
  <link name="fr3_link4">
    <inertial>
      <origin xyz="-0.04591 0.063049 -0.008519" />
      <mass value="2.6156" />
      <inertia ixx="0.03452998" ixy="0.01322552" ixz="0.01015143" iyy="0.02888162" iyz="-0.00097628" izz="0.04125471" />
    </inertial>
  </link>
  <joint name="fr3_joint5" type="revolute">
    <parent link="fr3_link4" />
    <child link="fr3_link5" />
    <origin xyz="-0.0825 0.384 0" rpy="-1.570796326795 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="-2.8763" upper="2.8763" effort="12" velocity="5.26" />
    <dynamics friction="0.2" damping="0.003" />
  </joint>
  <link name="fr3_link5">
    <inertial>
      <origin xyz="-0.001604 0.029254 -0.097297" />
      <mass value="2.32712" />
      <inertia ixx="0.05161028" ixy="-0.00571517" ixz="-0.00356732" iyy="0.0478773" iyz="0.01067399" izz="0.01642363" />
    </inertial>
  </link>
  <joint name="fr3_joint6" type="revolute">
    <parent link="fr3_link5" />
    <child link="fr3_link6" />
    <origin xyz="0 0 0" rpy="1.570796326795 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="0.4398" upper="4.6216" effort="12" velocity="4.18" />
    <dynamics friction="0.2" damping="0.003" />
  </joint>
  <link name="fr3_link6">
    <inertial>
      <origin xyz="0.059713 -0.041029 -0.010169" />
      <mass value="1.81704" />
      <inertia ixx="0.00541233" ixy="0.00619346" ixz="0.00142193" iyy="0.01405833" iyz="-0.00131408" izz="0.01608082" />
    </inertial>
  </link>
  <joint name="fr3_joint7" type="revolute">
    <parent link="fr3_link6" />
    <child link="fr3_link7" />
    <origin xyz="0.088 0 0" rpy="1.570796326795 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="-3.0508" upper="3.0508" effort="12" velocity="5.26" />
    <dynamics friction="0.2" damping="0.003" />
  </joint>
  <link name="fr3_link7">
    <inertial>
      <origin xyz="0.004523 0.008626 -0.016163" />
      <mass value="0.62714" />
      <inertia ixx="0.00021092" ixy="-0.00002433" ixz="0.00004564" iyy="0.00017719" iyz="0.00008744" izz="0.00005993" />
    </inertial>
  </link>
  <joint name="fr3_joint8" type="fixed">
    <parent link="fr3_link7" />
    <child link="fr3_link8" />
    <origin xyz="0 0 0.107" />
  </joint>
  <link name="fr3_link8" />
</robot>
