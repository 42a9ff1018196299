#include "exchange.hpp"

#include <mpi.h>

namespace distconv {

Exchange::Exchange(const Layout& layout, const std::function<Box(int)>& wanted_by)
    : layout_(layout), wanted_(wanted_by(layout.grid.rank)) {
  const auto add = [&](std::vector<Message>& messages, int peer, const Box& box) {
    if (box.volume() == 0) return;
    messages.push_back({peer, box, count_, layout.planes() * box.volume()});
    count_ += messages.back().count;
  };
  for (int peer = 0; peer < layout.grid.size(); ++peer) {
    if (peer == layout.grid.rank) continue;
    add(mine_, peer, layout.local().within(wanted_by(peer)));
    add(theirs_, peer, layout.grid.part(layout.volume, peer).within(wanted_));
  }
}

TensorPointer Exchange::fetch(const Tensor& local) {
  auto wanted = std::make_shared<Tensor>(layout_, wanted_);
  transfer(local, mine_, *wanted, theirs_);
  return wanted;
}

TensorPointer Exchange::give_back(const Tensor& wanted) {
  auto local = std::make_shared<Tensor>(layout_);
  transfer(wanted, theirs_, *local, mine_);
  return local;
}

void Exchange::transfer(const Tensor& from, const std::vector<Message>& sent, const Tensor& to,
                        const std::vector<Message>& received) {
  std::vector<MPI_Request> requests(sent.size() + received.size());
  MPI_Request* request = requests.data();
  for (const Message& message : received) {
    MPI_Irecv(buffer_.data() + message.offset, static_cast<int>(message.count), MPI_FLOAT, message.peer, 0,
              MPI_COMM_WORLD, request++);
  }
  for (const Message& message : sent) {
    float* packed = buffer_.data() + message.offset;
    from.for_each_row(message.box,
                      [&](const float* row, std::int64_t count, auto...) { packed = std::copy_n(row, count, packed); });
    MPI_Isend(buffer_.data() + message.offset, static_cast<int>(message.count), MPI_FLOAT, message.peer, 0,
              MPI_COMM_WORLD, request++);
  }
  copy_common(from, to);
  MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);

  for (const Message& message : received) {
    const float* packed = buffer_.data() + message.offset;
    to.for_each_row(message.box, [&](float* row, std::int64_t count, auto...) {
      for (std::int64_t i = 0; i < count; ++i) row[i] += *packed++;
    });
  }
}

}  // namespace distconv
