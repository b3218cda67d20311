# Scrapes boards that run `pyagent --prometheus 9464 --allow THIS_SERVER`. See docs/prometheus.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: pyagent
    file_sd_configs:
      - files: [boards.yml]
