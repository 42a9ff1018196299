#include "ledger/script.hpp"

namespace layermem::test {
namespace {

class Activities : public testing::Test, public Script {
 protected:
  /// Returns the address of an activation, which it leaves live.
  Address forward(const std::string& name, Bytes bytes, bool builds_graph = true) {
    const auto call = enter(name, Phase::forward);
    if (!builds_graph) add(Kind::no_backward);
    alloc(next_ += MiB, bytes);
    exit(call);
    return next_;
  }
  void backward(const std::string& name, const std::vector<Address>& saved = {}) {
    const auto call = enter(name, Phase::backward);
    for (const Address address : saved) free(address);
    exit(call);
  }
  void train(Bytes bytes) {
    backward("net", {forward("net", bytes)});
    end_step();
  }
  void evaluate(Bytes bytes, const std::string& name = "net") { free(forward(name, bytes)); }

  /// Each activity's peak, and under `peak` that of the one which has the run's.
  Held peaks(bool stops = true) {
    if (stops) add(Kind::stop);
    const SpaceFigures host = figures().spaces[0];
    Held found;
    for (const ActivityPeak& peak : host.activities) found[name_of(given(peak.at.activity))] = peak.bytes;
    if (const auto activity = given(host.peak_at).activity) found["peak"] = found.at(name_of(*activity));
    return found;
  }

 private:
  Address next_ = a;
};

TEST_F(Activities, EvaluationLastsUntilTheNextForwardThatABackwardFollows) {
  alloc(b, 5);
  train(100);
  evaluate(30);
  cut();
  evaluate(30);
  alloc(c, 900);  // gathers the results
  free(c);
  train(200);
  const ActivityPeak evaluation = figures().spaces[0].activities.at(2);
  EXPECT_EQ(std::tuple(evaluation.at.step, evaluation.at.layer, evaluation.at.phase),
            std::tuple(2, "(outside)", std::nullopt));
  EXPECT_EQ(peaks(), (Held{{"setup", 5}, {"training", 205}, {"evaluation", 905}, {"peak", 905}}));
}

TEST_F(Activities, SetUpCanHaveThePeak) {
  alloc(b, 700);
  free(b);
  train(100);
  EXPECT_EQ(peaks(), (Held{{"setup", 700}, {"training", 100}, {"peak", 700}}));
}

TEST_F(Activities, SeveralForwardsThatShareABackwardAreTraining) {
  evaluate(7);
  const Address first = forward("net", 100);
  alloc(c, 900);
  free(c);
  const Address second = forward("net", 100);
  backward("net", {second});
  cut();
  backward("net", {first});
  EXPECT_EQ(peaks(), (Held{{"training", 1000}, {"evaluation", 7}, {"peak", 1000}}));
}

TEST_F(Activities, ATeacherIsTrainingAndAnAveragedModelsLoopIsNot) {
  for (const Bytes bytes : {10, 20, 30}) free(forward("averaged", bytes, false));
  free(forward("teacher", 500, false));
  train(100);
  EXPECT_EQ(peaks(), (Held{{"training", 500}, {"evaluation", 30}, {"peak", 500}}));
}

TEST_F(Activities, AFrozenTrunkIsTrainingInTheRoundThatABackwardFollows) {
  evaluate(50, "trunk");
  evaluate(1, "head");
  evaluate(400, "trunk");
  backward("head", {forward("head", 1)});
  EXPECT_EQ(peaks(), (Held{{"training", 400}, {"evaluation", 50}, {"peak", 400}}));
}

TEST_F(Activities, WhereBackwardFreesNothingTheLastRoundIsTraining) {
  for (const Bytes bytes : {300, 100}) {
    for (const char* name : {"conv", "relu", "fc", "relu"}) evaluate(name[0] == 'c' ? bytes : 1, name);
  }
  backward("relu");
  EXPECT_EQ(peaks(), (Held{{"training", 100}, {"evaluation", 300}, {"peak", 300}}));
}

TEST_F(Activities, ARegionAroundALoopHidesNeither) {
  for (const bool trains : {false, true}) {
    const auto region = enter(trains ? "fit" : "validate", Phase::forward);
    trains ? train(100) : evaluate(300);
    exit(region);
  }
  EXPECT_EQ(peaks(), (Held{{"training", 100}, {"evaluation", 300}, {"peak", 300}}));
}

TEST_F(Activities, TenThousandForwardsKeepTheirPeakInBoundedRoom) {
  for (int i = 0; i < 10'000; ++i) evaluate(i == 3 ? 900 : 10);
  EXPECT_LT(wire::encode(given(state().progress).tally).size(), 200'000);
  train(100);
  EXPECT_EQ(peaks(), (Held{{"training", 100}, {"evaluation", 900}, {"peak", 900}}));
}

TEST_F(Activities, AForwardBeforeADeathIsOfNoKnownActivityUnlessItBuiltNoGraph) {
  train(100);
  evaluate(300);
  EXPECT_EQ(peaks(false), (Held{{"training", 100}}));
  forward("net", 400, false);
  add(Kind::failure, 0, MiB);
  EXPECT_EQ(peaks(false), (Held{{"training", 100}, {"evaluation", 400}, {"peak", 400}}));
  EXPECT_EQ(figures().failures.at(0).at.activity, Activity::evaluation);
}

TEST_F(Activities, StepsOfInferenceAreEvaluation) {
  for (const Bytes bytes : {10, 30, 20}) {
    evaluate(bytes);
    end_step();
  }
  EXPECT_EQ(peaks(false), (Held{{"evaluation", 30}, {"peak", 30}}));
}

}  // namespace
}  // namespace layermem::test
