/* A C host: no Python at run time, and it keeps learning. It also compiles as C++.
 *
 *   cmacrt sim --config two_link.yaml --save arm.cmac
 *   cmacrt export arm.cmac --out lib
 *   cc sims/05_c_host.c -Ilib -Llib -lcmacrt -lm -Wl,-rpath,"$PWD/lib" -o host
 *   ./host lib/state.bin learned.cmac
 */
#include <math.h>
#include <stdio.h>

#include "cmacrt.h"

enum { N = CMACRT_JOINTS };

int main(int argc, char **argv) {
    if (argc != 3) return fprintf(stderr, "usage: host STATE_TO_OPEN STATE_TO_SAVE\n"), 2;
    cmacrt *c = cmacrt_open(argv[1]);
    if (!c) return fprintf(stderr, "%s\n", cmacrt_error()), 1;
    cmacrt_reset(c, NULL);

    const double dt = 1 / CMACRT_RATE_HZ, pi = acos(-1);
    const int tick_count = (int)(2 * CMACRT_RATE_HZ);
    double q[N] = {0}, qd[N] = {0}, q_ref[N], qd_ref[N], qdd_ref[N], tau[N];
    for (int cycle = 1; cycle <= 6; cycle++) {
        double squared_error = 0;
        for (int tick = 0; tick < tick_count; tick++) {
            for (int j = 0; j < N; j++) {
                q_ref[j] = 0.4 * (1 - cos(pi * tick * dt));
                qd_ref[j] = 0.4 * pi * sin(pi * tick * dt);
                qdd_ref[j] = 0.4 * pi * pi * cos(pi * tick * dt);
            }
            int status = cmacrt_step(c, q, qd, q_ref, qd_ref, qdd_ref, tau);
            if (status != CMACRT_OK) return fprintf(stderr, "stop the robot: %s\n", cmacrt_status_text(status)), 1;
            for (int j = 0; j < N; j++) { /* Simulated pendulums stand in for your robot. */
                squared_error += pow(q_ref[j] - q[j], 2);
                qd[j] += dt * (tau[j] - 2 * cos(q[j])) / 0.1;
                q[j] += dt * qd[j];
            }
        }
        printf("cycle %d: %.3f mrad\n", cycle, 1e3 * sqrt(squared_error / (N * tick_count)));
    }

    int failed = cmacrt_save(c, argv[2]);
    if (failed) fprintf(stderr, "%s\n", cmacrt_error());
    cmacrt_close(c);
    return failed ? 1 : 0;
}
