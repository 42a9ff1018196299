// Reads the calling thread's frames without Python's lock. Only that thread pushes and pops them, they keep their code
// alive, and what is read of a code object never changes. layermem/_frames.py has each version's layout, and checks it.
#include "frames.hpp"
#include "module.hpp"

#include <layermem/layermem.hpp>

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace layermem::python {
namespace {

/// As in _frames.py.
struct Layout {
  int thread_frame, c_frame;
  int previous, code, instruction, owner;
  int file, function, line_table, first_line, first_instruction, bytecode;

  [[nodiscard]] bool is_3_10() const { return owner < 0; }
};

enum Kind : std::uint8_t { own, installed, internal, profiler };

struct Rule {
  std::string text;
  bool is_prefix;
  Kind kind;
};

// These are set once, before any reading.
Layout layout;
auto& rules = *new std::vector<Rule>;
destructor destroy_code = nullptr;

/// The code objects whose addresses have one hash. Addresses are used again, so the death of any is noted.
struct CodeSlot {
  std::atomic<std::uintptr_t> code_and_kind;
  std::atomic<std::uint32_t> generation;
};
constexpr unsigned slot_bits = 14;
std::array<CodeSlot, 1U << slot_bits> code_slots;

CodeSlot& slot_of(const void* code) {
  return code_slots[reinterpret_cast<std::uintptr_t>(code) * 0x9E3779B97F4A7C15 >> (64 - slot_bits)];
}

void forget_and_destroy_code(PyObject* code) {
  slot_of(code).code_and_kind = 0;
  ++slot_of(code).generation;
  destroy_code(code);
}

bool is_mapped(const char* address) {
  const char* page = address - reinterpret_cast<std::uintptr_t>(address) % getpagesize();
  return msync(const_cast<char*>(page), 1, MS_ASYNC) == 0;
}

/// With `careful`, a wrong layout gives nonsense and no crash.
template <class T, bool careful = false>
T field(const void* object, std::ptrdiff_t offset) {
  const char* address = static_cast<const char*>(object) + offset;
  T value{};
  if (!careful || (is_mapped(address) && is_mapped(address + sizeof(std::uint64_t) - 1))) {
    std::memcpy(static_cast<void*>(&value), address, sizeof(T));
  }
  return value;
}

template <bool careful = false>
const void* top_frame(const Layout& at) {
  const void* thread = PyGILState_GetThisThreadState();
  const void* frame = thread == nullptr ? nullptr : field<const void*, careful>(thread, at.thread_frame);
  return frame == nullptr || at.c_frame < 0 ? frame : field<const void*, careful>(frame, at.c_frame);
}

/// Null for the interpreter's own frames.
template <bool careful = false>
const char* code_of(const Layout& at, const void* frame) {
  constexpr std::uint8_t first_owner_in_c = 3;
  if (!at.is_3_10() && field<std::uint8_t, careful>(frame, at.owner) >= first_owner_in_c) return nullptr;
  return reinterpret_cast<const char*>(field<std::uintptr_t, careful>(frame, at.code) & ~std::uintptr_t{3});  // a tag
}

/// In bytes. It is negative if the frame has not started, as the shim under an `__init__` never does.
template <bool careful = false>
std::ptrdiff_t offset_of(const Layout& at, const void* frame, const char* code) {
  if (at.is_3_10()) return std::ptrdiff_t{2} * field<int, careful>(frame, at.instruction);
  const std::ptrdiff_t offset = field<const char*, careful>(frame, at.instruction) - (code + at.bytecode);
  return offset < std::ptrdiff_t{2} * field<int, careful>(code, at.first_instruction) ? -1 : offset;
}

/// As _api.encode does. Python's own encoders allocate.
std::string_view encode(PyObject* text, std::span<char> out) {
  constexpr std::size_t longest = sizeof "\\udc80";
  std::size_t size = 0;
  for (Py_ssize_t i = 0, length = PyUnicode_GetLength(text); i < length && size + longest <= out.size(); ++i) {
    const Py_UCS4 point = PyUnicode_ReadChar(text, i);
    if (point == 0 || (point >= 0xD800 && point < 0xE000)) {
      size += std::snprintf(&out[size], longest, point == 0 ? "\\x%02x" : "\\u%04x", point);
      continue;
    }
    unsigned more = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    out[size++] = static_cast<char>(more == 0 ? point : 0xFF80U >> more | point >> 6 * more);
    while (more-- > 0) out[size++] = static_cast<char>(0x80U | (point >> 6 * more & 0x3FU));
  }
  out[size] = '\0';
  return {out.data(), size};
}

[[gnu::noinline]] Kind classify(const void* code) {
  decltype(SourceLine::file) buffer;
  const std::string_view file = encode(field<PyObject*>(code, layout.file), buffer);
  for (const Rule& rule : rules) {
    if (rule.is_prefix ? file.starts_with(rule.text) : file.find(rule.text) != std::string_view::npos) return rule.kind;
  }
  return own;
}

Kind kind_of(const void* code) {
  std::atomic<std::uintptr_t>& known = slot_of(code).code_and_kind;
  const auto address = reinterpret_cast<std::uintptr_t>(code);
  if (const std::uintptr_t kind = known.load(std::memory_order_relaxed) ^ address; kind <= profiler) {
    return static_cast<Kind>(kind);
  }
  const Kind kind = classify(code);
  known.store(address | kind, std::memory_order_relaxed);
  return kind;
}

void find_places(const void* inner, const void* outer, Places* found) {
  *found = {};
  Kind best = profiler;
  for (const void* frame = inner != nullptr ? inner : top_frame(layout);
       frame != nullptr && frame != outer && best != own; frame = field<const void*>(frame, layout.previous)) {
    const char* code = code_of(layout, frame);
    const Kind kind = code == nullptr ? profiler : kind_of(code);
    const std::ptrdiff_t offset = kind < best ? offset_of(layout, frame, code) : -1;
    if (offset < 0) continue;
    const Place place{code, static_cast<std::uint32_t>(offset), slot_of(code).generation};
    if (best >= internal) found->site = place;
    if (kind == own) found->own_site = place;
    best = kind;
  }
  found->is_internal = best >= internal;
}

/// The format of CPython's Objects/lnotab_notes.txt. These two return 0 for an instruction without a line.
int line_in_3_10(std::span<const std::uint8_t> table, int line, std::uint32_t offset) {
  for (std::size_t i = 0, end = 0; i + 1 < table.size(); i += 2) {
    const bool has_line = table[i + 1] != 0x80;
    if (has_line) line += static_cast<std::int8_t>(table[i + 1]);
    end += table[i];
    if (offset < end) return has_line ? line : 0;
  }
  return 0;
}

/// The format of CPython's InternalDocs/code_objects.md. Only an entry's first byte has its top bit set.
int line_from_3_11(std::span<const std::uint8_t> table, int line, std::uint32_t offset) {
  constexpr int one_line = 10, no_columns = 13, long_form = 14, no_line = 15;
  for (std::size_t i = 0, end = 0; i < table.size(); ++i) {
    if (table[i] < 0x80) continue;
    const int form = table[i] >> 3 & 15;
    if (form >= one_line && form < no_columns) line += form - one_line;
    if (form == no_columns || form == long_form) {
      int number = 0;
      for (std::size_t next = i + 1, shift = 0; next < table.size() && shift < 30; ++next, shift += 6) {
        number |= (table[next] & 63) << shift;
        if ((table[next] & 64) == 0) break;
      }
      line += number % 2 == 0 ? number / 2 : -(number / 2);
    }
    end += std::size_t{2} * (table[i] % 8 + 1);
    if (offset < end) return form == no_line ? 0 : line;
  }
  return 0;
}

/// PyCode_Addr2Line would read tables that another thread may be making for a debugger.
void describe_place(const Place* place, SourceLine* found) {
  encode(field<PyObject*>(place->code, layout.file), found->file);
  encode(field<PyObject*>(place->code, layout.function), found->function);
  auto* bytes = field<PyObject*>(place->code, layout.line_table);
  const std::span table(reinterpret_cast<const std::uint8_t*>(PyBytes_AsString(bytes)), PyBytes_Size(bytes));
  const int first_line = field<int>(place->code, layout.first_line);
  found->line = std::max(0, (layout.is_3_10() ? line_in_3_10 : line_from_3_11)(table, first_line, place->offset));
}

int parse_layout(PyObject* tuple, Layout* at) {
  return PyArg_ParseTuple(tuple, "iiiiiiiiiiii", &at->thread_frame, &at->c_frame, &at->previous, &at->code,
                          &at->instruction, &at->owner, &at->file, &at->function, &at->line_table, &at->first_line,
                          &at->first_instruction, &at->bytecode);
}

/// Returns whether a code object's death is seen.
bool follow_deaths_of_code() {
  Owned code(Py_CompileString("0", "<layermem>", Py_eval_input));
  if (!code) return false;
  destructor& destroy = reinterpret_cast<TypeHead*>(Py_TYPE(code.get()))->destroy;
  if (reinterpret_cast<void*>(destroy) != PyType_GetSlot(Py_TYPE(code.get()), Py_tp_dealloc)) return false;
  if (destroy_code == nullptr) destroy_code = std::exchange(destroy, forget_and_destroy_code);
  const CodeSlot& slot = slot_of(code.get());
  const std::uint32_t before = slot.generation;
  code.reset();
  return slot.generation != before;
}

}  // namespace

PyObject* frames(PyObject* /*module*/, PyObject* arguments) {
  Layout at{};
  int most = 0;
  if (PyArg_ParseTuple(arguments, "O&i", parse_layout, &at, &most) == 0) return nullptr;
  Owned found(PyList_New(0));
  for (const void* frame = top_frame<true>(at); found && frame != nullptr && most-- > 0;
       frame = field<const void*, true>(frame, at.previous)) {
    const char* code = code_of<true>(at, frame);
    const Py_ssize_t offset = code == nullptr ? -1 : offset_of<true>(at, frame, code);
    if (offset < 0) continue;
    const auto word = [&](int where) { return field<unsigned long long, true>(code, where); };
    const auto number = [&](int where) { return where < 0 ? 0 : field<int, true>(code, where); };
    const Owned entry(Py_BuildValue("nNKKKii", offset, PyLong_FromVoidPtr(const_cast<char*>(code)), word(at.file),
                                    word(at.function), word(at.line_table), number(at.first_line),
                                    number(at.first_instruction)));
    if (!entry || PyList_Append(found.get(), entry.get()) != 0) return nullptr;
  }
  return found.release();
}

PyObject* frame_reader(PyObject* /*module*/, PyObject* arguments) try {
  static FrameReader reader{[] { return top_frame(layout); }, find_places, describe_place};
  Layout at{};
  PyObject* given = nullptr;
  if (PyArg_ParseTuple(arguments, "O&O!", parse_layout, &at, &PyList_Type, &given) == 0) return nullptr;
  if (!follow_deaths_of_code()) return PyErr_Occurred() == nullptr ? PyLong_FromLong(0) : nullptr;
  if (!rules.empty()) return PyLong_FromVoidPtr(&reader);
  layout = at;
  for (Py_ssize_t i = 0; i < PyList_Size(given); ++i) {
    const char* text = nullptr;
    int is_prefix = 0, kind = 0;
    if (PyArg_ParseTuple(PyList_GetItem(given, i), "ypi", &text, &is_prefix, &kind) == 0) return nullptr;
    const Pause pause;
    rules.push_back({text, is_prefix != 0, static_cast<Kind>(kind)});
  }
  return PyLong_FromVoidPtr(&reader);
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
}

}  // namespace layermem::python
