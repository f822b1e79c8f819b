# A minimal configuration for Prometheus. Give each Stave cluster a job of its own, with any name.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: stave
    static_configs:
      # The metrics.listener of every node, including those that are only controllers.
      - targets: ["host1:9404", "host2:9404", "host3:9404"]
