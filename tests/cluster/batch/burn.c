/* burn SECONDS: uses that much CPU. */
#include <stdlib.h>
#include <time.h>

int main(int argc, char **argv) {
    while (argc == 2 && clock() < atof(argv[1]) * CLOCKS_PER_SEC) {}
}
