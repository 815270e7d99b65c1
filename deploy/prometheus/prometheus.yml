# See docs/monitoring.md. Paths are relative to this file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # One job for each cluster, with a name that begins with "cauce".
  - job_name: cauce
    scheme: https
    tls_config:
      ca_file: ca.pem
    authorization:
      credentials_file: token
    static_configs:
      - targets:
          - 10.0.0.11:7402
          - 10.0.0.12:7402
          - 10.0.0.13:7402
