/* cases NAME PROCESSES RANKS_EACH [PROCESS]: runs one process of a case, or else forks them all. */
#include "job.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define LONGEST_SECONDS 240

struct Job job;

ncclUniqueId shared_id(void) {
  static int count;
  char name[32];
  ncclUniqueId id;
  sprintf(name, "id-%d", count++);
  if (job.process == job.processes - 1) {
    NCCL(ncclGetUniqueId(&id));
    post(name, &id, sizeof id);
  }
  collect(name, &id, sizeof id);
  return id;
}

void join(void) {
  ncclUniqueId id = shared_id();
  GROUP EACH(r) NCCL(ncclCommInitRank(&r->comm, job.ranks, id, r->rank));
}

void leave(void) { EACH(r) NCCL(ncclCommDestroy(r->comm)); }

void meet(void) {
  static int count;
  char name[32];
  sprintf(name, "meeting-%d-%d", count, job.process);
  post(name, "", 0);
  for (int other = 0; other < job.processes; other++) {
    sprintf(name, "meeting-%d-%d", count, other);
    collect(name, name, 0);
  }
  count++;
}

Stream new_stream(void) {
  Stream stream;
  CUDA(cuStreamCreate, &stream, 1);
  return stream;
}

ncclResult_t status_after(ncclComm_t comm, ncclResult_t status) {
  for (ncclResult_t now;; usleep(1000)) {
    NCCL(ncclCommGetAsyncError(comm, &now));
    if (now != status) return now;
  }
}

void *upload(Rank *r, const void *bytes, size_t length) {
  void *buffer;
  CUDA(cuMemAlloc_v2, &buffer, length);
  CUDA(cuMemcpyHtoDAsync_v2, buffer, bytes, length, r->stream);
  CUDA(cuStreamSynchronize, r->stream);
  return buffer;
}

void download(Rank *r, void *bytes, const void *buffer, size_t length) {
  CUDA(cuMemcpyDtoHAsync_v2, bytes, buffer, length, r->stream);
  CUDA(cuStreamSynchronize, r->stream);
}

int32_t *pattern(Rank *r, size_t count) {
  int32_t values[count];
  for (size_t i = 0; i < count; i++) values[i] = 1000 * r->rank + i;
  return upload(r, values, sizeof values);
}

int32_t sum_of_patterns(size_t i) { return 500 * job.ranks * (job.ranks - 1) + job.ranks * i; }

static int run(const Case *chosen, int process) {
  alarm(LONGEST_SECONDS);
  job.process = process;
  CUDA(cuInit, 0);
  CUDA(cuDeviceGetCount, &job.gpus);
  for (int at = 0; at < job.local; at++) {
    Rank *r = &job.own[at];
    r->rank = process * job.local + at;
    r->gpu = r->rank % job.gpus;
    CUDA(cuDevicePrimaryCtxRetain, &r->context, r->gpu);
  }
  EACH(r) r->stream = new_stream();
  chosen->run();
  return 0;
}

static int fork_all(const Case *chosen) {
  for (int process = 0; process < job.processes; process++) {
    if (!fork()) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      exit(run(chosen, process));
    }
  }
  for (int status; wait(&status) > 0;) {
    if (WIFSIGNALED(status)) fprintf(stderr, "a process has ended by signal %d\n", WTERMSIG(status));
    if (status) return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
  }
  return 0;
}

int main(int count, char **arguments) {
  CHECK(count >= 4 && getenv("TEST_FOLDER"));
  job.processes = atoi(arguments[2]);
  job.local = atoi(arguments[3]);
  job.ranks = job.processes * job.local;
  CHECK(job.ranks <= MOST_RANKS);
  const Case *lists[] = {CALLS, ARITHMETIC, COMMUNICATORS, FAILURES, FALLBACK};
  for (size_t list = 0; list < sizeof lists / sizeof *lists; list++)
    for (const Case *it = lists[list]; it->name; it++)
      if (!strcmp(it->name, arguments[1])) return count > 4 ? run(it, atoi(arguments[4])) : fork_all(it);
  fail(__FILE__, __LINE__, "there is such a case");
}
