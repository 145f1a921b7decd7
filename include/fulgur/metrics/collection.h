#pragma once

#include <concepts>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <fulgur/metrics/log_options.h>
#include <fulgur/metrics/metric.h>

namespace fulgur {

/// Several metrics that take the same predictions and targets. Keep it as a member, `update` it in a step, and pass it
/// to `log_dict` there.
class MetricCollection {
 public:
  /// A metric and its key, as in `{"f1", metrics::F1()}`.
  class Member {
   public:
    template <std::derived_from<Metric> Kind>
    Member(std::string name, Kind metric)
        : name_(std::move(name)),
          metric_(std::make_shared<Kind>(std::move(metric))),
          copy_([](const Metric& own) -> std::shared_ptr<Metric> {
            return std::make_shared<Kind>(static_cast<const Kind&>(own));
          }),
          update_([](Metric& own, const at::Tensor& predictions, const at::Tensor& target) {
            static_cast<Kind&>(own).update(predictions, target);
          }) {}

   private:
    friend MetricCollection;

    std::string name_;
    std::shared_ptr<Metric> metric_;
    std::shared_ptr<Metric> (*copy_)(const Metric&);
    void (*update_)(Metric&, const at::Tensor&, const at::Tensor&);
  };

  /// Each key is `prefix` and then the member's name.
  MetricCollection(std::initializer_list<Member> members, std::string prefix = {});
  /// A copy goes on from the same states, by itself.
  MetricCollection(const MetricCollection& other);
  MetricCollection& operator=(const MetricCollection& other);

  /// A copy with another prefix, such as "test_" for "val_".
  MetricCollection clone(std::string prefix) const;

  void update(const at::Tensor& predictions, const at::Tensor& target);
  /// `Metric::compute` of each, by key.
  std::map<std::string, at::Tensor> compute(const Group& group = {}) const;
  void reset();

  /// For `log_dict`.
  operator LogValues() const;

 private:
  std::vector<Member> members_;
  std::string prefix_;
};

}  // namespace fulgur
