// A program that has NVTX ranges, and is not linked to layermem. Each argument is an action, as VERB or VERB=TEXT.
// `thread`, `fork` and `repeat=N` take the actions up to their `done`. In a text, % is the count of the repeat.
#include <layermem/layermem.h>  // for its types alone

#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <clocale>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

namespace {

thread_local std::string form = "A", domain_name;
thread_local nvtxDomainHandle_t domain = nullptr;
thread_local void* last_block = nullptr;
std::array<std::atomic<nvtxRangeId_t>, 1024> started;
std::atomic<std::size_t> starts = 0, ends = 0;

/// Calls the function that suits the form.
template <class A, class W, class Ex, class InDomain>
auto call(const std::string& text, A ascii, W unicode, Ex ex, InDomain in_domain) {
  std::array<wchar_t, 128> wide{};
  if (form.ends_with('W')) std::mbstowcs(wide.data(), text.c_str(), wide.size() - 1);
  if (domain == nullptr && form == "A") return ascii(text.c_str());
  if (domain == nullptr && form == "W") return unicode(wide.data());
  nvtxEventAttributes_t event{.version = NVTX_VERSION, .size = sizeof event};
  if (form.starts_with("registered")) {
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    event.message.registered = form.ends_with('W') ? nvtxDomainRegisterStringW(domain, wide.data())
                                                   : nvtxDomainRegisterStringA(domain, text.c_str());
  } else if (form.ends_with('W')) {
    event.messageType = NVTX_MESSAGE_TYPE_UNICODE;
    event.message.unicode = wide.data();
  } else if (form.ends_with('A')) {
    event.messageType = NVTX_MESSAGE_TYPE_ASCII;
    event.message.ascii = text.c_str();
  }
  return domain == nullptr ? ex(&event) : in_domain(domain, &event);
}

void end(nvtxRangeId_t id) { domain == nullptr ? nvtxRangeEnd(id) : nvtxDomainRangeEnd(domain, id); }

void use_domain(const std::string& name) {
  domain_name = name;
  const std::wstring wide(name.begin(), name.end());
  domain = name.empty()          ? nullptr
           : form.ends_with('W') ? nvtxDomainCreateW(wide.c_str())
                                 : nvtxDomainCreateA(name.c_str());
}

template <class Function>
Function* find(const char* name, void* library = RTLD_DEFAULT) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

void act(const std::string& verb, const std::string& text) {
  if (verb == "push") {
    call(text, nvtxRangePushA, nvtxRangePushW, nvtxRangePushEx, nvtxDomainRangePushEx);
  } else if (verb == "pop") {
    domain == nullptr ? nvtxRangePop() : nvtxDomainRangePop(domain);
  } else if (verb == "start") {
    started[starts++ % started.size()] =
        call(text, nvtxRangeStartA, nvtxRangeStartW, nvtxRangeStartEx, nvtxDomainRangeStartEx);
  } else if (verb == "end") {  // the oldest, or that id
    end(text.empty() ? started[ends++ % started.size()].load() : std::stoull(text));
  } else if (verb == "mark") {
    call(text, nvtxMarkA, nvtxMarkW, nvtxMarkEx, nvtxDomainMarkEx);
  } else if (verb == "form") {
    form = text;
  } else if (verb == "domain") {
    use_domain(text);
  } else if (verb == "keep") {
    last_block = std::malloc(std::stoul(text) << 20U);
  } else if (verb == "free") {
    std::free(last_block);
  } else if (verb == "plug_in") {
    find<void(const char*, const char*)>("push_in_plug_in", dlopen(std::getenv("PLUG_IN"), RTLD_NOW))(
        domain_name.c_str(), text.c_str());
  } else if (verb == "own_call") {
    const auto layer = find<std::uint32_t(const char*, const char*)>("layermem_layer")(text.c_str(), nullptr);
    find<void(std::uint64_t)>("layermem_exit")(
        find<layermem_call(std::uint32_t, layermem_phase)>("layermem_enter")(layer, LAYERMEM_FORWARD));
  } else if (verb == "own_step") {
    find<void()>("layermem_end_step")();
  } else if (verb == "results") {
    errno = EDOM;
    const int pushed = nvtxRangePushA(text.c_str()), popped = nvtxRangePop(), error = errno;
    std::printf("%d %d %d\n", pushed, popped, error);
  } else if (verb == "resident") {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    std::printf("%ld\n", usage.ru_maxrss << 10U);
  } else {
    std::abort();
  }
}

char** after_done(char** words) {
  for (int depth = 1; depth != 0; ++words) {
    const std::string_view word = *words;
    depth += word == "done" ? -1 : word.starts_with("thread") || word == "fork" || word.starts_with("repeat=") ? 1 : 0;
  }
  return words;
}

void play(char** words, long count) {
  while (*words != nullptr && *words != std::string_view("done")) {
    const std::string word = *words++, verb = word.substr(0, word.find('='));
    std::string text = word.substr(std::min(verb.size() + 1, word.size()));
    if (const std::size_t at = text.find('%'); at != std::string::npos) text.replace(at, 1, std::to_string(count));
    if (verb == "repeat") {
      for (long i = 0, times = std::stol(text); i < times; ++i) play(words, i);
    } else if (verb == "thread") {  // or that many at once
      std::vector<std::thread> threads(text.empty() ? 1 : std::stoul(text));
      for (std::size_t i = 0; i < threads.size(); ++i) threads[i] = std::thread(play, words, i);
      for (std::thread& thread : threads) thread.join();
    } else if (verb == "fork") {
      if (fork() == 0) {
        play(words, count);
        std::exit(0);
      }
      if (int status = 0; wait(&status) < 0 || status != 0) std::abort();
    } else {
      act(verb, text);
      continue;
    }
    words = after_done(words);
  }
}

}  // namespace

int main(int /*argc*/, char** argv) {
  std::setlocale(LC_CTYPE, "C.UTF-8");
  play(argv + 1, 0);
}
