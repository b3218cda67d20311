# Each `expr` is also a query that can be pasted into Prometheus or Grafana.
groups:
  - name: pyagent
    rules:
      # Dividing by the measured time keeps a gap from reading as low power. With no readings, the result is NaN.
      - record: instance:pyagent_power_watts:mean5m
        expr: |
          sum by (instance) (
              rate(pyagent_energy_joules_total{role=~"input|part"}[5m])
            / rate(pyagent_energy_measured_seconds_total{role=~"input|part"}[5m])
          )

      # Dividing by the uptime keeps this right for a board that was up for only a part of the five minutes.
      - record: instance:pyagent_inferences:rate5m
        expr: |
          sum by (instance) (rate(pyagent_inference_duration_seconds_count[5m]))
          / sum by (instance) (rate(pyagent_uptime_seconds_total[5m]))

      # All that the board used, idle power included, shared among the inferences of all its models.
      - record: instance:pyagent_joules_per_inference:mean5m
        expr: instance:pyagent_power_watts:mean5m / (instance:pyagent_inferences:rate5m > 0)

      # Over the boards that have both figures.
      - record: fleet:pyagent_joules_per_inference:mean5m
        expr: |
          sum(instance:pyagent_power_watts:mean5m and instance:pyagent_joules_per_inference:mean5m >= 0)
          / sum(instance:pyagent_inferences:rate5m and instance:pyagent_joules_per_inference:mean5m >= 0)

      # The hottest board, and its hottest sensor.
      - record: fleet:pyagent_temperature_celsius:top1
        expr: topk(1, pyagent_temperature_celsius)

      - record: instance_device:pyagent_accelerator_busy_ratio:mean5m
        expr: |
          rate(pyagent_accelerator_busy_seconds_total[5m])
          / rate(pyagent_accelerator_busy_measured_seconds_total[5m])

      - record: instance_cause:pyagent_throttled_ratio:mean5m
        expr: rate(pyagent_throttled_seconds_total[5m]) / rate(pyagent_throttled_measured_seconds_total[5m])

      - record: model:pyagent_inference_duration_seconds:p99_5m
        expr: histogram_quantile(0.99, sum by (model, le) (rate(pyagent_inference_duration_seconds_bucket[5m])))

      - alert: PyagentCollectorDown
        expr: pyagent_collector_up == 0
        for: 10m

      - alert: PyagentEnergyHasGaps
        expr: rate(pyagent_energy_measured_seconds_total{role=~"input|part"}[5m]) < 0.9
        for: 10m

      - alert: PyagentLosesData
        expr: increase(pyagent_lost_total{cause!="missed_ticks"}[5m]) > 0
