# docker volume create gateway_data
# GATEWAY_API_KEY=... docker compose -f docker/compose.yaml up --build --wait
name: gateway

services:
  haproxy:
    image: haproxy:lts-alpine
    ports: ["${GATEWAY_LISTEN:-127.0.0.1:8080}:8080"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ulimits: { nofile: 65536 }
    stop_grace_period: 45s
    restart: unless-stopped

  gateway:
    image: gateway:cpu
    build: { context: .., dockerfile: docker/Dockerfile, target: cpu }
    command: [worker, --config, /etc/gateway/gateway.toml]
    deploy: { replicas: 2 }
    environment:
      GATEWAY_API_KEY: ${GATEWAY_API_KEY:?choose the key that clients will send}
      GATEWAY_REDIS_URL: redis://valkey:6379
      FORWARDED_ALLOW_IPS: "*" # only HAProxy is published, and it sets X-Forwarded-For itself
      HF_TOKEN:
    volumes:
      - ./gateway.toml:/etc/gateway/gateway.toml:ro
      - weights:/weights
      - data:/data
    depends_on: [valkey]
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 40s # notice_s, drain_s, and a few seconds to flush transcripts
    restart: unless-stopped

  valkey:
    image: valkey/valkey:9-alpine
    command: [valkey-server, --save, ""] # no data needs persistence
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - metrics:/prometheus
    restart: unless-stopped

volumes:
  weights:
  # Uploaded voices. External, so that `down --volumes` does not delete them.
  data:
    external: true
    name: ${COMPOSE_PROJECT_NAME}_data
  metrics:
