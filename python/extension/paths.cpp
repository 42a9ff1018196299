// Finds how objects are reached. It follows what the garbage collector does, so it runs no Python code, keeps Python's
// lock throughout, and changes no object.
#include "module.hpp"

#include <layermem/layermem.hpp>

#include <sys/mman.h>

#include <ctime>
#include <vector>

namespace layermem::python {
namespace {

/// Tables of this size would leave their mark on malloc's heap and thresholds.
template <class T>
struct Mapped {
  using value_type = T;
  static T* allocate(std::size_t count) {
    const Pause pause;
    void* memory = mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    return static_cast<T*>(memory);
  }
  static void deallocate(T* memory, std::size_t count) {
    const Pause pause;
    munmap(memory, count * sizeof(T));
  }
  bool operator==(const Mapped&) const = default;
};

/// Of this thread's own time, so that the answer does not depend on how busy the machine is.
double seconds_so_far() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

// What a node has in place of a parent. Root i has `first_root - i`.
constexpr std::int32_t garbage = -1, unreached = -2, held_natively = -3, first_root = -4;

class Search {
 public:
  Search(PyObject* kinds, double seconds) : kinds_(kinds), deadline_(seconds_so_far() + seconds), slots_(1U << 19U) {}

  void add_roots(PyObject* roots, Py_ssize_t begin, Py_ssize_t end) {
    for (Py_ssize_t i = begin; i < end; ++i) add(PyList_GetItem(roots, i), static_cast<std::int32_t>(first_root - i));
  }

  [[nodiscard]] std::size_t size() const { return nodes_.size(); }

  /// Visits the nodes from `begin` to `end`, and all that they lead to. Modules and classes lead nearly everywhere.
  void spread(std::size_t begin, std::size_t end, bool through_modules) {
    const std::size_t first_new = size();
    const auto visit = [&](std::size_t node) {
      for_each_referent(node, [&](PyObject* object) {
        if (through_modules || (PyType_Check(object) == 0 && PyModule_Check(object) == 0))
          add(object, static_cast<std::int32_t>(node));
      });
    };
    for (std::size_t node = begin; node < end; ++node) visit(node);
    for (std::size_t node = first_new; node < size(); ++node) visit(node);
  }

  /// Of the objects that are left, those to which only the others refer are garbage.
  void find_garbage(PyObject* everything) {
    const std::size_t first = size();
    for (Py_ssize_t i = 0; i < PyList_Size(everything); ++i) add(PyList_GetItem(everything, i), unreached);
    const std::size_t end = size();
    const auto for_each_left = [&](std::size_t node, auto&& visit) {
      for_each_referent(node, [&](PyObject* object) {
        if (const std::uint32_t slot = slot_of(object); slot > first) visit(slot - 1);
      });
    };
    for (std::size_t node = first; node < end; ++node)
      nodes_[node].references = static_cast<std::int32_t>(Py_REFCNT(nodes_[node].object) - 1);
    for (std::size_t node = first; node < end; ++node)
      for_each_left(node, [&](std::size_t other) { --nodes_[other].references; });
    std::vector<std::uint32_t, Mapped<std::uint32_t>> queue;
    for (const std::int32_t kind : {held_natively, garbage}) {
      for (std::size_t node = first; node < end && !is_late_; ++node) {
        if (nodes_[node].parent != unreached ||
            (kind == held_natively ? nodes_[node].references == 0 : is_wanted(nodes_[node].object)))
          continue;
        nodes_[node].parent = kind;
        for (queue.push_back(node); !queue.empty();) {
          const std::uint32_t from = queue.back();
          queue.pop_back();
          for_each_left(from, [&](std::size_t other) {
            if (nodes_[other].parent != unreached) return;
            nodes_[other].parent = kind == garbage ? static_cast<std::int32_t>(from) : kind;
            queue.push_back(other);
          });
        }
      }
    }
  }

  /// The wanted objects with their ancestors, each after its parent.
  PyObject* result() {
    constexpr std::int32_t unlisted = -1;
    const Owned objects(PyList_New(0)), parents(PyList_New(0));
    for (Node& node : nodes_) node.references = unlisted;  // from here on, its place in the lists
    std::vector<std::uint32_t, Mapped<std::uint32_t>> chain;
    for (std::size_t found = 0; objects && parents && found < size(); ++found) {
      if (!is_wanted(nodes_[found].object) || nodes_[found].parent == unreached ||
          nodes_[found].parent == held_natively)
        continue;
      for (auto node = static_cast<std::int32_t>(found); node >= 0 && nodes_[node].references == unlisted;
           node = nodes_[node].parent)
        chain.push_back(node);
      for (; !chain.empty(); chain.pop_back()) {
        Node& node = nodes_[chain.back()];
        node.references = static_cast<std::int32_t>(PyList_Size(objects.get()));
        const Owned parent(PyLong_FromLong(node.parent < 0 ? node.parent : nodes_[node.parent].references));
        if (!parent || PyList_Append(objects.get(), node.object) != 0 ||
            PyList_Append(parents.get(), parent.get()) != 0)
          return nullptr;
      }
    }
    return objects && parents ? PyTuple_Pack(2, objects.get(), parents.get()) : nullptr;
  }

 private:
  struct Node {
    PyObject* object;
    std::int32_t parent, references;
  };

  bool is_wanted(PyObject* object) const {
    for (Py_ssize_t i = 0; i < PyTuple_Size(kinds_); ++i) {
      if (PyType_IsSubtype(Py_TYPE(object), reinterpret_cast<PyTypeObject*>(PyTuple_GetItem(kinds_, i))) != 0)
        return true;
    }
    return false;
  }

  static bool has_referents(PyObject* object) {
    return PyObject_GC_IsTracked(object) != 0 || PyTuple_CheckExact(object) || PyDict_CheckExact(object);
  }

  /// 1 above the place of its node; 0 if it has none.
  std::uint32_t& slot_of(PyObject* object) {
    // Objects that lie together are often visited together, and get slots that do too.
    const auto address = reinterpret_cast<std::uintptr_t>(object);
    std::size_t place = (address >> 14U) * 0x9E3779B97F4A7C15U >> 32U;
    place += address >> 4U & 1023U;
    for (;; ++place) {
      std::uint32_t& slot = slots_[place & (slots_.size() - 1)];
      if (slot == 0 || nodes_[slot - 1].object == object) return slot;
    }
  }

  void add(PyObject* object, std::int32_t parent) {
    if (PyUnicode_CheckExact(object) || PyLong_CheckExact(object) || object == Py_None) return;
    if (is_late() || (!has_referents(object) && !is_wanted(object)) || slot_of(object) != 0) return;
    nodes_.push_back({object, parent, 0});
    slot_of(object) = size();
    if (size() * 2 < slots_.size()) return;
    slots_.assign(slots_.size() * 4, 0);
    for (std::size_t node = 0; node < size(); ++node) slot_of(nodes_[node].object) = node + 1;
  }

  bool is_late() { return is_late_ = is_late_ || (++turns_ % 4096 == 0 && seconds_so_far() > deadline_); }

  /// No exception may pass through Python's own frames.
  template <class Visit>
  void for_each_referent(std::size_t node, Visit visit) {
    PyObject* object = nodes_[node].object;
    const auto traverse = reinterpret_cast<traverseproc>(PyType_GetSlot(Py_TYPE(object), Py_tp_traverse));
    if (is_late() || traverse == nullptr || !has_referents(object)) return;
    std::pair<Search*, Visit*> context{this, &visit};
    const auto each = [](PyObject* referent, void* argument) {
      const auto [search, visitor] = *static_cast<decltype(context)*>(argument);
      try {
        (*visitor)(referent);
      } catch (const std::bad_alloc&) {
        search->is_late_ = true;
      }
      return search->is_late_ ? 1 : 0;
    };
    traverse(object, each, &context);
  }

  PyObject* kinds_;
  double deadline_;
  std::vector<Node, Mapped<Node>> nodes_;
  std::vector<std::uint32_t, Mapped<std::uint32_t>> slots_;
  std::uint32_t turns_ = 0;
  bool is_late_ = false;
};

PyObject* search_paths(PyObject* roots, Py_ssize_t own, Py_ssize_t variables, PyObject* kinds, double seconds,
                       PyObject* collector) {
  Search search(kinds, seconds);
  search.add_roots(roots, variables, PyList_Size(roots));  // first, so that nothing else leads into them
  const std::size_t modules = search.size();
  for (const auto& [begin, end] : {std::pair(Py_ssize_t{0}, own), {own, variables}}) {
    const std::size_t first = search.size();
    search.add_roots(roots, begin, end);
    search.spread(first, search.size(), false);
  }
  if (collector != Py_None) {
    search.spread(0, modules, true);
    const Pause pause;  // the list is large, and not the job's
    const Owned everything(PyObject_CallMethod(collector, "get_objects", nullptr));
    if (!everything) return nullptr;
    search.find_garbage(everything.get());
  }
  return search.result();
}

}  // namespace

PyObject* fast_locals(PyObject* /*module*/, PyObject* arguments) {
  PyObject* frame = nullptr;
  Py_ssize_t to_data = 0, to_locals = 0, count = 0;
  if (PyArg_ParseTuple(arguments, "Onnn", &frame, &to_data, &to_locals, &count) == 0) return nullptr;
  PyObject* values = PyList_New(count);
  const char* data = reinterpret_cast<const char*>(frame);
  if (to_data != 0) data = *reinterpret_cast<const char* const*>(data + to_data);
  for (Py_ssize_t i = 0; values != nullptr && i < count; ++i) {
    PyObject* value = reinterpret_cast<PyObject* const*>(data + to_locals)[i];
    PyList_SetItem(values, i, Py_NewRef(value == nullptr ? Py_None : value));
  }
  return values;
}

PyObject* paths(PyObject* /*module*/, PyObject* arguments) {
  PyObject *roots = nullptr, *kinds = nullptr, *collector = nullptr;
  Py_ssize_t own = 0, variables = 0;
  double seconds = 0;
  if (PyArg_ParseTuple(arguments, "O!nnO!dO", &PyList_Type, &roots, &own, &variables, &PyTuple_Type, &kinds, &seconds,
                       &collector) == 0)
    return nullptr;
  try {
    return search_paths(roots, own, variables, kinds, seconds, collector);
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

}  // namespace layermem::python
