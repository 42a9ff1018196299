#include "import/pickle.hpp"

#include "support/text.hpp"

#include <layermem/report.hpp>

#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace layermem::importing {
namespace {

/// As Python's pickletools names them.
enum class Opcode : std::uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  pop = '0',
  pop_mark = '1',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  inst = 'i',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  newobj,
  ext1,
  ext2,
  ext4,
  tuple1,
  tuple2,
  tuple3,
  newtrue,
  newfalse,
  long1,
  long4,
  short_binunicode,
  binunicode8,
  binbytes8,
  empty_set,
  additems,
  frozenset,
  newobj_ex,
  stack_global,
  memoize,
  frame,
};

class Unpickler {
 public:
  Unpickler(Input& input, Objects& objects) : input_(input), objects_(objects) {}

  Value read() {
    if (opcode() != Opcode::proto || number(1) - 2 > 3)
      throw Error("not a PyTorch memory snapshot: it is no pickle of protocol 2 to 5");
    for (Opcode next = opcode(); next != Opcode::stop; next = opcode()) run(next);
    if (values_.size() != 1 || !marks_.empty()) refuse_as_damaged();
    input_.finish();
    return values_.back();
  }

 private:
  // Where a value on the stack is in the memo, or else one of these.
  static constexpr std::uint32_t not_in_memo = UINT32_MAX, from_memo = UINT32_MAX - 1;
  static constexpr Value unset{UINT32_MAX};

  [[gnu::always_inline]] void run(Opcode code) {
    using enum Opcode;
    switch (code) {
      case binget:
        return get(number(1));
      case long_binget:
        return get(number(4));
      case memoize:
        return put(memo_.size());
      case binput:
        return put(number(1));
      case long_binput:
        return put(number(4));
      case frame:
        input_.take(8);
        return;
      case mark:
        if (marks_.size() == most_nesting) throw Error("it is nested more than 64 deep, which is layermem's limit");
        return marks_.push_back(values_.size());
      case pop:
        return drop(last(1));
      case pop_mark:
        return drop(marked());
      case append:
        return extend(Type::list, last(1));
      case appends:
      case additems:
        return extend(Type::list, marked());
      case setitem:
        return extend(Type::dict, last(2));
      case setitems:
        return extend(Type::dict, marked());
      case tuple:
      case frozenset:
        return gather(marked());
      case tuple1:
      case tuple2:
      case tuple3:
        return gather(last(static_cast<std::size_t>(code) - static_cast<std::size_t>(tuple1) + 1));
      default:
        return push(constant(code));
    }
  }

  Value constant(Opcode code) {
    using enum Opcode;
    switch (code) {
      case none:
        return {};
      case newtrue:
      case newfalse:
        return objects_.make_integer(code == newtrue ? 1 : 0);
      case binint1:
        return integer(number(1));
      case binint2:
        return integer(number(2));
      case binint:
        return signed_integer(4);
      case long1:
        return signed_integer(number(1));
      case long4:
        return signed_integer(number(4));
      case binfloat:
        skip(8);
        return Value::of(Type::other);
      case short_binunicode:
      case short_binstring:
      case short_binbytes:
        return text(number(1));
      case binunicode:
      case binstring:
      case binbytes:
        return text(number(4));
      case binunicode8:
      case binbytes8:
        return text(number(8));
      case empty_list:
      case empty_tuple:
      case empty_set:
        return Value::of(Type::list);
      case empty_dict:
        return Value::of(Type::dict);
      default:
        refuse(code);
    }
  }

  [[noreturn]] void refuse(Opcode code) {
    using enum Opcode;
    std::string name;
    if (code == global || code == inst) {
      name = line() + ".";
      name += line();
    } else if (code == stack_global) {
      const std::size_t first = last(2);
      name = absl::StrFormat("%.100s.%.100s", std::string(objects_.text(values_[first])),
                             std::string(objects_.text(values_[first + 1])));
    } else if (std::ranges::count(std::array{reduce, build, newobj, newobj_ex, ext1, ext2, ext4, binpersid}, code) ==
               0) {
      refuse_as_damaged();
    }
    throw Error("not a PyTorch memory snapshot: it holds Python objects" +
                (name.empty() ? "" : ", such as " + printable(name)) + ". Nothing in it was run");
  }

  [[noreturn]] void refuse_as_damaged() const {
    throw Error(absl::StrFormat("it is damaged at byte %d, or is no pickle of plain data", input_.position() - 1));
  }

  Opcode opcode() { return static_cast<Opcode>(number(1)); }

  [[gnu::always_inline]] std::uint64_t number(std::size_t bytes) {
    std::uint64_t value = 0;
    std::memcpy(&value, input_.take(bytes).data(), bytes);
    return value;
  }

  std::string line() {
    constexpr std::size_t longest = 100;
    std::string text;
    while (text.size() < longest && !text.ends_with('\n')) text += input_.take(1);
    text.pop_back();
    return text;
  }

  void skip(std::uint64_t bytes) {
    for (; bytes > Input::most_taken; bytes -= Input::most_taken) input_.take(Input::most_taken);
    input_.take(bytes);
  }

  Value integer(std::uint64_t bits) { return objects_.make_integer(static_cast<std::int64_t>(bits)); }

  Value signed_integer(std::uint64_t bytes) {
    if (bytes > 8) {
      skip(bytes);
      return Value::of(Type::other);
    }
    const std::uint64_t sign = bytes == 0 ? 0 : std::uint64_t{1} << (8 * bytes - 1);
    return integer((number(bytes) ^ sign) - sign);
  }

  Value text(std::uint64_t bytes) {
    const std::size_t kept = std::min(bytes, Input::most_taken);
    const Value value = objects_.make_text(input_.take(kept));
    skip(bytes - kept);
    return value;
  }

  [[gnu::always_inline]] void push(Value value, std::uint32_t place = not_in_memo) {
    // LibTorch puts a whole trace on the stack.
    if (values_.size() > most_items + most_items / 16) [[unlikely]] {
      throw Error("it has a list of more than 20,000,000 entries, which is layermem's limit; lower max_entries");
    }
    values_.push_back(value);
    places_.push_back(place);
  }

  void drop(std::size_t first) {
    values_.resize(first);
    places_.resize(first);
  }

  /// Where the last `count` values start.
  [[nodiscard]] std::size_t last(std::size_t count) const {
    if (values_.size() < count + (marks_.empty() ? 0 : marks_.back())) refuse_as_damaged();
    return values_.size() - count;
  }

  /// Removes the last mark, and returns where the values after it start.
  std::size_t marked() {
    if (marks_.empty()) refuse_as_damaged();
    const std::size_t first = marks_.back();
    marks_.pop_back();
    return first;
  }

  [[gnu::always_inline]] void get(std::uint64_t place) {
    if (place >= memo_.size() || memo_[place].bits == unset.bits) refuse_as_damaged();
    push(memo_[place], from_memo);
  }

  void put(std::uint64_t place) {
    const std::size_t top = last(1);
    if (place > input_.position() + UINT8_MAX) refuse_as_damaged();
    if (place >= memo_.size()) objects_.charge((place + 1 - memo_.size()) * sizeof(Value));
    while (memo_.size() <= place) memo_.push_back(unset);
    memo_[place] = values_[top];
    if (places_[top] != from_memo) places_[top] = static_cast<std::uint32_t>(place);
  }

  void gather(std::size_t first) {
    const Value tuple = objects_.extended(Value::of(Type::list), std::span(values_).subspan(first));
    drop(first);
    push(tuple);
  }

  /// No pickler adds to a container that it has fetched from the memo, and each such addition could cost a copy.
  void extend(Type type, std::size_t first) {
    const std::span<const Value> more = std::span(values_).subspan(first);
    const std::size_t at = last(more.size() + 1);
    if (values_[at].type() != type || places_[at] == from_memo || (type == Type::dict && more.size() % 2 != 0))
      refuse_as_damaged();
    values_[at] = objects_.extended(values_[at], more);
    if (places_[at] != not_in_memo) memo_[places_[at]] = values_[at];
    drop(first);
  }

  Input& input_;
  Objects& objects_;
  std::vector<Value> values_;  // the stack
  std::vector<std::uint32_t> places_;
  std::vector<std::size_t> marks_;
  std::deque<Value> memo_;
};

}  // namespace

Value read_pickle(Input& input, Objects& objects) { return Unpickler(input, objects).read(); }

}  // namespace layermem::importing
