#include "loader.h"

#include <dlfcn.h>
#include <elf.h>

#include <cstring>
#include <unordered_set>
#include <vector>

namespace simcard {

namespace {

constexpr uint32_t kWrapperMagic = 0x466243B1, kFatbinMagic = 0xBA55ED50;
constexpr int kPtx = 1, kCubin = 2;
constexpr u64 k64Bits = 0x1, kZlib = 0x1000, kLz4 = 0x2000, kZstd = 0x8000;
constexpr u64 kArchSpecific = 0x100000, kFamilySpecific = 0x200000;
constexpr int kFirstZstdDriver = 12040;
constexpr u64 kMaxImage = u64{1} << 31;

template <class T>
T field(const void* data, size_t offset) {
  T value;
  memcpy(&value, static_cast<const char*>(data) + offset, sizeof value);
  return value;
}

// Stops at the first byte that differs, so it is safe on short text.
bool has_magic(const void* data, uint32_t magic) {
  return !strncmp(static_cast<const char*>(data), reinterpret_cast<const char*>(&magic), 4);
}

const char* unwrapped(const void* data) {
  return has_magic(data, kWrapperMagic) ? field<const char*>(data, 8)
                                        : static_cast<const char*>(data);
}

struct Entry {
  int kind, arch;
  u64 flags, unpacked_size;
  Text payload;
  u64 reserved;
};

// NVIDIA's readers follow a header's offsets without looking, or refuse those that lead outside it.
void check_strings(Text header, size_t number) {
  auto check = [&](u64 place, const char* what) {
    u64 end = place + 8 > header.size() ? header.size()
                                        : u64{field<uint32_t>(header.data(), place)} +
                                              field<uint32_t>(header.data(), place + 4);
    // Before CUDA 11, nvcc wrote two zeros for a string that is empty.
    if (end && (end >= header.size() || header[end]))
      fail(kInvalidImage, {"the header of entry ", number, " does not hold its ", what});
  };
  if (field<uint32_t>(header.data(), 32)) check(32, "name");
  if (field<uint16_t>(header.data(), 0) == kPtx)
    check(field<uint32_t>(header.data(), 20), "options for ptxas");
}

std::vector<Entry> read_entries(const char* fatbin) {
  if (!has_magic(fatbin, kFatbinMagic) || field<uint16_t>(fatbin, 4) != 1 ||
      field<uint16_t>(fatbin, 6) != 16)
    fail(kInvalidImage, {"not a fatbin"});
  std::vector<Entry> entries;
  const char* at = fatbin + 16;
  for (u64 left = field<u64>(fatbin, 8); left;) {
    if (left < 64) fail(kInvalidImage, {"the fatbin has spare bytes after its last entry"});
    u64 header = field<uint32_t>(at, 4), padded = field<u64>(at, 8), flags = field<u64>(at, 40);
    u64 stored = flags & (kZlib | kLz4 | kZstd) ? field<uint32_t>(at, 16) : padded;
    if (header < 64 || header > left || padded > left - header || stored > padded)
      fail(kInvalidImage, {"entry ", entries.size(), " of the fatbin has impossible sizes"});
    check_strings(Text(at, header), entries.size());
    entries.push_back({field<uint16_t>(at, 0), field<int32_t>(at, 28), flags, field<u64>(at, 56),
                       Text(at + header, stored), field<u64>(at, 48)});
    at += header + padded;
    left -= header + padded;
  }
  return entries;
}

bool cubin_runs(int arch, int sm) {
  auto tegra = [](int value) { return value == 32 || value == 53 || value == 62; };
  return tegra(arch) || tegra(sm) ? arch == sm : arch / 10 == sm / 10 && arch <= sm;
}

bool usable(const Entry& entry, int sm) {
  if ((entry.kind != kPtx && entry.kind != kCubin) || !(entry.flags & k64Bits)) return false;
  if (entry.flags & kArchSpecific) return entry.arch == sm;
  if (entry.kind == kCubin || entry.flags & kFamilySpecific) return cubin_runs(entry.arch, sm);
  return entry.arch <= sm;
}

// The default policy of NVIDIA's loader: the highest architecture, then a cubin before PTX. Of two
// that are alike, the last wins if it is for the card's own architecture, and else the first.
const Entry* pick(const std::vector<Entry>& entries, int sm) {
  auto merit = [](const Entry& entry) { return 2 * entry.arch + (entry.kind == kCubin); };
  const Entry* best = nullptr;
  for (const Entry& entry : entries)
    if (usable(entry, sm) && (!best || merit(entry) > merit(*best) ||
                              (merit(entry) == merit(*best) && entry.arch == sm)))
      best = &entry;
  return best;
}

// An LZ4 block is a run of sequences: literals, then a copy from the output so far.
bool unpack_lz4(Text in, std::string& out) {
  size_t read = 0, written = 0;
  auto next = [&]() -> size_t { return read++ < in.size() ? uint8_t(in[read - 1]) : 0; };
  auto extended = [&](size_t length) {
    for (size_t more = length == 15 ? 255 : 0; more == 255; length += more) more = next();
    return length;
  };
  while (true) {
    size_t token = next(), literals = extended(token >> 4);
    if (read + literals > in.size() || literals > out.size() - written) return false;
    memcpy(&out[written], in.data() + read, literals);
    read += literals;
    written += literals;
    if (read == in.size()) return written == out.size();
    size_t distance = next();
    distance |= next() << 8;
    size_t length = extended(token & 15) + 4;
    if (!distance || distance > written || length > out.size() - written) return false;
    for (char* to = &out[written]; length; --length, ++to, ++written) *to = *(to - distance);
  }
}

template <class Signature>
Signature* system_function(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_NOW);
  void* function = handle ? dlsym(handle, name) : nullptr;
  if (!function) fail(kNotSupported, {"this fatbin entry needs ", library});
  return reinterpret_cast<Signature*>(function);
}

std::string unpack(const Entry& entry, const Card& card) {
  Text in = entry.payload;
  if (!(entry.flags & (kZlib | kLz4 | kZstd))) return std::string(in);
  if (entry.unpacked_size > kMaxImage) fail(kInvalidImage, {"a fatbin entry's size is impossible"});
  std::string out(entry.unpacked_size, '\0');
  size_t size = out.size();
  bool whole;
  if (entry.flags & kZstd) {
    if (card.driver_version < kFirstZstdDriver)
      fail(kInvalidImage, {"this card's driver reads no zstd"});
    auto zstd = system_function<size_t(char*, size_t, const char*, size_t)>("libzstd.so.1",
                                                                            "ZSTD_decompress");
    whole = zstd(out.data(), size, in.data(), in.size()) == size;
  } else if (entry.flags & kZlib) {
    auto zlib =
        system_function<int(char*, size_t*, const char*, size_t)>("libz.so.1", "uncompress");
    whole = zlib(out.data(), &size, in.data(), in.size()) == 0 && size == out.size();
  } else {
    whole = unpack_lz4(in, out);
  }
  if (!whole) fail(kInvalidImage, {"the entry for sm_", entry.arch, " does not decompress"});
  return out;
}

template <class T>
T elf_record(Text elf, u64 offset) {
  if (offset > elf.size() || sizeof(T) > elf.size() - offset)
    fail(kInvalidImage, {"the cubin is cut short"});
  return field<T>(elf.data(), offset);
}

// From version 8 of the ABI on, a note of NVIDIA's holds the virtual architecture.
int noted_arch(Text elf, int otherwise) {
  constexpr u64 kVersionNote = 1000, kArch = 26;
  auto header = field<Elf64_Ehdr>(elf.data(), 0);
  for (int index = 0; index < header.e_shnum; ++index) {
    auto section = elf_record<Elf64_Shdr>(elf, header.e_shoff + index * sizeof(Elf64_Shdr));
    if (section.sh_type == SHT_NOTE &&
        elf_record<Elf64_Nhdr>(elf, section.sh_offset).n_type == kVersionNote)
      return elf_record<uint16_t>(elf, section.sh_offset + kArch);
  }
  return otherwise;
}

// Reads a cubin's architectures from e_flags, which the driver checks whatever the entry says.
Image cubin_image(Text elf, const Card& card) {
  if (elf.size() < sizeof(Elf64_Ehdr) || elf.substr(0, SELFMAG) != ELFMAG)
    fail(kInvalidImage, {"the cubin is no ELF file"});
  uint32_t flags = field<Elf64_Ehdr>(elf.data(), 0).e_flags;
  bool new_layout = elf[EI_ABIVERSION] >= 8;
  Image image;
  image.is_cubin = true;
  image.real_arch = (new_layout ? flags >> 8 : flags) & 0xff;
  image.virtual_arch = new_layout ? noted_arch(elf, image.real_arch) : flags >> 16 & 0xff;
  if (!cubin_runs(image.real_arch, card.sm))
    fail(kNoBinaryForGpu,
         {"the cubin is for sm_", image.real_arch, " and the card is sm_", card.sm});
  return image;
}

// PTX that declares a cubin's kernels and variables, and has no code.
std::string outline(Text elf, int arch) {
  constexpr int kEntryPoint = 0x10, kCudaObject = 13;
  auto header = elf_record<Elf64_Ehdr>(elf, 0);
  auto section = [&](u64 index) {
    return elf_record<Elf64_Shdr>(elf, header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  std::string ptx = join({".version 9.0\n.target sm_", arch, "\n.address_size 64\n"});
  std::unordered_set<Text> seen;
  for (int index = 0; index < header.e_shnum; ++index) {
    Elf64_Shdr table = section(index);
    for (u64 at = 0; table.sh_type == SHT_SYMTAB && at < table.sh_size; at += sizeof(Elf64_Sym)) {
      auto symbol = elf_record<Elf64_Sym>(elf, table.sh_offset + at);
      Text name =
          elf.substr(std::min(section(table.sh_link).sh_offset + symbol.st_name, elf.size()));
      name = name.substr(0, name.find('\0'));
      if (!symbol.st_shndx || name.empty() || name.find('.') != Text::npos ||
          !seen.insert(name).second)
        continue;
      int type = ELF64_ST_TYPE(symbol.st_info);
      if (type == STT_FUNC && symbol.st_other & kEntryPoint)
        ptx += join({".entry ", name, " {}\n"});
      if (type == STT_OBJECT || type == kCudaObject)
        ptx += join({".global .b8 ", name, "[", symbol.st_size, "];\n"});
    }
  }
  return ptx;
}

std::string text_of(const Entry& entry, const Card& card) {
  std::string ptx = unpack(entry, card);
  if (!(entry.flags & (kZlib | kLz4 | kZstd)) && ptx.find('\0') == Text::npos)
    fail(kInvalidImage, {"the PTX for sm_", entry.arch, " has no end"});
  ptx.resize(strlen(ptx.c_str()));
  return ptx;
}

Image with_twin(Text elf, const std::vector<Entry>& entries, const Card& card) {
  Image image = cubin_image(elf, card);
  const Entry* twin = nullptr;
  for (const Entry& entry : entries)
    if (entry.kind == kPtx && entry.arch == image.virtual_arch) twin = &entry;
  image.has_code = twin;
  image.ptx = twin ? text_of(*twin, card) : outline(elf, image.real_arch);
  return image;
}

}  // namespace

Image choose_image(const void* data, const Card& card) {
  const char* start = unwrapped(data);
  if (!strncmp(start, ELFMAG, SELFMAG)) {  // A cubin's section headers follow its sections.
    auto header = field<Elf64_Ehdr>(start, 0);
    return with_twin(Text(start, header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr)), {}, card);
  }
  if (!has_magic(start, kFatbinMagic)) return {start};
  std::vector<Entry> entries = read_entries(start);
  const Entry* picked = pick(entries, card.sm);
  if (!picked) fail(kNoBinaryForGpu, {"the fatbin has no image for sm_", card.sm});
  if (picked->kind == kPtx && picked->reserved)
    fail(kInvalidImage, {"the entry's reserved field is not zero"});
  if (picked->kind == kPtx) return {text_of(*picked, card)};
  return with_twin(unpack(*picked, card), entries, card);
}

bool has_image(const void* fatbin) {
  bool found = false;
  guarded([&] { found = pick(read_entries(unwrapped(fatbin)), inserted_card().sm); });
  return found;
}

}  // namespace simcard
