#include "weft/Executable/Playback.h"

#include "weft/Support/Status.h"

#include <map>

namespace weft {

bool isExchange(const Executable &executable, const ScheduleTask &task) {
  const auto &work = executable.steps[task.first].work;
  return std::holds_alternative<SendStep>(work) ||
         std::holds_alternative<ReceiveStep>(work);
}

namespace {

class Player {
public:
  Player(const Executable &executable,
         absl::FunctionRef<double(const ScheduleTask &)> duration)
      : executable(executable), duration(duration),
        places(executable.stages.size()) {}

  absl::StatusOr<std::vector<Event>> run() {
    for (int stage = 0; stage < std::ssize(places); ++stage)
      ready.push_back(stage);
    while (!ready.empty()) {
      int stage = ready.back();
      ready.pop_back();
      WEFT_RETURN_IF_ERROR(advance(stage));
    }
    if (!posted.empty()) {
      auto [from, to, isSend] = posted.begin()->first;
      return invalidArgument("the message from stage ", from, " to stage ", to,
                             " at tick ", posted.begin()->second.task.tick,
                             ", which is never ", isSend ? "received" : "sent");
    }
    std::ranges::sort(events, {}, [](const Event &event) {
      return std::tuple(event.start, !event.receipt, event.stage,
                        event.turn.tick, event.turn.first);
    });
    return std::move(events);
  }

private:
  struct Place {
    size_t next = 0;
    double clock = 0;
    /// Its messages whose other end has not been reached.
    int waiting = 0;
  };
  struct End {
    ScheduleTask task;
    double since;
  };

  absl::Status advance(int stage) {
    const std::vector<ScheduleTask> &tasks = executable.stages[stage].turns;
    Place &place = places[stage];
    while (place.waiting == 0 && place.next < tasks.size()) {
      const ScheduleTask &task = tasks[place.next];
      double now = place.clock;
      if (!isExchange(executable, task)) {
        events.push_back({stage, task, {}, now, place.clock += duration(task)});
        ++place.next;
        continue;
      }
      do
        WEFT_RETURN_IF_ERROR(post(stage, {tasks[place.next++], now}));
      while (task.tick >= 0 && place.next < tasks.size() &&
             tasks[place.next].tick == task.tick &&
             isExchange(executable, tasks[place.next]));
    }
    return absl::OkStatus();
  }

  absl::Status post(int stage, const End &own) {
    const auto &work = executable.steps[own.task.first].work;
    const auto *send = std::get_if<SendStep>(&work);
    int from = send ? stage : std::get<ReceiveStep>(work).stage,
        to = send ? send->stage : stage, peer = send ? to : from;
    auto other = posted.extract({from, to, !send});
    if (other.empty()) {
      ++places[stage].waiting;
      if (posted.try_emplace({from, to, bool(send)}, own).second)
        return absl::OkStatus();
      return invalidArgument("two messages at once from stage ", from,
                             " to stage ", to);
    }
    const ScheduleTask &sent = (send ? own : other.mapped()).task,
                       &received = (send ? other.mapped() : own).task;
    if (sent.tick != received.tick || sent.microbatch != received.microbatch ||
        !std::ranges::equal(executable.steps[sent.first].operands,
                            executable.steps[received.first].results, {},
                            &BufferRef::bytes, &BufferRef::bytes))
      return invalidArgument("the message from stage ", from, " to stage ", to,
                             " at tick ", sent.tick,
                             ", which meets another's receive");
    double start = std::max(own.since, other.mapped().since),
           end = start + duration(sent);
    events.push_back({from, sent, received, start, end});
    for (int side : {from, to})
      places[side].clock = std::max(places[side].clock, end);
    if (--places[peer].waiting == 0)
      ready.push_back(peer);
    return absl::OkStatus();
  }

  const Executable &executable;
  absl::FunctionRef<double(const ScheduleTask &)> duration;
  std::vector<Place> places;
  std::vector<int> ready;
  /// By sender, receiver, and whether it is the send.
  std::map<std::tuple<int, int, bool>, End> posted;
  std::vector<Event> events;
};

} // namespace

absl::StatusOr<std::vector<Event>>
play(const Executable &executable,
     absl::FunctionRef<double(const ScheduleTask &)> duration) {
  return Player(executable, duration).run();
}

absl::Status checkExchanges(const Executable &executable) {
  return play(executable, [](const ScheduleTask &) { return 1.0; }).status();
}

} // namespace weft
