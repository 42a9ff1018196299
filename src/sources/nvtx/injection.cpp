// The tool that NVTX loads. Each copy of NVTX in the process asks it for the functions to call.
#include "sources/nvtx/ranges.hpp"
#include "support/libraries.hpp"

#include <layermem/layermem.hpp>

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace layermem::nvtx {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_in_hook = false;

/// Keeps errno. It leaves out the ranges of a signal handler that interrupts it, and of a library that layermem calls.
template <class Work>
void hook(Work&& work) {
  if (std::exchange(is_in_hook, true)) return;
  const int error = errno;
  work();
  errno = error;
  is_in_hook = false;
}

/// A name in UTF-8, cut to its limit.
class Text {
 public:
  explicit Text(const char* text)
      : view_(text == nullptr ? "" : std::string_view(text, strnlen(text, most_name_bytes))) {}

  explicit Text(const wchar_t* text) {
    std::size_t size = 0;
    for (; text != nullptr && *text != 0 && size + 4 <= bytes_.size(); ++text) {
      auto code = static_cast<std::uint32_t>(std::char_traits<wchar_t>::to_int_type(*text));
      if (code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) code = 0xfffd;
      unsigned rest = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
      bytes_[size++] = static_cast<char>(rest == 0 ? code : 0xff80U >> rest | code >> 6 * rest);
      while (rest-- != 0) bytes_[size++] = static_cast<char>(0x80U | (code >> 6 * rest & 0x3fU));
    }
    view_ = {bytes_.data(), size};
  }
  Text(const Text&) = delete;
  Text& operator=(const Text&) = delete;

  [[nodiscard]] std::string_view view() const { return view_; }

 private:
  std::array<char, most_name_bytes> bytes_;
  std::string_view view_;
};

// Handles hold their values, and are never null: programs take a null one to mean that no tool is attached.
constexpr std::uintptr_t handle_bit = 1U << 24U;

Domain domain_of(nvtxDomainHandle_t handle) {
  return static_cast<Domain>(reinterpret_cast<std::uintptr_t>(handle) & 0xffU);
}

template <class Letter>
Meaning read(Domain domain, const Letter* name) {
  const Pause pause;
  return meaning_of(domain, Text(name).view());
}

Meaning read(Domain domain, const nvtxEventAttributes_t* event) {
  if (event == nullptr) return {};
  if (event->messageType == NVTX_MESSAGE_TYPE_ASCII) return read(domain, event->message.ascii);
  if (event->messageType == NVTX_MESSAGE_TYPE_UNICODE) return read(domain, event->message.unicode);
  const auto handle = reinterpret_cast<std::uintptr_t>(event->message.registered);
  if (event->messageType != NVTX_MESSAGE_TYPE_REGISTERED || handle >> 24U != 1) return {};
  return {static_cast<RangeKind>(handle >> 16U & 0xffU), static_cast<Label>(handle & 0xffffU)};
}

template <class Letter>
nvtxDomainHandle_t on_create_domain(const Letter* name) {
  Domain domain{};
  hook([&] {
    const Pause pause;
    domain = domain_named(Text(name).view());
  });
  return reinterpret_cast<nvtxDomainHandle_t>(handle_bit | static_cast<std::uintptr_t>(domain));
}

template <class Letter>
nvtxStringHandle_t on_register(nvtxDomainHandle_t domain, const Letter* name) {
  Meaning meaning;
  hook([&] { meaning = read(domain_of(domain), name); });
  return reinterpret_cast<nvtxStringHandle_t>(handle_bit | static_cast<std::uintptr_t>(meaning.kind) << 16U |
                                              static_cast<std::uintptr_t>(meaning.label));
}

// A push and a pop return what they would without a tool.
template <class Name>
int on_push(nvtxDomainHandle_t domain, const Name* name) {
  hook([&] { push(domain_of(domain), read(domain_of(domain), name)); });
  return NVTX_NO_PUSH_POP_TRACKING;
}

int on_pop(nvtxDomainHandle_t domain) {
  hook([&] { pop(domain_of(domain)); });
  return NVTX_NO_PUSH_POP_TRACKING;
}

template <class Name>
nvtxRangeId_t on_start(nvtxDomainHandle_t domain, const Name* name) {
  nvtxRangeId_t id = 0;
  hook([&] { id = start(read(domain_of(domain), name)); });
  return id;
}

void on_end(nvtxDomainHandle_t /*domain*/, nvtxRangeId_t id) {
  hook([&] { end(id); });
}

template <class Name>
void on_mark(nvtxDomainHandle_t domain, const Name* name) {
  hook([&] { mark(read(domain_of(domain), name)); });
}

template <auto function, class... Arguments>
auto in_default_domain(Arguments... arguments) {
  return function(nullptr, arguments...);
}

/// One of NVTX's tables of functions. An older NVTX has shorter ones, or lacks one.
class Table {
 public:
  Table(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module) {
    if (callbacks.GetModuleFunctionTable(module, &slots_, &size_) == 0) size_ = 0;
  }

  template <class Function>
  void set(unsigned id, Function* function) const {
    if (id < size_ && slots_[id] != nullptr) *slots_[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  }

  template <class Name>
  void set_forms(unsigned push_id, unsigned start_id, unsigned mark_id) const {
    set(push_id, in_default_domain<on_push<Name>, const Name*>);
    set(start_id, in_default_domain<on_start<Name>, const Name*>);
    set(mark_id, in_default_domain<on_mark<Name>, const Name*>);
  }

 private:
  NvtxFunctionTable slots_ = nullptr;
  unsigned size_ = 0;
};

void fill_tables(const NvtxExportTableCallbacks& callbacks) {
  using Event = nvtxEventAttributes_t;
  const Table core(callbacks, NVTX_CB_MODULE_CORE);
  core.set_forms<char>(NVTX_CBID_CORE_RangePushA, NVTX_CBID_CORE_RangeStartA, NVTX_CBID_CORE_MarkA);
  core.set_forms<wchar_t>(NVTX_CBID_CORE_RangePushW, NVTX_CBID_CORE_RangeStartW, NVTX_CBID_CORE_MarkW);
  core.set_forms<Event>(NVTX_CBID_CORE_RangePushEx, NVTX_CBID_CORE_RangeStartEx, NVTX_CBID_CORE_MarkEx);
  core.set(NVTX_CBID_CORE_RangePop, in_default_domain<on_pop>);
  core.set(NVTX_CBID_CORE_RangeEnd, in_default_domain<on_end, nvtxRangeId_t>);

  const Table domains(callbacks, NVTX_CB_MODULE_CORE2);
  domains.set(NVTX_CBID_CORE2_DomainCreateA, on_create_domain<char>);
  domains.set(NVTX_CBID_CORE2_DomainCreateW, on_create_domain<wchar_t>);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringA, on_register<char>);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringW, on_register<wchar_t>);
  domains.set(NVTX_CBID_CORE2_DomainRangePushEx, on_push<Event>);
  domains.set(NVTX_CBID_CORE2_DomainRangePop, on_pop);
  domains.set(NVTX_CBID_CORE2_DomainRangeStartEx, on_start<Event>);
  domains.set(NVTX_CBID_CORE2_DomainRangeEnd, on_end);
  domains.set(NVTX_CBID_CORE2_DomainMarkEx, on_mark<Event>);
}

/// The CUDA source has a copy of NVTX, for the ranges that `--nvtx` makes of calls.
bool is_layermems_own(NvtxGetExportTableFunc_t function) {
  Dl_info library{};
  return dladdr(reinterpret_cast<void*>(function), &library) != 0 && library.dli_fname != nullptr &&
         std::string_view(library.dli_fname).ends_with(cuda_source_name);
}

[[gnu::constructor]] void prepare_with_process() {
  const Pause pause;
  prepare_ranges();
}

/// This is why `run` preloads the library: a program without ranges would never load it. It runs before the core stops.
[[gnu::destructor]] void explain_with_process() {
  const char* const tool = std::getenv(nvtx_tool_variable);
  if (const Seen any = seen(); any.range) {
    if (!any.layer) {
      layermem_notice("every NVTX range was a step or was ignored; --step-ranges and --ignore-ranges choose those");
    } else if (!any.phase) {
      layermem_notice(
          "no range's name gave a phase, so all are forwards; if the program trains, see --backward-ranges");
    }
    hook([] {
      const Pause pause;
      notice_unmatched_patterns();
    });
  } else if (tool == nullptr || !std::string_view(tool).ends_with(nvtx_source_name)) {
    layermem_notice(
        "no NVTX range was seen, because NVTX_INJECTION64_PATH did not name layermem; NVTX serves one tool at a time, "
        "so run without the other, such as Nsight");
  } else {
    layermem_notice(
        "no NVTX range was seen; switch the program's ranges on, which may take an option of its build or a variable, "
        "or else mark its layers with layermem's API");
  }
}

}  // namespace
}  // namespace layermem::nvtx

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" LAYERMEM_API int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t table_of) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(table_of(NVTX_ETID_CALLBACKS));
  if (callbacks == nullptr || layermem::nvtx::is_layermems_own(table_of)) return 0;
  layermem::nvtx::fill_tables(*callbacks);
  return 1;
}
