// Preloaded into a broker. Appends "thread, call, path" to $TRACE_FILE for each call that succeeds.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static void note(const char *call, const char *path) {
  char line[2 * PATH_MAX];
  int length = snprintf(line, sizeof line, "%d\t%s\t%s\n", gettid(), call, path);
  int trace = open(getenv("TRACE_FILE"), O_WRONLY | O_APPEND | O_CREAT, 0600);
  if (write(trace, line, length) != length) abort();
  close(trace);
}

static void note_descriptor(const char *call, int descriptor) {
  char link[64], path[PATH_MAX] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  if (readlink(link, path, sizeof path - 1) < 0) abort();
  note(call, path);
}

// A directory's sync covers the names that it had beforehand. Each is noted as "keep".
static int synced(int (*sync)(int), int descriptor) {
  struct dirent **names = NULL;
  int count = scandirat(descriptor, ".", &names, NULL, NULL);
  int result = sync(descriptor);
  if (result == 0) note_descriptor("sync", descriptor);
  while (count-- > 0) {
    if (result == 0) note("keep", names[count]->d_name);
    free(names[count]);
  }
  free(names);
  return result;
}

int fsync(int descriptor) { return synced(REAL(fsync), descriptor); }

int fdatasync(int descriptor) { return synced(REAL(fdatasync), descriptor); }

int mkdir(const char *path, mode_t mode) {
  int result = REAL(mkdir)(path, mode);
  if (result == 0) note("mkdir", path);
  return result;
}

int rename(const char *from, const char *to) {
  int result = REAL(rename)(from, to);
  if (result == 0) note("rename", from);
  return result;
}

// A frame of Raft's log starts with its length. An empty one is a seal, which needs no sync.
ssize_t pwrite64(int descriptor, const void *bytes, size_t count, off64_t position) {
  ssize_t result = REAL(pwrite64)(descriptor, bytes, count, position);
  if (result >= 4 && memcmp(bytes, "\0\0\0\0", 4) != 0) note_descriptor("write", descriptor);
  return result;
}
