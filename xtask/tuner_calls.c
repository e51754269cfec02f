/* `tuner_calls LIBRARY VERSION MAX_BYTES IGNORED` times a tuner plugin's getCollInfo, version 2 or 6,
 * for allreduces of random sizes on 16 ranks and two nodes. IGNORED has a bit for each cell.
 * It prints a call's mean nanoseconds, which include refilling the table, the share of calls that
 * got an answer, and the milliseconds of init. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "../tools/nccl-tuner/tests/dlopen/tuner_abi.h"

enum { CELLS = NCCL_NUM_ALGORITHMS * NCCL_NUM_PROTOCOLS, BATCH = 256 };

static void discard(ncclDebugLogLevel level, unsigned long flags, const char *file, int line, const char *format, ...) {}

static double now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int argc, char **argv) {
  void *library = argc == 5 ? dlopen(argv[1], RTLD_NOW) : NULL, *context;
  if (!library) return 2;
  const ncclTuner_v2_t *v2 = atoi(argv[2]) == 2 ? dlsym(library, "ncclTunerPlugin_v2") : NULL;
  const ncclTuner_v6_t *v6 = atoi(argv[2]) == 6 ? dlsym(library, "ncclTunerPlugin_v6") : NULL;
  if (!v2 && !v6) return 2;
  uint64_t max_bytes = strtoull(argv[3], NULL, 10), random = 1, calls = 0, answered = 0;
  float fresh[CELLS], table[CELLS];
  for (int at = 0; at < CELLS; at++) fresh[at] = atoi(argv[4]) >> at & 1 ? -1 : 50;
  ncclNvlDomainInfo_v5_t domains = {2, 8, 8};
  ncclTunerConstants_v5_t constants = {{0}};

  double before_init = now_ns();
  if (v2 ? v2->init(16, 2, discard, &context) : v6->init(&context, 1, 16, 2, discard, &domains, &constants)) return 1;
  double start = now_ns(), elapsed;
  do {
    for (int call = 0; call < BATCH; call++, calls++) {
      random = random * 6364136223846793005u + 1442695040888963407u;
      size_t bytes = (random >> 32) * max_bytes >> 32;
      int algorithm = -1, protocol = -1, channels = 0;
      memcpy(table, fresh, sizeof table);
      if (v2 ? v2->getCollInfo(context, ncclFuncAllReduce, bytes, 0, 0, 1, &algorithm, &protocol, &channels)
             : v6->getCollInfo(context, ncclFuncAllReduce, bytes, 1, (float **)table, NCCL_NUM_ALGORITHMS,
                               NCCL_NUM_PROTOCOLS, 0, &channels))
        return 1;
      if (call == 0) answered += algorithm != -1 || memcmp(table, fresh, sizeof table);
    }
  } while ((elapsed = now_ns() - start) < 1e8);
  printf("%f %f %f\n", elapsed / calls, (double)answered * BATCH / calls, (start - before_init) / 1e6);
  return 0;
}
