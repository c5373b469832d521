/* Swings a pendulum up with the controller of controller.py. There is no Python in this program. */
#include <math.h>
#include <stdio.h>

#include "controller.h"

enum { HORIZON = 20 };

int main(void) {
  const float time_step = 0.05f;
  float state[2] = {3.0f, 0.0f}, plan[HORIZON] = {0}, torque;
  for (int step = 0; step <= 160; ++step) {
    /* The new plan is written over the old one. */
    const int status = controller_run(HORIZON, plan, state, plan, &torque);
    if (status != CONTROLLER_OK) {
      fprintf(stderr, "%s\n", controller_describe(status));
      return 1;
    }
    if (step % 20 == 0) {
      printf("%.0f s   height %5.2f   torque %5.2f\n", step * time_step, cosf(state[0]), torque);
    }
    state[1] += time_step * (9.8f * sinf(state[0]) + torque);
    state[0] += time_step * state[1];
  }
  return 0;
}
