global:
  scrape_interval: 5s
rule_files:
  - /etc/prometheus/stowage/alerts.yaml
scrape_configs:
  - job_name: stowage
    authorization:
      credentials_file: /token/token
    static_configs:
      - targets: ["127.0.0.1:8460"]
