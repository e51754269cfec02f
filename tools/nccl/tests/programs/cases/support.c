/* What the cases and the stand-in for NCCL both need. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "api.h"

int call_driver(const char *name, const uint64_t a[6]) {
  void *driver = dlopen("libcuda.so", RTLD_NOW);
  int (*function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t) =
      dlsym(driver ? driver : dlopen("libcuda.so.1", RTLD_NOW), name);
  CHECK(function);
  return function(a[0], a[1], a[2], a[3], a[4], a[5]);
}

void fail(const char *file, int line, const char *what) {
  fprintf(stderr, "%s:%d: not so: %s\nthe last error: %s\n", file, line, what, ncclGetLastError(NULL));
  _exit(1);
}

void post(const char *name, const void *bytes, size_t length) {
  char path[512], draft[520];
  snprintf(path, sizeof path, "%s/%s", getenv("TEST_FOLDER"), name);
  snprintf(draft, sizeof draft, "%s.draft", path);
  FILE *file = fopen(draft, "w");
  CHECK(file && fwrite(bytes, 1, length, file) == length && !fclose(file) && !rename(draft, path));
}

void collect(const char *name, void *bytes, size_t length) {
  char path[512];
  snprintf(path, sizeof path, "%s/%s", getenv("TEST_FOLDER"), name);
  FILE *file;
  while (!(file = fopen(path, "r"))) usleep(1000);
  CHECK(fread(bytes, 1, length, file) == length && !fclose(file));
}
