/* A stand-in for NVML: four V100s in a square, with two NVLinks on each side but the one from 0 to 1. */

#include <stdio.h>
#include <string.h>

enum { GPUS = 4, LINKS = 4, INVALID = 2 };

typedef struct {
  char legacy_bus_id[16];
  unsigned numbers[5];
  char bus_id[32];
} PciInfo;

/* A handle is its GPU's bus, which the PTX executor numbers from 1. */
static int place(long bus, PciInfo *info) {
  memset(info, 0, sizeof *info);
  sprintf(info->bus_id, "00000000:%02X:00.0", (unsigned)bus);
  return 0;
}

static long peer(long bus, unsigned link) { return (bus - 1 + (link < 2 ? 1 : GPUS - 1)) % GPUS + 1; }

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = GPUS, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *bus) { return *bus = index + 1, 0; }
int nvmlDeviceGetPciInfo_v3(long bus, PciInfo *info) { return place(bus, info); }
int nvmlDeviceGetFieldValues(long bus, int count, void *fields) { return INVALID; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, long *bus) {
  return sscanf(id, "%*x:%lx", bus) == 1 ? 0 : INVALID;
}

int nvmlDeviceGetCudaComputeCapability(long bus, int *major, int *minor) {
  return *major = 7, *minor = 0, 0;
}

int nvmlDeviceGetNvLinkCapability(long bus, unsigned link, unsigned capability, unsigned *has) {
  return *has = 1, link < LINKS ? 0 : INVALID;
}

int nvmlDeviceGetNvLinkState(long bus, unsigned link, unsigned *is_up) {
  return *is_up = bus + peer(bus, link) != 3, 0;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(long bus, unsigned link, PciInfo *info) {
  return place(peer(bus, link), info);
}
