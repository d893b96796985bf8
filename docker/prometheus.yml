global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # Scrape each replica directly: through HAProxy, each scrape could reach a different one.
  # The gateway_key_* series need an API key: add `authorization: { credentials_file: FILE }`.
  - job_name: gateway
    dns_sd_configs:
      - { names: [gateway], type: A, port: 8080, refresh_interval: 10s }

  - job_name: haproxy
    params: { no-maint: [""] } # omit the unused slots of the server template
    static_configs:
      - targets: ["haproxy:8404"]
