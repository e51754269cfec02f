/* A case runs in every process of a job. One thread of each drives all its ranks. */
#pragma once
#include <string.h>

#include "api.h"

#define MOST_RANKS 4

typedef struct {
  int rank, gpu;
  void *context;
  Stream stream;
  ncclComm_t comm;
  /* For a case's own use. */
  int32_t *a, *b, *c;
} Rank;

extern struct Job {
  int process, processes, local, ranks, gpus;
  Rank own[MOST_RANKS];
} job;

#define NCCL(call) CHECK((call) == ncclSuccess)
#define REFUSED(call, status, words) CHECK((call) == (status) && strstr(ncclGetLastError(NULL), words))
/* For each of this process's ranks, with its GPU current. */
#define EACH(r) for (Rank *r = job.own; r < job.own + job.local && !TRY_CUDA(cuCtxSetCurrent, r->context); r++)
#define ON r->comm, r->stream
#define GROUP for (int open = (NCCL(ncclGroupStart()), 1); open; open = (NCCL(ncclGroupEnd()), 0))

/* The last process makes it. */
ncclUniqueId shared_id(void);
void join(void);
void leave(void);
void meet(void);
Stream new_stream(void);
/* Polls until the communicator's status is not `status`. */
ncclResult_t status_after(ncclComm_t, ncclResult_t status);

void *upload(Rank *, const void *bytes, size_t length);
/* Waits for the rank's stream. */
void download(Rank *, void *bytes, const void *buffer, size_t length);
/* Element i of rank r's is 1000 × r + i. */
int32_t *pattern(Rank *, size_t count);
int32_t sum_of_patterns(size_t i);
/* `expected` is an expression in the element's index `i`. */
#define HOLDS(r, buffer, count, expected)                                   \
  do {                                                                      \
    int32_t found[count];                                                   \
    download(r, found, buffer, sizeof found);                               \
    for (int i = 0; i < (int)(count); i++) CHECK(found[i] == (expected));   \
  } while (0)

typedef struct { const char *name; void (*run)(void); } Case;
/* Each ends with a case that has no name. */
extern const Case CALLS[], ARITHMETIC[], COMMUNICATORS[], FAILURES[], FALLBACK[];
