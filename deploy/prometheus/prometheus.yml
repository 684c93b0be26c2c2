# For deploy/compose.yaml.
global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: winnow
    static_configs:
      - targets: ["winnow:8000"]
