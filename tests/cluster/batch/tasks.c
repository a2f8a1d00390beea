/* A PVM program: tasks COUNT SECONDS LINGER.
 * Spawns COUNT tasks that each burn SECONDS of CPU, and prints each one's host. Then all sleep for LINGER. */
#include <pvm3.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv) {
    char host[64];
    int count = atoi(argv[1]), tids[64], parent = pvm_parent();
    if (argc != 4 || pvm_mytid() < 0) return 2;
    if (parent == PvmNoParent) {
        if (pvm_spawn(argv[0], argv + 1, PvmTaskDefault, "", count, tids) != count) return 3;
        for (int i = 0; i < count; i++) {
            if (pvm_recv(-1, 1) < 0) return 4;
            pvm_upkstr(host);
            puts(host);
        }
        fflush(stdout);
    } else {
        while (clock() < atof(argv[2]) * CLOCKS_PER_SEC) {}
        gethostname(host, sizeof host);
        pvm_initsend(PvmDataDefault);
        pvm_pkstr(host);
        pvm_send(parent, 1);
    }
    sleep(atoi(argv[3]));
    pvm_exit();
    return 0;
}
