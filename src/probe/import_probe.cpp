// A library that a warm interpreter is started with, through LD_PRELOAD. It stands in front of the
// C library's functions, and so sees what an import asks of the process, whether from Python or
// from native code. Outside an import it only passes the calls on.
//
// An allocator may call these functions while it starts, so nothing here allocates.

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "events.hpp"

namespace {

using oarlock::probe::Event;

std::atomic<bool> recording{false};
std::array<char, size_t{16} << 20> entries;
std::atomic<size_t> used{0};
unsigned long long libraries_loaded = 0;
size_t libraries_seen = 0;

void append(Event event, const char* text) {
  const size_t length = strlen(text) + 1;
  const size_t start = used.fetch_add(length + 1);
  if (start + length + 1 > entries.size()) return;
  entries[start] = static_cast<char>(event);
  memcpy(&entries[start + 1], text, length);
}

void note(Event event, const char* text = "") {
  if (recording.load(std::memory_order_relaxed) && text != nullptr) append(event, text);
}

/// Calls the function of that name which the program would have had without this library.
template <class Result, int Line, class... Arguments>
Result pass_on(const char* name, Arguments... arguments) {
  static std::atomic<void*> next{nullptr};
  if (next == nullptr) next = dlsym(RTLD_NEXT, name);
  return reinterpret_cast<Result (*)(Arguments...)>(next.load())(arguments...);
}

bool refers_to_environ(const dl_phdr_info& library) {
  for (size_t index = 0; index < library.dlpi_phnum; ++index) {
    if (library.dlpi_phdr[index].p_type != PT_DYNAMIC) continue;
    ElfW(Addr) names = 0;
    size_t size = 0;
    // NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as numbers.
    for (const auto* tag = reinterpret_cast<const ElfW(Dyn)*>(library.dlpi_addr +
                                                              library.dlpi_phdr[index].p_vaddr);
         tag->d_tag != DT_NULL; ++tag) {
      if (tag->d_tag == DT_STRTAB) names = tag->d_un.d_ptr;
      if (tag->d_tag == DT_STRSZ) size = tag->d_un.d_val;
    }
    // The loader turns the offset into an address, unless the section is read-only.
    if (names < library.dlpi_addr) names += library.dlpi_addr;
    return memmem(reinterpret_cast<const char*>(names), size, "environ", sizeof "environ") !=
           nullptr;
    // NOLINTEND(performance-no-int-to-ptr)
  }
  return false;
}

void note_new_libraries() {
  size_t index = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* count) {
        size_t& position = *static_cast<size_t*>(count);
        if (position == 0 && library->dlpi_adds == libraries_loaded) return 1;
        // An unloaded library shifts the list, so one more than the new ones may be looked at.
        if (position == 0) {
          libraries_seen = libraries_loaded - std::min(libraries_loaded, library->dlpi_subs);
          libraries_loaded = library->dlpi_adds;
        }
        if (position++ >= libraries_seen && refers_to_environ(*library)) {
          append(Event::read_variable, "");
        }
        return 0;
      },
      &index);
}

}  // namespace

void oarlock_record_events(bool on) { recording = on; }

ssize_t oarlock_take_events(const char** start) {
  note_new_libraries();
  *start = entries.data();
  const size_t size = used.exchange(0);
  return size > entries.size() ? -1 : static_cast<ssize_t>(size);
}

// The assembler's name is given apart, since the C library's headers declare these names too.
#define OARLOCK_WATCH(Result, name, parameters, event, ...)     \
  OARLOCK_EXPORTED Result watched_##name parameters asm(#name); \
  Result watched_##name parameters {                            \
    event;                                                      \
    return pass_on<Result, __LINE__>(#name, __VA_ARGS__);       \
  }

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
OARLOCK_WATCH(char*, secure_getenv, (const char* name), note(Event::read_variable, name), name)
OARLOCK_WATCH(int, setenv, (const char* name, const char* value, int replace),
              note(Event::changed_variable, name), name, value, replace)
OARLOCK_WATCH(int, unsetenv, (const char* name), note(Event::changed_variable, name), name)
OARLOCK_WATCH(pid_t, waitpid, (pid_t pid, int* status, int options), note(Event::read_variable),
              pid, status, options)
OARLOCK_WATCH(int, system, (const char* command), note(Event::read_variable), command)
OARLOCK_WATCH(char*, getcwd, (char* buffer, size_t size), note(Event::read_working_folder), buffer,
              size)
OARLOCK_WATCH(int, mkdir, (const char* path, mode_t mode), note(Event::made_file, path), path, mode)
OARLOCK_WATCH(void*, fopen, (const char* path, const char* mode), note(Event::looked_at_file, path),
              path, mode)
OARLOCK_WATCH(void*, fopen64, (const char* path, const char* mode),
              note(Event::looked_at_file, path), path, mode)
OARLOCK_WATCH(int, stat64, (const char* path, void* found), note(Event::looked_at_file, path), path,
              found)
OARLOCK_WATCH(int, __xstat64, (int version, const char* path, void* found),
              note(Event::looked_at_file, path), version, path, found)
// The mode is optional in C, but Linux's calling conventions pass it as they would a fixed
// argument.
OARLOCK_WATCH(int, open64, (const char* path, int flags, mode_t mode),
              note((flags & O_CREAT) != 0 ? Event::made_file : Event::looked_at_file, path), path,
              flags, mode)
OARLOCK_WATCH(void*, sem_open, (const char* name, int flags, mode_t mode, unsigned value),
              note(Event::shared_memory), name, flags, mode, value)
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

// These two are not passed on, since finding the next function may itself need the allocator that
// is asking.
OARLOCK_EXPORTED void* watched_mmap(void* address, size_t size, int access, int flags, int file,
                                    off_t offset) asm("mmap64");
void* watched_mmap(void* address, size_t size, int access, int flags, int file, off_t offset) {
  if ((flags & MAP_SHARED) != 0 && (access & PROT_WRITE) != 0) note(Event::shared_memory);
  return mmap(address, size, access, flags, file, offset);
}

OARLOCK_EXPORTED char* watched_getenv(const char* name) asm("getenv");
char* watched_getenv(const char* name) {
  note(Event::read_variable, name);
  const size_t length = strlen(name);
  for (char** entry = environ; length > 0 && entry != nullptr && *entry != nullptr; ++entry) {
    if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=') return *entry + length + 1;
  }
  return nullptr;
}
