"""JaxSim: 100 steps of a free body with a hinged arm."""

import jax
import jax.numpy as jnp
import jaxsim.api as js

GROUP = "loops"
X64 = True
RTOL = 1e-6


def build():
    link = """<link name="{}"><inertial><pose>0.2 0 0 0 0 0</pose><mass>1</mass><inertia><ixx>0.1</ixx>
      <iyy>0.2</iyy><izz>0.15</izz><ixy>0</ixy><ixz>0</ixz><iyz>0</iyz></inertia></inertial></link>"""
    description = f"""<sdf version="1.7"><model name="arm">{link.format("base")}{link.format("arm")}
      <joint name="hinge" type="revolute"><parent>base</parent><child>arm</child><axis><xyz>0 1 0</xyz>
      <limit><lower>-3</lower><upper>3</upper></limit></axis></joint></model></sdf>"""
    model = js.model.JaxSimModel.build_from_model_description(description)
    start = js.data.JaxSimModelData.build(model, base_position=jnp.array([0.0, 0.0, 1.0]))

    def run(torque):
        step = lambda _, data: js.model.step(model, data, joint_force_references=torque)
        end = jax.lax.fori_loop(0, 100, step, start)
        return end.joint_positions, end.base_position

    return run, (jnp.ones(1),)
