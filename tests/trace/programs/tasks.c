/* A PVM master spawns two workers, and exchanges known messages with them. */
#include <pvm3.h>
#include <stdlib.h>
#include <sys/time.h>

int main(int count, char **arguments)
{
    int numbers[8] = {0}, workers[2], master = pvm_parent();
    if (pvm_joingroup("all") < 0)
        abort();
    if (master < 0 && pvm_spawn(arguments[count - 1], NULL, PvmTaskDefault, NULL, 2, workers) != 2)
        abort();
    pvm_barrier("all", 3);
    pvm_initsend(PvmDataDefault);
    pvm_pkint(numbers, 3, 1);
    if (master < 0) {
        for (int i = 0; i < 10; i++)
            pvm_send(workers[i % 2], 1);
        pvm_mcast((int[]){workers[0], workers[1], workers[0], pvm_mytid()}, 4, 2);
        pvm_bcast("all", 3);
        for (int i = 0; i < 2; i++)
            pvm_precv(-1, 4, numbers, 8, PVM_INT, NULL, NULL, NULL);
    } else {
        for (int i = 0; i < 5; i++)
            pvm_recv(master, 1);
        pvm_trecv(-1, 2, &(struct timeval){60, 0});
        while (!pvm_nrecv(-1, 3))
            ;
        pvm_psend(master, 4, numbers, 5, PVM_INT);
    }
    pvm_reduce(PvmSum, numbers, 2, PVM_INT, 5, "all", 0);
    pvm_barrier("all", 3);
    return pvm_exit();
}
