/* Stands in for NCCL: `host LIBRARY VERSION CALL...`, where a call is
 * `ranks,nodes,function,bytes,pipe_ops,registered,ignored` and `ignored` has a bit for each cell.
 *
 * Each shape of communicator gets a thread and a context, and all of them run at once. Standard
 * output has `algorithm protocol channels time` or `abstains` for each call, and standard error
 * has the log. A breach of the interface ends the program with status 1.
 * It is also valid C++, which NCCL's own headers need. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tuner_abi.h"

#define REQUIRE(condition) \
  do { if (!(condition)) { fprintf(stderr, "host.c:%d: %s\n", __LINE__, #condition); exit(1); } } while (0)
#define PLUGIN(n) ((const ncclTuner_v##n##_t *)plugin)

enum { CELLS = NCCL_NUM_ALGORITHMS * NCCL_NUM_PROTOCOLS, MARGIN = 8, MAX_CALLS = 64, ROUNDS = 200 };

typedef struct { int cell, channels; float time; } Answer;
typedef struct {
  size_t ranks, nodes, bytes;
  int function, pipe_ops, registered;
  unsigned ignored;
  Answer answer;
} Call;
typedef struct { size_t ranks, nodes; void *context; pthread_t thread; } Communicator;

static const void *plugin;
static int version, call_count, communicator_count;
static Call calls[MAX_CALLS];
static Communicator communicators[MAX_CALLS];
static pthread_barrier_t together;

/* As with NCCL_DEBUG=INFO and the default subsystems. */
static void logger(ncclDebugLogLevel level, unsigned long subsystems, const char *file, int line,
                   const char *format, ...) {
  char text[1024];
  va_list arguments;
  /* NCCL pastes `file` into its format. */
  REQUIRE(file && !strchr(file, '%') && line >= 0 && !strcmp(format, "%s"));
  REQUIRE(level == NCCL_LOG_WARN || level == NCCL_LOG_INFO);
  if (!(subsystems & (NCCL_INIT | NCCL_ENV))) return;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  fprintf(stderr, "%s %s\n", level == NCCL_LOG_WARN ? "WARN" : "INFO", text);
}

static ncclResult_t init(Communicator *c) {
  ncclNvlDomainInfo_v5_t domains = {(int)c->nodes, 1, 8};
  ncclTunerConstants_v5_t constants, before;
  ncclResult_t result;
  memset(&constants, 0x40, sizeof constants);
  before = constants;
  switch (version) {
  case 2: return PLUGIN(2)->init(c->ranks, c->nodes, logger, &c->context);
  case 3: return PLUGIN(3)->init(c->ranks, c->nodes, logger, &c->context);
  case 4: return PLUGIN(4)->init(c->ranks, c->nodes, logger, &c->context);
  case 5: result = PLUGIN(5)->init(&c->context, ~c->ranks, c->ranks, c->nodes, logger, &domains, &constants); break;
  default: result = PLUGIN(6)->init(&c->context, ~c->ranks, c->ranks, c->nodes, logger, &domains, &constants);
  }
  REQUIRE(sizeof constants == 1152 && !memcmp(&constants, &before, sizeof constants));
  return result;
}

static ncclResult_t finalize(void *context) {
  switch (version) {
  case 2: return PLUGIN(2)->destroy(context);
  case 3: return PLUGIN(3)->destroy(context);
  case 4: return PLUGIN(4)->destroy(context);
  case 5: return PLUGIN(5)->finalize(context);
  default: return PLUGIN(6)->finalize(context);
  }
}

static Answer ask_for_pair(void *context, const Call *call) {
  Answer answer = {-1, 0, 0};
  int algorithm = -1, protocol = -1;
  REQUIRE(PLUGIN(2)->getCollInfo(context, (ncclFunc_t)call->function, call->bytes, 0, 0, call->pipe_ops, &algorithm,
                                 &protocol, &answer.channels) == ncclSuccess);
  REQUIRE((algorithm == -1) == (protocol == -1));
  if (algorithm != -1) answer.cell = algorithm * NCCL_NUM_PROTOCOLS + protocol;
  return answer;
}

static Answer ask_with_table(void *context, const Call *call) {
  /* NCCL 2.22 has no PAT. */
  int algorithms = NCCL_NUM_ALGORITHMS - (version == 3), cells = algorithms * NCCL_NUM_PROTOCOLS;
  float memory[MARGIN + CELLS + MARGIN], before[MARGIN + CELLS + MARGIN], *table = memory + MARGIN;
  Answer answer = {-1, 0, 0};
  /* Less than any time of the model's, and least in the last cell. */
  for (int at = -MARGIN; at < CELLS + MARGIN; at++)
    table[at] = at >= 0 && at < cells && call->ignored >> at & 1 ? -1.0f : 10.0f - 0.1f * (float)at;
  memcpy(before, memory, sizeof memory);

#define ASK(n, ...) \
  PLUGIN(n)->getCollInfo(context, (ncclFunc_t)call->function, call->bytes, call->pipe_ops, (float **)table, \
                         algorithms, NCCL_NUM_PROTOCOLS, __VA_ARGS__)
  REQUIRE(ncclSuccess == (version == 3   ? ASK(3, &answer.channels)
                          : version == 4 ? ASK(4, call->registered, &answer.channels)
                          : version == 5 ? ASK(5, call->registered, &answer.channels)
                                         : ASK(6, call->registered, &answer.channels)));
  if (!memcmp(before, memory, sizeof memory)) return answer;
  for (int at = -MARGIN; at < CELLS + MARGIN; at++) {
    if (at < 0 || at >= cells || before[MARGIN + at] < 0) {
      REQUIRE(table[at] == before[MARGIN + at]);
      continue;
    }
    REQUIRE(table[at] >= 0);
    if (answer.cell == -1 || table[at] < answer.time) answer.cell = at, answer.time = table[at];
  }
  return answer;
}

static void *run(void *argument) {
  Communicator *c = (Communicator *)argument;
  pthread_barrier_wait(&together);
  REQUIRE(init(c) == ncclSuccess && c->context);
  pthread_barrier_wait(&together);
  for (Communicator *other = communicators; other < c; other++) REQUIRE(other->context != c->context);
  for (int round = 0; round < ROUNDS; round++) {
    /* The first communicator ends halfway, and the others go on without it. */
    if (round == ROUNDS / 2) {
      pthread_barrier_wait(&together);
      if (c == communicators) REQUIRE(finalize(c->context) == ncclSuccess);
      pthread_barrier_wait(&together);
      if (c == communicators) return NULL;
    }
    for (Call *call = calls; call < calls + call_count; call++) {
      if (call->ranks != c->ranks || call->nodes != c->nodes) continue;
      Answer answer = version == 2 ? ask_for_pair(c->context, call) : ask_with_table(c->context, call);
      REQUIRE(answer.cell != -1 || answer.channels == 0);
      if (round == 0) call->answer = answer;
      REQUIRE(!memcmp(&answer, &call->answer, sizeof answer));
    }
  }
  REQUIRE(finalize(c->context) == ncclSuccess);
  return NULL;
}

static void add_call(const char *text) {
  Call *call = &calls[call_count++];
  REQUIRE(sscanf(text, "%zu,%zu,%d,%zu,%d,%d,%u", &call->ranks, &call->nodes, &call->function, &call->bytes,
                 &call->pipe_ops, &call->registered, &call->ignored) == 7);
  for (Communicator *c = communicators; c < communicators + communicator_count; c++)
    if (c->ranks == call->ranks && c->nodes == call->nodes) return;
  communicators[communicator_count].ranks = call->ranks;
  communicators[communicator_count++].nodes = call->nodes;
}

int main(int argc, char **argv) {
  char symbol[32];
  REQUIRE(argc > 3 && argc - 3 <= MAX_CALLS);
  version = atoi(argv[2]);
  for (int at = 3; at < argc; at++) add_call(argv[at]);

  void *library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  REQUIRE(library);
  snprintf(symbol, sizeof symbol, "ncclTunerPlugin_v%d", version);
  plugin = dlsym(library, symbol);
  REQUIRE(plugin && !strcmp(PLUGIN(2)->name, "Ringsmith"));
  REQUIRE(version < 6 || !PLUGIN(6)->getChunkSize);

  REQUIRE(!pthread_barrier_init(&together, NULL, (unsigned)communicator_count));
  for (int at = 0; at < communicator_count; at++)
    REQUIRE(!pthread_create(&communicators[at].thread, NULL, run, &communicators[at]));
  for (int at = 0; at < communicator_count; at++) REQUIRE(!pthread_join(communicators[at].thread, NULL));
  REQUIRE(!dlclose(library));

  for (Call *call = calls; call < calls + call_count; call++) {
    Answer a = call->answer;
    if (a.cell == -1) puts("abstains");
    else printf("%d %d %d %.9g\n", a.cell / NCCL_NUM_PROTOCOLS, a.cell % NCCL_NUM_PROTOCOLS, a.channels, a.time);
  }
  return 0;
}
